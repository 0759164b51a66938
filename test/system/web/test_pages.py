import pytest
from playwright.sync_api import expect

from fal_cloud.store.schema import FrameRow, JobRow, ModelRow, RobotRow
from fal_cloud.web.sessions import create_sign_in_link
from support.cloud import CRATE, add_model

MARKUP = '<img src=x onerror="alert(1)"><b>&amp;</b>'


def add_scored_model(cloud, verdict, before, after, class_name="crate"):
    model = add_model(cloud.fleet, verdict=verdict)
    change = {
        "before": before,
        "after": after,
        "noise": 0.05,
        "verdict": "fell" if verdict == "failed" else "passed",
    }
    comparison = {"overall": change, "by_class": {class_name: change}, "against": 1, "frames": 40}
    scores = {"overall": after, "by_class": {class_name: after}, "support": {class_name: 33}}
    cloud.update_row(ModelRow, model, labels=50, scores=scores, comparison=comparison)
    return model


def test_sign_in_and_sign_out(cloud, create_user):
    first, second, link = create_user(), create_user(), create_sign_in_link(cloud.fleet)
    first.page.goto(link)
    first.wait_for_text("No robots yet")
    assert "sign-in" not in first.page.url
    second.page.goto(link)
    second.wait_for_text("nor a valid, unused link")
    second.page.get_by_label("token").fill(cloud.fleet.operator_token)
    second.click_button("Sign in")
    second.wait_for_text("No robots yet")
    second.page.context.clear_cookies()
    second.wait_for_text("Your session has ended")
    first.click_button("Sign out")
    first.wait_for_text("fal link")
    first.page.reload()
    first.wait_for_text("fal link")


def test_empty_pages_show_hints_and_load_only_same_origin(create_user):
    user, requested_urls = create_user(), []
    user.page.on("request", lambda request: requested_urls.append(request.url))
    user.sign_in()
    pages = {
        "fleet": ["fal robots add", "No round has run yet", "No score yet", "Nothing to map yet"],
        "label": ["The queue is empty"],
        "frames": ["No frames match"],
        "frames/missing": ["There is no frame missing"],
        "models": ["Model 1 is deployed", "From random weights"],
        "models/7": ["There is no model 7"],
    }
    for path, texts in pages.items():
        user.open_route(path)
        for text in texts:
            user.wait_for_text(text)
    assert all(url.startswith(f"{user.origin}/") for url in requested_urls)


def test_round_progress_is_shown_by_turn(cloud, user):
    robots = [cloud.add_robot(name, range(seed, seed + 6)) for name, seed in (("a", 0), ("b", 10))]
    cloud.update_row(RobotRow, "b", on_graph=True, frame_rate=14.5, cache_bytes=2_500_000)
    expect(user.page.get_by_role("region", name="Robots").get_by_role("row").last).to_contain_text(
        "14.5162.5 MB"
    )
    user.page.get_by_role("spinbutton").fill("4")
    user.click_button("Start a round")
    user.wait_for_text("A round opens")
    cloud.coordinator.tick()
    user.wait_for_text("it is the turn of b")
    cloud.clock_offset_seconds = 60
    cloud.coordinator.tick()
    user.wait_for_text("Robots have yet to upload 4 frames")
    frames = [frame for robot in robots for frame in robot.upload_requested()]
    expect(user.page.get_by_role("link", name="In the queue 4")).to_be_visible()
    user.page.get_by_role("link", name="A queued frame").first.click()
    expect(user.page.locator(".editor")).to_be_visible()
    assert user.page.locator(".editor").get_attribute("data-frame") in frames


def test_canary_promotion_rollback_and_export(cloud, user):
    robots = [cloud.add_robot(name) for name in ("amr1", "amr2")]
    passed, failed = (
        add_scored_model(cloud, "passed", 0.5, 0.75),
        add_scored_model(cloud, "failed", 0.5, 0.25),
    )

    def get_released_models():
        return [robot.sync().release.model for robot in robots]

    user.open_route(f"models/{passed}")
    expect(user.page.get_by_role("row", name="crate")).to_have_text("crate330.7500.500+0.250±0.050passed")
    user.click_button("Canary…")
    user.page.get_by_label("amr2").check()
    user.confirm_dialog("Start the canary")
    assert get_released_models() == [1, passed]
    cloud.update_row(RobotRow, "amr2", problem="model 2 does not run here: out of memory")
    user.wait_for_text("amr2 keeps model 1: model 2 does not run here: out of memory")
    user.click_button("Promote…")
    user.confirm_dialog("Promote")
    assert get_released_models() == [passed, passed]

    user.open_route(f"models/{failed}")
    expect(user.page.get_by_role("row", name="crate")).to_have_text(
        "crate330.7500.2500.500\u22120.250±0.050fell"
    )
    user.click_button("Promote…")
    user.confirm_dialog("Promote anyway")
    user.click_button(f"Roll back to model {passed}")
    user.confirm_dialog("Roll back")
    assert get_released_models() == [passed, passed]
    for suffix, signature in [(".pt", b"PK"), (".onnx", b"\x08")]:
        user.click_button("Export…")
        user.page.get_by_label(f"({suffix})").check()
        with user.page.expect_download() as download:
            user.confirm_dialog("Download")
        assert download.value.suggested_filename == f"fal-model-{failed}{suffix}"
        assert download.value.path().read_bytes().startswith(signature)


@pytest.fixture
def markup_frames(cloud):
    """Two frames of a robot named `MARKUP`. Registration rejects that name, so the row is added directly."""
    labeled, queued = cloud.enqueue_frames(2)
    with cloud.fleet.store.write() as session:
        session.add(RobotRow(name=MARKUP, public_key="", token_digest="", problem=f"problem {MARKUP}"))
        session.add(JobRow(state="failed", last_label=1, error=f"error {MARKUP}"))
    for frame in (labeled, queued):
        cloud.update_row(FrameRow, frame, robot=MARKUP, source=f"camera {MARKUP}")
    return labeled, queued


def test_markup_in_names_is_escaped(cloud, markup_frames, user):
    labeled, _ = markup_frames
    user.click_button("Classes")
    user.page.get_by_label("Class 1").fill(f"old {MARKUP}")
    user.page.get_by_label("New class").fill("cone")
    user.click_button("Save")
    user.wait_for_text("The fleet already has the class 'cone'")
    user.page.get_by_label("New class").fill(f"new {MARKUP}")
    user.confirm_dialog("Save")
    cloud.submit_label(labeled, boxes=[CRATE], author=f"author {MARKUP}")
    model = add_scored_model(cloud, "passed", 0.5, 0.75)
    cloud.http.post(f"models/{model}/canary", json={"robots": [MARKUP]}).raise_for_status()

    pages = {
        "label": ["old", "new", "camera"],
        "frames": ["1 old"],
        f"frames/{labeled}": ["author", "old"],
        "models": ["old", "is a canary on", "problem"],
        "fleet": ["problem", "error"],
    }
    for path, prefixes in pages.items():
        user.open_route(path)
        for prefix in prefixes:
            user.wait_for_text(f"{prefix} {MARKUP}")
        expect(user.page.locator('b, img[src="x"]')).to_have_count(0)
    user.page.get_by_role("link", name=MARKUP).click()
    expect(user.page.get_by_label("Robot")).to_have_value(MARKUP)
    expect(user.page.locator(".frame")).to_contain_text(f"{MARKUP} · ")
