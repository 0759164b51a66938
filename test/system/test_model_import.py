"""Export, training outside fal, import, canary and promotion, on live robots."""

import copy
import os
import subprocess
import sys

from fal_cloud.models import registry
from fal_models.model_file import serialize_checkpoint
from support.cloud import add_model
from support.commands import run_fal_json
from support.datasets import write_yolo
from support.frames import make_scene_frames
from support.waiting import wait_until

TRAINING_SCRIPT = """
import sys
sys.modules["fal_core"] = None
from ultralytics import YOLO
YOLO("exported.pt").train(
    data="dataset/data.yaml", imgsz=192, epochs=1, batch=4, nbs=4, freeze=10, optimizer="AdamW", lr0=1e-5,
    warmup_epochs=0, mosaic=0, scale=0, workers=0, device="cpu", amp=False, plots=False,
    project=sys.argv[1], name="run",
)
"""


def train_with_ultralytics(directory):
    font_path = directory / "config/Ultralytics/Arial.ttf"  # otherwise ultralytics downloads a font
    font_path.parent.mkdir(parents=True)
    font_path.touch()
    switches = {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(directory / "config"),
    }
    command = [sys.executable, "-c", TRAINING_SCRIPT, directory]
    subprocess.run(command, cwd=directory, env=os.environ | switches, check=True)
    return directory / "run/weights/best.pt"


def test_model_trained_outside_fal_reaches_canary_then_all_robots(harness, scene_model, tmp_path):
    harness.configure(rounds={"automatic": False, "turn_timeout": 60}, training={"automatic": False})
    workdir, names = ("--workdir", harness.directory), ["canary", "stable"]
    model_without_graph = copy.copy(scene_model)
    model_without_graph.to_bytes = lambda: serialize_checkpoint(scene_model.checkpoint)
    model_id = add_model(harness.fleet, model_without_graph)
    with harness.fleet.store.write() as session:
        registry.promote_model(session, model_id)
    harness.start_cloud()
    for name in names:
        harness.start_robot(name)
    cameras = [harness.create_camera(name) for name in names]
    robot_files = {path: path.read_bytes() for path in harness.robot_files}
    wait_until(lambda: "Model 2 has a new graph" in harness.read_log("cloud"))

    run_fal_json("dataset", "add", write_yolo(tmp_path / "labeled", train=4, val=4), *workdir)
    run_fal_json("labels", "export", tmp_path / "dataset", "--labeled", "--format", "yolo", *workdir)
    run_fal_json("models", "export", tmp_path / "exported.pt", *workdir)
    imported = run_fal_json("models", "import", train_with_ultralytics(tmp_path), *workdir)
    assert (imported["imported"], imported["model"], imported["kept_classes"]) == (3, 2, scene_model.classes)
    assert imported["models"][-1]["score"] > 0.3

    frames = make_scene_frames(3, 6)

    def assert_robots_run(expected_ids):
        wait_until(lambda: [harness.get_robot(name)["model"] for name in names] == expected_ids)
        observations = [camera.publish_frame(frames.pop()) for camera in cameras]
        assert [observation.model for observation in observations] == expected_ids
        return observations

    assert_robots_run([2, 2])
    run_fal_json("models", "canary", 3, "canary", *workdir)
    assert len({observation.embedder for observation in assert_robots_run([3, 2])}) == 2
    run_fal_json("models", "promote", 3, *workdir)
    assert all(observation.boxes for observation in assert_robots_run([3, 3]))

    # A round selects from the frames that were cached under both embedder versions.
    wait_until(
        lambda: all(
            (robot["cached"], robot["stale"], robot["on_graph"]) == (3, 0, True)
            for robot in harness.get_status()["robots"]
        )
    )
    harness.http.post("rounds", json={"budget": 6}).raise_for_status()
    status = wait_until(lambda: (status := harness.get_status())["queued"] == 6 and status)
    assert (status["image_size"], status["rounds"][-1]["robot_turns"]) == (192, 2)

    # A round that is requested before the robots have even seen a release gets its full budget.
    for camera, frame in zip(cameras, make_scene_frames(4, 2), strict=True):
        camera.publish_frame(frame)
    wait_until(lambda: all(robot["frames_seen"] == 4 for robot in harness.get_status()["robots"]))
    harness.http.post("models/rollback").raise_for_status()
    harness.http.post("rounds", json={"budget": 2}).raise_for_status()
    status = wait_until(lambda: (status := harness.get_status())["queued"] == 8 and status)
    assert (status["model"], status["rounds"][-1]["robot_turns"]) == (2, 2)
    assert {path: path.read_bytes() for path in harness.robot_files} == robot_files
    assert "Model 2: YOLOv8n at 160 pixels" in harness.read_log("cloud")
