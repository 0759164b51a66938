import time

import numpy as np
import pytest
from playwright.sync_api import expect

from fal_cloud.fleet import Fleet
from fal_cloud.store.schema import FrameRow, JobRow
from fal_cloud.training.trainer import run_job
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import IGNORE_INDEX, Category, Mask
from support.cloud import CRATE
from support.queues import get_coverages, set_prelabel
from support.waiting import wait_until


def get_saved_boxes(cloud, frame):
    return [tuple(round(value) for value in box[:5]) for box in cloud.get_training_set()[frame]]


def test_edited_boxes_reach_training_set(cloud, user):
    corrected, accepted, empty, skipped = cloud.enqueue_frames(4)
    set_prelabel(
        cloud.fleet,
        corrected,
        [Box(4, 4, 14, 14, 0, 0.9), Box(20, 4, 30, 14, 0, 0.8), Box(40, 4, 50, 14, 0, 0.3)],
    )
    set_prelabel(cloud.fleet, accepted, [Box(5, 6, 20, 30, 2, 0.7)])
    user.open_route("label")
    user.wait_for_frame(corrected)
    user.wait_for_text("to coverage")
    user.wait_for_text("crate 0.90")
    user.drag_pointer((9, 9), (11, 12))  # moves
    user.drag_pointer((30, 14), (34, 20))  # resizes
    user.send_keys("2")
    user.click_pixel(45, 9)
    user.send_keys("Delete", "4")
    user.drag_pointer((50, 40), (66, 30))  # up, and past the edge
    user.drag_pointer((5, 30), (15, 40))
    user.send_keys("Control+z", "Control+z", "Control+Shift+z")
    with user.with_key_down("Shift"):
        user.drag_pointer((23, 8), (28, 12))
    user.send_keys("Enter")

    user.wait_for_frame(accepted)
    user.click_button("Classes")
    user.page.get_by_label("New class").fill("pallet")
    user.confirm_dialog("Save")
    user.click_button("Accept")
    user.wait_for_frame(empty)
    user.send_keys("Enter")
    user.wait_for_text("press E if the frame has no objects")
    user.send_keys("e")
    user.wait_for_frame(skipped)
    user.send_keys("s")
    user.wait_for_text("The queue is empty")
    user.open_route(f"frames/{accepted}")
    user.wait_for_text("pallet. Label their objects")

    assert get_coverages(cloud.fleet, [accepted, empty]) == [{0, 1, 2, 3}, None]
    assert get_saved_boxes(cloud, corrected) == [
        (6, 7, 16, 17, 0),
        (20, 4, 34, 20, 1),
        (50, 30, 64, 40, 3),
        (23, 8, 28, 12, 3),
    ]
    assert (get_saved_boxes(cloud, accepted), get_saved_boxes(cloud, empty)) == ([(5, 6, 20, 30, 2)], [])
    user.open_route("fleet")
    user.click_button("Train now")
    user.wait_for_text("Run 1 is starting")
    cloud.update_row(JobRow, 1, state="running", step=40, steps=3000, remaining_seconds=4000)
    user.wait_for_text("Run 1: step 40 of 3,000, about 1 h 7 min left.")
    assert run_job(cloud.fleet, 1).labels == 3
    user.wait_for_text("Run 1 produced model 2")


def test_box_coordinates_are_correct_after_zoom_and_pan(cloud, user):
    (frame,) = cloud.enqueue_frames(1)
    user.open_route("label")
    user.wait_for_frame(frame)
    fitted, target = user.to_screen_position(0, 0), user.to_screen_position(40, 20)
    user.page.mouse.move(*target)
    user.page.mouse.wheel(0, -600)
    wait_until(lambda: user.to_screen_position(0, 0) != fitted)
    assert user.to_screen_position(40, 20) == pytest.approx(target, abs=3)
    user.drag_pointer((40, 20), (38, 22), button="right")
    user.drag_pointer((38, 18), (43, 23))
    user.send_keys("f")
    assert user.to_screen_position(0, 0) == fitted
    user.click_button("Accept")
    user.wait_for_text("The queue is empty")
    assert get_saved_boxes(cloud, frame) == [(38, 18, 43, 23, 0)]


def test_next_frame_is_prefetched_and_key_repeat_is_ignored(cloud, user):
    first, second, _ = cloud.enqueue_frames(3)
    with user.page.expect_response(f"**/{second}/image") as response_info:
        user.open_route("label")
    response_info.value.finished()
    user.wait_for_frame(first)
    user.page.route(f"**/{second}/image", lambda route: route.abort())
    user.page.keyboard.down("e")
    user.wait_for_frame(second)
    user.page.keyboard.down("e")  # simulates key auto-repeat
    assert user.page.locator(".layer img").evaluate("image => image.naturalWidth") == 64
    user.send_keys("ArrowLeft")
    user.wait_for_frame(first)
    assert list(cloud.get_training_set()) == [first]


def test_leases_are_exclusive_and_released_on_leaving(cloud, user, create_user):
    frames, other_user = cloud.enqueue_frames(3), create_user().sign_in()
    with user.page.expect_response(f"**/{frames[1]}/image"):
        user.open_route("label")
    user.wait_for_frame(frames[0])
    other_user.open_route("label")
    other_user.wait_for_frame(frames[2])
    other_user.send_keys("e")
    other_user.wait_for_text("Other users are labeling the last")
    other_user.open_route(f"frames/{frames[0]}")
    other_user.wait_for_text("This frame is leased to another user")
    other_user.send_keys("e")
    expect(other_user.page.locator(".toast")).to_contain_text("leased to another user")
    assert list(cloud.get_training_set()) == [frames[2]]

    user.page.goto("about:blank")
    wait_until(lambda: cloud.http.put(f"frames/{frames[0]}/lease?holder=test").is_success)
    other_user.open_route("label")
    other_user.wait_for_frame(frames[1])


def test_key_press_renews_lease_and_idle_page_loses_it(cloud, user):
    (frame,) = cloud.enqueue_frames(1)
    user.open_route("label")
    user.wait_for_frame(frame)

    def simulate_idle(minutes):
        cloud.update_row(FrameRow, frame, leased_until=time.time() - 1)
        user.page.clock.set_fixed_time(time.time() + 60 * minutes)

    simulate_idle(11)
    with user.page.expect_response("**/lease?*"):
        user.send_keys("2")
    assert cloud.http.post("queue/next").status_code == 204

    simulate_idle(22)
    with user.page.expect_response("**/summary"):
        pass
    assert cloud.http.post("queue/next").json()["id"] == frame
    user.click_pixel(5, 5)
    user.wait_for_text("This frame is leased to another user")


def test_stale_page_does_not_overwrite_newer_label(cloud, user):
    (frame,) = cloud.enqueue_frames(1)
    user.open_route("label")
    user.wait_for_frame(frame)
    cloud.update_row(FrameRow, frame, leased_until=time.time() - 1)
    cloud.submit_label(cloud.http.post("queue/next").json()["id"], boxes=[CRATE], author="night shift")
    user.send_keys("e")
    user.wait_for_text("Night shift has already labeled this frame")
    expect(user.page.locator(".box")).to_have_count(1)
    assert get_saved_boxes(cloud, frame) == [(1, 2, 30, 40, 0)]


def test_edits_persist_across_navigation_and_outage(cloud, user):
    first, second = cloud.enqueue_frames(2)
    user.open_route("label")
    user.wait_for_frame(first)
    user.drag_pointer((5, 5), (20, 20))
    user.send_keys("n")
    user.wait_for_frame(second)
    user.send_keys("n")
    user.wait_for_text("You left 2 frames unlabeled")
    user.click_button("Show them again")
    user.wait_for_frame(first)
    user.page.context.set_offline(True)
    user.send_keys("Enter")
    expect(user.page.locator(".toast")).to_have_text("The cloud is unreachable.")
    user.wait_for_text("Retrying")
    user.page.context.set_offline(False)
    user.send_keys("Enter")
    user.wait_for_frame(second)
    assert get_saved_boxes(cloud, first) == [(5, 5, 20, 20, 0)]


def test_open_page_shows_new_frame_and_late_prelabel(cloud, user):
    user.open_route("label")
    user.wait_for_text("The queue is empty")
    (frame,) = cloud.enqueue_frames(1)
    user.wait_for_frame(frame)
    set_prelabel(cloud.fleet, frame, [Box(5, 6, 20, 30, 2, 0.7)])
    user.wait_for_text("cone 0.70")


def test_labeled_frame_can_be_corrected_and_deleted(cloud, user):
    frames = cloud.enqueue_frames(3)
    for day, frame in enumerate(frames):
        cloud.update_row(FrameRow, frame, taken_at=1_700_000_000 - day * 86_400)  # from 14 November 2023 back
        cloud.submit_label(frame, boxes=[CRATE])
    user.open_route("frames")
    user.page.get_by_role("link", name="1 crate").first.click()
    user.wait_for_frame(frames[0])
    user.page.get_by_label("Your name").fill("day shift")
    user.click_pixel(15, 20)
    user.send_keys("3", "Enter")
    user.wait_for_frame(frames[1])
    assert get_saved_boxes(cloud, frames[0]) == [(1, 2, 30, 40, 2)]
    assert cloud.http.get(f"frames/{frames[0]}").json()["author"] == "day shift"
    user.click_button("Delete this frame permanently…")
    user.confirm_dialog("Delete")
    user.wait_for_frame(frames[2])

    user.open_route("frames")
    user.click_button("Delete by robot and date…")
    dialog = user.page.get_by_role("dialog")
    user.click_button("Delete")
    user.wait_for_text("Nothing was deleted")
    dialog.get_by_label("Robot").select_option("a")
    user.wait_for_text("This deletes 2 stored frames")
    dialog.get_by_label("To", exact=True).fill("2023-11-12")
    user.wait_for_text("This deletes 1 stored frame")
    user.confirm_dialog("Delete")
    expect(user.page.locator(".frame")).to_have_count(1)
    assert [path.stem for path in cloud.fleet.directory.glob("frames/*/*")] == [frames[0]]


class TestClassification:
    @pytest.fixture
    def fleet_directory(self, tmp_path):
        classes = [*"abcdefghijk", "pallet jack", "pallet"]
        return Fleet.create(tmp_path / "fleet", classes, "small-cnn", task="classification").directory

    def test_class_is_accepted_or_selected_by_digit_or_name(self, cloud, user):
        accepted, by_digit, by_name = cloud.enqueue_frames(3)
        set_prelabel(cloud.fleet, accepted, Category(4, 0.6))
        user.open_route("label")
        user.wait_for_text("e 0.60")
        user.send_keys("Enter")
        user.wait_for_frame(by_digit)
        user.send_keys("Enter")
        user.wait_for_text("Select a class first")
        user.send_keys("0", "Enter")
        user.wait_for_frame(by_name)
        user.send_keys("/", *"pallet", "Enter", "Enter")
        user.wait_for_text("The queue is empty")
        assert cloud.get_training_set() == {
            accepted: Category(4),
            by_digit: Category(9),
            by_name: Category(12),
        }


class TestSegmentation:
    @pytest.fixture
    def fleet_directory(self, tmp_path):
        return Fleet.create(
            tmp_path / "fleet", ["floor", "wall", "cable"], "random", task="segmentation"
        ).directory

    def test_mask_is_accepted_losslessly_or_edited(self, cloud, user):
        accepted, painted = cloud.enqueue_frames(2)
        noise = Mask(np.random.default_rng(0).choice(np.array([0, 1, 2, IGNORE_INDEX], np.uint8), (48, 64)))
        set_prelabel(cloud.fleet, accepted, noise)
        user.open_route("label")
        user.wait_for_frame(accepted)
        user.send_keys("Enter")
        user.wait_for_frame(painted)
        user.send_keys("3", "]")
        user.drag_pointer((0, 24), (64, 24))
        user.send_keys("2")
        with user.with_key_down("Shift"):
            user.click_pixel(10, 5)
        user.send_keys("x")
        user.click_pixel(32.5, 10.5)
        user.send_keys("Enter")
        user.wait_for_text("The queue is empty")

        masks = cloud.get_training_set()
        assert masks[accepted] == noise
        column = masks[painted].pixels[[0, 10, 15, 24, 40], 32]
        assert column.tolist() == [1, IGNORE_INDEX, 1, 2, IGNORE_INDEX]
        user.open_route("frames")
        expect(user.page.locator("canvas.mask")).to_have_count(2)
