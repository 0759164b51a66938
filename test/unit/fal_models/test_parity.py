"""A detector gives the boxes that ultralytics gives, and a stored one keeps its own."""

import dataclasses

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fal_core.annotations.detections import Detections
from fal_models.inference.preprocessing import PADDING_GRAY, prepare_input
from fal_models.model import Model, load_model
from support.checkpoints import write_checkpoint
from support.frames import make_examples
from support.parity import assert_matches_ultralytics, make_frame_variants

sides = st.integers(1, 700)


@given(sides, sides, st.integers(1, 6), st.sampled_from([32, 64]))
def test_letterbox_equals_ultralytics(height, width, cell_count, stride):
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils.ops import scale_boxes

    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    prepared = prepare_input(image, cell_count * stride, stride, letterbox=True)
    expected = LetterBox(cell_count * stride, auto=True, stride=stride)(image=image)
    assert np.array_equal(prepared.pixels[0], expected[..., ::-1])
    corners = np.array([[3.0, 5.0, 20.0, 30.0]])
    np.testing.assert_allclose(
        prepared.to_source_pixels(corners).clip(0, [width, height] * 2),
        scale_boxes(expected.shape[:2], corners.copy(), (height, width)),
    )


@pytest.mark.parametrize("seed", range(10))
def test_nms_equals_torchvision(seed):
    import torch
    from torchvision.ops import nms

    rng = np.random.default_rng(seed)
    origins = rng.uniform(-40, 20, (200, 2))
    detections = Detections(
        np.hstack([origins, origins + rng.uniform(30, 50, (200, 2))]), rng.random((200, 3)), np.arange(200)
    )
    separated = detections.corners + 1000 * detections.class_ids[:, None]
    expected = nms(torch.tensor(separated), torch.tensor(detections.scores), 0.7)[:100]
    assert detections.suppress_overlaps(0.7, 100).hidden.tolist() == expected.tolist()


@pytest.mark.parametrize("yaml", ["yolo11n.yaml", "yolo26n-p6.yaml"])
def test_boxes_equal_ultralytics(yaml, tmp_path):
    frames = make_frame_variants(make_examples(0, 1)[0].read())
    assert_matches_ultralytics(write_checkpoint(tmp_path / "model.pt", yaml, imgsz=192), frames[1:], 20)


def test_pretrained_boxes_equal_ultralytics(assets):
    image = cv2.imread(str(assets / "data/camvid/images/test/0001TP_008550.jpg"))
    assert_matches_ultralytics(assets / "models/yolov8n.pt", make_frame_variants(image), 15)


def test_format_2_input_is_not_enlarged_or_centered():
    prepared = prepare_input(np.zeros((40, 50, 3), np.uint8), 640, 32, letterbox=False)
    assert prepared.pixels.shape == (1, 64, 64, 3)
    assert (prepared.pixels[0, :40, :50] == 0).all()
    assert (prepared.pixels == PADDING_GRAY).sum() == 3 * (64 * 64 - 40 * 50)


def test_format_2_detector_switches_to_letterbox_at_its_trained_scale(scene_model):
    stored = Model(dataclasses.replace(scene_model.checkpoint, architecture={}, image_size=640))
    examples = make_examples(1, 8)
    reloaded = load_model(stored.to_bytes())
    assert (reloaded.image_size, reloaded.embedder) == (640, stored.embedder)
    assert reloaded.predict(examples[0].read()).vectors == scene_model.predict(examples[0].read()).vectors
    retrained = reloaded.train(examples, 2, 0, lambda *_: None)
    assert (retrained.image_size, retrained.checkpoint.architecture["letterbox"]) == (160, True)
