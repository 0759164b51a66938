"""What all of an experiment's policies share: frames, the initial model, training and evaluation."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fal_core.annotations.labels import Label, count_boxes
from fal_core.images.frames import Frame
from fal_core.task import RANDOM_SOURCE, Example, Prediction
from fal_models.model import Model, compute_step_count, create_model
from fal_offline.compare.corpus import SCENE, Corpus, Sample
from fal_offline.compare.experiment import Experiment
from fal_offline.compare.partitioning import Partition, partition_corpus
from fal_sim import scene

MAX_SMALL_CNN_SIDE = 64  # pixels
STOP_NOISE = 2.0  # gray levels
STOP_FLICKER = 0.01  # relative change in brightness


@dataclass(frozen=True)
class FrameSummary:
    """The attributes of a frame that the stream stage reads."""

    id: str
    thumbnail: bytes
    size: int

    @classmethod
    def from_number(cls, number: int) -> "FrameSummary":
        """Return a summary that has only an id, without reading the frame."""
        return cls(format_frame_id(number), b"", 0)


def format_frame_id(frame: int) -> str:
    """Return the frame id for the frame number `frame`. `int(frame_id, 16)` is the inverse."""
    return f"{frame:024x}"


class ExperimentContext:
    """Reads, trains on and evaluates the frames of `corpus`, which are identified by number."""

    def __init__(self, corpus: Corpus, experiment: Experiment) -> None:
        self.corpus, self.experiment = corpus, experiment.model_copy(update={"task": corpus.task})
        source, image_size = experiment.model, experiment.image_size
        if corpus.fingerprint == SCENE and corpus.task == "detection":  # as in `fal demo`
            source, image_size = source or RANDOM_SOURCE, image_size or scene.WIDTH
        if source is None and corpus.task == "classification":
            source = "small-cnn" if max(self.read_frame(0).image.shape) <= MAX_SMALL_CNN_SIDE else None
        self.base_model = create_model(corpus.classes, image_size, source, corpus.task)
        self.get_partition = functools.lru_cache(1)(self._build_partition)
        self.get_frame_summary = functools.lru_cache(200_000)(self._summarize_frame)
        self.get_frame_size = functools.cache(lambda frame: self.read_frame(frame).size)
        self._get_label = functools.cache(self._read_label)
        self.get_initial_model = functools.lru_cache(1)(self._train_initial_model)

    def read_frame(self, number: int) -> Frame:
        """Return a training frame. A `number` past the corpus is a noisy copy, as seen during a stop."""
        frame = self._get_sample(number).read()[0]
        if number < len(self.corpus.train):
            return frame
        rng = np.random.default_rng(number)
        noise = STOP_NOISE * rng.standard_normal(frame.image.shape, np.float32)
        scaled = frame.image * np.float32(rng.uniform(1 - STOP_FLICKER, 1 + STOP_FLICKER))
        return Frame(np.rint(scaled + noise).clip(0, 255).astype(np.uint8))

    def count_boxes(self, frames: Iterable[int]) -> int:
        return sum(count_boxes(self._get_label(frame)) for frame in frames)

    def build_examples(self, frames: Iterable[int]) -> list[Example]:
        return [
            Example(functools.partial(self._read_image, frame), self._get_label(frame))
            for frame in sorted(frames)
        ]

    def predict_frames(self, model: Model, frames: Sequence[int]) -> dict[int, Prediction]:
        """Return predictions by frame number, without their labels, since masks would exhaust memory."""
        predictions = model.predict_all(map(self._read_image, frames))
        return {
            frame: replace(prediction, label=[])
            for frame, prediction in zip(frames, predictions, strict=True)
        }

    def train_model(self, base_model: Model, frames: Sequence[int], budget_spent: int, seed: int) -> Model:
        """Train from `base_model`. A fixed length follows `budget_spent`, which is equal for all policies."""
        if not frames:
            return base_model
        schedule = self.experiment.training
        steps = compute_step_count(schedule, self.corpus.task, budget_spent)
        return base_model.train(
            self.build_examples(frames), steps, seed, lambda *_: None, schedule.max_seconds
        )

    def evaluate_model(self, model: Model) -> float:
        """Return the task's metric on the test split."""
        return model.evaluate(self._test_examples).overall

    @functools.cached_property
    def _test_examples(self) -> list[Example]:
        return [
            Example(functools.partial(_read_sample_image, sample), sample.read()[1])
            for sample in self.corpus.test
        ]

    def _build_partition(self, seed: int) -> Partition:
        return partition_corpus(self.corpus, self.experiment, seed)

    def _train_initial_model(self, seed: int) -> tuple[Model, float]:
        """Return the model trained on the seed's initial labels, and its metric."""
        initial_frames = self.get_partition(seed).initial_frames
        model = self.train_model(self.base_model, initial_frames, len(initial_frames), seed)
        return model, self.evaluate_model(model)

    def _get_sample(self, frame: int) -> Sample:
        return self.corpus.train[frame % len(self.corpus.train)]

    def _read_image(self, frame: int) -> np.ndarray:
        return self.read_frame(frame).image

    def _read_label(self, frame: int) -> Label:
        return self._get_sample(frame).read()[1]

    def _summarize_frame(self, number: int) -> FrameSummary:
        frame = self.read_frame(number)
        return FrameSummary(format_frame_id(number), frame.thumbnail, frame.size)


def _read_sample_image(sample: Sample) -> np.ndarray:
    return sample.read()[0].image
