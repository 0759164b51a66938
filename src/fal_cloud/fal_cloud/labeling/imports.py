"""Importing labeled frames, from a user's dataset or from a labeling tool's export."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.frames.uploads import store_pixels
from fal_cloud.labeling import frame_labels
from fal_cloud.store import Session
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import deletions as deletion_queries
from fal_cloud.store.queries import frames as frame_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import FrameRow, LabelRow
from fal_core.annotations.coverage import CoveredLabel, attach_coverage, merge_labels
from fal_core.annotations.labels import MAX_BOXES, Label, count_boxes, deserialize_label, is_same_label
from fal_core.fleet.pool import Purpose
from fal_core.images.frames import Frame, FrameError
from fal_core.utils.files import to_storable_path
from fal_data.formats import Dataset, LabeledImage, UnlabeledImage, read_dataset
from fal_data.formats.base import ClassMap
from fal_data.formats.file_names import find_frame_ids

AUTHOR_PREFIX = "import: "
BATCH_SIZE = 500  # frames per transaction, which bounds how long a running cloud waits for the write lock
ROUNDING_TOLERANCE = 1.0  # in pixels, since some tools round coordinates to integers


@dataclass(frozen=True)
class ImportOptions:
    """What the user asserts about a dataset whose format cannot express it."""

    reviewed: bool = False  # a person reviewed every frame
    empty: bool = False  # frames without boxes contain no objects


@dataclass
class ImportResult:
    """The counts of an import, in frames except for `boxes`."""

    frames: Counter[str] = field(default_factory=Counter)  # frames that have the dataset's label, by purpose
    changed: int = 0  # of those, the frames that had another label or none
    boxes: int = 0
    empty: int = 0
    skipped: int = 0
    left_in_queue: int = 0
    unconfirmed: int = 0  # frames with no evidence of a person's review
    corrected_since: int = 0  # frames corrected in fal, whose label in the dataset is outdated
    not_extended: int = 0  # unchanged copies of an exported label, which keeps its narrower coverage
    held: list[str] = field(default_factory=list)  # the name of each rejected frame, with the reason


def read_fleet_dataset(fleet: Fleet, source: Path, images_directory: Path | None) -> Dataset:
    """Read the dataset at `source` with the fleet's class ids. Former class names are accepted."""
    with fleet.store.read() as session:
        class_names = class_queries.list_class_names(session)
        class_ids = class_queries.get_class_ids_by_name(session)
    return read_dataset(
        source, class_names, images_directory, fleet.label_kind, include_test=True, former_names=class_ids
    )


def add_frame(
    fleet: Fleet, frame: Frame, label: Label, source: str, purpose: Purpose, author: str
) -> Purpose:
    """Store a labeled frame and return its purpose. A stored frame keeps its own, so splits stay disjoint."""
    with fleet.store.write() as session:
        if (row := session.get(FrameRow, frame.id)) is None:
            session.add(row := _store_frame(fleet, frame, source, purpose))
        frame_labels.save_label(session, frame.id, label, author)
        return row.purpose


def _store_frame(fleet: Fleet, frame: Frame, source: str, purpose: Purpose) -> FrameRow:
    row = store_pixels(fleet, frame, source)
    row.purpose = purpose
    row.embedder = "" if purpose == "train" else None  # "" is outdated, so the pre-labeler embeds the frame
    return row


def _has_same_content(base: CoveredLabel, update: CoveredLabel) -> bool:
    """Return whether `base` has the content of `update` in the classes that `update` covers."""
    return is_same_label(merge_labels(base, update).label, base.label)


def _is_outdated_label(update: CoveredLabel, history: list[LabelRow]) -> bool:
    """Return whether `update` is a label that was corrected in fal. Tools export all labels each time."""
    indices = [index for index, row in enumerate(history) if not row.author.startswith(AUTHOR_PREFIX)]
    if not indices:
        return False
    versions = [frame_labels.read_label_row(row) for row in history]
    correction = update._replace(label=versions[indices[-1]].label)
    return (
        not _has_same_content(versions[-1], update)
        and _has_same_content(versions[-1], correction)  # a later import may have replaced the correction
        and any(_has_same_content(version, update) for version in versions[: indices[-1]])
    )


class Importer:
    """Imports one dataset, named `source`. Importing is idempotent, so an interrupted import can be rerun."""

    def __init__(self, fleet: Fleet, source: str, options: ImportOptions) -> None:
        self._fleet, self._author, self._options = fleet, AUTHOR_PREFIX + source, options
        self.result = ImportResult()
        self._new_rows: dict[str, FrameRow] = {}
        with fleet.store.read() as session:
            self._stored_ids = frame_queries.get_frame_ids(session)
            self._deleted_ids = deletion_queries.get_deleted_ids(session)
            class_names = class_queries.list_class_names(session)
            class_map = ClassMap(class_names, class_queries.get_class_ids_by_name(session))
        self._find_covered_ids = functools.cache(
            lambda names: class_map.find_ids(class_names if names is None else names)
        )

    def run(
        self,
        images: Iterable[tuple[LabeledImage, Purpose]],
        unlabeled: Iterable[UnlabeledImage] = (),
        on_image: Callable[[], None] = lambda: None,
    ) -> ImportResult:
        """Import the labels of `images` and the skips in `unlabeled`, and return the cumulative result.

        An image's purpose applies only if its frame is new. `on_image` is called once per labeled image.
        """
        entries: dict[str, list[LabeledImage | UnlabeledImage]] = defaultdict(list)
        for image, purpose in images:
            try:
                entries[self._resolve_frame_id(image, purpose)].append(image)
            except FrameError as error:
                self.result.held.append(str(error))
            on_image()
        for entry in unlabeled:
            if entry.state == "held":
                self.result.held.append(f"{entry.name}: {entry.reason}")
            if frame_id := self._find_stored_id(entry.name):
                entries[frame_id].append(entry)
        frame_ids = list(entries)
        for start in range(0, len(frame_ids), BATCH_SIZE):
            batch = {frame_id: entries[frame_id] for frame_id in frame_ids[start : start + BATCH_SIZE]}
            with self._fleet.store.write() as session:
                self._save_batch(session, batch)
        return self.result

    def _find_stored_id(self, file_name: str) -> str | None:
        return next(
            (frame_id for frame_id in find_frame_ids(file_name) if frame_id in self._stored_ids), None
        )

    def _resolve_frame_id(self, image: LabeledImage, purpose: Purpose) -> str:
        """Match by file name before content, since tools resize and re-encode. Store a new frame's JPEG."""
        if count_boxes(image.label) > MAX_BOXES:
            raise FrameError(f"{image.path}: the label is over the limit of {MAX_BOXES:,} boxes")
        if stored_id := self._find_stored_id(image.path.name):
            return stored_id
        self._check_not_deleted(image, find_frame_ids(image.path.name))
        if find_frame_ids(image.path.name) and not image.has_pixels:
            raise FrameError(f"{image.path.name}: the fleet has no such frame")
        frame, _ = image.read()
        self._check_not_deleted(image, [frame.id])
        if frame.id not in self._stored_ids and frame.id not in self._new_rows:
            self._new_rows[frame.id] = _store_frame(self._fleet, frame, to_storable_path(image.path), purpose)
        return frame.id

    def _check_not_deleted(self, image: LabeledImage, frame_ids: list[str]) -> None:
        if not self._deleted_ids.isdisjoint(frame_ids):
            raise FrameError(f"{image.path.name}: this frame was permanently deleted")

    def _save_batch(self, session: Session, batch: dict[str, list[LabeledImage | UnlabeledImage]]) -> None:
        rows = {row.id: row for row in frame_queries.iter_frames(session, batch)}
        histories = defaultdict(list)
        for version in label_queries.iter_label_versions(session, batch):
            histories[version.frame].append(version)
        for frame_id, entries in batch.items():
            images = [entry for entry in entries if isinstance(entry, LabeledImage)]
            if (row := rows.get(frame_id)) is None:
                if (row := self._new_rows.get(frame_id)) is not None:  # otherwise it was deleted concurrently
                    session.add(row)
                    session.flush()  # the label's foreign key needs the frame's row
                    self._apply_label(session, row, self._read_label(row, images[0], None), [])
                continue
            try:
                if (label := self._resolve_label(row, images, histories[frame_id])) is not None:
                    self._apply_label(session, row, label, histories[frame_id])
            except FrameError as error:
                self.result.held.append(str(error))
            if row.state != "labeled" and any(
                isinstance(entry, UnlabeledImage) and entry.state == "skipped" for entry in entries
            ):
                frame_labels.skip_frame(session, frame_id)
                self.result.skipped += 1
            self.result.left_in_queue += row.state == "queued"

    def _read_label(self, row: FrameRow, image: LabeledImage, current: CoveredLabel | None) -> CoveredLabel:
        class_ids = self._find_covered_ids(image.covered_classes)
        current_ids = current.covered_class_ids if current else None
        if not image.has_class_list and current_ids is not None and class_ids <= current_ids:
            class_ids = current_ids  # a correction, which may have removed the file's last box of a class
        return attach_coverage(image.scale_label(row.width, row.height), class_ids)

    def _resolve_label(
        self, row: FrameRow, images: list[LabeledImage], history: list[LabelRow]
    ) -> CoveredLabel | None:
        """Return the label that a person gave a stored frame, or None if the dataset shows no such label."""
        # An image without a label file carries no information, so it never replaces an existing label.
        images = [image for image in images if image.has_label or (self._options.reviewed and not history)]
        current = frame_labels.read_label_row(history[-1]) if history else None
        labels = [self._read_label(row, image, current) for image in images]
        confirmed = [
            label
            for image, label in zip(images, labels, strict=True)
            if self._is_confirmed(row, image, label.label)
        ]
        if current and labels and all(is_same_label(label.label, current.label) for label in labels):
            return self._resolve_unchanged_label(row, images[0], labels[0], current, bool(confirmed))
        if not confirmed:
            self.result.unconfirmed += bool(labels)
            return None
        if not all(is_same_label(confirmed[0].label, other.label) for other in confirmed[1:]):
            raise FrameError(
                f"{images[0].path.name}: the dataset has it more than once, with different labels"
            )
        if _is_outdated_label(confirmed[0], history):
            self.result.corrected_since += 1
            return None
        return confirmed[0]

    def _resolve_unchanged_label(
        self,
        row: FrameRow,
        image: LabeledImage,
        label: CoveredLabel,
        current: CoveredLabel,
        is_confirmed: bool,
    ) -> CoveredLabel:
        """Return `label` if it may extend the coverage of `current`, which has the same content."""
        merged_ids = merge_labels(current, label).covered_class_ids
        if merged_ids == current.covered_class_ids:
            return current
        # An export names all classes, and a tool that passes it on drops the record of its coverage.
        is_exported_copy = merged_ids == label.covered_class_ids and row.id in find_frame_ids(image.path.name)
        if self._options.reviewed or (is_confirmed and not is_exported_copy):
            return label
        self.result.not_extended += 1
        return current

    def _is_confirmed(self, row: FrameRow, image: LabeledImage, label: Label) -> bool:
        """Return whether `label` is a person's work, as opposed to an unreviewed pre-label."""
        if image.reviewed or self._options.reviewed:
            return True
        if not image.label:
            return self._options.empty
        prelabels = map(deserialize_label, row.exported or [])
        return not image.by_model and not any(
            is_same_label(label, prelabel, ROUNDING_TOLERANCE) for prelabel in prelabels
        )

    def _apply_label(
        self, session: Session, row: FrameRow, update: CoveredLabel, history: list[LabelRow]
    ) -> None:
        """Store `update`, together with the frame's current label in the classes that it does not cover."""
        merged, is_changed = update, True
        if history:
            merged = merge_labels(current := frame_labels.read_label_row(history[-1]), update)
            is_changed = merged.covered_class_ids != current.covered_class_ids or not is_same_label(
                merged.label, current.label
            )
        if count_boxes(merged.label) > MAX_BOXES:
            raise FrameError(f"frame {row.id}: the merged label is over the limit of {MAX_BOXES:,} boxes")
        if is_changed or row.state != "labeled":
            session.add(frame_labels.create_label_row(row, merged, self._author))
            self.result.changed += 1
        self.result.frames[row.purpose] += 1
        self.result.boxes += count_boxes(update.label)
        self.result.empty += not merged.label
