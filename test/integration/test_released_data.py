"""A detection fleet and a robot's state, written by release bc85908, must open whole.

The archive holds `expected.json`, which is what that release reported for the same data. It has no secrets,
and the model's convolution weights are zero, so that it compresses well. Never change it.
"""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fal_cloud.models import registry
from fal_cloud.models.graphs import GraphUpdater
from fal_core.config.schema import RobotSettings
from fal_core.fleet import signing
from fal_core.images.frames import compute_frame_id
from fal_models.model_file import read_metadata
from fal_robot.collection.cache import FrameCache
from fal_robot.sync.model_manager import ModelManager
from support.cloud import configure_fleet
from support.commands import run_fal_json
from support.paths import ROOT


@pytest.fixture
def expected(tmp_path):
    shutil.unpack_archive(ROOT / "test/fixtures/stored-bc85908.tar.xz", tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture
def fleet_directory(expected, tmp_path):
    (secrets := tmp_path / "fleet/secrets").mkdir()
    (secrets / "cloud.key").write_text(signing.generate_signing_key())
    (secrets / "operator.token").write_text("0123456789abcdef")
    return tmp_path / "fleet"


def test_status_is_unchanged(fleet_directory, expected):
    expected["status"]["robots"][0]["present"] = False  # its last contact is long past
    status = run_fal_json("status", "--workdir", fleet_directory)
    assert (status["architecture"], status["image_size"]) == ("YOLOv8", 160)
    assert [(model.pop("architecture"), model.pop("image_size")) for model in status["models"]] == [
        ("YOLOv8", 160)
    ] * 2
    assert [(model.pop("provenance"), model.pop("notes")) for model in status["models"]] == [("", [])] * 2
    assert {key: status[key] for key in expected["status"]} == expected["status"]


def test_frames_labels_and_deletions_are_unchanged(cloud, expected):
    assert len(expected["frames"]) == 5
    for frame_id, description in expected["frames"].items():
        description["covered_classes"] = description["label"] and ["box", "cône"]  # no model has `person`
        assert cloud.http.get(f"frames/{frame_id}").json() == description
        assert compute_frame_id(cloud.http.get(f"frames/{frame_id}/image").content) == frame_id
    assert cloud.http.get(f"frames/{expected['deleted']}").status_code == 404


def test_fleet_trains_from_stored_model_and_labels(fleet_directory):
    configure_fleet(fleet_directory, training={"min_steps": 10, "epochs": 1})
    run_fal_json("train", "--workdir", fleet_directory)
    assert [model["labels"] for model in run_fal_json("status", "--workdir", fleet_directory)["models"]] == [
        0,
        0,
        2,
    ]


def test_status_reads_model_file_once_and_tolerates_its_absence(fleet_directory):
    (path,) = fleet_directory.glob("models/*")
    hidden_path = path.rename(path.with_name("hidden"))
    assert run_fal_json("status", "--workdir", fleet_directory)["image_size"] is None
    hidden_path.rename(path)
    script = "import sys; sys.modules['torch'] = None; from fal_bringup.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "status", "--workdir", fleet_directory], check=True)
    path.unlink()
    assert run_fal_json("status", "--workdir", fleet_directory)["image_size"] == 160


def test_released_model_gains_graph_under_same_id_also_after_rollback(cloud):
    robot, updater = cloud.add_robot("new"), GraphUpdater(cloud.fleet)
    for model_id in (2, 1):
        before = robot.sync().release
        with cloud.fleet.store.read() as session:
            old_row = registry.get_deployed_model(session)
        updater.update_released_models()
        updater.update_released_models()
        after = robot.sync().release
        with cloud.fleet.store.read() as session:
            row = registry.get_deployed_model(session)
        assert (after.model, after.counter, after.digest) == (model_id, before.counter + 1, row.digest)
        assert read_metadata(cloud.fleet.get_model_path(row))["has_graph"]
        assert cloud.fleet.load_model(row).embedder == cloud.fleet.load_model(old_row).embedder
        cloud.http.post("models/rollback")


def test_robot_cache_is_unchanged(expected, tmp_path):
    cache = FrameCache(tmp_path / "robot/cache.db", RobotSettings())
    entries = [
        {
            "id": entry.id,
            "vectors": entry.vectors.hex(),
            "weight": entry.weight,
            "uncertainty": entry.uncertainty,
            "sample_key": entry.sample_key,
        }
        for entry in cache.get_sketch("e1")
    ]
    assert {entry["id"]: entry for entry in entries} == {entry["id"]: entry for entry in expected["cache"]}
    assert all(compute_frame_id(cache.read_frame(entry["id"]).jpeg) == entry["id"] for entry in entries)
    assert (sorted(cache.get_pinned_ids()), cache.get_captured_ids(), cache.frames_seen) == (
        expected["pinned"],
        expected["captured"],
        expected["frames_seen"],
    )
    assert not (tmp_path / "robot/cache.damaged").exists()


def test_robot_restores_signed_model(expected, tmp_path):
    manager = ModelManager(tmp_path / "robot/models", expected["public_key"])
    manager.restore_release()
    assert (manager.deployed.release.model, manager.deployed.model.classes) == (2, ["crate", "cône"])
    assert manager.deployed.model.predict(np.zeros((48, 64, 3), np.uint8)).label == []
