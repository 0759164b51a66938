"""The disk cache, which persists the stream stage's frames in one file."""

import dataclasses
import random
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from fal_core.config.acquisition import CacheRule
from fal_core.config.schema import MAX_CAPTURES, RobotSettings
from fal_core.errors import InputError
from fal_core.fleet.sketch import SketchEntry
from fal_core.fleet.stream import CacheChanges, CacheEntry, FrameScore, StreamStage
from fal_core.images.frames import Frame
from fal_robot.collection.cache_file import CacheFile, EncodedFrame

SAVE_INTERVAL_SECONDS = 5.0  # weights change with every frame, and writing each change wears out flash


@dataclass(frozen=True)
class ScoredFrame:
    """A frame from `camera`, with its score and the cache rule of the model that scored it."""

    frame: Frame
    score: FrameScore
    camera: str
    stamp_ns: int
    rule: CacheRule = "diverse"


class FrameCache:
    """A stream stage backed by the file `path`. It is thread-safe. `seed` seeds the uniform sample."""

    def __init__(self, path: Path, settings: RobotSettings, seed: int | None = None) -> None:
        self._lock = threading.RLock()
        self._file = CacheFile(path)
        self.frames_seen, entries = self._file.frames_seen, list(self._file.entries.values())
        max_bytes = int(settings.cache_megabytes * 1e6)
        self._stage = StreamStage(settings.cache_frames, max_bytes, entries, random.Random(seed))
        self._unsaved_ids: set[str] = set()
        self._save_changes(self._stage.evict_overflow(CacheChanges()))

    def __len__(self) -> int:
        return len(self._stage.entries)

    def __contains__(self, frame_id: str) -> bool:
        return frame_id in self._stage.entries

    @property
    def total_bytes(self) -> int:
        return self._stage.total_bytes

    def add_frame(
        self, scored_frame: ScoredFrame, is_low_quality: Callable[[], bool] = lambda: False
    ) -> None:
        """Pass a frame to `StreamStage.add_frame`. Changes of weight alone are saved periodically."""
        with self._lock:
            self.frames_seen += 1
            changes = self._stage.add_frame(
                scored_frame.frame, scored_frame.score, scored_frame.rule, is_low_quality
            )
            self._unsaved_ids |= changes.updated
            if changes.added or changes.removed or time.monotonic() - self._saved_at > SAVE_INTERVAL_SECONDS:
                self._save_changes(changes, scored_frame)

    def count_dropped_frames(self, count: int) -> None:
        """Add `count` frames that never reached the stream stage to `frames_seen`."""
        with self._lock:
            self.frames_seen += count

    def capture_frame(self, scored_frame: ScoredFrame) -> None:
        """Write the frame to disk before returning. It is exempt from eviction."""
        with self._lock:
            if len(self.get_captured_ids()) >= MAX_CAPTURES:
                raise InputError(f"{MAX_CAPTURES} captured frames are already waiting for upload")
            self._save_changes(
                self._stage.capture_frame(scored_frame.frame, scored_frame.score), scored_frame
            )
            self._file.flush()

    def get_captured_ids(self) -> list[str]:
        with self._lock:
            return sorted(entry.id for entry in self._stage.entries.values() if entry.captured)

    def get_sketch(self, embedder: str) -> list[SketchEntry]:
        """Return the sketch entries of the frames that `embedder` embedded."""
        with self._lock:
            return [e.to_sketch_entry() for e in self._stage.entries.values() if e.score.embedder == embedder]

    def get_entry(self, frame_id: str) -> CacheEntry:
        return self._stage.entries[frame_id]

    def get_stale_ids(self, model: int, embedder: str | None = None) -> list[str]:
        """Return the frames that a model other than `model` scored, or that `embedder` did not embed.

        The embedder of one model can change between releases of fal.
        """
        with self._lock:
            return [
                entry.id
                for entry in self._stage.entries.values()
                if entry.score.model != model or embedder not in (None, entry.score.embedder)
            ]

    def rescore_frame(self, frame_id: str, compute_score: Callable[[FrameScore], FrameScore]) -> None:
        """Replace a frame's score with `compute_score(old_score)`, unless the frame has left the cache."""
        with self._lock:
            if (entry := self._stage.entries.get(frame_id)) is None:
                return
            score = compute_score(entry.score)
            if entry.score.embedder == score.embedder:
                # The JPEG embeds slightly differently from the live image, and new vectors cost bandwidth.
                score = dataclasses.replace(score, vectors=entry.score.vectors)
            self._stage.update_score(frame_id, score)
            self._save_changes(CacheChanges(updated={frame_id}))

    def read_frame(self, frame_id: str) -> EncodedFrame | None:
        """Return a frame's JPEG, or None if it is not cached. A corrupt frame is removed."""
        with self._lock:
            if encoded := self._file.read_frame(frame_id):
                return encoded
            self.remove_frames([frame_id])
            return None

    def set_pinned_ids(self, frame_ids: Collection[str]) -> None:
        """Pin exactly `frame_ids`, and unpin all other frames."""
        with self._lock:
            toggled = [
                entry for entry in self._stage.entries.values() if entry.pinned != (entry.id in frame_ids)
            ]
            for entry in toggled:
                entry.pinned = not entry.pinned
            if toggled:
                self._save_changes(
                    self._stage.evict_overflow(CacheChanges(updated={entry.id for entry in toggled}))
                )

    def get_pinned_ids(self) -> set[str]:
        with self._lock:
            return {entry.id for entry in self._stage.entries.values() if entry.pinned}

    def remove_frames(self, frame_ids: Collection[str]) -> None:
        """Remove those of `frame_ids` that are cached."""
        with self._lock:
            if cached_ids := {frame_id for frame_id in frame_ids if frame_id in self}:
                for frame_id in cached_ids:
                    self._stage.remove_frame(frame_id)
                self._save_changes(CacheChanges(removed=cached_ids))

    def purge_deleted_data(self) -> None:
        """Erase the remains of removed frames from the disk."""
        with self._lock:
            self._file.purge_deleted_data()

    def close(self) -> None:
        with self._lock:
            self._save_changes(CacheChanges())
            self._file.close()

    def _save_changes(self, changes: CacheChanges, scored_frame: ScoredFrame | None = None) -> None:
        self._unsaved_ids |= changes.updated | changes.removed
        new_frames = {}
        if changes.added and scored_frame:
            self._unsaved_ids.add(changes.added)
            new_frames[changes.added] = EncodedFrame(
                scored_frame.camera, scored_frame.stamp_ns, scored_frame.frame.jpeg
            )
        entries = {frame_id: self._stage.entries.get(frame_id) for frame_id in self._unsaved_ids}
        try:
            self._file.write(entries, new_frames, self.frames_seen)
        except Exception:
            if changes.added:
                self._stage.remove_frame(changes.added)
            raise
        self._unsaved_ids.clear()
        self._saved_at = time.monotonic()
