"""docs/guides/deploy.md, run on three hosts that are network namespaces.

The commands are read from the page. The tests share one fleet, run in order, and inject network faults.
"""

import contextlib
import json
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.models import registry
from fal_cloud.monitoring.status import get_fleet_status
from fal_core.config.files import override_config, read_config, write_config
from fal_core.config.schema import RobotConfig
from fal_core.images.frames import compute_frame_id
from fal_core.utils.processes import stop_children
from fal_models.model import create_model
from support.checkpoints import write_checkpoint
from support.cloud import add_model, configure_fleet
from support.hosts import DROP_30_PERCENT, DROP_ALL, create_network
from support.leaks import collect_secrets, find_leaks
from support.paths import ROOT
from support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("deployment")

ADDRESSES = {"cloud": "192.168.1.10", "amr1": "192.168.1.21", "amr2": "192.168.1.22"}
CAMERAS = {"amr1": "/amr1/camera/image_raw", "amr2": "/amr2/front/image_raw"}
TIMEOUT_SECONDS = 300
DRIVER = """
import sys, time, rclpy
from sensor_msgs.msg import Image
from fal_sim.scene import World
rclpy.init()
publisher = rclpy.create_node("driver").create_publisher(Image, sys.argv[1], 5)
for pixels, _ in World(int(sys.argv[2])).render_patrol(0, 1):
    height, width = pixels.shape[:2]
    data = pixels.tobytes()
    publisher.publish(Image(height=height, width=width, step=3 * width, encoding="bgr8", data=data))
    time.sleep(0.2)
"""


def read_documented_commands(heading):
    """Return the shell commands in the section `heading` of the deployment guide."""
    section = (ROOT / "docs/guides/deploy.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.S)).splitlines()


class Site:
    def __init__(self, hosts):
        self.hosts, self.cloud = hosts, hosts["cloud"]
        self.fleet = Fleet(self.cloud.directory / "fal-fleet")

    def get_robot(self, name):
        return next(robot for robot in get_fleet_status(self.fleet)["robots"] if robot["name"] == name)

    def read_frames_seen(self, name):
        """Read the count from the robot's cache file, which needs no connection."""
        (cache,) = self.hosts[name].directory.rglob("cache.db")
        with contextlib.closing(sqlite3.connect(cache)) as db:
            return db.execute("SELECT frames_seen FROM totals").fetchone()[0]

    def wait_until_ready(self, cached=10):
        def is_ready(robot):
            return (
                robot["cached"] >= cached
                and robot["on_graph"]
                and (robot["model"], robot["stale"]) == (robot["released"], 0)
            )

        wait_until(lambda: all(is_ready(self.get_robot(name)) for name in CAMERAS), TIMEOUT_SECONDS)

    def run_round(self, budget):
        """Open a round, and return its status once it has closed."""
        previous_round, request_command = (
            get_fleet_status(self.fleet)["last_round"],
            read_documented_commands("The first round")[0],
        )
        self.cloud.run(f"{request_command} --json '{json.dumps({'budget': budget})}'")
        return wait_until(
            lambda: next(
                (row for row in get_fleet_status(self.fleet)["rounds"][previous_round:] if row["closed"]),
                None,
            ),
            TIMEOUT_SECONDS,
        )

    def wait_for_uploads(self, count):
        """Return the last round once it has `count` uploads, each stored once and intact."""
        wait_until(
            lambda: (
                (status := get_fleet_status(self.fleet))["rounds"]
                and status["rounds"][-1]["uploaded"] >= count
                and not status["requested"]
            ),
            TIMEOUT_SECONDS,
        )
        status, files = get_fleet_status(self.fleet), list(self.fleet.directory.glob("frames/*/*.jpg"))
        assert sum(round_["uploaded"] for round_ in status["rounds"]) == status["queued"] == len(files)
        assert all(compute_frame_id(file.read_bytes()) == file.stem for file in files)
        return status["rounds"][-1]


def cache_default_weights(home_directory):
    """Put a generated checkpoint where the hub client caches the default one, since no host has internet."""
    repository = home_directory / ".cache/huggingface/hub/models--Ultralytics--YOLOv8"
    revision = "1" * 40
    for directory in ("refs", f"snapshots/{revision}"):
        (repository / directory).mkdir(parents=True)
    (repository / "refs/main").write_text(revision)
    write_checkpoint(repository / "snapshots" / revision / "yolov8n.pt")


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    with create_network(ADDRESSES, tmp_path_factory.mktemp("hosts")) as hosts:
        cloud = hosts["cloud"]
        for world, (name, topic) in enumerate(CAMERAS.items()):
            hosts[name].start(sys.executable, "-c", DRIVER, topic, str(world))
        cache_default_weights(cloud.directory)
        *setup, start = read_documented_commands("Start the cloud")
        cloud.run_documented_commands(setup)
        # On a slow machine the first automatic round would open during these tests.
        configure_fleet(cloud.directory / "fal-fleet", rounds={"automatic": False}).store.close()
        cloud.run_documented_commands([start])
        health_command = (
            f"curl --silent --cacert fal-fleet/secrets/authority.pem https://{ADDRESSES['cloud']}:8460/health"
        )
        wait_until(lambda: cloud.run(health_command, check=False))
        for name in CAMERAS:
            file = Path(shutil.move(cloud.directory / f"fal-fleet/robots/{name}.yaml", hosts[name].directory))
            # With the default interval, each report would take a minute.
            write_config(
                file, override_config(read_config(RobotConfig, file), "test", robot={"sync_interval": 2})
            )
            hosts[name].run_documented_commands(
                command.replace("amr1", name) for command in read_documented_commands("Start each robot")
            )
        yield Site(hosts)


@pytest.fixture
def site(_site):
    _site.wait_until_ready()
    yield _site
    for name, host in _site.hosts.items():
        print(name, host.log_path.read_text())


def test_cloud_and_two_robots_finish_round_over_tls(site):
    site.cloud.run_documented_commands(read_documented_commands("The first round"))
    round_ = site.wait_for_uploads(1)
    assert (round_["closed"], round_["robot_turns"], round_["cloud_turns"]) == (True, 2, 0)
    assert [robot["model"] for robot in json.loads(site.cloud.run("fal status --json"))["robots"]] == [1, 1]
    # The port answers nothing but TLS.
    assert not site.hosts["amr1"].run(f"curl --silent http://{ADDRESSES['cloud']}:8460/health", check=False)


def test_partitioned_robot_uploads_and_installs_newest_of_three_releases(site):
    partitioned_host = site.hosts["amr2"]
    site.wait_until_ready(cached=20)
    with (
        partitioned_host.filter_incoming_packets(DROP_ALL),
        site.cloud.filter_incoming_packets([f"ip saddr {ADDRESSES['amr2']} {DROP_ALL[0]}"]),
    ):
        frames_seen_before = site.read_frames_seen("amr2")
        round_ = site.run_round(20)
        assert (round_["robot_turns"], round_["cloud_turns"]) == (1, 1)
        for image_size in (160, 192, 224):  # so each has an embedder version of its own
            newest_model_id = add_model(site.fleet, create_model(site.fleet.classes, image_size, "random"))
            with site.fleet.store.write() as session:
                registry.promote_model(session, newest_model_id)
        wait_until(
            lambda: (
                site.read_frames_seen("amr2") > frames_seen_before
                and site.get_robot("amr1")["model"] == newest_model_id
            ),
            TIMEOUT_SECONDS,
        )
        assert site.get_robot("amr2")["requested"]
    assert site.wait_for_uploads(20)["uploaded"] == 20
    site.wait_until_ready()
    # Model 1 is deployed again once the cloud has calibrated it.
    deployed_ids = re.findall(r"Model (\d+) is deployed", partitioned_host.log_path.read_text())
    assert deployed_ids in (["1", str(newest_model_id)], ["1", "1", str(newest_model_id)])


def test_round_completes_with_30_percent_packet_loss(site):
    with contextlib.ExitStack() as stack:
        for host in site.hosts.values():
            stack.enter_context(host.filter_incoming_packets(DROP_30_PERCENT))
        site.run_round(4)
        round_ = site.wait_for_uploads(4)
    assert (round_["uploaded"], round_["robot_turns"] + round_["cloud_turns"]) == (4, 2)


def test_secrets_stay_in_private_files_and_out_of_logs(site):
    site.cloud.run("fal robots revoke amr2")
    wait_until(lambda: "revoked" in site.hosts["amr2"].log_path.read_text(), TIMEOUT_SECONDS)
    secrets = collect_secrets(
        site.fleet.directory, [site.hosts[name].directory / "robot.yaml" for name in CAMERAS]
    )
    assert len(secrets) == 8  # the cloud's key, the operator's token, two of TLS, and two of each robot
    for host in site.hosts.values():
        stop_children(host.processes)
    files = [path for host in site.hosts.values() for path in host.directory.rglob("*") if path.is_file()]
    assert not find_leaks(secrets, files)
    state_directories = [next(site.hosts[name].directory.rglob("cache.db")).parent for name in CAMERAS]
    assert not any(
        directory.stat().st_mode & 0o077 for directory in (site.fleet.directory, *state_directories)
    )
