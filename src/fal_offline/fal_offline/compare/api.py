"""The public function behind `fal compare`."""

import logging
from pathlib import Path

from fal_cloud.progress import ProgressFactory, discard_progress
from fal_cloud.training.notices import find_duration_notice
from fal_core.errors import InputError
from fal_core.utils.files import acquire_lock
from fal_offline.compare import ray_runner, runner
from fal_offline.compare.experiment import Experiment
from fal_offline.compare.report import REPORT_FILENAME, RESULTS_FILENAME, write_report
from fal_offline.compare.results import Report, summarize_runs

log = logging.getLogger(__name__)


def compare_policies(
    data: str,
    experiment: Experiment,
    output_directory: Path,
    jobs: int | None = None,
    ray_address: str | None = None,
    progress: ProgressFactory = discard_progress,
) -> Report:
    """Run or resume `experiment`, write its report, and return the content of `results.json`.

    Args:
        data: The path of a labeled dataset, or "scene" for the synthetic scene.
        jobs: The number of concurrent runs. The default is one per CPU, or one in total on a GPU.
        ray_address: A Ray cluster to run on. Without one, runs use spawned processes, so a script must
            call this function under `if __name__ == "__main__"`.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {jobs}")
    has_outputs = any((output_directory / name).exists() for name in (RESULTS_FILENAME, REPORT_FILENAME))
    if has_outputs and not (output_directory / runner.SETTINGS_PATH).exists():
        raise InputError(
            f"{output_directory} has a {RESULTS_FILENAME} or {REPORT_FILENAME} from another program;"
            " use another --out"
        )
    context = runner.create_validated_context(data, experiment)
    output_directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(output_directory, "comparison"):
        runner.save_settings(context, output_directory)
        runs = runner.Runner(data, context.experiment, output_directory)
        if notice := find_duration_notice(experiment.training, runs.step_count):
            log.warning(notice)
        with progress("Rounds", runs.step_count) as advance:
            if ray_address:
                ray_runner.run(runs, ray_address, context.corpus.fingerprint, jobs, advance)
            else:
                runs.run(jobs, advance)
        results = summarize_runs(context, data, output_directory)
        write_report(results, output_directory)
    return results
