"""Bounds on a round's cost in a large fleet, checked with counts and a fake clock. See bench/scale.py."""

import contextlib
import resource
import time

import numpy as np
import pytest

from fal_cloud.coordination import robots, sketches
from fal_cloud.coordination.coordinator import MAX_CLOUD_TURNS_PER_STEP
from fal_cloud.store import StoreError
from fal_cloud.store.schema import RobotRow
from fal_cloud.web.traffic_recorder import TrafficRecorder
from fal_core.config.schema import MAX_BUDGET, RobotSettings
from fal_core.fleet import signing
from fal_core.fleet.pool import Pool
from fal_core.fleet.relay import SKETCH_PREFETCH_TURNS, Member, RobotRelay, start_relay
from fal_core.fleet.rounds import Round, build_round_sketch, plan_turns
from fal_core.fleet.sketch import FleetSketch, SketchEntry
from fal_core.objectives.facility_location import FacilityLocation
from fal_core.strategies import STRATEGIES
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.sync.service import SyncService
from fal_ros.fleet import get_serialized_size
from support.frames import make_noise_frame, make_scoring, make_vectors
from support.waiting import wait_until

INTERACTIVE_STRATEGY = {"offer": "top", "order": "interactive"}
TURN_TIMEOUT_SECONDS = 20  # longer than any step of these tests, and well below `PRESENCE_TIMEOUT_SECONDS`


def add_robot_on_graph(cloud, name, seeds):
    robot = cloud.add_robot(name)
    robot.state = robot.state.model_copy(update={"on_graph": True})
    robot.cache_frames(seeds)
    return robot


@pytest.fixture
def cloud(start_cloud):
    return start_cloud(rounds={"turn_timeout": TURN_TIMEOUT_SECONDS}, strategy=INTERACTIVE_STRATEGY)


def test_robot_prefetches_sketch_and_covers_one_action_in_its_turn(monkeypatch):
    strategy, key = STRATEGIES["interactive"], signing.generate_signing_key()
    caches = {
        f"r{n:02}": [SketchEntry(f"{n:024x}", make_vectors(n))] for n in range(SKETCH_PREFETCH_TURNS + 10)
    }
    sketch = build_round_sketch(strategy, caches, {}, [])
    members = {name: Member("", frames, on_graph=False) for name, frames in caches.items()}
    cloud = start_relay(1, 1, "e", sketch, members, len(caches), strategy, 1, key, lambda: 0)
    *earlier, previous, cloud_action = cloud.advance_turns()
    cover_sizes, cover = [], FacilityLocation.cover
    monkeypatch.setattr(
        FacilityLocation, "cover", lambda self, frames: cover_sizes.append(len(frames)) or cover(self, frames)
    )

    robot = RobotRelay(cloud_action.robot, signing.generate_signing_key(), signing.derive_public_key(key))
    for message in (cloud.round, *earlier):
        robot.handle_message(message)
        if robot.needs_sketch:
            robot.load_sketch(sketch.to_bytes())
        assert robot.take_turn(lambda _: caches[cloud_action.robot]) is None
    assert cover_sizes == [9] + [1] * (SKETCH_PREFETCH_TURNS - 1)
    cover_sizes.clear()
    robot.handle_message(previous)
    assert (robot.take_turn(lambda _: caches[cloud_action.robot]).frames, cover_sizes) == (
        cloud_action.frames,
        [1],
    )


def test_unresponsive_robot_costs_one_timeout_across_turns_and_rounds(cloud):
    unresponsive = add_robot_on_graph(cloud, "a", range(60))
    (round_,) = cloud.run_round(25)
    assert round_.robots == ["a", "a"]
    assert cloud.coordinator.tick() == []
    cloud.clock_offset_seconds += TURN_TIMEOUT_SECONDS
    assert [action.by_cloud for action in cloud.coordinator.tick()] == [True, True]
    assert cloud.get_status()["rounds"][0]["closed"]
    cloud.run_round(2)
    assert [(row["closed"], row["cloud_turns"]) for row in cloud.get_status()["rounds"]] == [(True, 1)] * 2
    assert len(unresponsive.sync().requests) == 27


@pytest.mark.parametrize("absent_since", ["before the round", "in the round"])
def test_absent_robot_costs_no_timeout(start_cloud, absent_since):
    cloud = start_cloud(rounds={"turn_timeout": 1e6}, strategy=INTERACTIVE_STRATEGY)
    for index in range(3):
        add_robot_on_graph(cloud, f"r{index}", [index])
    if absent_since == "in the round":
        assert len(cloud.run_round(3)) == 1
    cloud.clock_offset_seconds += robots.PRESENCE_TIMEOUT_SECONDS
    if absent_since == "before the round":
        cloud.run_round(3)
    else:
        cloud.coordinator.tick()
    assert [(row["closed"], row["cloud_turns"]) for row in cloud.get_status()["rounds"]] == [(True, 3)]


def test_cloud_limits_turns_computed_per_step(cloud):
    for index in range(count := MAX_CLOUD_TURNS_PER_STEP + 2):
        cloud.add_robot(f"r{index}", [index])
    assert (len(cloud.run_round(count)), len(cloud.coordinator.tick())) == (1 + MAX_CLOUD_TURNS_PER_STEP, 2)
    assert cloud.get_status()["requested"] == count


@pytest.mark.parametrize("count", [750, 900, robots.MAX_ROBOTS])
def test_largest_round_announcement_is_under_64_kb(count):
    order, quotas = plan_turns({f"r{index:031}": 500 for index in range(count)}, 10 * MAX_BUDGET, 1)
    round_ = Round(1, 1, "e" * 64, order, quotas, 1.0, "d" * 64, signature=bytes(64))
    assert get_serialized_size(round_) < 64_000


@pytest.mark.on_backends_too
def test_present_robots_share_report_rate_limit(cloud):
    first, *_ = (cloud.add_robot(f"r{index}") for index in range(5))
    assert first.sync().least_interval == 5 / sketches.MAX_REPORTS_PER_SECOND
    cloud.update_row(RobotRow, "r4", last_contact=time.time() - robots.PRESENCE_TIMEOUT_SECONDS)
    assert first.sync().least_interval == 4 / sketches.MAX_REPORTS_PER_SECOND


def test_report_interval_delays_routine_reports_but_not_uploads(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(sketches, "MAX_REPORTS_PER_SECOND", 1 / 1000)
    robot, cache = cloud.add_robot("a"), FrameCache(tmp_path / "cache", RobotSettings())
    service = SyncService(cache, robot.client, 0.01, robot.state.model_copy, lambda: None)

    def add_frame(seed):
        scoring = make_scoring(seed, embedder=robot.state.embedder)
        cache.add_frame(ScoredFrame(make_noise_frame(seed), scoring, "/camera", seed))

    def count_cached_frames():
        return cloud.get_status()["robots"][0]["cached"]

    add_frame(1)
    sender, listener = service.workers
    sender.start()
    try:
        wait_until(count_cached_frames)
        add_frame(2)
        time.sleep(0.3)
        assert count_cached_frames() == 1
        listener.start()
        cloud.run_round(1)
        wait_until(lambda: cloud.get_status()["queued"] == 1)
    finally:
        for worker in service.workers:
            worker.stop(wait=False)


def test_server_file_limit_allows_two_connections_per_robot(start_cloud):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard_limit))
    start_cloud()
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 2 * robots.MAX_ROBOTS


def test_sketch_download_does_not_wait_for_write_lock(cloud):
    robot = add_robot_on_graph(cloud, "a", range(3))
    (round_,) = cloud.run_round(1)
    with cloud.fleet.store.write():
        assert robot.client.fetch_fleet_sketch(round_.id)


def test_late_upload_during_replacement_selection_is_stored_and_counted(cloud, monkeypatch):
    robot = cloud.add_robot("a", range(10))
    cloud.run_round(2)
    late_frame_id, _ = robot.sync().requests
    del robot.entries[late_frame_id]
    robot.sync([late_frame_id])
    select_frames = Pool.select_frames
    monkeypatch.setattr(
        Pool, "select_frames", lambda *arguments: robot.upload(late_frame_id) or select_frames(*arguments)
    )
    for _ in range(2):
        cloud.coordinator.tick()
    assert (cloud.get_status()["queued"], cloud.get_status()["requested"]) == (1, 1)


def test_turns_are_stored_and_published_after_failed_write(cloud, monkeypatch):
    add_robot_on_graph(cloud, "a", range(5))
    cloud.run_round(2)
    cloud.clock_offset_seconds += TURN_TIMEOUT_SECONDS

    def raise_disk_full():
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(cloud.fleet.store, "write", raise_disk_full)
        cloud.coordinator.tick()
    assert (len(cloud.coordinator.tick()), cloud.get_status()["requested"]) == (1, 2)


def test_traffic_is_counted_once_after_failed_transaction(cloud):
    cloud.add_robot("a")
    initial_bytes, recorder = (
        cloud.get_status()["robots"][0]["uplink_bytes"],
        TrafficRecorder(cloud.fleet.store),
    )
    recorder.record_request(robots.TrafficKey("a", for_next_round=True), 70)
    recorder.record_request(robots.TrafficKey("a", for_next_round=False), 7)
    with contextlib.suppress(ValueError), recorder.begin_transaction():
        raise ValueError
    recorder.flush()
    recorder.flush()
    assert cloud.get_status()["robots"][0]["uplink_bytes"] == initial_bytes + 77


def test_nearest_labeled_frames_give_same_coverage_as_full_labeled_set(monkeypatch):
    entries = [SketchEntry(str(n), make_vectors(n)) for n in range(300)]
    labeled = [make_vectors(0), make_vectors(999, 5000)]
    unsampled = FleetSketch.from_entries(entries, labeled, None)
    monkeypatch.setattr("fal_core.fleet.sketch.MAX_FLEET_FRAMES", len(entries))
    np.testing.assert_allclose(
        FleetSketch.from_entries(entries, labeled, None).nearest, unsampled.nearest, rtol=1e-5
    )


def test_sampled_sketch_keeps_high_weight_frames_and_total_value(monkeypatch):
    entries = [
        SketchEntry(str(n), make_vectors(n), 10**9 if n % 200 == 0 else 1 + n % 5) for n in range(4000)
    ]
    unsampled = np.sort(FleetSketch.from_entries(entries, [], None).values)
    monkeypatch.setattr("fal_core.fleet.sketch.MAX_FLEET_FRAMES", 1000)
    sampled = np.sort(FleetSketch.from_entries(entries, [], None).values)
    assert (len(sampled), list(sampled[-20:])) == (1000, list(unsampled[-20:]))
    assert sampled[:-20].sum() == pytest.approx(unsampled[:-20].sum(), rel=0.1)
