import itertools
from collections import Counter

import numpy as np
import pytest

from fal_core.embeddings.projection import ZERO_GRADIENT_EMBEDDING, compute_gradient_embedding
from fal_core.embeddings.quantization import (
    DIMENSIONS,
    dequantize_vectors,
    quantize_vectors,
)
from fal_core.fleet.rounds import build_objective_sketch
from fal_core.fleet.sketch import FrameEmbedding, SketchEntry
from fal_core.objectives import OBJECTIVES, Query, gcn
from fal_core.selection import k_center
from fal_core.selection.greedy import Quotas
from fal_core.strategies import Strategy
from support.frames import make_vectors


def make_candidates(count, robots="ab"):
    scores = np.random.default_rng(count).random(count)
    return [
        (robots[n % len(robots)], SketchEntry(str(n), make_vectors(n), 1, scores[n])) for n in range(count)
    ]


def build_objective(name, candidates, labeled=()):
    caches = {"all": [entry for _, entry in candidates]}
    return OBJECTIVES[name](build_objective_sketch(name, Strategy(), caches, labeled))


def pick_indices(objective, candidates, budget, quotas=None, seed=0):
    return [
        pick.candidate
        for pick in objective.pick(Query(candidates, budget, np.random.default_rng(seed), quotas))
    ]


def make_cluster_vector(center, seed):
    return quantize_vectors(
        dequantize_vectors(make_vectors(center)) + 0.15 * dequantize_vectors(make_vectors(seed))
    )


@pytest.mark.parametrize("name", OBJECTIVES.list_names())
class TestEveryObjective:
    @pytest.mark.parametrize("labeled", [0, 5])
    def test_fills_budget_with_distinct_frames_deterministically(self, name, labeled):
        frames = make_candidates(30)
        objective = build_objective(
            name, frames, [FrameEmbedding(make_vectors(100 + n), "a") for n in range(labeled)]
        )
        picks = pick_indices(objective, frames, 8)
        assert len(set(picks)) == len(picks) == 8
        assert picks == pick_indices(objective, frames, 8)
        assert (objective.evaluations > 0) == (name != "identity")

    def test_respects_quotas(self, name):
        frames = make_candidates(30, "abc")
        quotas = Quotas([robot for robot, _ in frames], {"a": 4, "b": 1, "c": 0})
        picks = pick_indices(
            build_objective(name, frames, [FrameEmbedding(make_vectors(100))]), frames, 5, quotas
        )
        assert Counter(frames[pick][0] for pick in picks) == {"a": 4, "b": 1}

    @pytest.mark.parametrize("count", [1, 3])
    def test_picks_all_candidates_if_fewer_than_budget(self, name, count):
        frames = make_candidates(count)
        assert sorted(pick_indices(build_objective(name, frames), frames, 9)) == list(range(count))


@pytest.mark.parametrize("name", ["facility-location", "coreset", "coreset-metadata", "core-gcn"])
@pytest.mark.parametrize("covered_as", ["labeled", "earlier"])
def test_uncovered_cluster_is_picked_first(name, covered_as):
    frames = [("a", SketchEntry(str(n), make_cluster_vector(1 if n < 20 else 2, 10 + n))) for n in range(30)]
    covered = [FrameEmbedding(make_cluster_vector(1, 100 + n), "a") for n in range(10)]
    objective = build_objective(name, frames, covered if covered_as == "labeled" else [])
    objective.cover(covered if covered_as == "earlier" else [])
    assert pick_indices(objective, frames, 1)[0] >= 20


def test_gcn_separates_labeled_frames_and_clusters():
    frames = [("a", SketchEntry(str(n), make_cluster_vector(1 if n < 20 else 2, 10 + n))) for n in range(30)]
    covered = [FrameEmbedding(make_cluster_vector(1, 100 + n), "a") for n in range(10)]
    objective = build_objective("uncertainty-gcn", frames, covered)
    probabilities = gcn._fit_network(Query(frames, 1, np.random.default_rng(0)), objective.covered_vectors())[
        1
    ]
    assert probabilities[20:30].max() < probabilities[:20].mean() < probabilities[30:].min()
    assert pick_indices(objective, frames, 1) == [np.abs(probabilities[:30] - 0.1).argmin()]


def test_coreset_and_maximin_pick_as_k_center():
    frames, labeled = make_candidates(40), make_vectors(77, 3)
    expected = k_center(
        dequantize_vectors(b"".join(entry.vectors for _, entry in frames)),
        9,
        labeled=dequantize_vectors(labeled),
    )
    for name in ("coreset", "maximin"):
        covered = [
            FrameEmbedding(labeled[start:][:DIMENSIONS]) for start in range(0, len(labeled), DIMENSIONS)
        ]
        assert pick_indices(build_objective(name, frames, covered), frames, 9) == expected.tolist()


def test_metadata_penalty_equals_extra_columns():
    frames, labeled = (
        make_candidates(40, "abc"),
        [FrameEmbedding(make_vectors(100 + n), "ab"[n % 2]) for n in range(4)],
    )
    points = dequantize_vectors(b"".join(entry.vectors for _, entry in frames))
    penalty = 0.25 * points.var(axis=0).sum()

    def build_row(packed, robot, is_labeled):
        return [
            *dequantize_vectors(packed)[0],
            *((penalty / 2) ** 0.5 * (robot == name) for name in "abc"),
            penalty**0.5 * is_labeled,
        ]

    extended = [build_row(entry.vectors, robot, False) for robot, entry in frames]
    expected = k_center(extended, 9, labeled=[build_row(*frame, True) for frame in labeled]).tolist()
    assert pick_indices(build_objective("coreset-metadata", frames, labeled), frames, 9) == expected
    assert pick_indices(build_objective("coreset", frames, labeled), frames, 9) != expected


@pytest.mark.parametrize("seed", range(5))
def test_aled_reports_exact_gains_and_meets_its_bound(seed):
    rng = np.random.default_rng(seed)
    frames = [
        ("a", SketchEntry(str(n), make_cluster_vector(rng.integers(3), 10 + n), 1, rng.random()))
        for n in range(10)
    ]
    points = dequantize_vectors(b"".join(entry.vectors for _, entry in frames))
    kernel = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / (2 * points.var(axis=0).sum()))

    def compute_set_value(rows):
        diversity = np.linalg.slogdet(np.eye(len(rows)) + kernel[np.ix_(rows, rows)])[1] / 2
        return sum(frames[row][1].uncertainty for row in rows) + diversity

    picks = build_objective("aled", frames).pick(Query(frames, 3, rng))
    rows = [pick.candidate for pick in picks]
    assert rows == sorted(rows)  # one pass, in order
    assert sum(pick.gain for pick in picks) == pytest.approx(compute_set_value(rows))
    assert compute_set_value(rows) >= 0.4 * max(map(compute_set_value, itertools.combinations(range(10), 3)))


def make_outputs(logit_scale, count=60):
    rng = np.random.default_rng(0)
    probabilities = np.exp(logit_scale * rng.normal(size=(count, 1, 10)))
    return probabilities / probabilities.sum(axis=2, keepdims=True), rng.random((count, 1, 50)) ** 4


def test_quantized_gradient_embeddings_preserve_distances():
    probabilities, hidden = make_outputs(3)
    errors = np.eye(10)[probabilities.argmax(axis=2)] - probabilities
    exact = (errors.transpose(0, 2, 1) @ (hidden / np.linalg.norm(hidden, axis=2, keepdims=True))).reshape(
        60, -1
    )
    stored = dequantize_vectors(
        quantize_vectors(np.array(list(map(compute_gradient_embedding, probabilities, hidden))))
    )
    distances = [np.linalg.norm(points[:, None] - points, axis=2).ravel() for points in (exact, stored)]
    assert np.corrcoef(*distances)[0, 1] > 0.9
    assert (
        np.corrcoef(np.linalg.norm(exact, axis=1), np.linalg.norm(stored - ZERO_GRADIENT_EMBEDDING, axis=1))[
            0, 1
        ]
        > 0.9
    )


def test_badge_skips_confident_frames():
    probabilities, hidden = make_outputs(1)
    probabilities[10:] = np.eye(10)[0]
    frames = [
        ("a", SketchEntry(str(n), quantize_vectors(compute_gradient_embedding(probabilities[n], hidden[n]))))
        for n in range(60)
    ]
    assert max(pick_indices(build_objective("badge", frames), frames, 6)) < 10
