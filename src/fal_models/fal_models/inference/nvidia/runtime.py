"""Runs a detector on an NVIDIA GPU in fp16: in torch at first, then as a CUDA graph, then on TensorRT."""

import functools
import importlib.util
import itertools
import time

import numpy as np
import torch
from torch import nn

from fal_models.inference.nvidia import tensorrt_engine
from fal_models.inference.nvidia.cuda_graph import CudaGraph
from fal_models.inference.nvidia.runtime_switcher import RuntimeCandidates, RuntimeSwitcher

FRAMES_BEFORE_GRAPH = 3  # avoids capturing a graph for a shape that occurs only once
SECONDS_BEFORE_ENGINE = 60.0  # avoids building a TensorRT engine for a short job


def create_nvidia_runtime(network: nn.Module, float_onnx: bytes) -> RuntimeSwitcher:
    """Return a `Runtime` for `network`, which it moves to the GPU. `float_onnx` is the graph of `network`."""
    network.to("cuda", torch.float16).to(memory_format=torch.channels_last)
    return RuntimeSwitcher(
        ("torch on CUDA in fp16", functools.partial(run_network, network)),
        functools.partial(_iter_candidates, network, float_onnx),
    )


@torch.inference_mode()
def run_network(network: nn.Module, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """Return the float32 outputs of `network` for `pixels`, computed in eager torch."""
    outputs = network(torch.from_numpy(pixels).to(next(network.parameters()).device))
    return {name: output.float().cpu().numpy() for name, output in outputs.items()}


def _iter_candidates(network: nn.Module, float_onnx: bytes, shape: tuple[int, ...]) -> RuntimeCandidates:
    yield from itertools.repeat(None, FRAMES_BEFORE_GRAPH)
    yield "a CUDA graph in fp16", CudaGraph(network, shape)
    if importlib.util.find_spec("tensorrt"):
        start = time.monotonic()
        while time.monotonic() - start < SECONDS_BEFORE_ENGINE:
            yield None
        serialized = yield from tensorrt_engine.build_in_subprocess(float_onnx, shape)
        yield "TensorRT in fp16", CudaGraph(tensorrt_engine.TensorRtEngine(serialized), shape)
