"""Imports a detector that was trained outside the fleet, as a candidate."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.models import candidates, descriptions, registry
from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.schema import ModelRow
from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_core.utils.files import to_storable_path
from fal_core.utils.names import normalize_name
from fal_models.model import FOUNDATION_PREFIX, Model, count_boxes, create_model
from fal_models.state_dicts import filter_by_prefix

PROVENANCE_DIGEST_LENGTH = 12  # hexadecimal digits of the file's SHA-256


@dataclass(frozen=True)
class ImportedModel:
    """The registered candidate, and how the file's classes map to the fleet's."""

    row: ModelRow
    kept_classes: list[str]  # the fleet's classes that kept their weights
    missing_classes: list[str]  # the fleet's classes that the file lacks
    dropped_classes: list[str]  # the file's classes that the fleet lacks


def import_model(
    fleet: Fleet, path: Path, image_size: int | None = None, promote: bool = False
) -> ImportedModel:
    """Register the ultralytics detector at `path` as a candidate, with the gate's verdict on it.

    `image_size` is in pixels, and defaults to the size that the file was trained at. The model is released
    only with `promote`, and only if it does not fail the gate. The cloud may be running.
    """
    if fleet.task != "detection":
        raise InputError(f"only a detection fleet can import a model, and this fleet's task is {fleet.task}")
    if not path.is_file():
        raise InputError(f"the model file {path} does not exist")
    return candidates.retry_after_frame_deletion(
        fleet, lambda: _import_and_register(fleet, path, image_size, promote)
    )


def _import_and_register(fleet: Fleet, path: Path, image_size: int | None, promote: bool) -> ImportedModel:
    with fleet.store.read() as session:
        classes = class_queries.list_class_names(session)
        class_ids = class_queries.get_class_ids_by_name(session)
        validation_set = frame_labels.load_examples(fleet, session, "validation")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:PROVENANCE_DIGEST_LENGTH]
    checkpoint, known_ids, dropped_classes = _read_checkpoint(path, image_size, classes, class_ids)
    model = _apply_fleet_settings(fleet, checkpoint)

    notes = list(checkpoint.architecture["import"]["notes"])
    if dropped_classes:
        names = descriptions.format_class_names(dropped_classes)
        notes.append(f"Classes of the file that are dropped, since the fleet lacks them: {names}.")
    if model.lacks_loss_head:
        notes.append(
            f"The score {model.acquisition.score!r} is learned in training, so this model gives every frame"
            " an uncertainty of 1. Models that are trained from it have the score."
        )
    row = candidates.register_candidate(
        fleet,
        model,
        validation_set,
        "requested" if promote else "manual",
        labels=0,
        provenance=f"imported from {to_storable_path(Path(path.name))} (SHA-256 {digest})",
        known_classes=known_ids,
        notes=notes,
    )
    return ImportedModel(row, *descriptions.split_classes(model.classes, known_ids), dropped_classes)


def _read_checkpoint(
    path: Path, image_size: int | None, classes: list[str], class_ids: dict[str, int]
) -> tuple[Checkpoint, list[int], list[str]]:
    """Return a checkpoint with `classes`, the ids of those that the file has, and the file's other classes.

    `class_ids` maps the current and former names of `classes` to their ids.
    """
    file_classes = create_model(None, image_size, path.absolute()).classes
    file_keys = set(map(normalize_name, file_classes))
    # A class's current name follows its former names in `class_ids`, so it takes precedence.
    matches = {class_id: name for name, class_id in class_ids.items() if normalize_name(name) in file_keys}
    if not matches:
        raise InputError(
            f"{path} has none of the fleet's classes ({descriptions.format_class_names(classes)}); its"
            f" classes are {descriptions.format_class_names(file_classes)}"
        )
    names_in_file = [matches.get(class_id, name) for class_id, name in enumerate(classes)]
    checkpoint = create_model(names_in_file, image_size, path.absolute()).checkpoint
    matched_keys = set(map(normalize_name, matches.values()))
    dropped_classes = [name for name in file_classes if normalize_name(name) not in matched_keys]
    return dataclasses.replace(checkpoint, classes=classes), sorted(matches), dropped_classes


def _apply_fleet_settings(fleet: Fleet, checkpoint: Checkpoint) -> Model:
    """Return a model with the fleet's acquisition settings, and the box counts of its training labels."""
    with fleet.store.read() as session:
        deployed_row = registry.get_deployed_model(session)
        labels = frame_labels.load_labels(session, "train").values()
    deployed = fleet.load_model(deployed_row).checkpoint  # its foundation model needs no second download
    checkpoint = dataclasses.replace(
        checkpoint,
        box_counts=count_boxes(labels, len(checkpoint.classes)),
        recipe=deployed.recipe,
        foundation=deployed.foundation,
        helpers=filter_by_prefix(FOUNDATION_PREFIX, deployed.helpers),
    )
    return Model(checkpoint).with_acquisition(fleet.strategy.recipe)
