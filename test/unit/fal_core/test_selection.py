import itertools
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fal_core.errors import InputError
from fal_core.selection import facility_location, greedy, k_center, stepwise
from fal_core.selection.coverage import Coverage
from fal_core.selection.greedy import Quotas, select_lazy_greedy


def compute_distances(a, b):
    return np.linalg.norm(a[:, None] - b[None], axis=2)


def evaluate_objective(points, weights, selected, similarity):
    return weights @ similarity(compute_distances(points, selected)).max(axis=1, initial=0)


def select_naive_greedy(points, weights, labeled, budget, similarity):
    picks = []
    for _ in range(budget):
        covered = np.vstack([labeled, points[picks]])
        before = evaluate_objective(points, weights, covered, similarity)
        gains = [
            evaluate_objective(points, weights, np.vstack([covered, row]), similarity) - before
            for row in points
        ]
        if max(gains) < 1e-12:
            break
        picks.append(int(np.argmax(np.array(gains) > max(gains) - 1e-12)))
    return picks


@st.composite
def generate_problems(draw, max_count=14):
    """Half lie on a small grid, which is full of ties and duplicates."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, labeled, dimensions = (
        draw(st.integers(1, max_count)),
        draw(st.integers(0, 4)),
        draw(st.integers(1, 4)),
    )
    shape = (count + labeled, dimensions)
    rows = rng.integers(0, 3, shape).astype(float) if draw(st.booleans()) else rng.normal(size=shape)
    weights = rng.integers(0, 4, count).astype(float) if draw(st.booleans()) else np.ones(count)
    return rows[:count], weights, rows[count:]


@given(generate_problems(), st.integers(0, 18), st.sampled_from([0.01, 1.0]), st.sampled_from([0, 20, 10**6]))
def test_facility_location_matches_naive_greedy(problem, budget, beta, max_cached_pairs):
    points, weights, labeled = problem
    with mock.patch.object(greedy, "MAX_CACHED_PAIRS", max_cached_pairs):
        picks = facility_location(points, budget, labeled=labeled, beta=beta, weights=weights)
    assert picks.tolist() == select_naive_greedy(
        points, weights, labeled, budget, lambda d: 1 / (1 + beta * d)
    )


@pytest.mark.parametrize("seed", range(5))
def test_default_kernel_is_gaussian_with_median_distance_width(seed):
    points, labeled = np.split(np.random.default_rng(seed).normal(size=(66, 5)), [61])
    width = np.median(compute_distances(points, labeled).min(axis=1))
    expected = select_naive_greedy(
        points, np.ones(61), labeled, 12, lambda d: np.exp(-((d / width) ** 2) / 2)
    )
    assert facility_location(points, 12, labeled=labeled).tolist() == expected


@pytest.mark.parametrize("labeled_rows", [0, 10])
def test_default_picks_ignore_the_scale_and_offset_of_the_data(labeled_rows):
    rows = np.random.default_rng(0).normal(size=(200, 8))
    first, *others = (
        facility_location(data[labeled_rows:], 20, labeled=data[:labeled_rows]).tolist()
        for data in (rows, rows * 1e-6, rows * 1e6, rows + 1e5)
    )
    assert others == [first] * 3


@given(generate_problems(max_count=8), st.integers(1, 3), st.integers(1, 2))
def test_greedy_under_quotas_reaches_half_of_optimal_gain(problem, owner_count, quota):
    points, weights, labeled = problem
    groups = [range(owner, len(points), owner_count) for owner in range(owner_count)]
    choices = itertools.product(*(itertools.combinations(group, min(quota, len(group))) for group in groups))
    values = [
        evaluate_objective(
            points, weights, np.vstack([labeled, points[list(sum(rows, ()))]]), lambda d: 1 / (1 + d)
        )
        for rows in choices
    ]
    coverage = Coverage.from_vectors(points, weights, labeled, 1.0)
    best_gain = max(values) - coverage.value
    quotas = Quotas(
        [row % owner_count for row in range(len(points))], dict.fromkeys(range(owner_count), quota)
    )
    picks = select_lazy_greedy(coverage, points, len(points), quotas=quotas)
    assert best_gain / 2 - 1e-9 <= sum(pick.gain for pick in picks) <= best_gain + 1e-9
    assert all(
        sum(pick.candidate % owner_count == owner for pick in picks) <= quota for owner in range(owner_count)
    )


@given(generate_problems(), st.integers(0, 2**32), st.sampled_from([0, 10**6]))
def test_multi_vector_candidate_covers_with_all_vectors(problem, seed, max_cached_pairs):
    points, weights, labeled = problem
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 4, 6)
    candidates = [rng.normal(size=(count, points.shape[1])) for count in counts]
    covered = labeled
    with mock.patch.object(greedy, "MAX_CACHED_PAIRS", max_cached_pairs):
        picks = select_lazy_greedy(
            Coverage.from_vectors(points, weights, labeled, 1.0), np.vstack(candidates), 6, counts
        )
    for pick in picks:
        values = [
            evaluate_objective(points, weights, np.vstack([covered, c]), lambda d: 1 / (1 + d))
            for c in candidates
        ]
        assert values[pick.candidate] == pytest.approx(max(values))
        covered = np.vstack([covered, candidates[pick.candidate]])


@given(generate_problems(), st.integers(0, 18), st.sampled_from([1, 3, 500]))
def test_k_center_picks_farthest_first(problem, budget, shortlist_size):
    points, _, labeled = problem
    expected = []
    while len(expected) < budget:
        nearest = compute_distances(points, np.vstack([labeled, points[expected]])).min(
            axis=1, initial=np.inf
        )
        if nearest.max() == 0:
            break
        expected.append(int(np.argmax(nearest >= nearest.max() - 1e-12)))
    with mock.patch.object(stepwise, "SHORTLIST_SIZE", shortlist_size):
        assert k_center(points, budget, labeled=labeled).tolist() == expected


@pytest.mark.parametrize(
    "select", [facility_location, k_center, lambda *a, **k: facility_location(*a, beta=1, **k)]
)
def test_zero_gain_row_is_not_picked(select):
    rows = np.random.default_rng(0).normal(size=(300, 128)).astype(np.float32)
    picks = select(np.vstack([rows, rows]), 1000, labeled=rows[:100])
    assert sorted(picks) == list(range(100, 300))
    assert select(np.ones((5, 3)), 4).tolist() == [0]
    assert select(np.empty((0, 3)), 4).tolist() == []


@pytest.mark.parametrize(("spread", "scale"), [(1, 1), (1e-4, 1), (1, 1e-30), (1e-3, 1e25)])
def test_screening_in_single_precision_changes_no_pick(spread, scale):
    rng = np.random.default_rng(0)
    rows = scale * (
        rng.normal(size=(30, 16))[rng.integers(30, size=5000)] + spread * rng.normal(size=(5000, 16))
    )
    points, labeled = rows[300:], rows[:300]
    unscreened = select_lazy_greedy(
        Coverage.from_vectors(points, np.ones(len(points)), labeled, None), points, 60
    )
    assert facility_location(points, 60, labeled=labeled).tolist() == [pick.candidate for pick in unscreened]


@pytest.mark.parametrize("beta", [None, 0.01, 1e3])
@pytest.mark.parametrize(("spread", "scale"), [(1, 1), (1e-4, 1), (1, 1e-30), (1e-3, 1e25)])
def test_gain_bound_is_at_least_the_gain(spread, scale, beta):
    rng = np.random.default_rng(0)
    rows = scale * (
        rng.normal(size=(9, 16))[rng.integers(9, size=1500)] + spread * rng.normal(size=(1500, 16))
    )
    candidates = np.vstack([rows[:200], rows[:5] * 1e3, rows[:5] * 1e12])
    for labeled in (rows[:0], rows[:20]):
        coverage = Coverage.from_vectors(rows, rng.random(1500) ** 20 * 1e6, labeled, beta)
        gains = np.array(
            list(
                map(
                    coverage.compute_gain,
                    coverage.find_neighborhoods(coverage.points.compute_squared_distances(candidates)),
                )
            )
        )
        for count in (200, 205, 210):
            assert (coverage.compute_gain_bounds(candidates[:count], np.arange(count)) >= gains[:count]).all()


@pytest.mark.parametrize("labeled_rows", [0, 200])
def test_memory_stays_far_below_a_full_matrix(labeled_rows):
    rows = np.random.default_rng(0).normal(size=(12_000, 8))
    tracemalloc.start()
    facility_location(rows, 5, labeled=rows[:labeled_rows], beta=0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) ** 2 * 8 / 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"embeddings": [[np.nan, 1]]}, "NaN"),
        ({"embeddings": [1, 2]}, "shape"),
        ({"labeled": [[1, 2, 3]]}, "3 columns"),
        ({"budget": -1}, "budget"),
        ({"beta": 0}, "beta"),
        ({"weights": [1, -1]}, "weights"),
    ],
)
def test_invalid_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        facility_location(**{"embeddings": np.eye(2), "budget": 1} | arguments)
