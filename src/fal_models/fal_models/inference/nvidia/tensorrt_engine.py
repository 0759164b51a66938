"""Builds and runs TensorRT engines. The build runs in a subprocess, since it takes minutes on a Jetson."""

import os
import sys
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fal_core.utils.files import write_durably
from fal_core.utils.processes import start_child
from fal_models.inference.graph import INPUT_NAME

WORKSPACE_BYTES = 1 << 30  # a Jetson shares its memory with the rest of the robot


def build_in_subprocess(float_onnx: bytes, shape: tuple[int, ...]) -> Generator[None, None, bytes]:
    """Yield until an fp16 engine for the graph `float_onnx` is built, then return it serialized.

    `shape` is the input's (N, H, W, 3). Closing the generator kills the build.
    """
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "graph.onnx").write_bytes(float_onnx)
        with (directory / "log").open("wb") as log:
            child = start_child(
                [sys.executable, "-m", __name__, name, *map(str, shape)], stdout=log, stderr=log
            )
        try:
            while child.poll() is None:
                yield
        finally:
            child.kill()
            child.wait()
        if child.returncode:
            cause = (directory / "log").read_text(errors="replace")[-500:].strip()
            raise RuntimeError(f"building a TensorRT engine ended with status {child.returncode}: {cause}")
        return (directory / "engine").read_bytes()


class TensorRtEngine:
    """Runs a serialized engine on the current CUDA stream. Each call overwrites the previous outputs."""

    def __init__(self, serialized: bytes) -> None:
        import tensorrt

        self._logger = tensorrt.Logger()
        self._runtime = tensorrt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(serialized)
        self._context = self._engine.create_execution_context()
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self._outputs = {name: self._bind_tensor(name) for name in names}
        self._pixels = self._outputs.pop(INPUT_NAME)

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        self._pixels.copy_(pixels)
        if not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("TensorRT failed to enqueue inference (execute_async_v3)")
        return self._outputs

    def _bind_tensor(self, name: str) -> Tensor:
        dtype = torch.uint8 if name == INPUT_NAME else torch.float16
        tensor = torch.empty(tuple(self._context.get_tensor_shape(name)), dtype=dtype, device="cuda")
        self._context.set_tensor_address(name, tensor.data_ptr())
        return tensor


def specialize_graph(float_onnx: bytes, shape: Sequence[int]) -> bytes:
    """Return the graph `float_onnx` in fp16, for an input of the fixed `shape`."""
    import onnx
    from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load_from_string(float_onnx)
    make_input_shape_fixed(model.graph, INPUT_NAME, shape)
    model = convert_float_to_float16(model)
    OnnxModel.graph_topological_sort(model.graph)  # the conversion appends its casts
    return model.SerializeToString()


def _build_engine(fp16_onnx: bytes) -> Any:
    import tensorrt

    logger = tensorrt.Logger()
    builder = tensorrt.Builder(logger)
    # The graph's dtypes set the precision. TensorRT 11 supports only strongly typed networks.
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(fp16_onnx):
        raise RuntimeError(parser.get_error(0))
    config = builder.create_builder_config()
    config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    # Retrained weights use the same kernels, so cached kernel timings save most of a later build's time.
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    timing_cache_path = (
        cache_directory / "fal" / f"tensorrt {tensorrt.__version__} on {torch.cuda.get_device_name()}"
    )
    timing_cache = config.create_timing_cache(
        timing_cache_path.read_bytes() if timing_cache_path.exists() else b""
    )
    config.set_timing_cache(timing_cache, ignore_mismatch=False)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise RuntimeError("TensorRT failed to build an engine (build_serialized_network)")
    write_durably(timing_cache_path, bytes(timing_cache.serialize()))
    return engine


if __name__ == "__main__":
    os.nice(10)
    _graph = specialize_graph(Path(sys.argv[1], "graph.onnx").read_bytes(), list(map(int, sys.argv[2:])))
    Path(sys.argv[1], "engine").write_bytes(_build_engine(_graph))
