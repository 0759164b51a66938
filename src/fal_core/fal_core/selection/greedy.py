"""Exact lazy greedy (Minoux, 1978) on a coverage objective, without a candidates-by-points matrix.

Gains never increase, so a stale gain is an upper bound and most candidates are never re-evaluated.
A candidate's neighborhood never grows, so once it is small it is cached and pruned after each pick.
Until then, float32 screening refreshes the candidate's bound.
"""

import heapq
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fal_core.selection.coverage import Coverage, Neighborhood

MAX_CACHED_PAIRS = 12_000_000  # 16 bytes each
# By refresh method: prune a cached neighborhood, compute a stale gain, replace a current bound with the
# exact gain, or compute a bound.
BATCH_SIZES = {"cached": 24, "exact": 96, "confirm": 4, "bound": 256}
GAIN_BITS = 36

_Gain = tuple[int, float, bool]  # candidate, gain, and whether it is exact rather than a bound
_HeapEntry = tuple[float, int, int, bool]  # negated gain, candidate, pick count at evaluation, and exactness


class Pick(NamedTuple):
    """The index of a selected candidate, and its marginal gain when it was selected."""

    candidate: int
    gain: float


@dataclass(frozen=True)
class Quotas:
    """Limits on the picks per owner. Under them, greedy selection reaches at least half the optimal gain."""

    owners: Sequence[Hashable]  # of each candidate
    limits: Mapping[Any, int]  # by owner


def select_lazy_greedy(
    coverage: Coverage,
    vectors: np.ndarray,
    budget: int,
    vector_counts: Sequence[int] | None = None,
    quotas: Quotas | None = None,
    candidates_are_points: bool = False,
) -> list[Pick]:
    """Pick up to `budget` candidates and add them to `coverage`.

    Each candidate is one row of `vectors`, or as many consecutive rows as its entry in `vector_counts`.
    `candidates_are_points` declares that `vectors` equals the points of `coverage`, which only saves time.
    """
    if budget == 0 or len(vectors) == 0:
        return []
    evaluator = _GainEvaluator(coverage, vectors, vector_counts)
    # Candidates without a cached neighborhood have their own heap, so that they are refreshed in full
    # batches, which cost little more than single candidates.
    heaps: tuple[list[_HeapEntry], list[_HeapEntry]] = ([], [])
    picks: list[Pick] = []

    def push_gains(gains: list[_Gain]) -> None:
        for candidate, gain, is_exact in gains:
            heap = heaps[evaluator.choose_method(candidate) == "cached"]
            heapq.heappush(heap, (-gain, candidate, len(picks), is_exact))

    push_gains(evaluator.compute_initial_gains(candidates_are_points))
    remaining = dict(quotas.limits) if quotas else {}

    def choose_refresh_method(entry: _HeapEntry) -> str | None:
        _, candidate, pick_count, is_exact = entry
        if pick_count < len(picks):
            return evaluator.choose_method(candidate)
        return None if is_exact else "confirm"

    while any(heaps) and len(picks) < budget:
        heap = min(filter(None, heaps), key=lambda heap: heap[0])
        negative_gain, best, *_ = entry = heapq.heappop(heap)
        if quotas and remaining[quotas.owners[best]] <= 0:
            continue
        if (method := choose_refresh_method(entry)) is None:
            if quotas:
                remaining[quotas.owners[best]] -= 1
            evaluator.add_pick(best)
            picks.append(Pick(best, -negative_gain))
            continue
        stale = [best]
        skipped: list[_HeapEntry] = []
        while heap and max(len(stale), len(skipped)) < BATCH_SIZES[method]:
            if choose_refresh_method(entry := heapq.heappop(heap)) == method:
                stale.append(entry[1])
            else:
                skipped.append(entry)
        for entry in skipped:
            heapq.heappush(heap, entry)
        push_gains(evaluator.compute_gains(stale, method == "bound"))
    return picks


class _GainEvaluator:
    """Computes gains by the cheapest method, and caches neighborhoods up to `MAX_CACHED_PAIRS`."""

    def __init__(self, coverage: Coverage, vectors: np.ndarray, vector_counts: Sequence[int] | None) -> None:
        self._coverage = coverage
        self._vectors = vectors
        self._counts = np.ones(len(vectors), int) if vector_counts is None else np.array(vector_counts)
        self._starts = np.cumsum(self._counts) - self._counts
        self._cache: dict[int, Neighborhood] = {}
        self._free_pairs = MAX_CACHED_PAIRS
        # This limit stops a few huge neighborhoods from displacing the many small ones.
        self._max_cached_size = 4 * MAX_CACHED_PAIRS / len(self._counts)
        self._use_bounds = len(coverage.points) > self._max_cached_size

    def choose_method(self, candidate: int) -> str:
        """Return the key of `BATCH_SIZES` by which a stale gain of `candidate` is refreshed."""
        return "cached" if candidate in self._cache else "bound" if self._use_bounds else "exact"

    def add_pick(self, candidate: int) -> None:
        """Add `candidate`, whose gain must be current, to the coverage."""
        is_cached = candidate in self._cache
        neighborhood = self._cache[candidate] if is_cached else self._find_neighborhoods([candidate])[0]
        self._coverage.add_pick(neighborhood)
        self._use_bounds = len(neighborhood.points) > self._max_cached_size / 2

    def compute_initial_gains(self, candidates_are_points: bool) -> list[_Gain]:
        """Return the gains or bounds of all candidates, before the first pick."""
        found = self._coverage.find_point_neighborhoods(self._free_pairs) if candidates_are_points else None
        if found is None:
            return self.compute_gains(range(len(self._counts)), self._use_bounds)
        neighborhoods, gains = found
        self._cache = dict(enumerate(neighborhoods))
        self._free_pairs -= sum(len(neighborhood.points) for neighborhood in neighborhoods)
        return _round_gains(range(len(self._counts)), gains)

    def compute_gains(self, candidates: Sequence[int], allow_bounds: bool) -> list[_Gain]:
        """Return the current gains of `candidates`, omitting those whose exact gain is zero."""
        uncached = [candidate for candidate in candidates if candidate not in self._cache]
        gains = self._compute_cached_gains(
            [candidate for candidate in candidates if candidate in self._cache]
        )
        row_count = BATCH_SIZES["bound"] if allow_bounds else self._coverage.points.tile_rows
        batch_size = max(1, row_count * len(self._counts) // len(self._vectors))
        for start in range(0, len(uncached), batch_size):
            batch = uncached[start : start + batch_size]
            if allow_bounds:
                bounds = self._coverage.compute_gain_bounds(*self._gather_vectors(batch)).tolist()
                gains += zip(batch, bounds, itertools.repeat(False))
            else:
                neighborhoods = self._find_neighborhoods(batch)
                self._cache_neighborhoods(batch, neighborhoods)
                gains += _round_gains(batch, np.array(list(map(self._coverage.compute_gain, neighborhoods))))
        return gains

    def _compute_cached_gains(self, candidates: list[int]) -> list[_Gain]:
        if not candidates:
            return []
        stale = [self._cache.pop(candidate) for candidate in candidates]
        self._free_pairs += sum(len(neighborhood.points) for neighborhood in stale)
        neighborhoods, gains = self._coverage.prune_neighborhoods(stale)
        self._cache_neighborhoods(candidates, neighborhoods)
        return _round_gains(candidates, gains)

    def _cache_neighborhoods(self, candidates: list[int], neighborhoods: list[Neighborhood]) -> None:
        for candidate, neighborhood in zip(candidates, neighborhoods, strict=True):
            if (size := len(neighborhood.points)) <= self._free_pairs and size <= self._max_cached_size:
                self._cache[candidate] = neighborhood
                self._free_pairs -= size

    def _gather_vectors(self, candidates: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the stacked vectors of `candidates`, and the first row of each candidate among them."""
        counts = self._counts[candidates]
        offsets = np.cumsum(counts) - counts
        rows = np.repeat(self._starts[candidates] - offsets, counts) + np.arange(counts.sum())
        return self._vectors[rows], offsets

    def _find_neighborhoods(self, candidates: list[int]) -> list[Neighborhood]:
        vectors, offsets = self._gather_vectors(candidates)
        squared = self._coverage.points.compute_squared_distances(vectors)
        if len(vectors) > len(candidates):
            squared = np.minimum.reduceat(squared, offsets)
        return self._coverage.find_neighborhoods(squared)


def _round_gains(candidates: Sequence[int], gains: np.ndarray) -> list[_Gain]:
    """Round exact `gains` to `GAIN_BITS`, so that ties compare equal and go to the lower index."""
    mantissas, exponents = np.frexp(gains)
    rounded = np.ldexp(np.rint(mantissas * 2**GAIN_BITS), exponents - GAIN_BITS).tolist()
    return [(candidate, gain, True) for candidate, gain in zip(candidates, rounded, strict=True) if gain > 0]
