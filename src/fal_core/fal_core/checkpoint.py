"""The weights and metadata of a model, from which a `fal_core.task.Learner` is built."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Checkpoint:
    """A model's state. `create_checkpoint` sets the fields up to `architecture`, and fal sets the rest.

    The model file stores every field under its name, as JSON except for `weights` and `helpers`.
    """

    weights: dict[str, "Tensor"]
    classes: list[str]
    image_size: int  # in pixels
    pretrained: bool  # whether the backbone has pretrained weights
    knows_classes: bool  # whether the weights have been trained on any of `classes`
    architecture: dict[str, Any] = field(default_factory=dict)  # other values needed to build the network
    task: str = "detection"
    box_counts: list[int] = field(default_factory=list)  # per class, in the training labels
    recipe: dict[str, Any] = field(default_factory=dict)  # the fields of its `AcquisitionConfig`
    foundation: dict[str, Any] | None = None  # the description of a separate embedding model, if any
    helpers: dict[str, "Tensor"] = field(default_factory=dict)  # weights of that model and of the loss head
