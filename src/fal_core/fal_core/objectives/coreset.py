"""CoreSet (Sener and Savarese, 2018) and two variants of it."""

from collections import defaultdict

import numpy as np

from fal_core.embeddings.quantization import get_frame_vectors
from fal_core.fleet.sketch import compute_frame_value
from fal_core.objectives.base import Objective, Query
from fal_core.selection.distances import Points
from fal_core.selection.greedy import Pick
from fal_core.selection.stepwise import select_farthest_first, select_k_centers

# Each metadata mismatch adds this fraction of the candidates' variance to a squared distance.
METADATA_VARIANCE_FRACTION = 0.25


def select_coreset(
    objective: Objective, query: Query, vectors: np.ndarray, covered: np.ndarray
) -> list[Pick]:
    """Answer `query` by k-center on `vectors`, a row per candidate, and update `objective.evaluations`."""
    picks = select_k_centers(vectors, covered, query.budget, query.quotas)
    objective.evaluations += len(picks) * len(vectors)
    return picks


class CoreSet(Objective):
    """Picks the frame that is farthest from all picked and labeled frames."""

    def pick(self, query: Query) -> list[Pick]:
        return select_coreset(self, query, query.vectors, self.covered_vectors())


class WeightedCoreSet(Objective):
    """CoreSet with each frame's squared distance multiplied by its effective weight and its value."""

    def pick(self, query: Query) -> list[Pick]:
        points = Points(query.vectors)
        values = np.array(
            [entry.effective_weight * compute_frame_value(entry.uncertainty) for _, entry in query.candidates]
        )
        picks = select_farthest_first(
            values * points.compute_nearest_distances(self.covered_vectors()),
            lambda row: values * points.compute_nearest_distances(query.vectors[[row]]),
            query.budget,
            query.quotas,
        )
        self.evaluations += len(picks) * len(points)
        return picks


class CoreSetWithMetadata(Objective):
    """SMARTL's pool stage: CoreSet on vectors extended with a one-hot robot and a labeled flag."""

    def pick(self, query: Query) -> list[Pick]:
        points, robots = Points(query.vectors), np.array([robot for robot, _ in query.candidates])
        penalty = METADATA_VARIANCE_FRACTION * points.variance

        def compute_distances(vectors: np.ndarray, robot: str, is_labeled: bool) -> np.ndarray:
            distances = points.compute_nearest_distances(vectors)
            # An exact duplicate stays at distance 0, whatever its metadata.
            return np.where(distances > 0, distances + penalty * (robots != robot) + penalty * is_labeled, 0)

        groups = defaultdict(list)
        for is_labeled, frames in ((True, self.labeled), (False, self.earlier)):
            for frame in frames:
                groups[frame.robot, is_labeled].append(frame.vectors)
        nearest = np.full(len(points), np.inf)
        for (robot, is_labeled), packed in groups.items():
            nearest = np.minimum(nearest, compute_distances(get_frame_vectors(packed), robot, is_labeled))
        picks = select_farthest_first(
            nearest,
            lambda row: compute_distances(query.vectors[[row]], robots[row], False),
            query.budget,
            query.quotas,
        )
        self.evaluations += len(picks) * len(points)
        return picks
