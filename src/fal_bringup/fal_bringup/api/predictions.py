"""Predictions on recorded frames, as a robot would publish them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from fal_cloud.fleet import Fleet
from fal_cloud.models import registry
from fal_core.annotations.labels import to_api_fields
from fal_core.utils.files import to_storable_path
from fal_data.sources import Source, TimestampedFrame
from fal_data.sources.base import NoCameraError
from fal_models.model import Model, load_inference_model


def load_fleet_model(
    fleet: Fleet, model_id: int | None = None, image_size: int | None = None
) -> tuple[int, Model]:
    """Load model `model_id`, by default the deployed model, as a robot does. Return its id and the model.

    `image_size` overrides a detector's own, in memory only.
    """
    with fleet.store.read() as session:
        row = (
            registry.get_deployed_model(session)
            if model_id is None
            else registry.get_model(session, model_id)
        )
    if image_size is not None:
        return row.id, fleet.load_model(row).with_image_size(image_size)
    return row.id, load_inference_model(fleet.get_model_path(row))


def predict_frames(
    model: Model, sources: Sequence[Source], min_score: float = 0.25
) -> Iterator[dict[str, Any]]:
    """Lazily yield an item of `frames` in `fal predict --json` for each decodable frame of `sources`.

    Afterward, `list_unreadable_frames` returns the other frames. Raises InputError if no frame is decodable.
    """
    for origin, timestamped in _iter_frames(sources):
        image = timestamped.frame.image
        prediction = model.predict(image, min_score)
        yield {
            **origin,
            "width": image.shape[1],
            "height": image.shape[0],
            "uncertainty": prediction.uncertainty,
            "boxes": [],
            **to_api_fields(prediction.label, model.classes),
        }


def list_unreadable_frames(sources: Sequence[Source]) -> list[dict[str, Any]]:
    """Return `unreadable` in `fal predict --json`: the frames that the last pass over `sources` dropped."""
    return [
        {"source": to_storable_path(source.path), "location": location, "reason": reason, "count": count}
        for source in sources
        for (location, reason), count in source.drop_counts.items()
    ]


def _iter_frames(sources: Sequence[Source]) -> Iterator[tuple[dict[str, Any], TimestampedFrame]]:
    """Yield each frame with its origin. A source without a decodable frame does not stop the others."""
    errors = []
    for source in sources:
        frame_counts: Counter[str] = Counter()  # by camera
        try:
            for timestamped in source.iter_frames():
                camera = timestamped.camera
                if source.is_timed:
                    path, index = to_storable_path(source.path), frame_counts[camera]
                    frame_counts[camera] += 1
                    origin = {
                        "source": path,
                        "camera": camera,
                        "index": index,
                        "time_ns": timestamped.time_ns,
                    }
                else:
                    origin = {"source": camera, "camera": None, "index": None, "time_ns": None}
                yield origin, timestamped
        except NoCameraError as error:
            errors.append(error)
            if not source.drop_counts:
                source.read_warnings.append(str(error))
    if errors and len(errors) == len(sources):
        raise errors[0]
