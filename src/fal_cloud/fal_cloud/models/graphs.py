"""Calibrates a detector's ONNX graph on stored frames, and adds or calibrates that of a released model."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fal_cloud.fleet import Fleet
from fal_cloud.models import registry
from fal_cloud.store.blobs import get_frame_key, is_intact
from fal_cloud.store.queries import frames as frame_queries
from fal_cloud.store.schema import ModelRow
from fal_core.images.frames import decode_file
from fal_core.utils.processes import map_in_threads
from fal_models.inference import calibration
from fal_models.model_file import read_metadata

if TYPE_CHECKING:
    from fal_models.model import Model

log = logging.getLogger(__name__)


class JpegImages(Sequence[np.ndarray]):
    """Decodes each JPEG on access, since the decoded frames of a large camera would take gigabytes."""

    def __init__(self, jpegs: list[bytes]) -> None:
        self._jpegs = jpegs

    def __len__(self) -> int:
        return len(self._jpegs)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return JpegImages(self._jpegs[index])
        return decode_file(self._jpegs[index]).image


def sample_frames(frames: Iterable[tuple[str, str | None]], count: int) -> list[str]:
    """Return up to `count` ids of `frames`, which are (frame id, robot) pairs in time order.

    Robots get equal shares as far as they have frames, and each share is evenly spaced.
    """
    ids_by_robot = defaultdict(list)
    for frame_id, robot in frames:
        ids_by_robot[robot].append(frame_id)
    selected: list[str] = []
    for index, frame_ids in enumerate(sorted(ids_by_robot.values(), key=len)):
        share = min(len(frame_ids), (count - len(selected)) // (len(ids_by_robot) - index))
        selected += [frame_ids[(2 * step + 1) * len(frame_ids) // (2 * share)] for step in range(share)]
    return selected


def load_calibration_images(fleet: Fleet) -> Sequence[np.ndarray]:
    """Return a deterministic sample of the training frames, without those that are deleted or corrupt."""

    def read_jpeg(frame_id: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            if is_intact(key := get_frame_key(frame_id), jpeg := fleet.files.read(key)):
                return jpeg
        return None

    with fleet.store.read() as session:
        frame_ids = sample_frames(frame_queries.iter_training_frames(session), calibration.FRAME_COUNT)
    return JpegImages([jpeg for jpeg in map_in_threads(read_jpeg, frame_ids) if jpeg])


def calibrate_model(fleet: Fleet, model: "Model") -> "Model":
    """Return `model` calibrated on the fleet's training frames. Only a detector changes."""
    return model.calibrate(load_calibration_images(fleet)) if fleet.task == "detection" else model


def needs_calibration(metadata: dict[str, Any]) -> bool:
    """Return whether a model file with `metadata` holds a detector whose calibration has not been tried."""
    # Random weights predict no boxes on which int8 could be checked against float.
    is_random = not (metadata["pretrained"] or metadata["knows_classes"])
    return metadata["task"] == "detection" and not (metadata["calibration_frames"] or is_random)


class GraphUpdater:
    """Replaces the file of a deployed or canary detector that has no graph, or one that is not calibrated.

    The model keeps its id, and the release is repeated so that robots fetch the new file. The old file stays,
    since a download or `fal copy` may be reading it. Without `calibrate`, only a missing graph is added.
    """

    def __init__(self, fleet: Fleet, calibrate: bool = True) -> None:
        self._fleet, self._calibrate = fleet, calibrate
        self._final_digests: set[str] = set()
        self._frame_counts: dict[int, int] = {}  # by model id: the training frames at the last check

    def update_released_models(self) -> None:
        """Update the models of the latest release, if they need it. Several processes may call this."""
        if self._fleet.task != "detection":
            return
        with self._fleet.store.read() as session:
            release = registry.get_latest_release(session)
            rows = [session.get_one(ModelRow, key) for key in (release.model, release.canary) if key]
            if not (rows := [row for row in rows if row.digest not in self._final_digests]):
                return
            frame_count = frame_queries.count_frames(session, frame_queries.FrameCriteria(purpose="train"))
        for row in rows:
            if self._frame_counts.get(row.id) != frame_count:
                try:
                    self._update_model(row, frame_count)
                except OSError:
                    raise  # a retry may succeed
                except Exception as error:  # the model still runs as it is, on robots that can load it
                    self._final_digests.add(row.digest)
                    log.error("The graph of model %d cannot be updated: %s", row.id, error)
                self._frame_counts[row.id] = frame_count

    def _update_model(self, row: ModelRow, frame_count: int) -> None:
        metadata = read_metadata(self._fleet.get_model_path(row))
        should_calibrate = self._calibrate and needs_calibration(metadata)
        if metadata["has_graph"] and not should_calibrate:
            self._final_digests.add(row.digest)
            return
        has_frames = should_calibrate and frame_count >= calibration.MIN_FRAME_COUNT
        images = load_calibration_images(self._fleet) if has_frames else []
        if len(images) >= calibration.MIN_FRAME_COUNT:
            self._replace_file(row, self._fleet.load_model(row).calibrate(images))
        elif not metadata["has_graph"]:
            self._replace_file(row, self._fleet.load_model(row))

    def _replace_file(self, row: ModelRow, model: "Model") -> None:
        updated = self._fleet.save_model(model)  # durable before any row references it
        with self._fleet.store.write() as session:
            current = session.get_one(ModelRow, row.id)
            if current.digest == row.digest:  # otherwise another process has replaced the file
                current.digest, current.size = updated.digest, updated.size
                registry.reissue_release(session)
                log.info("Model %d has a new graph, which robots will fetch.", row.id)
