"""The forward and backward pass of a training step, which runs as a CUDA graph where it can."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fal_models.training.synchronization import SynchronizationGuard

MAX_GRADIENT_NORM = 1.0
WARM_UP_RUNS = 2  # cuDNN and cuBLAS allocate on their first runs, which is not allowed during capture
MAX_LOSS_ERROR = 0.02  # relative
MAX_GRADIENT_ERROR = 0.3  # relative; in bf16, the order of a sum can change which anchors a box is assigned

log = logging.getLogger(__name__)

Batch = Mapping[str, np.ndarray]


class BatchLoss(NamedTuple):
    losses: Tensor  # (N,): one for each sample; their mean is minimized
    features: Tensor | None = None  # (N, width): the input of `TrainingRun.on_loss`, if the run has one


LossFunction = Callable[[dict[str, Tensor]], BatchLoss]


class CapturedStep(NamedTuple):
    replay: Callable[[], None]
    inputs: dict[str, Tensor]
    result: BatchLoss
    gradients: list[Tensor | None]


def upload_batch(batch: Batch, device: torch.device) -> dict[str, Tensor]:
    return {name: torch.tensor(array, device=device) for name, array in batch.items()}


class GradientStep:
    """Sets the clipped gradients of `parameters` for a batch.

    With a `recorder`, the step is captured once for each combination of array shapes. If a capture fails, or
    does not reproduce the eager step, all later steps run eagerly.
    """

    def __init__(
        self, parameters: list[nn.Parameter], compute_loss: LossFunction, recorder: "CudaRecorder | None"
    ) -> None:
        self._parameters, self._compute_loss, self._recorder = parameters, compute_loss, recorder
        self._device = parameters[0].device
        self._captured: dict[tuple[tuple[int, ...], ...], CapturedStep] = {}

    def __call__(self, batch: Batch) -> BatchLoss:
        """Return the losses of `batch`, in tensors that the next call may overwrite."""
        shapes = tuple(array.shape for array in batch.values())
        if self._recorder and shapes not in self._captured:
            try:
                self._captured[shapes] = self._capture_step(self._recorder, upload_batch(batch, self._device))
            except RuntimeError as error:
                log.warning("Training without CUDA graphs, which is slower: %s", str(error).splitlines()[0])
                self._recorder, self._captured = None, {}
        if not self._recorder:
            return self._run_step(upload_batch(batch, self._device))
        captured = self._captured[shapes]
        for name, array in batch.items():
            captured.inputs[name].copy_(torch.from_numpy(array), non_blocking=True)
        captured.replay()
        for parameter, gradient in zip(self._parameters, captured.gradients, strict=True):
            parameter.grad = gradient
        return captured.result

    def _run_step(self, inputs: dict[str, Tensor]) -> BatchLoss:
        for parameter in self._parameters:
            parameter.grad = None
        losses, features = self._compute_loss(inputs)
        losses.mean().backward()
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        return BatchLoss(losses.detach(), None if features is None else features.detach())

    def _capture_step(self, recorder: "CudaRecorder", inputs: dict[str, Tensor]) -> CapturedStep:
        def run_seeded(run: Callable[[], BatchLoss]) -> tuple[Tensor, Tensor]:
            with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
                torch.manual_seed(0)  # the same dropout masks
                loss = run().losses.mean()
            return loss, torch.cat([p.grad.flatten() for p in self._parameters if p.grad is not None])

        def replay_step() -> BatchLoss:
            replay()
            return result

        # A synchronization during the capture itself could leave CUDA's random generator unusable.
        with SynchronizationGuard(self._device):
            self._run_step(inputs)
        expected = run_seeded(lambda: self._run_step(inputs))
        replay, result = recorder.record(lambda: self._run_step(inputs))
        for name, actual_value, expected_value, tolerance in zip(
            ("loss", "gradient"),
            run_seeded(replay_step),
            expected,
            (MAX_LOSS_ERROR, MAX_GRADIENT_ERROR),
            strict=True,
        ):
            if not (actual_value - expected_value).norm() <= tolerance * expected_value.norm():
                raise RuntimeError(f"the captured step and the eager step differ in their {name}")
        return CapturedStep(replay, inputs, result, [parameter.grad for parameter in self._parameters])


class CudaRecorder:
    """Captures functions as CUDA graphs that share memory, so only the last replay's results are valid."""

    def __init__(self) -> None:
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def record(self, function: Callable[[], BatchLoss]) -> tuple[Callable[[], None], BatchLoss]:
        """Return a function that replays `function`, and the tensors that each replay writes."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_RUNS):
                function()
        self._stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = function()
        return graph.replay, result
