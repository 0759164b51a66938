"""Reports the changes in a robot's cache to the cloud."""

import time
from collections.abc import Callable, Collection

from fal_core.fleet import protocol
from fal_core.fleet.sketch import SketchEntry

MIN_WINDOW_SECONDS = 3.0  # over a shorter window, a few frames would make the rate fluctuate


class FrameRateMeter:
    """Derives a frame rate from a growing frame count."""

    def __init__(self, frames_seen: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._window_start, self._frame_count, self._rate = clock(), frames_seen, 0.0

    def measure_rate(self, frames_seen: int) -> float:
        """Return frames per second over the last window of at least `MIN_WINDOW_SECONDS`."""
        if (seconds := (now := self._clock()) - self._window_start) >= MIN_WINDOW_SECONDS:
            self._rate = round((frames_seen - self._frame_count) / seconds, 1)
            self._window_start, self._frame_count = now, frames_seen
        return self._rate


class SketchReporter:
    """Sends the difference between a sketch and the last one that the cloud acknowledged."""

    def __init__(self, send: Callable[[protocol.SyncRequest], protocol.SyncResponse]) -> None:
        self.reported: dict[str, protocol.SketchRow] = {}  # the rows that the cloud has, by frame id
        self._send = send
        self.state = protocol.SyncRequest()
        self._revision: int | None = None

    def send_report(
        self, state: protocol.SyncRequest, entries: list[SketchEntry], lost_ids: Collection[str], force: bool
    ) -> protocol.SyncResponse | None:
        """Send `state` and the changes in `entries`. Return None if nothing changed and `force` is false.

        `lost_ids` are requested frames that the robot no longer has.
        """
        rows = {entry.id: protocol.to_sketch_row(entry) for entry in entries}
        base = self._revision if state.embedder == self.state.embedder else None
        # The cloud deletes a lost frame's row, but an identical frame may have been cached since.
        known_rows = (
            {}
            if base is None
            else {frame_id: row for frame_id, row in self.reported.items() if frame_id not in lost_ids}
        )
        changed = [
            row._replace(vectors=None)
            if frame_id in known_rows and known_rows[frame_id].vectors == row.vectors
            else row
            for frame_id, row in rows.items()
            if known_rows.get(frame_id) != row
        ]
        removed = [bytes.fromhex(frame_id) for frame_id in (known_rows.keys() - rows.keys()).union(lost_ids)]
        if base is not None and not (force or changed or removed or state != self.state):
            return None
        request = state.model_copy(update={"base": base, "changed": changed, "removed": removed})
        # Every release repeats the whole sketch under a new embedder version, which dominates the uplink.
        is_reembedded = self.state.embedder not in ("", state.embedder)
        response = self._send(protocol.compress_rows(request, is_lossy=is_reembedded))
        self._revision = response.revision
        if response.revision is None and base is not None:
            return self.send_report(state, entries, lost_ids, force)
        self.reported, self.state = rows, state
        return response
