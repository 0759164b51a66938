"""Checks on the CPU that a training step could be captured as a CUDA graph."""

import contextlib

import torch

from fal_models.training.gradients import GradientStep
from fal_models.training.synchronization import SynchronizationGuard


@contextlib.contextmanager
def forbid_host_synchronization(monkeypatch):
    """Guard the part of each training step that a GPU captures. Yields a list of those steps' results."""
    run_step, results = GradientStep._run_step, []

    def run_guarded_step(*args):
        with SynchronizationGuard(torch.device("cpu")):
            results.append(run_step(*args))
        return results[-1]

    with monkeypatch.context() as patch:
        patch.setattr(GradientStep, "_run_step", run_guarded_step)
        yield results
