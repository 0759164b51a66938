"""The parameters of a simulation run."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fal_core.config.schema import MAX_BUDGET
from fal_data.sources import SourceOptions

MAX_ROBOTS = 40  # each is a process with its own copy of torch
SCENE_FRAMES_PER_ROUND = 120
SCENE_VALIDATION_FRAMES = 150


class Scenario(BaseModel):
    """The options of `fal demo` and `fal replay`. Fields are filled from the flags of the same name."""

    sources: list[Path] = []
    world: Literal["builtin", "gazebo"] = "builtin"  # used only if there are no sources
    source_options: SourceOptions = SourceOptions()
    robots: int | None = Field(None, ge=1, le=MAX_ROBOTS)
    rounds: int = Field(ge=1, le=1000)
    budget: int | None = Field(None, ge=1, le=MAX_BUDGET)  # None uses the fleet's rounds.budget
    rate: float | None = Field(None, gt=0, allow_inf_nan=False)  # None is as fast as robots process frames
    label_by_hand: bool = False  # a person labels the queue instead of the oracle labeler
    keep_running: bool = False
