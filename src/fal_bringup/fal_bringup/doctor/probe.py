"""The process that checks ROS. It prints each finding as a line of JSON."""

import argparse
import dataclasses
import importlib
import json
import os
import platform
import sys
from importlib import metadata
from pathlib import Path

from fal_bringup.doctor.finding import Finding
from fal_core.errors import run_and_exit
from fal_core.utils.processes import split_ros_args

DISTRO_BY_RCLPY_VERSION = {"3.3": "humble", "7.1": "jazzy"}
SOURCE_FIX = "Source ROS's setup.bash and then the workspace's, and use the Python that ROS was built for."


def check_distro() -> Finding:
    """Check that rclpy and fal_msgs import, and that rclpy belongs to the sourced, supported distro."""
    for module, fix in (
        ("rclpy", SOURCE_FIX),
        ("fal_msgs.msg", "Run `colcon build` with this ROS sourced, and source the workspace's setup.bash."),
    ):
        try:
            importlib.import_module(module)
        except ImportError as error:
            return Finding("distro", "failed", f"{module} does not load: {error}", fix)
    version, sourced_distro = metadata.version("rclpy"), os.environ.get("ROS_DISTRO")
    loaded_distro = DISTRO_BY_RCLPY_VERSION.get(version.rpartition(".")[0])
    description = f"ROS 2 {loaded_distro or sourced_distro or 'of an unknown distro'}, rclpy {version}"
    if loaded_distro is None:
        return Finding("distro", "warning", f"{description}.", "fal supports Jazzy and Humble.")
    if sourced_distro and sourced_distro != loaded_distro:
        fix = "Source only one ROS. On stock ROS, build fal with colcon: pip installs a second ROS."
        return Finding(
            "distro", "failed", f"{description}, but this shell has sourced {sourced_distro}.", fix
        )
    return Finding("distro", "ok", f"{description}, Python {platform.python_version()}.")


def _print_finding(finding: Finding) -> None:
    # The leading newline ends any partial line that the middleware wrote to stdout.
    print("\n" + json.dumps(dataclasses.asdict(finding)), flush=True)


def _run_checks() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("file", type=Path, nargs="?")
    own_arguments, ros_args = split_ros_args(sys.argv[1:])
    _print_finding(finding := check_distro())
    if finding.status != "failed":
        from fal_bringup.doctor import graph

        for finding in graph.check_graph(parser.parse_args(own_arguments).file, ros_args):
            _print_finding(finding)


if __name__ == "__main__":
    run_and_exit(_run_checks)
