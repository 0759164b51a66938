"""`fal models import`, `fal train --image-size`, and the changes of embedder version that they cause."""

import hashlib

import pytest

from fal_cloud.coordination import readiness
from fal_cloud.fleet import Fleet
from fal_cloud.labeling.imports import add_frame
from fal_cloud.models import registry
from fal_cloud.models.imports import import_model
from fal_cloud.store.schema import FrameRow
from fal_core.annotations.boxes import Box
from fal_core.images.frames import Frame
from fal_models.model import create_model
from support.checkpoints import write_checkpoint
from support.cloud import CRATE, add_model, configure_fleet
from support.commands import run_expecting_error, run_fal, run_fal_json
from support.frames import make_examples, make_noise_frame

FILE_CLASSES = ["Person", "forklift", "crate"]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("weights") / "best.pt", "yolo11n.yaml", FILE_CLASSES, 96)


def load_model(fleet, model_id):
    with fleet.store.read() as session:
        return fleet.load_model(registry.get_model(session, model_id))


def test_import_maps_classes_by_name_and_is_not_released_unasked(start_cloud, weights):
    cloud = start_cloud(gate={"promote": "automatic"}, strategy={"score": "learned-loss"})
    fleet, workdir = cloud.fleet, ("--workdir", cloud.fleet.directory)
    cloud.http.put("classes/0", json={"name": "box"}).raise_for_status()
    add_frame(fleet, make_noise_frame(0), [Box(1, 1, 9, 9, 2), Box(9, 9, 20, 20, 2)], "a", "train", "test")
    add_frame(fleet, make_noise_frame(1), [Box(1, 1, 9, 9, 1)], "b", "validation", "test")

    result = run_fal_json("models", "import", weights, *workdir)
    assert (result["imported"], result["model"], result["canary"]) == (2, 1, None)
    assert [result[f"{kind}_classes"] for kind in ("kept", "missing", "dropped")] == [
        ["box", "person"],
        ["barrel", "cone"],
        ["forklift"],
    ]
    model = load_model(fleet, 2)
    assert (model.classes, model.checkpoint.box_counts) == (fleet.classes, [0, 0, 2, 0])
    assert model.acquisition == fleet.strategy.recipe
    original = create_model(None, None, weights).checkpoint.weights
    bias_name = "model.23.cv3.0.2.bias"
    assert model.checkpoint.weights[bias_name][[0, 3]].tolist() == original[bias_name][[2, 0]].tolist()

    provenance = f"imported from best.pt (SHA-256 {hashlib.sha256(weights.read_bytes()).hexdigest()[:12]})"
    assert provenance in run_fal("models", "list", *workdir).stdout
    assert run_fal("models", "show", 2, *workdir).stdout.splitlines()[:5] == [
        f"Model 2: YOLO11n at 96 pixels, {provenance}.",
        "Classes that kept their weights: box, person.",
        "Classes that it cannot see until trained on them: barrel, cone.",
        "Classes of the file that are dropped, since the fleet lacks them: forklift.",
        "The score 'learned-loss' is learned in training, so this model gives every frame an uncertainty"
        " of 1. Models that are trained from it have the score.",
    ]


def test_promote_exits_with_status_1_if_gate_fails(fleet_directory, scene_model, weights):
    fleet = configure_fleet(fleet_directory, gate={"min_frames": 10})
    for example in make_examples(1, 10):
        add_frame(fleet, Frame(example.read()), example.label, "scene", "validation", "test")
    trained_id = add_model(fleet, scene_model)
    with fleet.store.write() as session:
        registry.promote_model(session, trained_id)
    result = run_fal("models", "import", weights, "--promote", "--workdir", fleet_directory)
    assert (result.returncode, result.stderr) == (1, "Model 3 failed the gate, so it is not deployed.\n")
    status = run_fal_json("status", "--workdir", fleet_directory)
    assert (status["model"], status["image_size"], status["models"][-1]["gate"]["against"]) == (2, 160, 2)


def test_training_continues_from_import_at_new_image_size(start_cloud, weights):
    cloud = start_cloud(training={"min_steps": 10})
    workdir = ("--workdir", cloud.fleet.directory)
    cloud.submit_label(cloud.enqueue_frames(1)[0], boxes=[CRATE | {"class_name": "cone"}])
    assert run_fal_json("models", "import", weights, "--image-size", 128, "--promote", *workdir)["model"] == 2
    assert cloud.get_status()["image_size"] == 128
    assert "image size" in run_expecting_error("train", "--image-size", 0, *workdir)
    assert cloud.get_status()["training"] is None

    def try_favoring(name):
        return run_expecting_error("pick", "absent", "--budget", 1, "--favor", name, *workdir)

    assert "cannot favor ['cone']" in try_favoring("cone")
    run_fal_json("train", "--image-size", 64, "--promote", *workdir)
    status = run_fal_json("status", *workdir)
    assert (status["model"], status["architecture"], status["image_size"]) == (3, "YOLO11n", 64)
    assert status["models"][-1]["provenance"] == "trained from model 2"
    assert "cannot favor ['barrel']" in try_favoring("barrel")
    assert try_favoring("cone") == try_favoring("person") == "fal: absent does not exist"


def test_rounds_follow_embedder_through_canary_promotion_and_rollback(cloud, weights):
    (frame_id,) = cloud.enqueue_frames(1, "a")
    stable, canary = cloud.add_robot("stable", range(10, 20)), cloud.add_robot("canary", range(20, 30))
    old_embedder, new_embedder = stable.state.embedder, import_model(cloud.fleet, weights).row.embedder
    assert new_embedder != old_embedder

    def report_embedder(robot, embedder):
        robot.state = robot.state.model_copy(update={"embedder": embedder})
        robot.sync()

    def run_round_after(path, **body):
        """Return the robots that upload in the next round, and the embedder of the first stored frame."""
        cloud.http.post(f"models/{path}", json=body or None).raise_for_status()
        cloud.run_prelabeler()
        cloud.clock_offset_seconds += readiness.MAJORITY_TIMEOUT_SECONDS  # these robots never rescore
        cloud.run_round(2)
        cloud.coordinator.tick()
        with cloud.fleet.store.read() as session:
            embedder = session.get_one(FrameRow, frame_id).embedder
        return [robot.config.name for robot in (stable, canary) if robot.upload_requested()], embedder

    report_embedder(canary, new_embedder)
    assert run_round_after("2/canary", robots=["canary"]) == (["stable", "canary"], old_embedder)
    assert run_round_after("2/promote") == (["canary"], new_embedder)
    assert run_round_after("rollback") == (["stable"], old_embedder)


def test_invalid_import_adds_no_model(fleet_directory, weights, tmp_path):
    (tmp_path / "text.pt").write_text("not a checkpoint")
    cases = {
        ("random",): "does not exist",
        ("text.pt",): "text.pt",
        (weights, "--image-size", 1): "image size",
    }
    for arguments, cause in cases.items():
        assert cause in run_expecting_error(
            "models", "import", *arguments, "--workdir", fleet_directory, cwd=tmp_path
        )
    assert len(run_fal_json("models", "list", "--workdir", fleet_directory)["models"]) == 1

    for task, source, cause in [
        (
            "detection",
            "random",
            "none of the fleet's classes (a, b); its classes are Person, forklift, crate",
        ),
        ("classification", "small-cnn", "this fleet's task is classification"),
    ]:
        Fleet.create(tmp_path / task, ["a", "b"], source, 32, task)
        assert cause in run_expecting_error("models", "import", weights, "--workdir", tmp_path / task)
