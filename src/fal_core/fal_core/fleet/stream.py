"""The stream stage, which decides which frames a bounded cache keeps. It holds no pixels and does no I/O.

Under the `diverse` rule, a full cache evicts the frame that is nearest to another and least uncertain.
Weights do not affect eviction, or long stops would keep new scenes out of the cache. The papers' rules are
simpler: `top` keeps the highest scores, and `identity` merges no frames until the cache is full.
"""

import bisect
import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import cv2
import numpy as np

from fal_core.config.acquisition import CacheRule
from fal_core.config.schema import MAX_CAPTURES
from fal_core.embeddings.quantization import get_frame_vector
from fal_core.embeddings.search import NeighborIndex
from fal_core.fleet.sketch import SketchEntry, compute_frame_value

DUPLICATE_TOLERANCE = 6  # gray levels; sensor noise in a thumbnail pixel averages far below this
DUPLICATE_CANDIDATE_COUNT = 4
MAX_SAMPLE_SIZE = 16
FAVORED_MULTIPLIER = 5


class FrameLike(Protocol):
    """The attributes of a `Frame` that the stream stage reads."""

    @property
    def id(self) -> str: ...
    @property
    def thumbnail(self) -> bytes: ...
    @property
    def size(self) -> int: ...


@dataclass(frozen=True)
class FrameScore:
    """Quantized embedding and uncertainty of one frame under the model with the id `model`."""

    model: int
    embedder: str
    vectors: bytes
    uncertainty: float
    favored: bool = False

    @property
    def multiplier(self) -> int:
        return FAVORED_MULTIPLIER if self.favored else 1

    @property
    def value(self) -> float:
        return self.multiplier * compute_frame_value(self.uncertainty)


@dataclass
class CacheEntry:
    """A cached frame without its pixels. Pinned and captured entries are never evicted."""

    id: str
    score: FrameScore
    thumbnail: bytes
    size: int  # bytes of the JPEG
    weight: int = 1  # the number of frames that it represents
    sample_key: float | None = None
    pinned: bool = False
    captured: bool = False  # requested by an operator, so it is kept until the cloud stores it

    def to_sketch_entry(self) -> SketchEntry:
        return SketchEntry(
            self.id,
            self.score.vectors,
            self.weight * self.score.multiplier**2,  # `effective_weight` takes the square root
            self.score.uncertainty,
            self.sample_key,
        )


@dataclass
class CacheChanges:
    """The ids of the entries that an operation changed, for the caller to persist."""

    added: str | None = None
    updated: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)


class _DistanceIndex:
    """Finds neighbors by embedding, and orders frames by value times squared distance to the nearest one."""

    def __init__(self, capacity: int) -> None:
        self._index = NeighborIndex(capacity)

    def insert_frame(self, frame_id: str, score: FrameScore) -> None:
        self._index.insert(frame_id, get_frame_vector(score.vectors), score.embedder, score.value)

    def remove_frame(self, frame_id: str) -> None:
        self._index.remove(frame_id)

    def find_neighbors(self, score: FrameScore, count: int) -> list[tuple[str, float]]:
        return self._index.find_neighbors(get_frame_vector(score.vectors), score.embedder, count)

    def iter_by_eviction_cost(self, rule: CacheRule) -> Iterator[tuple[str, float]]:
        return self._index.iter_by_eviction_cost(use_distances=rule != "top")


class _UncertaintyIndex:
    """Finds no neighbors, and orders frames by uncertainty alone, with the newest first among equals."""

    def __init__(self) -> None:
        self._counter = itertools.count()
        self._keys: dict[str, tuple[float, int, str]] = {}
        self._sorted_keys: list[tuple[float, int, str]] = []

    def insert_frame(self, frame_id: str, score: FrameScore) -> None:
        key = self._keys[frame_id] = (score.uncertainty, -next(self._counter), frame_id)
        bisect.insort(self._sorted_keys, key)

    def remove_frame(self, frame_id: str) -> None:
        del self._sorted_keys[bisect.bisect_left(self._sorted_keys, self._keys.pop(frame_id))]

    def find_neighbors(self, score: FrameScore, count: int) -> list[tuple[str, float]]:
        return []

    def iter_by_eviction_cost(self, rule: CacheRule) -> Iterator[tuple[str, float]]:
        return ((frame_id, uncertainty) for uncertainty, _, frame_id in self._sorted_keys)


class StreamStage:
    """The cache rules of a robot, of `fal pick` and of `fal compare`.

    With `summarize`, the cache represents the whole stream: a frame that is not kept adds to the weight of
    its nearest neighbor, and some entries form a uniform sample. Without it, as in the papers, frames are
    never compared: weights stay 1, thumbnails are not read, and the least uncertain frame is evicted.
    """

    def __init__(
        self,
        max_frames: int,
        max_bytes: int,
        entries: list[CacheEntry],
        rng: random.Random,
        summarize: bool = True,
    ) -> None:
        self.entries: dict[str, CacheEntry] = {}
        self.total_bytes = 0
        self._max_frames = max_frames
        self._max_bytes = max_bytes
        self._summarize = summarize
        self._sample_size = min(MAX_SAMPLE_SIZE, max_frames // 4) if summarize else 0
        self._rng = rng
        self._rule: CacheRule = "diverse"
        self._sample: dict[str, float] = {}
        capacity = max(max_frames, len(entries)) + MAX_CAPTURES + 1
        self._index = _DistanceIndex(capacity) if summarize else _UncertaintyIndex()
        for entry in entries:
            self._insert_entry(entry)

    def add_frame(
        self,
        frame: FrameLike,
        score: FrameScore,
        rule: CacheRule = "diverse",
        is_low_quality: Callable[[], bool] = lambda: False,
    ) -> CacheChanges:
        """Insert `frame`, or increment the weight of a neighbor that represents it.

        The cheapest checks run first, so `is_low_quality` is called only for a frame that would be inserted.
        """
        changes, self._rule = CacheChanges(), rule
        key = self._rng.random()
        is_sampled = len(self._sample) < self._sample_size or key < max(self._sample.values(), default=0)
        neighbors, target = self._find_neighbors(score, DUPLICATE_CANDIDATE_COUNT), None
        if neighbors and not is_sampled and len(self.entries) >= self._max_frames:
            nearest, distance = neighbors[0]
            if (1 if rule == "top" else distance) * score.value <= self._find_eviction_candidate()[1]:
                target = nearest
        if target is None and rule == "diverse":
            target = next(
                (entry for entry, _ in neighbors if is_near_duplicate(entry.thumbnail, frame.thumbnail)), None
            )
        if target is None and is_low_quality():
            return changes
        target = target or self.entries.get(frame.id)
        if target is None:
            target = CacheEntry(frame.id, score, frame.thumbnail, frame.size)
            self._insert_entry(target)
            changes.added = target.id
        elif self._summarize:
            target.weight += 1
            changes.updated.add(target.id)
        if is_sampled:
            self._add_to_sample(target, key, changes)
        return self.evict_overflow(changes)

    def capture_frame(self, frame: FrameLike, score: FrameScore) -> CacheChanges:
        """Keep `frame` regardless of its value. The caller enforces `MAX_CAPTURES`."""
        changes = CacheChanges(updated={frame.id})
        if frame.id not in self.entries:
            self._insert_entry(CacheEntry(frame.id, score, frame.thumbnail, frame.size))
            changes.added = frame.id
        self.entries[frame.id].captured = True
        return self.evict_overflow(changes)

    def evict_overflow(self, changes: CacheChanges) -> CacheChanges:
        """Evict until the bounds hold or no entry is evictable, and return `changes` with the evictions."""
        while len(self.entries) > self._max_frames or self.total_bytes > self._max_bytes:
            evicted, _ = self._find_eviction_candidate()
            if evicted is None:
                break
            self.remove_frame(evicted.id)
            changes.removed.add(evicted.id)
            for neighbor, _ in self._find_neighbors(evicted.score, 1):
                neighbor.weight += evicted.weight
                changes.updated.add(neighbor.id)
        changes.updated -= changes.removed
        if changes.added in changes.removed:
            changes.added = None
        return changes

    def update_score(self, frame_id: str, score: FrameScore) -> None:
        """Replace the score of the entry `frame_id`, keeping its weight and flags."""
        entry = self.remove_frame(frame_id)
        entry.score = score
        self._insert_entry(entry)

    def remove_frame(self, frame_id: str) -> CacheEntry:
        """Remove and return the entry `frame_id`. Its weight is not passed to a neighbor."""
        entry = self.entries.pop(frame_id)
        self.total_bytes -= entry.size
        self._sample.pop(frame_id, None)
        self._index.remove_frame(frame_id)
        return entry

    def _insert_entry(self, entry: CacheEntry) -> None:
        self.entries[entry.id] = entry
        self.total_bytes += entry.size
        if entry.sample_key is not None:
            self._sample[entry.id] = entry.sample_key
        self._index.insert_frame(entry.id, entry.score)

    def _find_neighbors(self, score: FrameScore, count: int) -> list[tuple[CacheEntry, float]]:
        neighbors = self._index.find_neighbors(score, count)
        return [(self.entries[frame_id], distance) for frame_id, distance in neighbors]

    def _add_to_sample(self, entry: CacheEntry, key: float, changes: CacheChanges) -> None:
        """Keep the entries with the lowest random keys, which are a uniform sample of the stream."""
        entry.sample_key = self._sample[entry.id] = min(key, self._sample.get(entry.id, key))
        if len(self._sample) > self._sample_size:
            displaced_id = max(self._sample, key=self._sample.__getitem__)
            del self._sample[displaced_id]
            self.entries[displaced_id].sample_key = None
            changes.updated.add(displaced_id)

    def _find_eviction_candidate(self) -> tuple[CacheEntry | None, float]:
        """Return the next entry to evict and its eviction cost. Sampled entries are evicted last."""
        fallback: tuple[CacheEntry | None, float] = (None, np.inf)
        for frame_id, cost in self._index.iter_by_eviction_cost(self._rule):
            entry = self.entries[frame_id]
            if entry.pinned or entry.captured:
                continue
            if entry.sample_key is None:
                return entry, cost
            if fallback[0] is None:
                fallback = (entry, cost)
        return fallback


def is_near_duplicate(a: bytes, b: bytes, tolerance: int = DUPLICATE_TOLERANCE) -> bool:
    """Return whether the thumbnails `a` and `b` differ by at most `tolerance` gray levels in every pixel.

    Pixels are compared because a small new object barely changes the embedding of a whole frame.
    """
    return bool(cv2.absdiff(np.frombuffer(a, np.uint8), np.frombuffer(b, np.uint8)).max() <= tolerance)
