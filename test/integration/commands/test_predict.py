import base64
import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from fal_bringup.api.predictions import predict_frames
from fal_bringup.cli.reports.predictions import print_predictions
from fal_cloud.fleet import Fleet
from fal_core.annotations.labels import Mask, to_api_fields
from fal_data.sources import SourceOptions, open_sources
from fal_models.model import create_model
from support.bags import START_NS, make_raw_image, write_bag
from support.checkpoints import write_checkpoint
from support.cloud import add_model, configure_fleet
from support.commands import run_expecting_error, run_fal, run_fal_json
from support.exports import assert_same_boxes, make_frame, predict_boxes
from support.frames import make_scene_frames

BOX_FIELDS = ("x_min", "y_min", "x_max", "y_max", "score", "class_id")


def write_images(directory, images):
    directory.mkdir()
    for name, image in images.items():
        cv2.imwrite(str(directory / name), image)
    return directory


def get_rows(frame):
    return [[box[field] for field in BOX_FIELDS] for box in frame["boxes"]]


def read_files(directory):
    return {
        path: path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and not path.name.endswith(("-wal", "-shm"))
    }


def test_every_frame_is_predicted_in_source_order_without_torch(fleet_directory, scene_model, tmp_path):
    configure_fleet(fleet_directory, robot={"min_score": 0.4, "max_rate": 1})
    fleet = Fleet(fleet_directory)
    model_id = add_model(fleet, scene_model)
    fleet.store.close()
    image = make_scene_frames(0, 7)[3].image
    directory = write_images(tmp_path / "images", {"10.png": image, "2.png": np.zeros_like(image)})
    (directory / "3.jpg").write_bytes(b"corrupt")
    bag = write_bag(
        tmp_path / "bag", [(f"/cam{index % 2}", make_raw_image(image, "bgr8")) for index in range(3)]
    )
    files = read_files(fleet_directory)

    arguments = ["predict", directory, bag, "--model-id", str(model_id), "--workdir", fleet_directory]
    command = [sys.executable, "-X", "importtime", "-m", "fal_bringup.cli.main", *arguments, "--json"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not {line.split()[-1] for line in process.stderr.splitlines()} & {"rclpy", "torch"}
    assert read_files(fleet_directory) == files
    result = json.loads(process.stdout)
    assert [
        [frame[key] for key in ("source", "camera", "index", "time_ns")] for frame in result["frames"]
    ] == [
        [str(directory / "2.png"), None, None, None],
        [str(directory / "10.png"), None, None, None],
        [str(bag), "/cam0", 0, START_NS],
        [str(bag), "/cam1", 0, START_NS + 10**8],
        [str(bag), "/cam0", 1, START_NS + 2 * 10**8],
    ]
    assert [(item["location"], item["count"]) for item in result["unreadable"]] == [("3.jpg", 1)]
    assert "3.jpg: 1 unreadable frame" in process.stderr
    expected = scene_model.predict(image, 0.4).label
    for frame in result["frames"][1:]:
        assert_same_boxes(get_rows(frame), [[*box[:4], box.score, box.class_id] for box in expected])
        assert [box["class_name"] for box in frame["boxes"]] == [
            scene_model.classes[box.class_id] for box in expected
        ]

    text = run_fal(*arguments, "--min-score", 0.01, "--topic", "/cam1").stdout
    box_count = len(scene_model.predict(image, 0.01).label)
    assert box_count > len(expected)
    assert f"{bag} /cam1 frame 0 at {START_NS / 1e9 + 0.1:.3f} s: {box_count} boxes\n" in text
    assert "/cam0" not in text


def test_model_file_needs_no_fleet(tmp_path):
    frame, checkpoint = make_frame(320, 180), write_checkpoint(tmp_path / "best.pt", imgsz=96)
    directory = write_images(tmp_path / "images", {"a.png": frame})
    result = run_fal_json("predict", "a.png", "--model", checkpoint, cwd=directory)
    assert (result["model"], result["frames"][0]["width"]) == (None, 320)
    expected = predict_boxes(checkpoint, frame)
    np.testing.assert_allclose(get_rows(result["frames"][0])[0], expected[0], atol=2)
    assert [path.name for path in directory.iterdir()] == ["a.png"]


def test_bad_input_prints_one_error_and_no_output(fleet_directory, tmp_path):
    image = write_images(tmp_path / "images", {"a.png": make_frame(64, 48)}) / "a.png"
    (tmp_path / "corrupt.png").write_bytes(b"corrupt")
    for arguments, message in [
        ([tmp_path / "missing.png"], "does not exist"),
        ([tmp_path / "corrupt.png"], "no frame can be decoded"),
        ([image, "--model-id", 9], "no model 9"),
        ([image, "--model-id", 1, "--model", "a.pt"], "not allowed with"),
        ([image, "--min-score", 0], "--min-score"),
        ([image, "--min-score", "nan"], "--min-score"),
        ([image, "--image-size", 0], "image size"),
    ]:
        assert message in run_expecting_error("predict", *arguments, "--json", "--workdir", fleet_directory)
    assert "--model FILE" in run_expecting_error("predict", image, cwd=tmp_path)


def test_classifier_gives_class_and_unreadable_source_does_not_stop_others(tmp_path):
    fleet = Fleet.create(tmp_path / "fal-fleet", ["wet", "dry"], "random", task="classification")
    fleet.store.close()
    cv2.imwrite(str(tmp_path / "a.png"), image := make_frame(64, 48))
    (tmp_path / "corrupt.png").write_bytes(b"corrupt")
    label = create_model(["wet", "dry"], None, "random", "classification").predict(image).label
    result = run_fal_json("predict", "corrupt.png", "a.png", cwd=tmp_path)
    (frame,) = result["frames"]
    name = result["classes"][label.class_id]
    assert (frame["boxes"], frame["class_name"], frame["score"]) == ([], name, pytest.approx(label.score))
    assert [item["source"] for item in result["unreadable"]] == ["corrupt.png"]
    assert run_fal("predict", "a.png", cwd=tmp_path).stdout == f"a.png: {name} {label.score:.2f}\n"


def test_mask_is_printed_as_class_shares_or_png(capsys):
    pixels, header = np.array([[2, 0, 2, 2]], np.uint8), {"classes": ["road", "car", "sky"]}
    frame = {"source": "a.png", "camera": None, **to_api_fields(Mask(pixels), header["classes"])}
    print_predictions(header, [frame], [], as_json=False)
    assert capsys.readouterr().out == "a.png: sky 75.0%, road 25.0%\n"
    print_predictions(header, [frame], [], as_json=True)
    png = base64.b64decode(json.loads(capsys.readouterr().out)["frames"][0]["mask"])
    assert Mask(png) == Mask(pixels)


def test_frames_are_read_lazily(tmp_path):
    directory = write_images(tmp_path / "images", {f"{index}.png": make_frame(32, 32) for index in range(4)})
    model = create_model(["wet", "dry"], None, "random", "classification")
    frames = predict_frames(model, open_sources(directory, SourceOptions()))
    next(frames)
    cv2.imwrite(str(directory / "1.png"), make_frame(40, 32))
    assert [frame["width"] for frame in frames] == [40, 32, 32]
