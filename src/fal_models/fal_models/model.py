"""A task's learner, combined with the acquisition config that derives embeddings and uncertainties.

Importing this module does not import torch, which a CPU robot lacks.
"""

import dataclasses
import hashlib
import itertools
import json
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from fal_core import uncertainty
from fal_core.annotations import metrics
from fal_core.annotations.labels import LABEL_TYPES, Label, get_boxes
from fal_core.checkpoint import Checkpoint
from fal_core.config.acquisition import BUILTIN_EMBEDDINGS, AcquisitionConfig
from fal_core.config.schema import ScheduleConfig
from fal_core.embeddings import projection, quantization
from fal_core.errors import InputError
from fal_core.task import (
    TASKS,
    Example,
    Learner,
    Output,
    Prediction,
    ProgressCallback,
    TrainingRun,
    get_resizable_learner,
)
from fal_models import model_file
from fal_models.families.detector import Detector
from fal_models.inference import calibration, runtimes
from fal_models.inference.graph import Graph
from fal_models.inference.preprocessing import round_up_to_stride
from fal_models.state_dicts import add_key_prefix, compute_weights_digest, filter_by_prefix, strip_key_prefix
from fal_models.training.schedule import compute_step_limit

if TYPE_CHECKING:
    from torch import Tensor

    from fal_models.backbones.pretrained import Backbone

FOUNDATION_PREFIX = "foundation."
LOSS_HEAD_PREFIX = "loss."
LABEL_COUNT_KEY = "training.label_count"
IMAGE_SIZES = range(16, 4097)
EVALUATION_MIN_SCORE = 0.001
MAX_BATCH_PIXELS = 1_000_000
MAX_BATCH_FRAMES = 500
SIZE_SAMPLE_FRAMES = 25


class Model:
    """An immutable model. Images are (H, W, 3) BGR uint8 arrays, and all methods are thread-safe.

    `embedder` is the embedder version: two embeddings are comparable only if their versions are equal.
    """

    def __init__(
        self, checkpoint: Checkpoint, learner: Learner | None = None, foundation: "Backbone | None" = None
    ) -> None:
        """Pass `learner` or `foundation` to reuse one that is already built from the same weights."""
        self.task, self.classes = checkpoint.task, checkpoint.classes
        self.image_size, self.knows_classes = checkpoint.image_size, checkpoint.knows_classes
        self.acquisition = AcquisitionConfig(**checkpoint.recipe)
        self.uncertainty_score = uncertainty.SCORES[self.acquisition.score]
        self.checkpoint = checkpoint
        self._learner = learner or TASKS[self.task](checkpoint)
        self.label_kind = self._learner.label_kind
        self._foundation = foundation
        if checkpoint.foundation and not foundation:
            from fal_models.backbones.pretrained import Backbone

            self._foundation = Backbone.from_weights(
                checkpoint.foundation, strip_key_prefix(FOUNDATION_PREFIX, checkpoint.helpers)
            )
        self._loss_head = None
        if loss_head_weights := strip_key_prefix(LOSS_HEAD_PREFIX, checkpoint.helpers):
            from fal_models.training.loss_head import LossHead

            self._loss_head = LossHead.from_weights(loss_head_weights)
        # Gradients are uninformative until the model has been trained on a class.
        self._uses_gradient_embedding = self.acquisition.embedding == "badge" and self.knows_classes
        self.embedder = self._foundation.version if self._foundation else self._learner.embedder
        if self._uses_gradient_embedding:
            self.embedder = compute_weights_digest("gradients 1", checkpoint.weights)

    def with_acquisition(self, acquisition: AcquisitionConfig) -> "Model":
        """Return a model with the same weights that uses `acquisition`, which may download a backbone."""
        validate_acquisition(acquisition, self.task)
        if acquisition == self.acquisition:
            return self
        foundation = self._foundation if acquisition.embedding == self.acquisition.embedding else None
        if foundation is None and acquisition.embedding not in BUILTIN_EMBEDDINGS:
            from fal_models.backbones.pretrained import Backbone

            foundation = Backbone.from_pretrained(acquisition.embedding)
        helpers = {
            name: tensor
            for name, tensor in self.checkpoint.helpers.items()
            if not name.startswith(FOUNDATION_PREFIX)
        }
        if foundation:
            helpers |= add_key_prefix(FOUNDATION_PREFIX, foundation.state_dict())
        checkpoint = dataclasses.replace(
            self.checkpoint,
            recipe=dataclasses.asdict(acquisition),
            foundation=foundation.description if foundation else None,
            helpers=helpers,
        )
        return Model(checkpoint, self._learner, foundation)

    def with_classes(self, classes: list[str]) -> "Model":
        """Return a model with `classes`, which are this one's, possibly renamed, followed by any new ones."""
        checkpoint = dataclasses.replace(self.checkpoint, classes=classes)
        if not (added_count := len(classes) - len(self.classes)):
            return Model(checkpoint, self._learner, self._foundation)
        checkpoint = dataclasses.replace(
            checkpoint,
            weights=get_resizable_learner(self.task).resize_head(self.checkpoint, len(classes)),
            box_counts=checkpoint.box_counts and checkpoint.box_counts + [0] * added_count,
        )
        return Model(checkpoint, foundation=self._foundation)

    def with_image_size(self, image_size: int) -> "Model":
        """Return a detector that letterboxes frames to `image_size` pixels, rounded up to its stride."""
        if not isinstance(self._learner, Detector):
            raise InputError(f"only a detector can change its image size, and this is a {self.task} model")
        from fal_models.families.ultralytics.architecture import get_architecture

        _validate_image_size(image_size)
        checkpoint = dataclasses.replace(
            self.checkpoint,
            image_size=round_up_to_stride(image_size, self._learner.stride),
            architecture=get_architecture(self.checkpoint) | {"letterbox": True},
        )
        return Model(checkpoint, foundation=self._foundation)

    def calibrate(self, images: Sequence[np.ndarray]) -> "Model":
        """Return a detector that runs in int8 on x86 CPUs, if that preserves its results on `images`.

        With fewer than `calibration.MIN_FRAME_COUNT` images, or for another task, this returns `self`.
        """
        if not isinstance(self._learner, Detector) or len(images) < calibration.MIN_FRAME_COUNT:
            return self
        return Model(self.checkpoint, self._learner.calibrate(images), self._foundation)

    @property
    def runtime_name(self) -> str:
        """The library and precision that compute predictions now, such as "OpenVINO in int8"."""
        if isinstance(self._learner, Detector):
            return self._learner.runtime.name
        return "torch on CUDA" if runtimes.has_cuda() else "torch on the CPU"

    @property
    def lacks_loss_head(self) -> bool:
        """Whether the uncertainty score needs a loss head that has not been trained yet."""
        return self.uncertainty_score.needs == "loss head" and self._loss_head is None

    def predict(self, image: np.ndarray, min_score: float = 0.25) -> Prediction:
        """Return the label, embedding and uncertainty of `image`. Boxes below `min_score` are dropped."""
        return next(self.predict_all([image], min_score))

    def predict_all(self, images: Iterable[np.ndarray], min_score: float = 0.25) -> Iterator[Prediction]:
        """Yield a prediction for each of `images`, which are read lazily, one batch at a time."""
        dropout_passes = uncertainty.DROPOUT_PASSES if self.uncertainty_score.needs == "dropout" else 0
        for batch in _iter_batches(images):
            outputs = self._learner.predict(batch, min_score, dropout_passes)
            vectors = self._compute_embeddings(batch, outputs)
            for image, output, vector in zip(batch, outputs, vectors, strict=True):
                yield Prediction(
                    output.label,
                    quantization.quantize_vectors(vector),
                    self._compute_uncertainty(image, output),
                )

    def evaluate(self, examples: Sequence[Example]) -> metrics.MetricResult:
        """Compute the task's metric (mAP50, accuracy or mIoU) on `examples`, within their coverage."""
        batches = _iter_batches(example.read() for example in examples)
        predictions = (
            output.label
            for batch in batches
            for output in self._learner.predict(batch, EVALUATION_MIN_SCORE, 0)
        )
        ground_truth = [example.label for example in examples]
        coverages = [example.covered_class_ids for example in examples]
        return LABEL_TYPES[self.label_kind].compute_metric(predictions, ground_truth, self.classes, coverages)

    def train(
        self,
        examples: Sequence[Example],
        steps: int | None,
        seed: int,
        progress: ProgressCallback,
        max_seconds: float | None = None,
        state_path: Path | None = None,
    ) -> "Model":
        """Return a new model, trained from this one on `examples`.

        Args:
            steps: The length of the run. With None, it ends when the loss has converged.
            progress: Receives the completed steps and the current estimate of the total, which can change.
            max_seconds: Shortens the run so that it ends within this time.
            state_path: A file in which the run saves its state. A run from the same weights resumes from it,
                so delete it once the result is stored.
        """
        import torch

        from fal_models.training.loss_head import LossHeadTrainer

        if isinstance(self._learner, Detector) and not self._learner.uses_letterbox:
            # This model never enlarged a frame, so the smaller size is the scale that it was trained at.
            sample = examples[:: 1 + len(examples) // SIZE_SAMPLE_FRAMES]
            frame_side = statistics.median_high(max(example.read().shape[:2]) for example in sample)
            resized = self.with_image_size(max(IMAGE_SIZES[0], min(self.image_size, frame_side)))
            return resized.train(examples, steps, seed, progress, max_seconds, state_path)
        loss_head_trainer = LossHeadTrainer(seed) if self.uncertainty_score.needs == "loss head" else None
        trained_label_count = int(self.checkpoint.helpers.get(LABEL_COUNT_KEY, 0))
        step_limit = compute_step_limit(self._learner.reference_steps, len(examples), trained_label_count)
        completed_steps = 0

        def report_progress(step: int, total_steps: int) -> None:
            nonlocal completed_steps
            completed_steps = step
            progress(step, total_steps)

        run = TrainingRun(
            steps or step_limit,
            seed,
            stops_early=steps is None,
            max_seconds=max_seconds,
            state_path=state_path,
            state_key=compute_weights_digest(f"trainer 1 at {self.image_size}", self.checkpoint.weights),
            on_progress=report_progress,
            on_loss=loss_head_trainer,
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            weights = self._learner.train(examples, run)
        box_counts = count_boxes((example.label for example in examples), len(self.classes))
        helpers = add_key_prefix(
            LOSS_HEAD_PREFIX, loss_head_trainer.get_weights() if loss_head_trainer else {}
        )
        # A shortened run counts only in part, so that a default run after it is not shortened too.
        learned_fraction = min(1, completed_steps / step_limit) if steps or max_seconds else 1
        new_label_count = len(examples) - trained_label_count
        helpers[LABEL_COUNT_KEY] = torch.tensor(trained_label_count + int(learned_fraction * new_label_count))
        return self._replace_weights(weights, helpers, box_counts)

    def average_models(self, models: Iterable[tuple["Model", int]]) -> "Model":
        """Average the weights of `models`: pairs of a model trained from this one and its label count."""
        sums: dict[str, Tensor] = {}
        total_label_count = 0
        for model, label_count in models:
            total_label_count += label_count
            for name, tensor in model.checkpoint.weights.items():
                sums[name] = sums.get(name, 0) + label_count * tensor.double()
        dtypes = {name: tensor.dtype for name, tensor in self.checkpoint.weights.items()}
        return self._replace_weights(
            {name: (sums[name] / total_label_count).to(dtypes[name]) for name in sums}, {}, []
        )

    def to_bytes(self) -> bytes:
        """Return the contents of the model file, which `load_model` reads."""
        graph = self._learner.graph if isinstance(self._learner, Detector) else None
        return model_file.serialize_checkpoint(self.checkpoint, graph)

    def _replace_weights(
        self, weights: dict[str, "Tensor"], helpers: dict[str, "Tensor"], box_counts: list[int]
    ) -> "Model":
        helpers = helpers | filter_by_prefix(FOUNDATION_PREFIX, self.checkpoint.helpers)
        checkpoint = dataclasses.replace(
            self.checkpoint, weights=weights, helpers=helpers, knows_classes=True, box_counts=box_counts
        )
        return Model(checkpoint, foundation=self._foundation)

    def _compute_embeddings(self, images: list[np.ndarray], outputs: list[Output]) -> np.ndarray:
        if self._foundation:
            return projection.project_features(self._foundation.embed_images(images).cpu().numpy())
        if self._uses_gradient_embedding:
            return np.array(
                [
                    projection.compute_gradient_embedding(output.probabilities, output.hidden)
                    for output in outputs
                ]
            )
        if self.checkpoint.pretrained or self.knows_classes:
            return projection.project_features(np.array([output.features for output in outputs]))
        return projection.project_features(
            np.array([projection.compute_color_grid(image) for image in images])
        )

    def _compute_uncertainty(self, image: np.ndarray, output: Output) -> float:
        if self.acquisition.score == "random":  # a hash, so that rescoring a frame gives the same value
            return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:4], "big") / 2**32
        if not self.knows_classes or self.lacks_loss_head:
            return 1.0
        if self.uncertainty_score.needs == "loss head" and self._loss_head:
            return self._loss_head.predict_loss(output.features)
        if self.uncertainty_score.of_items is None:
            return output.uncertainty
        return uncertainty.aggregate_scores(
            self.uncertainty_score.of_items(output), self.acquisition.aggregate, self.label_kind
        )


def validate_acquisition(acquisition: AcquisitionConfig, task: str) -> None:
    """Raise `InputError` if a model of `task` does not support the score or aggregate of `acquisition`."""
    learner, score = TASKS[task], uncertainty.SCORES[acquisition.score]
    if score.needs == "dropout" and not learner.has_dropout:
        raise InputError(f"the score {acquisition.score!r} needs dropout, and a {task} model has none")
    if acquisition.aggregate and not LABEL_TYPES[learner.label_kind].supports_aggregate:
        raise InputError(
            f"aggregate {acquisition.aggregate!r} combines box or pixel scores, and {task} has neither"
        )


def count_boxes(labels: Iterable[Label], class_count: int) -> list[int]:
    """Return the number of boxes of each class in `labels`, for `Checkpoint.box_counts`."""
    counter = Counter(box.class_id for label in labels for box in get_boxes(label))
    return [counter[class_id] for class_id in range(class_count)]


def compute_step_count(config: ScheduleConfig, task: str, frame_count: int) -> int | None:
    """Return the `steps` argument of `Model.train` for `frame_count` frames."""
    return config.compute_step_count(frame_count, TASKS[task].batch_size)


def create_model(
    classes: list[str] | None, image_size: int | None, source: object = None, task: str = "detection"
) -> Model:
    """Create a fleet's initial model from `source` (the value of `--model`) or the task's default weights.

    `classes` may be None if the weights name their own. `image_size` is in pixels, or None for the default.
    """
    import torch

    if image_size is not None:
        _validate_image_size(image_size)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        checkpoint = TASKS[task].create_checkpoint(
            classes, image_size, None if source is None else str(source)
        )
    architecture = json.loads(json.dumps(checkpoint.architecture))  # the same types as after loading
    return Model(dataclasses.replace(checkpoint, task=task, architecture=architecture))


def load_model(data: bytes) -> Model:
    """Load a model from the contents of a model file."""
    checkpoint, graph = model_file.deserialize_model(data)
    return Model(checkpoint, _create_detector(checkpoint, graph) if graph else None)


def load_inference_model(path: Path) -> Model:
    """Load the model file at `path`, only to predict.

    A detector on the CPU is loaded without its weights and without torch, unless its acquisition config needs
    them. The file is not read again after this returns.
    """
    checkpoint, graph = model_file.read_model(path)
    acquisition = AcquisitionConfig(**checkpoint.recipe)
    needs_weights = acquisition.embedding != "features" or uncertainty.SCORES[acquisition.score].needs
    if graph is None or needs_weights or runtimes.has_cuda():
        return load_model(path.read_bytes())
    detector = _create_detector(checkpoint, graph)
    detector.discard_graph()
    return Model(checkpoint, detector)


def _create_detector(checkpoint: Checkpoint, graph: Graph) -> Detector:
    return cast(type[Detector], TASKS[checkpoint.task])(checkpoint, graph)


def _validate_image_size(image_size: int) -> None:
    if image_size not in IMAGE_SIZES:
        raise InputError(
            f"the image size must be from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]} pixels, not {image_size}"
        )


def _iter_batches(images: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    iterator = iter(images)
    for first in iterator:
        additional_count = min(MAX_BATCH_FRAMES, MAX_BATCH_PIXELS // (first.shape[0] * first.shape[1])) - 1
        yield [first, *itertools.islice(iterator, max(0, additional_count))]
