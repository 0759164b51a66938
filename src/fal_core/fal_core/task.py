"""The interface of a task, and the registry of tasks. Implementations import torch, so they load lazily."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol, cast

import numpy as np

from fal_core.annotations.labels import LABEL_TYPES, Label, LabelKind
from fal_core.errors import InputError
from fal_core.learner_validation import validate_learner
from fal_core.plugins import Registry

if TYPE_CHECKING:
    from torch import Tensor

    from fal_core.checkpoint import Checkpoint

RANDOM_SOURCE = "random"  # the value of `--model` that selects random weights

ProgressCallback = Callable[[int, int], None]  # receives the completed and the total number of steps
# Receives one step's features and losses, with a row per frame.
LossCallback = Callable[["Tensor", "Tensor"], None]


@dataclass(frozen=True)
class Example:
    """A labeled frame. `read` loads its BGR uint8 image on demand, so a dataset need not fit in memory."""

    read: Callable[[], np.ndarray]
    label: Label
    # The classes that `label` is complete for, or None for all. Objects of the others may be unlabeled.
    covered_class_ids: frozenset[int] | None = None


@dataclass(frozen=True)
class TrainingRun:
    """The options of one training run, which `fal_models.training.trainer.fit` implements."""

    steps: int
    seed: int = 0
    stops_early: bool = False  # whether the run may end before `steps`, once its loss has converged
    max_seconds: float | None = None
    state_path: Path | None = None  # where the run saves its state, and resumes from
    state_key: str = ""  # identifies the initial weights; a state with another key is ignored
    on_progress: ProgressCallback = lambda *_: None
    on_loss: LossCallback | None = None


@dataclass(frozen=True)
class Output:
    """A network's output for one frame. Its items are the boxes, the pixels, or the frame itself."""

    label: Label
    features: np.ndarray  # (width,): one vector for the whole frame
    uncertainty: float  # the task's default uncertainty, from 0 to 1
    probabilities: np.ndarray  # (items, classes): class probabilities; each row sums to 1
    hidden: np.ndarray  # (items, width): the input of the last layer
    sampled: np.ndarray | None = None  # (passes, items, classes): class probabilities with dropout enabled


@dataclass(frozen=True)
class Prediction:
    """A model's label for one frame, with its quantized embedding and its uncertainty from 0 to 1."""

    label: Label
    vectors: bytes
    uncertainty: float


class Learner(Protocol):
    """One task's network. Images are BGR uint8 arrays. All methods must be thread-safe."""

    label_kind: ClassVar[LabelKind]  # selects the task's label codecs and metric in `LABEL_TYPES`
    batch_size: ClassVar[int]  # the training batch size
    reference_steps: ClassVar[int]  # the step limit of a default run on 100 labels, from initial weights
    has_dropout: ClassVar[bool]
    embedder: str  # a version string that changes whenever the features of a frame would change

    def __init__(self, checkpoint: "Checkpoint") -> None: ...

    @staticmethod
    def create_checkpoint(
        classes: list[str] | None, image_size: int | None, source: str | None
    ) -> "Checkpoint":
        """Return a fleet's initial checkpoint. `source` is the value of `--model`."""

    def predict(self, images: Sequence[np.ndarray], min_score: float, dropout_passes: int) -> list[Output]:
        """Return one output per image, whose label omits boxes with a confidence under `min_score`.

        If `dropout_passes` is not 0, `Output.sampled` holds that many passes.
        """

    def train(self, examples: Sequence[Example], run: TrainingRun) -> dict[str, "Tensor"]:
        """Train on `examples` and return new weights, leaving this learner unchanged."""


class ResizableLearner(Learner, Protocol):
    """A `Learner` whose fleets can add classes."""

    @staticmethod
    def resize_head(checkpoint: "Checkpoint", class_count: int) -> dict[str, "Tensor"]:
        """Return the weights of `checkpoint` with outputs appended, for a total of `class_count` classes."""


TASKS: Registry[type[Learner]] = Registry(
    "task",
    "fal.tasks",
    {
        "detection": "fal_models.families.detector:Detector",
        "classification": "fal_models.families.classifier.classifier:Classifier",
        "segmentation": "fal_models.families.deeplabv3.segmenter:Segmenter",
    },
    validate_plugin=validate_learner,
)


def get_resizable_learner(task: str) -> type[ResizableLearner]:
    """Return the learner of `task`. Raise `InputError` if it cannot add classes."""
    learner = TASKS[task]
    if not hasattr(learner, "resize_head"):
        raise InputError(f"a {task} model cannot add classes: {learner.__name__} has no resize_head method")
    return cast(type[ResizableLearner], learner)


def choose_task(
    name: str | None, source: str | None, dataset_kind: LabelKind | None
) -> tuple[str, LabelKind]:
    """Return a task's name and label kind.

    Without a `name`, a `.pt` model in `source` implies detection. Otherwise the task follows `dataset_kind`,
    and defaults to detection.
    """
    if name is not None:
        return name, TASKS[name].label_kind
    kind: LabelKind = "boxes" if dataset_kind is None or (source or "").endswith(".pt") else dataset_kind
    return LABEL_TYPES[kind].default_task, kind
