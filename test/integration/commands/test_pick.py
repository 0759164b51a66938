import csv
import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.labeling.classes import rename_class
from fal_cloud.models import registry
from fal_cloud.store.schema import FrameRow
from fal_core.images.frames import Frame
from fal_data.sources import SourceOptions, open_sources
from fal_models.model import Model
from fal_offline.pick import picker
from fal_offline.pick.api import pick_frames
from fal_offline.pick.picker import Picker
from fal_sim.scene import CLASSES, World
from support.bags import START_NS, make_raw_image, write_bag
from support.checkpoints import write_checkpoint
from support.cloud import add_model, configure_fleet
from support.commands import SCENE_MODEL_OPTIONS, run_expecting_error, run_fal, run_fal_json
from support.datasets import write_yolo
from support.frames import make_scene_frames

VIEWS = list(World(0).render_survey(40))


def write_image_bag(path, images, topic="/camera"):
    return write_bag(path, [(topic, make_raw_image(image, "bgr8")) for image in images])


def run_picker(fleet, bags, budget, **settings):
    sources = [source for bag in bags for source in open_sources(bag, SourceOptions())]
    return Picker(fleet, fleet.config.robot.model_copy(update=settings), lambda: None).pick(sources, budget)


def get_frame_index(picked):
    return (picked.time_ns - START_NS) // 10**8


def test_inspect_counts_and_saves_frames_in_order(tmp_path):
    images = [image for image, _ in VIEWS[:12]]
    bag = write_bag(
        tmp_path / "bag",
        [(f"/cam{-index % 2}", make_raw_image(image, "rgb8")) for index, image in enumerate(images)],
    )
    result = run_fal_json("inspect", bag, "--encoding", "bgr8", "--save", tmp_path / "out")
    assert [(topic["name"], topic["count"]) for topic in result["topics"]] == [("/cam0", 6), ("/cam1", 6)]
    np.testing.assert_array_equal([cv2.imread(str(path)) for path in sorted(tmp_path.glob("out/*"))], images)
    assert "already contains PNG files" in run_expecting_error("inspect", bag, "--save", tmp_path / "out")
    assert "not an encoding" in run_expecting_error("inspect", bag, "--encoding", "rbg8")


def test_pick_label_train_and_pick_again_without_ros(tmp_path):
    bag = write_image_bag(tmp_path / "bag", [image for image, _ in VIEWS], topic="=HYPERLINK(1)")
    arguments = [
        "pick",
        bag,
        "--budget",
        "10",
        "--classes",
        ",".join(CLASSES),
        "--json",
        *SCENE_MODEL_OPTIONS,
    ]
    command = [sys.executable, "-X", "importtime", "-m", "fal_bringup.cli.main", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert not {line.split()[-1] for line in process.stderr.splitlines()} & {
        "rclpy",
        "fal_msgs",
        "sensor_msgs",
    }
    assert "Reading frames" in process.stderr
    output_directory = tmp_path / json.loads(process.stdout)["folder"]
    assert cv2.imread(str(output_directory / "contact-sheet.jpg")).shape == (436, 1564, 3)
    rows = list(csv.DictReader((output_directory / "picks.csv").read_text("utf-8-sig").splitlines()))
    assert {(row["source"], row["camera"], row["time"][:17]) for row in rows} == {
        (str(bag), "'=HYPERLINK(1)", "2023-11-14T22:13:")
    }
    assert [row["reason"].split()[0] for row in rows] == ["drawn"] * 2 + ["adds"] * 8
    with Fleet(tmp_path / "fal-fleet").store.read() as session:
        assert {frame.reason for frame in session.query(FrameRow)} == {row["reason"] for row in rows}

    # As a labeling tool would: rename, resize, and leave one for later.
    ground_truth = {Frame(image).id: boxes for image, boxes in VIEWS}
    for row in rows[:-1]:
        file = output_directory / row["file"]
        cv2.imwrite(str(file.with_name(f"8f3a-{file.name}")), cv2.resize(cv2.imread(str(file)), (320, 320)))
        file.unlink()
        lines = [
            f"{c} {(a + x) / 320} {(b + y) / 256} {(x - a) / 160} {(y - b) / 128}"
            for a, b, x, y, c, _ in ground_truth[row["frame"]]
        ]
        (output_directory / "labels" / f"8f3a-{file.stem}.txt").write_text("\n".join(lines))
    for _ in range(2):
        added = run_fal_json("dataset", "add", output_directory, cwd=tmp_path)
        assert (added["labeled"], added["validation"], added["left_in_queue"]) == (7, 2, 1)
    fleet = configure_fleet(tmp_path / "fal-fleet", training={"min_steps": 10})
    with fleet.store.read() as session:
        for example in frame_labels.load_examples(fleet, session, "train"):
            np.testing.assert_allclose(example.label, ground_truth[example.read.args[1]], atol=1e-6)

    trained = run_fal_json("train", "--promote", cwd=tmp_path)
    assert (trained["model"], trained["models"][-1]["labels"]) == (2, 7)
    second_picks = run_fal_json("pick", bag, "--budget", 10, cwd=tmp_path)["picks"]
    assert len({row["frame"] for row in rows + second_picks}) == 20
    status = run_fal_json("status", cwd=tmp_path)
    assert (status["labeled"], status["queued"], [round_["seen"] for round_ in status["rounds"]]) == (
        9,
        11,
        [40, 40],
    )


def test_repeated_pick_adds_no_near_duplicate(fleet_directory, tmp_path):
    fleet, world, rng = (
        configure_fleet(fleet_directory, gate={"sample_share": 0}),
        World(0),
        np.random.default_rng(0),
    )

    def write_five_stops(name):
        return write_image_bag(
            tmp_path / name,
            [world.render_view(1700 * stop, 1, rng)[0] for stop in range(5) for _ in range(8)],
        )

    bag = write_five_stops("first")
    picked = run_picker(fleet, [bag, bag], 3).picks + run_picker(fleet, [bag], 20).picks
    assert sorted(get_frame_index(pick) // 8 for pick in picked) == [0, 1, 2, 3, 4]
    assert run_picker(fleet, [bag, write_five_stops("same positions, different noise")], 20).picks == []


def test_picks_avoid_labeled_frames(fleet_directory, tmp_path):
    data = write_yolo(tmp_path / "data", train=60, val=2)
    for index in range(30, 60):
        (data / f"images/train/{index}.png").unlink()
    added = run_fal_json("dataset", "add", data, "--workdir", fleet_directory)
    assert (added["labeled"], added["validation"]) == (30, 2)
    picks = run_picker(
        Fleet(fleet_directory),
        [write_image_bag(tmp_path / "bag", [frame.image for frame in make_scene_frames(2, 60)])],
        3,
    ).picks
    assert [pick.purpose for pick in picks] == ["train"] * 3
    assert all(get_frame_index(pick) >= 30 for pick in picks)


def test_low_quality_frames_are_skipped_and_rate_is_limited(fleet_directory, tmp_path):
    images = [image for image, _ in VIEWS[:10]]
    bag = write_image_bag(
        tmp_path / "bag", images + [image * 0 for image in images] + [cv2.blur(i, (15, 15)) for i in images]
    )
    result = run_picker(configure_fleet(fleet_directory, gate={"sample_share": 0}), [bag], 30, max_rate=5)
    assert sorted(map(get_frame_index, result.picks)) == [0, 2, 4, 6, 8]
    assert result.frame_counts == {"read": 30, "blank": 5, "blurred": 5}


def test_favored_class_is_picked_more_often(fleet_directory, tmp_path, scene_model):
    views = list(World(0).render_survey(120))
    bag, fleet = (
        write_image_bag(tmp_path / "bag", [image for image, _ in views]),
        configure_fleet(fleet_directory, gate={"sample_share": 0}),
    )
    model = add_model(fleet, scene_model)
    with fleet.store.write() as session:
        registry.promote_model(session, model)
        rename_class(session, 2, "pylon", "boxes")
    fleet.store.close()
    fleet_copy = Fleet(shutil.copytree(fleet_directory, tmp_path / "twin"))
    plain_count, favored_count = (
        sum(any(box.class_id == 2 for box in views[get_frame_index(pick)][1]) for pick in result.picks)
        for result in (
            run_picker(fleet, [bag], 20),
            run_picker(fleet_copy, [bag], 20, favored_classes=["pylon"]),
        )
    )
    assert favored_count > plain_count
    with fleet_copy.store.read() as session:
        assert any("counts as 5 frames" in frame.reason for frame in session.query(FrameRow))
    assert "cannot favor ['ufo']" in run_expecting_error(
        "pick", bag, "--budget", 1, "--favor", "ufo", "--workdir", fleet_directory
    )


@pytest.mark.parametrize(("min_remaining_passes", "expected_counts"), [(5, [32]), (10, [])])
def test_long_source_calibrates_model_once(
    fleet_directory, tmp_path, scene_model, monkeypatch, min_remaining_passes, expected_counts
):
    fleet, frame_counts = Fleet(fleet_directory), []
    model_id = add_model(fleet, scene_model)
    with fleet.store.write() as session:
        registry.promote_model(session, model_id)
    monkeypatch.setattr(picker, "MIN_PASSES_BEFORE_CALIBRATION", 33)
    monkeypatch.setattr(picker, "MIN_PASSES_AFTER_CALIBRATION", min_remaining_passes)
    monkeypatch.setattr(
        Model, "calibrate", lambda model, images: frame_counts.append(len(list(images))) or model
    )
    result = run_picker(fleet, [write_image_bag(tmp_path / "bag", [image for image, _ in VIEWS])], 2)
    assert (frame_counts, len(result.picks)) == (expected_counts, 2)


def test_new_fleet_reports_kept_classes_and_rejects_favoring_others(tmp_path):
    bag = write_image_bag(tmp_path / "bag", [image for image, _ in VIEWS[:2]])
    weights = write_checkpoint(tmp_path / "best.pt", "yolov8n-seg.yaml", ["car", "person"], imgsz=64)
    arguments = ["pick", bag, "--budget", 1, "--classes", "pallet,person", "--model", weights, "--favor"]
    assert "It can see: person" in run_expecting_error(*arguments, "pallet", cwd=tmp_path)
    assert not (tmp_path / "fal-fleet").exists()
    result = run_fal(*arguments, "person", cwd=tmp_path)
    assert result.returncode == 0
    _, summary, kept, missing, note, *_ = result.stderr.splitlines()
    assert "YOLOv8n" in summary and summary.endswith("at 64 pixels, from best.pt.")
    assert (kept, missing) == (
        "Classes that kept their weights: person.",
        "Classes that it cannot see until trained on them: pallet.",
    )
    assert "box" in note


def test_rejected_dataset_adds_nothing(fleet_directory, tmp_path):
    data = write_yolo(tmp_path / "data", train=3)
    (data / "labels/train/2.txt").write_text("9 .5 .5 .1 .1")
    assert "2.txt, line 1: class 9" in run_expecting_error(
        "dataset", "add", data, "--workdir", fleet_directory
    )
    assert "no frame is labeled" in run_expecting_error("train", "--workdir", fleet_directory)
    assert (
        run_fal(
            "dataset", "add", write_yolo(tmp_path / "good", 3), "--validation", "--workdir", fleet_directory
        ).returncode
        == 0
    )
    status = run_fal_json("status", "--workdir", fleet_directory)
    assert (status["labeled"], status["validation"]) == (0, 3)


def test_missing_label_file_keeps_existing_label(fleet_directory, tmp_path):
    data = write_yolo(tmp_path / "data", train=3)
    boxes = run_fal_json("dataset", "add", data, "--workdir", fleet_directory)["boxes"]
    assert (data / "labels/train/1.txt").read_text()
    (data / "labels/train/1.txt").unlink()
    run_fal_json("dataset", "add", data, "--workdir", fleet_directory)
    fleet = Fleet(fleet_directory)
    with fleet.store.read() as session:
        assert (
            sum(len(example.label) for example in frame_labels.load_examples(fleet, session, "train"))
            == boxes
        )


def test_pick_frames_defaults_to_fleet_settings_and_prints_nothing(fleet_directory, tmp_path, capsys):
    bag = write_image_bag(tmp_path / "bag", [image for image, _ in VIEWS[:5]])
    result = pick_frames(Fleet(fleet_directory), list(open_sources(bag, SourceOptions())), 2)
    assert (result["round"], result["read"], result["picked"]) == (1, 5, 2)
    assert all((fleet_directory / "picks/round-1" / row["file"]).is_file() for row in result["picks"])
    assert capsys.readouterr() == ("", "")
