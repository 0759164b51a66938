"""Facility location, as in FAL (Akcin and others, 2023)."""

from collections.abc import Sequence

from fal_core.embeddings.quantization import count_vectors, dequantize_vectors
from fal_core.fleet.sketch import FleetSketch, FrameEmbedding
from fal_core.objectives.base import Objective, Query
from fal_core.selection.greedy import Pick, select_lazy_greedy


class FacilityLocation(Objective):
    """Picks the frames that best cover the cached frames of the whole fleet."""

    covers_fleet = True
    reads_labeled = False  # the sketch already has each point's distance to the labeled frames

    def __init__(self, sketch: FleetSketch) -> None:
        super().__init__(sketch)
        self._coverage = sketch.build_coverage()

    def cover(self, frames: Sequence[FrameEmbedding]) -> None:
        self._coverage.cover_vectors(dequantize_vectors(b"".join(frame.vectors for frame in frames)))

    def pick(self, query: Query) -> list[Pick]:
        packed, coverage = [entry.vectors for _, entry in query.candidates], self._coverage.copy()
        counts = [count_vectors(vectors) for vectors in packed]
        vectors = dequantize_vectors(b"".join(packed))
        picks = select_lazy_greedy(coverage, vectors, query.budget, counts, query.quotas)
        self.evaluations += coverage.evaluations
        return picks

    def priorities(self, picks: list[Pick]) -> list[float]:
        """Return each pick's gain as a fraction of the fleet's total value."""
        total = float(self._coverage.weights.sum())
        return [pick.gain / total for pick in picks]
