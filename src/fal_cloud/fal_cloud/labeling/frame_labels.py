"""Saving the labels of frames, and loading them as training examples."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from fal_cloud.errors import ConflictError, NotFoundError
from fal_cloud.fleet import Fleet
from fal_cloud.store import Session
from fal_cloud.store.class_ranges import format_class_ranges, parse_class_ranges
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import FrameRow, LabelRow
from fal_core.annotations.coverage import CoveredLabel, attach_coverage
from fal_core.annotations.labels import Label, deserialize_label, fit_label_to_frame, serialize_label
from fal_core.errors import InputError
from fal_core.fleet.pool import Purpose
from fal_core.images.frames import FrameError, decode_file
from fal_core.task import Example


def get_frame(session: Session, frame_id: str) -> FrameRow:
    """Return the frame's row, or raise `NotFoundError`."""
    if (frame := session.get(FrameRow, frame_id)) is None:
        raise NotFoundError(f"there is no frame {frame_id}")
    return frame


def create_label_row(frame: FrameRow, covered_label: CoveredLabel, author: str) -> LabelRow:
    """Mark `frame` as labeled, and return a row of the label, fitted to the frame, for the caller to add."""
    frame.state = "labeled"
    content = serialize_label(fit_label_to_frame(covered_label.label, frame.width, frame.height))
    coverage = format_class_ranges(covered_label.covered_class_ids)
    return LabelRow(frame=frame.id, content=content, coverage=coverage, author=author, created_at=time.time())


def read_label_row(row: LabelRow, class_count: int | None = None) -> CoveredLabel:
    """Return the label in `row`. If it covers all of `class_count` classes, its coverage is None."""
    class_ids = parse_class_ranges(row.coverage)
    is_complete = class_ids is not None and len(class_ids) == class_count
    return CoveredLabel(deserialize_label(row.content), None if is_complete else class_ids)


def save_label(
    session: Session,
    frame_id: str,
    label: Label,
    author: str,
    replaces: int | None = None,
    covered_class_ids: Iterable[int] | None = None,
) -> int:
    """Make `label` the frame's current label, and return its version. An empty list means no objects.

    If `replaces` is given (0 for an unlabeled frame) and the frame has a different label of another version,
    `ConflictError` is raised. `covered_class_ids` defaults to all the classes that the fleet has now.
    """
    if covered_class_ids is None:
        covered_class_ids = range(class_queries.count_classes(session))
    row = create_label_row(get_frame(session, frame_id), attach_coverage(label, covered_class_ids), author)
    if (current := label_queries.find_current_label(session, frame_id)) is not None:
        if (current.content, current.coverage) == (row.content, row.coverage):
            return current.id
        if replaces not in (None, current.id):
            raise ConflictError(f"{current.author} has already labeled this frame")
    session.add(row)
    session.flush()
    return row.id


def skip_frame(session: Session, frame_id: str) -> None:
    """Remove an unlabeled frame from the queue."""
    frame = get_frame(session, frame_id)
    if frame.state == "labeled":
        raise InputError(f"frame {frame_id} is labeled, and skipping it would discard that label")
    frame.state = "skipped"


def load_labels(session: Session, purpose: Purpose) -> dict[str, Label]:
    """Return the current labels of the frames with `purpose`, keyed and ordered by frame id."""
    rows = label_queries.iter_current_labels(session, purpose)
    return {row.frame: deserialize_label(row.content) for row in rows}


def load_covered_labels(session: Session, purpose: Purpose) -> dict[str, CoveredLabel]:
    """Return the current labels of the frames with `purpose`, keyed and ordered by frame id."""
    class_count = class_queries.count_classes(session)
    rows = label_queries.iter_current_labels(session, purpose)
    return {row.frame: read_label_row(row, class_count) for row in rows}


def load_examples(fleet: Fleet, session: Session, purpose: Purpose) -> list[Example]:
    """Return the labeled frames with `purpose` in frame id order. Images are read on demand."""
    return build_examples(fleet, load_covered_labels(session, purpose), fleet.files.read)


def build_examples(
    fleet: Fleet, labels: Mapping[str, CoveredLabel], read: Callable[[str], bytes]
) -> list[Example]:
    """Return an example for each frame id in `labels`. `read` returns the content of a blob key."""
    return [
        Example(functools.partial(read_image, fleet, frame_id, read), *covered_label)
        for frame_id, covered_label in labels.items()
    ]


def read_image(fleet: Fleet, frame_id: str, read: Callable[[str], bytes] | None = None) -> np.ndarray:
    """Decode a stored frame to uint8 of shape (height, width, 3). `read` replaces the blob store's reader."""
    file = fleet.get_frame_file(frame_id)
    try:
        return decode_file(read(file.name) if read else file.read_bytes()).image
    except FrameError as error:
        raise FrameError(f"{file}: {error}") from None
