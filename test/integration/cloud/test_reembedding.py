"""Rounds around a change of embedder version, with a real cloud, HTTP, caches and collectors."""

from types import SimpleNamespace

import numpy as np
import pytest

from fal_cloud.coordination import readiness, robots
from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.store.queries.rounds import load_stored_vectors
from fal_cloud.store.schema import ModelRow
from fal_core.embeddings.projection import compute_color_grid, project_features
from fal_core.embeddings.quantization import get_frame_vector, quantize_vectors
from fal_core.images.frames import Frame, decode_file
from fal_core.task import Prediction
from fal_models.inference.scorer import Scorer
from fal_robot.cameras.activity import CameraActivity
from fal_robot.collection.cache import FrameCache
from fal_robot.collection.collector import Collector
from fal_robot.collection.scoring import StreamScorer
from fal_robot.sync.client import CloudClient
from fal_robot.sync.model_manager import DeployedModel
from support.cloud import list_stored_frames
from support.frames import make_noise_frame

pytestmark = pytest.mark.on_backends_too


class ColorModel:
    """Embeds a frame's colors in a space that is unrelated to that of any other model."""

    classes, knows_classes = [], False
    uncertainty_score, acquisition = SimpleNamespace(temporal=False), SimpleNamespace(cache="identity")

    def __init__(self, model_id, embedder):
        self.id, self.embedder, self.prediction_count = model_id, embedder, 0

    def predict(self, image, min_score=0.25):
        self.prediction_count += 1
        return Prediction([], self.embed_image(image), 1.0)

    def embed_image(self, image):
        return quantize_vectors(project_features(np.roll(compute_color_grid(image), self.id)[None]))


class Robot:
    """A collector whose steps the test calls, in place of its threads."""

    def __init__(self, fleet, name, seeds):
        self.fleet, self.camera_activity = fleet, CameraActivity()
        directory = fleet.cloud.fleet.directory / "robots"
        self.config = robots.register_robot(fleet.cloud.fleet, name, directory / f"{name}.yaml")
        self.cache = FrameCache(directory / f"{name}.db", self.config.robot, seed=0)
        client = CloudClient(self.config.cloud)
        self.collector = Collector(self.config, self.cache, self, client, fleet.proposed.append, lambda: True)
        self.deployed = None
        self.install_release()
        self.cache_frames(make_noise_frame(seed) for seed in seeds)

    def cache_frames(self, frames):
        scorer = StreamScorer(self.deployed.model, self.deployed.scorer, self.config.robot)
        for frame in frames:
            self.cache.add_frame(scorer.score_frame(decode_file(frame.jpeg), "/camera", 7, "")[0])
        self.sync_cache()

    def sync_cache(self):
        self.collector.sync_service.force_sync()
        while self.collector.sync_service._sync_and_upload():
            pass

    def install_release(self):
        self.sync_cache()
        release = self.collector.sync_service.last_response.release
        model = self.fleet.models[release.model]
        self.deployed = DeployedModel(release, model, Scorer(model, release.model))
        self.sync_cache()

    def rescore_cache(self):
        self.install_release()
        while self.collector._rescore_next_frame():
            pass
        self.sync_cache()


class SteppedFleet:
    """A cloud with models 1 and 2, and robots whose fleet messages are delivered without ROS."""

    def __init__(self, cloud):
        self.cloud, self.robots, self.proposed = cloud, [], []
        with cloud.fleet.store.write() as session:
            first = session.get_one(ModelRow, 1)
            columns = {column.name: getattr(first, column.name) for column in ModelRow.__table__.columns}
            session.add(ModelRow(**columns | {"id": 2, "digest": "d2", "embedder": "e2"}))
        self.models = {1: ColorModel(1, first.embedder), 2: ColorModel(2, "e2")}

    def add_robot(self, seeds):
        self.robots.append(Robot(self, f"robot{len(self.robots)}", seeds))
        return self.robots[-1]

    def release_model(self, path, **body):
        self.cloud.http.post(f"models/{path}", json=body or None).raise_for_status()
        self.cloud.run_prelabeler()

    def relay_messages(self, messages):
        """Deliver `messages`, and the actions that follow from them."""
        while messages:
            for robot in self.robots:
                for message in messages:
                    robot.collector.handle_message(message)
                robot.collector._take_turn()
            messages = self.cloud.coordinator.receive_action(self.proposed.pop(), 0) if self.proposed else []

    def upload_frames(self):
        for robot in self.robots:
            robot.sync_cache()
        self.cloud.run_prelabeler()

    def complete_round(self, messages=None):
        self.relay_messages(messages or self.cloud.coordinator.tick())
        self.upload_frames()

    def list_rounds(self):
        """Return the uploaded frames, robot turns and cloud turns of each round."""
        rounds = self.cloud.get_status()["rounds"]
        return [(row["uploaded"], row["robot_turns"], row["cloud_turns"]) for row in rounds]


@pytest.fixture
def fleet(cloud, monkeypatch):
    fleet = SteppedFleet(cloud)
    monkeypatch.setattr(Fleet, "load_model", lambda _, row: fleet.models[row.id])
    return fleet


def make_near_duplicate(seed):
    return Frame(make_noise_frame(seed).image ^ 1)


def test_round_after_release_waits_for_every_robot(fleet):
    fast, slow = fleet.add_robot(range(4)), fleet.add_robot(range(4, 8))
    fleet.release_model("2/promote")
    assert fleet.cloud.run_round(8) == []
    fast.rescore_cache()
    slow.install_release()
    slow.collector._rescore_next_frame()
    slow.sync_cache()
    assert [robot["cached"] for robot in fleet.cloud.get_status()["robots"]] == [4, 4]
    assert fleet.cloud.coordinator.tick() == []
    slow.rescore_cache()
    fleet.complete_round()
    assert fleet.list_rounds() == [(8, 2, 0)]


def test_requested_round_waits_for_offline_fleet(fleet):
    robot = fleet.add_robot(range(4))
    fleet.release_model("2/promote")
    fleet.cloud.clock_offset_seconds = readiness.MAJORITY_TIMEOUT_SECONDS + 1
    assert fleet.cloud.run_round(3) == []
    robot.rescore_cache()
    fleet.complete_round()
    assert fleet.list_rounds()[0][0] == 3


@pytest.mark.parametrize("path", ["2/promote", "2/canary"])
def test_release_during_round_keeps_turns_and_budget_and_selects_no_duplicates(fleet, path):
    first = fleet.add_robot(range(3))
    fleet.complete_round(fleet.cloud.run_round(3))
    first.cache_frames([*map(make_near_duplicate, range(3)), make_noise_frame(10), make_noise_frame(11)])
    second = fleet.add_robot([12])
    messages = fleet.cloud.run_round(3)
    fleet.release_model(path, robots=["robot0"])
    for robot in fleet.robots:
        robot.rescore_cache()
    fleet.complete_round(messages)
    assert fleet.list_rounds() == [(3, 1, 0), (3, 2, 0)]
    assert (len(second.cache), {make_near_duplicate(seed).id in first.cache for seed in range(3)}) == (
        0,
        {True},
    )


def test_frames_requested_before_release_are_not_selected_again_and_lost_one_is_replaced(fleet):
    first = fleet.add_robot(range(4))
    first.collector.sync_service.paused = True
    fleet.complete_round(fleet.cloud.run_round(3))
    requested_ids = first.collector.sync_service.last_response.requests
    seeds = [seed for seed in range(4) if make_noise_frame(seed).id in requested_ids]
    second = fleet.add_robot([10])
    second.cache_frames(map(make_near_duplicate, seeds))
    fleet.release_model("2/promote")
    for robot in fleet.robots:
        robot.rescore_cache()
    fleet.complete_round(fleet.cloud.run_round(1))
    assert (len(second.cache), make_noise_frame(10).id in second.cache) == (3, False)

    second.cache.remove_frames(second.cache.get_stale_ids(model=-1))
    first.cache.remove_frames(requested_ids[:1])
    first.collector.sync_service.paused = False
    fleet.upload_frames()
    fleet.complete_round()
    assert [row[0] for row in fleet.list_rounds()] == [3, 1]


def test_canary_robots_get_their_share_and_promotion_and_rollback_reuse_embeddings(fleet):
    canary, *_ = (fleet.add_robot(range(start, start + 4)) for start in (0, 10, 20))
    fleet.release_model("2/canary", robots=["robot0"])
    assert fleet.cloud.run_round(6) == []
    canary.rescore_cache()
    fleet.relay_messages(fleet.cloud.coordinator.tick())
    assert fleet.cloud.coordinator.tick() == []  # until the requested frames have the canary's embedding
    fleet.upload_frames()
    fleet.complete_round()
    assert (fleet.list_rounds(), len(canary.cache)) == ([(4, 2, 0), (2, 1, 0)], 2)

    for frame_id in list_stored_frames(fleet.cloud.fleet):
        fleet.cloud.submit_label(frame_id, boxes=[])
    counts = [model.prediction_count for model in fleet.models.values()]
    for path, model in [("2/promote", fleet.models[2]), ("rollback", fleet.models[1])]:
        fleet.release_model(path)
        with fleet.cloud.fleet.store.read() as session:
            stored = load_stored_vectors(session, model.embedder)
        assert len(stored) == 6
        for frame_id, vectors in stored.items():
            image = frame_labels.read_image(fleet.cloud.fleet, frame_id)
            assert (
                np.linalg.norm(get_frame_vector(vectors) - get_frame_vector(model.embed_image(image))) < 0.025
            )
    assert [model.prediction_count for model in fleet.models.values()] == counts


def test_release_and_cloud_restart_during_round_keep_its_offers(fleet):
    first, second = fleet.add_robot(range(4)), fleet.add_robot(range(4, 8))
    fleet.robots.remove(first)  # its turn is last, and it does not respond
    fleet.relay_messages(fleet.cloud.run_round(3))
    fleet.release_model("2/promote")
    fleet.cloud.coordinator = Coordinator(fleet.cloud.fleet)
    assert fleet.cloud.coordinator.tick() == []
    for robot in (first, second):
        robot.rescore_cache()
    fleet.complete_round()
    assert fleet.list_rounds() == [(3, 1, 0)]
