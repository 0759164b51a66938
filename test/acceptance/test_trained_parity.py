"""Briefly trained detectors give ultralytics' boxes in f32, and its mAP50 on the default runtime."""

import dataclasses

import cv2
import numpy as np
import pytest

from fal_core.annotations.boxes import Box, clip_boxes
from fal_core.annotations.metrics import compute_map50
from fal_core.task import Example
from fal_models.families.ultralytics.export import export_detector
from fal_models.inference import calibration
from fal_models.model import EVALUATION_MIN_SCORE, Model, create_model
from fal_sim import scene
from support.checkpoints import save_checkpoint
from support.frames import make_examples
from support.parity import compare_with_ultralytics

IMAGE_SIZE = 256
# The width and height of a crop of the scene, and the factor that scales it to a frame.
FRAME_KINDS = {
    "landscape": (256, 192, 1.25),
    "portrait": (150, 256, 1.5),
    "small": (256, 170, 0.5),
    "16:9": (256, 144, 2.5),
}
ARCHITECTURES = [
    *("yolov8n", "yolov8n-p2", "yolov8n-p6", "yolo11n", "yolo26n", "yolo26n-p2", "yolo26n-p6"),
    *("yolov5n", "yolov5n-p6"),
]


def make_frames(world_seed, count, width, height, scale):
    """Return examples that are cropped from 2x2 views of the scene, and then scaled."""
    views, examples = make_examples(world_seed, 4 * count), []
    offsets = [(x, y) for y in (0, scene.HEIGHT) for x in (0, scene.WIDTH)]
    for tiles in (views[index::count] for index in range(count)):
        mosaic = np.vstack([np.hstack([tile.read() for tile in row]) for row in (tiles[:2], tiles[2:])])
        image = cv2.resize(mosaic[:height, :width], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        boxes = [
            Box(*np.add(box[:4], offset * 2) * scale, box.class_id)
            for tile, offset in zip(tiles, offsets, strict=True)
            for box in tile.label
        ]
        examples.append(Example(lambda image=image: image, clip_boxes(boxes, *image.shape[1::-1])))
    return examples


def train_checkpoint(name, path):
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils.torch_utils import init_seeds

    init_seeds(0)
    save_checkpoint(path, DetectionModel(f"{name}.yaml", nc=len(scene.CLASSES), verbose=False), IMAGE_SIZE)
    untrained = Model(dataclasses.replace(create_model(None, 192, path).checkpoint, pretrained=False))
    trained = untrained.train(make_frames(0, 60, 192, 128, 1), 300, 0, lambda *_: None)
    path.write_bytes(export_detector(trained.with_image_size(IMAGE_SIZE).checkpoint, "pt", []))
    return path


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_trained_detector_matches_ultralytics(name, tmp_path):
    from ultralytics import YOLO

    path = train_checkpoint(name, tmp_path / "model.pt")
    examples, calibration_images = [], []
    for kind, geometry in FRAME_KINDS.items():
        examples += (kind_examples := make_frames(1, 75, *geometry))
        calibration_images += [x.read() for x in make_frames(0, calibration.FRAME_COUNT // 4, *geometry)]
        matched, expected, actual = compare_with_ultralytics(path, [x.read() for x in kind_examples[:25]])
        print(f"{name} {kind}: {matched} of {expected} boxes match, and fal has {actual}")
        assert matched >= 0.99 * max(expected, actual) > 25

    model, peer = create_model(None, None, path).calibrate(calibration_images), YOLO(path)
    results = (peer.predict(x.read(), conf=EVALUATION_MIN_SCORE, verbose=False)[0] for x in examples)
    predictions = [[Box(*row[:4], int(row[5]), row[4]) for row in x.boxes.data.tolist()] for x in results]
    expected_score = compute_map50(predictions, [x.label for x in examples], model.classes).overall
    actual_score = model.evaluate(examples).overall
    print(
        f"{name}: mAP50 {actual_score:.4f} on {model.runtime_name}, and {expected_score:.4f} in ultralytics"
    )
    assert expected_score > 0.2
    assert actual_score == pytest.approx(expected_score, abs=0.01)
