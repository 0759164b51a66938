"""Stream scores: the acquisition value of a frame on its own, from 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fal_core.annotations.labels import LABEL_TYPES, LabelKind
from fal_core.config.acquisition import Aggregate
from fal_core.plugins import Registry
from fal_core.task import Output

DROPOUT_PASSES = 10


@dataclass(frozen=True)
class Score:
    """A stream score. `of_items` maps an output to an (items,) array of values from 0 to 1.

    Without `of_items`, the model supplies one value per frame. `needs` names what the model must have.
    """

    of_items: Callable[[Output], np.ndarray] | None = None
    needs: Literal["dropout", "loss head"] | None = None
    temporal: bool = False  # use the change since the camera's previous frame instead of the value


def compute_entropy(probabilities: np.ndarray) -> np.ndarray:
    """Return the entropy over the last axis of (..., classes) `probabilities`, normalized to [0, 1]."""
    nats = -(probabilities * np.log(np.maximum(probabilities, 1e-30))).sum(axis=-1)
    return nats / np.log(max(2, probabilities.shape[-1]))


def compute_least_confidence(probabilities: np.ndarray) -> np.ndarray:
    """Return 1 minus the largest of (..., classes) `probabilities`, normalized to [0, 1]."""
    return (1 - probabilities.max(axis=-1)) / (1 - 1 / max(2, probabilities.shape[-1]))


def compute_margin(probabilities: np.ndarray) -> np.ndarray:
    """Return 1 minus the difference of the two largest of (..., classes) `probabilities` (BvSB)."""
    top_two = np.sort(probabilities, axis=-1)[..., -2:]
    return 1 - top_two[..., -1] + top_two[..., :-1].sum(axis=-1)


def _compute_dropout_entropy(output: Output) -> np.ndarray:
    assert output.sampled is not None
    return compute_entropy(output.sampled.mean(axis=0))


def _compute_bald(output: Output) -> np.ndarray:
    """Return the mutual information: the entropy that is due to disagreement between dropout passes."""
    assert output.sampled is not None
    return _compute_dropout_entropy(output) - compute_entropy(output.sampled).mean(axis=0)


def aggregate_scores(values: np.ndarray, aggregate: Aggregate | None, label_kind: LabelKind) -> float:
    """Reduce the (items,) `values` of a frame to one score from 0 to 1. `aggregate` defaults to the mean."""
    if len(values) == 0:
        return 0.0
    if aggregate == "sum":  # mapped monotonically to [0, 1)
        total = max(0.0, float(values.sum()))
        return total / (total + LABEL_TYPES[label_kind].typical_item_count)
    return min(1.0, max(0.0, float(values.max() if aggregate == "max" else values.mean())))


SCORES: Registry[Score] = Registry(
    "score",
    "fal.scores",
    {
        "default": Score(),
        "random": Score(),
        "least-confidence": Score(lambda output: compute_least_confidence(output.probabilities)),
        "margin": Score(lambda output: compute_margin(output.probabilities)),
        "entropy": Score(lambda output: compute_entropy(output.probabilities)),
        "mc-entropy": Score(_compute_dropout_entropy, "dropout"),
        "bald": Score(_compute_bald, "dropout"),
        "learned-loss": Score(needs="loss head"),
        "temporal-loss": Score(needs="loss head", temporal=True),
    },
)
