import pytest

from fal_ros import transports


@pytest.mark.parametrize(
    ("environment", "profile"),
    [
        ({}, "large_frames.xml"),
        ({"ROS_STATIC_PEERS": "10.8.0.1"}, "large_frames.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "loopback.xml"),
        ({"ROS_LOCALHOST_ONLY": "1"}, "loopback.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": "10.8.0.1"}, None),
        ({"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4"}, None),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}, None),
    ],
)
def test_large_frame_profile_respects_user_dds_settings(environment, profile, tmp_path, monkeypatch):
    (tmp_path / "rmem_max").write_text("16777216\n")
    monkeypatch.setattr(transports, "RECEIVE_BUFFER_LIMIT_PATH", tmp_path / "rmem_max")
    variables = transports.get_large_frame_environment(environment, "rmw_fastrtps_cpp")
    assert variables.get(transports.PROFILE_VARIABLES[0]) == (
        profile and str(transports.PROFILE_DIRECTORY / profile)
    )
