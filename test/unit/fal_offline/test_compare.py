import dataclasses
import json
import shutil
from collections import Counter
from itertools import chain

import numpy as np
import pytest

from fal_core.config.files import render_config_reference
from fal_core.errors import InputError
from fal_core.strategies import Strategy
from fal_models.model import Model, validate_acquisition
from fal_offline.compare import runner
from fal_offline.compare.corpus import load_corpus
from fal_offline.compare.experiment import Experiment, list_builtin_experiments, load_experiment
from fal_offline.compare.journal import Journal
from fal_offline.compare.partitioning import partition_corpus
from fal_offline.compare.results import add_held_out_labels, interpolate_cost
from support.datasets import write_arrays, write_shapes, write_yolo
from support.paths import ROOT

SMALL_EXPERIMENT = {
    "rounds": 3,
    "budget": 8,
    "start_labels": 6,
    "training.min_steps": 10,
    "training.epochs": 1,
}


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return str(write_arrays(tmp_path_factory.mktemp("arrays") / "shapes.npz"))


def load_partition(data, seed=0, **dealing):
    experiment = load_experiment(
        None, SMALL_EXPERIMENT | {f"dealing.{key}": value for key, value in dealing.items()}
    )
    return partition_corpus(corpus := load_corpus(str(data), experiment), experiment, seed), corpus


@pytest.mark.parametrize("identical", [True, False])
def test_dirichlet_streams_are_skewed_and_shared_only_if_identical(arrays, identical):
    partition, corpus = load_partition(
        arrays, robots=4, environments=2, alpha=0.05, frames=20, identical=identical
    )
    for streams in partition.rounds:
        assert len(set(chain(*streams.values()))) == (40 if identical else 80)
        assert (streams["robot1"] == streams["robot3"]) == identical
        assert max(Counter(corpus.train[frame].label for frame in streams["robot1"]).values()) >= 14


@pytest.mark.parametrize(("overlap", "length"), [(0, 20), (0.3, 26)])
def test_routes_overlap_by_configured_fraction(arrays, overlap, length):
    partition, _ = load_partition(arrays, by="routes", robots=4, overlap=overlap)
    assert partition.get_seen_frames() == list(range(240))
    for streams in partition.rounds:
        assert {len(stream) for stream in streams.values()} == {length}
        assert len(set(streams["robot1"]) & set(streams["robot2"])) == length - 20


def test_sources_come_from_csv_or_file_names(tmp_path, assets):
    assert len(load_partition(assets / "data/robocup_msl")[0].rounds[0]) == 12
    partition, corpus = load_partition(assets / "data/camvid")
    assert (len(partition.rounds[0]), corpus.task, len(corpus.test)) == (3, "segmentation", 233)
    assert load_partition(assets / "data/camvid/data.yaml")[1].task == "detection"


def test_stop_inserts_near_duplicates_with_same_label(arrays):
    context = runner.create_validated_context(
        arrays, load_experiment(None, SMALL_EXPERIMENT | {"dealing.stops": 0.5})
    )
    stream = context.get_partition(0).rounds[0]["robot1"]
    copy = next(index for index, frame in enumerate(stream) if frame >= 240)
    original, duplicate = (
        context.read_frame(frame).image.astype(int) for frame in stream[copy - 1 : copy + 1]
    )
    assert 0 < np.abs(original - duplicate).mean() < 4
    assert len({example.label for example in context.build_examples(stream[copy - 1 : copy + 1])}) == 1
    assert len(stream) > 3 * 20


def test_dataset_without_split_holds_out_test_frames(tmp_path):
    for data in (write_yolo(tmp_path / "yolo", 40), write_shapes(tmp_path / "classes", "class", 40, 0)):
        corpus = load_partition(data)[1]
        train, test = ({sample.read()[0].id for sample in split} for split in (corpus.train, corpus.test))
        assert (len(train), len(test), train & test) == (32, 8, set())


def test_scene_directory_shadows_simulator_only_if_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = load_experiment(None, SMALL_EXPERIMENT | {"dealing.frames": 5})
    runner.save_settings(runner.create_validated_context("scene", experiment), tmp_path / "scene")
    assert load_partition("scene", frames=5)[1].test_split == "another world"
    shutil.rmtree("scene")
    write_yolo(tmp_path / "scene", 40)
    assert len(load_partition("scene")[1].train) == 32


def test_cost_interpolates_first_crossing_and_marks_lower_bound():
    curve = [{"labels": x, "score": y} for x, y in [(10, 0.2), (20, 0.6), (30, 0.5), (50, 0.9)]]
    assert interpolate_cost(0.4, curve, "labels") == (pytest.approx(15), False)
    assert interpolate_cost(0.7, curve, "labels") == (pytest.approx(40), False)
    assert interpolate_cost(0.1, curve, "labels") == (10, False)
    assert interpolate_cost(0.95, curve, "labels") == (50, True)


def test_held_out_labels_are_one_fifth_up_to_100():
    assert list(map(add_held_out_labels, [0, 40, 400, 1400])) == pytest.approx([0, 50, 500, 1500])


class InterruptingJournal(Journal):
    def write(self, run):
        super().write(run)
        raise KeyboardInterrupt


@pytest.mark.parametrize("policy", ["default", "smartl", "bald", "learned-loss", "badge", "random"])
def test_interrupted_run_equals_uninterrupted_run(arrays, tmp_path, policy):
    experiment = load_experiment(None, SMALL_EXPERIMENT | {"cache_frames": 12}, [policy])
    context, uninterrupted = (
        runner.create_validated_context(arrays, experiment),
        Journal(tmp_path / "whole", policy, 0),
    )
    runner.run_policy(context, policy, uninterrupted)
    interrupted, strategy = InterruptingJournal(tmp_path, policy, 0), experiment.resolve_policies()[policy]
    while not interrupted.read(strategy).done:
        with pytest.raises(KeyboardInterrupt):
            runner.run_policy(context, policy, interrupted)
    run = uninterrupted.read(strategy)
    assert interrupted.read(strategy) == run
    assert [point.labels for point in run.points] == [6, 14, 22, 30] + [45, 60, 90, 120] * (
        policy == "random"
    )
    for index, point in enumerate(run.points[1:4], 1):
        assert set(point.picks) <= set(context.get_partition(0).get_seen_frames(index))


def test_pool_sees_all_frames_and_federated_labels_its_multiple(arrays, tmp_path):
    experiment = load_experiment(None, SMALL_EXPERIMENT | {"dealing.by": "routes"}, ["pool", "federated-2x"])
    context, runs = runner.create_validated_context(arrays, experiment), {}
    for name in experiment.policies:
        runner.run_policy(context, name, journal := Journal(tmp_path, name, 0))
        runs[name] = journal.read(experiment.resolve_policies()[name]).points
    assert [point.traffic.offered for point in runs["pool"]] == [0, 234, 0, 0]
    assert [point.labels for point in runs["federated-2x"]] == [6, 22, 38, 54]
    assert runs["federated-2x"][0].score == runs["pool"][0].score < runs["federated-2x"][-1].score


@pytest.mark.parametrize(
    ("changes", "policy", "cause"),
    [
        ({}, "smartle", "no policy 'smartle'"),
        ({}, "federated-51x", "federated-1x to federated-50x"),
        ({}, "temporal-loss", "frames in time order"),
        ({"dealing.by": "source"}, "default", "names no sources"),
        (
            {"dealing.by": "dirichlet", "dealing.overlap": 0.3},
            "default",
            "overlap applies only if dealing.by is routes",
        ),
        ({"start_labels": 240}, "default", "too few"),
        ({"task": "segmentation"}, "default", "no labels for segmentation"),
    ],
)
def test_invalid_experiment_is_rejected(arrays, changes, policy, cause):
    with pytest.raises(InputError, match=cause):
        runner.create_validated_context(arrays, load_experiment(None, SMALL_EXPERIMENT | changes, [policy]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: a.pop("y_test"), "y_test"),
        (lambda a: a.update(x_train=a["x_train"].transpose(0, 3, 1, 2)), r"width, 3\) for RGB"),
        (lambda a: a.update(y_train=np.eye(3)[a["y_train"]]), "one integer"),
        (lambda a: a.update(x_test=a["x_test"] - 0.5 * 255), "from 0 to 255"),
        (lambda a: a.update(classes=["a", "b"]), "names 2 classes"),
        (lambda a: a.update(classes=np.array([{}, {}, {}])), "allow_pickle"),
    ],
)
def test_malformed_arrays_are_rejected(arrays, tmp_path, change, cause):
    change(contents := dict(np.load(arrays)))
    np.savez(tmp_path / "bad.npz", **contents)
    with pytest.raises(InputError, match=cause):
        load_corpus(str(tmp_path / "bad.npz"), Experiment())


def test_float_images_and_label_column_are_converted(arrays, tmp_path):
    contents = dict(np.load(arrays))
    np.savez(
        tmp_path / "odd.npz", **{k: v / 255 if k[0] == "x" else v[:, None] + 1.0 for k, v in contents.items()}
    )
    clean, converted = (
        load_corpus(str(path), Experiment()).test[4].read() for path in (arrays, tmp_path / "odd.npz")
    )
    assert (clean[0].id, clean[1]) == (converted[0].id, converted[1])


@pytest.mark.parametrize("name", list_builtin_experiments())
def test_builtin_experiment_is_valid_and_documented(name):
    experiment = load_experiment(name, {})
    assert experiment.training.has_fixed_length
    for policy in experiment.resolve_policies().values():
        if isinstance(policy, Strategy):
            validate_acquisition(policy.recipe, experiment.task)
    assert f"`{name}`" in (ROOT / "docs/guides/compare.md").read_text()


def test_docs_list_every_experiment_key():
    assert render_config_reference(Experiment) in (ROOT / "docs/guides/compare.md").read_text()


def test_journal_identifies_policy_as_release_0_1_did(tmp_path):
    strategy = load_experiment(None, {}, ["smartl"]).resolve_policies()["smartl"]
    assert Journal(tmp_path, "smartl", 0).read(strategy).policy == (
        "Strategy(score='entropy', aggregate=None, embedding='features', cache='top',"
        " order='distributed', offer='top', offers_per_label=2.0, quota=None, pool='coreset-metadata',"
        " weighted=True, beta=None, carries_over=False, sees_all_at_once=False)"
    )


def test_scene_needs_no_download_and_other_embedder_is_not_resumed(tmp_path):
    experiment = load_experiment(None, {"rounds": 1, "budget": 2, "dealing.frames": 5})
    context = runner.create_validated_context("scene", experiment)
    assert (context.base_model.image_size, context.base_model.checkpoint.pretrained) == (160, False)
    # The same options once selected these weights with other preprocessing.
    current_model = context.base_model
    context.base_model = Model(dataclasses.replace(current_model.checkpoint, architecture={}))
    runner.save_settings(context, tmp_path)
    context.base_model = current_model
    with pytest.raises(InputError, match="different model"):
        runner.save_settings(context, tmp_path)
    settings = json.loads((path := tmp_path / runner.SETTINGS_PATH).read_text())
    del settings["trainer"]
    path.write_text(json.dumps(settings))
    with pytest.raises(InputError, match="a version of fal that trained differently"):
        runner.save_settings(context, tmp_path)
