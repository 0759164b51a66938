"""Checks that a plugin's task implements the current `Learner` protocol."""

import inspect
from typing import Any

RENAMED_MEMBERS = {"start": "create_checkpoint", "outputs": "predict", "frames_per_step": "batch_size"}
REQUIRED_MEMBERS = ("label_kind", "reference_steps", "has_dropout", "train", *RENAMED_MEMBERS.values())


def validate_learner(learner: Any) -> None:
    """Raise `TypeError`, naming every required change, unless the class `learner` implements `Learner`."""
    outdated = {old: new for old, new in RENAMED_MEMBERS.items() if _has_outdated_name(learner, old, new)}
    changes = [f"rename {old} to {new}" for old, new in outdated.items()]
    changes += [
        f"define {name}"
        for name in REQUIRED_MEMBERS
        if not hasattr(learner, name) and name not in outdated.values()
    ]
    if hasattr(learner, "train"):
        try:
            inspect.signature(learner.train).bind("self", "examples", "run")
        except TypeError:
            changes.append("change train to train(examples, run)")
    if changes:
        raise TypeError(f"to implement Learner, {', '.join(changes)}. See docs/reference/plugins.md")


def _has_outdated_name(learner: type, old_name: str, new_name: str) -> bool:
    """Return whether `learner` defines `old_name`, and `new_name` at most in a base of that class."""
    for base in learner.__mro__:
        if old_name in vars(base) or new_name in vars(base):
            return new_name not in vars(base)
    return False
