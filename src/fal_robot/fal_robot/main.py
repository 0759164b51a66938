"""One robot's process. Perception and the collector share it, so that frames are not copied."""

# ruff: noqa: E402
import sys

from fal_robot import memory

memory.use_single_arena()  # importing NumPy and OpenCV starts threads, which would each create an arena
# httpx imports its command line if it can, and with it click, pygments and rich.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
from rclpy.utilities import get_rmw_implementation_identifier

from fal_core.config.files import read_config
from fal_core.config.schema import RobotConfig
from fal_core.errors import BAD_INPUT_STATUS, run_and_exit
from fal_core.utils.files import acquire_lock
from fal_robot import state
from fal_robot.nodes.collector_node import CollectorNode
from fal_robot.nodes.controls import create_control_services
from fal_robot.nodes.perception_node import PerceptionNode
from fal_robot.sync.model_manager import ModelManager
from fal_ros import transports
from fal_ros.process import open_ros_context, parse_with_ros_args, spin_until_stopped


def run(config_path: Path, workdir: Path | None, ros_args: Sequence[str]) -> int:
    """Run the robot until SIGINT or SIGTERM, and return the exit status."""
    cv2.setNumThreads(1)  # the idle threads of its pool busy-wait on the CPUs that inference needs
    config = read_config(RobotConfig, config_path)
    state_directory = state.get_state_directory(config, config_path, workdir)
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.environ.update(transports.get_large_frame_environment(os.environ, get_rmw_implementation_identifier()))
    with acquire_lock(state_directory, "robot"), open_ros_context(ros_args):
        models = ModelManager(state_directory / state.MODELS_DIRECTORY, config.cloud.public_key)
        collector = CollectorNode(config, state_directory, models)
        perception = PerceptionNode(collector.config, state_directory, models, collector.add_frame)
        create_control_services(collector, perception)
        try:
            if collector.config.robot.autostart and not (collector.start() and perception.start()):
                return BAD_INPUT_STATUS
            spin_until_stopped([collector, perception])
        finally:
            perception.stop()
            collector.stop()
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Run one robot of a fleet.")
    parser.add_argument("file", type=Path, help="the robot's config file, from `fal robots add`")
    parser.add_argument("--workdir", type=Path, help="directory for the cache and the model")
    args, ros_args = parse_with_ros_args(parser)
    run_and_exit(lambda: run(args.file, args.workdir, ros_args))


if __name__ == "__main__":
    main()
