"""The interface of a runtime, and the detection of the hardware that selects one."""

import ctypes
import functools
import importlib.util
import platform
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from fal_models.inference.graph import Graph


class Runtime(Protocol):
    """Runs a detector's graph on one frame at a time. It is thread-safe."""

    @property
    def name(self) -> str:
        """The library and precision that process frames now, such as "OpenVINO in int8"."""

    def __call__(self, pixels: np.ndarray) -> AbstractContextManager[Mapping[str, np.ndarray]]:
        """Provide the outputs by name. They share the runtime's memory, and are valid only in the block."""


@functools.cache
def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def has_cuda() -> bool:
    """Return whether torch can use a GPU. Without a driver, this does not import torch."""
    if not (has_nvidia_driver() and importlib.util.find_spec("torch")):
        return False
    import torch

    return torch.cuda.is_available()


def has_int8_kernels() -> bool:
    """Return whether OpenVINO has a complete set of int8 kernels for this CPU. For Arm it does not."""
    return platform.machine() == "x86_64"


def create_cpu_runtime(graph: Graph) -> Runtime:
    """Return the fastest runtime for `graph` on this CPU."""
    from fal_models.inference.openvino_runtime import OpenVinoRuntime, select_float_precision

    if graph.int8_onnx and has_int8_kernels():
        return OpenVinoRuntime(graph.int8_onnx, "int8")
    return OpenVinoRuntime(graph.float_onnx, select_float_precision())
