"""Squared Euclidean distances in float64, computed as tiled matrix products."""

import copy

import numpy as np

TILE_CELLS = 1 << 21
PAIR_BATCH_SIZE = 256
# Relative to the largest squared norm: far above the product's rounding error, far below real differences.
RELATIVE_TOLERANCE = 1e-13


class Points:
    """A fixed set of (n, d) `vectors`, prepared for distance queries.

    `variance` is their mean squared distance from the centroid. A squared distance up to `tolerance` is
    indistinguishable from 0.
    """

    def __init__(self, vectors: np.ndarray) -> None:
        # Centering prevents a large common offset from causing cancellation.
        self._center = vectors.mean(axis=0, dtype=np.float64) if len(vectors) else np.zeros(vectors.shape[1])
        self.terms = self.compute_terms(vectors)
        norms = self.terms[:, -2]
        self.variance = float(norms.mean()) if len(vectors) else 0.0
        self.tolerance = RELATIVE_TOLERANCE * float(norms.max(initial=0))
        self.tile_rows = max(32, TILE_CELLS // max(1, len(vectors)))

    def __len__(self) -> int:
        return len(self.terms)

    def compute_terms(self, vectors: np.ndarray) -> np.ndarray:
        """Return an (m, d + 2) array: each of the (m, d) `vectors` centered, its squared norm, and 1."""
        terms = np.empty((len(vectors), vectors.shape[1] + 2))
        centered = np.subtract(vectors, self._center, out=terms[:, :-2])
        terms[:, -2], terms[:, -1] = np.einsum("ij,ij->i", centered, centered), 1
        return terms

    def select_rows(self, rows: np.ndarray) -> "Points":
        """Return the points with the indices `rows`, keeping the center and tolerance of the full set."""
        subset = copy.copy(self)
        subset.terms = self.terms[rows]
        return subset

    def compute_pair_distances(self, first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
        """Return the squared distance between the points `first_rows[i]` and `second_rows[i]`, for each i."""
        products = np.empty(len(first_rows))
        for start in range(0, len(first_rows), PAIR_BATCH_SIZE):
            batch = slice(start, start + PAIR_BATCH_SIZE)
            a, b = self.terms[first_rows[batch]], self.terms[second_rows[batch]]
            products[batch] = np.einsum("ij,ij->i", a[:, :-2], b[:, :-2])
        return self.terms[:, -2][first_rows] + self.terms[:, -2][second_rows] - 2 * products

    def compute_squared_distances(self, others: np.ndarray) -> np.ndarray:
        """Return the (m, n) squared distances from the (m, d) `others`, each accurate to `tolerance`."""
        terms = self.compute_terms(others)
        return np.column_stack([-2 * terms[:, :-2], terms[:, -1], terms[:, -2]]) @ self.terms.T

    def round_to_zero(self, squared_distances: np.ndarray) -> np.ndarray:
        """Return `squared_distances` with values up to `tolerance` replaced by 0."""
        return np.where(squared_distances > self.tolerance, squared_distances, 0.0)

    def compute_nearest_distances(self, others: np.ndarray) -> np.ndarray:
        """Return each point's squared distance to the nearest of the (m, d) `others`; infinity if m = 0."""
        nearest = np.full(len(self), np.inf)
        for start in range(0, len(others), self.tile_rows):
            tile = self.compute_squared_distances(others[start : start + self.tile_rows])
            np.minimum(nearest, tile.min(axis=0), out=nearest)
        return self.round_to_zero(nearest)
