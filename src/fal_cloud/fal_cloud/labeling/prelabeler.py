"""Keeps the embeddings of stored frames and the queue's pre-labels current with the latest release."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.models import acquisition, registry
from fal_cloud.store.queries import embeddings as embedding_queries
from fal_cloud.store.queries import frames as frame_queries
from fal_cloud.store.schema import FrameRow, ModelRow
from fal_core.annotations.labels import serialize_label
from fal_core.images.frames import FrameError
from fal_core.task import Prediction

if TYPE_CHECKING:
    from fal_models.model import Model

BATCH_SIZE = 16
RESTORE_BATCH_SIZE = 2000

log = logging.getLogger(__name__)


class Prelabeler:
    """Runs the deployed model and the canary on outdated frames. It loads a model only when it is needed."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._models: dict[str, Model] = {}  # by file digest, since calibration replaces a model's file

    def process_backlog(self) -> None:
        """Process batches until no frame is outdated."""
        while self.process_batch():
            pass

    def process_batch(self) -> bool:
        """Process one batch, and return False if there was no work.

        Embeddings that need no inference come first, then the queue by priority, then the other frames, and
        last the canary's embeddings.
        """
        acquisition.apply_config(self._fleet)
        with self._fleet.store.read() as session:
            deployed, canary = registry.get_deployed_model(session), registry.find_distinct_canary(session)
            restorable_ids = embedding_queries.list_restorable_ids(
                session, deployed.embedder, RESTORE_BATCH_SIZE
            )
            frame_ids = frame_queries.list_ids_to_prelabel(session, deployed.id, BATCH_SIZE)
            frame_ids = frame_ids or embedding_queries.list_outdated_ids(
                session, deployed.embedder, BATCH_SIZE
            )
            row = deployed
            if canary and not (frame_ids or deployed.embedder_outdated):
                row = canary
                frame_ids = embedding_queries.list_outdated_ids(
                    session, row.embedder, BATCH_SIZE, is_alternate=True
                )
        digests = {model.digest for model in (deployed, canary) if model}
        self._models = {digest: model for digest, model in self._models.items() if digest in digests}
        if restorable_ids:
            with self._fleet.store.write() as session:
                embedding_queries.swap_embeddings(session, restorable_ids, deployed.embedder)
        elif row.embedder_outdated or (frame_ids and row.digest not in self._models):
            self._models[row.digest] = acquisition.load_and_update_embedder(self._fleet, row)
        elif frame_ids:
            self._process_frames(frame_ids, row, canary)
        else:
            return False
        return True

    def _process_frames(self, frame_ids: Sequence[str], row: ModelRow, canary: ModelRow | None) -> None:
        """Run the model of `row`, which is `canary` or the deployed one, and store its outputs."""
        model = self._models[row.digest]
        predictions = {frame_id: self._predict_frame(model, frame_id) for frame_id in frame_ids}
        with self._fleet.store.write() as session:
            for frame_id, prediction in predictions.items():
                if (frame := session.get(FrameRow, frame_id)) is None:
                    continue  # deleted during inference
                vectors = prediction.vectors if prediction else b""
                if row is canary:
                    if frame.embedder != row.embedder:  # equal after a promotion that `fal pick` has handled
                        frame.alternate_embedder, frame.alternate_vectors = row.embedder, vectors
                    continue
                if frame.embedder != row.embedder:
                    if not (canary and frame.alternate_embedder == canary.embedder):
                        frame.alternate_embedder, frame.alternate_vectors = (
                            frame.embedder or "",
                            frame.vectors,
                        )
                    frame.embedder, frame.vectors = row.embedder, vectors
                frame.model = row.id
                # Validation frames get no pre-label, since accepting one biases the score toward its model.
                if frame.purpose == "train":
                    frame.prelabels = (
                        serialize_label(prediction.label, with_scores=True)
                        if prediction and model.knows_classes
                        else None
                    )

    def _predict_frame(self, model: "Model", frame_id: str) -> Prediction | None:
        try:
            return model.predict(frame_labels.read_image(self._fleet, frame_id))
        except (FileNotFoundError, FrameError) as error:
            log.error("Frame %s cannot be read: %s", frame_id, error)
            return None
