"""Environment variables that choose Fast DDS's transports. They must be set before ROS starts."""

from collections.abc import Mapping
from pathlib import Path

PROFILE_DIRECTORY = Path(__file__).with_name("profiles")
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
USER_DDS_VARIABLES = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")
RECEIVE_BUFFER_LIMIT_PATH = Path("/proc/sys/net/core/rmem_max")
MIN_RECEIVE_BUFFER_BYTES = 2 << 20


def get_loopback_environment() -> dict[str, str]:
    """Return the variables that confine DDS to the loopback interface."""
    return dict.fromkeys(PROFILE_VARIABLES, str(PROFILE_DIRECTORY / "loopback.xml")) | {
        "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
        # LOCALHOST would add shared memory, and a transport on every interface. The profile is stricter.
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
    }


def get_large_frame_environment(environment: Mapping[str, str], middleware: str) -> dict[str, str]:
    """Return the variables that select UDP with large receive buffers.

    The result is empty if the user has configured DDS, or if the kernel allows no large buffer.

    A publisher's shared memory holds 512 KB by default, so a best-effort 1080p camera delivers no frame
    through it. A subscriber cannot enlarge that, but it can offer only UDP. Unlike shared memory, UDP also
    reaches a driver that runs as another user or in another container.
    """
    is_configured = any(environment.get(name) for name in USER_DDS_VARIABLES) or any(
        Path().glob("DEFAULT_FAST*.xml")
    )
    allows_large_buffer = (
        RECEIVE_BUFFER_LIMIT_PATH.exists()
        and int(RECEIVE_BUFFER_LIMIT_PATH.read_text()) >= MIN_RECEIVE_BUFFER_BYTES
    )
    if is_configured or not allows_large_buffer or middleware != "rmw_fastrtps_cpp":
        return {}
    if (
        environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
        or environment.get("ROS_LOCALHOST_ONLY") == "1"
    ):
        return (
            {} if environment.get("ROS_STATIC_PEERS") else get_loopback_environment()
        )  # loopback would block static peers
    return dict.fromkeys(PROFILE_VARIABLES, str(PROFILE_DIRECTORY / "large_frames.xml"))
