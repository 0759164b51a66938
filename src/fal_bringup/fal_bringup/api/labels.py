"""Export of a fleet's frames for a labeling tool."""

from pathlib import Path
from typing import Any

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import exports
from fal_cloud.models.descriptions import split_classes
from fal_data.formats.base import ClassMap
from fal_data.formats.label_studio.config import build_interface


def export_labels(
    fleet: Fleet,
    path: Path,
    format_name: str | None = None,
    *,
    labeled: bool = False,
    limit: int | None = None,
    image_url: str | None = None,
) -> dict[str, Any]:
    """Write the queued frames, or the `labeled` ones, to `path`.

    Returns the result of `fal labels export --json`, whose options the parameters mirror.
    """
    format_name = exports.choose_format(fleet, path, format_name)
    frames = exports.export_frames(fleet, path, format_name, labeled, limit, image_url)
    result: dict[str, Any] = {"frames": len(frames), "format": format_name, "path": str(path)}
    if coverages := [frame.covered_class_ids for frame in frames if frame.covered_class_ids is not None]:
        _, uncovered_classes = split_classes(fleet.classes, frozenset.intersection(*set(coverages)))
        result |= {"partial": len(coverages), "uncovered_classes": uncovered_classes}
    if image_url is not None:
        result["images"] = str(exports.get_images_directory(path))
    if format_name == exports.LABEL_STUDIO:
        result["label_config"] = build_interface(fleet.label_kind, ClassMap(fleet.classes)).config
    return result
