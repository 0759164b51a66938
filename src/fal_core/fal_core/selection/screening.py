"""Screening in float32, which is twice as fast as float64. Its errors are one-sided, so no pick changes."""

import numpy as np

from fal_core.selection.distances import Points
from fal_core.selection.kernels import Kernel

TILE_ROWS, TILE_COLUMNS = 512, 4096  # a tile fits in the CPU cache
FLOAT32_EPSILON = 2.0**-23
MAX_MAGNITUDE = 1e15  # its square does not overflow float32


class Screen:
    """Lower bounds on squared distances to `points`, optionally permuted by `order`.

    The bounds are `build_left_terms(...) @ right_terms.T`, in units of `scale`.
    """

    def __init__(self, points: Points, order: np.ndarray | None = None) -> None:
        self._points = points
        self.scale = float(points.terms[:, -2].max()) or 1.0  # keeps values within the range of float32
        self._norm_factor = 1 - 4 * FLOAT32_EPSILON * points.terms.shape[1]  # absorbs the rounding error
        self.right_terms = np.empty(points.terms.shape, np.float32)
        for top in range(0, len(points), TILE_ROWS):
            rows = slice(top, top + TILE_ROWS)
            terms = points.terms[rows if order is None else order[rows]]
            self.right_terms[rows, :-2] = terms[:, :-2] * self.scale**-0.5
            self.right_terms[rows, -2] = self._norm_factor * terms[:, -2] / self.scale
        self.right_terms[:, -1] = 1

    def build_left_terms(self, terms: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the left factor for `terms` from `Points.compute_terms`, minus each row's `offset`."""
        left = np.empty(terms.shape, np.float32)
        left[:, :-2], left[:, -2] = terms[:, :-2] * (-2 * self.scale**-0.5), 1
        left[:, -1] = (self._norm_factor * terms[:, -2] - offset - self._points.tolerance) / self.scale
        return left

    def compute_gain_bounds(
        self,
        vectors: np.ndarray,
        starts: np.ndarray,
        kernel: Kernel,
        similarity: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """Return an upper bound on each candidate's gain. `starts` has each one's first row in `vectors`.

        `similarity` and `weights` have each point's similarity to its nearest pick, and its weight.
        """
        terms = self._points.compute_terms(vectors)
        max_weight = float(weights.max()) or 1.0
        if terms[:, -2].max() > MAX_MAGNITUDE * self.scale:
            return np.full(len(starts), max_weight * len(weights))
        left, bounds = self.build_left_terms(terms), np.zeros(len(starts))
        scaled_kernel = kernel.rescale_units(self.scale, MAX_MAGNITUDE)
        min_similarity = (similarity * (1 - 16 * FLOAT32_EPSILON)).astype(np.float32)
        # With nothing covered, gains differ by less than the rounding error of a float32 sum.
        relative_weights = (weights / max_weight).astype(np.float32 if similarity.any() else np.float64)
        margin = 1 + 16 * FLOAT32_EPSILON + TILE_COLUMNS * float(np.finfo(relative_weights.dtype).eps)
        for start in range(0, len(weights), TILE_COLUMNS // 4):
            columns = slice(start, start + TILE_COLUMNS // 4)
            tile = left @ self.right_terms[columns].T
            if len(vectors) > len(starts):
                tile = np.minimum.reduceat(tile, starts)
            increases = scaled_kernel(np.maximum(tile, 0, out=tile), out=tile)
            increases -= min_similarity[columns]
            bounds += np.maximum(increases, 0, out=increases) @ relative_weights[columns]
        return max_weight * (bounds * margin + len(weights) / MAX_MAGNITUDE**2)


def find_near_pairs(
    points: Points, limits: np.ndarray, max_pairs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Find the (candidate, point) pairs whose squared distance is under the point's entry in `limits`.

    The candidates are the points themselves, so each unordered pair is screened once. Returns the candidate
    indices (sorted), the point indices and the squared distances, or None if there may be over `max_pairs`.
    """
    order = np.argsort(-limits)  # the first point of a pair then has the larger limit
    firsts, seconds = [], []
    screen = Screen(points, order)
    free_pairs = max_pairs // 2
    for top in range(0, len(points), TILE_ROWS):
        batch = order[top : top + TILE_ROWS]
        left = screen.build_left_terms(points.terms[batch], limits[batch])
        for start in range(top, len(points), TILE_COLUMNS):
            is_near = left @ screen.right_terms[start : start + TILE_COLUMNS].T < 0
            rows, columns = np.divmod(np.flatnonzero(is_near), is_near.shape[1])
            upper_triangle = rows + top <= columns + start
            firsts.append(rows[upper_triangle] + top)
            seconds.append(columns[upper_triangle] + start)
            if (free_pairs := free_pairs - len(firsts[-1])) < 0:
                return None
    first, second = order[np.concatenate(firsts)], order[np.concatenate(seconds)]
    squared, distinct = points.compute_pair_distances(first, second), first != second
    candidates = np.concatenate([first, second[distinct]])
    neighbors = np.concatenate([second, first[distinct]])
    squared = np.concatenate([squared, squared[distinct]])
    kept = np.flatnonzero(squared < limits[neighbors])
    kept = kept[np.argsort(candidates[kept] * len(points) + neighbors[kept])]
    return candidates[kept], neighbors[kept], points.round_to_zero(squared[kept])
