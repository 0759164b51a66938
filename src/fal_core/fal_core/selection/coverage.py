"""Weighted facility location: the sum, over points, of weight times similarity to the nearest pick."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fal_core.selection.distances import Points
from fal_core.selection.kernels import Kernel, choose_kernel
from fal_core.selection.screening import Screen, find_near_pairs


class Neighborhood(NamedTuple):
    """The points that are nearer to a candidate than to any pick. Only these contribute to its gain."""

    points: np.ndarray  # indices
    squared_distances: np.ndarray  # from the candidate to each of `points`


class Coverage:
    """The state of the objective over n `points` with (n,) `weights`.

    `nearest` has each point's squared distance to its nearest pick. `evaluations` counts computed gains.
    """

    def __init__(self, points: Points, weights: np.ndarray, nearest: np.ndarray, kernel: Kernel) -> None:
        self.points = points
        self.weights = weights
        self.kernel = kernel
        self.nearest = np.array(nearest, np.float64)
        self.evaluations = 0
        self._similarity = kernel(self.nearest)

    @classmethod
    def from_vectors(
        cls, vectors: np.ndarray, weights: np.ndarray, covered: np.ndarray, beta: float | None
    ) -> "Coverage":
        """Return the state for (n, d) `vectors` with the (m, d) `covered` picked. `beta` sets the kernel."""
        points = Points(vectors)
        nearest = points.compute_nearest_distances(covered)
        return cls(points, weights, nearest, choose_kernel(beta, nearest, points.variance))

    def copy(self) -> "Coverage":
        """Return an independent state that shares the points, with `evaluations` at 0."""
        return Coverage(self.points, self.weights, self.nearest, self.kernel)

    @property
    def value(self) -> float:
        return float(self.weights @ self._similarity)

    def cover_vectors(self, vectors: np.ndarray) -> None:
        """Count the (m, d) `vectors` as picked."""
        np.minimum(self.nearest, self.points.compute_nearest_distances(vectors), out=self.nearest)
        self._similarity = self.kernel(self.nearest)

    def find_neighborhoods(self, squared_distances: np.ndarray) -> list[Neighborhood]:
        """Return the neighborhood of each row of the (candidates, n) `squared_distances`."""
        is_nearer = squared_distances < self._subtract_tolerance(self.nearest)
        indices = [np.flatnonzero(row) for row in is_nearer]
        return [
            Neighborhood(points, self.points.round_to_zero(row[points]))
            for points, row in zip(indices, squared_distances, strict=True)
        ]

    def find_point_neighborhoods(self, max_pairs: int) -> tuple[list[Neighborhood], np.ndarray] | None:
        """Return the neighborhood and gain of each point as a candidate.

        Returns None if nothing is picked yet, or if the neighborhoods would exceed `max_pairs` in total.
        """
        if np.isinf(self.nearest).any():
            return None
        if (pairs := find_near_pairs(self.points, self._subtract_tolerance(self.nearest), max_pairs)) is None:
            return None
        candidates, points, squared = pairs
        offsets = np.searchsorted(candidates, np.arange(len(self.points) + 1)).tolist()
        neighborhoods = [
            Neighborhood(points[start:end], squared[start:end]) for start, end in itertools.pairwise(offsets)
        ]
        return neighborhoods, self._compute_gains(
            Neighborhood(points, squared), candidates, len(neighborhoods)
        )

    def prune_neighborhoods(self, neighborhoods: list[Neighborhood]) -> tuple[list[Neighborhood], np.ndarray]:
        """Return `neighborhoods` without the points that later picks cover better, and their gains."""
        points, squared = map(np.concatenate, zip(*neighborhoods, strict=True))
        remaining = np.flatnonzero(squared < self._subtract_tolerance(self.nearest[points]))
        offsets = np.searchsorted(remaining, np.cumsum([0, *(len(part.points) for part in neighborhoods)]))
        combined = Neighborhood(points[remaining], squared[remaining])
        # These are copies, since a single view would keep all of `combined` in memory.
        parts = [
            Neighborhood(combined.points[start:end].copy(), combined.squared_distances[start:end].copy())
            for start, end in itertools.pairwise(offsets.tolist())
        ]
        return parts, self._compute_gains(
            combined, np.repeat(np.arange(len(parts)), np.diff(offsets)), len(parts)
        )

    def compute_gain(self, neighborhood: Neighborhood) -> float:
        """Return the marginal gain of the candidate whose current neighborhood is `neighborhood`."""
        return float(self._compute_gains(neighborhood, np.zeros(len(neighborhood.points), int), 1)[0])

    def compute_gain_bounds(self, vectors: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Return an upper bound on each candidate's gain. `starts` has each one's first row in `vectors`."""
        self.evaluations += len(starts)
        return self._screen.compute_gain_bounds(vectors, starts, self.kernel, self._similarity, self.weights)

    def add_pick(self, neighborhood: Neighborhood) -> None:
        """Count as picked the candidate whose current neighborhood is `neighborhood`."""
        self.nearest[neighborhood.points] = neighborhood.squared_distances
        self._similarity[neighborhood.points] = self.kernel(neighborhood.squared_distances)

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen(self.points)

    def _compute_gains(self, pairs: Neighborhood, candidates: np.ndarray, candidate_count: int) -> np.ndarray:
        """Sum the gains of `pairs` by candidate. `candidates` has the candidate index of each pair."""
        self.evaluations += candidate_count
        increases = self.kernel(pairs.squared_distances) - self._similarity[pairs.points]
        return np.bincount(candidates, self.weights[pairs.points] * increases, candidate_count)

    def _subtract_tolerance(self, nearest: np.ndarray) -> np.ndarray:
        # Without this margin, rounding could make a duplicate of a pick appear nearer than the pick itself.
        return nearest - self.points.tolerance
