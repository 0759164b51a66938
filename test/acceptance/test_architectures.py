"""Every stock architecture loads with the outputs of ultralytics, and the smallest of each family trains."""

import dataclasses

import pytest
import torch

from fal_core.errors import InputError
from fal_core.task import TrainingRun
from fal_models.families.ultralytics import network, training
from fal_models.families.ultralytics.weights import create_checkpoint
from fal_models.model import create_model
from fal_sim import scene
from support.checkpoints import assert_same_outputs, write_checkpoint
from support.frames import make_examples
from support.parity import assert_matches_ultralytics, make_frame_variants

SCALED = [
    f"{family}{scale}" for family in ("yolov5", "yolov8", "yolo11", "yolo26", "yolo12") for scale in "smlx"
]
OTHER_SIZES = [
    *("yolov8s-p2", "yolov8x-p6", "yolov5m-p6", "yolo26s-p2", "yolo26m-p6", "yolo11m-seg", "yolo26l-pose"),
    *("yolov3", "yolov3-spp", "yolov6s", "yolov9s", "yolov9m", "yolov9c", "yolov9e", "yolov9c-seg"),
    *("yolov10s", "yolov10m", "yolov10b", "yolov10l", "yolov10x", "yolov8n-ghost-p2", "yolov8n-ghost-p6"),
]
OTHER_FAMILIES = ["yolov3-tiny", "yolov6n", "yolov8n-ghost", "yolov9t", "yolov10n", "yolo12n"]
SMALLEST = [
    *("yolov5n", "yolov5n-p6", "yolov8n", "yolov8n-p2", "yolov8n-p6", "yolov8n-seg", "yolov8n-pose"),
    *("yolov8n-seg-p6", "yolov8n-pose-p6", "yolo11n", "yolo11n-seg", "yolo11n-pose", "yolo26n", "yolo26n-p2"),
    *("yolo26n-p6", "yolo26n-seg", "yolo26n-pose"),
    *OTHER_FAMILIES,
]


@pytest.mark.parametrize("name", SMALLEST + SCALED + OTHER_SIZES)
def test_outputs_equal_those_of_ultralytics_before_and_after_fusing(name, tmp_path):
    from ultralytics import YOLO

    path = write_checkpoint(tmp_path / "model.pt", f"{name}.yaml")
    reference, checkpoint = YOLO(path), create_checkpoint(None, None, str(path))
    assert_same_outputs(checkpoint, reference.model)
    expected_name = name.replace("-seg", "").replace("-pose", "")
    assert checkpoint.architecture["name"].lower().replace("u", "") == expected_name

    reference.fuse()
    reference.save(path)
    assert_same_outputs(create_checkpoint(None, None, str(path)), YOLO(path).model)
    path.unlink()


@pytest.mark.parametrize("name", SMALLEST)
def test_training_after_resizing_reduces_the_loss(name, tmp_path):
    from ultralytics import YOLO

    path = write_checkpoint(tmp_path / "model.pt", f"{name}.yaml", scene.CLASSES[:3])
    checkpoint = create_model(None, None, path).with_classes(list(scene.CLASSES)).checkpoint
    losses = []
    weights = training.train(
        checkpoint, make_examples(0, 8), TrainingRun(30, on_loss=lambda _, loss: losses.append(loss.mean()))
    )
    assert max(losses[-3:]) < 0.8 * losses[0]

    # ultralytics' own module, with the resized and trained weights, gives the same outputs.
    trained, reference = dataclasses.replace(checkpoint, weights=weights), YOLO(path).model
    reference = type(reference)(reference.yaml, nc=len(scene.CLASSES), verbose=False)
    assert not reference.load_state_dict(weights, strict=False).unexpected_keys
    assert_same_outputs(trained, reference)
    assert not any(
        torch.equal(weights[key], value)
        for key, value in network.get_backbone_weights(checkpoint).items()
        if key.endswith("conv.weight")
    )


@pytest.mark.parametrize("name", OTHER_FAMILIES)
def test_boxes_of_other_families_match_those_of_ultralytics(name, tmp_path):
    frames = [frame for example in make_examples(3, 2) for frame in make_frame_variants(example.read())]
    assert_matches_ultralytics(write_checkpoint(tmp_path / "model.pt", f"{name}.yaml"), frames, 8)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("yolo11n-obb", "oriented bounding box"),
        ("yolov8n-worldv2", "YOLO-World"),
        ("yoloe-11n-seg", "YOLOE"),
        ("rtdetr-l", "RT-DETR"),
        ("yolo11n-cls", "classifier"),
        ("yolo26n-depth", "depth estimation"),
        ("yolo26n-sem", "semantic segmentation"),
    ],
)
def test_other_kind_of_model_is_named(name, message, tmp_path):
    from ultralytics import RTDETR, YOLO

    (RTDETR if "rtdetr" in name else YOLO)(f"{name}.yaml").save(tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        create_checkpoint(None, None, str(tmp_path / "model.pt"))


def test_fused_checkpoint_trains_as_well_as_the_original(assets, tmp_path):
    from ultralytics import YOLO

    original = YOLO(assets / "models/yolov8n.pt")
    original.fuse()
    original.save(tmp_path / "fused.pt")
    original_score, fused_score = (
        create_model(scene.CLASSES, 160, path)
        .train(make_examples(0, 60), 100, 0, lambda *_: None)
        .evaluate(make_examples(1, 60))
        .overall
        for path in (assets / "models/yolov8n.pt", tmp_path / "fused.pt")
    )
    assert fused_score > original_score - 0.05 > 0.5
