"""Exporting the queue or the labeled frames for a labeling tool."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.labeling.frame_labels import read_label_row
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import frames as frame_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import FrameRow
from fal_core.annotations.labels import (
    Label,
    count_boxes,
    deserialize_label,
    fit_label_to_frame,
    serialize_label,
)
from fal_core.errors import InputError
from fal_data.formats import FORMATS, ExportedFrame, archives, get_formats
from fal_data.formats.base import ClassMap
from fal_data.formats.coverage_file import write_coverage_file
from fal_data.formats.label_studio.config import CONTROLS, build_interface
from fal_data.formats.label_studio.tasks import MAX_UPLOAD_BYTES, build_task, write_tasks

LABEL_STUDIO = "label-studio"
JSON_BYTES_PER_ITEM = 400  # estimated size of a Label Studio task without its image, and of each box


def choose_format(fleet: Fleet, path: Path, format_name: str | None) -> str:
    """Return `format_name` if the fleet's task supports it. If it is None, return the default for `path`."""
    supported = list(get_formats(fleet.label_kind))
    supported += [LABEL_STUDIO] if fleet.label_kind in CONTROLS else []
    format_name = format_name or (LABEL_STUDIO if path.suffix.lower() == ".json" else supported[0])
    if format_name not in supported:
        raise InputError(f"a {fleet.task} fleet exports as {' or '.join(supported)}, not as {format_name}")
    return format_name


def export_frames(
    fleet: Fleet,
    path: Path,
    format_name: str | None,
    labeled: bool,
    limit: int | None = None,
    image_url: str | None = None,
) -> list[ExportedFrame]:
    """Write up to `limit` frames by descending priority, and return them.

    Args:
        path: An empty or new directory, a new .zip file, or a new file of Label Studio tasks.
        format_name: A format of the fleet's task, or None for the default.
        labeled: Export the labeled frames with their labels, instead of the queue with its pre-labels.
        image_url: The base URL of the images, if Label Studio tasks are not to embed them.
    """
    format_name = choose_format(fleet, path, format_name)
    if image_url is not None and format_name != LABEL_STUDIO:
        raise InputError(f"--image-url is only for --format {LABEL_STUDIO}")
    is_zip = path.suffix.lower() == ".zip" and format_name != LABEL_STUDIO
    _check_output_path(path, is_directory=not is_zip and format_name != LABEL_STUDIO)
    if image_url is not None:
        _check_output_path(get_images_directory(path), is_directory=True)
    frames = _load_labeled_frames(fleet, limit) if labeled else _prepare_queued_frames(fleet, limit)
    if not frames:
        raise InputError("no frame is labeled yet" if labeled else "the queue is empty")
    if format_name == LABEL_STUDIO:
        _write_tasks(fleet, path, frames, image_url)
        return frames
    with _create_staging_path(path) as staging_path:
        dataset_directory = staging_path.with_name("content") if is_zip else staging_path
        FORMATS[format_name].write(dataset_directory, frames, fleet.classes)
        write_coverage_file(dataset_directory, frames, fleet.classes)
        if is_zip:
            archives.write_archive(dataset_directory, staging_path)
    return frames


def get_images_directory(tasks_file: Path) -> Path:
    """Return the directory for the images of `tasks_file` when the tasks refer to them by URL."""
    return tasks_file.with_name(f"{tasks_file.stem}-images")


def get_prelabel(frame: FrameRow) -> Label | None:
    """Return the pre-label, or None if it is missing or empty, so that an empty label is always a user's."""
    label = None if frame.prelabels is None else deserialize_label(frame.prelabels)
    return (fit_label_to_frame(label, frame.width, frame.height) or None) if label else None


def prepare_export(fleet: Fleet, frame: FrameRow, name: str) -> ExportedFrame:
    """Return `frame` with its pre-label, to be exported as `name`.

    The pre-label is recorded in `frame.exported`, so that an import recognizes an unedited copy of it even
    after another model is deployed.
    """
    label, previous_exports = get_prelabel(frame), frame.exported or []
    if label and (serialized := serialize_label(label)) not in previous_exports:
        frame.exported = [*previous_exports, serialized]
    return ExportedFrame(fleet.get_frame_file(frame.id), name, frame.width, frame.height, label)


def _prepare_queued_frames(fleet: Fleet, limit: int | None) -> list[ExportedFrame]:
    with fleet.store.write() as session:
        rows = frame_queries.list_frames_by_priority(session, state="queued", limit=limit)
        digits = max(4, len(str(len(rows))))  # tools sort file names lexicographically
        return [prepare_export(fleet, row, f"{rank:0{digits}}_{row.id}") for rank, row in enumerate(rows, 1)]


def _load_labeled_frames(fleet: Fleet, limit: int | None) -> list[ExportedFrame]:
    with fleet.store.read() as session:
        labels = {label.frame: label for label in label_queries.iter_current_labels(session)}
        class_count = class_queries.count_classes(session)
        frames = []
        for row in frame_queries.list_frames_by_priority(session, state="labeled", limit=limit):
            label, covered_ids = read_label_row(labels[row.id], class_count)
            file, split = fleet.get_frame_file(row.id), "train" if row.purpose == "train" else "val"
            frames.append(ExportedFrame(file, row.id, row.width, row.height, label, split, covered_ids))
        return frames


def _write_tasks(fleet: Fleet, file: Path, frames: list[ExportedFrame], image_url: str | None) -> None:
    if image_url is None:
        _check_upload_size(fleet, frames)
    else:
        image_url += "" if image_url.endswith(("/", "=")) else "/"
        with _create_staging_path(get_images_directory(file)) as staging_path:
            for frame in frames:
                frame.write_image(staging_path)
    interface = build_interface(fleet.label_kind, ClassMap(fleet.classes))
    tasks = (build_task(frame, _get_frame_id(frame), interface, image_url) for frame in frames)
    with _create_staging_path(file) as staging_path:
        write_tasks(staging_path, tasks)


def _check_upload_size(fleet: Fleet, frames: list[ExportedFrame]) -> None:
    with fleet.store.read() as session:
        jpeg_sizes = frame_queries.get_frame_sizes(session)
    total_bytes, class_list_bytes = 0, len(json.dumps(fleet.classes))
    for index, frame in enumerate(frames):
        base64_bytes = jpeg_sizes.get(_get_frame_id(frame), 0) * 4 // 3
        total_bytes += base64_bytes + JSON_BYTES_PER_ITEM * (1 + count_boxes(frame.label or []))
        total_bytes += class_list_bytes * (1 if frame.covered_class_ids is None else 2)
        if total_bytes > MAX_UPLOAD_BYTES:
            raise InputError(
                f"{len(frames)} frames with embedded images exceed Label Studio's upload limit of"
                f" {MAX_UPLOAD_BYTES >> 20} MiB; use --limit {index}, --image-url or `fal labels sync`"
            )


def _get_frame_id(frame: ExportedFrame) -> str:
    return frame.name.rpartition("_")[2]


def _check_output_path(path: Path, is_directory: bool) -> None:
    if path.exists() and not (is_directory and path.is_dir() and not any(path.iterdir())):
        state = "exists and is not an empty directory" if is_directory else "exists"
        raise InputError(f"{path} {state}; it may hold labels, so choose another path")


@contextlib.contextmanager
def _create_staging_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content is moved to `path` only if the block succeeds."""
    is_existing_directory = path.is_dir()
    parent = path if is_existing_directory else path.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".fal-") as temporary_directory:
        staging_path = Path(temporary_directory) / "draft"
        yield staging_path
        if is_existing_directory:
            for child in list(staging_path.iterdir()):
                child.rename(path / child.name)
        else:
            staging_path.rename(path)
