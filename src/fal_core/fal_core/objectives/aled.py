"""ALED (Senzaki and Hamelain, 2021): one pass of Sieve-Streaming on scores plus diversity."""

import numpy as np

from fal_core.objectives.base import Objective, Query
from fal_core.selection.distances import Points
from fal_core.selection.greedy import Pick
from fal_core.selection.kernels import choose_kernel
from fal_core.selection.stepwise import QuotaTracker

EPSILON = 0.1  # the best sieve reaches at least 1/2 - EPSILON of the optimal value


class Aled(Objective):
    """Maximizes the sum of a set's scores plus `log det(I + K) / 2`, where K is a Gaussian kernel matrix."""

    reads_labeled = False

    def pick(self, query: Query) -> list[Pick]:
        best_single = query.uncertainties.max() + np.log(2) / 2
        guesses = best_single * (1 + EPSILON) ** np.arange(np.log(2 * query.budget) / np.log1p(EPSILON) + 1)
        # Each sieve has a constant gain threshold, as in Sieve-Streaming++. Threshold 0 fills the budget.
        sieves = [self._run_sieve(query, guess / (2 * query.budget)) for guess in [0.0, *guesses]]
        return max(sieves, key=lambda picks: (len(picks), sum(pick.gain for pick in picks)))

    def _run_sieve(self, query: Query, threshold: float) -> list[Pick]:
        """Pick, in order, each frame whose gain reaches `threshold`. Gains come from a Cholesky factor."""
        earlier = self.covered_vectors()
        vectors = np.vstack([earlier, query.vectors])
        points = Points(vectors)
        kernel = choose_kernel(None, np.zeros(0), points.variance)
        factor = np.zeros((len(earlier) + min(query.budget, len(query.candidates)), len(vectors)))
        residuals = np.full(len(vectors), 2.0)

        def extend_factor(row: int, rank: int) -> None:
            similarity = kernel(points.compute_nearest_distances(vectors[[row]]))
            factor[rank] = (similarity - factor[:rank, row] @ factor[:rank]) / residuals[row] ** 0.5
            residuals[:] = np.maximum(residuals - factor[rank] ** 2, 1.0)

        for row in range(len(earlier)):
            extend_factor(row, row)
        tracker, picks = QuotaTracker(len(query.candidates), query.quotas), list[Pick]()
        while len(picks) < query.budget:
            gains = query.uncertainties + np.log(residuals[len(earlier) :]) / 2
            if not (passing := tracker.eligible & (gains >= threshold)).any():
                break
            first = int(passing.argmax())
            tracker.record_pick(first)
            tracker.eligible[:first] = False
            extend_factor(len(earlier) + first, len(earlier) + len(picks))
            picks.append(Pick(first, float(gains[first])))
        self.evaluations += picks[-1].candidate + 1 if len(picks) == query.budget else len(query.candidates)
        return picks
