"""Accuracy of the full-depth segmentation network, trained from random weights."""

from fal_core.task import Example
from fal_models.model import create_model
from support.datasets import SHAPES, draw_shape


def make_examples(seeds):
    return [Example(lambda image=image: image, mask) for image, _, mask in map(draw_shape, seeds)]


def test_training_from_random_weights_improves_mean_iou():
    untrained = create_model([*SHAPES, "ground"], None, "random", "segmentation")
    trained = untrained.train(make_examples(range(30)), 50, 0, lambda *_: None)
    test_examples = make_examples(range(100, 130))
    assert trained.evaluate(test_examples).overall > untrained.evaluate(test_examples).overall + 0.15
