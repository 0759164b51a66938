"""What a training job reads from the store, and the state file that belongs to it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.models import registry
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import jobs as job_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import JobRow, ModelRow
from fal_core.annotations.coverage import CoveredLabel
from fal_core.errors import InputError
from fal_models.model import compute_step_count


@dataclass(frozen=True)
class JobInputs:
    """One snapshot of the store. Labels are keyed by frame id, and `steps` is as in `Model.train`."""

    parent_row: ModelRow
    classes: list[str]
    labels: dict[str, CoveredLabel]
    validation_labels: dict[str, CoveredLabel]
    steps: int | None
    state_path: Path


def prepare_inputs(fleet: Fleet, job_id: int, image_size: int | None) -> JobInputs:
    """Return the inputs of job `job_id`, whose `last_label` is updated unless the job can resume.

    A job that resumes keeps the frames that it started with, so later labels count toward the next job.
    Otherwise it takes all labeled frames, and the states of earlier runs are removed.
    """
    with fleet.store.read() as session:
        parent_row, classes = registry.get_deployed_model(session), class_queries.list_class_names(session)
        all_labels = frame_labels.load_covered_labels(session, "train")
        validation_labels = frame_labels.load_covered_labels(session, "validation")
        latest_label_id = label_queries.get_latest_label_id(session, "train")
        job_label_id = session.get_one(JobRow, job_id).last_label
        job_frame_ids = job_queries.get_labeled_frame_ids(session, job_label_id)
    if not all_labels:
        fleet.remove_training_states()
        raise InputError("no frame is labeled for training")

    def build_inputs(labels: dict[str, CoveredLabel], last_label_id: int) -> JobInputs:
        steps = compute_step_count(fleet.config.training, fleet.task, len(labels))
        # The model's id, and not its digest, since calibration replaces the file of a deployed model.
        key = (parent_row.id, len(classes), image_size, steps, last_label_id, *labels)
        state_path = fleet.get_training_state_path(hashlib.sha256(repr(key).encode()).hexdigest())
        return JobInputs(parent_row, classes, labels, validation_labels, steps, state_path)

    job_labels = {frame_id: label for frame_id, label in all_labels.items() if frame_id in job_frame_ids}
    if (inputs := build_inputs(job_labels, job_label_id)).state_path.exists():
        return inputs
    fleet.remove_training_states()
    with fleet.store.write() as session:
        job = session.get_one(JobRow, job_id)
        job.last_label, job.step, job.steps, job.remaining_seconds = latest_label_id, 0, 0, None
    return build_inputs(all_labels, latest_label_id)
