"""Exact nearest-neighbor search among unit vectors: one batch query, and an incremental index."""

import itertools
from collections.abc import Iterator

import numpy as np

from fal_core.embeddings.quantization import DIMENSIONS

MAX_SQUARED_DISTANCE = 4.0  # between unit vectors
TILE_ROWS, TILE_COLUMNS = 256, 2048  # a tile of dot products fits in the CPU cache


def find_nearest_rows(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return, for each of the (n, d) unit `queries`, the index of the nearest of the (m, d) `references`.

    Dot products use the dtype of the arguments. Ties go to the lower index.
    """
    best_products, rows = np.full(len(queries), -np.inf, queries.dtype), np.zeros(len(queries), int)
    tiles = itertools.product(range(0, len(queries), TILE_ROWS), range(0, len(references), TILE_COLUMNS))
    for top, left in tiles:
        batch = slice(top, top + TILE_ROWS)
        products = queries[batch] @ references[left : left + TILE_COLUMNS].T
        columns = products.argmax(axis=1)
        maxima = products[np.arange(len(columns)), columns]
        rows[batch] = np.where(maxima > best_products[batch], left + columns, rows[batch])
        np.maximum(best_products[batch], maxima, out=best_products[batch])
    return rows


class NeighborIndex:
    """Tracks the nearest neighbor of up to `capacity` frames. An update takes time linear in `capacity`.

    Vectors have shape (DIMENSIONS,) and distances are squared. Vectors of different embedder versions are
    never neighbors.
    """

    def __init__(self, capacity: int) -> None:
        self._slots: dict[str, int] = {}
        self._free_slots = list(range(capacity))[::-1]
        self._frame_ids = [""] * capacity
        self._embedders = np.full(capacity, -1)
        self._embedder_codes: dict[str, int] = {}
        self._vectors = np.zeros((capacity, DIMENSIONS), np.float32)
        self._values = np.ones(capacity)
        self._distances = np.full(capacity, np.inf)  # to the nearest neighbor; infinite in free slots
        self._neighbors = np.full(capacity, -1)

    def insert(self, frame_id: str, vector: np.ndarray, embedder: str, value: float) -> None:
        """Add a frame. `value` scales its eviction cost."""
        code = self._encode_embedder(embedder)
        distances = self._compute_distances(vector, code)
        slot = self._slots[frame_id] = self._free_slots.pop()
        self._frame_ids[slot], self._embedders[slot] = frame_id, code
        self._vectors[slot], self._values[slot] = vector, value
        is_nearer = distances < self._distances
        self._distances[is_nearer], self._neighbors[is_nearer] = distances[is_nearer], slot
        self._set_neighbor(slot, distances)

    def remove(self, frame_id: str) -> None:
        """Remove a frame, and find new neighbors for the frames that were nearest to it."""
        slot = self._slots.pop(frame_id)
        self._free_slots.append(slot)
        self._embedders[slot], self._distances[slot], self._neighbors[slot] = -1, np.inf, -1
        for stale_slot in np.flatnonzero(self._neighbors == slot).tolist():
            distances = self._compute_distances(self._vectors[stale_slot], self._embedders[stale_slot])
            distances[stale_slot] = np.inf
            self._set_neighbor(stale_slot, distances)

    def find_neighbors(self, vector: np.ndarray, embedder: str, count: int) -> list[tuple[str, float]]:
        """Return the ids and squared distances of up to `count` frames nearest to `vector`, nearest first."""
        distances = self._compute_distances(vector, self._encode_embedder(embedder))
        slots = distances.argsort()[:count]
        return [(self._frame_ids[slot], distances[slot]) for slot in slots if np.isfinite(distances[slot])]

    def iter_by_eviction_cost(self, use_distances: bool) -> Iterator[tuple[str, float]]:
        """Yield each frame's id and eviction cost, lowest first.

        The cost is the frame's value, times the squared distance to its neighbor if `use_distances` is true.
        """
        factors = self._distances if use_distances else np.where(np.isinf(self._distances), np.inf, 1)
        costs = self._values * factors
        return ((self._frame_ids[slot], costs[slot]) for slot in costs.argsort()[: len(self._slots)])

    def _encode_embedder(self, embedder: str) -> int:
        return self._embedder_codes.setdefault(embedder, len(self._embedder_codes))

    def _compute_distances(self, vector: np.ndarray, embedder_code: int) -> np.ndarray:
        # BLAS would wake its thread pool and take a CPU core from inference, so this uses einsum.
        distances = np.maximum(2 - 2 * np.einsum("ij,j->i", self._vectors, vector.astype(np.float32)), 0)
        return np.where(self._embedders == embedder_code, distances, np.inf)

    def _set_neighbor(self, slot: int, distances: np.ndarray) -> None:
        nearest = int(distances.argmin())
        if np.isinf(distances[nearest]):
            self._distances[slot], self._neighbors[slot] = MAX_SQUARED_DISTANCE, -1
        else:
            self._distances[slot], self._neighbors[slot] = distances[nearest], nearest
