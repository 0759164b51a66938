import dataclasses

import pytest
from sqlalchemy import select

from fal_cloud.coordination import robots
from fal_cloud.frames import uploads
from fal_cloud.store.schema import FrameRow, SketchRow
from fal_core.embeddings.quantization import get_frame_vector, quantize_vectors
from fal_robot.sync.client import CloudError
from support.frames import make_noise_frame

DAY_SECONDS = 86_400

pytestmark = pytest.mark.on_backends_too


@pytest.mark.parametrize("vector_count", [1, 3])
def test_identical_frames_upload_once_across_robots_and_rounds(cloud, vector_count):
    fleet = [cloud.add_robot(name, range(12), vector_count=vector_count) for name in "abc"]
    uploaded = []
    for expected in (8, 12, 12):
        cloud.run_round(8)
        uploaded += [frame for robot in fleet for frame in robot.upload_requested()]
        assert len(uploaded) == len(set(uploaded)) == expected
    assert all(set(robot.sync().stored) == robot.entries.keys() for robot in fleet)


def test_sketch_is_mirrored_from_deltas(cloud):
    robot = cloud.add_robot("a", range(100))
    cloud.run_round(1)
    before = cloud.get_status()["rounds"][0]["uplink_bytes"]
    first, second = list(robot.entries)[:2]
    del robot.entries[first]
    robot.entries[second] = dataclasses.replace(robot.entries[second], weight=9)
    robot.cache_frames([500])
    assert 128 < cloud.get_status()["rounds"][0]["uplink_bytes"] - before < 600
    with cloud.fleet.store.read() as session:
        mirrored = {row.frame: (row.vectors, row.weight) for row in session.scalars(select(SketchRow))}
    assert mirrored == {frame: (entry.vectors, entry.weight) for frame, entry in robot.entries.items()}


def test_lost_frame_is_replaced(cloud):
    robot = cloud.add_robot("a", range(10))
    cloud.run_round(3)
    lost, *kept = robot.sync().requests
    del robot.entries[lost]
    robot.sync([lost])
    cloud.coordinator.tick()
    uploaded = robot.upload_requested()
    assert len(uploaded) == 3
    assert set(kept) < set(uploaded)


def test_expired_request_moves_to_another_robot(cloud):
    absent, present = cloud.add_robot("absent", range(10)), cloud.add_robot("present", range(10, 20))
    cloud.run_round(6)
    pending, first = absent.sync().requests, present.upload_requested()
    assert pending
    cloud.clock_offset_seconds = DAY_SECONDS + 1
    cloud.coordinator.tick()
    assert len(first) + len(present.upload_requested()) == cloud.get_status()["rounds"][0]["uploaded"] == 6
    with pytest.raises(CloudError, match="not requested"):
        absent.upload(pending[0])
    absent.sync()
    assert cloud.get_status()["robots"][0]["cached"] == 10


def test_frame_is_queued_if_request_expires_during_upload(cloud, monkeypatch):
    robot, store_pixels = cloud.add_robot("slow", range(3)), uploads.store_pixels
    cloud.run_round(1)
    (frame,) = robot.sync().requests

    def expire_then_store(*arguments):
        cloud.clock_offset_seconds = DAY_SECONDS + 1
        cloud.coordinator.tick()
        return store_pixels(*arguments)

    monkeypatch.setattr(uploads, "store_pixels", expire_then_store)
    robot.upload(frame)
    assert cloud.http.get(f"frames/{frame}").json()["state"] == "queued"


def test_revoked_robot_requests_are_reassigned(cloud):
    cloud.add_robot("absent", range(10))
    present = cloud.add_robot("present", range(10, 20))
    cloud.run_round(4)
    with cloud.fleet.store.write() as session:
        robots.revoke_robot(session, "absent")
    cloud.coordinator.tick()
    assert len(present.upload_requested()) == 4


def test_requests_survive_embedder_change(cloud):
    robot = cloud.add_robot("a", range(10))
    cloud.run_round(3)
    requests = robot.sync().requests
    robot.reporter.send_report(robot.state.model_copy(update={"embedder": "next"}), [], [], force=True)
    cloud.coordinator.tick()
    assert robot.upload_requested() == requests


def test_round_survives_cloud_restart(cloud):
    absent, unresponsive = cloud.add_robot("b", range(10)), cloud.add_robot("a", range(10, 20))
    unresponsive.state = unresponsive.state.model_copy(update={"on_graph": True})
    unresponsive.sync()
    round_, *actions = cloud.run_round(4)
    assert (round_.robots, len(actions)) == (["b", "a"], 1)
    cloud.server.stop()
    cloud.start()
    cloud.coordinator.tick()
    assert len(absent.upload_requested()) == 4


def test_automatic_round_opens_only_when_queue_is_low(start_cloud):
    cloud = start_cloud(rounds={"automatic": True, "budget": 4, "low_queue": 1, "interval": 0})
    assert cloud.coordinator.tick() == []
    robot = cloud.add_robot("a", range(20))
    assert cloud.coordinator.tick()
    frames = robot.upload_requested()
    for frame in frames[:3]:
        assert cloud.coordinator.tick() == []
        cloud.http.put(f"frames/{frame}/label", json={"boxes": []}).raise_for_status()
    assert cloud.coordinator.tick()


def test_absent_robot_with_pending_requests_gets_no_more(start_cloud):
    cloud = start_cloud(rounds={"automatic": True, "budget": 4, "interval": 100})
    robot = cloud.add_robot("a", range(20))
    for _ in range(3):
        cloud.clock_offset_seconds += 200
        cloud.coordinator.tick()
    assert (len(cloud.get_status()["rounds"]), len(robot.upload_requested())) == (1, 4)


def test_robot_on_old_embedder_gets_catch_up_round(start_cloud):
    cloud = start_cloud(rounds={"automatic": True, "budget": 4, "low_queue": 0})
    current, outdated = cloud.add_robot("current", range(10)), cloud.add_robot("outdated", range(10, 20))
    current_state, outdated.state = outdated.state, outdated.state.model_copy(update={"embedder": "old"})
    outdated.sync()
    assert cloud.run_round(4)[0].robots == ["current"]
    current.upload_requested()
    outdated.state = current_state
    outdated.sync()
    assert cloud.coordinator.tick()[0].robots == ["outdated"]
    assert (len(outdated.upload_requested()), cloud.coordinator.tick()) == (2, [])


def test_validation_sample_follows_key_and_excludes_near_duplicates(start_cloud):
    cloud = start_cloud(gate={"sample_share": 0.25, "sample_frames": 2})
    robot = cloud.add_robot("a", range(1, 5), sampled=True)
    robot.cache_frames([100])
    first, duplicate = make_noise_frame(1).id, make_noise_frame(100).id
    near_vectors = quantize_vectors(get_frame_vector(robot.entries[first].vectors) + 0.002)
    robot.entries[duplicate] = dataclasses.replace(robot.entries[duplicate], vectors=near_vectors, weight=50)
    robot.sync()
    cloud.run_round(20)
    robot.upload_requested()
    cloud.run_prelabeler()
    with cloud.fleet.store.read() as session:
        frames = {row.id: (row.purpose, row.prelabels) for row in session.scalars(select(FrameRow))}
    assert frames == {
        make_noise_frame(seed).id: ("validation", None) if seed < 3 else ("train", None)
        for seed in range(1, 5)
    }


def test_lost_frame_returns_to_sketch_when_seen_again(cloud):
    robot = cloud.add_robot("a", range(3))
    robot.sync(lost=[min(robot.entries)])
    assert cloud.get_status()["robots"][0]["cached"] == 3
