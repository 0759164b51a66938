"""Inference and the low-quality check for the stream stage, on a robot and in `fal pick`."""

from dataclasses import dataclass

from fal_core.config.schema import RobotSettings
from fal_core.images.frames import Frame, decode_file
from fal_core.images.quality import detect_quality_issue
from fal_core.task import Prediction
from fal_models.inference.scorer import Scorer
from fal_models.model import Model
from fal_robot.collection.cache import FrameCache, ScoredFrame


def find_skip_reason(frame: Frame, settings: RobotSettings) -> str:
    """Return "blank" or "blurred" if `settings` keep `frame` out of the cache, else an empty string."""
    return detect_quality_issue(frame.preview) if settings.skip_poor_frames else ""


@dataclass(frozen=True)
class StreamScorer:
    """Runs `model` under a robot's settings. `scorer` holds the state of temporal scores."""

    model: Model
    scorer: Scorer
    settings: RobotSettings

    def score_frame(
        self, frame: Frame, camera: str, stamp_ns: int, sequence: str
    ) -> tuple[ScoredFrame, Prediction]:
        """Run inference on `frame`. A temporal score compares it with the previous frame of `sequence`."""
        prediction = self.model.predict(frame.image, self.settings.min_score)
        score = self.scorer.score_frame(prediction, self.settings.favored_classes, sequence)
        return ScoredFrame(frame, score, camera, stamp_ns, self.model.acquisition.cache), prediction

    def rescore_frame(self, cache: FrameCache, frame_id: str) -> None:
        """Score a cached frame again from its JPEG, unless it has left `cache`."""
        if encoded := cache.read_frame(frame_id):
            prediction = self.model.predict(decode_file(encoded.jpeg).image, self.settings.min_score)
            favored = self.settings.favored_classes
            cache.rescore_frame(frame_id, lambda old: self.scorer.rescore_frame(prediction, favored, old))
