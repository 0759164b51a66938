import subprocess
import sys
from types import SimpleNamespace

import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.store.schema import FrameRow
from fal_cloud.training.trainer import run_job
from fal_core.annotations.labels import Box, is_same_label
from fal_core.checkpoint import Checkpoint
from fal_core.task import Example
from fal_models.model import Model, create_model, load_model
from support.cloud import CRATE, LocalCloud
from support.commands import run_expecting_error, run_fal_json
from support.datasets import SHAPES, write_shapes
from support.frames import make_noise_frame
from support.queues import get_coverages

pytestmark = pytest.mark.on_backends_too

PLUGIN = """
from fal_models.families.classifier.classifier import Classifier


class Resizable(Classifier):
    pass


class HidesResizeHead(type(Classifier)):
    resize_head = property()


class Fixed(Classifier, metaclass=HidesResizeHead):
    pass
"""


@pytest.fixture
def create_plugin_fleet(tmp_path, monkeypatch):
    (metadata := tmp_path / "my_tasks-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-tasks\nVersion: 1.0\n")
    entry_points = "[fal.tasks]\nfixed = my_tasks:Fixed\nresizable = my_tasks:Resizable\n"
    (metadata / "entry_points.txt").write_text(entry_points)
    (tmp_path / "my_tasks.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda task: Fleet.create(tmp_path / "fleet", SHAPES[:2], "small-cnn", 16, task)
    sys.modules.pop("my_tasks", None)


@pytest.mark.embedded_only
def test_class_changes_propagate_to_labels_scores_and_next_model(start_cloud):
    cloud = start_cloud(training={"min_steps": 10})
    old, new, validation = cloud.enqueue_frames(3)
    cloud.update_row(FrameRow, validation, purpose="validation")
    cloud.submit_label(old, boxes=[CRATE])
    assert cloud.http.post("classes", json={"name": " pallet "}).json() == {"id": 4}
    for frame in (new, validation):
        cloud.submit_label(frame, boxes=[CRATE, CRATE | {"class_name": "pallet"}])
    row = run_job(cloud.fleet, cloud.http.post("trainings").json()["id"])
    assert cloud.fleet.load_model(row).classes == ["crate", "barrel", "cone", "person", "pallet"]

    cloud.http.put("classes/0", json={"name": "box"}).raise_for_status()
    assert cloud.http.get(f"frames/{old}").json()["label"]["boxes"][0]["class_name"] == "box"
    model = cloud.http.get(f"models/{row.id}").json()
    assert list(model["class_scores"]) == list(model["gate"]["by_class"]) == ["box", "pallet"]
    assert model["gate"]["unchecked"] == ["box", "pallet"]  # one validation frame is too few
    cloud.submit_label(old, boxes=[CRATE | {"x_max": 9}])  # from a page that still has the former name
    assert cloud.get_training_set()[old][0][2:5] == (9, 40, 0)


def test_label_covers_current_or_given_classes(cloud):
    old, stale, new = frames = cloud.enqueue_frames(3)
    version = cloud.submit_label(old, boxes=[])
    cloud.http.post("classes", json={"name": "pallet"}).raise_for_status()
    cloud.submit_label(stale, boxes=[CRATE], covered_classes=["cone"])
    cloud.submit_label(new, boxes=[])
    assert get_coverages(cloud.fleet, frames) == [{0, 1, 2, 3}, {0, 2}, None]
    assert cloud.http.get(f"frames/{stale}").json()["covered_classes"] == ["crate", "cone"]
    assert [row["train"] for row in cloud.http.get("classes").json()["classes"]] == [3, 2, 3, 2, 1]

    response = cloud.http.put(f"frames/{old}/label", json={"boxes": [], "covered_classes": ["cat"]})
    assert (response.status_code, "no class 'cat'" in response.json()["detail"]) == (400, True)
    assert cloud.submit_label(old, boxes=[]) == cloud.submit_label(old, boxes=[]) != version
    assert get_coverages(cloud.fleet, [old]) == [None]


def test_evaluation_ignores_predictions_outside_coverage():
    crate, image = Box(0, 0, 9, 9, 0), make_noise_frame(0).image
    output = SimpleNamespace(label=[crate])
    learner = SimpleNamespace(
        label_kind="boxes", embedder="", predict=lambda images, *_: [output] * len(images)
    )
    model = Model(Checkpoint({}, ["crate", "cone"], 64, False, True), learner)
    for coverage, expected_score in ((None, 0.5), (frozenset({1}), 1)):
        examples = [Example(lambda: image, [], coverage), Example(lambda: image, [crate])]
        assert model.evaluate(examples).overall == expected_score


def test_task_without_resize_head_rejects_new_class(create_plugin_fleet, tmp_path):
    fleet = create_plugin_fleet("fixed")
    expected_error = "a fixed model cannot add classes: Fixed has no resize_head method"
    assert expected_error in run_expecting_error("classes", "add", "cross", "--workdir", fleet.directory)
    dataset = write_shapes(tmp_path / "shapes", "class", 3, 0)
    assert "lacks: ['cross']" in run_expecting_error("dataset", "add", dataset, "--workdir", fleet.directory)
    cloud = LocalCloud(fleet.directory)
    response = cloud.http.post("classes", json={"name": "cross"})
    cloud.server.stop()
    assert (response.status_code, response.json()["detail"]) == (400, expected_error)
    assert (fleet.classes, cloud.get_training_set()) == (SHAPES[:2], {})


def test_task_with_resize_head_trains_new_class(create_plugin_fleet, tmp_path):
    fleet = create_plugin_fleet("resizable")
    workdir = ("--workdir", fleet.directory)
    run_fal_json("classes", "add", "cross", *workdir)
    run_fal_json("dataset", "add", write_shapes(tmp_path / "shapes", "class", 3, 3), *workdir)
    assert list(run_fal_json("train", "--steps", 10, *workdir)["models"][-1]["class_scores"]) == SHAPES
    report = run_fal_json("classes", "add", "ring", *workdir)
    assert report["classes"][-1] == {"id": 3, "name": "ring", "train": 3, "validation": 3}


@pytest.mark.embedded_only
def test_built_in_task_adds_class_without_torch(fleet_directory):
    script = "import sys; sys.modules['torch'] = None; from fal_bringup.cli.main import main; main()"
    subprocess.run(
        [sys.executable, "-c", script, "classes", "add", "a", "--workdir", fleet_directory], check=True
    )
    assert Fleet(fleet_directory).classes[-1] == "a"


def test_duplicate_empty_or_unprintable_name_is_rejected(cloud):
    cloud.http.put("classes/0", json={"name": "box"}).raise_for_status()
    expected_errors = {
        "Cone": "already has",
        "crate": "former name",
        " ": "1 to 100",
        "a\nb": "printable",
        "x" * 101: "1 to 100",
    }
    for name, expected_error in expected_errors.items():
        for response in (
            cloud.http.post("classes", json={"name": name}),
            cloud.http.put("classes/1", json={"name": name}),
        ):
            assert (response.status_code, expected_error in response.json()["detail"]) == (400, True), name
    assert cloud.http.put("classes/9", json={"name": "new"}).status_code == 404
    cloud.http.put("classes/0", json={"name": "crate"}).raise_for_status()
    assert cloud.fleet.classes == ["crate", "barrel", "cone", "person"]


@pytest.mark.parametrize(("task", "source"), [("classification", "small-cnn"), ("segmentation", "random")])
def test_untrained_class_does_not_change_predictions(task, source):
    model, image = create_model(["a", "b"], 64, source, task), make_noise_frame(0).image
    resized = load_model(model.to_bytes()).with_classes(["a", "b", "c"])
    assert resized.classes == ["a", "b", "c"]
    assert is_same_label(resized.predict(image).label, model.predict(image).label)
