"""CUDA graph capture for one frame shape. At batch size 1, kernel launches dominate inference time."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

WARM_UP_RUNS = 3  # cuDNN and cuBLAS allocate on their first runs, which is not allowed during capture


class CudaGraph:
    """Replays `forward` on uint8 RGB input whose `shape` is (N, H, W, 3)."""

    def __init__(self, forward: Callable[[Tensor], Mapping[str, Tensor]], shape: tuple[int, ...]) -> None:
        self._forward = forward  # keeps alive the device memory that the graph references
        self._pixels = torch.zeros(shape, dtype=torch.uint8, device="cuda")
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                self._run_forward()
        stream.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = self._run_forward()
        self._host_outputs = {
            name: torch.empty(output.shape, pin_memory=True) for name, output in self._outputs.items()
        }

    def __call__(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """Return the float32 outputs for `pixels`, in buffers that the next call overwrites."""
        self._pixels.copy_(torch.from_numpy(pixels))
        self._graph.replay()
        for name, output in self._outputs.items():
            self._host_outputs[name].copy_(output, non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return {name: output.numpy() for name, output in self._host_outputs.items()}

    def _run_forward(self) -> dict[str, Tensor]:
        return {name: output.float().contiguous() for name, output in self._forward(self._pixels).items()}
