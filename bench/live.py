"""A real `fal cloud` process on a private ROS graph, for the benchmarks that run a fleet."""

import array
import contextlib
import os
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import rclpy
from rclpy.node import Node
from sensor_msgs.msg import Image

from fal_bringup import certificates
from fal_bringup.simulation import isolation
from fal_cloud.coordination import robots
from fal_cloud.fleet import CONFIG_FILE_NAME, Fleet
from fal_cloud.models import registry
from fal_cloud.monitoring.status import Report, list_robot_reports, list_round_reports
from fal_core.config.files import override_config, write_config
from fal_core.config.schema import RobotConfig
from fal_core.utils.processes import start_child, stop_children
from fal_data.sources import SourceOptions, open_sources
from fal_models.inference import calibration
from fal_models.model import Model, create_model
from fal_sim import scene

FAL = str(Path(sys.executable).with_name("fal"))
SMALLEST_MODEL = {"task": "classification", "weights": "small-cnn"}
TIMEOUT_SECONDS = 900


def make_image_message(pixels: np.ndarray) -> Image:
    height, width = pixels.shape[:2]
    return Image(
        height=height, width=width, encoding="bgr8", step=3 * width, data=array.array("B", pixels.tobytes())
    )


def read_clip(assets: Path) -> list[np.ndarray]:
    """Return the 960x540 frames of the dashcam video."""
    (video,) = open_sources(assets / "data/video", SourceOptions())
    return [item.frame.image for item in video.iter_frames()]


def create_calibrated_model(weights: Path, clip: list[np.ndarray], image_size: int = 640) -> Model:
    """Return the detector in `weights` as a cloud releases it once it has frames such as those of `clip`."""
    return create_model(None, image_size, weights).calibrate(
        clip[:: max(1, len(clip) // calibration.FRAME_COUNT)]
    )


class LiveFleet:
    def __init__(self, directory: Path, node: Node, model: dict[str, Any], sections: dict[str, Any]) -> None:
        fleet = Fleet.create(directory, **{"classes": scene.CLASSES} | model)
        fleet.store.close()
        manual_control = {
            "server": {"port": isolation.find_free_port()},
            "rounds": {"automatic": False},
            "training": {"automatic": False},
            "gate": {"sample_share": 0},
        }
        config = override_config(
            override_config(fleet.config, "benchmark", **manual_control), "benchmark", **sections
        )
        write_config(directory / CONFIG_FILE_NAME, config)
        server = certificates.enable_tls(directory / CONFIG_FILE_NAME, ["127.0.0.1"])
        self.fleet, self.node = Fleet(directory), node
        self.children: list[subprocess.Popen[bytes]] = []
        self.http = httpx.Client(
            base_url=server.address,
            headers={"Authorization": f"Bearer {self.fleet.operator_token}"},
            verify=ssl.create_default_context(cafile=directory / certificates.CA_CERTIFICATE_PATH),
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
        )

    def start_command(self, *arguments: object, thread_count: int = 1) -> subprocess.Popen[bytes]:
        environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
        self.children.append(start_child([FAL, *map(str, arguments)], environment, stdout=sys.stderr))
        return self.children[-1]

    def start_cloud(self) -> subprocess.Popen[bytes]:
        def is_healthy() -> bool:
            with contextlib.suppress(httpx.TransportError):
                return self.http.get("health").is_success
            return False

        cloud = self.start_command("cloud", "--workdir", self.fleet.directory)
        self.wait_until(is_healthy)
        return cloud

    def start_robot(self, robot: str, thread_count: int) -> subprocess.Popen[bytes]:
        self.register_robot(robot)
        return self.start_command("robot", self.get_config_path(robot), thread_count=thread_count)

    def get_config_path(self, robot: str) -> Path:
        return self.fleet.directory / "robots" / f"{robot}.yaml"

    def register_robot(self, robot: str) -> RobotConfig:
        return robots.register_robot(self.fleet, robot, self.get_config_path(robot))

    def release_model(self, model: Model) -> int:
        row = self.fleet.save_model(model)
        row.labels, row.verdict, row.reason = 0, "passed", "made by a benchmark"
        with self.fleet.store.write() as session:
            session.add(row)
            session.flush()
            registry.promote_model(session, row.id)
        return row.id

    def list_robots(self) -> list[Report]:
        with self.fleet.store.read() as session:
            return list_robot_reports(session)

    def get_last_round(self) -> Report:
        with self.fleet.store.read() as session:
            return next(iter(list_round_reports(session, last=1)), {})

    def wait_until(self, condition: Callable[[], object], poll_interval: float = 0.1) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline or any((child.poll() or 0) > 0 for child in self.children):
                raise RuntimeError(f"a fleet process failed, or the wait exceeded {TIMEOUT_SECONDS} seconds")
            time.sleep(poll_interval)


@contextlib.contextmanager
def start_live_fleet(model: dict[str, Any] = SMALLEST_MODEL, **sections: Any) -> Iterator[LiveFleet]:
    """Create a temporary fleet that uses TLS. By default, each of its processes computes on one thread."""
    with tempfile.TemporaryDirectory() as directory, isolation.isolate_graph() as graph_environment:
        os.environ.update(graph_environment, OMP_NUM_THREADS="1", ROS_LOG_DIR=directory)
        rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
        live = LiveFleet(Path(directory, "fleet"), rclpy.create_node("benchmark"), model, sections)
        try:
            yield live
        finally:
            stop_children(live.children)
            rclpy.shutdown()
