"""Exports models for use outside the fleet."""

import dataclasses

from fal_cloud.fleet import Fleet
from fal_cloud.models import registry
from fal_cloud.store.blobs import get_model_key
from fal_cloud.store.queries.frames import FrameCriteria, list_newest_frames
from fal_core.errors import InputError
from fal_models.families.exporting import EXPORTERS, ExportFormat, export_checkpoint

RECENT_FRAME_COUNT = 1000


def export_model(fleet: Fleet, model_id: int, file_format: ExportFormat = "pt") -> bytes:
    """Return a model as a file that runs without fal, with the current names of its classes."""
    with fleet.store.read() as session:
        model = registry.get_model(session, model_id)
        frames = list_newest_frames(session, FrameCriteria(), None, RECENT_FRAME_COUNT)
        frame_sizes = [(frame.width, frame.height) for frame in frames]
    if model.task not in EXPORTERS:
        location = fleet.files.format_location(get_model_key(model.digest))
        raise InputError(
            f"the plugin task {model.task!r} has no exporter; the weights of model {model_id} are in the"
            f" safetensors file {location}"
        )

    from fal_models.model_file import deserialize_checkpoint  # imported late, since it loads torch

    checkpoint = deserialize_checkpoint(fleet.get_model_path(model).read_bytes())
    renamed = dataclasses.replace(checkpoint, classes=fleet.classes[: len(checkpoint.classes)])
    return export_checkpoint(renamed, file_format, frame_sizes)
