"""Training of segmenters and classifiers: augmentation, label coverage and backbones."""

import dataclasses
import json
from unittest import mock

import numpy as np
import pytest
import timm
import torch

from fal_core.annotations.labels import IGNORE_INDEX, Category, Mask
from fal_core.config.acquisition import AcquisitionConfig
from fal_core.task import Example
from fal_models.backbones import feature_cache
from fal_models.families.classifier import batches as classifier_batches
from fal_models.families.classifier import training as classifier_training
from fal_models.families.deeplabv3 import batches as segmenter_batches
from fal_models.families.deeplabv3 import segmenter
from fal_models.families.deeplabv3 import training as segmenter_training
from fal_models.families.deeplabv3.replay import ReplayBuffer
from fal_models.model import Model, create_model, load_model
from fal_models.training.augmentation import render_mosaics
from fal_models.training.gradients import upload_batch
from support.datasets import SHAPES, draw_shape
from support.exports import assert_classifier_export_matches
from support.training import forbid_host_synchronization

pytestmark = pytest.mark.xdist_group("task_training")

CPU = torch.device("cpu")
CLASSES = ["ground", "disc", "bar", "cross"]
NORMALIZATION = [0.5] * 3


def train_model(model, examples, steps):
    return model.train(examples, steps, 0, lambda *_: None)


def make_mask_examples(seeds, covered_class_ids=None, uncovered_value=0):
    """Return shapes with the ids of CLASSES. Pixels of the uncovered classes have `uncovered_value`."""
    class_ids = np.array([1, 2, 3, 0], np.uint8)
    if covered_class_ids:
        covered_class_ids = frozenset(covered_class_ids)
        class_ids[~np.isin(class_ids, list(covered_class_ids))] = uncovered_value
    return [
        Example(lambda image=image: image, Mask(class_ids[mask.pixels]), covered_class_ids)
        for image, _, mask in map(draw_shape, seeds)
    ]


def make_class_examples(seeds):
    return [Example(lambda image=image: image, label) for image, label, _ in map(draw_shape, seeds)]


def list_unchanged_matrices(initial, trained):
    weights = trained.checkpoint.weights
    return [
        name
        for name, tensor in initial.checkpoint.weights.items()
        if tensor.dim() > 1 and torch.allclose(tensor, weights[name], rtol=1e-3, atol=0)
    ]


@pytest.fixture(scope="module")
def timm_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("timm")
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    timm.models.save_for_hf(network, directory, safe_serialization=True)
    return directory


@pytest.fixture(scope="module")
def transformers_directory(tmp_path_factory):
    from transformers import CLIPVisionConfig, CLIPVisionModel

    directory = tmp_path_factory.mktemp("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "image_size": 32, "patch_size": 8}
    config = CLIPVisionConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    CLIPVisionModel(config).save_pretrained(directory)
    preprocessor_config = {"crop_size": 32, "image_mean": NORMALIZATION, "image_std": NORMALIZATION}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor_config))
    return directory


class TestSegmenter:
    @pytest.fixture(scope="class")
    @staticmethod
    def model():
        """Trained before the class "cross" was added, on masks that have crosses as ground."""
        with mock.patch.dict(segmenter.RANDOM_ENCODER, architecture="test_resnet"):
            initial = create_model(CLASSES[:3], None, "random", "segmentation")
        examples = [
            Example(example.read, example.label) for example in make_mask_examples(range(30), {0, 1, 2})
        ]
        return train_model(initial, examples, 40)

    def test_late_class_is_learned_only_where_it_occurs(self, model):
        """The three new frames show only crosses, and the old ones have 40 crosses labeled as ground."""
        examples = make_mask_examples(range(120), {0, 1, 2}) + make_mask_examples([122, 125, 128])
        trained = train_model(model.with_classes(CLASSES), examples, 100)
        scores = trained.evaluate(make_mask_examples(range(30))).by_class
        assert min(scores.values()) > 0.6  # from 0.75 to 0.83, depending on the seed

    @pytest.mark.parametrize("uncovered_value", [0, IGNORE_INDEX])
    def test_uncovered_class_is_kept(self, model, uncovered_value):
        test_examples = make_mask_examples([seed for seed in range(200, 230) if seed % 3 < 2])
        trained = train_model(model, make_mask_examples(range(30), {0, 2}, uncovered_value), 30)
        before, after = (each.evaluate(test_examples).by_class["disc"] for each in (model, trained))
        assert after > 0.85 * before > 0.6

    def test_rare_class_is_oversampled_and_masks_match_images(self, model):
        masks = np.zeros((20, 48, 160), np.uint8)
        masks[0, 10:20, 140:150] = 1
        examples = [Example(lambda mask=mask: np.dstack([255 * mask] * 3), Mask(mask)) for mask in masks]
        sampler = segmenter_batches.BatchSampler(examples, model.checkpoint, CPU)
        batch = upload_batch(sampler.create_batch(0, np.random.default_rng(0), 32), CPU)
        images, rendered_masks = render_mosaics(sampler.frames, batch)
        assert batch["class_weights"][1] == 8 * batch["class_weights"][0]
        assert (rendered_masks == 1).float().mean() > 10 * masks.mean()
        assert (
            images[:, 0][rendered_masks == 1].mean() > 0.6 > 0.01 > images[:, 0][rendered_masks == 0].mean()
        )

    @pytest.mark.parametrize("new_count", [1, 8])
    def test_pretrained_encoder_trains_without_synchronization(self, timm_directory, monkeypatch, new_count):
        """The crops that are not new come from the replay buffer, which the first two steps fill."""
        monkeypatch.setattr(segmenter_training, "MAX_CPU_PIXELS", new_count * 32**2)
        initial = create_model(CLASSES, None, timm_directory, "segmentation")
        initial = Model(dataclasses.replace(initial.checkpoint, knows_classes=True))
        image, _, mask = draw_shape(0)
        examples = [Example(lambda: image, mask, frozenset({0, 3}))]
        with forbid_host_synchronization(monkeypatch) as results:
            trained = train_model(initial.with_acquisition(AcquisitionConfig("learned-loss")), examples, 4)
        assert {(len(result.losses), len(result.features)) for result in results} == {(8, 8)}
        assert trained.embedder != initial.embedder
        assert list_unchanged_matrices(initial, trained) == []
        assert 0 < trained.predict(image).uncertainty < 1


@pytest.mark.parametrize("write_count", [1, 3, 4])
def test_replay_buffer_returns_only_recent_rows_and_keeps_tensors_aligned(write_count):
    replay, rng = ReplayBuffer(10), np.random.default_rng(0)
    for end in range(write_count, 30, write_count):
        rows = torch.arange(end - write_count, end)
        batch = upload_batch(replay.draw_rows(write_count, 8 - write_count, rng), CPU)
        first, second = replay.exchange_rows([rows, -rows], batch)
        assert first[:write_count].tolist() == rows.tolist()
        assert (len(first), first.tolist()) == (8, (-second).tolist())
        assert set(first.tolist()) <= set(range(max(0, end - 10), end))


class TestClassifier:
    def test_augmentation_preserves_orientation_and_color(self):
        image = np.zeros((40, 60, 3), np.uint8)
        image[4:14, 6:21] = (0, 100, 200)
        sampler = classifier_batches.BatchSampler([Example(lambda: image, Category(0))], 20, CPU)
        batch = upload_batch(sampler.create_batch(0, np.random.default_rng(0), 200), CPU)
        images = 255 * render_mosaics(sampler.frames, batch)[0]
        assert max(images[:, :, 10:].max(), images[..., 10:].max()) < 1
        assert (images[:, :, 4, 4] - torch.tensor([200, 100, 0])).abs().max() < 45
        assert len(images[:, 0].gt(100).flatten(1).unique(dim=0)) > 10

    def test_small_cnn_step_has_no_synchronization(self, monkeypatch):
        initial = create_model(SHAPES, 16, "small-cnn", "classification")
        with forbid_host_synchronization(monkeypatch):
            trained = train_model(initial, make_class_examples(range(3)), 1)
        assert list_unchanged_matrices(initial, trained) == []

    @pytest.mark.parametrize("library", ["timm", "transformers"])
    def test_backbone_trains_without_synchronization(self, library, request, monkeypatch):
        monkeypatch.setattr(classifier_training, "MAX_CPU_FLOPS", 1)
        checkpoint = create_model(
            SHAPES, 32, request.getfixturevalue(f"{library}_directory"), "classification"
        ).checkpoint
        del checkpoint.architecture["frozen"]  # released models lack this key
        initial, examples = Model(checkpoint), make_class_examples(range(12))
        initial_prediction = initial.predict(examples[0].read())
        with forbid_host_synchronization(monkeypatch) as results:
            trained = load_model(train_model(initial, examples, 20).to_bytes())
        assert {len(result.losses) for result in results} == {64}
        assert list_unchanged_matrices(initial, trained) == []
        assert trained.embedder != initial.embedder
        assert trained.predict(examples[0].read()).vectors != initial_prediction.vectors
        assert initial.predict(examples[0].read()) == initial_prediction
        assert trained.evaluate(make_class_examples(range(100, 130))).overall > 0.9
        if library == "timm":
            assert_classifier_export_matches(trained, "onnx")

    def test_frozen_backbone_keeps_embedder_version_and_is_cached(self, timm_directory):
        initial = create_model(SHAPES, 32, f"frozen:{timm_directory}", "classification")
        examples, cache = make_class_examples(range(12)), feature_cache.FeatureCache()
        with feature_cache.use_feature_cache(cache):
            trained = load_model(train_model(initial, examples, 40).to_bytes())
            cached_prediction = trained.predict(examples[0].read())
        assert (trained.embedder, len(cache.rows)) == (initial.embedder, 12)
        assert cached_prediction.uncertainty == pytest.approx(
            trained.predict(examples[0].read()).uncertainty, abs=0.01
        )
        assert trained.evaluate(make_class_examples(range(100, 130))).overall > 0.9
