"""The trainer of every task, on a linear regression."""

import dataclasses
import itertools
import types

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fal_core.task import TrainingRun
from fal_models.training import gradients, schedule, trainer
from fal_models.training.synchronization import SynchronizationGuard
from fal_models.training.trainer import BatchLoss

TRUE_WEIGHTS = np.array([1.0, -2.0, 0.5], np.float32)


def create_network():
    network = nn.Linear(3, 1, bias=False)
    nn.init.zeros_(network.weight)
    return network


def create_batch(step, rng):
    inputs = rng.normal(size=(64, 3)).astype(np.float32)
    return {"inputs": inputs, "targets": inputs @ TRUE_WEIGHTS + rng.choice(np.float32([-1, 1]), 64)}


def create_loss_function(network):
    return lambda batch: BatchLoss((network(batch["inputs"])[:, 0] - batch["targets"]).square())


def run_fit(run, learning_rate=0.1):
    """Return the averaged weights, and the arguments of each progress call."""
    network, calls = create_network(), []

    def on_progress(*arguments):
        calls.append(arguments)
        run.on_progress(*arguments)

    recorded_run = dataclasses.replace(run, on_progress=on_progress)
    weights = trainer.fit(network, create_batch, create_loss_function(network), learning_rate, recorded_run)
    return weights["weight"][0].numpy(), calls


def interrupt_fit(run, last_step):
    def interrupt(step, _):
        if step == last_step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_fit(dataclasses.replace(run, on_progress=interrupt))


@pytest.fixture
def resumable_run(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    return TrainingRun(30, state_path=tmp_path / "state", state_key="first")


@pytest.fixture
def step_clock(monkeypatch):
    """Makes each step take one second."""
    clock, update_weights = types.SimpleNamespace(now=0), trainer.TrainingState.update_weights

    def advance_clock(state, step):
        clock.now += 1
        update_weights(state, step)

    monkeypatch.setattr(trainer.TrainingState, "update_weights", advance_clock)
    monkeypatch.setattr(trainer, "time", types.SimpleNamespace(monotonic=lambda: clock.now))


def test_fixed_run_takes_all_steps_and_default_run_ends_at_convergence():
    weights, calls = run_fit(TrainingRun(600))
    assert calls == [(step, 600) for step in range(1, 601)]
    np.testing.assert_allclose(weights, TRUE_WEIGHTS, atol=0.05)
    weights, calls = run_fit(TrainingRun(100_000, stops_early=True))
    assert calls[0][1] == 100_000
    assert calls[-1][0] == calls[-1][1] < 1000
    np.testing.assert_allclose(weights, TRUE_WEIGHTS, atol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_noisy_loss_that_still_falls_has_not_converged(seed):
    steps = np.arange(1, 3001)
    losses = steps**-0.1 * np.random.default_rng(seed).normal(1, 0.2, len(steps))  # 7% per doubling
    assert not any(schedule.has_converged(losses[:count].tolist()) for count in range(200, 3000, 50))


def test_resumed_run_equals_uninterrupted_run(resumable_run):
    interrupt_fit(resumable_run, 12)
    weights, calls = run_fit(resumable_run)
    assert calls[0] == (13, 30)
    assert weights.tolist() == run_fit(TrainingRun(30))[0].tolist()
    assert run_fit(resumable_run)[1] == [(30, 30)]  # the caller may not have stored the result


@pytest.mark.parametrize("change", [{"state_key": "second"}, {"steps": 12}, "truncated", "foreign"])
def test_unusable_state_restarts_the_run(resumable_run, change):
    interrupt_fit(resumable_run, 12)
    if change == "truncated":
        resumable_run.state_path.write_bytes(resumable_run.state_path.read_bytes()[:200])
    elif change == "foreign":
        torch.save([1], resumable_run.state_path)
    else:
        resumable_run = dataclasses.replace(resumable_run, **change)
    assert run_fit(resumable_run)[1][0][0] == 1


@pytest.mark.usefixtures("step_clock")
def test_time_limit_ends_the_decay_on_time_and_counts_time_before_a_resume(resumable_run):
    run = dataclasses.replace(resumable_run, steps=10_000, max_seconds=80)
    interrupt_fit(run, 5)
    weights, calls = run_fit(run)
    assert calls == [(step, 80) for step in range(6, 81)]
    np.testing.assert_allclose(weights, TRUE_WEIGHTS, atol=0.1)


def test_divergence_is_an_error_and_leaves_no_state(resumable_run):
    with pytest.raises(ArithmeticError, match="diverged at step 2"):
        run_fit(resumable_run, learning_rate=1e30)
    assert not resumable_run.state_path.exists()


@given(st.integers(1, 5000), st.data())
def test_learning_rate_and_averaging_weight_stay_in_range(steps, data):
    plan, step = schedule.Schedule(TrainingRun(steps)), data.draw(st.integers(1, steps))
    assert 0 < plan.get_rate_factor(step) <= 1
    assert 0 < plan.get_averaging_weight(step) <= 1
    assert plan.get_rate_factor(steps) <= 2 / steps


@given(st.integers(25, 100_000), st.integers(1, 100_000))
def test_step_limit_grows_with_labels_and_is_lower_for_trained_weights(label_count, trained_label_count):
    first_limit = schedule.compute_step_limit(3000, label_count, 0)
    assert first_limit < schedule.compute_step_limit(3000, 2 * label_count, 0)
    assert (
        0.39 * first_limit
        < schedule.compute_step_limit(3000, label_count, trained_label_count)
        <= first_limit
    )
    assert schedule.compute_step_limit(3000, label_count + label_count // 2, label_count) < first_limit


@pytest.mark.parametrize(
    "operation",
    [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x.nonzero(), lambda x: x.new_tensor([1])],
)
def test_guard_detects_synchronization(operation):
    values = torch.ones(3)
    with pytest.raises(RuntimeError, match="synchronizes"), SynchronizationGuard(values.device):
        operation(values)


class FakeRecorder:
    """Replays a function on the CPU as a CUDA graph does: into the tensors of its first call."""

    def __init__(self, parameter, fault):
        self.parameter, self.fault, self.record_count = parameter, fault, 0

    def record(self, function):
        self.record_count += 1
        if self.fault == "error":
            raise RuntimeError("operation not permitted when stream is capturing")
        result, gradient = function(), self.parameter.grad

        def replay():
            result.losses.copy_(function().losses * (2 if self.fault == "loss" else 1))
            gradient.copy_(self.parameter.grad * (0 if self.fault == "gradient" else 1))
            self.parameter.grad = gradient

        return replay, result


@pytest.mark.parametrize("fault", [None, "error", "loss", "gradient"])
def test_captured_step_equals_eager_step_or_falls_back(fault, caplog):
    networks = create_network(), create_network()
    recorder = FakeRecorder(networks[0].weight, fault)
    captured, eager = (
        gradients.GradientStep([network.weight], create_loss_function(network), step_recorder)
        for network, step_recorder in zip(networks, (recorder, None), strict=True)
    )
    for seed, size in itertools.product(range(2), (8, 16)):
        batch = {name: array[:size] for name, array in create_batch(0, np.random.default_rng(seed)).items()}
        assert torch.equal(captured(batch).losses, eager(batch).losses)
        assert torch.equal(networks[0].weight.grad, networks[1].weight.grad)
    assert recorder.record_count == (1 if fault else 2)
    assert caplog.text.count("without CUDA graphs") == bool(fault)
