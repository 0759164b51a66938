"""Converts a model's predictions to the frame scores that the stream stage caches."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from fal_core.annotations.labels import get_class_ids
from fal_core.fleet.stream import FrameScore
from fal_core.task import Prediction

if TYPE_CHECKING:
    from fal_models.model import Model


class Scorer:
    """Scores frames under one model, and keeps the per-camera state of temporal scores."""

    def __init__(self, model: "Model", model_id: int) -> None:
        self._model, self._model_id = model, model_id
        self._previous_uncertainty: dict[str, float] = {}  # by camera

    def score_frame(
        self, prediction: Prediction, favored_classes: Collection[str], camera: str
    ) -> FrameScore:
        """Score a new frame from `camera`. Each camera's frames must arrive in capture order."""
        uncertainty = prediction.uncertainty
        if self._model.uncertainty_score.temporal and self._model.knows_classes:
            previous = self._previous_uncertainty.get(camera, uncertainty)
            self._previous_uncertainty[camera] = uncertainty
            # The square root spreads small changes over the sketch's quantization levels.
            uncertainty = abs(uncertainty - previous) ** 0.5
        return self._create_frame_score(prediction, favored_classes, uncertainty)

    def rescore_frame(
        self, prediction: Prediction, favored_classes: Collection[str], old_score: FrameScore
    ) -> FrameScore:
        """Score a cached frame again. It has no preceding frame, so a temporal score keeps its value."""
        return self._create_frame_score(
            prediction,
            favored_classes,
            (old_score if self._model.uncertainty_score.temporal else prediction).uncertainty,
        )

    def _create_frame_score(
        self, prediction: Prediction, favored_classes: Collection[str], uncertainty: float
    ) -> FrameScore:
        model = self._model
        has_favored_class = bool(favored_classes) and any(
            model.classes[class_id] in favored_classes for class_id in get_class_ids(prediction.label)
        )
        return FrameScore(self._model_id, model.embedder, prediction.vectors, uncertainty, has_favored_class)
