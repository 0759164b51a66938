"""Trains on a Ray cluster. The model and the labeled frames are sent with the job."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fal_cloud.fleet import Fleet
from fal_cloud.store.blobs import get_frame_key
from fal_core.annotations.coverage import CoveredLabel
from fal_core.images.frames import FrameError, decode_file
from fal_core.task import Example, ProgressCallback
from fal_core.utils.processes import map_in_threads
from fal_models.model import Model, load_model
from fal_models.training import ray_cluster

SHARD_BYTES = 32 << 20


def train_on_cluster(
    fleet: Fleet,
    address: str,
    model: Model,
    labels: dict[str, CoveredLabel],
    steps: int | None,
    seed: int,
    progress: ProgressCallback,
    max_seconds: float | None,
) -> Model:
    """Return `model` trained on `labels`, keyed by frame id, by the cluster at `address`.

    See `Model.train` for the rest. Workers save no state, which the deletion of a frame could not reach.
    """
    with ray_cluster.connect_cluster(address) as cluster:
        shard_refs = [cluster.put_object(shard) for shard in _iter_shards(fleet, list(labels))]
        arguments = (model.to_bytes(), shard_refs, labels, steps, seed, max_seconds)
        (model_bytes,) = cluster.run(_train_on_worker, [arguments], lambda _, update: progress(*update))
    return load_model(model_bytes)


def _iter_shards(fleet: Fleet, frame_ids: list[str]) -> Iterator[dict[str, np.ndarray]]:
    """Yield JPEGs by frame id as uint8 arrays, which a worker reads from shared memory without a copy."""
    shard, size = {}, 0
    jpegs = map_in_threads(fleet.files.read, map(get_frame_key, frame_ids))
    for frame_id, jpeg in zip(frame_ids, jpegs, strict=True):
        shard[frame_id], size = np.frombuffer(jpeg, np.uint8), size + len(jpeg)
        if size >= SHARD_BYTES:
            yield shard
            shard, size = {}, 0
    yield shard


def _train_on_worker(
    report: Callable[[tuple[int, int]], None],
    model_bytes: bytes,
    shard_refs: list[object],
    labels: dict[str, CoveredLabel],
    steps: int | None,
    seed: int,
    max_seconds: float | None,
) -> bytes:
    shards = ray_cluster.get_objects(shard_refs)
    jpegs = {frame_id: jpeg for shard in shards for frame_id, jpeg in shard.items()}
    examples = [
        Example(partial(_decode_image, frame_id, jpegs[frame_id]), *covered_label)
        for frame_id, covered_label in labels.items()
    ]
    model = load_model(model_bytes).train(examples, steps, seed, lambda *update: report(update), max_seconds)
    return model.to_bytes()


def _decode_image(frame_id: str, jpeg: np.ndarray) -> np.ndarray:
    try:
        return decode_file(jpeg.tobytes()).image
    except FrameError as error:
        raise FrameError(f"frame {frame_id}: {error}") from None
