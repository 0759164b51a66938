import numpy as np
import pytest
from PIL import Image as PilImage
from sensor_msgs.msg import Image

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_core.annotations.labels import Category, is_same_label, to_api_fields
from fal_core.images.frames import Frame
from support.commands import SCENE_MODEL_OPTIONS, run_expecting_error, run_fal_json
from support.datasets import SHAPES, draw_shape, write_shapes, write_yolo
from support.waiting import wait_until


def read_training_labels(fleet):
    with fleet.store.read() as session:
        return {
            example.read.args[1]: example.label
            for example in frame_labels.load_examples(fleet, session, "train")
        }


def test_classification_fleet_learns_with_smartl(tmp_path):
    data = write_shapes(tmp_path / "data", "class", 120, 30)
    (tmp_path / "fal-fleet").mkdir()
    (tmp_path / "fal-fleet/fal.yaml").write_text(
        "strategy: {name: smartl, score: bald}\ntraining: {min_steps: 60}"
    )
    options = [
        "--task",
        "classification",
        "--model",
        "small-cnn",
        "--robots",
        2,
        "--rounds",
        2,
        "--budget",
        10,
    ]
    status = run_fal_json("replay", data, *options, cwd=tmp_path)
    assert [(round_["offered"], round_["labeled"], round_["robot_turns"]) for round_ in status["rounds"]] == [
        (20, 10, 2),
        (20, 20, 2),
    ]
    assert (status["measure"], {robot["model"] for robot in status["robots"]}) == (
        "accuracy",
        {status["model"]},
    )
    assert status["rounds"][-1]["score"] >= 0.9

    # The model sorts frames into class directories. A labeler moves one, and deletes another.
    photos = write_shapes(tmp_path / "photos", "class", 0, 60) / "val/bar"
    assert run_fal_json("pick", photos, "--budget", 3, cwd=tmp_path)["picked"] == 3
    assert run_fal_json("labels", "export", "out", cwd=tmp_path)["frames"] == 3
    moved, undecided, _ = sorted(tmp_path.glob("out/bar/*"))
    moved.rename(tmp_path / "out/disc" / moved.name)
    undecided.unlink()
    result = run_fal_json("labels", "import", "out", cwd=tmp_path)
    assert (result["labeled"], result["unconfirmed"], run_fal_json("status", cwd=tmp_path)["queued"]) == (
        1,
        1,
        2,
    )
    fleet = Fleet(tmp_path / "fal-fleet")
    assert read_training_labels(fleet)[moved.stem.split("_")[1]] == Category(fleet.classes.index("disc"))


class TestSegmentation:
    @pytest.fixture
    def fleet_directory(self, tmp_path):
        return Fleet.create(tmp_path / "fleet", [*SHAPES, "ground"], "random", task="segmentation").directory

    def test_masks_flow_from_camera_through_external_tool_into_next_model(self, harness, tmp_path):
        harness.configure(
            rounds={"automatic": False},
            training={"new_labels": 9, "min_steps": 40},
            gate={"sample_share": 0, "promote": "automatic"},
        )
        harness.start_cloud()
        harness.start_robot("a")
        camera, masks = harness.create_camera("a"), harness.record_messages(Image, "/a/mask")
        debug_images = harness.record_messages(Image, "/a/debug_image")
        wait_until(lambda: harness.get_robot("a")["model"])
        frames = {(frame := Frame(draw_shape(seed)[0])).id: (frame, draw_shape(seed)[2]) for seed in range(9)}
        for frame, _ in frames.values():
            camera.publish_frame(frame)
        wait_until(lambda: harness.get_robot("a")["cached"] == 9)
        harness.http.post("rounds", json={"budget": 9}).raise_for_status()
        wait_until(lambda: harness.get_status()["queued"] == 9)

        # One goes through the API, and the rest are painted in color, as CVAT exports them.
        first, export_directory = next(iter(frames)), tmp_path / "out"
        harness.http.put(f"frames/{first}/label", json=to_api_fields(frames[first][1], [])).raise_for_status()
        assert (
            run_fal_json("labels", "export", export_directory, "--workdir", harness.directory)["frames"] == 8
        )
        lines = (export_directory / "labelmap.txt").read_text().splitlines()
        colors = np.array([line.split(":")[1].split(",") for line in lines], np.uint8)
        (painted := tmp_path / "painted/SegmentationClass").mkdir(parents=True)
        (painted.parent / "labelmap.txt").write_text("\n".join(lines[::-1]))
        for file in export_directory.glob("images/*"):
            PilImage.fromarray(colors[frames[file.stem[5:]][1].pixels]).save(painted / f"{file.stem}.png")
        assert (
            run_fal_json("labels", "import", painted.parent, "--workdir", harness.directory)["labeled"] == 8
        )
        assert read_training_labels(harness.fleet) == {name: mask for name, (_, mask) in frames.items()}

        wait_until(lambda: harness.get_robot("a")["model"] == 2, 240)
        image, _, truth = draw_shape(99)
        observation = camera.publish_frame(Frame(image))
        mask = wait_until(lambda: next((mask for mask in masks if mask.header == observation.header), None))
        assert (mask.encoding, observation.model, len(debug_images) > 0) == ("mono8", 2, True)
        assert (np.reshape(mask.data, (mask.height, mask.width)) == truth.pixels).mean() > 0.8


def test_labeled_boxes_move_to_another_fleet_without_overwriting(fleet_directory, tmp_path):
    run_fal_json("dataset", "add", write_yolo(tmp_path / "data", 4, 2), "--workdir", fleet_directory)
    export = ["labels", "export", tmp_path / "out", "--labeled", "--workdir", fleet_directory]
    assert "exports as yolo or coco" in run_expecting_error(*export, "--format", "masks")
    assert run_fal_json(*export, "--format", "coco")["frames"] == 6
    assert "not an empty directory" in run_expecting_error(*export)
    classes = ",".join(Fleet(fleet_directory).classes)
    result = run_fal_json(
        "dataset", "add", tmp_path / "out", "--classes", classes, *SCENE_MODEL_OPTIONS, cwd=tmp_path
    )
    assert (result["labeled"], result["validation"]) == (4, 2)
    imported, original = (
        read_training_labels(Fleet(path)) for path in (tmp_path / "fal-fleet", fleet_directory)
    )
    assert all(is_same_label(imported[frame], original[frame]) for frame in original)

    for file in tmp_path.glob("data/labels/*/*"):
        file.write_text("")
    assert "add --all-empty" in run_expecting_error(
        "labels", "import", tmp_path / "data", "--workdir", fleet_directory
    )
    assert read_training_labels(Fleet(fleet_directory)) == original
