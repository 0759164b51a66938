import itertools
import time

import cv2
import numpy as np
from std_srvs.srv import Trigger

from fal_core.images.frames import Frame
from fal_msgs.msg import RobotStatus
from support.frames import make_scene_frames
from support.waiting import wait_until


def call_service(harness, service):
    client = harness.node.create_client(Trigger, f"/a/{service}")
    wait_until(client.service_is_ready)
    return wait_until(client.call_async(Trigger.Request()).result)


def start_fleet(harness, *parameters, **sections):
    harness.configure(rounds={"automatic": False}, gate={"sample_share": 0}, **sections)
    harness.start_cloud()
    harness.start_robot("a", *parameters)
    wait_until(lambda: harness.get_robot("a")["model"])
    return harness.create_camera("a")


def test_captured_frame_is_queued_despite_pause_outage_and_restart(harness):
    camera, frames = start_fleet(harness, "cache_frames:=2"), make_scene_frames(0, 8)
    assert call_service(harness, "capture").message == "no camera has sent a frame in 30 s"
    assert call_service(harness, "pause").success
    harness.stop("cloud")
    black = Frame(np.zeros((128, 160, 3), np.uint8))
    camera.publish_frame(black)
    assert call_service(harness, "capture").message == black.id

    harness.processes.pop("a").kill()
    harness.start_robot("a", "cache_frames:=2")
    statuses = harness.record_messages(RobotStatus, "/a/status")
    assert wait_until(lambda: statuses and statuses[-1]).paused
    camera.publish_frame(frames[0])
    assert call_service(harness, "resume").success
    for frame in frames[1:]:
        camera.publish_frame(frame)
    wait_until(lambda: statuses[-1].frames_seen == 7)

    harness.start_cloud()
    wait_until(lambda: harness.get_status()["queued"])
    assert harness.http.post("queue/next").json()["id"] == black.id


def test_paused_robot_uploads_only_after_resume(harness):
    camera = start_fleet(harness)
    for frame in make_scene_frames(0, 3):
        camera.publish_frame(frame)
    wait_until(lambda: harness.get_robot("a")["cached"] == 3)
    call_service(harness, "pause")
    harness.http.post("rounds").raise_for_status()
    wait_until(lambda: harness.get_robot("a")["requested"] == 3)
    camera.publish_frame(make_scene_frames(1, 1)[0])
    call_service(harness, "capture")
    wait_until(lambda: harness.get_status()["queued"] == 1)
    assert (harness.get_robot("a")["requested"], harness.get_robot("a")["holding"]) == (3, True)
    call_service(harness, "resume")
    wait_until(lambda: harness.get_status()["queued"] == 4)


def test_uploads_stop_at_daily_limit(harness):
    camera = start_fleet(harness, "daily_megabytes:=0.05")
    for frame in make_scene_frames(0, 15):
        camera.publish_frame(frame)
    wait_until(lambda: harness.get_robot("a")["cached"] == 15)
    harness.http.post("rounds").raise_for_status()
    wait_until(lambda: harness.get_robot("a")["holding"])
    (round_,) = harness.get_status()["rounds"]
    assert 0 < round_["uploaded"] < 15
    assert 35_000 < round_["uplink_bytes"] <= 50_000


def test_rate_limit_holds_and_newest_frame_wins(harness):
    camera = start_fleet(harness, "max_rate:=2")
    wait_until(camera.is_connected)
    message, started = camera.build_message(make_scene_frames(0, 1)[0]), time.monotonic()
    for stamp in range(1, 101):
        message.header.stamp.sec = stamp
        camera.publisher.publish(message)
        time.sleep(0.02)
    wait_until(lambda: camera.observations and camera.observations[-1].header.stamp.sec == 100)
    assert 2 <= len(camera.observations) <= 2 * (time.monotonic() - started) + 2


def test_low_quality_and_frozen_frames_stay_out_of_cache(harness):
    options = {"camera/image_raw": {"encoding": "bgr8"}}
    camera, frames = start_fleet(harness, robot={"camera_options": options}), make_scene_frames(0, 6)
    rng = np.random.default_rng(0)
    dark_frames = [Frame(rng.integers(5, 15, (128, 160, 3), np.uint8)) for _ in range(5)]
    blurred = [Frame(cv2.GaussianBlur(frame.image, (0, 0), 4)) for frame in frames]
    wait_until(camera.is_connected)
    for count, (frame, stamp) in enumerate(
        zip(dark_frames + blurred + frames[:3] * 3, itertools.cycle([0, 0, 99, 5])), 1
    ):
        message = camera.build_message(frame)
        message.header.stamp.sec = stamp
        camera.publisher.publish(message)
        wait_until(lambda count=count: len(camera.observations) == count)
    wait_until(lambda: harness.get_robot("a")["frames_seen"] == 20)
    assert (harness.get_robot("a")["cached"], harness.get_robot("a")["poor_frames"]) == (3, 11)
    assert (
        call_service(harness, "capture").message == Frame(np.ascontiguousarray(frames[2].image[..., ::-1])).id
    )
