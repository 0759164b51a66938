"""The interface of an objective, and the query that it answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fal_core.embeddings.quantization import get_frame_vectors
from fal_core.fleet.sketch import Candidate, FleetSketch, FrameEmbedding
from fal_core.selection.greedy import Pick, Quotas

TOP_PRIORITY = 0.5  # below the priority of frames sampled for validation


@dataclass(frozen=True)
class Query:
    """A request to pick up to `budget` of `candidates` within `quotas`. Randomness must come from `rng`."""

    candidates: Sequence[Candidate]
    budget: int
    rng: np.random.Generator
    quotas: Quotas | None = None

    @cached_property
    def vectors(self) -> np.ndarray:
        """The candidates' whole-frame unit vectors, with shape (candidates, DIMENSIONS)."""
        return get_frame_vectors(entry.vectors for _, entry in self.candidates)

    @cached_property
    def uncertainties(self) -> np.ndarray:
        """The candidates' stream scores from 0 to 1, with shape (candidates,)."""
        return np.array([entry.uncertainty for _, entry in self.candidates])


class Objective(ABC):
    """A selection rule for a robot's turn or for the pool stage. Subclasses implement `pick`."""

    # These determine what the sketch contains, and so what robots download.
    covers_fleet: ClassVar[bool] = False  # it needs every robot's cached frames
    reads_labeled: ClassVar[bool] = True  # it needs the vectors of labeled and queued frames

    def __init__(self, sketch: FleetSketch) -> None:
        self.labeled = sketch.covered
        self.earlier: list[FrameEmbedding] = []  # picked in earlier turns of this round
        self.evaluations = 0  # the number of single-candidate evaluations so far

    def cover(self, frames: Sequence[FrameEmbedding]) -> None:
        """Count the `frames` of an earlier turn as picked."""
        self.earlier += frames

    @abstractmethod
    def pick(self, query: Query) -> list[Pick]:
        """Return up to `query.budget` picks within `query.quotas`, best first, without covering them."""

    def priorities(self, picks: list[Pick]) -> list[float]:
        """Return the priority of each of `picks` in the labeling queue. Each must be less than 1."""
        return [TOP_PRIORITY * (1 - rank / len(picks)) for rank in range(len(picks))]

    def covered_vectors(self) -> np.ndarray:
        """Return the whole-frame unit vectors of `labeled` and `earlier`, with shape (frames, DIMENSIONS)."""
        return get_frame_vectors(frame.vectors for frame in [*self.labeled, *self.earlier])
