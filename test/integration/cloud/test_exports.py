"""Model exports, by the API and by `fal models export`."""

import json
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest

from fal_bringup.api import models as models_api
from fal_cloud.fleet import Fleet
from fal_cloud.models import model_files
from fal_cloud.store.schema import FrameRow, ModelRow
from support.cloud import add_model
from support.commands import run_expecting_error, run_fal_json
from support.frames import make_scene_frames

PLAIN_ULTRALYTICS = """
import json, sys
sys.modules["fal_core"] = sys.modules["fal_models"] = None
from ultralytics import YOLO
results = [YOLO(path).predict("frame.png", verbose=False)[0] for path in sys.argv[1:]]
print(json.dumps([[list(result.names.values()), result.boxes.data.tolist()] for result in results]))
"""


def test_exports_load_in_plain_ultralytics_with_same_predictions(cloud, scene_model, tmp_path):
    image = make_scene_frames(0, 7)[3].image[15:105]  # 16:9
    cv2.imwrite(str(tmp_path / "frame.png"), image)
    cloud.update_row(FrameRow, cloud.enqueue_frames(1)[0], width=image.shape[1], height=image.shape[0])
    cloud.http.put("classes/0", json={"name": "box"}).raise_for_status()
    route = f"models/{add_model(cloud.fleet, scene_model)}/export"
    for name, query in [("model.PT", {}), ("model.ONNX", {"format": "onnx"})]:
        (tmp_path / name).write_bytes(
            cloud.http.get(route, params=query, timeout=90).raise_for_status().content
        )
    assert "format" in cloud.http.get(route, params={"format": "engine"}).json()["detail"]

    command = [sys.executable, "-c", PLAIN_ULTRALYTICS, "model.PT", "model.ONNX"]
    exports = json.loads(subprocess.check_output(command, cwd=tmp_path).splitlines()[-1])
    expected_boxes = [[*box[:4], box.score, box.class_id] for box in scene_model.predict(image, 0.2).label]
    assert len(exports) == 2
    for names, boxes in exports:
        assert names == ["box", "barrel", "cone", "person"]
        assert len(boxes) >= max(1, sum(box[4] > 0.3 for box in expected_boxes))
        for box in boxes:
            nearest = min(
                expected_boxes, key=lambda expected, box=box: np.abs(np.subtract(expected, box)).sum()
            )
            assert nearest[:4] == pytest.approx(box[:4], abs=1.5)  # fal's runtime may use lower precision
            assert nearest[4:] == pytest.approx(box[4:], abs=0.05)


@pytest.fixture
def classifier_fleet(tmp_path):
    fleet = Fleet.create(tmp_path / "fleet", ["wet", "dry"], "random", task="classification")
    yield fleet
    fleet.store.close()


def test_suffix_selects_format_and_existing_file_is_kept(classifier_fleet, tmp_path):
    path, workdir = tmp_path / "out/model.Onnx", ("--workdir", classifier_fleet.directory)
    assert run_fal_json("models", "export", path, *workdir) == {"model": 1, "file": str(path)}
    assert '["wet", "dry"]' in [entry.value for entry in onnx.load(path).metadata_props]
    contents = path.read_bytes()
    (tmp_path / "out/link.pt").symlink_to("missing")
    for arguments, message in [
        ([path], "exists"),
        ([tmp_path / "out/link.pt"], "exists"),
        ([tmp_path / "out/model.engine"], "must end in .pt or .onnx"),
        ([9, tmp_path / "out/other.pt"], "no model 9"),
    ]:
        assert message in run_expecting_error("models", "export", *arguments, *workdir)
    assert (sorted(file.name for file in path.parent.iterdir()), path.read_bytes()) == (
        ["link.pt", "model.Onnx"],
        contents,
    )


def test_file_created_during_export_is_kept(classifier_fleet, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    monkeypatch.setattr(model_files, "export_model", lambda *_: bytes(path.write_text("other")))
    with pytest.raises(FileExistsError):
        models_api.export_model_file(classifier_fleet, path)
    assert path.read_text() == "other"


def test_failed_write_leaves_no_file(classifier_fleet, tmp_path, monkeypatch):
    def fail_sync(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fail_sync)
    with pytest.raises(OSError, match="No space"):
        models_api.export_model_file(classifier_fleet, tmp_path / "out/model.onnx")
    assert not list((tmp_path / "out").iterdir())


def test_plugin_task_error_names_weights_file(classifier_fleet, tmp_path):
    with classifier_fleet.store.write() as session:
        row = session.get_one(ModelRow, 1)
        row.task = "depth"
    message = run_expecting_error(
        "models", "export", tmp_path / "a.pt", "--workdir", classifier_fleet.directory
    )
    assert "the plugin task 'depth' has no exporter" in message
    assert message.endswith(str(classifier_fleet.get_model_path(row)))
