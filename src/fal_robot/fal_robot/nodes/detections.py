"""Converts boxes to `vision_msgs`. Import this module only where that package is installed."""

from typing import Any

from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from fal_msgs.msg import Observation


def from_observation(observation: Observation) -> Detection2DArray:
    """Return the observation's boxes as centers and sizes in source pixels, under the image's header."""
    header = observation.header
    return Detection2DArray(
        header=header, detections=[_build_detection(header, box) for box in observation.boxes]
    )


def _build_detection(header: Any, box: Any) -> Detection2D:
    result = ObjectHypothesisWithPose()
    result.hypothesis.class_id, result.hypothesis.score = box.class_name, box.score
    detection = Detection2D(header=header, results=[result])
    center = detection.bbox.center.position
    center.x, center.y = (box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2
    detection.bbox.size_x, detection.bbox.size_y = box.x_max - box.x_min, box.y_max - box.y_min
    return detection
