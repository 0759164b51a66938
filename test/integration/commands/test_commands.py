import socket
import subprocess
import sys

import pytest

from fal_bringup.api.robots import add_robot
from fal_cloud.fleet import Fleet
from fal_cloud.store.schema import RobotRow
from fal_core.config.files import read_config
from fal_core.config.schema import RobotConfig
from fal_core.utils.files import acquire_lock
from support.checkpoints import write_checkpoint
from support.cloud import configure_fleet
from support.commands import run_expecting_error, run_fal, run_fal_json


@pytest.mark.parametrize(
    ("command_line", "expected_error"),
    [
        ("init --classes a --model yolov8n.pt", "the model file yolov8n.pt does not exist"),
        ("init --classes a,b,a", "'a' is given twice"),
        ("init", "--classes"),
        ("init --model random", "--classes"),
        ("init --classes a --model random --image-size 5", "image size"),
        ("init --classes a,../b --task classification --model small-cnn", "cannot be a directory name"),
        ("status", "is not a fleet directory"),
        ("replay nowhere", "nowhere does not exist"),
        ("replay .", "is not a bag, a video or an image"),
        ("demo --robots 0", "robots: Input should be greater than or equal to 1"),
        ("robot a.yaml", "a.yaml does not exist"),
    ],
)
def test_bad_input_prints_one_error_and_writes_nothing(tmp_path, command_line, expected_error):
    assert expected_error in run_expecting_error(*command_line.split(), cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_cloud_rejects_invalid_config(fleet_directory):
    (fleet_directory / "fal.yaml").write_text("rounds:\n  bugdet: 5\n")
    assert "did you mean 'rounds.budget'" in run_expecting_error("cloud", "--workdir", fleet_directory)


def test_cloud_rejects_held_lock_and_occupied_port(fleet_directory):
    with acquire_lock(fleet_directory, "cloud"):
        assert "another cloud is already running" in run_expecting_error(
            "cloud", "--workdir", fleet_directory
        )
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        configure_fleet(fleet_directory, server={"port": occupied_socket.getsockname()[1]})
        assert "cannot listen" in run_expecting_error("cloud", "--workdir", fleet_directory)


def test_init_takes_classes_and_image_size_from_the_checkpoint(tmp_path):
    path = write_checkpoint(tmp_path / "model.pt", names=["car", "sign"], imgsz=96)
    assert run_fal("init", "--model", path, "--workdir", tmp_path / "fleet").returncode == 0
    status = run_fal_json("status", "--workdir", tmp_path / "fleet")
    assert (status["classes"], status["image_size"]) == (["car", "sign"], 96)


def test_existing_fleet_is_not_overwritten(fleet_directory):
    assert "already holds a fleet" in run_expecting_error(
        "init", "--classes", "a", "--workdir", fleet_directory
    )
    assert "already holds a fleet" in run_expecting_error("demo", "--workdir", fleet_directory)


def test_robots_add_list_and_revoke(fleet_directory):
    assert "a robot's name" in run_expecting_error("robots", "add", "../a", "--workdir", fleet_directory)
    assert run_fal("robots", "add", "a", "--workdir", fleet_directory).returncode == 0
    assert "already has a robot" in run_expecting_error("robots", "add", "a", "--workdir", fleet_directory)
    assert run_fal("robots", "revoke", "a", "--workdir", fleet_directory).returncode == 0
    assert run_fal_json("robots", "list", "--workdir", fleet_directory)["robots"][0]["revoked"]


def test_status_sanitizes_markup_and_escape_codes(fleet_directory):
    with Fleet(fleet_directory).store.write() as session:
        session.add(RobotRow(name="a", public_key="", problem="[bold]x[/] \x1b[2J"))
    assert "[bold]x[/]  [2J" in run_fal("status", "--workdir", fleet_directory).stdout


def test_status_imports_neither_torch_nor_ros(fleet_directory):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fal_bringup.cli.main",
        "status",
        "--workdir",
        fleet_directory,
    ]
    imported = {
        line.split()[-1]
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "sqlalchemy" in imported
    assert not imported & {"torch", "rclpy"}


def test_robots_add_requires_reachable_server_url(fleet_directory):
    configure_fleet(fleet_directory, server={"host": "0.0.0.0", "behind_proxy": True})
    assert "set server.url" in run_expecting_error("robots", "add", "a", "--workdir", fleet_directory)


def test_help_imports_no_third_party_library():
    program = "import sys; from fal_bringup.cli import main; main.build_parser(); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not set(imported.stdout.split()) & {"numpy", "pydantic", "rclpy", "rich", "sqlalchemy", "torch"}


def test_add_robot_leaves_fleet_config_unchanged(fleet_directory):
    fleet = Fleet(fleet_directory)
    default_cameras = fleet.config.robot.cameras
    assert read_config(RobotConfig, add_robot(fleet, "a", ["front"])).robot.cameras == ["front"]
    assert read_config(RobotConfig, add_robot(fleet, "b")).robot.cameras == default_cameras
