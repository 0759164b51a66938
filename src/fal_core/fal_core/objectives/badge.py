"""BADGE (Ash and others, 2020)."""

import numpy as np

from fal_core.embeddings.projection import ZERO_GRADIENT_EMBEDDING
from fal_core.objectives.base import Objective, Query
from fal_core.selection.distances import Points
from fal_core.selection.greedy import Pick
from fal_core.selection.stepwise import select_farthest_first


class Badge(Objective):
    """Runs k-means++ seeding on gradient embeddings, with the zero gradient as the first center."""

    reads_labeled = False  # the model fits labeled frames, so their gradients are all near the first center

    def pick(self, query: Query) -> list[Pick]:
        points = Points(query.vectors)
        picks = select_farthest_first(
            points.compute_nearest_distances(np.vstack([ZERO_GRADIENT_EMBEDDING, self.covered_vectors()])),
            lambda row: points.compute_nearest_distances(query.vectors[[row]]),
            query.budget,
            query.quotas,
            rng=query.rng,
        )
        self.evaluations += len(picks) * len(points)
        return picks
