import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from fal_core.annotations import metrics
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import get_class_ids
from fal_core.embeddings.quantization import DIMENSIONS
from fal_core.task import Example
from fal_models.families.detector import Detector
from fal_models.inference import openvino_runtime, runtimes
from fal_models.model import Model, create_model, load_model
from fal_models.model_file import deserialize_checkpoint
from support.frames import make_examples


def test_training_from_random_weights_learns_the_scene(scene_model):
    untrained = create_model(scene_model.classes, 160, "random")
    test_examples = make_examples(1, 40)
    assert (
        untrained.evaluate(test_examples).overall < 0.05 < 0.6 < scene_model.evaluate(test_examples).overall
    )
    assert untrained.embedder != scene_model.embedder
    assert untrained.predict(test_examples[0].read()).uncertainty == 1.0


def test_serialized_model_gives_identical_predictions(scene_model):
    image = make_examples(1, 1)[0].read()
    loaded = load_model(scene_model.to_bytes())
    assert (loaded.predict(image), loaded.embedder) == (scene_model.predict(image), scene_model.embedder)
    assert len(loaded.predict(image).vectors) == DIMENSIONS
    assert 0 < loaded.predict(image).uncertainty < 1


def test_box_counts_raise_uncertainty_of_rare_classes(scene_model):
    checkpoint = deserialize_checkpoint(scene_model.to_bytes())
    class_ids = [box.class_id for example in make_examples(0, 60) for box in example.label]
    assert checkpoint.box_counts == np.bincount(class_ids).tolist()
    assert scene_model.with_classes([*checkpoint.classes, "new"]).checkpoint.box_counts == [
        *checkpoint.box_counts,
        0,
    ]
    frames = make_examples(1, 40)

    def compute_uncertainties(counts):
        model = Model(replace(checkpoint, box_counts=counts))
        return np.array([model.predict(frame.read()).uncertainty for frame in frames])

    # Each frame is compared with itself, since the ranking of frames by uncertainty varies with the CPU.
    ratios = np.array(
        [compute_uncertainties(counts.tolist()) for counts in 100 - 99 * np.eye(3, 4, dtype=int)]
    )
    ratios /= compute_uncertainties([100] * 4)
    has_class = np.array(
        [[rare_class in get_class_ids(frame.label) for frame in frames] for rare_class in range(3)]
    )
    assert np.median(ratios[~has_class]) < 1 < 1.5 < np.median(ratios[has_class])


def test_boxes_are_in_source_pixels(scene_model):
    strip = np.hstack([example.read() for example in make_examples(1, 4)])[:127]
    doubled = cv2.resize(strip, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    model = scene_model.with_image_size(strip.shape[1])
    small, large = (np.array(model.predict(image).label) for image in (strip, doubled))
    assert len(small) > 3
    np.testing.assert_allclose(large[:, :4], 2 * small[:, :4], atol=0.01)


def test_training_accepts_mixed_sizes_and_empty_labels():
    mixed = [Example(lambda size=size: np.zeros((*size, 3), np.uint8), []) for size in [(33, 70), (90, 5)]]
    model = create_model(["a"], 64, "random").train(mixed, 10, 0, lambda *_: None)
    assert model.predict(np.zeros((1, 1, 3), np.uint8)).label == []


def test_map50_matches_known_values():
    ground_truth = [[Box(0, 0, 10, 10, 0), Box(20, 0, 30, 10, 0), Box(0, 0, 10, 10, 1)]]
    predictions = [
        [Box(0, 0, 10, 10, 0, 0.9), Box(1, 0, 10, 10, 0, 0.8), Box(20, 0, 30, 6, 0, 0.7), Box(0, 0, 9, 9, 2)]
    ]
    scores = metrics.compute_map50(predictions, ground_truth, ["a", "b", "c"])
    # True positive, duplicate, true positive: precision is 1 at 51 recall levels, and 2/3 at the other 50.
    assert scores.by_class == pytest.approx({"a": (51 + 50 * 2 / 3) / 101, "b": 0})
    assert scores.overall == pytest.approx(scores.by_class["a"] / 2)


def test_pretrained_weights_keep_the_classes_whose_names_match(assets, monkeypatch):
    from ultralytics import YOLO

    monkeypatch.setattr(openvino_runtime, "select_float_precision", lambda: "f32")
    monkeypatch.setattr(runtimes, "has_cuda", lambda: False)
    weights = assets / "models/yolov8n.pt"
    image = cv2.imread(str(assets / "data/camvid/images/test/0001TP_008550.jpg"))[:352]
    expected = YOLO(weights).predict(image, imgsz=480, classes=[2], device="cpu", verbose=False)[0].boxes
    actual = create_model(["widget", "Car"], 480, weights).predict(image).label
    assert len(expected) > 0
    assert {box.class_id for box in actual} == {1}
    for row in expected.data.tolist():
        assert any(
            box.class_id == 1 and np.allclose([*box[:4], box.score], row[:5], atol=0.01) for box in actual
        )
    assert not create_model(["widget"], 640, weights).knows_classes


def test_later_default_run_is_shorter_only_after_a_complete_one(monkeypatch):
    monkeypatch.setattr(Detector, "reference_steps", 10)
    examples = make_examples(0, 25)

    def train_model(model, steps):
        calls = []
        return model.train(examples, steps, 0, lambda *call: calls.append(call)), len(calls)

    initial = create_model(list("abcd"), 32, "random")
    first, first_steps = train_model(initial, None)
    assert (first_steps, train_model(load_model(first.to_bytes()), None)[1]) == (5, 2)
    assert train_model(train_model(initial, 1)[0], None)[1] == 5


def test_importing_ultralytics_does_not_limit_threads():
    code = "import os, fal_models.families.ultralytics; print(os.environ.get('OMP_NUM_THREADS'))"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "None\n"
