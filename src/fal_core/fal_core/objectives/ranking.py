"""Objectives that rank each frame independently of the others."""

from fal_core.objectives.base import Objective, Query
from fal_core.selection.greedy import Pick
from fal_core.selection.stepwise import highest


class Top(Objective):
    """Picks the frames with the highest stream scores."""

    reads_labeled = False

    def pick(self, query: Query) -> list[Pick]:
        self.evaluations += len(query.candidates)
        return highest(query.uncertainties, query.budget, query.quotas)


class Identity(Objective):
    """SMARTL's identity query: it picks every offer, and counts no evaluations.

    Robots then offer exactly the budget. If validation frames use part of it, the lowest scores are dropped.
    """

    reads_labeled = False

    def pick(self, query: Query) -> list[Pick]:
        return highest(query.uncertainties, query.budget, query.quotas)
