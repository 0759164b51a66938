"""A robot's side of synchronization: it reports the cache, applies responses and uploads frames."""

import logging
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from fal_core.fleet import protocol
from fal_core.fleet.rounds import Action
from fal_core.fleet.sketch import SketchEntry
from fal_core.utils.processes import Worker
from fal_robot.collection.cache import FrameCache
from fal_robot.sync.client import CloudClient, CloudError
from fal_robot.sync.reporter import FrameRateMeter, SketchReporter
from fal_robot.sync.uplink import QuotaExceededError

log = logging.getLogger(__name__)


class SyncService:
    """Syncs every `interval` seconds, and when a long poll shows a change. The caller starts `workers`.

    `build_request` returns the robot's state, and `on_response` is called after each response is applied.
    """

    def __init__(
        self,
        cache: FrameCache,
        cloud: CloudClient,
        interval: float,
        build_request: Callable[[], protocol.SyncRequest],
        on_response: Callable[[], None],
    ) -> None:
        self.last_response: protocol.SyncResponse | None = None
        self.paused = False  # while set, only captured frames are uploaded
        self._cache, self._cloud, self._interval = cache, cloud, interval
        self._build_request, self._on_response = build_request, on_response
        self._reporter = SketchReporter(cloud.send_sync)
        self._sketches: dict[str, list[SketchEntry]] = {}  # as reported, for the last two embedder versions
        self._lost_ids: list[str] = []  # requested frames that are no longer cached
        self._change_counters = protocol.ChangeCounters()
        self._sync_forced = threading.Event()
        self._offers: dict[str, int] = {}  # the round of each offer, by frame id
        self._pin_lock = threading.Lock()
        self._last_erasure_id = 0
        self._meter = FrameRateMeter(cache.frames_seen)
        self._sender = Worker("link", self._sync_and_upload, interval)
        self._listener = Worker("news", self._poll_changes, interval)
        self.workers = [self._sender, self._listener]

    @property
    def is_connected(self) -> bool:
        return self.last_response is not None and not self.problem

    @property
    def problem(self) -> str:
        return self._sender.problem

    def report_changes(self) -> None:
        """Sync without waiting for the interval, if anything has changed."""
        self._sender.wake()

    def force_sync(self) -> None:
        """Sync without waiting for the interval, even if nothing has changed."""
        self._sync_forced.set()
        self._sender.wake()

    def get_reported_entries(self, embedder: str) -> list[SketchEntry] | None:
        """Return the cached frames as last reported under `embedder`, or None if there was no such report.

        The pool stage can select only reported frames. The previous version is kept for a round that opened
        before a release.
        """
        if (entries := self._sketches.get(embedder)) is None:
            return None
        return [entry for entry in entries if entry.id in self._cache]

    def pin_offers(self, action: Action) -> None:
        """Exempt the frames of `action` from eviction until its round closes."""
        with self._pin_lock:
            self._offers |= dict.fromkeys(action.frames, action.round)
            self._cache.set_pinned_ids(self._cache.get_pinned_ids().union(action.frames))

    def _sync_and_upload(self) -> bool:
        state, reported = self._build_request(), self._reporter.state
        state.holding = self.paused or self._cloud.uplink.is_holding_frames()
        state.cache_bytes, state.erased = self._cache.total_bytes, self._last_erasure_id
        state.frame_rate = self._meter.measure_rate(state.frames_seen)
        force = self._sync_forced.is_set() or bool(self.problem) or state.holding != reported.holding
        if state.stale and not force and state.model == reported.model:
            return False  # one report after rescoring costs less than several during it
        self._sync_forced.clear()
        if (response := self._send_report(state, force)) is None:
            return False
        self._apply_response(response)
        self._lost_ids, handled_count = [], 0
        for frame_id in response.requests:
            if self.paused and frame_id not in self._cache.get_captured_ids():
                continue
            try:
                self._upload_frame(frame_id)
            except QuotaExceededError:
                return not state.holding  # run once more to report that uploads are held
            handled_count += 1
        return bool(handled_count or response.stored or response.erasures)

    def _send_report(self, state: protocol.SyncRequest, force: bool) -> protocol.SyncResponse | None:
        """Until the cache is rescored, the cloud keeps the previous sketch, and so never has half of one."""
        previous = self._reporter.state.embedder
        if state.stale and previous:
            state.embedder, entries = previous, self.get_reported_entries(previous) or []
        else:
            entries = self._cache.get_sketch(state.embedder)
        response = self._reporter.send_report(state, entries, self._lost_ids, force)
        if state.embedder != previous:
            self._sketches = {previous: self._sketches.get(previous, []), state.embedder: entries}
        else:
            self._sketches[previous] = entries
        return response

    def _apply_response(self, response: protocol.SyncResponse) -> None:
        self.last_response = response
        self._sender.interval = max(self._interval, response.least_interval)
        self._cache.remove_frames(response.stored)
        if response.erasures:
            self._apply_erasures(response.erasures)
        with self._pin_lock:
            closed_round = response.closed_round
            self._offers = {
                frame_id: round_id for frame_id, round_id in self._offers.items() if round_id > closed_round
            }
            self._cache.set_pinned_ids({*response.requests, *self._offers})
        self._on_response()
        self._listener.wake()

    def _apply_erasures(self, erasures: list[protocol.Erasure]) -> None:
        for frame_id in self._cache.get_stale_ids(model=-1):  # every frame
            if encoded := self._cache.read_frame(frame_id):
                timestamp = protocol.to_unix_seconds(encoded.stamp_ns, time.time())
                if timestamp is None or any(
                    erasure.since <= timestamp < erasure.until for erasure in erasures
                ):
                    self._cache.remove_frames([frame_id])
        self._cache.purge_deleted_data()
        self._last_erasure_id = max(erasure.id for erasure in erasures)
        self._sync_forced.set()

    def _upload_frame(self, frame_id: str) -> None:
        if (encoded := self._cache.read_frame(frame_id)) is None:
            self._lost_ids.append(frame_id)
            return
        try:
            self._cloud.upload_frame(frame_id, encoded)
        except CloudError as error:
            if error.status == HTTPStatus.FORBIDDEN:  # the request has expired
                return
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            log.error("The cloud permanently rejected frame %s: %s", frame_id, error)
            self._lost_ids.append(frame_id)
        self._cache.remove_frames([frame_id])

    def _poll_changes(self) -> bool:
        if not self.is_connected:
            return False
        try:
            counters = self._cloud.wait_for_changes(self._change_counters)
        except (CloudError, QuotaExceededError):
            time.sleep(1)
            self.force_sync()  # the sender reports the failure, and retries
            return True
        if counters != self._change_counters:
            self._change_counters = counters
            self.force_sync()
        return True
