"""A real store, coordinator and HTTP server in the test's process, and robots that use only HTTP."""

import time
from pathlib import Path

import httpx

from fal_bringup.simulation.isolation import find_free_port
from fal_cloud.coordination import robots
from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.labeling.prelabeler import Prelabeler
from fal_cloud.models.registry import get_deployed_model, get_model
from fal_cloud.monitoring.status import get_fleet_status
from fal_cloud.web.server import Server
from fal_core.config.files import override_config, write_config
from fal_core.fleet import protocol
from fal_core.fleet.sketch import SketchEntry
from fal_robot.collection.cache_file import EncodedFrame
from fal_robot.sync.client import CloudClient
from fal_robot.sync.reporter import SketchReporter
from support.frames import make_noise_frame, make_vectors

REQUEST_TIMEOUT_SECONDS = 60  # a route's first call may import a large library while other tests run
CRATE = {"class_name": "crate", "x_min": 1, "y_min": 2, "x_max": 30, "y_max": 40}


def configure_fleet(fleet_directory, **sections):
    """Override config `sections` in the fleet's `fal.yaml`, and return the reopened fleet.

    Training runs are short, unless the file or `sections` sets `training.min_steps`.
    """
    config = Fleet(fleet_directory).config
    sections["training"] = {"min_steps": config.training.min_steps or 10} | sections.get("training", {})
    write_config(fleet_directory / "fal.yaml", override_config(config, "test", **sections))
    return Fleet(fleet_directory)


def create_operator_client(fleet):
    headers = {"Authorization": f"Bearer {fleet.operator_token}"}
    return httpx.Client(
        base_url=f"{fleet.config.server.address}/api",
        headers=headers,
        timeout=REQUEST_TIMEOUT_SECONDS,
        trust_env=False,
    )


class LocalCloud:
    """A cloud without ROS. Tests tick `coordinator`, and advance its clocks with `clock_offset_seconds`."""

    def __init__(self, fleet_directory, **sections):
        sections["server"] = {"port": find_free_port()} | sections.get("server", {})
        sections["rounds"] = {"automatic": False} | sections.get("rounds", {})
        sections["gate"] = {"sample_share": 0} | sections.get("gate", {})
        self.fleet = configure_fleet(fleet_directory, **sections)
        self.clock_offset_seconds = 0.0
        self.start()
        self.http = create_operator_client(self.fleet)

    def start(self):
        self.coordinator = Coordinator(
            self.fleet,
            lambda: time.time() + self.clock_offset_seconds,
            lambda: time.monotonic() + self.clock_offset_seconds,
        )
        self.server = Server(self.fleet, self.coordinator)
        self.server.start()

    def add_robot(self, name, seeds=(), **options):
        robot = HttpRobot(self, name)
        robot.cache_frames(seeds, **options)
        return robot

    def run_round(self, budget):
        self.http.post("rounds", json={"budget": budget}).raise_for_status()
        return self.coordinator.tick()

    def enqueue_frames(self, count, robot="a", seed=0):
        """Queue `count` 64x48 frames from a new robot, and return their ids, highest priority first."""
        source = self.add_robot(robot, range(seed, seed + count))
        self.run_round(count)
        return source.upload_requested()

    def update_row(self, table, key, **columns):
        with self.fleet.store.write() as session:
            for name, value in columns.items():
                setattr(session.get_one(table, key), name, value)

    def submit_label(self, frame, **body):
        return self.http.put(f"frames/{frame}/label", json=body).raise_for_status().json()["version"]

    def get_training_set(self):
        with self.fleet.store.read() as session:
            examples = frame_labels.load_examples(self.fleet, session, "train")
        return {example.read.args[1]: example.label for example in examples}

    def run_prelabeler(self):
        Prelabeler(self.fleet).process_backlog()

    def get_status(self):
        return get_fleet_status(self.fleet)


class HttpRobot:
    """A robot's real HTTP client and sketch reporter, with frames that are generated from seeds."""

    def __init__(self, cloud, name):
        self.config = robots.register_robot(
            cloud.fleet, name, cloud.fleet.directory / "robots" / f"{name}.yaml"
        )
        self.client = CloudClient(self.config.cloud)
        self.reporter = SketchReporter(self.client.send_sync)
        self.frames, self.entries = {}, {}
        with cloud.fleet.store.read() as session:
            self.state = protocol.SyncRequest(
                model=1, embedder=get_deployed_model(session).embedder, frames_seen=1, on_graph=False
            )

    def cache_frames(self, seeds, sampled=False, vector_count=1):
        for seed in seeds:
            frame = make_noise_frame(seed)
            self.frames[frame.id] = frame
            key = seed / 1000 if sampled else None
            self.entries[frame.id] = SketchEntry(frame.id, make_vectors(seed, vector_count), sample_key=key)
        return self.sync()

    def sync(self, lost=()):
        return self.reporter.send_report(self.state, list(self.entries.values()), lost, force=True)

    def upload(self, frame):
        self.client.upload_frame(frame, EncodedFrame("/camera", 7, self.frames[frame].jpeg))

    def upload_requested(self):
        """Upload every requested frame, remove it from the sketch, and return the ids."""
        requests = self.sync().requests
        for frame in requests:
            self.upload(frame)
            del self.entries[frame]
        self.sync()
        return requests


def list_stored_frames(fleet):
    return {Path(name).stem for name in fleet.files.list_sizes("frames")}


def load_first_model(fleet):
    with fleet.store.read() as session:
        return fleet.load_model(get_model(session, 1))


def add_model(fleet, model=None, verdict="passed"):
    """Register `model`, by default a copy of model 1, without releasing it. Return its id."""
    row = fleet.save_model(model or load_first_model(fleet))
    row.labels, row.verdict, row.reason = 0, verdict, "made by a test"
    with fleet.store.write() as session:
        session.add(row)
    return row.id
