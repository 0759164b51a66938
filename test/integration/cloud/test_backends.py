"""Behavior that is specific to PostgreSQL, S3 and Ray: passwords, outages and remote processes."""

import json
import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest

from fal_bringup.simulation import isolation
from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.labeling.prelabeler import Prelabeler
from fal_cloud.training import jobs, trainer
from fal_core.config.addresses import parse_bucket_address, parse_database_address
from fal_core.config.files import validate_config
from fal_core.config.schema import FleetConfig
from fal_core.errors import InputError
from fal_models.training import ray_cluster
from fal_robot.sync.client import CloudError
from support.backends import PASSWORD, write_storage_config
from support.background import BackgroundProcess
from support.cloud import CRATE, configure_fleet, list_stored_frames
from support.commands import FAL, run_expecting_error, run_fal_json
from support.datasets import write_arrays
from support.paths import ROOT
from support.waiting import wait_until


def run_on_backends(test):
    return pytest.mark.backends(pytest.mark.parametrize("storage", ["backends"], indirect=True)(test))


@pytest.mark.parametrize("password", [PASSWORD, "hush%2Fhush%404%3F%23x"])
def test_password_may_be_literal_or_percent_encoded(password):
    database = parse_database_address(f"postgres://fal:{password}@[::1]:5/my%20fleet?sslmode=require")
    assert (database.password, database.host, database.path) == (PASSWORD, "::1", "my fleet")
    bucket = parse_bucket_address(f" s3://KEY:{password}@bucket/a/b/?region=r\n")
    assert (bucket.password, bucket.path, bucket.options) == (PASSWORD, "a/b", {"region": "r"})
    assert "hush" not in f"{database} {bucket}"


@pytest.mark.parametrize(
    "config",
    [
        {"storage": {"database": "mysql://a:hush@h/d"}},
        {"storage": {"database": "postgresql://a:hush/d"}},
        {"storage": {"database": "postgresql://a:hush@h"}},
        {"storage": {"database": "postgresql://h/d?password=a@hush"}},
        {"storage": {"database": "host=h password=hush"}},
        {"storage": {"files": "s3://hush@bucket"}},
        {"storage": {"files": "s3://bucket?secret=hush"}},
        {"storage": {"files": "s3://a:hush@bucket?endpoint=host"}},
        {"storage": {"url": "s3://a:hush@bucket"}},
        {"storage": "postgresql://a:hush@h/d"},
        {"training": {"ray": "postgresql://a:hush@h/d"}},
    ],
)
def test_invalid_url_is_rejected_and_redacted(config):
    with pytest.raises(InputError, match=next(iter(config))) as error_info:
        validate_config(FleetConfig, config, "fal.yaml")
    assert "hush" not in str(error_info.value)


def test_edited_urls_and_readable_password_are_rejected(fleet_directory, tmp_path):
    for key, url, message in [
        ("database", "postgresql://h/d", "in fleet.db"),
        ("files", "s3://b", "in its directory"),
    ]:
        with pytest.raises(InputError, match=f"{message}.*fal copy"):
            Fleet(write_storage_config(fleet_directory, **{key: url}))
    with pytest.raises(InputError, match="sets storage"):
        Fleet(
            write_storage_config(fleet_directory), write_storage_config(tmp_path, files="s3://b") / "fal.yaml"
        )
    (write_storage_config(fleet_directory, files="s3://a:hush@b") / "fal.yaml").chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        Fleet(fleet_directory)


def test_missing_library_error_names_its_extra(tmp_path, monkeypatch):
    for module in ("psycopg", "s3fs", "ray"):
        monkeypatch.setitem(sys.modules, module, None)
    for extra, urls in {"postgres": {"database": "postgresql://h/d"}, "s3": {"files": "s3://b"}}.items():
        with pytest.raises(InputError, match=rf"pip install '\.\[{extra}\]'"):
            Fleet.create(
                write_storage_config(tmp_path, **urls), ["a", "b"], "small-cnn", task="classification"
            )
    with pytest.raises(InputError, match=r"\[ray\]"), ray_cluster.connect_cluster("ray://127.0.0.1:1"):
        pass
    extras = re.findall(r'^(?:postgres|s3|ray) = \["(.*)"\]', (ROOT / "pyproject.toml").read_text(), re.M)
    assert sorted(extras) == (ROOT / "deploy/requirements/engines.txt").read_text().splitlines()[1:]


@run_on_backends
def test_wrong_password_is_rejected_and_redacted(fleet_directory, storage):
    for key, message in [("database", "password authentication failed"), ("files", "signature")]:
        write_storage_config(fleet_directory, **storage | {key: storage[key].replace("hush", "hushed")})
        with pytest.raises((InputError, OSError), match=message) as error_info:
            Fleet(fleet_directory).files.check_owner()
        assert "hush" not in str(error_info.value)


@run_on_backends
def test_acknowledged_writes_survive_database_crash(cloud, postgres):
    robot = cloud.add_robot("a", range(4))
    cloud.run_round(3)
    first, second, _ = robot.sync().requests
    robot.upload(first)
    cloud.submit_label(first, boxes=[CRATE])
    with postgres.simulate_outage():
        with pytest.raises(CloudError, match="503"):
            robot.upload(second)
        response = cloud.http.put(f"frames/{first}/label", json={"boxes": []})
        assert (response.status_code, "hush" in response.text) == (503, False)
    assert len(robot.upload_requested()) == 2
    assert [len(label) for label in cloud.get_training_set().values()] == [1]
    assert (cloud.get_status()["queued"], len(list_stored_frames(cloud.fleet))) == (2, 3)


@run_on_backends
def test_bucket_outage_accepts_labels_and_defers_uploads(cloud, seaweed, caplog):
    robot = cloud.add_robot("a", range(4))
    cloud.run_round(3)
    first, second, third = robot.sync().requests
    for frame in (first, second):
        robot.upload(frame)
    with seaweed.simulate_outage():
        with pytest.raises(CloudError, match="503"):
            robot.upload(third)
        cloud.submit_label(first, boxes=[CRATE])
        assert cloud.http.delete(f"frames/{second}", timeout=60).status_code == 503
    assert robot.upload_requested() == [third]
    deletion.remove_deleted_files(cloud.fleet)
    Prelabeler(cloud.fleet).process_backlog()
    assert (list_stored_frames(cloud.fleet), list(cloud.get_training_set())) == ({first, third}, [first])
    assert "hush" not in caplog.text


@run_on_backends
def test_cloud_lock_is_exclusive_across_database_restart(fleet_directory, postgres, tmp_path, monkeypatch):
    configure_fleet(fleet_directory, server={"port": isolation.find_free_port()}).store.close()
    replica = Fleet(shutil.copytree(fleet_directory, tmp_path / "replica"))
    with isolation.isolate_graph() as variables:
        for name, value in (variables | {"ROS_LOG_DIR": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        with BackgroundProcess([FAL, "cloud", "--workdir", fleet_directory], tmp_path) as first:
            first.wait_for_output("The cloud is at")
            assert "another cloud is already running on postgresql://127" in run_expecting_error(
                "cloud", "--workdir", replica.directory
            )
            with postgres.simulate_outage():
                first.wait_for_output("the cloud's lock: ")
            lock_query = "FROM pg_locks WHERE locktype = 'advisory' AND objid = hashtext('fal cloud')::oid"
            wait_until(lambda: postgres.run(f"SELECT {lock_query}") == "SELECT 1")
            with pytest.raises(InputError, match="another cloud"), replica.acquire_lock("cloud"):
                pass

            # A cloud whose lock was taken over while it was disconnected exits.
            psutil.Process(first.process.pid).suspend()
            postgres.run(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'fal'"
            )
            with replica.acquire_lock("cloud"):
                psutil.Process(first.process.pid).resume()
                assert first.process.wait(120) == 2
            assert "another cloud took over" in first.read_output()
            assert "hush" not in first.read_output() + json.dumps(
                run_fal_json("status", "--workdir", fleet_directory)
            )


@pytest.mark.backends
def test_ray_trains_model_and_unreachable_cluster_fails_job(start_cloud, fleet_directory, ray):
    cloud = start_cloud(training={"min_steps": 10, "ray": ray.client_address})
    for frame in cloud.enqueue_frames(3):
        cloud.submit_label(frame, boxes=[CRATE])
    runner = jobs.JobRunner(cloud.fleet, None)
    cloud.http.post("trainings").raise_for_status()
    wait_until(lambda: runner.tick() or cloud.get_status()["training"]["state"] in ("done", "failed"), 600)
    runner.stop()
    job = cloud.get_status()["training"]
    assert (job["error"], job["model"], job["step"]) == ("", 2, 10)
    assert cloud.get_status()["models"][1]["labels"] == 3

    with pytest.raises(InputError, match=r"cannot use Ray at ray://127\.0\.0\.1:1"):
        fleet = configure_fleet(fleet_directory, training={"ray": "ray://127.0.0.1:1"})
        trainer.run_job(fleet, cloud.http.post("trainings").json()["id"])
    assert "cannot use Ray" in cloud.get_status()["training"]["error"]


@pytest.mark.backends
def test_comparison_on_ray_survives_worker_loss_and_equals_local_run(ray, tmp_path):
    write_arrays(tmp_path / "shapes.npz", train=300)
    arguments = ["compare", "shapes.npz", "--policies", "interactive"]
    arguments += ["--seeds", 1, "--rounds", 2, "--budget", 10]
    arguments += ["--frames", 20, "--steps", 10, "--epochs", 1, "--jobs", 2]
    with BackgroundProcess(
        [FAL, *arguments, "--out", "remote", "--ray", ray.address, "--json"], tmp_path
    ) as compare:
        wait_until(ray.find_worker, 600).kill()
        assert compare.process.wait(900) == 0
    # Each Ray task had one core, and the thread count affects rounding.
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    subprocess.run(list(map(str, [*one_core, FAL, *arguments, "--out", "local"])), cwd=tmp_path, check=True)
    remote, local = (
        json.loads(file.read_text()) for file in (compare.stdout, tmp_path / "local/results.json")
    )
    assert remote["policies"] == local["policies"]
