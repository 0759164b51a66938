"""Accuracy after training the hub's backbones."""

import pytest

from fal_core.task import Example
from fal_models.model import create_model, load_model
from support.datasets import SHAPES, draw_shape


def make_examples(task, seeds):
    return [
        Example(lambda image=image: image, category if task == "classification" else mask)
        for image, category, mask in map(draw_shape, seeds)
    ]


@pytest.mark.usefixtures("assets")  # opts in to downloads
@pytest.mark.parametrize(
    ("task", "source", "size"),
    [
        ("classification", None, 32),
        ("classification", "facebook/dinov2-small", 28),
        ("classification", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 32),
        ("classification", "timm/mobilenetv3_small_100.lamb_in1k", 32),
        ("segmentation", None, None),
    ],
)
def test_pretrained_backbone_learns_and_changes_embedder_version(task, source, size):
    initial = create_model(SHAPES if task == "classification" else [*SHAPES, "ground"], size, source, task)
    model = load_model(initial.train(make_examples(task, range(30)), 30, 0, lambda *_: None).to_bytes())
    assert model.evaluate(make_examples(task, range(100, 130))).overall > 0.6
    assert model.embedder != initial.embedder
