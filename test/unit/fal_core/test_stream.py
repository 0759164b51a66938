import heapq
import random

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fal_core.embeddings.quantization import DIMENSIONS, get_frame_vector, quantize_vectors
from fal_core.embeddings.search import MAX_SQUARED_DISTANCE, NeighborIndex
from fal_core.fleet.stream import FrameScore, StreamStage
from fal_core.images.frames import Frame
from fal_sim.scene import World
from support.frames import make_noise_frame, make_scoring, make_vectors


def make_stage(max_frames=3, max_bytes=10**9, seed=0):
    return StreamStage(max_frames, max_bytes, [], random.Random(seed))


def make_nearby_score(seed, noise_seed, uncertainty=0.5):
    offset = np.random.default_rng(1000 + noise_seed).normal(size=DIMENSIONS) * 0.005
    return FrameScore(1, "e1", quantize_vectors(get_frame_vector(make_vectors(seed)) + offset), uncertainty)


@given(st.lists(st.integers(0, 30), max_size=60), st.integers(1, 12), st.integers(4000, 40_000))
def test_bounds_hold_and_weights_count_every_frame(seeds, max_frames, max_bytes):
    stage, saved = make_stage(max_frames, max_bytes), set()
    for seed in seeds:
        changes = stage.add_frame(make_noise_frame(seed), make_scoring(seed))
        saved = (saved - changes.removed) | ({changes.added} - {None})
        assert saved == stage.entries.keys()
        assert len(stage.entries) <= max_frames
        assert stage.total_bytes == sum(entry.size for entry in stage.entries.values()) <= max_bytes
    assert sum(entry.weight for entry in stage.entries.values()) == len(seeds)


def test_stop_uses_one_entry_until_small_object_appears():
    world, rng, stage = World(0), np.random.default_rng(0), make_stage(10)
    for noise_seed in range(50):
        image, _ = world.render_view(500, 1, rng)
        stage.add_frame(Frame(image), make_nearby_score(0, noise_seed))
    assert [entry.weight for entry in stage.entries.values()] == [50]
    image[60:66, 80:86] = 0
    assert stage.add_frame(Frame(image), make_nearby_score(0, 0)).added


def test_full_cache_evicts_less_uncertain_of_nearest_pair():
    stage = make_stage()
    for seed, score in enumerate(
        [
            make_nearby_score(0, 0, 0.9),
            make_nearby_score(0, 1, 0.1),
            make_scoring(1, 0.0),
            make_scoring(2, 0.0),
        ]
    ):
        stage.add_frame(make_noise_frame(seed), score)
    weights = {frame: entry.weight for frame, entry in stage.entries.items()}
    assert weights == {make_noise_frame(0).id: 2, make_noise_frame(2).id: 1, make_noise_frame(3).id: 1}


def test_large_weights_do_not_block_new_frames():
    stage = make_stage()
    for _ in range(300):
        for seed in range(3):
            stage.add_frame(make_noise_frame(seed), make_nearby_score(0, seed))
    assert stage.add_frame(make_noise_frame(9), make_scoring(9)).added


def test_pinned_frame_is_never_evicted():
    stage = make_stage(2)
    stage.entries[stage.add_frame(make_noise_frame(0), make_scoring(0, 0.0)).added].pinned = True
    for seed in range(1, 20):
        stage.add_frame(make_noise_frame(seed), make_scoring(seed, 1.0))
    assert make_noise_frame(0).id in stage.entries


def test_sample_is_uniform_regardless_of_uncertainty():
    frames = [(make_noise_frame(seed, (8, 8)), make_scoring(seed, float(seed < 50))) for seed in range(100)]
    late_certain_ids = {frame.id for frame, _ in frames[50:]}
    sampled = []
    for seed in range(40):
        stage = make_stage(20, seed=seed)
        for frame, score in frames:
            stage.add_frame(frame, score)
        sampled += [entry.id for entry in stage.entries.values() if entry.sample_key is not None]
    assert len(sampled) == 40 * 5
    assert 0.4 < np.mean([frame in late_certain_ids for frame in sampled]) < 0.6


@given(st.lists(st.integers(0, 9), max_size=40))
def test_index_tracks_nearest_neighbor_per_embedder(toggles):
    index, vectors = NeighborIndex(10), {}
    for seed in toggles:
        if vectors.pop(seed, None) is None:
            vectors[seed] = get_frame_vector(make_vectors(seed))
            index.insert(str(seed), vectors[seed], f"e{seed % 2}", 1.0)
        else:
            index.remove(str(seed))
    costs = dict(index.iter_by_eviction_cost(use_distances=True))
    assert costs.keys() == set(map(str, vectors))
    for seed, vector in vectors.items():
        peers = [other for peer, other in vectors.items() if peer != seed and peer % 2 == seed % 2]
        expected = min((((vector - peer) ** 2).sum() for peer in peers), default=MAX_SQUARED_DISTANCE)
        assert abs(costs[str(seed)] - expected) < 1e-5


def test_top_rule_keeps_highest_scores_without_merging():
    stage = make_stage()
    image = make_noise_frame(0).image
    near_duplicates = [Frame(cv2.add(image, np.full_like(image, offset))) for offset in range(6)]
    for frame, score in zip(near_duplicates, [0.5, 0.1, 0.9, 0.3, 0.7, 0.2], strict=True):
        stage.add_frame(frame, make_scoring(0, score), "top")
    assert sorted(entry.score.uncertainty for entry in stage.entries.values()) == [0.5, 0.7, 0.9]


def test_quality_is_checked_only_before_insertion():
    stage, checks = make_stage(), []
    for seed in (1, 1, 2, 3):
        stage.add_frame(
            make_noise_frame(seed),
            make_scoring(seed),
            is_low_quality=lambda seed=seed: checks.append(seed) or seed == 2,
        )
    assert checks == [1, 2, 3]
    assert {frame: entry.weight for frame, entry in stage.entries.items()} == {
        make_noise_frame(1).id: 2,
        make_noise_frame(3).id: 1,
    }


@given(st.lists(st.integers(0, 15), max_size=40), st.integers(1, 12))
def test_unsummarized_cache_keeps_earliest_of_most_uncertain_frames(seeds, max_frames):
    stage, uncertainties = StreamStage(max_frames, 10**9, [], random.Random(0), summarize=False), {}
    for seed in seeds:
        frame = make_noise_frame(seed, (8, 8))
        uncertainties[frame.id] = seed % 4 * 1e-12  # too small to change a frame's value
        stage.add_frame(frame, make_scoring(seed, uncertainties[frame.id]), "top")
    expected = heapq.nlargest(max_frames, uncertainties, uncertainties.get)
    assert list(stage.entries) == [frame_id for frame_id in uncertainties if frame_id in expected]
    assert all((entry.weight, entry.sample_key) == (1, None) for entry in stage.entries.values())
