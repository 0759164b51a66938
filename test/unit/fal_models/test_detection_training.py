"""A detector's batches, loss and class initialization."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fal_core.annotations.boxes import Box
from fal_core.task import Example
from fal_data.formats import read_dataset
from fal_models.families.ultralytics import batches, heads, loss, network
from fal_models.families.ultralytics.weights import create_checkpoint
from fal_models.model import create_model, load_model
from fal_models.training import augmentation, frame_buffer, trainer
from fal_models.training.gradients import upload_batch
from support.frames import make_examples
from support.training import forbid_host_synchronization

DISTILLATION_GAIN = loss.DISTILLATION_WEIGHT / loss.DISTILLATION_TEMPERATURE
CPU = torch.device("cpu")
COLORS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255)])  # RGB


@pytest.fixture(scope="module")
def checkpoint():
    return create_checkpoint(list("abc"), 192, "random")


def make_colored_example(class_id, width, height, box_fraction=0.2):
    image = np.zeros((height, width, 3), np.uint8)
    x_min, y_min = width // 5, height // 4
    x_max, y_max = x_min + int(box_fraction * width), y_min + int(box_fraction * height)
    image[y_min:y_max, x_min:x_max] = COLORS[class_id, ::-1]
    return Example(lambda: image, [Box(x_min, y_min, x_max, y_max, class_id)])


def draw_batches(examples, checkpoint, count):
    sampler = batches.BatchSampler(examples, checkpoint, CPU)
    for step in range(count):
        yield sampler, upload_batch(sampler.create_batch(step, np.random.default_rng(step)), CPU)


@pytest.mark.parametrize("box_fraction", [0.2, 0.6])
def test_boxes_align_with_their_pixels_at_the_scale_of_inference(checkpoint, box_fraction):
    sizes = [(1000, 600), (120, 200), (200, 200)]
    examples = [make_colored_example(index, *size, box_fraction) for index, size in enumerate(sizes)]
    long_sides = []
    for sampler, batch in draw_batches(examples, checkpoint, 5):
        images, _ = augmentation.render_mosaics(sampler.frames, batch)
        assert images.shape[2:] == ((96, 96) if box_fraction < 0.3 else (192, 192))
        is_colored = images - images.amin(1, keepdim=True) > 0.15
        for sample, index in (batch["class_ids"] >= 0).nonzero():
            x_min, y_min, x_max, y_max = batch["boxes"][sample, index].round().int().tolist()
            assert is_colored[
                sample, batch["class_ids"][sample, index], y_min + 1 : y_max - 1, x_min + 1 : x_max - 1
            ].all()
            long_sides.append(max(x_max - x_min, y_max - y_min))
        areas = (batch["boxes"][..., 2:] - batch["boxes"][..., :2]).prod(2).sum()
        assert areas.item() == pytest.approx(is_colored.sum().item(), rel=0.2)  # only slivers have no box
    assert 1.0 < max(long_sides) / (192 * box_fraction) < 1.8


def test_crowded_frame_keeps_every_box(checkpoint):
    boxes = [Box(x, y, x + 3, y + 3, 0) for x in range(0, 192, 4) for y in range(0, 192, 4)]
    ((_, batch),) = draw_batches([Example(lambda: np.zeros((192, 192, 3), np.uint8), boxes)], checkpoint, 1)
    assert (batch["class_ids"] >= 0).sum(1).min() > 0.7 * (96 / 4 / batches.ZOOM_RANGE[1]) ** 2


def test_rare_class_is_drawn_more_often_than_it_occurs(checkpoint):
    examples = [make_colored_example(int(index == 0), 192, 192) for index in range(50)]
    class_ids = torch.cat(
        [batch["class_ids"].flatten() for _, batch in draw_batches(examples, checkpoint, 20)]
    )
    assert 0.15 < (class_ids == 1).sum() / (class_ids >= 0).sum() < 0.4


def test_dataset_larger_than_the_buffer_is_covered_in_one_epoch(checkpoint, monkeypatch):
    monkeypatch.setattr(frame_buffer, "MAX_CPU_BYTES", 0)
    examples, drawn_indices = [make_colored_example(index % 3, 40, 30) for index in range(64)], set()
    for sampler, batch in draw_batches(examples, checkpoint, len(examples) // 8):
        assert len(sampler.frames.pixels) == frame_buffer.MIN_SHARD_FRAMES
        drawn_indices.update(sampler.frames.frame_indices[batch["slots"].flatten()])
    assert len(drawn_indices) >= 60


def test_loss_is_close_to_that_of_ultralytics(scene_model):
    ((sampler, batch),) = draw_batches(make_examples(0, 8), scene_model.checkpoint, 1)
    images, _ = augmentation.render_mosaics(sampler.frames, batch)
    model = network.load_network(scene_model.checkpoint).train()
    anchors, is_true = heads.create_anchors(model, images), torch.tensor(True)
    targets = loss.Targets(batch["boxes"], batch["class_ids"], is_true, is_true)
    actual = loss.compute_losses(heads.run_network(model, images)[1], None, anchors, targets).sum()

    model.args = SimpleNamespace(box=loss.BOX_WEIGHT, cls=loss.CLASS_WEIGHT, dfl=loss.DISTRIBUTION_WEIGHT)
    is_box = batch["class_ids"] >= 0
    low, high = (batch["boxes"][is_box] / images.shape[2]).split(2, dim=1)
    labels = {"batch_idx": is_box.nonzero()[:, 0], "cls": batch["class_ids"][is_box]}
    expected = model.init_criterion()(
        model(images), labels | {"bboxes": torch.cat([(low + high) / 2, high - low], 1)}
    )
    assert actual.item() == pytest.approx(expected[0].sum().item(), rel=0.05)


@pytest.mark.parametrize(
    ("is_covered", "is_taught", "previous_logit", "expected_gradient"),
    [
        (True, True, 9, 0.5),  # background, whatever the previous model says
        (True, False, 9, 0.466 * DISTILLATION_GAIN),  # the target is low, but not 0
        (False, False, 0, 0),
        (False, False, 9, -0.4975 * DISTILLATION_GAIN),
        (False, False, -9, 0.4975 * DISTILLATION_GAIN),
        (False, True, 9, -0.5),
        (
            False,
            True,
            -9,
            0.5**3 * loss.UNCOVERED_NEGATIVE_WEIGHT,
        ),  # the previous model may not know the class
    ],
)
def test_uncovered_class_is_pulled_toward_the_previous_model(
    is_covered, is_taught, previous_logit, expected_gradient
):
    logits, distances = torch.zeros(1, 1, 1, requires_grad=True), torch.zeros(1, 1, 4, 16)
    targets = loss.Targets(
        torch.zeros(1, 1, 4), torch.tensor([[-1]]), torch.tensor(is_covered), torch.tensor(is_taught)
    )
    previous = heads.HeadOutputs(distances, torch.full((1, 1, 1), float(previous_logit)))
    anchors = heads.Anchors(torch.full((1, 2), 4.0), torch.full((1, 1), 8.0))
    loss.compute_losses([heads.HeadOutputs(distances, logits)], [previous], anchors, targets).sum().backward()
    assert logits.grad.item() == pytest.approx(expected_gradient, rel=0.01)


def test_training_keeps_a_class_that_no_label_covers(scene_model):
    examples = [
        Example(example.read, [box for box in example.label if box.class_id], frozenset({1, 2, 3}))
        for example in make_examples(0, 30)
    ]
    test_examples = make_examples(1, 40)
    before, after = (
        model.evaluate(test_examples).by_class[scene_model.classes[0]]
        for model in (scene_model, scene_model.train(examples, 40, 0, lambda *_: None))
    )
    # On 40 frames, a run this short changes the AP of any class by up to a fifth.
    assert after > 0.7 * before > 0.35


def test_step_does_not_synchronize_with_the_host(checkpoint, monkeypatch):
    examples = [
        dataclasses.replace(example, covered_class_ids=frozenset()) for example in make_examples(0, 2)
    ]
    model = create_model(list("abcd"), 64, "random").train(examples, 1, 0, lambda *_: None)
    with forbid_host_synchronization(monkeypatch) as steps:
        model.train(examples, 1, 0, lambda *_: None)
    assert len(steps) == 1


def test_new_class_starts_from_the_nearest_pretrained_class(assets, monkeypatch):
    monkeypatch.setattr(trainer, "fit", lambda model, *_: model.state_dict())
    dataset, weights = read_dataset(assets / "data/udacity"), assets / "models/yolov8n.pt"
    pairs = [image.read() for image in dataset.train[::100]]
    examples = [
        Example(lambda frame=frame: frame.image, [box for box in boxes if box.class_id == 0])
        for frame, boxes in pairs
    ]
    initial = load_model(create_model(["vehicle", "unlabeled", "dog"], 192, weights).to_bytes())
    trained = initial.train(examples, 1, 0, lambda *_: None).checkpoint
    expected = create_checkpoint(["car", "unlabeled", "dog"], 192, str(weights))
    assert all(torch.equal(trained.weights[name], tensor) for name, tensor in expected.weights.items())
    assert list(trained.helpers) == ["training.label_count"]
