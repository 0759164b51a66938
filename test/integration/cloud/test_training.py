"""Progress, interruption and resume of training jobs, on the task plugin in the docs, which is cheap."""

import contextlib
import os
import pickle
import sys

import numpy as np
import pytest

from fal_cloud import backup
from fal_cloud.fleet import Fleet
from fal_cloud.frames.deletion import delete_frame
from fal_cloud.labeling.classes import add_class
from fal_cloud.labeling.imports import add_frame
from fal_cloud.monitoring.status import get_fleet_status
from fal_cloud.progress import TimeEstimator, format_progress
from fal_cloud.store.schema import JobRow
from fal_cloud.training import jobs, trainer
from fal_core.annotations.labels import Box, Category
from fal_core.config.files import override_config
from fal_core.images.frames import Frame
from fal_core.task import TASKS
from fal_models.training import ray_cluster
from fal_models.training import trainer as training_loop
from support.commands import run_expecting_error, run_fal, run_fal_json
from support.forked import ForkedFal
from support.frames import make_noise_frame
from support.plugins import read_task_example, write_plugin
from support.waiting import wait_until

# Appended to the plugin, this saves the state after every step, and blocks after step 5.
BLOCKING_PATCH = """
import dataclasses, signal
import fal_cloud.training.trainer, fal_models.training.trainer

fal_cloud.training.trainer.PROGRESS_INTERVAL_SECONDS = fal_models.training.trainer.SAVE_INTERVAL_SECONDS = 0

def train_until_step_5(self, examples, run, train=ColorClassifier.train):
    def report_progress(step, steps):
        run.on_progress(step, steps)
        if step == 5:
            signal.pause()

    return train(self, examples, dataclasses.replace(run, on_progress=report_progress))

ColorClassifier.train = train_until_step_5
"""


def add_color_frame(fleet, seed, purpose="train"):
    """Add a noisy frame that is blue for an even `seed` and green for an odd one, and return its id."""
    image = np.random.default_rng(seed).integers(0, 80, (16, 16, 3), np.uint8)
    image[..., seed % 2] += 150
    add_frame(fleet, frame := Frame(image), Category(seed % 2), "test", purpose, "test")
    return frame.id


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    write_plugin(tmp_path, "my_task", *read_task_example())
    monkeypatch.syspath_prepend(tmp_path)
    fleet = Fleet.create(tmp_path / "fleet", ["blue", "green"], task="color")
    for seed in range(8):
        add_color_frame(fleet, seed, "train" if seed < 4 else "validation")
    yield fleet
    fleet.store.close()
    sys.modules.pop("my_task")


def set_training_keys(fleet, **keys):
    fleet.config = override_config(fleet.config, "test", training=keys)


def list_states(directory):
    return list(directory.glob("training-state/*"))


def interrupt_training(fleet):
    """Start a run of 10 steps, and end it at step 3 as Ctrl-C does."""

    def interrupt_at_step_3(step, _):
        if step == 3:
            raise KeyboardInterrupt

    set_training_keys(fleet, min_steps=10)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training_loop, "SAVE_INTERVAL_SECONDS", 0)
        trainer.train_model(fleet, on_progress=interrupt_at_step_3)
    assert len(list_states(fleet.directory)) == 1


def test_default_run_of_documented_plugin_learns(fleet, caplog):
    result = run_fal_json("train", "--promote", "--workdir", fleet.directory)
    assert (result["model"], result["models"][1]["score"]) == (2, 1)
    assert get_fleet_status(fleet)["training"]["steps"] == 500  # `reference_steps`, scaled to few labels
    assert "Training is short" not in caplog.text


def test_former_defaults_keep_their_length_and_log_one_notice(fleet, caplog):
    (fleet.directory / "fal.yaml").write_text("training:\n  epochs: 6\n  min_steps: 150\n")
    run_fal_json("train", "--workdir", fleet.directory)
    assert get_fleet_status(fleet)["training"]["steps"] == 150
    assert caplog.text.count("Delete both lines from fal.yaml") == 1


def test_killed_run_resumes_with_its_original_frames(fleet, tmp_path):
    (tmp_path / "my_task.py").write_text(read_task_example()[1] + BLOCKING_PATCH)
    options = ["--workdir", str(fleet.directory)]
    process = ForkedFal(["train", "--steps", "10", *options], dict(os.environ), tmp_path / "train.log")
    try:
        wait_until(lambda: (get_fleet_status(fleet)["training"] or {}).get("step") == 5)
        # A cloud that starts meanwhile leaves the job alone, and queues the next one behind it.
        runner = jobs.JobRunner(fleet, None)
        add_color_frame(fleet, 10)
        with fleet.store.write() as session:
            jobs.request_training(session)
            session.get_one(JobRow, 1).remaining_seconds = 840
        runner.tick()
        assert "run 1: running at step 5 of 10, about 14 min left." in run_fal("status", *options).stdout
        assert "`fal status` shows its time left" in run_expecting_error("train", *options)
    finally:
        process.kill()
        process.wait()
    jobs.JobRunner(fleet, None)
    assert get_fleet_status(fleet)["training"]["state"] == "waiting"

    set_training_keys(fleet, min_steps=10)
    for job_id, expected in ((1, (4, 6)), (2, (5, 1))):
        steps = []
        row = trainer.run_job(fleet, job_id, lambda step, _, steps=steps: steps.append(step))
        assert (row.labels, steps[0]) == expected
    assert not list_states(fleet.directory)


@pytest.mark.parametrize(
    ("change", "expected_steps"),
    [
        (lambda fleet: None, range(4, 11)),
        (lambda fleet: add_color_frame(fleet, 10, "validation"), range(4, 11)),
        (lambda fleet: set_training_keys(fleet, max_minutes=1e-9), range(4, 6)),
        (lambda fleet: add_color_frame(fleet, 10), range(1, 11)),
        (lambda fleet: set_training_keys(fleet, min_steps=12), range(1, 13)),
    ],
    ids=["nothing", "validation label", "time limit", "training label", "length"],
)
def test_interrupted_command_resumes_unless_its_inputs_changed(fleet, change, expected_steps):
    interrupt_training(fleet)
    assert "`fal train` resumes it" in get_fleet_status(fleet)["training"]["error"]
    change(fleet)
    steps = []
    trainer.train_model(fleet, on_progress=lambda step, _: steps.append(step))
    assert steps == list(expected_steps)
    assert not list_states(fleet.directory)


def test_state_is_not_copied_and_is_removed_with_frame(fleet, tmp_path):
    interrupt_training(fleet)
    backup.copy_fleet(fleet, tmp_path / "backup", {})
    delete_frame(fleet, add_color_frame(fleet, 0))
    assert list_states(tmp_path / "backup") == list_states(fleet.directory) == []


@pytest.mark.parametrize(
    ("seed", "expected"), [(0, (3, 4, 13)), (4, (4, 3, 10))], ids=["training frame", "validation frame"]
)
def test_deletion_restarts_active_run_only_for_training_frame(fleet, monkeypatch, seed, expected):
    monkeypatch.setattr(trainer, "PROGRESS_INTERVAL_SECONDS", 0)
    set_training_keys(fleet, min_steps=10)
    frame_id, steps = add_color_frame(fleet, seed), []

    def delete_at_step_3(step, _):
        steps.append(step)
        if step == 3:
            delete_frame(fleet, frame_id)

    row = trainer.train_model(fleet, on_progress=delete_at_step_3)
    assert (row.labels, row.scores["frames"], len(steps)) == expected


class InProcessCluster:
    """Runs a task in this process, on a pickled copy of its arguments, as a Ray worker receives them."""

    def put_object(self, value):
        return value

    def run(self, function, calls, on_report):
        return [function(lambda report: on_report(0, report), *pickle.loads(pickle.dumps(*calls)))]


@pytest.mark.parametrize("ray_address", [None, "127.0.0.1:1"])
def test_coverage_and_time_limit_reach_learner(fleet, tmp_path, monkeypatch, ray_address):
    def check_arguments(_, examples, run):
        assert {len(example.label): example.covered_class_ids for example in examples} == {1: {0}, 0: None}
        assert (run.max_seconds, run.state_path is None) == (120, bool(ray_address))
        raise InterruptedError

    monkeypatch.setattr(TASKS["color"], "label_kind", "boxes")  # a class label covers every class
    monkeypatch.setattr(TASKS["color"], "train", check_arguments)
    monkeypatch.setattr(ray_cluster, "connect_cluster", lambda _: contextlib.nullcontext(InProcessCluster()))
    monkeypatch.setattr(ray_cluster, "get_objects", list)
    box_fleet = Fleet.create(tmp_path / "boxes", ["crate"], task="color")
    set_training_keys(box_fleet, max_minutes=2, ray=ray_address)
    with contextlib.closing(box_fleet.store):
        add_frame(box_fleet, make_noise_frame(0), [Box(1, 1, 9, 9, 0)], "test", "train", "test")
        add_class(box_fleet, "pallet")
        add_frame(box_fleet, make_noise_frame(1), [], "test", "train", "test")
        with pytest.raises(InterruptedError):
            trainer.train_model(box_fleet)


def test_time_estimate_follows_resume_shrinking_total_and_restart():
    estimator = TimeEstimator(iter([0, 1, 10, 20, 30, 40]).__next__)
    updates = [(500, 3000), (505, 3000), (520, 3000), (540, 600), (1, 600), (11, 600)]
    assert [
        format_progress(*update, estimator.estimate_remaining_seconds(*update)) for update in updates
    ] == [
        "500 of 3000",
        "505 of 3000",
        "520 of 3000, about 21 min left",
        "540 of 600, about 30 s left",
        "1 of 600",
        "11 of 600, about 10 min left",
    ]
