"""Exports of every detector architecture, and of the hub's backbones."""

import pytest

from fal_core.task import Example
from fal_models.model import create_model
from support.datasets import SHAPES, draw_shape
from support.exports import (
    assert_classifier_export_matches,
    assert_segmenter_export_matches,
    check_detector_exports,
)

YAMLS = [
    *(
        f"{family}n{head}.yaml"
        for family in ("yolov8", "yolo26")
        for head in ("", "-p2", "-p6", "-seg", "-pose")
    ),
    *("yolo11n.yaml", "yolo11s.yaml", "yolo11n-seg.yaml", "yolov5n.yaml", "yolov5n-p6.yaml"),
]


@pytest.mark.parametrize("yaml", YAMLS)
def test_exports_give_source_boxes_and_import_unchanged(yaml, tmp_path):
    check_detector_exports(tmp_path, yaml, 192)


@pytest.mark.usefixtures("assets")  # opts in to downloads
@pytest.mark.parametrize(
    ("source", "image_size"),
    [
        ("facebook/dinov2-small", 28),
        ("google/vit-base-patch16-224", None),
        ("timm/mobilenetv3_small_100.lamb_in1k", 64),
        ("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 32),
    ],
)
def test_pretrained_classifier_exports_match_fal(source, image_size):
    model = create_model(SHAPES, image_size, source, "classification")
    for file_format in ("pt", "onnx"):
        assert_classifier_export_matches(model, file_format)


@pytest.mark.usefixtures("assets")
def test_pretrained_segmenter_exports_match_fal():
    examples = [Example(lambda seed=seed: draw_shape(seed)[0], draw_shape(seed)[2]) for seed in range(30)]
    model = create_model([*SHAPES, "ground"], None, None, "segmentation").train(
        examples, 60, 0, lambda *_: None
    )
    for file_format in ("pt", "onnx"):
        assert_segmenter_export_matches(model, file_format)
