import json
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
from PIL import Image

from fal_cloud.fleet import Fleet
from support.background import BackgroundProcess
from support.bags import make_raw_image, write_bag
from support.commands import FAL, SCENE_MODEL_OPTIONS, run_expecting_error, run_fal, run_fal_json
from support.datasets import write_yolo
from support.frames import make_scene_frames
from support.processes import find_process, get_bound_addresses, get_descendants, wait_for_exit
from support.waiting import wait_until


def test_replay_continues_existing_fleet_and_holds_out_validation_sample(tmp_path):
    data = write_yolo(tmp_path / "aisle 3", train=30)
    created = run_fal("init", "--classes", "person, cone,barrel,crate", *SCENE_MODEL_OPTIONS, cwd=tmp_path)
    assert created.returncode == 0
    for labeled in (10, 20):
        status = run_fal_json("replay", data, "--rounds", 1, "--budget", 10, "--steps", 60, cwd=tmp_path)
        assert status["training"]["steps"] == 60
        assert status["rounds"][-1]["labeled"] == labeled
    assert [model["labels"] for model in status["models"]] == [0, 8, 16]
    assert status["robots"][0]["name"] == "aisle_3"
    assert {Image.open(path).format for path in tmp_path.glob("fal-fleet/frames/*/*")} == {"JPEG"}


@pytest.mark.parametrize(
    ("stop_signal", "module"),
    [(signal.SIGINT, "fal_cloud.training.trainer"), (signal.SIGKILL, "fal_robot.main")],
)
def test_stopping_demo_leaves_no_process(tmp_path, stop_signal, module):
    demo = subprocess.Popen([FAL, "demo", "--robots", "1"], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    try:
        descendants = wait_until(lambda: find_process(module, found := get_descendants(demo.pid)) and found)
        assert get_bound_addresses(descendants) <= {"127.0.0.1"}
    finally:
        demo.send_signal(stop_signal)
    assert "Traceback" not in demo.communicate(timeout=60)[1]
    assert demo.returncode == (130 if stop_signal == signal.SIGINT else -stop_signal)
    wait_for_exit(descendants, 5)
    assert run_fal_json("status", "--workdir", Path(tmp_path, "fal-demo"))["model"] == 1
    assert (
        Fleet(tmp_path / "fal-demo", tmp_path / "fal-demo/simulation/cloud.yaml").config.training.min_steps
        == 150
    )


@pytest.mark.parametrize("clock", [[], ["--rate", 0.5]])
def test_bag_and_directory_each_replay_as_one_robot(tmp_path, clock):
    frames = make_scene_frames(0, 24)
    contents = [
        (f"/cam{index % 2}", make_raw_image(frame.image[..., ::-1], "rgb8"))
        for index, frame in enumerate(frames[:16])
    ]
    bag, photos = write_bag(tmp_path / "2026-01-05 run", contents, "sqlite3 none"), tmp_path / "photos"
    photos.mkdir()
    for index, frame in enumerate(frames[16:]):
        (photos / f"{index}.jpg").write_bytes(frame.jpeg)
    status = run_fal_json(
        "replay", bag, photos, "--rounds", 1, "--budget", 10, *clock, *SCENE_MODEL_OPTIONS, cwd=tmp_path
    )
    seen = {robot["name"]: robot["frames_seen"] for robot in status["robots"]}
    assert seen["photos"] == 8
    assert 0 < seen["robot_2026_01_05_run"] <= 16 if clock else seen["robot_2026_01_05_run"] == 16
    assert (status["queued"], status["rounds"][0]["robot_turns"]) == (10, 2)
    assert {path.stem for path in tmp_path.glob("fal-fleet/frames/*/*")} < {frame.id for frame in frames}


def test_demo_can_be_labeled_by_hand_and_keeps_running(tmp_path):
    (tmp_path / "fal.yaml").write_text("training: {min_steps: 10}")
    options = ["--robots", 1, "--rounds", 2, "--budget", 3, "--label-by-hand", "--keep-running", "--json"]
    with BackgroundProcess([FAL, "demo", "--workdir", ".", *options], tmp_path) as demo:
        address, code = demo.wait_for_output(r"(http://\S+)/#sign-in=(\S+)\n").groups()
        browser = httpx.Client(base_url=f"{address}/api", headers={"X-Requested-With": "fal"}, timeout=120)
        browser.post("session", json={"secret": code}).raise_for_status()
        assert run_fal("link", "--workdir", tmp_path).stdout.startswith(f"{address}/#sign-in=")

        def lease_queued_frames():
            return [browser.post("queue/next").json()["id"] for _ in range(3)]

        demo.wait_for_output("Round 1 of 2: label or skip the 3 queued frames")
        for frame in lease_queued_frames():
            browser.post(f"frames/{frame}/skip").raise_for_status()
        demo.wait_for_output("Round 2 of 2: label or skip the 3 queued frames")
        box = {"class_name": "cone", "x_min": 10, "y_min": 10, "x_max": 50, "y_max": 60}
        for frame in lease_queued_frames():
            browser.put(f"frames/{frame}/label", json={"boxes": [box]}).raise_for_status()
        demo.wait_for_output("keeps running")
        status = json.loads(demo.stdout.read_text())
        assert [round_["labeled"] for round_ in status["rounds"]] == [0, 3]
        assert [model["labels"] for model in status["models"]] == [0, 3]

        wait_until(lambda: browser.get("status").json()["robots"][0]["frames_seen"] > 240)
        browser.post("rounds", json={"budget": 2}).raise_for_status()
        wait_until(lambda: browser.get("status").json()["queued"] == 2)
        assert demo.send_interrupt() == 130
        assert "Traceback" not in demo.read_output()
    assert not run_fal("link", "--workdir", tmp_path).stdout.startswith(address)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["demo", "--world", "gazebo"], "make gazebo"),
        (["demo", "--world", "gazebo", "--robots", 17], "from 1 to 16 robots"),
        (["demo", "--max-minutes", 0], "max_minutes"),
        (["demo", "--gui"], "--world gazebo"),
        (["record", "data", "--frames", 0], "--frames"),
        (["record", ".."], "already exists"),
    ],
)
def test_invalid_gazebo_options_are_rejected_before_any_write(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.setenv("PATH", "")
    assert cause in run_expecting_error(*arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
