"""What a model is: its architecture, its image size and the classes that it knows. It imports no torch."""

import contextlib
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from fal_cloud.models import registry
from fal_cloud.store.queries import models as model_queries
from fal_cloud.store.schema import ModelRow
from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_models.families.names import get_architecture_name
from fal_models.model_file import read_metadata, read_model

if TYPE_CHECKING:
    from fal_cloud.fleet import Fleet

MAX_LISTED_CLASSES = 10


def infer_known_classes(checkpoint: Checkpoint) -> list[int]:
    """Return the ids of the classes that kept imported weights or that the training labels had boxes of.

    If `checkpoint` records too little to tell, every class counts as known.
    """
    if not checkpoint.knows_classes:
        return []
    kept_classes = checkpoint.architecture.get("import", {}).get("kept_classes")
    boxed_ids = {class_id for class_id, count in enumerate(checkpoint.box_counts) if count}
    if kept_classes is None and (checkpoint.pretrained or not boxed_ids):
        return list(range(len(checkpoint.classes)))
    kept_ids = {class_id for class_id, name in enumerate(checkpoint.classes) if name in (kept_classes or ())}
    return sorted(kept_ids | boxed_ids)


def get_known_classes(fleet: "Fleet", row: ModelRow) -> list[int]:
    """Return the ids of the classes that the model can predict. Only a migrated row needs its file."""
    if row.known_classes is None:
        return infer_known_classes(read_model(fleet.get_model_path(row), onnx_fields=())[0])
    return row.known_classes


def fill_missing_architectures(fleet: "Fleet") -> None:
    """Store the architecture and image size of the models from before schema 0007, if their file is readable.

    All those models of a fleet have the same values, so one file is read, once.
    """
    with fleet.store.read() as session:
        if (row := model_queries.find_model_without_image_size(session)) is None:
            return
    with contextlib.suppress(OSError, InputError):  # reports show null, and the next call tries again
        metadata = read_metadata(fleet.get_model_path(row))
        architecture = get_architecture_name(row.task, metadata["architecture"])
        with fleet.store.write(mark_used=False) as session:
            model_queries.set_missing_architectures(session, architecture, metadata["image_size"])


def describe_model(fleet: "Fleet", model_id: int | None = None) -> list[str]:
    """Return sentences on the architecture, image size, provenance, known classes and notes of a model.

    `model_id` defaults to the deployed model.
    """
    fill_missing_architectures(fleet)
    with fleet.store.read() as session:
        row = (
            registry.get_deployed_model(session)
            if model_id is None
            else registry.get_model(session, model_id)
        )
    details = [f"{row.architecture} at {row.image_size} pixels" if row.image_size else "", row.provenance]
    lines = [f"Model {row.id}: {', '.join(filter(None, details)) or 'its file is unreadable'}."]
    if row.known_classes is not None:
        known_names, unknown_names = split_classes(fleet.classes, row.known_classes)
        if not row.labels:
            lines.append(f"Classes that kept their weights: {format_class_names(known_names)}.")
        if unknown_names:
            lines.append(
                f"Classes that it cannot see until trained on them: {format_class_names(unknown_names)}."
            )
    return lines + row.notes


def split_classes(classes: Sequence[str], known_ids: Collection[int]) -> tuple[list[str], list[str]]:
    """Return the names in `classes` whose index is in `known_ids`, and the other names."""
    known_names = [name for class_id, name in enumerate(classes) if class_id in known_ids]
    return known_names, [name for name in classes if name not in known_names]


def format_class_names(names: Sequence[str]) -> str:
    """Return up to `MAX_LISTED_CLASSES` of `names`, and the count of the others."""
    omitted_count = len(names) - MAX_LISTED_CLASSES
    text = ", ".join(names[:MAX_LISTED_CLASSES]) or "none"
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
