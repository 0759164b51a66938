"""Quantizes a detector's ONNX graph to int8, with ONNX Runtime."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from fal_models.inference.graph import INPUT_NAME, VARIANCE_PREFIX

# The channels of the first layers differ most in range, so these cause half of an embedding's error.
STEM_CONVOLUTIONS = 3


class _InputReader(quantization.CalibrationDataReader):
    def __init__(self, inputs: Iterable[np.ndarray]) -> None:
        self._feeds = ({INPUT_NAME: pixels} for pixels in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize_graph(float_onnx: bytes, inputs: Iterable[np.ndarray], keep_embedding_exact: bool) -> bytes:
    """Return `float_onnx` with int8 convolutions, whose activation ranges are measured on `inputs`.

    The stem stays in float. With `keep_embedding_exact`, so does every layer that the embedding depends on.
    """
    with tempfile.TemporaryDirectory() as directory:
        source, optimized, quantized = (
            Path(directory, name) for name in ("source", "optimized", "quantized")
        )
        source.write_bytes(float_onnx)
        quantization.quant_pre_process(source, optimized, skip_symbolic_shape=True)
        float_names = _list_embedding_convolutions(onnx.load(optimized).graph)
        quantization.quantize_static(
            optimized,
            quantized,
            _InputReader(inputs),
            op_types_to_quantize=["Conv"],
            nodes_to_exclude=float_names if keep_embedding_exact else float_names[:STEM_CONVOLUTIONS],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # With only its inputs quantized, OpenVINO fuses a convolution with its bias and activation.
            extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False},
        )
        return quantized.read_bytes()


def scale_outputs(serialized: bytes, gains: Mapping[str, np.ndarray]) -> bytes:
    """Return the graph `serialized` with each output that `gains` names multiplied by its gain."""
    model = onnx.load_from_string(serialized)
    for name, gain in gains.items():
        (producer,) = (node for node in model.graph.node if name in node.output)
        producer.output[0] = f"{name}_unscaled"
        model.graph.initializer.append(onnx.numpy_helper.from_array(gain.astype(np.float32), f"{name}_gain"))
        model.graph.node.append(onnx.helper.make_node("Mul", [producer.output[0], f"{name}_gain"], [name]))
    return model.SerializeToString()


def _list_embedding_convolutions(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the convolutions that the variance outputs depend on, in execution order."""
    required = {output.name for output in graph.output if output.name.startswith(VARIANCE_PREFIX)}
    names = []
    for node in reversed(graph.node):
        if not required.isdisjoint(node.output):
            required.update(node.input)
            names += [node.name] if node.op_type == "Conv" else []
    return names[::-1]
