"""Exports a detector as a `.pt` or ONNX file that ultralytics loads without fal."""

import io
import statistics

import onnx
import torch
import ultralytics
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils import DEFAULT_CFG

from fal_core.checkpoint import Checkpoint
from fal_models.families.exporting import ExportFormat, FrameSizes
from fal_models.families.names import get_architecture_name
from fal_models.families.ultralytics import network
from fal_models.inference.onnx_export import export_onnx
from fal_models.inference.preprocessing import round_up_to_stride

INPUT_NAME, OUTPUT_NAME = "images", "output0"


def export_detector(checkpoint: Checkpoint, file_format: ExportFormat, frame_sizes: FrameSizes) -> bytes:
    """Return a file with which `YOLO(file).predict(frame)` runs at the model's image size.

    A model without letterboxing never upscales a frame, so the usual long side of `frame_sizes` caps it.
    """
    model = network.load_network(checkpoint).eval()
    model.names = dict(enumerate(checkpoint.classes))
    stride, image_size = int(model.stride.max()), checkpoint.image_size
    if frame_sizes and not checkpoint.architecture.get("letterbox"):
        image_size = min(image_size, statistics.mode(map(max, frame_sizes)))
    image_size = round_up_to_stride(image_size, stride)
    if file_format == "pt":
        return _serialize_pytorch(model, image_size)
    name = get_architecture_name(checkpoint.task, checkpoint.architecture)
    return _serialize_onnx(model, name, image_size, stride, frame_sizes)


def _serialize_pytorch(model: DetectionModel, image_size: int) -> bytes:
    buffer = io.BytesIO()
    contents = {"model": model, "train_args": {"task": "detect", "imgsz": image_size}, "epoch": -1}
    torch.save(contents | {"version": ultralytics.__version__}, buffer)
    return buffer.getvalue()


def _serialize_onnx(
    model: DetectionModel, name: str, image_size: int, stride: int, frame_sizes: FrameSizes
) -> bytes:
    """Return a graph with the input, output and metadata of ultralytics' exporter, and a dynamic input size.

    If the batch axis is dynamic, ultralytics ignores the `imgsz` metadata and runs at its default size. So at
    any other `image_size` the batch size is 1, and `imgsz` is the letterboxed shape of `frame_sizes`.
    """
    is_batch_dynamic = image_size == DEFAULT_CFG.imgsz
    input_shape = _compute_input_shape(image_size, stride, () if is_batch_dynamic else frame_sizes)
    model.end2end = False  # as in `YOLO.predict`; it stays True if the model has only a one-to-one head
    head = model.fuse(verbose=False).model[-1]
    head.export, head.dynamic, head.format = True, True, "onnx"
    batch_axis = {0: "batch"} if is_batch_dynamic else {}
    dynamic_axes = {
        INPUT_NAME: batch_axis | {2: "height", 3: "width"},
        OUTPUT_NAME: batch_axis | ({1: "boxes"} if model.end2end else {2: "anchors"}),
    }
    graph = export_onnx(model, torch.zeros(1, 3, *input_shape), INPUT_NAME, [OUTPUT_NAME], dynamic_axes)
    # Shape inference leaves the fixed axes symbolic, and consumers read the class count from them.
    fixed_axes = {2: 6} if model.end2end else {1: 4 + head.nc}
    for axis, size in (fixed_axes if is_batch_dynamic else fixed_axes | {0: 1}).items():
        graph.graph.output[0].type.tensor_type.shape.dim[axis].dim_value = size
    metadata = {
        "description": f"{name} model exported by fal",
        "version": ultralytics.__version__,
        "stride": stride,
        "task": "detect",
        "head": type(head).__name__,
        "batch": 1,
        "imgsz": input_shape,
        "names": model.names,
        "args": {"batch": 1, "dynamic": is_batch_dynamic, "nms": False},
        "channels": 3,
        "end2end": model.end2end,
    }
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
    return graph.SerializeToString()


def _compute_input_shape(image_size: int, stride: int, frame_sizes: FrameSizes) -> list[int]:
    """Return the smallest [height, width] that fits every letterboxed frame, or else a square."""
    return [
        round_up_to_stride(
            max((round(size[axis] * image_size / max(size)) for size in frame_sizes), default=image_size),
            stride,
        )
        for axis in (1, 0)
    ]
