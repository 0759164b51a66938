"""The examples below are verbatim from the docs of release 0.1.0, and must keep running unchanged."""

import sys

import numpy as np
import pytest

from fal_core.config.schema import FleetConfig
from fal_core.errors import InputError
from fal_core.fleet.sketch import SketchEntry
from fal_core.objectives import OBJECTIVES
from fal_core.strategies import STRATEGIES, Strategy, resolve_strategy
from fal_core.task import TASKS
from fal_offline import local_round
from support.frames import make_vectors
from support.plugins import write_plugin

PYPROJECT = """\
[project.entry-points."fal.strategies"]
mine = "my_methods:STRATEGY"
[project.entry-points."fal.objectives"]
squared = "my_methods:Squared"
"""

PLUGIN = """\
from fal_core.objectives import Objective
from fal_core.selection.stepwise import highest
from fal_core.strategies import Strategy


class Squared(Objective):
    def pick(self, query):
        return highest(query.uncertainties**2, query.budget, query.quotas)


STRATEGY = Strategy(score="least-confidence", pool="squared")
"""

FACILITY_LOCATION_EXAMPLE = """\
from fal_core.selection import facility_location, k_center

rows = facility_location(embeddings, 50, labeled=labeled_embeddings)  # also takes beta= and weights=
"""
K_CENTER_EXAMPLE = "rows = k_center(embeddings, 50, labeled=labeled_embeddings)"


@pytest.fixture
def plugin_module(tmp_path, monkeypatch):
    module = write_plugin(tmp_path, "my_methods", PYPROJECT, PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield module
    sys.modules.pop("my_methods", None)


def test_released_plugin_example_runs_a_round(plugin_module):
    assert (STRATEGIES.list_names()[-1], OBJECTIVES.list_names()[-1]) == ("mine", "squared")
    strategy = resolve_strategy(FleetConfig(strategy="mine").strategy)
    assert strategy.recipe.score == "least-confidence"
    assert OBJECTIVES[strategy.pool].__module__ == "my_methods"

    caches = {
        robot: [SketchEntry(str(seed), make_vectors(seed), 1, seed / 100) for seed in seeds]
        for robot, seeds in {"a": range(20), "b": range(20, 40)}.items()
    }
    result = local_round.run_round(1, caches, {}, {"train": [], "validation": []}, strategy, 5)
    offered = sorted((frame_id for ids in result.offers.values() for frame_id in ids), key=int, reverse=True)
    assert len(offered) == 10
    assert [frame.entry.id for frame in result.selected] == offered[:5]


def test_plugin_import_error_names_the_entry_point(plugin_module):
    plugin_module.write_text("raise RuntimeError('broken')")
    with pytest.raises(InputError, match=r"strategy 'mine' \(my_methods:STRATEGY\) does not load: broken"):
        STRATEGIES["mine"]


@pytest.mark.parametrize(
    ("source", "expected_changes"),
    [
        (
            "class Task:\n"
            "    label_kind, frames_per_step, has_dropout = 'class', 8, False\n"
            "    def start(classes, image_size, source): ...\n"
            "    def outputs(self, images, min_score, dropout_passes): ...\n"
            "    def train(self, examples, steps, seed, progress, loss_callback): ...",
            "rename start to create_checkpoint, rename outputs to predict, rename frames_per_step to"
            " batch_size, define reference_steps, change train to train(examples, run)",
        ),
        (
            "from fal_models.families.detector import Detector\nclass Task(Detector):\n    def start(): ...",
            "rename start to create_checkpoint",
        ),
    ],
)
def test_task_with_outdated_members_is_rejected(tmp_path, monkeypatch, request, source, expected_changes):
    write_plugin(tmp_path, "old_task", 'project.entry-points."fal.tasks".old = "old_task:Task"', source)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("old_task"))
    with pytest.raises(InputError) as error:
        TASKS["old"]
    assert f"(old_task:Task) does not load: to implement Learner, {expected_changes}. See" in str(error.value)


def test_released_selection_example_runs():
    embeddings = np.random.default_rng(0).normal(size=(200, 16))
    variables = {"embeddings": embeddings, "labeled_embeddings": embeddings[:20]}
    for example in (FACILITY_LOCATION_EXAMPLE, K_CENTER_EXAMPLE):
        exec(example, variables)
        rows = variables.pop("rows").tolist()
        assert len(set(rows)) == 50
        assert min(rows) >= 20


def test_strategy_keeps_its_positional_order():
    arguments = {
        "score": "bald",
        "aggregate": "max",
        "embedding": "badge",
        "cache": "top",
        "order": "distributed",
        "offer": "aled",
        "offers_per_label": 3.0,
        "quota": 4,
        "pool": "coreset",
        "weighted": False,
        "beta": 0.5,
        "carries_over": True,
        "sees_all_at_once": False,
    }
    assert Strategy(*arguments.values()) == Strategy(**arguments)
