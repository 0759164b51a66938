"""Queries about training jobs and the labels that they train on."""

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from fal_cloud.store.schema import DeletedRow, FrameRow, JobRow, JobState, LabelRow


def find_latest_job(session: Session) -> JobRow | None:
    """Return the job with the highest id, in any state."""
    return session.scalar(select(JobRow).order_by(JobRow.id.desc()).limit(1))


def find_oldest_job(session: Session, *states: JobState) -> JobRow | None:
    """Return the job with the lowest id among those in one of `states`."""
    return session.scalar(select(JobRow).where(JobRow.state.in_(states)).order_by(JobRow.id).limit(1))


def reset_running_jobs(session: Session) -> None:
    """Return every running job to the state "waiting"."""
    session.execute(update(JobRow).filter_by(state="running").values(state="waiting"))


def count_new_training_labels(session: Session, after_label_id: int) -> int:
    """Count the label versions of training frames whose id is above `after_label_id`."""
    new_labels = select(func.count()).select_from(LabelRow).where(LabelRow.id > after_label_id)
    return session.execute(new_labels.join(FrameRow).filter_by(purpose="train")).scalar_one()


def count_deleted_frames(session: Session) -> int:
    return session.execute(select(func.count()).select_from(DeletedRow)).scalar_one()


def get_labeled_frame_ids(session: Session, last_label_id: int) -> set[str]:
    """Return the ids of the frames that had a label when the latest label id was `last_label_id`."""
    return set(session.scalars(select(LabelRow.frame).where(LabelRow.id <= last_label_id)))
