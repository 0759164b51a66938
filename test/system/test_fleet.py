import pytest

from fal_bringup.simulation import isolation
from fal_sim.oracle_labeler import OracleLabeler
from fal_sim.scene import CLASSES, World
from support.commands import run_fal_json
from support.frames import make_scene_frames
from support.waiting import wait_until


@pytest.fixture
def other_domain(graph):
    with isolation.isolate_graph() as variables:
        yield variables["ROS_DOMAIN_ID"]


def test_identical_frames_are_uploaded_once(harness):
    harness.configure(rounds={"automatic": False, "turn_timeout": 60}, gate={"sample_share": 0})
    harness.start_cloud()
    names, frames = ["a", "b", "c"], make_scene_frames(0, 14)
    for name in names:
        harness.start_robot(name)
    for name in names:
        camera = harness.create_camera(name)
        wait_until(lambda name=name: harness.get_robot(name)["model"] and harness.get_robot(name)["on_graph"])
        for frame in frames:
            camera.publish_frame(frame)
    wait_until(lambda: all(robot["cached"] == 14 for robot in harness.get_status()["robots"]))

    for total in (9, 14):
        harness.http.post("rounds", json={"budget": 9}).raise_for_status()
        wait_until(lambda total=total: harness.get_status()["queued"] == total)
    wait_until(lambda: not any(robot["requested"] for robot in harness.get_status()["robots"]))
    first, second = harness.get_status()["rounds"]
    assert (first["robot_turns"], first["offered"], first["cloud_turns"], second["cloud_turns"]) == (
        3,
        14,
        0,
        0,
    )
    assert sorted(path.stem for path in harness.directory.glob("frames/*/*")) == sorted(
        frame.id for frame in frames
    )
    # The protocol overhead is less than the cost of uploading each frame a second time.
    assert first["uplink_bytes"] + second["uplink_bytes"] < 2 * (first["frame_bytes"] + second["frame_bytes"])


def test_intermittent_http_only_robot_uploads_and_gets_new_model(harness, other_domain):
    harness.configure(
        rounds={"automatic": False},
        training={"new_labels": 6, "min_steps": 10},
        gate={"sample_share": 0},
    )
    harness.start_cloud()

    # The robot collects frames, and goes offline.
    harness.start_robot("dock", "take_turns:=false")
    camera, frames = harness.create_camera("dock"), make_scene_frames(0, 12)
    wait_until(lambda: harness.get_robot("dock")["model"])
    for frame in frames:
        camera.publish_frame(frame)
    wait_until(lambda: harness.get_robot("dock")["cached"] == 12)
    harness.stop("dock")

    # A round runs while it is offline.
    harness.http.post("rounds", json={"budget": 6}).raise_for_status()
    wait_until(lambda: harness.get_robot("dock")["requested"] == 6)

    # From here on the robot shares no ROS graph with the cloud.
    harness.environment["ROS_DOMAIN_ID"] = other_domain
    harness.start_robot("dock")
    wait_until(lambda: harness.get_status()["queued"] == 6)
    assert not harness.get_robot("dock")["on_graph"]
    harness.stop("dock")

    ground_truth = {
        frame.id: boxes for frame, (_, boxes) in zip(frames, World(0).render_survey(12), strict=True)
    }
    OracleLabeler(harness.fleet.config.server.address, harness.fleet.operator_token).label_queue(
        ground_truth.get, CLASSES
    )
    wait_until(lambda: len(harness.get_status()["models"]) == 2)
    assert run_fal_json("models", "promote", 2, "--workdir", harness.directory)["model"] == 2

    harness.start_robot("dock")
    wait_until(lambda: harness.get_robot("dock")["model"] == 2)
    (round_,) = harness.get_status()["rounds"]
    assert (round_["labeled"], round_["robot_turns"], round_["cloud_turns"], round_["model"]) == (6, 0, 1, 2)
