"""Everything that a robot does apart from perception."""

import queue
import time
from collections import deque
from collections.abc import Callable
from http import HTTPStatus

from fal_core.config.schema import RobotConfig
from fal_core.fleet import protocol
from fal_core.fleet.relay import RobotRelay
from fal_core.fleet.rounds import Action, Round
from fal_core.utils.processes import Worker
from fal_robot import memory
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.collection.scoring import StreamScorer, find_skip_reason
from fal_robot.sync.client import CloudClient, CloudError
from fal_robot.sync.model_manager import ModelManager
from fal_robot.sync.service import SyncService

MAX_QUEUED_FRAMES = 8
MAX_QUEUED_MESSAGES = 10_000
IDLE_SECONDS = 5.0
# While perception is never idle, rescoring pauses for this multiple of the time that each frame took.
RESCORING_PAUSE_FACTOR = 2


class Collector:
    """Caches frames, installs releases, rescores and takes turns, each in its own thread.

    `propose` publishes an action. `is_on_graph` returns whether the cloud subscribes to those actions.
    """

    def __init__(
        self,
        config: RobotConfig,
        cache: FrameCache,
        models: ModelManager,
        cloud: CloudClient,
        propose: Callable[[Action], None],
        is_on_graph: Callable[[], bool],
    ) -> None:
        self.relay = RobotRelay(config.name, config.cloud.key, config.cloud.public_key)
        self.sync_service = SyncService(
            cache, cloud, config.robot.sync_interval, self._build_sync_request, self._on_sync_response
        )
        self.low_quality_frame_count = 0
        self._settings = config.robot
        self._cache, self._models, self._cloud = cache, models, cloud
        self._propose, self._is_on_graph = propose, is_on_graph
        self._frame_queue: deque[ScoredFrame] = deque(maxlen=MAX_QUEUED_FRAMES)
        self._dropped_count = self._recorded_dropped_count = 0  # frames that overflowed the queue
        self._message_queue: queue.Queue[Round | Action] = queue.Queue(MAX_QUEUED_MESSAGES)

        self._cache_worker = Worker("cache", self._cache_next_frame, IDLE_SECONDS)
        self._release_worker = Worker("release", self._install_release, IDLE_SECONDS)
        self._rescore_worker = Worker("rescoring", self._rescore_next_frame, IDLE_SECONDS)
        self._turn_worker = Worker("turn", self._take_turn, IDLE_SECONDS)
        self._workers = [
            self._cache_worker,
            self._release_worker,
            self._rescore_worker,
            self._turn_worker,
            *self.sync_service.workers,
        ]

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop(wait=False)
        # The other workers may be blocked on the network, so they are not joined.
        for worker in (self._cache_worker, self._rescore_worker, self._release_worker):
            worker.stop()

    @property
    def problem(self) -> str:
        return self._get_local_problem() or self.sync_service.problem

    def add_frame(self, scored_frame: ScoredFrame) -> None:
        """Queue a frame without blocking. If the queue is full, its oldest frame is dropped."""
        if not self.sync_service.paused:
            self._dropped_count += len(self._frame_queue) == MAX_QUEUED_FRAMES
            self._frame_queue.append(scored_frame)
            self._cache_worker.wake()

    def capture_frame(self, scored_frame: ScoredFrame) -> None:
        """Cache a frame unconditionally, and report it to the cloud at once."""
        self._cache.capture_frame(scored_frame)
        self.sync_service.force_sync()

    def handle_message(self, message: Round | Action) -> None:
        """Queue a message from the fleet's topics. It is dropped if the queue is full."""
        if not self._message_queue.full():
            self._message_queue.put_nowait(message)
        self._turn_worker.wake()

    def _get_local_problem(self) -> str:
        problem = self._release_worker.problem or self._cache_worker.problem or self._rescore_worker.problem
        if deployed := self._models.deployed:
            for name in set(self._settings.favored_classes) - set(deployed.model.classes):
                problem = problem or f"robot.favored_classes: {name!r} is not among {deployed.model.classes}"
        return problem[: protocol.MAX_PROBLEM_LENGTH]

    def _cache_next_frame(self) -> bool:
        if not self._frame_queue:
            return False
        scored_frame, dropped_count = self._frame_queue.popleft(), self._dropped_count
        self._cache.count_dropped_frames(dropped_count - self._recorded_dropped_count)
        self._recorded_dropped_count = dropped_count
        self._cache.add_frame(scored_frame, lambda: self._is_low_quality(scored_frame))
        return True

    def _is_low_quality(self, scored_frame: ScoredFrame) -> bool:
        is_low_quality = bool(find_skip_reason(scored_frame.frame, self._settings))
        self.low_quality_frame_count += is_low_quality
        return is_low_quality

    def _build_sync_request(self) -> protocol.SyncRequest:
        deployed = self._models.deployed
        model, embedder = (deployed.release.model, deployed.model.embedder) if deployed else (0, "")
        return protocol.SyncRequest(
            model=model,
            embedder=embedder,
            frames_seen=self._cache.frames_seen,
            poor_frames=self.low_quality_frame_count,
            stale=len(self._cache.get_stale_ids(model, embedder)),
            on_graph=self._is_on_graph(),
            problem=self._get_local_problem(),
            captured=[bytes.fromhex(frame) for frame in self._cache.get_captured_ids()],
        )

    def _on_sync_response(self) -> None:
        self._release_worker.wake()
        self._turn_worker.wake()  # a round can arrive before the response to the report that it waited for

    def _install_release(self) -> None:
        response = self.sync_service.last_response
        if response and self._models.install_release(response.release, self._cloud.download_model):
            self._rescore_worker.wake()
            self.sync_service.report_changes()
            self._models.camera_activity.idle.wait(1.0)  # a frame in progress holds the previous model
            memory.release_free_memory()

    def _rescore_next_frame(self) -> bool:
        if (deployed := self._models.deployed) is None:
            return False
        if not (stale_ids := self._cache.get_stale_ids(deployed.release.model, deployed.model.embedder)):
            return False
        start = time.monotonic()
        # Newest first: new frames resemble those most, and are compared only with rescored frames.
        scorer = StreamScorer(deployed.model, deployed.scorer, self._settings)
        scorer.rescore_frame(self._cache, stale_ids[-1])
        if len(stale_ids) == 1:
            self.sync_service.report_changes()
        self._models.camera_activity.idle.wait(RESCORING_PAUSE_FACTOR * (time.monotonic() - start))
        return True

    def _take_turn(self) -> bool:
        while not self._message_queue.empty():
            self.relay.handle_message(self._message_queue.get_nowait())
        if self.relay.round and self.relay.needs_sketch:
            try:
                self.relay.load_sketch(self._cloud.fetch_fleet_sketch(self.relay.round.id))
            except CloudError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
                self.relay.skip_round()  # the round is over
        if (action := self.relay.take_turn(self.sync_service.get_reported_entries)) is None:
            return False
        self.sync_service.pin_offers(action)
        self._propose(action)
        return True
