import pytest

from fal_cloud.models import gate, registry
from fal_cloud.store.blobs import get_frame_key
from fal_cloud.store.schema import JobRow
from fal_cloud.training import jobs
from fal_cloud.training.trainer import run_job, train_model
from fal_core.errors import InputError
from fal_core.fleet.protocol import Release
from fal_robot.sync.client import CloudError
from support.cloud import add_model, list_stored_frames
from support.waiting import wait_until

pytestmark = pytest.mark.on_backends_too


@pytest.mark.embedded_only
def test_promotion_and_rollback_increase_release_counter(cloud, scene_model):
    robot = cloud.add_robot("a")
    passed_id, failed_id = (add_model(cloud.fleet, scene_model, verdict) for verdict in ("passed", "failed"))
    with pytest.raises(CloudError, match="not been released"):
        robot.client.download_model(Release(0, passed_id, "", 1), cloud.fleet.directory / "download")
    assert "failed the gate" in cloud.http.post(f"models/{failed_id}/promote").json()["detail"]
    history = []
    for path in (f"models/{passed_id}/promote", f"models/{failed_id}/promote?force=true", None, None):
        if path:
            cloud.http.post(path).raise_for_status()
        else:
            with cloud.fleet.store.write() as session:
                registry.rollback_release(session)
        history.append(robot.sync().release)
    assert [(release.counter, release.model) for release in history] == [
        (2, passed_id),
        (3, failed_id),
        (4, passed_id),
        (5, 1),
    ]
    with pytest.raises(InputError, match="first"), cloud.fleet.store.write() as session:
        registry.rollback_release(session)


@pytest.mark.embedded_only
def test_round_waits_for_stored_frames_to_be_reembedded(cloud, scene_model):
    robot = cloud.add_robot("a", range(6))
    cloud.run_round(3)
    robot.upload_requested()
    cloud.http.post(f"models/{add_model(cloud.fleet, scene_model)}/promote").raise_for_status()
    robot.state = robot.state.model_copy(update={"model": 2, "embedder": scene_model.embedder})
    robot.sync()
    assert cloud.run_round(3) == []
    cloud.run_prelabeler()
    round_, _ = cloud.coordinator.tick()
    assert (round_.embedder, round_.robots) == (scene_model.embedder, ["a"])


def label_four_frames(cloud):
    robot = cloud.add_robot("a", range(4))
    cloud.run_round(4)
    for frame in robot.upload_requested():
        cloud.http.put(f"frames/{frame}/label", json={"boxes": []}).raise_for_status()


@pytest.mark.parametrize(("promote", "expected_model"), [("manual", 1), ("automatic", 2)])
@pytest.mark.embedded_only
def test_automatic_promotion_follows_config(start_cloud, promote, expected_model):
    cloud = start_cloud(training={"min_steps": 10}, gate={"promote": promote})
    assert cloud.http.post("trainings").status_code == 400
    label_four_frames(cloud)
    for _ in range(2):
        run_job(cloud.fleet, cloud.http.post("trainings").json()["id"])
    status = cloud.get_status()
    # Without evidence, a model replaces only one that is trained on none of the classes.
    assert [model["verdict"] for model in status["models"][1:]] == ["not enough evidence"] * 2
    assert status["model"] == expected_model


@pytest.mark.embedded_only
def test_train_model_promotes_on_request_unless_gate_fails(start_cloud, monkeypatch):
    cloud = start_cloud(training={"min_steps": 10}, gate={"promote": "manual"})
    label_four_frames(cloud)
    assert (train_model(cloud.fleet).id, cloud.get_status()["model"]) == (2, 1)
    assert (train_model(cloud.fleet, promote=True).id, cloud.get_status()["model"]) == (3, 3)
    monkeypatch.setattr(
        gate, "compare_models", lambda *_: gate.GateResult("failed", "by a test", None, {}, [])
    )
    assert (train_model(cloud.fleet, promote=True).verdict, cloud.get_status()["model"]) == ("failed", 3)


@pytest.mark.embedded_only
def test_failed_job_is_reported_and_not_retried(start_cloud):
    cloud = start_cloud(training={"new_labels": 4})
    label_four_frames(cloud)
    cloud.fleet.files.remove([get_frame_key(frame := min(list_stored_frames(cloud.fleet)))])
    runner = jobs.JobRunner(cloud.fleet, None)
    wait_until(lambda: runner.tick() or cloud.get_status()["training"]["state"] == "failed")
    runner.stop()
    runner.tick()
    runner.tick()
    job = cloud.get_status()["training"]
    assert (job["id"], cloud.get_status()["model"]) == (1, 1)
    assert f"{frame}.jpg" in job["error"]


def test_interrupted_job_is_requeued(cloud):
    with cloud.fleet.store.write() as session:
        session.add(JobRow(state="running", last_label=1))
    jobs.JobRunner(cloud.fleet, None)
    assert cloud.get_status()["training"]["state"] == "waiting"
