"""Converts a torch module to ONNX."""

import io
import threading
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

OPSET = 17  # the latest that TensorRT 8.6 (JetPack 6.0) parses

_lock = threading.Lock()  # the exporter keeps its state in global variables


def export_onnx(
    module: nn.Module,
    example_input: Tensor,
    input_name: str,
    output_names: Sequence[str],
    dynamic_axes: Mapping[str, Mapping[int, str]],
) -> onnx.ModelProto:
    """Trace `module` on `example_input`. `dynamic_axes` names the variable axes of each input and output.

    This uses the TorchScript exporter, which torch deprecates, because the torch.export one takes 20 times as
    long on a YOLO, and every new model is exported.
    """
    buffer = io.BytesIO()
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        torch.onnx.export(
            module,
            (example_input,),
            buffer,  # type: ignore[arg-type]
            input_names=[input_name],
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())
