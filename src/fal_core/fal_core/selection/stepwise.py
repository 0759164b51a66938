"""Greedy selection without marginal gains: by rank, and by distance from the picks so far."""

import functools
from collections.abc import Callable

import numpy as np

from fal_core.selection.distances import Points
from fal_core.selection.greedy import Pick, Quotas

SHORTLIST_SIZE = 500


class QuotaTracker:
    """Maintains `eligible`, a boolean mask of the candidates that `quotas` still allows to be picked."""

    def __init__(self, candidate_count: int, quotas: Quotas | None) -> None:
        self.eligible = np.ones(candidate_count, bool)
        self._quotas = quotas
        if quotas:
            self._owners, self._remaining = np.array(quotas.owners), dict(quotas.limits)
            self.eligible &= np.array([self._remaining[owner] > 0 for owner in quotas.owners], bool)

    def record_pick(self, candidate: int) -> None:
        """Exclude `candidate`, and all other candidates of its owner if that exhausts the owner's quota."""
        self.eligible[candidate] = False
        if self._quotas:
            owner = self._quotas.owners[candidate]
            self._remaining[owner] -= 1
            if self._remaining[owner] == 0:
                self.eligible[self._owners == owner] = False


def highest(scores: np.ndarray, budget: int, quotas: Quotas | None = None) -> list[Pick]:
    """Pick up to `budget` candidates within `quotas`, by descending (n,) `scores`, then by index."""
    tracker, picks = QuotaTracker(len(scores), quotas), list[Pick]()
    for candidate in np.argsort(-scores, kind="stable").tolist():
        if len(picks) < budget and tracker.eligible[candidate]:
            tracker.record_pick(candidate)
            picks.append(Pick(candidate, float(scores[candidate])))
    return picks


def select_farthest_first(
    nearest: np.ndarray,
    compute_distances: Callable[[int], np.ndarray],
    budget: int,
    quotas: Quotas | None = None,
    tolerance: float = 0.0,
    rng: np.random.Generator | None = None,
    min_distance: float = 0.0,
) -> list[Pick]:
    """Repeatedly pick the candidate farthest from the covered set. One at distance 0 is never picked.

    Args:
        nearest: Each candidate's squared distance to the covered set, with shape (n,).
        compute_distances: Returns the (n,) squared distances to the candidate with a given index.
        budget: The maximum number of picks.
        quotas: Limits on the picks per owner.
        tolerance: Squared distances within this of the largest are tied, and ties go to the lower index.
        rng: If given, picks are drawn in proportion to squared distance, as in k-means++ seeding.
        min_distance: After the first pick, selection stops when no squared distance exceeds this.
    """
    tracker, picks = QuotaTracker(len(nearest), quotas), list[Pick]()
    while len(picks) < budget and (distances := np.where(tracker.eligible, nearest, 0.0)).any():
        if picks and distances.max() <= min_distance:
            break
        if rng is None:
            best = int(np.argmax(distances >= distances.max() - tolerance))
        else:
            best = int(rng.choice(len(distances), p=distances / distances.sum()))
        tracker.record_pick(best)
        picks.append(Pick(best, float(distances[best])))
        nearest = np.minimum(nearest, compute_distances(best))
    return picks


def select_k_centers(
    vectors: np.ndarray, covered: np.ndarray, budget: int, quotas: Quotas | None = None
) -> list[Pick]:
    """Pick up to `budget` of the (n, d) `vectors` farthest first, starting from the (m, d) `covered`.

    Distances never increase, so it picks from a shortlist of the farthest until another could be farther.
    """
    points, picks = Points(vectors), list[Pick]()
    nearest = points.compute_nearest_distances(covered)
    while len(picks) < budget and nearest.any():
        rows, cutoff = np.arange(len(points)), 0.0
        if len(points) > SHORTLIST_SIZE and quotas is None:
            cutoff = float(np.partition(nearest, -SHORTLIST_SIZE)[-SHORTLIST_SIZE])
            shortlist = nearest > cutoff
            shortlist[np.argmax(nearest >= nearest.max() - points.tolerance)] = True
            rows, cutoff = np.flatnonzero(shortlist), cutoff + points.tolerance
        compute_distances = functools.partial(_compute_row_distances, points.select_rows(rows), vectors[rows])
        new_picks = select_farthest_first(
            nearest[rows],
            compute_distances,
            budget - len(picks),
            quotas,
            points.tolerance,
            min_distance=cutoff,
        )
        picks += [Pick(int(rows[row]), distance) for row, distance in new_picks]
        if quotas:
            break
        new_vectors = vectors[rows[[row for row, _ in new_picks]]]
        np.minimum(nearest, points.compute_nearest_distances(new_vectors), out=nearest)
    return picks


def _compute_row_distances(points: Points, vectors: np.ndarray, row: int) -> np.ndarray:
    return points.compute_nearest_distances(vectors[[row]])
