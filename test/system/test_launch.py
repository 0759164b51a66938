"""The launch files, under the real `ros2 launch`. ROS's wheels lack it, so these skip there."""

import os
import shutil

import pytest

from fal_cloud.coordination import robots
from support.background import TIMEOUT_SECONDS, BackgroundProcess
from support.commands import run_fal_json
from support.datasets import write_yolo
from support.frames import make_scene_frames
from support.paths import ROOT
from support.waiting import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="`ros2 launch` is not installed")

LAUNCH_DIRECTORY = ROOT / "launch"


def start_launch(directory, name, *arguments, environment=os.environ):
    directory.mkdir(exist_ok=True)
    command = ["ros2", "launch", "--noninteractive", LAUNCH_DIRECTORY / f"{name}.launch.py", *arguments]
    return BackgroundProcess(command, directory, env={**environment, "ROS_LOG_DIR": str(directory / "log")})


def test_robot_and_cloud_take_turn_in_custom_namespaces(harness, tmp_path):
    harness.configure(rounds={"automatic": False, "turn_timeout": 600})
    robots.register_robot(harness.fleet, "amr-1", file := tmp_path / "my robot.yaml")
    (parameters := tmp_path / "parameters.yaml").write_text("/**: {ros__parameters: {cameras: [front]}}")
    robot_arguments = [
        f"file:={file}",
        "namespace:=/hall/amr",
        f"params_file:={parameters}",
        f"workdir:={tmp_path}/state",
    ]
    shared = {"environment": harness.environment}
    with (
        start_launch(
            tmp_path / "c", "cloud", f"workdir:={harness.directory}", "fleet_namespace:=hall", **shared
        ) as cloud,
        start_launch(tmp_path / "r", "robot", *robot_arguments, "fleet_namespace:=/hall/", **shared) as robot,
    ):
        wait_until(lambda: (state := harness.get_robot("amr-1"))["model"] and state["on_graph"])
        camera = harness.create_camera("hall/amr", "front")
        for frame in make_scene_frames(0, 5):
            camera.publish_frame(frame)
        wait_until(lambda: harness.get_robot("amr-1")["frames_seen"] == 5)
        harness.http.post("rounds", json={"budget": 2}).raise_for_status()
        wait_until(lambda: harness.get_status()["queued"] == 2)
        assert harness.get_status()["rounds"][0]["robot_turns"] == 1
        assert harness.node.count_publishers("/hall/rounds") == 1
        assert harness.node.count_publishers("/fleet/rounds") == 0
        assert ("coordinator", "/hall") in harness.node.get_node_names_and_namespaces()
        assert (robot.send_interrupt(), cloud.send_interrupt()) == (0, 0)
    assert (tmp_path / "state/models").is_dir()


def test_replay_prints_table_and_exits(tmp_path):
    sources = ",".join(str(write_yolo(tmp_path / name, train=8)) for name in ("aisle 1", "aisle 2"))
    (tmp_path / "fleet").mkdir()
    (tmp_path / "fleet/fal.yaml").write_text("training: {min_steps: 10}")
    with start_launch(
        tmp_path,
        "replay",
        f"sources:={sources}",
        "rounds:=1",
        "budget:=5",
        "workdir:=fleet",
        "model:=random",
        "image_size:=160",
    ) as replay:
        assert replay.process.wait(TIMEOUT_SECONDS) == 0
        assert "robot turns" in replay.read_output()
    status = run_fal_json("status", "--workdir", tmp_path / "fleet")
    assert (status["labeled"], status["rounds"][0]["robot_turns"]) == (5, 2)
    assert not any(robot["present"] for robot in status["robots"])


@pytest.mark.skipif(not shutil.which("gz"), reason="Gazebo is not installed")
def test_gazebo_fleet_has_requested_robot_count(tmp_path):
    (tmp_path / "fal.yaml").write_text("training: {min_steps: 10}")
    with start_launch(tmp_path, "gazebo_fleet", "robots:=2", "rounds:=1", "budget:=5", "workdir:=.") as fleet:
        assert fleet.process.wait(TIMEOUT_SECONDS) == 0
    status = run_fal_json("status", "--workdir", tmp_path)
    assert [(robot["name"], robot["model"]) for robot in status["robots"]] == [("robot1", 2), ("robot2", 2)]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("robot", ["file:=none.yaml"], "none.yaml does not exist"),
        ("robot", ["file:=a.yaml", "params_file:=none.yaml"], "params_file: none.yaml does not exist"),
        ("cloud", [], "is not a fleet directory"),
        ("replay", ["sources:=none"], "does not exist"),
        ("gazebo_fleet", ["robots:=three"], "invalid int value: 'three'"),
    ],
)
def test_invalid_argument_fails_launch_with_cause(tmp_path, name, arguments, cause):
    with start_launch(tmp_path, name, *arguments) as process:
        assert process.process.wait(TIMEOUT_SECONDS) == 1
        assert cause in process.read_output()
