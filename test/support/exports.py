"""Checks of exported models against ultralytics and fal."""

import dataclasses
import io
import json
from unittest import mock

import cv2
import numpy as np
import onnxruntime
import torch

from fal_models import devices
from fal_models.families.classifier.classifier import Classifier
from fal_models.families.exporting import export_checkpoint
from fal_models.families.ultralytics.weights import create_checkpoint
from support.checkpoints import write_checkpoint
from support.datasets import SHAPES, draw_shape
from support.frames import make_examples


def make_frame(width, height):
    return cv2.resize(make_examples(0, 1)[0].read(), (width, height))


def predict_boxes(path, frame):
    """Return ultralytics' rows of x_min, y_min, x_max, y_max, score and class id, with default arguments."""
    from ultralytics import YOLO
    from ultralytics.models.yolo.detect import DetectionPredictor
    from ultralytics.models.yolo.segment import SegmentationPredictor

    def build_box_result(*arguments):  # the original drops boxes whose masks are empty
        return DetectionPredictor.construct_result(*arguments[:5])

    with mock.patch.object(SegmentationPredictor, "construct_result", build_box_result):
        return YOLO(path).predict(frame)[0].boxes.data.numpy()


def assert_same_boxes(actual, expected):
    assert len(actual) == len(expected) > 0
    differences = np.abs(np.array(actual)[:, None] - np.array(expected)) / [0.1, 0.1, 0.1, 0.1, 0.001, 0.5]
    assert differences.max(axis=2).min(axis=0).max() < 1


def check_detector_exports(directory, yaml, image_size=128, frame_sizes=((320, 180),)):
    """Assert that both formats give the source checkpoint's boxes, and that the `.pt` imports unchanged."""
    source = write_checkpoint(directory / "source.pt", yaml, imgsz=image_size)
    checkpoint = create_checkpoint(None, None, str(source))
    for file_format in ("pt", "onnx"):
        path = directory / f"export.{file_format}"
        path.write_bytes(export_checkpoint(checkpoint, file_format, frame_sizes[:1]))
        for frame in (make_frame(*size) for size in frame_sizes):
            assert_same_boxes(predict_boxes(path, frame), predict_boxes(source, frame))

    imported = create_checkpoint(None, None, str(directory / "export.pt"))
    torch.testing.assert_close(imported.weights, checkpoint.weights, rtol=0, atol=0)
    assert _get_metadata(imported) == _get_metadata(checkpoint)


def _get_metadata(checkpoint):
    return dataclasses.replace(
        checkpoint, weights={}, architecture=checkpoint.architecture | {"import": None}
    )


def run_exported_model(model, file_format, batches):
    """Return the export's metadata, and its output for each list of resized BGR images in `batches`."""
    contents = export_checkpoint(model.checkpoint, file_format)
    inputs = [np.stack(batch)[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255 for batch in batches]
    if file_format == "onnx":
        session = onnxruntime.InferenceSession(contents)
        metadata = session.get_modelmeta().custom_metadata_map
        metadata |= {key: json.loads(metadata[key]) for key in ("names", "image_size")}
        return metadata, [session.run(["probabilities"], {"images": batch})[0] for batch in inputs]
    files = {"metadata.json": ""}
    module = torch.export.load(io.BytesIO(contents), extra_files=files).module()
    with torch.no_grad():
        return json.loads(files["metadata.json"]), [module(torch.tensor(batch)).numpy() for batch in inputs]


@mock.patch.object(devices, "has_bf16", lambda device: False)
def assert_classifier_export_matches(model, file_format):
    images, side = [draw_shape(seed)[0] for seed in range(3)], model.checkpoint.image_size
    interpolation = cv2.INTER_AREA if side <= len(images[0]) else cv2.INTER_LINEAR
    resized = [cv2.resize(image, (side, side), interpolation=interpolation) for image in images]
    metadata, outputs = run_exported_model(model, file_format, [resized[:1], resized])
    assert (metadata["task"], metadata["names"], metadata["image_size"]) == ("classification", SHAPES, side)
    assert "Stretch" in metadata["resize"]
    expected = [output.probabilities[0] for output in Classifier(model.checkpoint).predict(images, 0, 0)]
    np.testing.assert_allclose(np.vstack(outputs), expected[:1] + expected, atol=1e-4)
    assert np.ptp(expected, axis=0).max() > 1e-3


@mock.patch.object(devices, "has_bf16", lambda device: False)
def assert_segmenter_export_matches(model, file_format):
    images = [cv2.resize(draw_shape(100)[0], size) for size in [(32, 32), (71, 40), (33, 90), (16, 16)]]
    metadata, outputs = run_exported_model(model, file_format, [[image] for image in images])
    assert (metadata["names"], metadata["image_size"]) == (model.classes, 480)
    for image, (probabilities,) in zip(images, outputs, strict=True):
        expected = model.predict(image).label.pixels
        assert len(np.unique(expected)) > 1
        assert (probabilities.argmax(axis=0) == expected).mean() > 0.998
        np.testing.assert_allclose(probabilities.sum(axis=0), 1, atol=1e-4)
