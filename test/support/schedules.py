"""A deterministic simulation of the real coordinator, store, collectors and caches, with seeded faults."""

import contextlib
import functools
import gc
import random
import shutil
import sqlite3
from collections import Counter
from types import SimpleNamespace
from unittest import mock

from sqlalchemy import event, select

from fal_cloud.coordination import robots, sketches
from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.errors import NotFoundError, NotRequestedError
from fal_cloud.frames import uploads
from fal_cloud.labeling import frame_labels
from fal_cloud.models import registry
from fal_cloud.store.schema import FrameRow, LabelRow, RequestRow, RoundRow, SketchRow
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import deserialize_label
from fal_core.fleet import protocol
from fal_core.fleet.rounds import Action
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.collection.collector import Collector
from fal_robot.sync.client import CloudError
from fal_robot.sync.uplink import Uplink
from support.frames import make_noise_frame, make_scoring

DISTINCT_FRAME_COUNT = 24  # small, so that robots observe the same frames
STEP_COUNT = 90
UNEMBEDDED_FRAMES_QUERY = select(FrameRow).filter_by(embedder="")
PENDING_WORK_QUERIES = {
    "rounds": select(RoundRow.id).filter_by(closed=False),
    "requests": select(RequestRow.frame),
    "sketches": select(SketchRow.robot, SketchRow.frame),
}


@functools.cache
def make_frame_and_scoring(seed, embedder):
    return make_noise_frame(seed, (8, 8)), make_scoring(seed, embedder=embedder)


class FaultyNetwork:
    """Drops, duplicates, delays and reorders HTTP calls and ROS messages at a seeded `fault_rate`."""

    def __init__(self, rng):
        self.rng, self.fault_rate, self.pending = rng, rng.choice([0.0, 0.1, 0.3]), []

    def should_fail(self):
        return self.rng.random() < self.fault_rate

    def send_message(self, callback):
        for _ in range(1 + self.should_fail()):
            if self.should_fail():
                self.pending += [callback] * self.rng.randrange(2)
            else:
                self.pending.insert(0, callback)

    def call_handler(self, handler):
        if self.should_fail():
            self.pending.append(handler)
        if self.should_fail():
            raise CloudError("the request was lost")
        try:
            response = handler()
        except (NotRequestedError, NotFoundError) as error:
            raise CloudError(str(error), 403 if isinstance(error, NotRequestedError) else 404) from None
        if self.should_fail():
            raise CloudError("the response was lost")
        return response

    def flush_pending(self, max_count):
        for _ in range(min(max_count, len(self.pending))):
            with contextlib.suppress(NotRequestedError, NotFoundError):
                self.pending.pop(self.rng.randrange(len(self.pending)) if self.should_fail() else 0)()


class SimulatedRobot:
    """A real collector and cache. It also replaces their `CloudClient`, and calls the cloud without HTTP."""

    def __init__(self, simulation, name):
        self.simulation, self.name, self.uplink = simulation, name, Uplink()
        self.directory = simulation.fleet.directory / "robots"
        self.config = robots.register_robot(simulation.fleet, name, self.directory / f"{name}.yaml")
        self.clock_skew = simulation.rng.choice([0, 3e5, -1e9])
        self.cache = self.collector = None
        self.start()

    def start(self):
        """Start the robot. If it is running, stop it first without a clean shutdown."""
        self.stop()
        simulation = self.simulation
        self.cache = FrameCache(
            self.directory / f"{self.name}.db", self.config.robot, simulation.rng.random()
        )
        model = SimpleNamespace(embedder=simulation.embedder, classes=[])
        models = SimpleNamespace(deployed=SimpleNamespace(release=SimpleNamespace(model=1), model=model))
        on_graph = simulation.rng.random() < 0.8
        self.collector = Collector(
            self.config, self.cache, models, self, simulation.submit_action, lambda: on_graph
        )

    def stop(self):
        if self.cache is not None:
            self.cache._file.close()
        self.cache = self.collector = None

    def sample_frame(self):
        seed = self.simulation.rng.randrange(DISTINCT_FRAME_COUNT)
        stamp_ns = int((self.simulation.wall_time + self.clock_skew) * 1e9)
        return ScoredFrame(*make_frame_and_scoring(seed, self.simulation.embedder), "", stamp_ns)

    def add_frames(self):
        for _ in range(3):
            self.cache.add_frame(self.sample_frame())

    def capture_frame(self):
        self.collector.capture_frame(scored_frame := self.sample_frame())
        self.simulation.captured.setdefault(self.name, set()).add(scored_frame.frame.id)

    def take_turn(self):
        with contextlib.suppress(CloudError):
            self.collector._take_turn()

    def sync_and_upload(self):
        self.collector.sync_service.force_sync()
        with contextlib.suppress(CloudError):
            self.collector.sync_service._sync_and_upload()

    def send_sync(self, request):
        def handle_request():
            fleet = self.simulation.fleet
            body = protocol.pack_body(request)
            received = protocol.decompress_rows(protocol.unpack_body(protocol.SyncRequest, body))
            with fleet.store.write() as session:
                robots.record_traffic(session, {robots.TrafficKey(self.name, True): 0})
                return sketches.handle_sync(fleet, session, self.name, received)

        return self.simulation.network.call_handler(handle_request)

    def fetch_fleet_sketch(self, round_id):
        simulation = self.simulation
        return simulation.network.call_handler(lambda: simulation.coordinator.get_fleet_sketch(round_id))

    def upload_frame(self, frame_id, frame):
        arguments = (self.simulation.fleet, self.name, frame_id, frame.jpeg, frame.camera, frame.stamp_ns)
        self.simulation.network.call_handler(lambda: uploads.receive_frame(*arguments))
        self.simulation.uploaded[frame_id] = frame.jpeg


class Simulation:
    """One schedule of events and faults, determined by `seed`."""

    def __init__(self, fleet, seed):
        self.fleet, self.rng = fleet, random.Random(seed)
        self.network = FaultyNetwork(self.rng)
        self.wall_time, self.monotonic_time = 1.8e9, 0.0
        self.robots, self.published = [], []
        self.uploaded, self.captured, self.labels = {}, {}, {}  # only what has been acknowledged
        with fleet.store.read() as session:
            self.embedder = registry.get_deployed_model(session).embedder

    def run(self):
        self.restart_cloud()
        for _ in range(2):
            self.add_robot()
        for _ in range(STEP_COUNT):
            self.run_random_event()
        self.drain_pending_work()

    def run_random_event(self):
        robot = self.rng.choice(self.robots)
        event_weights = {
            self.run_coordinator: 8,
            self.process_messages: 10,
            self.request_round: 3,
            self.advance_time: 2,
            self.label_frame: 2,
            self.restart_cloud: 0.5,
            self.adjust_wall_clock: 0.5,
            self.add_robot: 0.5,
            robot.start: 1,
        }
        if robot.collector:
            event_weights |= {
                robot.add_frames: 4,
                robot.sync_and_upload: 8,
                robot.capture_frame: 0.5,
                robot.stop: 0.5,
            }
        self.rng.choices(list(event_weights), list(event_weights.values()))[0]()

    def drain_pending_work(self):
        """Disable faults, start all stopped robots, and run until no work is pending."""
        self.network.fault_rate = 0
        for robot in self.robots:
            if not robot.collector:
                robot.start()
        # The bound is one iteration per turn in the open round and a requested one, plus uploads and reports.
        for _ in range(2 * (len(self.robots) + 4)):
            self.run_coordinator()
            self.process_messages(1000)
            for robot in self.robots:
                robot.sync_and_upload()
            self.advance_time(self.fleet.config.rounds.turn_timeout + 1)
            if not self.get_pending_work():
                break

    def add_robot(self):
        self.robots.append(robot := SimulatedRobot(self, f"robot{len(self.robots)}"))
        robot.add_frames()
        robot.sync_and_upload()

    def restart_cloud(self):
        self.coordinator = Coordinator(self.fleet, lambda: self.wall_time, lambda: self.monotonic_time)

    def adjust_wall_clock(self):
        self.wall_time += self.rng.uniform(-500, 500)

    def advance_time(self, seconds=None):
        seconds = seconds or self.rng.choice([1, 11, 120])
        self.wall_time += seconds
        self.monotonic_time += seconds

    def request_round(self):
        self.coordinator.request_round(self.rng.randint(1, 4))

    def run_coordinator(self):
        if self.captured:  # in a real cloud, the prelabeler embeds captured frames
            with self.fleet.store.write() as session:
                for frame in session.scalars(UNEMBEDDED_FRAMES_QUERY):
                    frame.embedder, frame.vectors = self.embedder, make_scoring(DISTINCT_FRAME_COUNT).vectors
        self.publish_messages(self.coordinator.tick())

    def process_messages(self, max_count=6):
        self.network.flush_pending(max_count)
        for robot in self.robots:
            if robot.collector:
                robot.take_turn()

    def publish_messages(self, messages):
        self.published += messages
        for message in messages:
            for robot in self.robots:
                self.network.send_message(
                    lambda m=message, r=robot: r.collector and r.collector.handle_message(m)
                )

    def submit_action(self, action):
        self.network.send_message(lambda: self.publish_messages(self.coordinator.receive_action(action, 0)))

    def label_frame(self):
        """Label one uploaded frame, and retry until the cloud acknowledges it, as the web app does."""
        if not (unlabeled := sorted(self.uploaded.keys() - self.labels.keys())):
            return
        frame_id, label = self.rng.choice(unlabeled), [Box(0, 0, self.rng.randint(2, 8), 8, 0)]

        def save_label():
            with self.fleet.store.write() as session:
                return frame_labels.save_label(session, frame_id, label, "test", replaces=0)

        while frame_id not in self.labels:
            with contextlib.suppress(CloudError):
                self.network.call_handler(save_label)
                self.labels[frame_id] = label

    def get_pending_work(self):
        """Return the open rounds, upload requests, out-of-sync sketch entries and pinned frames, if any."""
        with self.fleet.store.read() as session:
            pending = {name: set(session.execute(query)) for name, query in PENDING_WORK_QUERIES.items()}
        cached = {(robot.name, frame) for robot in self.robots for frame in robot.cache.get_stale_ids(0)}
        pinned = [
            frame
            for robot in self.robots
            for frame in (*robot.cache.get_pinned_ids(), *robot.cache.get_captured_ids())
        ]
        pending |= {"sketches": pending["sketches"] ^ cached, "pins": pinned}
        return {name: items for name, items in pending.items() if items}

    def check_invariants(self):
        assert not self.get_pending_work()
        with self.fleet.store.read() as session:
            frames = session.scalars(select(FrameRow)).all()
            budgets = dict(session.execute(select(RoundRow.id, RoundRow.budget)).all())
            labels = [
                (row.frame, deserialize_label(row.content)) for row in session.scalars(select(LabelRow))
            ]
        stored = {path.stem: path.read_bytes() for path in self.fleet.directory.glob("frames/*/*")}
        assert stored.keys() == {frame.id for frame in frames}
        assert self.uploaded.items() <= stored.items()
        assert set().union(*self.captured.values()) <= stored.keys()
        assert sorted(labels) == sorted(self.labels.items())
        frame_counts = Counter(frame.round for frame in frames if frame.round)
        assert all(count <= budgets[round_id] for round_id, count in frame_counts.items())
        actions = [message for message in self.published if isinstance(message, Action)]
        assert len({(action.round, action.turn) for action in actions}) == len(actions)
        offers = [(action.round, frame) for action in actions for frame in action.frames]
        assert len(set(offers)) == len(offers)


class SimulationFactory(contextlib.ExitStack):
    """Resets and reuses one fleet for each simulation, so that SQLAlchemy compiles each statement once.

    It disables the cloud's fsync. Only processes restart, so no written data is lost.
    """

    def __init__(self, fleet):
        super().__init__()
        self._fleet, self._simulation = fleet, None
        self._initial_database = self.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
        fleet.store.close()
        self.callback(fleet.store.close)
        event.listen(fleet.store.engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
        with contextlib.closing(fleet.store.engine.raw_connection()) as connection:
            connection.driver_connection.backup(self._initial_database)
        self.enter_context(mock.patch("os.fsync", lambda _: None))
        self.enter_context(
            mock.patch("time.time", lambda: self._simulation.wall_time if self._simulation else 0)
        )
        gc.freeze()  # otherwise each collection would traverse all of torch's objects
        self.callback(gc.unfreeze)
        self.callback(self._reset_fleet)

    def create_simulation(self, seed):
        self._reset_fleet()
        self._simulation = Simulation(self._fleet, seed)
        return self._simulation

    def _reset_fleet(self):
        for robot in self._simulation.robots if self._simulation else ():
            robot.stop()
        for name in ("robots", "frames"):
            shutil.rmtree(self._fleet.directory / name, ignore_errors=True)
        with contextlib.closing(self._fleet.store.engine.raw_connection()) as connection:
            self._initial_database.backup(connection.driver_connection)
