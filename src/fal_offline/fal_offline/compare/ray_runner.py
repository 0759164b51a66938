"""Runs a comparison on Ray. Journals are sent with each run, so only the dataset must be on every machine."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from fal_core.errors import InputError
from fal_core.utils.files import write_durably
from fal_models.backbones import feature_cache
from fal_models.training import ray_cluster
from fal_offline.compare.journal import Journal, RunState
from fal_offline.compare.runner import Runner, load_worker_state, run_policy


def run(
    runner: Runner, address: str, fingerprint: str, jobs: int | None, on_step: Callable[[], None]
) -> None:
    """Execute the pending runs on the cluster at `address`, whose datasets must match `fingerprint`."""
    if not runner.pending_runs:
        return
    model = runner.experiment.model and _make_absolute(runner.experiment.model)
    data, settings = _make_absolute(runner.data), runner.experiment.model_copy(update={"model": model})
    calls = [
        (
            data,
            fingerprint,
            settings.model_dump_json(),
            name,
            journal.seed,
            _read_files(runner.output_directory, journal.path),
        )
        for name, _, journal in runner.pending_runs
    ]

    def save_files(_: int, files: dict[Path, bytes]) -> None:
        _write_files(runner.output_directory, files)
        runner.report_progress(on_step)

    with ray_cluster.connect_cluster(address) as ray:
        ray.run(_run_remote_policy, calls, save_files, jobs)


class _ReportingJournal(Journal):
    def __init__(self, directory: Path, name: str, seed: int, report: ray_cluster.ReportCallback) -> None:
        super().__init__(directory, name, seed)
        self._directory, self._report = directory, report

    def write(self, run: RunState) -> None:
        super().write(run)
        # The journal goes last, since it marks the run as done.
        self._report(_read_files(self._directory, self.vectors_path, self.path))


def _make_absolute(name_or_path: str) -> str:
    return str(Path(name_or_path).absolute()) if Path(name_or_path).exists() else name_or_path


def _read_files(directory: Path, *paths: Path) -> dict[Path, bytes]:
    return {path.relative_to(directory): path.read_bytes() for path in paths if path.exists()}


def _write_files(directory: Path, files: dict[Path, bytes]) -> None:
    for name, content in files.items():
        write_durably(directory / name, content)


def _run_remote_policy(
    report: ray_cluster.ReportCallback,
    data: str,
    fingerprint: str,
    settings: str,
    name: str,
    seed: int,
    files: dict[Path, bytes],
) -> None:
    context, features = load_worker_state(data, settings)
    if context.corpus.fingerprint != fingerprint:
        raise InputError(f"the dataset at {data} differs on a Ray worker")
    with tempfile.TemporaryDirectory() as directory, feature_cache.use_feature_cache(features):
        _write_files(Path(directory), files)
        run_policy(context, name, _ReportingJournal(Path(directory), name, seed, report))
