from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fal_core.config.schema import FleetConfig, StrategyConfig
from fal_core.embeddings.quantization import DIMENSIONS, quantize_vectors
from fal_core.errors import InputError
from fal_core.fleet.rounds import plan_round
from fal_core.fleet.sketch import FrameEmbedding, SketchEntry
from fal_core.fleet.stream import FAVORED_MULTIPLIER
from fal_core.objectives import OBJECTIVES
from fal_core.strategies import STRATEGIES, resolve_strategy
from fal_core.uncertainty import SCORES
from fal_offline import local_round
from support.frames import make_vectors
from support.paths import ROOT

SELECTED = {"train": [FrameEmbedding(make_vectors(999), "a")], "validation": []}


def make_cache(seeds):
    return [SketchEntry(str(seed), make_vectors(seed), 1, seed / 100) for seed in seeds]


def run_round(caches, budget=6, pending_offers=None, **config):
    caches = {name: make_cache(seeds) for name, seeds in caches.items()}
    return local_round.run_round(
        1, caches, pending_offers or {}, SELECTED, resolve_strategy(StrategyConfig(**config)), budget
    )


def get_selected_seeds(selection):
    return sorted(int(frame.entry.id) for frame in selection.selected)


DISJOINT = {"a": range(20), "b": range(20, 40), "c": range(40, 60)}
IDENTICAL = dict.fromkeys("abc", range(20))


@pytest.mark.parametrize("name", STRATEGIES.list_names())
def test_every_strategy_spends_its_budget(name):
    selection = run_round(DISJOINT, name=name)
    assert len(set(get_selected_seeds(selection))) == (3 if name == "stream" else 6)
    assert all(0 < frame.priority < 1 for frame in selection.selected)


def test_only_distributed_order_offers_duplicate_frames():
    counts = {
        name: len(get_selected_seeds(run_round(IDENTICAL, name=name)))
        for name in ("interactive", "centralized", "distributed")
    }
    assert counts == {"interactive": 6, "centralized": 6, "distributed": 2}


def test_centralized_order_respects_robot_quotas():
    assert Counter(
        frame.holder for frame in run_round(DISJOINT, name="centralized").selected
    ) == dict.fromkeys("abc", 2)


@pytest.mark.parametrize(
    ("name", "offered"), [("stream-batch", 6), ("smartl", 12), ("pool-stream", 60), ("stream", 3)]
)
def test_offer_counts_match_smartl_scenarios(name, offered):
    assert sum(map(len, run_round(DISJOINT, name=name).offers.values())) == offered


def test_smartl_does_not_repeat_pending_offers_but_may_pick_them():
    selection = run_round({"a": range(20)}, 2, {"a": {"19", "3"}}, name="smartl")
    assert selection.offers == {"a": {"18", "17", "16", "15"}}
    assert get_selected_seeds(run_round({"a": [3]}, 2, {"a": {"3"}}, name="smartl")) == [3]


@given(st.lists(st.integers(0, 900), min_size=1, max_size=6), st.integers(1, 3000), st.integers(1, 9))
def test_quotas_sum_to_budget_without_pool_stage(counts, budget, round_id):
    frame_counts = {f"r{index}": count for index, count in enumerate(counts)}
    _, quotas = plan_round(frame_counts, budget, STRATEGIES["interactive"], round_id)
    assert sum(quotas) == min(budget, sum(counts))
    assert all(quotas)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"name": "smartle"}, "no strategy 'smartle'; choose from default, random"),
        ({"score": "entropie"}, "no score 'entropie'"),
        ({"pool": "nearest"}, "no objective 'nearest'"),
        ({"name": "stream-batch", "offer": "identity"}, "both 'identity'"),
        ({"pool": "badge"}, "needs the embedding 'badge'"),
        ({"score": "learned-loss", "aggregate": "max"}, "takes no aggregate"),
        ({"name": "smartl", "beta": 1}, "apply to facility location"),
        ({"name": "interactive", "offers_per_label": 3}, "no effect"),
        ({"name": "coreset", "order": "distributed"}, "no effect"),
    ],
)
def test_inconsistent_strategy_is_rejected(config, cause):
    with pytest.raises(InputError, match=cause):
        resolve_strategy(StrategyConfig(**config))


@pytest.mark.parametrize(
    ("task", "name", "weight", "expected"),
    [
        ("detection", "default", 1, "typical"),
        ("segmentation", "default", 1, "outlier"),
        ("segmentation", "default", FAVORED_MULTIPLIER**2, "typical"),
        ("segmentation", "interactive", 1, "typical"),
    ],
)
def test_segmentation_default_prefers_outlier_unless_cluster_is_favored(task, name, weight, expected):
    labeled, offset, outlier = np.eye(3, DIMENSIONS)
    typical = labeled + offset / 2 + np.random.default_rng(0).normal(0, 0.005, (30, DIMENSIONS))
    frames = [
        SketchEntry(f"typical {n}", quantize_vectors(vector), weight) for n, vector in enumerate(typical)
    ]
    caches = {"a": [*frames, SketchEntry("outlier", quantize_vectors(labeled + outlier))]}
    selected = {"train": [FrameEmbedding(quantize_vectors(labeled))], "validation": []}
    (frame,) = local_round.run_round(
        1, caches, {}, selected, resolve_strategy(StrategyConfig(name=name), task), 1
    ).selected
    assert frame.entry.id.startswith(expected)


def test_string_names_strategy_and_keys_override_it():
    assert resolve_strategy(FleetConfig(strategy="smartl").strategy) == STRATEGIES["smartl"]
    assert not resolve_strategy(FleetConfig(strategy={"weighted": False}).strategy).weighted


def test_docs_name_every_method():
    page = (ROOT / "docs/reference/methods.md").read_text()
    names = [*STRATEGIES.list_names(), *OBJECTIVES.list_names(), *SCORES.list_names()]
    assert [name for name in names if f"`{name}`" not in page] == []
