"""The training loop of every task: AdamW, weight averaging, stopping, and a state file to resume from."""

import io
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fal_core.task import TrainingRun
from fal_core.utils.files import write_durably
from fal_models.training.gradients import Batch, BatchLoss, CudaRecorder, GradientStep, LossFunction
from fal_models.training.schedule import Schedule

__all__ = ["Batch", "BatchLoss", "fit"]

WEIGHT_DECAY = 0.01
ADAM_BETAS = (0.9, 0.99)
SAVE_INTERVAL_SECONDS = 60
CUDA_SYNC_INTERVAL = 20  # in steps; the host runs ahead of a GPU until it reads the losses
SPEED_WINDOW = 200  # in synchronizations

log = logging.getLogger(__name__)


def fit(
    network: nn.Module,
    create_batch: Callable[[int, np.random.Generator], Batch],
    compute_loss: LossFunction,
    learning_rate: float,
    run: TrainingRun,
    learning_rate_multipliers: Mapping[nn.Module, float] | None = None,
) -> dict[str, Tensor]:
    """Train `network` in place, and return the moving average of its state dict, on the CPU.

    Args:
        create_batch: Returns named arrays for a step, which counts from 0. The generator depends only on the
            step and the seed, so a resumed run gets the same batches.
        compute_loss: Runs the forward pass on those arrays, as tensors on the device of `network`. On a GPU
            it is replayed as a CUDA graph, so it must depend on no Python state that changes between steps.
        learning_rate: The peak of the schedule.
        learning_rate_multipliers: Factors of `learning_rate` for submodules. A later entry has priority.

    Raises:
        ArithmeticError: The loss is not finite.
    """
    state = TrainingState(
        network, _create_optimizer(network, learning_rate, learning_rate_multipliers or {}), run
    )
    schedule, parameters = state.schedule, [p for p in network.parameters() if p.requires_grad]
    is_cuda = parameters[0].is_cuda
    compute_gradients = GradientStep(parameters, compute_loss, CudaRecorder() if is_cuda else None)
    sync_interval = CUDA_SYNC_INTERVAL if is_cuda else 1
    step, pending_losses = len(schedule.losses), []
    timestamps: deque[tuple[int, float]] = deque(maxlen=SPEED_WINDOW)
    while step < schedule.end_step:
        losses, features = compute_gradients(create_batch(step, np.random.default_rng([run.seed, step])))
        step += 1
        state.update_weights(step)
        if run.on_loss and features is not None:
            run.on_loss(features, losses)
        pending_losses.append(losses.mean())
        if step % sync_interval and step < schedule.end_step:
            continue
        for loss in torch.stack(pending_losses).tolist():
            if not math.isfinite(loss):
                state.delete()
                raise ArithmeticError(
                    f"training diverged at step {len(schedule.losses) + 1}: the loss is {loss}"
                )
            schedule.add_loss(loss)
        pending_losses.clear()
        timestamps.append((step, now := state.elapsed_seconds))
        if len(timestamps) > 1:  # the first steps include loading, and do not predict the speed
            schedule.apply_time_limit(now, (now - timestamps[0][1]) / (step - timestamps[0][0]))
        if step < schedule.end_step:
            state.save_if_due()
        run.on_progress(step, max(step, schedule.end_step))
    return {name: tensor.cpu() for name, tensor in state.average.items()}


def _create_optimizer(
    network: nn.Module, learning_rate: float, multipliers: Mapping[nn.Module, float]
) -> torch.optim.Optimizer:
    factors = {parameter: factor for layer, factor in multipliers.items() for parameter in layer.parameters()}
    groups = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            groups[factors.get(parameter, 1), parameter.dim() > 1].append(parameter)
    return torch.optim.AdamW(
        [
            # The decay per step is the same in all groups.
            {
                "params": group,
                "peak_lr": learning_rate * factor,
                "weight_decay": WEIGHT_DECAY * is_matrix / factor,
            }
            for (factor, is_matrix), group in groups.items()
        ],
        betas=ADAM_BETAS,
        fused=True,
    )


class TrainingState:
    """Everything that a run needs to resume, loaded from `run.state_path` if that file matches `run`."""

    def __init__(self, network: nn.Module, optimizer: torch.optim.Optimizer, run: TrainingRun) -> None:
        self._network, self._optimizer, self._run = network, optimizer, run
        self._weights = network.state_dict()
        self.average = {name: tensor.clone() for name, tensor in self._weights.items()}
        float_names = [name for name, tensor in self._weights.items() if tensor.is_floating_point()]
        self._float_weights = [self._weights[name] for name in float_names]
        self._float_averages = [self.average[name] for name in float_names]
        self.schedule = Schedule(run)
        self._started_at = self._saved_at = time.monotonic()
        if saved := self._read_file():
            network.load_state_dict(saved["weights"])
            optimizer.load_state_dict(saved["optimizer"])
            for name, tensor in self.average.items():
                tensor.copy_(saved["average"][name])
            for loss in saved["losses"]:
                self.schedule.add_loss(loss)
            if run.max_seconds is not None:  # until the speed is measured again
                self.schedule.timeout_step = saved["timeout_step"]
            self._started_at -= saved["elapsed_seconds"]
            log.info("Resuming training from step %d", len(saved["losses"]))

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def update_weights(self, step: int) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * self.schedule.get_rate_factor(step)
        self._optimizer.step()
        torch._foreach_lerp_(
            self._float_averages, self._float_weights, self.schedule.get_averaging_weight(step)
        )

    def save_if_due(self) -> None:
        if self._run.state_path and time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS:
            contents = {
                "key": self._run.state_key,
                "weights": self._weights,
                "average": self.average,
                "optimizer": self._optimizer.state_dict(),
                "losses": self.schedule.losses,
                "timeout_step": self.schedule.timeout_step,
                "elapsed_seconds": self.elapsed_seconds,
            }
            torch.save(contents, buffer := io.BytesIO())
            write_durably(self._run.state_path, buffer.getvalue())
            self._saved_at = time.monotonic()

    def delete(self) -> None:
        if self._run.state_path:
            self._run.state_path.unlink(missing_ok=True)

    def _read_file(self) -> dict[str, Any] | None:
        if not (self._run.state_path and self._run.state_path.exists()):
            return None
        try:
            saved = torch.load(self._run.state_path, map_location="cpu", weights_only=True)
            is_usable = saved["key"] == self._run.state_key and len(saved["losses"]) < self._run.steps
        except Exception as error:  # torch raises many types for a corrupt file
            log.warning("Cannot resume from %s, so training restarts: %s", self._run.state_path, error)
            return None
        return saved if is_usable else None
