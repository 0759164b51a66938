import pytest

from fal_cloud.frames import deletion
from fal_cloud.store.schema import DeletedRow, FrameRow
from fal_cloud.training.trainer import run_job
from fal_core.config.schema import RobotSettings
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.collection.cache_file import EncodedFrame
from fal_robot.sync.client import CloudError
from fal_robot.sync.service import SyncService
from support.cloud import CRATE, list_stored_frames
from support.frames import make_noise_frame, make_scoring, make_vectors
from support.waiting import wait_until

DAY_SECONDS = 86_400
TIMESTAMP = 1_700_000_000

pytestmark = pytest.mark.on_backends_too


@pytest.mark.embedded_only
def test_deleted_frame_leaves_no_bytes_on_disk(cloud):
    cloud.enqueue_frames(3)
    frame = make_noise_frame(1)
    cloud.submit_label(frame.id, boxes=[CRATE], author="a unique author")
    cloud.submit_label(frame.id, boxes=[])
    traces = [frame.jpeg[-200:], make_vectors(1), b"a unique author"]

    def find_traces():
        files = [
            path for path in cloud.fleet.directory.rglob("*") if path.is_file() and path.suffix != ".db-shm"
        ]
        return [any(trace in path.read_bytes() for path in files) for trace in traces]

    assert find_traces() == [True] * 3
    for _ in range(2):
        cloud.http.delete(f"frames/{frame.id}").raise_for_status()
    assert find_traces() == [False] * 3
    assert {
        cloud.http.get(f"frames/{frame.id}{part}").status_code for part in ("", "/image", "/thumbnail")
    } == {404}
    assert (cloud.get_training_set(), len(list_stored_frames(cloud.fleet))) == ({}, 2)


def test_deleted_frame_cannot_be_selected_captured_or_uploaded(cloud):
    (frame,) = cloud.enqueue_frames(1)
    cloud.http.delete(f"frames/{frame}").raise_for_status()
    other_robot = cloud.add_robot("b", [0])
    other_robot.state.captured = [bytes.fromhex(frame)]
    cloud.run_round(5)
    response = other_robot.sync()
    assert (response.requests, response.stored) == ([], [frame])
    with pytest.raises(CloudError, match="403"):
        other_robot.upload(frame)
    assert (list_stored_frames(cloud.fleet), cloud.http.get("map").json()["points"]) == (set(), [])


def test_range_deletion_matches_robot_and_dates(cloud):
    frames_a, frames_b = cloud.enqueue_frames(3), cloud.enqueue_frames(3, "b", seed=10)
    for frames in (frames_a, frames_b):
        for day, frame in enumerate(frames):
            cloud.update_row(FrameRow, frame, taken_at=TIMESTAMP + day * DAY_SECONDS)
    for invalid_body in (
        {},
        {"robots": "a"},
        {"robot": "c"},
        {"since": TIMESTAMP + DAY_SECONDS, "until": TIMESTAMP},
    ):
        assert cloud.http.post("deletions", json=invalid_body).is_client_error
    time_range = {"robot": "a", "since": TIMESTAMP + DAY_SECONDS, "until": TIMESTAMP + 2 * DAY_SECONDS}
    assert cloud.http.post("deletions", json=time_range).json() == {"deleted": 1}
    assert list_stored_frames(cloud.fleet) == {frames_a[0], frames_a[2], *frames_b}


@pytest.mark.embedded_only
def test_reconnected_robot_erases_range_from_cache(cloud, tmp_path):
    robot, cache = cloud.add_robot("a"), FrameCache(tmp_path / "cache.db", RobotSettings())
    stamps = {"before": TIMESTAMP - DAY_SECONDS, "within": TIMESTAMP, "undated": 5}
    frames = {name: make_noise_frame(seed) for seed, name in enumerate(stamps)}
    for seed, (name, seconds) in enumerate(stamps.items()):
        cache.add_frame(
            ScoredFrame(
                frames[name], make_scoring(seed, embedder=robot.state.embedder), "/camera", seconds * 10**9
            )
        )
    robot.cache_frames(range(3))
    cloud.run_round(3)
    cloud.http.post("deletions", json={"robot": "a", "since": TIMESTAMP - 60}).raise_for_status()

    service = SyncService(cache, robot.client, 0.1, robot.state.model_copy, lambda: None)
    for worker in service.workers:
        worker.start()
    try:
        wait_until(lambda: not len(cache) and not cloud.get_status()["robots"][0]["cached"])
    finally:
        for worker in service.workers:
            worker.stop(wait=False)
    assert list_stored_frames(cloud.fleet) == {frames["before"].id}


@pytest.mark.parametrize("seconds", [TIMESTAMP, 5])
def test_in_flight_upload_is_discarded_after_deletion(cloud, seconds):
    robot = cloud.add_robot("a", [0])
    cloud.run_round(1)
    (frame,) = robot.sync().requests
    cloud.http.post("deletions", json={"robot": "a"}).raise_for_status()
    robot.client.upload_frame(frame, EncodedFrame("/camera", seconds * 10**9, robot.frames[frame].jpeg))
    assert (list_stored_frames(cloud.fleet), robot.sync().stored) == (set(), [frame])


def test_interrupted_deletion_is_resumed(cloud):
    (frame,) = cloud.enqueue_frames(1)
    with cloud.fleet.store.write() as session:
        session.delete(session.get_one(FrameRow, frame))
        session.add(DeletedRow(id=frame, has_files=True))
    deletion.remove_deleted_files(cloud.fleet)
    assert list_stored_frames(cloud.fleet) == set()


def test_training_restarts_after_concurrent_deletion(start_cloud, monkeypatch):
    cloud = start_cloud(training={"min_steps": 10})
    for frame in cloud.enqueue_frames(3):
        cloud.submit_label(frame, boxes=[CRATE])
    load_with_classes = cloud.fleet.load_with_classes

    def delete_and_load(*arguments):
        deletion.delete_frame(cloud.fleet, frame)
        return load_with_classes(*arguments)

    monkeypatch.setattr(cloud.fleet, "load_with_classes", delete_and_load)
    assert run_job(cloud.fleet, cloud.http.post("trainings").json()["id"]).labels == 2
