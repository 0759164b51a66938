import pytest

pytest.importorskip("vision_msgs")

from rclpy.serialization import deserialize_message, serialize_message
from vision_msgs.msg import Detection2DArray

from fal_msgs.msg import Box, Observation
from fal_robot.nodes import detections


def test_boxes_convert_to_centers_and_sizes_with_image_header():
    box = Box(x_min=10.0, y_min=20.0, x_max=41.0, y_max=30.0, class_id=3, class_name="pallet", score=0.75)
    observation = Observation(boxes=[box])
    observation.header.frame_id, observation.header.stamp.sec = "front", 7
    array = deserialize_message(serialize_message(detections.from_observation(observation)), Detection2DArray)
    (detection,) = array.detections
    (result,) = detection.results
    center = detection.bbox.center.position
    assert array.header == detection.header == observation.header
    assert (center.x, center.y, detection.bbox.size_x, detection.bbox.size_y) == (25.5, 25, 31, 10)
    assert (result.hypothesis.class_id, result.hypothesis.score) == ("pallet", 0.75)
