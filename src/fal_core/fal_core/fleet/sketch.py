"""Sketches: the embeddings, weights and uncertainties of cached frames, without their pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgpack
import numpy as np

from fal_core.embeddings.quantization import DIMENSIONS, count_vectors, dequantize_vectors
from fal_core.embeddings.search import find_nearest_rows
from fal_core.selection.coverage import Coverage
from fal_core.selection.distances import Points
from fal_core.selection.kernels import Kernel

MAX_FLEET_FRAMES = 20_000
MIN_FRAME_VALUE = 0.01  # positive, because a model can be confident and wrong


def compute_frame_value(uncertainty: float) -> float:
    """Return the selection value of a frame with `uncertainty` from 0 to 1.

    The uncertainty is squared so that the many nearly certain frames do not outweigh the few hard ones.
    """
    return MIN_FRAME_VALUE + uncertainty**2


@dataclass(frozen=True)
class SketchEntry:
    """The cloud's record of a frame in a robot's cache. `vectors` is its quantized embedding."""

    id: str
    vectors: bytes
    weight: int = 1  # the number of observed frames that it represents
    uncertainty: float = 1.0
    sample_key: float | None = None  # set on frames of the uniform sample; the lowest keys are drawn first

    @property
    def effective_weight(self) -> float:
        """The square root of `weight`, since a long stop adds little information to a short one."""
        return self.weight**0.5


Candidate = tuple[str, SketchEntry]  # the name of a robot, and a frame in its cache


class FrameEmbedding(NamedTuple):
    """The quantized embedding of a labeled, queued or picked frame, and the robot that it came from."""

    vectors: bytes
    robot: str = ""


@dataclass(frozen=True)
class FleetSketch:
    """A round's ground set: the fleet's points, their values, and how well each is already covered."""

    vectors: bytes  # n quantized points
    values: np.ndarray  # (n,)
    nearest: np.ndarray  # (n,): squared distances to the nearest covered vector
    kernel: Kernel
    covered: Sequence[FrameEmbedding] = ()  # only for objectives with `reads_labeled`
    pending_offers: Sequence[
        str
    ] = ()  # ids of earlier offers still in the pool, which robots must not repeat

    @classmethod
    def from_entries(
        cls,
        entries: Iterable[SketchEntry],
        covered: Iterable[bytes],
        beta: float | None,
        weighted: bool = True,
    ) -> "FleetSketch":
        """Build the sketch of `entries`, given the quantized embeddings of `covered` frames.

        Entries with equal embeddings are merged, and more than `MAX_FLEET_FRAMES` are subsampled.
        `beta` and `weighted` are the strategy's options.
        """
        values: dict[bytes, float] = {}
        for entry in entries:
            value = entry.effective_weight * (compute_frame_value(entry.uncertainty) if weighted else 1)
            values[entry.vectors] = values.get(entry.vectors, 0) + value
        if len(values) > MAX_FLEET_FRAMES:
            values = _sample_by_priority(values, MAX_FLEET_FRAMES)
        frames = list(values)
        counts = np.array([count_vectors(frame) for frame in frames], int)
        point_values = np.repeat(np.array([values[frame] for frame in frames]) / counts, counts)
        vectors = b"".join(frames)
        points, labeled = dequantize_vectors(vectors), dequantize_vectors(b"".join(covered))
        if len(labeled) > 2 * len(points) >= MAX_FLEET_FRAMES:
            # Only each point's nearest labeled vector matters, and float32 resolves the int8 quantization.
            nearest_rows = find_nearest_rows(points.astype(np.float32), labeled.astype(np.float32))
            labeled = labeled[np.unique(nearest_rows)]
        coverage = Coverage.from_vectors(points, point_values, labeled, beta)
        return cls(vectors, point_values, coverage.nearest, coverage.kernel)

    def build_coverage(self) -> Coverage:
        """Return a new facility location state for this ground set."""
        return Coverage(Points(dequantize_vectors(self.vectors)), self.values, self.nearest, self.kernel)

    def to_bytes(self) -> bytes:
        """Serialize the sketch as MessagePack."""
        numbers = np.array([self.values, self.nearest], "<f8").tobytes()
        return msgpack.packb(
            [self.vectors, numbers, self.kernel.kind, self.kernel.rate, self.covered, self.pending_offers]
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "FleetSketch":
        """Deserialize the result of `to_bytes`."""
        vectors, numbers, kind, rate, covered, pending_offers = msgpack.unpackb(data)
        values, nearest = np.frombuffer(numbers, "<f8").reshape(2, len(vectors) // DIMENSIONS)
        embeddings = [FrameEmbedding(*frame) for frame in covered]
        return cls(vectors, values, nearest, Kernel(kind, rate), embeddings, pending_offers)


def _sample_by_priority(values: dict[bytes, float], count: int) -> dict[bytes, float]:
    """Keep `count` frames by priority sampling, which preserves the expected total of `values`.

    Frames above the threshold are all kept, and each sampled frame below it takes the threshold as its value.
    """
    frames, weights = list(values), np.fromiter(values.values(), float)
    priorities = weights / (1 - np.random.default_rng(0).random(len(weights)))
    order = np.argsort(-priorities)
    threshold = float(priorities[order[count]])
    return {frames[row]: max(values[frames[row]], threshold) for row in np.sort(order[:count])}
