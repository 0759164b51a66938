"""Times one round of a real `fal cloud` process with simulated robots, for each fleet size.

Each robot has its own token, key and connections. Over TLS and DDS, it reports its cache, long-polls for
changes, fetches the fleet sketch, signs its action and uploads frames. All robots share one ROS node and one
copy of the turn state, which real robots compute in parallel. Their embeddings are MNIST digits, reduced by
PCA, with added noise, and sampled from each robot's own class distribution. The centralized baseline is one
greedy selection over all frames, with no quotas or sampling. Both selections are scored on all frames.
"""

import multiprocessing
import random
import resource
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import rclpy
from sqlalchemy import insert, select

import common
import relay
from fal_cloud.fleet import Fleet
from fal_cloud.frames import uploads
from fal_cloud.models import registry
from fal_cloud.store.schema import FrameRow
from fal_core.config.schema import RobotConfig
from fal_core.embeddings.quantization import DIMENSIONS, quantize_vectors
from fal_core.fleet import protocol, sketch
from fal_core.fleet.relay import SKETCH_PREFETCH_TURNS
from fal_core.fleet.rounds import Action, Round, TurnState, build_objective_sketch
from fal_core.fleet.signing import sign_message
from fal_core.fleet.sketch import FleetSketch, FrameEmbedding, SketchEntry
from fal_core.images.frames import Frame, compute_frame_id
from fal_core.objectives import OBJECTIVES, Query
from fal_core.utils.processes import Worker, stop_children
from fal_robot.collection.cache_file import EncodedFrame
from fal_robot.sync.client import CloudClient
from fal_robot.sync.reporter import SketchReporter
from fal_robot.sync.uplink import Uplink
from fal_ros import fleet as topics
from live import LiveFleet, start_live_fleet

RELATIVE_NOISE = 0.1  # in standard deviations of the embeddings, so that no two frames are equal
DEFAULT_FILE_LIMIT = 1024
IDLE_SECONDS = 5.0
# Threads that wait for the GIL poll at this interval. At the default 5 ms, 2,000 threads can stall it.
GIL_SWITCH_SECONDS = 0.5
BLANK_FRAME = Frame(np.zeros((8, 8, 3), np.uint8))


def make_jpeg(robot: str, index: int) -> bytes:
    """Return a unique JPEG. Inserting a comment segment is cheaper than encoding a new image."""
    comment = f"{robot} {index}".encode()
    segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment
    return BLANK_FRAME.jpeg[:2] + segment + BLANK_FRAME.jpeg[2:]


class EmbeddingSampler:
    def __init__(self, mnist_path: Path) -> None:
        self._embeddings, digits = relay.load_reduced_mnist(mnist_path)
        self._rows = [np.flatnonzero(digits == digit) for digit in range(10)]
        self._noise, self._rng = RELATIVE_NOISE * self._embeddings.std(), np.random.default_rng(0)

    def sample_vectors(self, count: int, alpha: float = relay.DIRICHLET_ALPHA) -> list[bytes]:
        counts = self._rng.multinomial(count, self._rng.dirichlet([alpha] * 10))
        rows = np.concatenate([self._rng.choice(*draw) for draw in zip(self._rows, counts, strict=True)])
        packed = quantize_vectors(
            self._embeddings[rows] + self._rng.normal(0, self._noise, (count, DIMENSIONS))
        )
        return [packed[start : start + DIMENSIONS] for start in range(0, len(packed), DIMENSIONS)]

    def sample_cache(self, robot: str, count: int) -> list[SketchEntry]:
        weights = self._rng.geometric(0.2, count).tolist()
        uncertainties = (
            self._rng.integers(protocol.UNCERTAINTY_STEPS, size=count) / protocol.UNCERTAINTY_STEPS
        ).tolist()
        return [
            SketchEntry(
                compute_frame_id(make_jpeg(robot, index)), vectors, weights[index], uncertainties[index]
            )
            for index, vectors in enumerate(self.sample_vectors(count))
        ]


class CountingUplink(Uplink):
    """Counts sent bytes except frames. Bytes from the worker threads are routine: they need no round."""

    def __init__(self) -> None:
        super().__init__()
        self.sent_bytes = Counter[str]()

    def reserve_bytes(self, byte_count: int, is_frame: bool) -> None:
        if not is_frame:
            is_routine = threading.current_thread().name in ("sync", "poll")
            self.sent_bytes["routine" if is_routine else "round"] += byte_count


class SimulatedRobot:
    def __init__(self, config: RobotConfig, cache: list[SketchEntry], embedder: str) -> None:
        self.config, self.cache, self.uplink = config, cache, CountingUplink()
        self.client = CloudClient(config.cloud, self.uplink)
        self.latencies: list[float] = []  # of its reports, in seconds
        self._reporter = SketchReporter(self._send_timed_sync)
        self._state = protocol.SyncRequest(model=1, embedder=embedder)
        self._counters = protocol.ChangeCounters(release=1)
        self._send_report()
        self._changed = threading.Event()
        self._report_interval = random.uniform(0, self._report_interval)  # real robots are not synchronized
        self.workers = [Worker("sync", self._report_and_upload, 0), Worker("poll", self._poll_changes, 0)]

    def _send_timed_sync(self, request: protocol.SyncRequest) -> protocol.SyncResponse:
        start = time.monotonic()
        response = self.client.send_sync(request)
        self.latencies.append(time.monotonic() - start)
        return response

    def _send_report(self) -> protocol.SyncResponse:
        response = self._reporter.send_report(self._state, self.cache, [], force=True)
        self._report_interval = max(self.config.robot.sync_interval, response.least_interval)
        return response

    def _report_and_upload(self) -> None:
        self._changed.wait(self._report_interval)
        self._changed.clear()
        response = self._send_report()
        for index, entry in enumerate(self.cache):
            if entry.id in response.requests:
                self.client.upload_frame(
                    entry.id, EncodedFrame("/camera", 0, make_jpeg(self.config.name, index))
                )

    def _poll_changes(self) -> None:
        if (counters := self.client.wait_for_changes(self._counters)) != self._counters:
            self._counters = counters
            self._changed.set()


class RelayDriver:
    """Computes and publishes every robot's turn, on one ROS node."""

    def __init__(self, live: LiveFleet, robots: dict[str, SimulatedRobot]) -> None:
        self.round: Round | None = None
        self.received_bytes = self.sketch_bytes = 0  # per robot
        self._robots, self._node = robots, live.node
        self._accepted: dict[int, Action] = {}
        self.proposals = topics.PROPOSED_ACTIONS.create_publisher(live.node)
        for topic in (topics.ROUNDS, topics.ACCEPTED_ACTIONS):
            topic.create_subscription(live.node, self._handle_message)

    def wait_for_round(self) -> Round:
        while self.round is None:
            rclpy.spin_once(self._node)
        return self.round

    def take_turns(self, round_: Round) -> float:
        """Return the time of the last action. The cloud accepts that action only after the pool stage."""
        turns, fetches = None, dict[str, Future[bytes] | None]()
        with ThreadPoolExecutor(SKETCH_PREFETCH_TURNS) as executor:
            for turn, name in enumerate(round_.robots):
                for upcoming in round_.robots[turn : turn + SKETCH_PREFETCH_TURNS + 1]:
                    if upcoming not in fetches:
                        fetches[upcoming] = executor.submit(
                            self._robots[upcoming].client.fetch_fleet_sketch, round_.id
                        )
                if fetch := fetches[name]:
                    self.sketch_bytes, fetches[name] = len(fetch.result()), None
                    turns = turns or TurnState(round_, FleetSketch.from_bytes(fetch.result()))
                robot = self._robots[name]
                action = sign_message(
                    turns.compute_next_action(robot.cache, by_cloud=False), robot.config.cloud.key
                )
                robot.uplink.reserve_bytes(topics.get_serialized_size(action), is_frame=False)
                self.proposals.publish(topics.to_ros(action))
                taken_at = time.monotonic()
                while turn not in self._accepted:
                    rclpy.spin_once(self._node)
                turns.add_action(self._accepted[turn])
        return taken_at

    def _handle_message(self, message: Round | Action) -> None:
        self.received_bytes += topics.get_serialized_size(message)
        if isinstance(message, Round):
            self.round = message
        else:
            self._accepted[message.turn] = message


def store_labeled_frames(fleet: Fleet, labeled: list[bytes]) -> str:
    """Store one labeled frame per vector in `labeled`, and return the embedder version."""
    with fleet.store.write() as session:
        embedder = registry.get_deployed_model(session).embedder
        shared_columns = {"source": "", "stored_at": 0, "taken_at": 0, "width": 8, "height": 8, "size": 0}
        session.execute(
            insert(FrameRow).values(purpose="train", state="labeled", embedder=embedder, **shared_columns),
            [{"id": compute_frame_id(vectors), "vectors": vectors} for vectors in labeled],
        )
        queued = uploads.store_pixels(
            fleet, BLANK_FRAME, ""
        )  # so that the cloud loads its model before the round
        queued.purpose = "train"
        session.add(queued)
    return embedder


def is_prelabeled(fleet: Fleet) -> bool:
    with fleet.store.read() as session:
        return session.get_one(FrameRow, BLANK_FRAME.id).model is not None


def start_cloud(live: LiveFleet) -> psutil.Process:
    """Start the cloud with the default open-file limit of a service."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (DEFAULT_FILE_LIMIT, hard_limit))
    cloud = psutil.Process(live.start_cloud().pid)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    live.wait_until(lambda: is_prelabeled(live.fleet))
    return cloud


def read_peak_megabytes(process: psutil.Process) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 // 10**6


def run_round(live: LiveFleet, cloud: psutil.Process, robots: dict[str, SimulatedRobot]) -> dict[str, float]:
    driver, budget = RelayDriver(live, robots), live.fleet.config.rounds.budget
    live.wait_until(driver.proposals.get_subscription_count)
    live.wait_until(lambda: all(robot["present"] for robot in live.list_robots()), poll_interval=1)
    idle_cores = cloud.cpu_percent(IDLE_SECONDS) / 100
    for robot in robots.values():
        robot.latencies.clear()
        robot.uplink.sent_bytes["routine"] = 0

    start = time.monotonic()
    live.http.post("api/rounds").raise_for_status()
    round_, opened_at = driver.wait_for_round(), time.monotonic()
    relayed_at, closed_at = driver.take_turns(round_), time.monotonic()
    live.wait_until(lambda: live.get_last_round()["uploaded"] == budget)
    seconds = time.monotonic() - start
    latencies = [latency for robot in robots.values() for latency in robot.latencies]
    sent_bytes = sum((robot.uplink.sent_bytes for robot in robots.values()), Counter[str]())
    return {
        "round_seconds": seconds,
        "opening_seconds": opened_at - start,
        "relay_seconds": relayed_at - opened_at,
        "pool_seconds": closed_at - relayed_at,
        "robot_turns": live.get_last_round()["robot_turns"],
        "cloud_peak_megabytes": read_peak_megabytes(cloud),
        "cloud_idle_cores": idle_cores,
        "median_report_seconds": float(np.median(latencies)),
        "slowest_report_seconds": max(latencies),
        "sent_bytes_a_robot": sent_bytes["round"] // len(robots),
        "routine_bytes_a_robot_minute": round(60 * sent_bytes["routine"] / len(robots) / seconds),
        "fetched_bytes_a_robot": driver.sketch_bytes,
        "heard_bytes_a_robot": driver.received_bytes,
    }


def compute_gain_ratio(fleet: Fleet, caches: dict[str, list[SketchEntry]], labeled: list[bytes]) -> float:
    cached, strategy = [(name, entry) for name in caches for entry in caches[name]], fleet.strategy
    with fleet.store.read() as session:
        selected_ids = set(session.scalars(select(FrameRow.id).filter_by(round=1)))
    with mock.patch.object(sketch, "MAX_FLEET_FRAMES", len(cached)):
        full_sketch = build_objective_sketch(
            strategy.pool, strategy, caches, list(map(FrameEmbedding, labeled))
        )
    objective, rng = OBJECTIVES[strategy.pool](full_sketch), np.random.default_rng(0)
    fleet_gain, centralized_gain = (
        sum(pick.gain for pick in objective.pick(Query(candidates, len(selected_ids), rng)))
        for candidates in ([frame for frame in cached if frame[1].id in selected_ids], cached)
    )
    return fleet_gain / centralized_gain


def measure_fleet(
    mnist_path: Path, count: int, frames: int, labeled_count: int, centralized_up_to: int
) -> dict[str, float]:
    common.set_thread_count(1)
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    sampler = EmbeddingSampler(mnist_path)
    caches = {
        name: sampler.sample_cache(name, frames) for name in (f"amr{number}" for number in range(count))
    }
    labeled = sampler.sample_vectors(labeled_count, alpha=1000)
    with start_live_fleet() as live:
        embedder = store_labeled_frames(live.fleet, labeled)
        configs = {name: live.register_robot(name) for name in caches}
        cloud, robots = start_cloud(live), {}
        results: dict[str, float] = {"cloud_alone_megabytes": read_peak_megabytes(cloud)}
        for name, config in configs.items():
            robots[name] = SimulatedRobot(config, caches[name], embedder)
            for worker in robots[name].workers:
                worker.start()
        results |= run_round(live, cloud, robots)
        for robot in robots.values():
            for worker in robot.workers:
                worker.stop(wait=False)
        stop_children(live.children)
        if count * frames <= centralized_up_to:
            results["share_of_centralized"] = compute_gain_ratio(live.fleet, caches, labeled)
    return results


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--robots", type=int, nargs="+", default=[100, 1000], help="fleet sizes")
    parser.add_argument("--frames", type=int, default=500, help="cached frames per robot")
    parser.add_argument("--stored", type=int, default=500, help="labeled frames in the cloud")
    parser.add_argument(
        "--centralized-up-to",
        type=int,
        default=100_000,
        help="maximum total of cached frames for which to run the centralized baseline",
    )
    args = parser.parse_args()
    results: dict[str, object] = {}
    for count in args.robots:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            case = (args.assets / "data/mnist/mnist.npz", count, args.frames, args.stored)
            measured = executor.submit(measure_fleet, *case, args.centralized_up_to).result()
        results |= {f"{count}_{name}": value for name, value in measured.items()}
    common.print_results(results, args.json)


if __name__ == "__main__":
    main()
