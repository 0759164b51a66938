"""Validates an experiment, and executes its pending runs in a process pool."""

import concurrent.futures
import functools
import json
import multiprocessing
import os
import signal
from collections.abc import Callable
from pathlib import Path

import torch

from fal_core.errors import InputError
from fal_core.strategies import Strategy
from fal_core.uncertainty import SCORES
from fal_core.utils.files import write_durably
from fal_core.utils.processes import set_parent_death_signal
from fal_models.backbones import feature_cache
from fal_models.devices import set_thread_count
from fal_offline.compare import baselines, partitioning
from fal_offline.compare.context import ExperimentContext
from fal_offline.compare.corpus import load_corpus
from fal_offline.compare.experiment import Experiment
from fal_offline.compare.fleet_run import FleetRun
from fal_offline.compare.journal import Journal

SETTINGS_PATH = "runs/settings.json"
TRAINER_VERSION = 2  # increase it when the same settings train different models
MAX_DEFAULT_JOBS = 8  # each job holds its own copy of torch and of the frames


def create_validated_context(data: str, experiment: Experiment) -> ExperimentContext:
    """Load the data and return the context. Invalid settings raise `InputError` before any training."""
    policies = experiment.resolve_policies()
    corpus = load_corpus(data, experiment)
    partitioning.partition_corpus(corpus, experiment, 0)
    context = ExperimentContext(corpus, experiment)
    has_order = corpus.is_ordered and partitioning.choose_method(corpus, experiment.dealing) != "dirichlet"
    acquisitions = {policy.recipe: name for name, policy in policies.items() if isinstance(policy, Strategy)}
    for acquisition, name in acquisitions.items():
        try:
            context.base_model.with_acquisition(acquisition)
            if SCORES[acquisition.score].temporal and not has_order:
                raise InputError(
                    f"the score {acquisition.score!r} needs frames in time order, and these are shuffled"
                )
        except InputError as error:
            raise InputError(f"policy {name}: {error}") from None
    return context


def save_settings(context: ExperimentContext, output_directory: Path) -> None:
    """Write the settings, or raise `InputError` if they differ from those of earlier runs.

    Policies and seeds may be added.
    """
    settings = context.experiment.model_dump(mode="json", exclude={"policies", "seeds", "needs"})
    settings |= {
        "data": context.corpus.fingerprint,
        "model": [context.experiment.model, context.base_model.embedder],
        "trainer": TRAINER_VERSION,
    }
    if (output_directory / SETTINGS_PATH).exists():
        saved = json.loads((output_directory / SETTINGS_PATH).read_bytes())
        if saved.get("trainer") != TRAINER_VERSION:
            raise InputError(
                f"{output_directory} holds a comparison from a version of fal that trained differently;"
                " use another --out"
            )
        if changed := [key for key in settings if saved.get(key) != settings[key]]:
            raise InputError(
                f"{output_directory} holds a comparison with different {', '.join(changed)};"
                " use another --out"
            )
    write_durably(output_directory / SETTINGS_PATH, json.dumps(settings).encode())


class Runner:
    """The runs of an experiment, one per policy and seed, that `output_directory` lacks."""

    def __init__(self, data: str, experiment: Experiment, output_directory: Path) -> None:
        self.data, self.experiment, self.output_directory = data, experiment, output_directory
        self._progress: dict[Path, tuple[int, int]] = {}  # mtime and completed steps, by journal
        runs = [
            (name, policy, Journal(output_directory, name, seed))
            for seed in range(experiment.seeds)
            for name, policy in experiment.resolve_policies().items()
        ]
        self.pending_runs = [
            (name, policy, journal) for name, policy, journal in runs if not journal.read(policy).done
        ]
        self.step_count = sum(
            experiment.rounds + len(baselines.EXTRA_LABEL_MULTIPLES) * (policy is None)
            for _, policy, _ in self.pending_runs
        )
        self.step_count -= self._count_new_steps()  # saved rounds would distort the time estimate

    def run(self, jobs: int | None, on_step: Callable[[], None]) -> None:
        """Execute the pending runs in `jobs` processes, calling `on_step` after each round of each run."""
        if not self.pending_runs:
            return
        cpu_count = len(os.sched_getaffinity(0))
        jobs = min(
            len(self.pending_runs),
            jobs or (1 if torch.cuda.is_available() else min(cpu_count, MAX_DEFAULT_JOBS)),
        )
        arguments = (self.data, self.experiment.model_dump_json(), self.output_directory)
        spawn_context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(
            jobs, spawn_context, _initialize_worker, (max(1, cpu_count // jobs),)
        ) as pool:
            try:
                self._wait_for_runs(
                    {
                        pool.submit(_run_in_worker, *arguments, name, journal.seed)
                        for name, _, journal in self.pending_runs
                    },
                    on_step,
                )
            except BaseException:
                for worker in spawn_context.active_children():
                    worker.kill()
                raise

    def _wait_for_runs(
        self, running: set[concurrent.futures.Future[None]], on_step: Callable[[], None]
    ) -> None:
        while running:
            finished, running = concurrent.futures.wait(running, 1.0, concurrent.futures.FIRST_EXCEPTION)
            for future in finished:
                if isinstance(future.exception(), concurrent.futures.BrokenExecutor):
                    raise InputError("a run was killed, possibly out of memory; resume with fewer --jobs")
                future.result()
            self.report_progress(on_step)

    def report_progress(self, on_step: Callable[[], None]) -> None:
        """Call `on_step` once for each round that the journals have gained since the last call."""
        for _ in range(self._count_new_steps()):
            on_step()

    def _count_new_steps(self) -> int:
        step_count = 0
        for _, policy, journal in self.pending_runs:
            previous_mtime, previous_steps = self._progress.get(journal.path, (0, 0))
            if journal.path.exists() and (mtime := journal.path.stat().st_mtime_ns) != previous_mtime:
                self._progress[journal.path] = (
                    mtime,
                    max(previous_steps, len(journal.read(policy).points) - 1),
                )
                step_count += self._progress[journal.path][1] - previous_steps
        return step_count


def _initialize_worker(thread_count: int) -> None:
    set_parent_death_signal()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent kills its workers
    os.dup2(2, 1)  # stdout is reserved for the report
    set_thread_count(thread_count)


@functools.lru_cache(1)
def load_worker_state(data: str, settings: str) -> tuple[ExperimentContext, feature_cache.FeatureCache]:
    """Return the context and feature cache that a worker's runs share. `settings` is experiment JSON."""
    experiment = Experiment.model_validate_json(settings)
    return ExperimentContext(load_corpus(data, experiment), experiment), feature_cache.FeatureCache()


def _run_in_worker(data: str, settings: str, output_directory: Path, name: str, seed: int) -> None:
    context, features = load_worker_state(data, settings)
    with feature_cache.use_feature_cache(features):
        run_policy(context, name, Journal(output_directory, name, seed))


def run_policy(context: ExperimentContext, name: str, journal: Journal) -> None:
    """Run the policy `name` to completion, resuming from `journal`."""
    policy = context.experiment.resolve_policies()[name]
    if policy is None:
        baselines.run_random(context, journal)
    elif isinstance(policy, int):
        baselines.run_federated(context, policy, journal)
    else:
        FleetRun(context, policy, journal).run_remaining_rounds()
