import ast
import dataclasses
import io

import numpy as np
import onnxruntime
import pytest
import torch

from fal_models.families.exporting import export_checkpoint
from fal_models.families.ultralytics.weights import create_checkpoint
from support.checkpoints import write_checkpoint
from support.exports import check_detector_exports


@pytest.mark.parametrize(
    ("yaml", "image_size", "frame_sizes"),
    [("yolo26n.yaml", 192, [(320, 180)]), ("yolov8n.yaml", 640, [(320, 180), (90, 320)])],
)
def test_exports_give_source_boxes_and_import_unchanged(yaml, image_size, frame_sizes, tmp_path):
    check_detector_exports(tmp_path, yaml, image_size, frame_sizes)


def test_onnx_has_standard_layout_and_dynamic_size():
    checkpoint = create_checkpoint(["a", "b"], 96, "random")
    session = onnxruntime.InferenceSession(export_checkpoint(checkpoint, "onnx", [(160, 90), (400, 100)]))
    assert [(value.name, value.shape) for value in session.get_inputs() + session.get_outputs()] == [
        ("images", [1, 3, "height", "width"]),
        ("output0", [1, 6, "anchors"]),
    ]
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["task"] == "detect"
    values = [ast.literal_eval(metadata[key]) for key in ("names", "stride", "imgsz")]
    assert values == [{0: "a", 1: "b"}, 32, [64, 96]]
    (output,) = session.run(None, {"images": np.zeros((1, 3, 128, 32), np.float32)})
    assert output.shape == (1, 6, 64 + 16 + 4)


def test_only_model_without_letterbox_is_capped_by_frame_side():
    checkpoint = create_checkpoint(["a"], 640, "random")
    frame_sizes = [(150, 100), (100, 150), (800, 600)]
    files = [
        export_checkpoint(variant, "pt", frame_sizes)
        for variant in (checkpoint, dataclasses.replace(checkpoint, architecture={}))
    ]
    sizes = [torch.load(io.BytesIO(file), weights_only=False)["train_args"]["imgsz"] for file in files]
    assert sizes == [640, 160]


def test_ultralytics_training_starts_from_every_exported_weight(tmp_path):
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    # With 80 classes, the class branch is wider than the one that ultralytics builds for 2.
    source = write_checkpoint(tmp_path / "source.pt", names=[f"class{index}" for index in range(80)])
    checkpoint = create_checkpoint(["class7", "class3"], None, str(source))
    (tmp_path / "export.pt").write_bytes(export_checkpoint(checkpoint, "pt"))
    exported = YOLO(tmp_path / "export.pt").model
    rebuilt = DetectionModel(exported.yaml, nc=2, verbose=False)  # as DetectionTrainer.get_model does
    rebuilt.load(exported)
    torch.testing.assert_close(dict(rebuilt.state_dict()), dict(checkpoint.weights), rtol=0, atol=0)
