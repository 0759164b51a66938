import array
import sys

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

from fal_core.images.frames import Frame
from fal_core.utils.processes import start_child
from fal_msgs.msg import Observation, RobotStatus
from fal_ros import transports
from support.frames import make_scene_frames
from support.waiting import wait_until


def test_perception_serves_two_cameras_and_survives_corrupt_frame(harness, scene_model):
    harness.configure(robot={"cameras": ["front", "rear"]})
    harness.promote_model(scene_model)
    front = harness.create_camera("amr_1", "front")
    harness.start_cloud()
    harness.start_robot("amr-1")
    wait_until(lambda: harness.get_robot("amr-1")["model"] == 2)
    rear = harness.create_camera("amr_1", "rear", CompressedImage, qos_profile_sensor_data)
    frame = make_scene_frames(1, 1)[0]
    expected = scene_model.predict(frame.image)

    observation = front.publish_frame(frame)
    assert (observation.camera, observation.width, observation.height, observation.model) == (
        "/amr_1/front",
        160,
        128,
        2,
    )
    assert [box.class_name for box in observation.boxes] == [
        scene_model.classes[box.class_id] for box in expected.label
    ]
    np.testing.assert_allclose(
        [box.x_max for box in observation.boxes], [box.x_max for box in expected.label], atol=0.01
    )
    np.testing.assert_allclose(observation.embedding, np.frombuffer(expected.vectors, np.int8), atol=1)
    assert abs(observation.uncertainty - expected.uncertainty) < 1e-3

    diagnostics = harness.record_messages(DiagnosticArray, "/diagnostics")
    wait_until(rear.is_connected)
    corrupt = CompressedImage(format="jpeg", data=array.array("B", frame.jpeg[:100]))
    wait_until(
        lambda: (
            rear.publisher.publish(corrupt)
            or any(
                "dropped" in status.message
                for array_message in diagnostics
                for status in array_message.status
            )
        )
    )
    assert rear.publish_frame(frame).camera == "/amr_1/rear"
    assert front.publish_frame(Frame(np.zeros((1080, 1920, 3), np.uint8))).width == 1920

    debug_images = harness.record_messages(Image, "/amr_1/debug_image")
    wait_until(lambda: front.publish_frame(frame) and debug_images)
    changed = np.frombuffer(debug_images[0].data, np.uint8).reshape(frame.image.shape) != frame.image
    assert 0 < changed.mean() < 0.3


def test_model_swap_drops_no_frame_and_restart_needs_no_cloud(harness, scene_model):
    harness.use_fork_server = False
    harness.configure()
    harness.start_cloud()
    harness.start_robot("a")
    camera, frames = harness.create_camera("a"), make_scene_frames(0, 20)
    wait_until(lambda: harness.get_robot("a")["model"] == 1)
    assert {camera.publish_frame(frame).model for frame in frames} == {1}
    harness.promote_model(scene_model)
    wait_until(lambda: camera.publish_frame(frames[0]).model == 2)
    assert len(camera.observations) == camera.stamp
    wait_until(
        lambda: (
            (robot := harness.get_robot("a"))["model"] == 2 and (robot["stale"], robot["cached"]) == (0, 20)
        )
    )

    harness.stop("cloud")
    harness.stop("a")
    wait_until(lambda: not camera.is_connected())
    harness.start_robot("a")
    statuses = harness.record_messages(RobotStatus, "/a/status")
    status = wait_until(lambda: statuses and statuses[-1].problem and statuses[-1])
    assert (status.model, status.cache_frames, status.frames_seen, status.linked) == (
        2,
        20,
        camera.stamp,
        False,
    )
    assert "cannot reach the cloud" in status.problem
    assert camera.publish_frame(frames[1]).model == 2


def test_lifecycle_manager_can_start_pause_and_restart_nodes(harness):
    harness.use_fork_server = False
    harness.configure()
    harness.start_cloud()
    harness.start_robot("a", "autostart:=false")
    clients = [
        harness.node.create_client(ChangeState, f"/a/{name}/change_state")
        for name in ("collector", "perception")
    ]

    def apply_transitions(*transitions):
        for transition in transitions:
            for client in clients:
                wait_until(client.service_is_ready)
                future = client.call_async(ChangeState.Request(transition=Transition(label=transition)))
                assert wait_until(future.result).success

    camera = harness.create_camera("a")
    for count, frame in enumerate(make_scene_frames(0, 2), 1):
        apply_transitions("configure", "activate")
        wait_until(lambda: harness.get_robot("a")["model"])
        camera.publish_frame(frame)
        wait_until(lambda count=count: harness.get_robot("a")["cached"] == count)
        apply_transitions("deactivate", "cleanup")
        wait_until(lambda: not camera.publisher.get_subscription_count())
    apply_transitions("shutdown")
    harness.stop("a")


def test_wrong_topic_logs_one_message_with_available_topics(harness):
    harness.configure(robot={"cameras": ["/camera/image", "/chatter"]})
    harness.create_camera("usb", "image_raw")
    harness.node.create_publisher(String, "/chatter", 1)
    diagnostics = harness.record_messages(DiagnosticArray, "/diagnostics")
    harness.start_robot("a")
    wait_until(
        lambda: (
            sum(
                status.level == DiagnosticStatus.ERROR
                for array_message in diagnostics
                for status in array_message.status
            )
            >= 6
        )
    )
    missing, mistyped = [line for line in harness.read_log("a").splitlines() if "robot.cameras" in line]
    assert "Nothing publishes /camera/image." in missing
    assert missing.endswith("On the graph now: /usb/image_raw.")
    assert "/chatter carries std_msgs/msg/String, not images" in mistyped


CAMERA_WITH_DEFAULT_TRANSPORTS = """
import array, time, rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("driver")
publisher = node.create_publisher(Image, "/a/camera/image_raw", qos_profile_sensor_data)
frame = Image(height=1080, width=1920, step=5760, encoding="rgb8", data=array.array("B", bytes(1080 * 5760)))
for _ in range(600):
    publisher.publish(frame)
    time.sleep(0.1)
"""


@pytest.mark.skipif(
    not transports.get_large_frame_environment({}, "rmw_fastrtps_cpp"), reason="net.core.rmem_max is small"
)
def test_best_effort_1080p_camera_works_without_dds_config(harness):
    harness.configure()
    harness.start_cloud()
    harness.environment = {
        name: value for name, value in harness.environment.items() if "PROFILES" not in name
    }
    harness.environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    harness.processes["driver"] = start_child(
        [sys.executable, "-c", CAMERA_WITH_DEFAULT_TRANSPORTS], harness.environment
    )
    harness.start_robot("a")
    observations = harness.record_messages(Observation, "/a/observations")
    wait_until(lambda: len(observations) >= 20)
    assert observations[0].width == 1920


def test_detections_are_published_as_vision_msgs(request):
    vision_msgs = pytest.importorskip("vision_msgs.msg")
    harness = request.getfixturevalue("harness")
    harness.configure(
        robot={"cameras": ["front", "rear"], "min_score": 1e-6}
    )  # random weights then find boxes
    harness.start_cloud()
    harness.start_robot("a")
    wait_until(lambda: harness.get_robot("a")["model"])
    front, rear = (
        harness.record_messages(vision_msgs.Detection2DArray, f"/a/detections{n}") for n in ("", "_1")
    )
    camera, frame = harness.create_camera("a", "rear"), make_scene_frames(0, 1)[0]
    wait_until(lambda: camera.publish_frame(frame) and rear)
    (observation,) = [
        observation for observation in camera.observations if observation.header == rear[0].header
    ]
    assert [detection.bbox.size_x for detection in rear[0].detections] == pytest.approx(
        [box.x_max - box.x_min for box in observation.boxes], abs=1e-3
    )
    assert observation.boxes
    assert not front
