"""Confines a simulated fleet to loopback, and isolates it from other fleets on this machine."""

import contextlib
import os
import socket
from collections.abc import Iterator

from fal_core.errors import InputError
from fal_ros import transports

DOMAIN_IDS = range(41, 100)  # their ports lie below Linux's ephemeral range


@contextlib.contextmanager
def isolate_graph() -> Iterator[dict[str, str]]:
    """Reserve `ROS_DOMAIN_ID` or else a free domain, and yield loopback variables for ROS and Gazebo."""
    # An abstract socket's name is a machine-wide lock that ends with its process and leaves no file.
    with socket.socket(socket.AF_UNIX) as reservation:
        requested_domain = os.environ.get("ROS_DOMAIN_ID")
        for domain in [requested_domain] if requested_domain else map(str, DOMAIN_IDS):
            with contextlib.suppress(OSError):
                reservation.bind(f"\0fal-domain-{domain}")
                break
        else:
            raise InputError(
                f"another simulated fleet is using ROS_DOMAIN_ID {domain}; unset it, or change it"
            )
        yield transports.get_loopback_environment() | {
            "ROS_DOMAIN_ID": domain,
            "GZ_IP": "127.0.0.1",
            "GZ_PARTITION": f"fal{domain}",
            "GZ_RELAY": "",
        }


def find_free_port() -> int:
    """Return a TCP port that is currently unused on loopback. It is not reserved."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
