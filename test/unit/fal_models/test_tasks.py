import dataclasses
import functools
import json
from unittest import mock

import numpy as np
import pytest
import torch

from fal_core import uncertainty
from fal_core.annotations import metrics
from fal_core.annotations.labels import IGNORE_INDEX, Category, Mask, get_label_kind
from fal_core.config.acquisition import AcquisitionConfig
from fal_core.embeddings.quantization import DIMENSIONS, dequantize_vectors
from fal_core.errors import InputError
from fal_core.task import TASKS, Example, Output, Prediction
from fal_models.families.deeplabv3 import segmenter
from fal_models.families.names import get_architecture_name
from fal_models.inference.scorer import Scorer
from fal_models.model import Model, create_model, load_model
from fal_models.model_file import deserialize_checkpoint
from fal_sim import scene
from support import frames
from support.datasets import SHAPES, draw_shape
from support.exports import assert_classifier_export_matches, assert_segmenter_export_matches

pytestmark = pytest.mark.xdist_group("tasks")  # one worker, so that each task's model is trained once

LEARNED_LOSS = AcquisitionConfig("learned-loss")


def make_task_examples(task, seeds):
    if task == "detection":
        return frames.make_examples(seeds[0], len(seeds))
    label_index = 1 if task == "classification" else 2
    return [Example(lambda seed=seed: draw_shape(seed)[0], draw_shape(seed)[label_index]) for seed in seeds]


@functools.cache
def get_untrained_model(task):
    classes, source = {
        "detection": (scene.CLASSES, "random"),
        "classification": (SHAPES, "small-cnn"),
        "segmentation": ([*SHAPES, "ground"], "random"),
    }[task]
    # A shallower encoder trains several times faster. test/acceptance covers the default depth.
    with mock.patch.dict(segmenter.RANDOM_ENCODER, architecture="test_resnet"):
        return create_model(classes, scene.WIDTH if task == "detection" else None, source, task)


@functools.cache
def get_trained_model(task):
    return (
        get_untrained_model(task)
        .with_acquisition(LEARNED_LOSS)
        .train(make_task_examples(task, range(30)), 80 if task == "detection" else 50, 0, lambda *_: None)
    )


def make_task_images(task, count=6):
    return [example.read() for example in make_task_examples(task, range(100, 100 + count))]


@pytest.mark.parametrize("task", ["detection", "classification", "segmentation"])
class TestEveryTask:
    def test_training_improves_metric(self, task):
        test_examples = make_task_examples(task, range(100, 130))
        assert (
            get_trained_model(task).evaluate(test_examples).overall
            > get_untrained_model(task).evaluate(test_examples).overall + 0.15
        )

    def test_untrained_model_has_uniform_uncertainty_and_distinct_embeddings(self, task):
        model = get_untrained_model(task).with_acquisition(AcquisitionConfig("entropy", embedding="badge"))
        predictions = list(model.predict_all(make_task_images(task)))
        assert {prediction.uncertainty for prediction in predictions} == {1.0}
        assert len({prediction.vectors for prediction in predictions}) == 6

    def test_serialized_model_gives_identical_predictions(self, task):
        model, image = get_trained_model(task), make_task_images(task)[0]
        loaded = load_model(model.to_bytes())
        assert (loaded.predict(image), loaded.embedder, loaded.acquisition) == (
            model.predict(image),
            model.embedder,
            LEARNED_LOSS,
        )
        assert get_label_kind(loaded.predict(image).label) == TASKS[task].label_kind

    @pytest.mark.parametrize("score", uncertainty.SCORES.list_names())
    def test_score_varies_by_frame_or_is_rejected(self, task, score):
        if task == "detection" and score in ("mc-entropy", "bald"):
            with pytest.raises(InputError, match="needs dropout, and a detection model has none"):
                get_trained_model(task).with_acquisition(AcquisitionConfig(score))
            return
        blends = [
            image // 2 + other // 2
            for image, other in zip(make_task_images(task), make_task_images(task)[::-1], strict=True)
        ]
        model = get_trained_model(task).with_acquisition(AcquisitionConfig(score))
        scores = [prediction.uncertainty for prediction in model.predict_all(make_task_images(task) + blends)]
        assert 0 <= min(scores) < max(scores) <= 1

    def test_gradient_embedding_changes_embedder_version(self, task):
        model = get_trained_model(task).with_acquisition(AcquisitionConfig(embedding="badge"))
        assert model.embedder != get_trained_model(task).embedder
        assert len(model.predict(make_task_images(task)[0]).vectors) == DIMENSIONS

    def test_prediction_accepts_any_frame_size(self, task):
        images = [np.full((*size, 3), 90, np.uint8) for size in [(1, 1), (33, 70), (90, 5)]]
        for image, prediction in zip(images, get_trained_model(task).predict_all(images), strict=True):
            assert not isinstance(prediction.label, Mask) or prediction.label.pixels.shape == image.shape[:2]
            assert 0 <= prediction.uncertainty <= 1


def test_uncertainty_scores_match_known_values():
    probabilities = np.array([[0.5, 0.25, 0.25], [1.0, 0.0, 0.0]])
    assert uncertainty.compute_least_confidence(probabilities) == pytest.approx([0.75, 0])
    assert uncertainty.compute_margin(probabilities) == pytest.approx([0.75, 0])
    assert uncertainty.compute_entropy(probabilities) == pytest.approx([1.5 / np.log2(3), 0])
    # The passes are confident and disagree on the first item, and are uniform and agree on the second.
    output = Output(
        [],
        probabilities,
        0,
        probabilities,
        probabilities,
        np.array([[[1, 0], [0.5, 0.5]], [[0, 1], [0.5, 0.5]]]),
    )
    assert uncertainty.SCORES["mc-entropy"].of_items(output) == pytest.approx([1, 1])
    assert uncertainty.SCORES["bald"].of_items(output) == pytest.approx([1, 0])
    values = np.array([0.2, 0.8])
    assert [
        uncertainty.aggregate_scores(values, aggregate, "boxes") for aggregate in ("mean", "max", "sum")
    ] == [
        0.5,
        0.8,
        1 / 6,
    ]


def test_accuracy_and_mean_iou_match_known_values():
    scores = metrics.compute_accuracy(
        map(Category, [0, 0, 1, 0]), list(map(Category, [0, 0, 1, 1])), ["a", "b", "c"]
    )
    assert (scores.overall, scores.by_class) == (0.75, {"a": 1, "b": 0.5})
    predicted, ground_truth = (
        Mask(np.array([row], np.uint8)) for row in ([0, 0, 1, 2, 1], [0, 1, 1, 1, IGNORE_INDEX])
    )
    assert metrics.compute_mean_iou([predicted], [ground_truth], ["a", "b", "c"]).by_class == {
        "a": 1 / 2,
        "b": 1 / 3,
    }


def test_aggregate_is_rejected_for_classification():
    with pytest.raises(InputError, match="classification has neither"):
        get_untrained_model("classification").with_acquisition(AcquisitionConfig("entropy", "max"))


def test_learned_loss_ranks_hard_frames_first_without_changing_weights():
    rng = np.random.default_rng(0)
    noise = [rng.integers(0, 255, (32, 32, 3), np.uint8) for _ in range(70)]
    data = make_task_examples("classification", range(60))
    data += [Example(lambda image=image: image, Category(int(rng.integers(3)))) for image in noise[:60]]
    baseline, learned = (
        get_untrained_model("classification").with_acquisition(recipe).train(data, 80, 0, lambda *_: None)
        for recipe in (AcquisitionConfig(), LEARNED_LOSS)
    )
    easy, hard = (
        [p.uncertainty for p in learned.predict_all(images)]
        for images in (make_task_images("classification"), noise[60:])
    )
    assert max(easy) < min(hard)
    assert baseline.embedder == learned.embedder


def test_temporal_score_is_change_per_camera():
    scorer = Scorer(
        get_trained_model("classification").with_acquisition(AcquisitionConfig("temporal-loss")), 1
    )
    losses_by_camera = [("front", 0.5), ("rear", 0.9), ("front", 0.5), ("front", 0.25), ("rear", 0.9)]
    frame_scores = [
        scorer.score_frame(Prediction([], b"", loss), (), camera) for camera, loss in losses_by_camera
    ]
    assert [frame_score.uncertainty for frame_score in frame_scores] == [0, 0, 0, 0.5, 0]
    assert scorer.rescore_frame(Prediction([], b"", 0.9), (), frame_scores[3]).uncertainty == 0.5


def test_averaging_weights_models_by_label_count():
    a, b = get_untrained_model("classification"), get_trained_model("classification")
    first, second, mean = (
        deserialize_checkpoint(m.to_bytes()).weights for m in (a, b, a.average_models([(a, 3), (b, 1)]))
    )
    for name, tensor in mean.items():
        torch.testing.assert_close(tensor, 0.75 * first[name] + 0.25 * second[name])


def test_local_clip_backbone_is_stored_in_model_file(tmp_path):
    from transformers import CLIPConfig, CLIPModel

    tiny = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    clip = CLIPModel(
        CLIPConfig(text_config=tiny, vision_config=tiny | {"image_size": 32, "patch_size": 8})
    ).eval()
    clip.save_pretrained(tmp_path / "clip")
    preprocessor_config = {"crop_size": 32, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (tmp_path / "clip/preprocessor_config.json").write_text(json.dumps(preprocessor_config))
    initial = get_untrained_model("classification").with_acquisition(
        AcquisitionConfig(embedding=str(tmp_path / "clip"))
    )
    (tmp_path / "clip").rename(tmp_path / "gone")
    model = load_model(
        initial.train(make_task_examples("classification", range(6)), 10, 0, lambda *_: None).to_bytes()
    )
    assert model.embedder == initial.embedder

    image = draw_shape(0)[0]
    pixels = torch.tensor(
        (image[..., ::-1] / 255 - preprocessor_config["image_mean"]) / preprocessor_config["image_std"]
    ).float()
    expected = clip.vision_model(pixels.permute(2, 0, 1)[None]).pooler_output.detach().numpy()
    expected = expected @ np.random.RandomState(0).standard_normal((32, DIMENSIONS))
    assert (
        dequantize_vectors(model.predict(image).vectors)[0] @ expected[0] / np.linalg.norm(expected) > 0.999
    )


def test_directory_without_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"cannot load the image model .*config\.json"):
        create_model(SHAPES, None, tmp_path, "classification")


def test_random_classifier_is_small_cnn():
    model = create_model(SHAPES, None, "random", "classification")
    assert model.to_bytes() == get_untrained_model("classification").to_bytes()
    with pytest.raises(
        InputError, match=r"small-cnn, the classifier with random weights, takes .* up to 128"
    ):
        create_model(SHAPES, 224, "random", "classification")


@pytest.mark.parametrize("task", ["classification", "segmentation"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("best.pt", "a PyTorch checkpoint"),
        ("best.ONNX", "an ONNX model"),
        ("best.engine", "a TensorRT engine"),
        ("config.json", "a single file"),
    ],
)
def test_model_file_as_backbone_is_identified(task, name, kind, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"{name} is {kind}, not a backbone"):
        create_model(SHAPES, None, tmp_path / name, task)


def test_architecture_names():
    names = [
        get_architecture_name(task, get_untrained_model(task).checkpoint.architecture)
        for task in ("classification", "segmentation")
    ]
    assert names == ["small-cnn", "DeepLabV3+ on test_resnet"]
    assert (get_architecture_name("detection", {}), get_architecture_name("depth", {})) == ("YOLOv8", "depth")


@pytest.mark.parametrize("file_format", ["pt", "onnx"])
class TestExport:
    @pytest.mark.parametrize("image_size", [16, 28, 45])  # pooled from 4, 7 and 12 cells to 7
    def test_small_cnn_matches_fal(self, file_format, image_size):
        checkpoint = get_trained_model("classification").checkpoint
        assert_classifier_export_matches(
            Model(dataclasses.replace(checkpoint, image_size=image_size)), file_format
        )

    @pytest.mark.usefixtures("assets")  # opts in to downloads
    def test_pretrained_classifier_matches_fal(self, file_format):
        assert_classifier_export_matches(create_model(SHAPES, 32, None, "classification"), file_format)

    def test_segmenter_matches_fal_at_any_size(self, file_format):
        assert_segmenter_export_matches(get_trained_model("segmentation"), file_format)
