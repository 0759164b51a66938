"""Runs the ROS checks in a child process, since a misconfigured middleware can abort or hang its process."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from fal_bringup.doctor.finding import Finding
from fal_core.utils.processes import start_child

TIMEOUT_SECONDS = 90
ROS_VARIABLE_PREFIXES = ("RMW_IMPLEMENTATION", "ROS_DOMAIN_ID", "ROS_SECURITY_")


def check_ros(config_path: Path | None, ros_args: Sequence[str]) -> Iterator[Finding]:
    """Check the distro, the middleware, and the cameras in the robot's `config_path` or else on the graph."""
    command = [sys.executable, "-m", "fal_bringup.doctor.probe"]
    if config_path:
        command.append(str(config_path.absolute()))
    probe = start_child([*command, *ros_args], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        stdout, stderr = probe.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        probe.kill()
        stdout, stderr = probe.communicate()[0], f"no response in {TIMEOUT_SECONDS} s".encode()
    # The middleware writes to stdout too.
    yield from (Finding(**json.loads(line)) for line in stdout.splitlines() if line.startswith(b'{"check"'))
    if probe.returncode:
        last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("fal: ")
        settings = [
            f"{name}={value}" for name, value in os.environ.items() if name.startswith(ROS_VARIABLE_PREFIXES)
        ]
        yield Finding(
            "middleware",
            "failed",
            f"{last_line or 'ROS crashed'} (with {' '.join([*settings, *ros_args]) or 'no settings'})",
            "The middleware's package must be installed, a domain is from 0 to 232, and security needs a"
            " keystore with this robot's enclave.",
        )
