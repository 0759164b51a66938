"""Run one training job: train on all labels, pass the result through the gate, and register it."""

import argparse
import contextlib
import errno
import logging
import math
import time
from collections.abc import Collection
from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.models import candidates, descriptions, registry
from fal_cloud.progress import TimeEstimator
from fal_cloud.store.blobs import get_frame_key
from fal_cloud.store.queries import deletions as deletion_queries
from fal_cloud.store.queries import jobs as job_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import JobRow, ModelRow
from fal_cloud.training import jobs, notices, ray_training
from fal_cloud.training.inputs import JobInputs, prepare_inputs
from fal_core.annotations.labels import get_class_ids
from fal_core.errors import InputError
from fal_core.task import ProgressCallback
from fal_models.model import Model

PROGRESS_INTERVAL_SECONDS = 1.0

log = logging.getLogger(__name__)


def train_model(
    fleet: Fleet,
    promote: bool = False,
    on_progress: ProgressCallback = lambda *_: None,
    image_size: int | None = None,
) -> ModelRow:
    """Create a training job, run it in this process, and return the new model's row.

    With `promote`, the model is released unless it fails the gate, whatever `gate.promote` says.
    `image_size`, in pixels, replaces that of the deployed detector. An interrupted run with the same labels
    and options is resumed. Raises `InputError` if another job is running or no frame is labeled.
    """
    if image_size is not None:  # an invalid size must not leave a failed job
        with fleet.store.read() as session:
            deployed = registry.get_deployed_model(session)
        fleet.load_model(deployed).with_image_size(image_size)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(fleet.acquire_lock("training"))
        except InputError as error:
            raise InputError(f"{error}; `fal status` shows its time left") from None
        with fleet.store.write() as session:
            job_queries.reset_running_jobs(session)  # they do not hold the lock, so they were killed
            job = jobs.request_training(session)
            job.state, job.last_label = "running", label_queries.get_latest_label_id(session, "train")
        return run_job(fleet, job.id, on_progress, promote, image_size)


def run_job(
    fleet: Fleet,
    job_id: int,
    on_progress: ProgressCallback = lambda *_: None,
    promote: bool = False,
    image_size: int | None = None,
) -> ModelRow:
    """Run or resume an existing job, and record its model or its error. See `train_model` for the options."""
    if notice := notices.find_short_run_notice(fleet.config.training):
        log.warning(notice)
    try:
        inputs, candidate = candidates.retry_after_frame_deletion(
            fleet, lambda: _train_candidate(fleet, job_id, on_progress, image_size)
        )
        row = candidates.retry_after_frame_deletion(
            fleet, lambda: _register_candidate(fleet, job_id, inputs, candidate, promote)
        )
    except BaseException as error:
        with fleet.store.write() as session:
            job = session.get_one(JobRow, job_id)
            job.state, job.error = "failed", str(error) or type(error).__name__
            if isinstance(error, KeyboardInterrupt):
                job.error = "it was interrupted; `fal train` resumes it"
        raise
    inputs.state_path.unlink(missing_ok=True)  # only now, so that an interruption in the gate loses no run
    return row


def _train_candidate(
    fleet: Fleet, job_id: int, on_progress: ProgressCallback, image_size: int | None
) -> tuple[JobInputs, Model]:
    inputs = prepare_inputs(fleet, job_id, image_size)
    parent = fleet.load_with_classes(inputs.parent_row, inputs.classes)
    parent = parent.with_acquisition(fleet.strategy.recipe)
    if image_size is not None:
        parent = parent.with_image_size(image_size)
    config, monitor = fleet.config.training, _JobMonitor(fleet, job_id, inputs.labels, on_progress)
    arguments = (inputs.steps, job_id, monitor.report_progress, config.max_seconds)
    if config.ray:
        candidate = ray_training.train_on_cluster(fleet, config.ray, parent, inputs.labels, *arguments)
    else:
        with fleet.files.prefetch_files([get_frame_key(frame_id) for frame_id in inputs.labels]) as read:
            examples = frame_labels.build_examples(fleet, inputs.labels, read)
            candidate = parent.train(examples, *arguments, inputs.state_path)
    monitor.check_deletions()
    return inputs, candidate


def _register_candidate(
    fleet: Fleet, job_id: int, inputs: JobInputs, candidate: Model, promote: bool
) -> ModelRow:
    with fleet.store.read() as session:
        deleted_ids = deletion_queries.get_deleted_ids(session)
    validation_labels = {
        frame_id: label for frame_id, label in inputs.validation_labels.items() if frame_id not in deleted_ids
    }
    known_ids = set(descriptions.get_known_classes(fleet, inputs.parent_row))
    return candidates.register_candidate(
        fleet,
        candidate,
        frame_labels.build_examples(fleet, validation_labels, fleet.files.read),
        "requested" if promote else fleet.config.gate.promote,
        job_id,
        labels=len(inputs.labels),
        provenance=f"trained from model {inputs.parent_row.id}",
        known_classes=sorted(
            known_ids.union(*(get_class_ids(entry.label) for entry in inputs.labels.values()))
        ),
        notes=[],
    )


class _JobMonitor:
    """Stores the progress of job `job_id`, and aborts its run when one of `frame_ids` is deleted."""

    def __init__(
        self, fleet: Fleet, job_id: int, frame_ids: Collection[str], on_progress: ProgressCallback
    ) -> None:
        self._fleet, self._job_id, self._frame_ids = fleet, job_id, frame_ids
        self._on_progress, self._estimator = on_progress, TimeEstimator()
        self._saved_at, self._deleted_count = -math.inf, 0

    def report_progress(self, step: int, steps: int) -> None:
        remaining_seconds = self._estimator.estimate_remaining_seconds(step, steps)
        if step == steps or time.monotonic() - self._saved_at > PROGRESS_INTERVAL_SECONDS:
            self._saved_at = time.monotonic()
            self.check_deletions()
            with self._fleet.store.write() as session:
                job = session.get_one(JobRow, self._job_id)
                job.step, job.steps, job.remaining_seconds = step, steps, remaining_seconds
        self._on_progress(step, steps)

    def check_deletions(self) -> None:
        """Raise `FileNotFoundError` for a deleted frame, since training reads cached copies of the files."""
        with self._fleet.store.read() as session:
            if (deleted_count := job_queries.count_deleted_frames(session)) == self._deleted_count:
                return
            deleted_ids = deletion_queries.get_deleted_ids(session).intersection(self._frame_ids)
        self._deleted_count = deleted_count
        if deleted_ids:
            raise FileNotFoundError(errno.ENOENT, "the frame was deleted", get_frame_key(deleted_ids.pop()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--job", type=int, required=True)
    args = parser.parse_args()
    fleet = Fleet(args.workdir, args.config)
    with fleet.acquire_lock("training", wait=True):  # a `fal train` may have taken over the job
        with fleet.store.read() as session:
            is_finished = session.get_one(JobRow, args.job).state in ("done", "failed")
        if not is_finished:
            run_job(fleet, args.job)


if __name__ == "__main__":
    main()
