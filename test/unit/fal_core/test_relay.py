import dataclasses
import hashlib
import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relay as bench
from fal_core.embeddings.quantization import DIMENSIONS, dequantize_vectors
from fal_core.fleet import signing
from fal_core.fleet.relay import CloudRelay, Member, RobotRelay
from fal_core.fleet.rounds import MAX_ACTION_VECTORS, Round, build_round_sketch, plan_turns
from fal_core.fleet.sketch import FrameEmbedding, SketchEntry
from fal_core.strategies import Strategy
from support.frames import make_vectors

CLOUD_KEY = signing.generate_signing_key()
DEFAULT_STRATEGY = Strategy()


class SimulatedRound:
    def __init__(self, seeds_by_robot, offers, offline=(), vector_count=1, strategy=DEFAULT_STRATEGY):
        self.now = 0.0
        self.caches = {
            name: [
                SketchEntry(f"{seed:024x}", make_vectors(seed, vector_count), 1, 1 / (1 + seed))
                for seed in seeds
            ]
            for name, seeds in seeds_by_robot.items()
        }
        self.keys = {name: signing.generate_signing_key() for name in self.caches}
        self.sketch = build_round_sketch(strategy, self.caches, {}, [FrameEmbedding(make_vectors(999), "a")])
        order, quotas = plan_turns({name: len(cache) for name, cache in self.caches.items()}, offers, 0)
        digest = hashlib.sha256(self.sketch.to_bytes()).hexdigest()
        self.round = signing.sign_message(
            Round(5, 1, "e", order, quotas, 10.0, digest, strategy.order, strategy.offer), CLOUD_KEY
        )
        members = {
            name: Member(signing.derive_public_key(key), self.caches[name], name not in offline)
            for name, key in self.keys.items()
        }
        self.cloud = CloudRelay(self.round, self.sketch, members, CLOUD_KEY, lambda: self.now)
        self.robots = {
            name: RobotRelay(name, key, signing.derive_public_key(CLOUD_KEY))
            for name, key in self.keys.items()
        }

    def send_message(self, name, message):
        robot = self.robots[name]
        robot.handle_message(message)
        if robot.needs_sketch:
            robot.load_sketch(self.sketch.to_bytes())
        return robot.take_turn(lambda _: self.caches[name])

    def run(self, rng=None):
        """With `rng`, every message is delivered twice, in random order."""
        deliveries = [(name, self.round) for name in self.robots] * (2 if rng else 1)
        while deliveries:
            name, message = deliveries.pop(rng.randrange(len(deliveries)) if rng else 0)
            if action := self.send_message(name, message):
                accepted = self.cloud.receive_action(action) + self.cloud.receive_action(action)
                deliveries += list(itertools.product(self.robots, accepted)) * (2 if rng else 1)
        assert self.cloud.done
        return self.cloud.actions


def test_identical_frames_are_offered_once():
    offered = [
        frame
        for action in SimulatedRound(dict.fromkeys("abc", range(10)), 30).run()
        for frame in action.frames
    ]
    assert len(offered) == len(set(offered)) == 10


@pytest.mark.parametrize("seed", range(10))
def test_repeated_and_reordered_messages_give_the_same_round(seed):
    caches = {"a": range(9), "b": range(5, 14), "c": range(20, 29)}
    assert SimulatedRound(caches, 9).run(random.Random(seed)) == SimulatedRound(caches, 9).run()


@pytest.mark.parametrize("order", ["interactive", "distributed"])
@pytest.mark.parametrize(
    "offer", ["facility-location", "coreset-metadata", "badge", "core-gcn", "aled", "top"]
)
def test_cloud_substitutes_match_robot_actions(order, offer):
    caches, strategy = {"a": range(19), "b": range(5, 24)}, Strategy(order=order, offer=offer)
    substitutes = SimulatedRound(caches, 22, offline="ab", strategy=strategy).cloud.advance_turns()
    robot_actions = SimulatedRound(caches, 22, strategy=strategy).run()
    assert [action.frames for action in substitutes] == [action.frames for action in robot_actions]
    assert len({frame for action in robot_actions if action.robot == "a" for frame in action.frames}) == 11
    assert all(action.by_cloud for action in substitutes)


def test_unresponsive_robot_times_out_once_and_late_action_is_ignored():
    fleet = SimulatedRound({"a": range(9), "b": range(9, 18)}, 4)
    late_action = fleet.send_message("a", fleet.round)
    fleet.now = 9.9
    assert fleet.cloud.advance_turns() == []
    fleet.now = 10.0
    (substitute,) = fleet.cloud.advance_turns()
    assert (substitute.robot, substitute.by_cloud) == ("a", True)
    assert fleet.cloud.receive_action(late_action) == []
    assert fleet.send_message("b", fleet.round) is None
    assert fleet.cloud.receive_action(fleet.send_message("b", substitute))
    assert fleet.cloud.done


@pytest.mark.parametrize(
    ("signer", "changes"),
    [
        ("b", {}),
        ("b", {"robot": "b"}),
        ("a", {"round": 4}),
        ("a", {"embedder": "other"}),
        ("a", {"vectors": b"short"}),
        ("a", {"by_cloud": True}),
        ("a", {"frames": ["1", "2", "3"], "vector_counts": b"\1\1\1", "vectors": make_vectors(0, 3)}),
    ],
)
def test_cloud_ignores_forged_or_invalid_action(signer, changes):
    fleet = SimulatedRound({"a": range(9), "b": range(9, 18)}, 4)
    valid = fleet.send_message("a", fleet.round)
    assert (
        fleet.cloud.receive_action(
            signing.sign_message(dataclasses.replace(valid, **changes), fleet.keys[signer])
        )
        == []
    )
    assert fleet.cloud.receive_action(valid)


def test_robot_ignores_forged_round_old_round_and_wrong_sketch():
    fleet = SimulatedRound({"a": range(9)}, 4)
    assert fleet.send_message("a", dataclasses.replace(fleet.round, id=99)) is None
    assert fleet.send_message("a", fleet.round) is not None
    assert (
        fleet.send_message("a", signing.sign_message(dataclasses.replace(fleet.round, id=4), CLOUD_KEY))
        is None
    )
    assert (
        fleet.send_message(
            "a", signing.sign_message(dataclasses.replace(fleet.round, id=6, sketch_digest="0"), CLOUD_KEY)
        )
        is None
    )


@given(st.lists(st.lists(st.integers(0, 15), min_size=1, max_size=4, unique=True), min_size=1, max_size=3))
def test_relay_reaches_half_of_optimal_gain(seeds):
    fleet = SimulatedRound({f"r{index}": cache for index, cache in enumerate(seeds)}, len(seeds))
    before, relayed = fleet.sketch.build_coverage().value, fleet.sketch.build_coverage()
    for action in fleet.run():
        relayed.cover_vectors(dequantize_vectors(action.vectors))
    for one_from_each in itertools.product(*fleet.caches.values()):
        other = fleet.sketch.build_coverage()
        other.cover_vectors(dequantize_vectors(b"".join(entry.vectors for entry in one_from_each)))
        assert relayed.value - before >= (other.value - before) / 2


@given(st.lists(st.integers(0, 900), min_size=1, max_size=6), st.integers(1, 3000), st.integers(1, 9))
def test_quotas_cover_the_offers_and_fit_the_caches(counts, offers, round_id):
    frame_counts = {f"r{index}": count for index, count in enumerate(counts)}
    order, quotas = plan_turns(frame_counts, offers, round_id)
    assert min(offers, sum(counts)) <= sum(quotas) < offers + len(counts)
    assert all(0 < quota <= MAX_ACTION_VECTORS for quota in quotas)
    for name, count in frame_counts.items():
        assert sum(quota for robot, quota in zip(order, quotas, strict=True) if robot == name) <= count


@pytest.mark.parametrize("vector_count", [1, 5])
def test_large_quota_is_split_into_messages_under_64_kb(vector_count):
    get_serialized_size = pytest.importorskip("fal_ros.fleet", exc_type=ImportError).get_serialized_size
    actions = SimulatedRound({"a" * 32: range(700)}, 700, vector_count=vector_count).run()
    assert len(actions) == 3
    assert max(map(get_serialized_size, actions)) < 64_000
    assert len(actions[0].frames) == MAX_ACTION_VECTORS // vector_count


def test_relay_nearly_matches_centralized_gain_on_clustered_embeddings():
    rng = np.random.default_rng(0)
    clusters = rng.integers(10, size=4000)
    embeddings = rng.normal(size=(10, DIMENSIONS))[clusters] + rng.normal(size=(len(clusters), DIMENSIONS))
    case = bench.Case(True, 3, 16)
    caches, labeled = bench.partition_frames(embeddings, clusters, case, 0)
    assert bench.compute_gain_ratio(caches, labeled, case.picks_per_robot, None, False) >= 0.95


def test_robots_take_no_turn_in_a_centralized_round():
    fleet = SimulatedRound({"a": range(9), "b": range(9)}, 4, strategy=Strategy(order="centralized"))
    assert fleet.send_message("a", fleet.round) is None
    assert [(action.by_cloud, len(action.frames)) for action in fleet.cloud.advance_turns()] == [
        (True, 2)
    ] * 2


def test_frame_value_uses_squared_uncertainty_and_root_of_weight():
    weights_and_uncertainties = [(1, 0.0), (1, 0.3), (100, 0.3)]
    entries = [
        SketchEntry(str(n), bytes([n + 1]) * 128, *pair) for n, pair in enumerate(weights_and_uncertainties)
    ]
    assert build_round_sketch(Strategy(), {"a": entries}, {}, []).values == pytest.approx([0.01, 0.1, 1.0])
