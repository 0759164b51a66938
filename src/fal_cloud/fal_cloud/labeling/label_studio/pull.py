"""Imports the annotations and skips of a project's tasks."""

import dataclasses

from fal_cloud.labeling.imports import Importer, ImportOptions, ImportResult
from fal_cloud.labeling.label_studio.client import TaskSummary, split_into_pages
from fal_cloud.labeling.label_studio.sync_state import SKIPPED, hash_label
from fal_cloud.labeling.label_studio.task_index import TaskIndex, TasksByFrame
from fal_core.config.files import validate_config
from fal_core.errors import InputError
from fal_data.formats import LabeledImage, UnlabeledImage
from fal_data.formats.base import ClassMap
from fal_data.formats.label_studio.annotations import Task, resolve_annotations

SOURCE = "Label Studio"


def pull_annotations(index: TaskIndex, tasks: TasksByFrame, class_ids: dict[str, int]) -> ImportResult:
    """Import the frames of `tasks` that changed since the last sync. `class_ids` is keyed by class name."""
    frame_states, class_names = index.state.frames, index.fleet.classes
    # The annotations were made before this sync added any new class to the project.
    covered_classes = frozenset(class_names[: index.state.class_count])
    importer = Importer(index.fleet, SOURCE, ImportOptions())
    for frame_ids in split_into_pages(frame_id for frame_id in tasks if frame_states[frame_id].is_unread):
        entries = {
            frame_id: _fetch_entry(index, frame_id, tasks[frame_id], ClassMap(class_names, class_ids))
            for frame_id in frame_ids
        }
        fingerprints = {
            frame_id: _compute_fingerprint(entry, tasks[frame_id]) for frame_id, entry in entries.items()
        }
        changed = [
            entry
            for frame_id, entry in entries.items()
            if fingerprints[frame_id] not in ("", frame_states[frame_id].pulled)
        ]
        importer.run(
            [
                (dataclasses.replace(entry, covered_classes=covered_classes), "train")
                for entry in changed
                if isinstance(entry, LabeledImage)
            ],
            [entry for entry in changed if isinstance(entry, UnlabeledImage)],
        )
        for frame_id, fingerprint in fingerprints.items():
            if (
                fingerprint != "held"
            ):  # a rejected frame stays unread, so each sync reports it until it is fixed
                frame_states[frame_id].pulled = fingerprint or frame_states[frame_id].pulled
                frame_states[frame_id].tasks = {task.id: task.updated_at for task in tasks[frame_id]}
        index.save_state()
    index.state.class_count = max(class_ids.values()) + 1
    index.save_state()
    return importer.result


def _fetch_entry(
    index: TaskIndex, frame_id: str, tasks: list[TaskSummary], class_map: ClassMap
) -> LabeledImage | UnlabeledImage:
    raw_annotations = [
        annotation
        for task in tasks
        if task.total_annotations
        for annotation in index.client.list_annotations(task.id)
    ]
    # The API counts skips, but does not list them.
    raw_annotations += [{"was_cancelled": True} for task in tasks if task.cancelled_annotations]
    name = f"task {tasks[0].id} ({frame_id})"
    try:
        task = validate_config(Task, {"annotations": raw_annotations}, "the task cannot be read")
        entry = resolve_annotations(name, task.annotations or [], index.fleet.label_kind, class_map)
        class_map.check_unknown_names("the task")
    except InputError as error:
        return UnlabeledImage(name, "held", str(error))
    return entry


def _compute_fingerprint(entry: LabeledImage | UnlabeledImage, tasks: list[TaskSummary]) -> str:
    """Return a string that changes only with a new label or skip, and is empty if there is neither."""
    if isinstance(entry, LabeledImage):
        return hash_label(entry.label)
    if entry.state == "skipped":
        return f"{SKIPPED} {sum(task.cancelled_annotations for task in tasks)}"
    return "held" if entry.state == "held" else ""
