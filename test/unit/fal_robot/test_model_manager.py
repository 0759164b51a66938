import hashlib

import pytest

from fal_core.fleet import signing
from fal_core.fleet.protocol import Release
from fal_models.model import Model
from fal_robot.sync.model_manager import ModelManager, ReleaseError

KEY = signing.generate_signing_key()


def make_release(counter, model, weights, key=KEY):
    return signing.sign_message(
        Release(counter, model, hashlib.sha256(weights).hexdigest(), len(weights)), key
    )


def serve_bytes(data):
    return lambda release, path: path.write_bytes(data)


@pytest.fixture(scope="module")
def weights(scene_model):
    return scene_model.to_bytes()


@pytest.fixture
def manager(tmp_path, weights):
    manager = ModelManager(tmp_path, signing.derive_public_key(KEY))
    manager.install_release(make_release(5, 4, weights), serve_bytes(weights))
    return manager


def test_rollback_is_accepted_and_replay_is_rejected_after_restart(manager, weights, tmp_path):
    assert manager.install_release(make_release(6, 2, weights), serve_bytes(weights))
    restarted = ModelManager(tmp_path, signing.derive_public_key(KEY))
    restarted.restore_release()
    with pytest.raises(ReleaseError, match="older"):
        restarted.install_release(make_release(5, 4, weights), serve_bytes(weights))
    assert restarted.deployed.release.model == 2
    assert [path.name[:2] for path in tmp_path.glob("*.safetensors")] == ["2-"]


def test_forged_or_altered_release_keeps_deployed_model(manager, weights):
    with pytest.raises(ReleaseError, match="not signed"):
        manager.install_release(
            make_release(6, 9, weights, signing.generate_signing_key()), serve_bytes(weights)
        )
    with pytest.raises(ReleaseError, match="truncated or altered"):
        manager.install_release(make_release(6, 9, weights), serve_bytes(weights[:-1]))
    assert manager.deployed.release.model == 4


def test_unloadable_model_is_downloaded_once(manager):
    downloads = []
    for _ in range(2):
        with pytest.raises(ReleaseError, match="does not run here"):
            manager.install_release(
                make_release(6, 9, b"junk"), lambda _, path: downloads.append(path.write_bytes(b"junk"))
            )
    assert (len(downloads), manager.deployed.release.model) == (1, 4)


def test_model_altered_on_disk_is_downloaded_again(manager, weights, tmp_path):
    next(tmp_path.glob("4-*")).write_bytes(weights[:-1] + b"x")
    restarted = ModelManager(tmp_path, signing.derive_public_key(KEY))
    restarted.restore_release()
    assert restarted.deployed is None
    assert restarted.install_release(make_release(5, 4, weights), serve_bytes(weights))


def test_new_model_runs_on_each_camera_shape_before_it_is_deployed(manager, weights, monkeypatch):
    calls, predict = [], Model.predict

    def record_call(model, image):
        calls.append((image.shape, manager.deployed.release.model))
        return predict(model, image)

    monkeypatch.setattr(Model, "predict", record_call)
    manager.camera_activity.frame_shapes |= {"/a": (90, 160, 3), "/b": (160, 90, 3), "/c": (90, 160, 3)}
    manager.install_release(make_release(6, 9, weights), serve_bytes(weights))
    assert sorted(calls) == [((90, 160, 3), 4), ((160, 90, 3), 4)]


def test_interrupted_and_rejected_downloads_leave_no_file(manager, tmp_path):
    def interrupt_download(release, path):
        path.write_bytes(b"start")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        manager.install_release(make_release(6, 8, b"start and end"), interrupt_download)
    with pytest.raises(ReleaseError, match="does not run here"):
        manager.install_release(make_release(7, 9, b"junk"), serve_bytes(b"junk"))
    assert sorted(path.suffix for path in tmp_path.iterdir()) == ["", ".safetensors"]


def test_file_named_by_model_id_is_restored_and_survives_release_of_same_model(manager, weights, tmp_path):
    next(tmp_path.glob("4-*")).rename(tmp_path / "4.safetensors")
    assert manager.install_release(make_release(6, 4, weights), serve_bytes(b""))
    restarted = ModelManager(tmp_path, signing.derive_public_key(KEY))
    restarted.restore_release()
    assert restarted.deployed.release.counter == 6
