"""Exports a classifier or segmenter as a traced graph, for torch.export or ONNX, with the same metadata."""

import io
import json
import math
import operator
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_models.families.exporting import ExportFormat
from fal_models.inference.onnx_export import export_onnx

INPUT_NAME, OUTPUT_NAME = "images", "probabilities"
METADATA_FILE_NAME = "metadata.json"  # inside the torch.export archive
EXAMPLE_BATCH_SIZE = 2  # a size of 1 could be traced as a broadcast


def export_traced_module(
    module: nn.Module,
    checkpoint: Checkpoint,
    file_format: ExportFormat,
    resize_rule: str,
    dynamic_axes: Mapping[int, str],
) -> bytes:
    """Trace `module`, which maps (N, 3, H, W) RGB images in [0, 1] to class probabilities along axis 1.

    `resize_rule` tells a consumer how to resize a frame. `dynamic_axes` applies to input and output.
    """
    metadata = {
        "task": checkpoint.task,
        "names": checkpoint.classes,
        "image_size": checkpoint.image_size,
        "input": "float32 (N, 3, H, W), RGB, from 0 to 1",
        "resize": resize_rule,
    }
    module = module.cpu().to(memory_format=torch.contiguous_format).eval().requires_grad_(False)
    example_input = torch.zeros(EXAMPLE_BATCH_SIZE, 3, checkpoint.image_size, checkpoint.image_size)
    serialize = _serialize_program if file_format == "pt" else _serialize_onnx
    try:
        return serialize(module, example_input, dynamic_axes, metadata)
    except RuntimeError as error:  # a backbone can use an operator that one of the formats lacks
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"torch cannot export this model as .{file_format}; try the other format. Cause: {cause}"
        ) from error


def _serialize_program(
    module: nn.Module, example_input: Tensor, dynamic_axes: Mapping[int, str], metadata: dict[str, Any]
) -> bytes:
    dynamic_shapes = (dict.fromkeys(dynamic_axes, torch.export.Dim.AUTO),)
    program = torch.export.export(module, (example_input,), dynamic_shapes=dynamic_shapes, strict=False)
    _remove_trivial_ceilings(program.graph)
    program.example_inputs = None  # otherwise loading adds guards that reject small frames
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={METADATA_FILE_NAME: json.dumps(metadata)})
    return buffer.getvalue()


def _remove_trivial_ceilings(graph: torch.fx.Graph) -> None:
    """Replace `math.ceil(side / 1)`, from timm's ResNet-D, with `side`: torch.export cannot save `ceil`."""
    for node in graph.find_nodes(op="call_function", target=math.ceil):
        (quotient,) = node.args
        if quotient.target is operator.truediv and quotient.args[1] == 1:
            node.replace_all_uses_with(quotient.args[0])
            graph.erase_node(node)


def _serialize_onnx(
    module: nn.Module, example_input: Tensor, dynamic_axes: Mapping[int, str], metadata: dict[str, Any]
) -> bytes:
    axes = {INPUT_NAME: dynamic_axes, OUTPUT_NAME: dynamic_axes}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Constant folding")  # it does not apply to dynamic padding
        graph = export_onnx(module, example_input, INPUT_NAME, [OUTPUT_NAME], axes)
    properties = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in metadata.items()
    }
    onnx.helper.set_model_props(graph, properties)
    return graph.SerializeToString()
