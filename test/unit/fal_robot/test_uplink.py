import time

import pytest

from fal_core.fleet import protocol
from fal_robot.sync.client import CloudClient, CloudError
from fal_robot.sync.uplink import SECONDS_PER_DAY, QuotaExceededError, Uplink


def test_daily_quota_survives_restart_and_resets_at_midnight(tmp_path):
    now = 5.5 * SECONDS_PER_DAY

    def create_uplink():
        return Uplink(0.001, None, tmp_path / "usage.json", lambda: now)

    create_uplink().reserve_bytes(800, is_frame=True)
    restarted = create_uplink()
    with pytest.raises(QuotaExceededError):
        restarted.reserve_bytes(101, is_frame=True)
    restarted.reserve_bytes(200, is_frame=False)
    with pytest.raises(QuotaExceededError):
        restarted.reserve_bytes(1, is_frame=False)
    assert restarted.is_holding_frames()
    now = 6 * SECONDS_PER_DAY
    assert not restarted.is_holding_frames()
    restarted.reserve_bytes(900, is_frame=True)


def test_usage_matches_cloud_count_and_excludes_failed_connections(cloud, tmp_path):
    robot = cloud.add_robot("a")
    cloud.run_round(1)
    before = cloud.get_status()["rounds"][0]["uplink_bytes"]
    client = CloudClient(robot.config.cloud, Uplink(1, None, tmp_path / "usage.json"))
    client.send_sync(protocol.SyncRequest())
    cloud.server.stop()
    client = CloudClient(robot.config.cloud, client.uplink)
    with pytest.raises(CloudError):
        client.send_sync(protocol.SyncRequest())
    counted = cloud.get_status()["rounds"][0]["uplink_bytes"] - before
    assert (tmp_path / "usage.json").read_text().endswith(f", {counted}]")


def test_upload_respects_rate_limit(cloud, tmp_path):
    robot = cloud.add_robot("a", [1])
    cloud.run_round(1)
    (frame,) = robot.frames.values()
    robot.client = CloudClient(robot.config.cloud, Uplink(None, 10))
    started = time.monotonic()
    robot.upload(frame.id)
    assert time.monotonic() - started >= len(frame.jpeg) / 10e3
    assert cloud.fleet.get_frame_file(frame.id).read_bytes() == frame.jpeg
