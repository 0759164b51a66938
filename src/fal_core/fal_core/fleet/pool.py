"""The pool stage: the cloud spends a round's budget on the offered frames."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from fal_core.embeddings.quantization import get_frame_vectors
from fal_core.fleet.rounds import build_objective_sketch
from fal_core.fleet.sketch import MAX_FLEET_FRAMES, Candidate, FrameEmbedding, SketchEntry
from fal_core.objectives import IDENTITY, OBJECTIVES, Query
from fal_core.selection.distances import Points
from fal_core.strategies import Strategy

# Between whole-frame unit vectors. Frames from a stationary robot are within it, and nearly all others not.
NEAR_DUPLICATE_DISTANCE = 0.05
# Caps that distance relative to the fleet's standard deviation where all frames are similar, as on a highway.
NEAR_DUPLICATE_STD_FRACTION = 0.75
SAMPLE_PRIORITY = 1.0  # above any gain, because the gate has no verdict until validation frames are labeled

Purpose = Literal["train", "validation"]
SelectedEmbeddings = Mapping[Purpose, list[FrameEmbedding]]  # of labeled, queued and requested frames


@dataclass(frozen=True)
class SelectedFrame:
    """A frame that the pool stage selected from the cache of `holder`, with its labeling priority."""

    holder: str
    entry: SketchEntry
    purpose: Purpose
    priority: float


class Pool:
    """The offers of one round.

    `caches` has the frames of each robot, and `offers` the offered frame ids of each eligible robot.
    Ties go to the robot that comes first in `offers`.
    """

    def __init__(
        self,
        caches: Mapping[str, Sequence[SketchEntry]],
        offers: Mapping[str, Collection[str]],
        selected: SelectedEmbeddings,
        strategy: Strategy,
    ) -> None:
        self.evaluations = 0
        self._caches, self._strategy = caches, strategy
        cached = [(name, entry) for name in offers for entry in caches.get(name, [])]
        self._offers = [
            (name, entry) for name, entry in cached if strategy.offer == IDENTITY or entry.id in offers[name]
        ]
        sample = [(name, entry) for name, entry in cached if entry.sample_key is not None]
        self._sample = sorted(sample, key=lambda candidate: candidate[1].sample_key or 0.0)
        self._selected = {purpose: list(frames) for purpose, frames in selected.items()}
        self._selected_ids: set[str] = set()
        frames = [entry.vectors for entry in chain(*caches.values())]
        std = Points(get_frame_vectors(frames[:: 1 + len(frames) // MAX_FLEET_FRAMES])).variance ** 0.5
        # All frames with confident predictions have similar gradient embeddings, whatever their content.
        is_gradient = strategy.embedding == "badge"
        distance = 0 if is_gradient else min(NEAR_DUPLICATE_DISTANCE, NEAR_DUPLICATE_STD_FRACTION * std)
        self._duplicate_distance = max(1e-6, distance)

    def select_frames(self, budget: int, validation_count: int) -> list[SelectedFrame]:
        """Select up to `budget` frames, best first. The first `validation_count` may be for validation."""
        frames: list[SelectedFrame] = []
        all_selected = chain(*self._selected.values())
        for candidate in self._filter_candidates(self._sample, all_selected) if validation_count else []:
            if len(frames) < validation_count and self._filter_candidates(
                [candidate], (FrameEmbedding(frame.entry.vectors) for frame in frames)
            ):
                frames.append(self._record_selection(candidate, "validation", SAMPLE_PRIORITY))
        offers = self._filter_candidates(self._offers, self._selected["validation"])
        if not offers or budget == len(frames):
            return frames
        name, labeled = self._strategy.pool, self._selected["train"]
        objective = OBJECTIVES[name](build_objective_sketch(name, self._strategy, self._caches, labeled))
        picks = objective.pick(Query(offers, budget - len(frames), np.random.default_rng(len(labeled))))
        self.evaluations += objective.evaluations
        ranked = zip(picks, objective.priorities(picks), strict=True)
        return frames + [
            self._record_selection(offers[pick.candidate], "train", priority) for pick, priority in ranked
        ]

    def _filter_candidates(
        self, candidates: list[Candidate], excluded: Iterable[FrameEmbedding]
    ) -> list[Candidate]:
        """Return one copy of each unselected candidate that is not a near-duplicate of a frame in `excluded`.

        A near-duplicate across the training and validation sets would inflate the metric.
        """
        points = Points(get_frame_vectors(entry.vectors for _, entry in candidates))
        excluded_vectors = get_frame_vectors(frame.vectors for frame in excluded)
        distances = np.sqrt(points.compute_nearest_distances(excluded_vectors))
        eligible: dict[str, Candidate] = {}
        for (holder, entry), distance in zip(candidates, distances, strict=True):
            if distance > self._duplicate_distance and entry.id not in self._selected_ids:
                eligible.setdefault(entry.id, (holder, entry))
        return list(eligible.values())

    def _record_selection(self, candidate: Candidate, purpose: Purpose, priority: float) -> SelectedFrame:
        holder, entry = candidate
        self._selected[purpose].append(FrameEmbedding(entry.vectors, holder))
        self._selected_ids.add(entry.id)
        return SelectedFrame(holder, entry, purpose, priority)
