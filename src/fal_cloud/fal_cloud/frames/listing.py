"""Filtering and paginating stored frames, and their representation in the HTTP API."""

import io
from typing import Annotated, Any

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from fal_cloud.errors import NotFoundError
from fal_cloud.store import Session
from fal_cloud.store.class_ranges import parse_class_ranges
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import frames as frame_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import FrameRow, FrameState, LabelRow, RobotRow
from fal_core.annotations.labels import deserialize_label, to_api_fields
from fal_core.errors import InputError
from fal_core.fleet.pool import Purpose

MAX_PAGE_SIZE = 500
THUMBNAIL_SIDE = 320
METADATA_FIELDS = (
    *("id", "robot", "round", "source", "stamp_ns", "taken_at", "width", "height"),
    *("purpose", "state", "priority", "reason"),
)

Timestamp = Annotated[float | None, Field(description="Unix seconds")]


class TimeRange(BaseModel):
    """The frames that `robot`, or any robot, took from `since` (inclusive) to `until` (exclusive)."""

    # A misspelled key would otherwise widen a deletion.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    robot: str | None = None
    since: Timestamp = None
    until: Timestamp = None


class FrameFilter(TimeRange):
    """A time range, optionally restricted to one state and one purpose."""

    state: FrameState | None = None
    purpose: Purpose | None = None

    def to_criteria(self, session: Session) -> frame_queries.FrameCriteria:
        """Return the query criteria, after checking that the robot exists and that the range is ordered."""
        if self.robot is not None and session.get(RobotRow, self.robot) is None:
            raise NotFoundError(f"the fleet has no robot named {self.robot}")
        if self.since is not None and self.until is not None and self.since > self.until:
            raise InputError(f"`until` ({self.until}) is before `since` ({self.since})")
        return frame_queries.FrameCriteria(self.robot, self.state, self.purpose, self.since, self.until)


class PageRequest(FrameFilter):
    """A filter with a pagination cursor and a page size."""

    after: str | None = Field(None, pattern=r"^\d+(\.\d+)?_\w+$", description="`next` of the previous page")
    limit: int = Field(60, ge=0, le=MAX_PAGE_SIZE)


def list_frames(session: Session, page: PageRequest) -> dict[str, Any]:
    """Return one page of `frames`, newest first, with the `total` match count and the `next` cursor."""
    criteria = page.to_criteria(session)
    cursor = _parse_cursor(page.after) if page.after else None
    total = frame_queries.count_frames(session, criteria)
    # Capping the limit at `total` ends the scan at the last match. The extra row detects a next page.
    rows = frame_queries.list_newest_frames(session, criteria, cursor, min(total, page.limit + 1))
    frames, class_names = rows[: page.limit], class_queries.list_class_names(session)
    versions = label_queries.iter_label_versions(session, [frame.id for frame in frames])
    labels = {label.frame: label for label in versions}
    return {
        "total": total,
        "frames": [describe_frame(frame, labels.get(frame.id), class_names) for frame in frames],
        "next": f"{frames[-1].taken_at!r}_{frames[-1].id}" if 0 < len(frames) < len(rows) else None,
    }


def _parse_cursor(cursor: str) -> tuple[float, str]:
    taken_at, _, frame_id = cursor.partition("_")
    return float(taken_at), frame_id


def describe_frame(frame: FrameRow, label: LabelRow | None, class_names: list[str]) -> dict[str, Any]:
    """Return the JSON object of `frame`. It includes the pre-label only if `label` is None."""
    has_prelabel = label is None and frame.prelabels is not None
    return {name: getattr(frame, name) for name in METADATA_FIELDS} | {
        "prelabel": to_api_fields(deserialize_label(frame.prelabels), class_names) if has_prelabel else None,
        "label": label and to_api_fields(deserialize_label(label.content), class_names),
        "covered_classes": label and _list_covered_classes(label, class_names),
        "version": label.id if label else 0,
        "author": label and label.author,
        "labeled_at": label and label.created_at,
    }


def _list_covered_classes(label: LabelRow, class_names: list[str]) -> list[str]:
    class_ids = parse_class_ranges(label.coverage)
    return class_names if class_ids is None else [class_names[class_id] for class_id in sorted(class_ids)]


def create_thumbnail(jpeg: bytes) -> bytes:
    """Downscale `jpeg` to fit `THUMBNAIL_SIDE` pixels. Nothing is cached, so a deletion leaves no copy."""
    output = io.BytesIO()
    with Image.open(io.BytesIO(jpeg)) as image:
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), reducing_gap=1.0)
        image.convert("RGB").save(output, "JPEG", quality=80)
    return output.getvalue()
