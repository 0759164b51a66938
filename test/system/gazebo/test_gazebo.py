"""Tests against a real headless Gazebo. `make gazebo-test` runs these."""

import json
import os

import cv2
import numpy as np
import pytest
import rclpy
from geometry_msgs.msg import PoseStamped

from fal_data.formats import read_dataset
from fal_msgs.msg import Observation, RobotStatus
from fal_ros import transports
from fal_sim.gazebo import layout, world
from fal_sim.names import CLASSES
from fal_sim.playback import load_playback
from fal_sim.scenarios import Scenario
from support.background import BackgroundProcess
from support.commands import FAL, run_fal
from support.waiting import wait_until

pytestmark = pytest.mark.skipif(not os.environ.get("FAL_TEST_GAZEBO"), reason="run by `make gazebo-test`")


def get_bridged_types(node, topic):
    to_ros = topic["direction"] == "GZ_TO_ROS"
    get_endpoints = node.get_publishers_info_by_topic if to_ros else node.get_subscriptions_info_by_topic
    return [
        endpoint.topic_type
        for endpoint in get_endpoints(topic["ros_topic_name"])
        if endpoint.node_name == "ros_gz_bridge"
    ]


def test_record_writes_dataset_with_aligned_boxes(tmp_path):
    output_directory = tmp_path / "bay #1: ü"
    result = run_fal("record", output_directory, "--robots", 2, "--frames", 30)
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.iterdir()) == [output_directory]

    tracks = load_playback(Scenario(sources=[output_directory], rounds=1), None).tracks
    assert {robot: track.frame_count for robot, track in tracks.items()} == {"robot1": 30, "robot2": 30}
    for track in tracks.values():
        first, *_, last = (timestamped.frame.image for timestamped in track.frames)
        assert cv2.absdiff(first, last).mean() > 10

    validation = [image.read() for image in read_dataset(output_directory).validation]
    assert len({frame.id for frame, _ in validation}) == 150
    # Cones are red to yellow. The cameras sweep fast, so boxes of another frame would miss them.
    hues = [
        cv2.cvtColor(frame.image, cv2.COLOR_BGR2HSV)[
            int((2 * top + 3 * bottom) / 5) + 2, int((left + right) / 2), 0
        ]
        for frame, boxes in validation
        for left, top, right, bottom, class_id, _ in boxes
        if CLASSES[class_id] == "cone" and bottom - top > 30
    ]
    assert len(hues) > 30
    assert np.mean(np.array(hues) <= 40) > 0.85
    assert {box.class_id for _, boxes in validation for box in boxes} == set(range(len(CLASSES)))


def test_demo_runs_on_sim_time_and_keeps_running(tmp_path, monkeypatch):
    """test/acceptance/test_gazebo_demo.py checks the accuracy, with training of the default length."""
    (tmp_path / "fal.yaml").write_text("training: {min_steps: 10, epochs: 1}")
    options = ["--robots", 2, "--rounds", 1, "--budget", 30, "--keep-running", "--json"]
    with BackgroundProcess([FAL, "demo", "--world", "gazebo", "--workdir", ".", *options], tmp_path) as demo:
        demo.wait_for_output("keeps running")
        status = json.loads(demo.stdout.read_text())
        (round_,) = status["rounds"]
        assert (round_["labeled"], round_["robot_turns"], status["validation"]) == (30, 2, 150)
        assert [robot["model"] for robot in status["robots"]] == [2, 2]

        for name, value in transports.get_loopback_environment().items():
            monkeypatch.setenv(name, value)
        context = rclpy.Context()
        context.init(domain_id=int(demo.wait_for_output(r"ROS_DOMAIN_ID (\d+)")[1]))
        node, executor = (
            rclpy.create_node("test", context=context),
            rclpy.executors.SingleThreadedExecutor(context=context),
        )
        messages = {}
        for message_type, topic in (
            (Observation, "observations"),
            (RobotStatus, "status"),
            (PoseStamped, "pose"),
        ):
            node.create_subscription(
                message_type,
                f"/robot2/{topic}",
                lambda message, topic=topic: messages.update({topic: message}),
                1,
            )
        executor.add_node(node)
        wait_until(lambda: executor.spin_once(0.1) or len(messages) == 3)
        for topic in world.list_bridged_topics(["robot1", "robot2"]):
            wait_until(lambda topic=topic: get_bridged_types(node, topic) == [topic["ros_type_name"]])
        context.shutdown()
        assert all(20 < message.header.stamp.sec < 1000 for message in messages.values())
        position, start = messages["pose"].pose.position, layout.get_start_pose(layout.build_route(1, 2))
        assert np.hypot(position.x - start.x, position.y - start.y) > 3
        assert abs(np.hypot(position.x, position.y) - layout.AISLE_RADIUS) < layout.AISLE_WIDTH / 2
        assert demo.send_interrupt() == 130
        assert "Traceback" not in demo.read_output()
