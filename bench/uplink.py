"""Uplink bytes per frame byte on robocup_msl, when a release with a new embedder version follows each round.

The cloud's server and coordinator and the robots' collectors run in this process, and talk over HTTP. Fleet
messages bypass DDS, and count with their serialized size. Robots share one copy of each model. Instead of
training, each release adds noise to the weights.
"""

import contextlib
import dataclasses
import queue
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from common import build_parser, print_results, set_thread_count
from fal_bringup.simulation.isolation import find_free_port
from fal_cloud.coordination import robots
from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.fleet import Fleet
from fal_cloud.labeling.prelabeler import Prelabeler
from fal_cloud.models import registry
from fal_cloud.monitoring.status import Report, get_fleet_status
from fal_cloud.web.server import Server
from fal_core.config.files import override_config, write_config
from fal_core.config.schema import FleetConfig
from fal_core.fleet.protocol import Release
from fal_core.fleet.rounds import Action
from fal_models.inference.scorer import Scorer
from fal_models.model import Model
from fal_robot.cameras.activity import CameraActivity
from fal_robot.collection.cache import FrameCache
from fal_robot.collection.collector import Collector
from fal_robot.collection.scoring import StreamScorer
from fal_robot.sync.client import CloudClient
from fal_robot.sync.model_manager import DeployedModel
from fal_ros.fleet import get_serialized_size
from fal_sim.playback import load_playback
from fal_sim.scenarios import Scenario

ROUND_COUNT, BUDGET, IMAGE_SIZE = 4, 50, 320


class SharedModelManager:
    """A `ModelManager` that takes its models from `models`, by id."""

    def __init__(self, models: dict[int, Model]) -> None:
        self.deployed: DeployedModel | None = None
        self.camera_activity, self._models = CameraActivity(), models

    def install_release(self, release: Release, download: object) -> bool:
        if self.deployed and self.deployed.release == release:
            return False
        model = self._models[release.model]
        self.deployed = DeployedModel(release, model, Scorer(model, release.model))
        return True


def perturb_model(model: Model, noise: float) -> Model:
    """Multiply each convolution weight by a normal factor with mean 1 and standard deviation `noise`."""
    weights = {
        name: tensor * (1 + noise * torch.randn_like(tensor)) if tensor.ndim == 4 else tensor
        for name, tensor in model.checkpoint.weights.items()
    }
    return Model(dataclasses.replace(model.checkpoint, weights=weights))


def measure_rounds(assets: Path, directory: Path, noise: float, stack: contextlib.ExitStack) -> list[Report]:
    sections = {"rounds": {"automatic": False, "turn_timeout": 60}, "robot": {"sync_interval": 4}}
    config = override_config(FleetConfig(), "benchmark", server={"port": find_free_port()}, **sections)
    write_config(directory / "fal.yaml", config)
    fleet = Fleet.create(directory, None, assets / "models/yolov8n.pt", IMAGE_SIZE)
    with fleet.store.read() as session:
        models = {1: fleet.load_model(registry.get_deployed_model(session))}
    torch.manual_seed(0)
    for model_id in range(2, ROUND_COUNT + 2):
        models[model_id] = perturb_model(models[model_id - 1], noise)
    coordinator, prelabeler, actions = Coordinator(fleet), Prelabeler(fleet), queue.Queue[Action]()
    (server := Server(fleet, coordinator)).start()
    stack.callback(server.stop)
    tracks = load_playback(Scenario(sources=[assets / "data/robocup_msl"], rounds=ROUND_COUNT), None).tracks
    managers, collectors = {name: SharedModelManager(models) for name in tracks}, {}
    for name in tracks:
        robot = robots.register_robot(fleet, name, directory / f"{name}.yaml")
        cache, client = FrameCache(directory / f"{name}.db", robot.robot, seed=0), CloudClient(robot.cloud)
        collectors[name] = Collector(robot, cache, managers[name], client, actions.put, lambda: True)
        collectors[name].start()
        stack.callback(collectors[name].stop)

    def run_until(is_done: Callable[[Report], bool]) -> None:
        while not is_done(get_fleet_status(fleet)):
            prelabeler.process_backlog()
            messages = coordinator.tick()
            with contextlib.suppress(queue.Empty):
                action = actions.get(timeout=0.3)
                messages += coordinator.receive_action(action, get_serialized_size(action))
            for message in messages:
                for collector in collectors.values():
                    collector.handle_message(message)

    def is_fleet_rescored(status: Report) -> bool:
        return all(robot["model"] == status["model"] and not robot["stale"] for robot in status["robots"])

    run_until(is_fleet_rescored)
    frame_count = 0
    for index in range(ROUND_COUNT):
        streams = {name: track.read_partition(index, ROUND_COUNT) for name, track in tracks.items()}
        while frames := {name: frame for name, stream in streams.items() if (frame := next(stream, None))}:
            for name, frame in frames.items():
                scorer = StreamScorer(models[index + 1], managers[name].deployed.scorer, config.robot)
                collectors[name].add_frame(
                    scorer.score_frame(frame.frame, frame.camera, time.time_ns(), name)[0]
                )
            frame_count += len(frames)
        run_until(
            lambda status, count=frame_count: sum(row["frames_seen"] for row in status["robots"]) == count
        )
        coordinator.request_round(BUDGET)
        run_until(lambda status, count=(index + 1) * BUDGET: status["queued"] == count)
        row = fleet.save_model(models[index + 2], labels=0, verdict="passed", reason="perturbed")
        with fleet.store.write() as session:
            session.add(row)
            session.flush()
            registry.promote_model(session, row.id)
        run_until(is_fleet_rescored)
    return get_fleet_status(fleet)["rounds"]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--noise", type=float, default=0.1, help="0 keeps the embedder version")
    args = parser.parse_args()
    set_thread_count(args.threads)
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        rounds = measure_rounds(args.assets, Path(directory), args.noise, stack)
    results = {f"round_{row['id']}": row["uplink_bytes"] / row["frame_bytes"] for row in rounds}
    results |= {
        key: sum(row[key] for row in rounds) for key in ("cloud_turns", "uplink_bytes", "frame_bytes")
    }
    print_results(results | {"ratio": results["uplink_bytes"] / results["frame_bytes"]}, args.json)


if __name__ == "__main__":
    main()
