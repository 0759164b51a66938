"""Canaries and rollbacks, by the API and by `fal models`."""

from types import SimpleNamespace

import pytest

from fal_core.config.schema import RobotSettings
from fal_robot.collection.cache import FrameCache
from fal_robot.collection.collector import Collector
from fal_robot.sync.model_manager import ModelManager
from support.cloud import add_model, load_first_model
from support.commands import run_expecting_error, run_fal, run_fal_json
from support.waiting import wait_until


@pytest.mark.on_backends_too
def test_canary_reaches_only_its_robots_until_ended_or_promoted(cloud):
    robots, model = [cloud.add_robot(name) for name in "ab"], add_model(cloud.fleet)

    def post_and_sync(path, **body):
        cloud.http.post(f"models/{path}", json=body or None).raise_for_status()
        return [robot.sync().release.model for robot in robots]

    assert post_and_sync(f"{model}/canary", robots=["a"]) == [model, 1]
    robots[0].client.download_model(robots[0].sync().release, path := cloud.fleet.directory / "download")
    assert path.stat().st_size > 1000
    assert post_and_sync(f"{model}/canary", robots=["b"]) == [1, model]
    assert post_and_sync("rollback") == [1, 1]
    assert post_and_sync(f"{model}/canary", robots=["a"]) == [model, 1]
    assert post_and_sync(f"{model}/promote") == [model, model]
    assert cloud.get_status()["canary"] is None
    assert post_and_sync("rollback") == [1, 1]


@pytest.mark.on_backends_too
def test_invalid_canary_is_rejected(cloud):
    cloud.add_robot("a")
    passed, failed = add_model(cloud.fleet), add_model(cloud.fleet, verdict="failed")
    cases = [
        (passed, ["z"], "no robot named z"),
        (passed, [], "at least one"),
        (1, ["a"], "already"),
        (failed, ["a"], "failed the gate"),
        (9, ["a"], "no model 9"),
    ]
    for model, robots, message in cases:
        assert message in cloud.http.post(f"models/{model}/canary", json={"robots": robots}).json()["detail"]
    assert cloud.get_status()["canary"] is None


@pytest.mark.on_backends_too
def test_rollback_skips_rolled_back_models(cloud):
    second, third = add_model(cloud.fleet), add_model(cloud.fleet)
    deployed_ids = []
    for path in (
        f"{second}/promote",
        f"{third}/promote",
        "rollback",
        "rollback",
        f"{third}/promote",
        "rollback",
    ):
        cloud.http.post(f"models/{path}").raise_for_status()
        deployed_ids.append(cloud.get_status()["model"])
    assert deployed_ids == [second, third, second, 1, third, 1]


def test_subcommands_match_api(cloud):
    cloud.add_robot("a")
    model, workdir = add_model(cloud.fleet, verdict="failed"), ("--workdir", cloud.fleet.directory)
    assert "failed the gate" in run_expecting_error("models", "canary", model, "a", *workdir)
    assert run_fal_json("models", "canary", model, "a", "--force", *workdir)["canary"] == {
        "model": model,
        "robots": ["a"],
    }
    assert run_fal_json("models", "rollback", *workdir)["canary"] is None
    assert "Gate: failed: made by a test" in run_fal("models", "show", model, *workdir).stdout


def test_robot_keeps_old_model_and_reports_load_failure(start_cloud, tmp_path):
    cloud = start_cloud(robot={"sync_interval": 0.1})
    robot = cloud.add_robot("a")
    manager = ModelManager(tmp_path / "models", robot.config.cloud.public_key)
    collector = Collector(
        robot.config,
        FrameCache(tmp_path / "cache.db", RobotSettings()),
        manager,
        robot.client,
        print,
        lambda: False,
    )
    first = load_first_model(cloud.fleet)
    metadata = {
        name: getattr(first, name) for name in ("embedder", "task", "label_kind", "acquisition", "checkpoint")
    }
    broken = add_model(cloud.fleet, SimpleNamespace(to_bytes=lambda: b"of a later format", **metadata))
    collector.start()
    try:
        wait_until(lambda: cloud.get_status()["robots"][0]["model"] == 1 and manager.deployed)
        cloud.http.post(f"models/{broken}/canary", json={"robots": ["a"]}).raise_for_status()
        assert f"model {broken} does not run here" in wait_until(
            lambda: cloud.get_status()["robots"][0]["problem"]
        )
        assert manager.deployed.release.model == cloud.get_status()["robots"][0]["model"] == 1
        assert (
            f"a is not on model {broken}"
            in run_fal("models", "list", "--workdir", cloud.fleet.directory).stdout
        )
        cloud.http.post("models/rollback").raise_for_status()
        wait_until(lambda: not cloud.get_status()["robots"][0]["problem"])
    finally:
        collector.stop()
