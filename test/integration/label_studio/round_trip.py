"""Tests against a real Label Studio server. `make label-studio-test` runs this, and `make test` does not."""

import subprocess
import time

import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.labeling import classes, frame_labels, leases
from fal_cloud.labeling.label_studio import sync_state
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import Category, is_same_label
from fal_core.errors import InputError
from support.commands import FAL
from support.datasets import SHAPES
from support.label_studio import LEGACY_TOKEN, LabelStudioServer
from support.queues import (
    HEIGHT,
    WIDTH,
    enqueue_frames,
    get_coverages,
    get_frame_outcomes,
    label_in_app,
    run_fleet_command,
    set_prelabel,
)
from support.tools import SIZE, make_rectangle
from support.waiting import wait_until

PRELABEL, CONE, PERSON = Box(10, 20, 50, 60, 0), Box(5, 6, 70, 80, 2), Box(100, 10, 120, 90, 3)
TAGS = {"from_name": "label", "to_name": "image"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = LabelStudioServer(tmp_path_factory.mktemp("label-studio"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def fleet(fleet_directory, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", LEGACY_TOKEN)
    return Fleet(fleet_directory)


def create_synced_project(server, fleet, *options):
    """Sync with a new project, and return its id."""
    title = fleet.directory.parent.name[-40:]
    result = run_fleet_command(fleet, "labels", "sync", "--url", server.url, "--project", title, *options)
    return int(result["project_url"].rpartition("/")[2])


def run_sync(fleet, *options):
    return run_fleet_command(fleet, "labels", "sync", *options)


def make_regions(*boxes, names=("crate", "barrel", "cone", "person")):
    return [
        TAGS | SIZE | {"type": "rectanglelabels", "value": make_rectangle(names[box.class_id], *box[:4])}
        for box in boxes
    ]


def lease_next_frame(fleet):
    with fleet.store.write() as session:
        return getattr(leases.acquire_next_lease(session, time.time(), "operator"), "id", None)


def test_browser_annotations_reach_training_set(server, fleet):
    frames = enqueue_frames(fleet, [[PRELABEL], [PRELABEL, PERSON], None, [PRELABEL], [PRELABEL]])
    project = create_synced_project(server, fleet)
    tasks = server.get_tasks_by_frame(project)
    with server.open_page() as page:

        def submit_task(button):
            with page.expect_response(
                lambda response: response.request.method == "POST" and "/annotations" in response.url
            ):
                page.get_by_role("button", name=button).first.click()

        def wait_for_task(frame):
            page.wait_for_function("id => window.Htx?.task?.id == id", arg=tasks[frame]["id"])
            page.wait_for_function(f"document.querySelector('img[alt=image]')?.naturalWidth == {WIDTH}")
            page.locator(".konvajs-content").first.hover()

        page.goto(f"{server.url}/projects/{project}/data?labeling=1")
        wait_for_task(frames[0])
        page.locator(".lsf-label", has_text="cone").click()
        bounds = page.locator("img[alt=image]").first.bounding_box()  # it may be zoomed past the canvas
        scale = bounds["width"] / WIDTH
        page.mouse.move(bounds["x"] + 120 * scale, bounds["y"] + 30 * scale)
        page.mouse.down()
        page.mouse.move(bounds["x"] + 180 * scale, bounds["y"] + 80 * scale, steps=8)
        page.mouse.up()
        submit_task("submit")
        for frame, button in zip(frames[1:], ["submit", "submit", "skip"], strict=False):
            wait_for_task(frame)
            submit_task(button)

    result = run_sync(fleet)
    assert (result["labeled"], result["empty"], result["skipped"], result["unfinished"]) == (3, 1, 1, 1)
    corrected, *rest = get_frame_outcomes(fleet, frames)
    assert is_same_label(corrected, [PRELABEL, Box(120, 30, 180, 80, 2)], tolerance=1)
    assert rest == [[PRELABEL, PERSON], [], "skipped", "queued"]
    with fleet.store.read() as session:
        examples = frame_labels.load_examples(fleet, session, "train")
    assert sorted(len(example.label) for example in examples) == [0, 2, 2]


@pytest.mark.parametrize("format_name", ["JSON", "JSON_MIN", "COCO", "YOLO"])
def test_file_round_trip_in_each_export_format(server, fleet, tmp_path, format_name):
    frames = enqueue_frames(
        fleet, [[PRELABEL, Box(150, 50, WIDTH, HEIGHT, 1)], None, [PRELABEL], [PRELABEL], [PRELABEL]]
    )
    config = run_fleet_command(fleet, "labels", "export", file := tmp_path / "tasks.json")["label_config"]
    project = server.call_api("POST", "projects/", json={"title": "by file", "label_config": config})["id"]
    added = server.call_api(
        "POST", f"projects/{project}/import", files={"file": (file.name, file.read_bytes())}
    )
    assert (added["task_count"], added["prediction_count"]) == (5, 4)
    tasks = server.get_tasks_by_frame(project)
    server.submit_annotation(
        tasks[frames[0]], tasks[frames[0]]["predictions"][0]["result"][:1] + make_regions(CONE)
    )
    rotated = make_regions(Box(120, 10, 200, 30, 3))
    rotated[0]["value"]["rotation"] = 90
    # COCO and YOLO exports do not preserve rotation.
    server.submit_annotation(tasks[frames[1]], rotated if "JSON" in format_name else make_regions(PERSON))
    server.submit_annotation(tasks[frames[2]], [])
    server.submit_annotation(tasks[frames[3]], [], was_cancelled=True)

    export_file = tmp_path / ("back.json" if "JSON" in format_name else "back.zip")
    result = run_fleet_command(
        fleet, "labels", "import", server.export_project(project, format_name, export_file, all_tasks=True)
    )
    assert result["warnings"] == []
    # COCO and YOLO do not distinguish an empty frame from an unannotated one.
    states = {"JSON": [[], "skipped"], "JSON_MIN": [[], "queued"]}.get(format_name, ["queued"] * 2)
    assert get_frame_outcomes(fleet, frames) == [[PRELABEL, CONE], [PERSON], *states, "queued"]
    assert run_fleet_command(fleet, "labels", "import", export_file)["changed"] == 0


def test_latest_correction_wins_in_either_tool(server, fleet):
    frames = enqueue_frames(fleet, [None] * 2)
    tasks = server.get_tasks_by_frame(create_synced_project(server, fleet))
    annotations = [server.submit_annotation(tasks[frame], make_regions(CONE)) for frame in frames]
    assert (run_sync(fleet)["changed"], run_sync(fleet)["changed"]) == (2, 0)
    server.call_api(
        "PATCH", f"annotations/{annotations[0]['id']}/", json={"result": make_regions(CONE, PERSON)}
    )
    label_in_app(fleet, frames[1], [PERSON])
    assert run_sync(fleet)["changed"] == 1
    assert get_frame_outcomes(fleet, frames) == [[CONE, PERSON], [PERSON]]


def test_skipped_frame_is_resent_only_if_requeued(server, fleet):
    (frame,) = enqueue_frames(fleet, [None])
    server.submit_annotation(
        server.get_tasks_by_frame(create_synced_project(server, fleet))[frame], [], was_cancelled=True
    )
    assert (run_sync(fleet)["skipped"], run_sync(fleet)["pushed"]) == (1, 0)
    with fleet.store.write() as session:
        frame_labels.get_frame(session, frame).state = "queued"
    assert (run_sync(fleet)["pushed"], run_sync(fleet)["pushed"], get_frame_outcomes(fleet, [frame])) == (
        1,
        0,
        ["queued"],
    )


def test_frame_is_leased_to_one_tool_at_a_time(server, fleet):
    frames = enqueue_frames(fleet, [None] * 5)
    assert lease_next_frame(fleet) == frames[0]
    project = create_synced_project(server, fleet, "--limit", 2)
    tasks = server.get_tasks_by_frame(project)
    assert tasks.keys() == set(frames[1:3])
    assert lease_next_frame(fleet) == frames[3]
    server.submit_annotation(tasks[frames[1]], make_regions(CONE))
    assert (run_sync(fleet, "--limit", 2)["pushed"], lease_next_frame(fleet)) == (1, None)

    server.call_api("POST", f"tasks/{tasks[frames[2]]['id']}/drafts", json={"result": make_regions(CONE)})
    result = run_sync(fleet, "--recall")
    assert (result["removed"], result["unfinished"]) == (1, 1)
    assert server.get_tasks_by_frame(project).keys() == set(frames[1:3])
    assert [lease_next_frame(fleet), lease_next_frame(fleet)] == [frames[2], frames[4]]


def test_frame_changes_propagate_to_tasks(server, fleet):
    frames = enqueue_frames(fleet, [[PRELABEL]] * 5)
    tasks = server.get_tasks_by_frame(project := create_synced_project(server, fleet))
    server.submit_annotation(tasks[frames[0]], make_regions(PERSON))
    run_sync(fleet)
    deletion.delete_frame(fleet, frames[0])
    deletion.delete_frame(fleet, frames[1])
    label_in_app(fleet, frames[2], [CONE])
    set_prelabel(fleet, frames[3], [CONE])
    server.call_api("DELETE", f"tasks/{tasks[frames[4]]['id']}/")
    result = run_sync(fleet)
    assert (result["removed"], result["refreshed"], result["pushed"]) == (3, 1, 1)
    tasks = server.get_tasks_by_frame(project)
    assert tasks.keys() == set(frames[3:])
    (prediction,) = tasks[frames[3]]["predictions"]
    assert [box["value"]["rectanglelabels"] for box in prediction["result"]] == [["cone"]]


def test_late_prelabels_are_displayed(server, fleet):
    (frame,) = enqueue_frames(fleet, [None])
    project = create_synced_project(server, fleet)
    set_prelabel(fleet, frame, [CONE])
    assert (run_sync(fleet)["refreshed"], run_sync(fleet)["refreshed"]) == (1, 0)
    assert len(server.call_api("GET", f"projects/{project}/next/")["predictions"]) == 1


def test_box_without_class_is_reported_until_fixed(server, fleet):
    frames = enqueue_frames(fleet, [None] * 2)
    tasks = server.get_tasks_by_frame(create_synced_project(server, fleet))
    invalid_annotation = server.submit_annotation(tasks[frames[0]], make_regions(CONE, names=[None] * 3))
    server.submit_annotation(tasks[frames[1]], make_regions(CONE))
    for _ in range(2):
        (warning,) = run_sync(fleet)["warnings"]
        assert warning.endswith(f"({frames[0]}): a box has no class")
    assert get_frame_outcomes(fleet, frames) == ["queued", [CONE]]
    server.call_api(
        "PATCH", f"annotations/{invalid_annotation['id']}/", json={"result": make_regions(PERSON)}
    )
    assert (run_sync(fleet)["warnings"], get_frame_outcomes(fleet, frames)) == ([], [[PERSON], [CONE]])


def test_classes_can_change_during_annotation(server, fleet):
    frames = enqueue_frames(fleet, [None] * 2)
    tasks = server.get_tasks_by_frame(project := create_synced_project(server, fleet))
    server.submit_annotation(tasks[frames[0]], make_regions(CONE))
    special_name = '<b>"US$5" & co'
    with fleet.store.write() as session:
        classes.rename_class(session, 2, "pylon", "boxes")
    added = CONE._replace(class_id=classes.add_class(fleet, special_name))
    frames += enqueue_frames(fleet, [[CONE, added]], first_seed=2)
    run_sync(fleet)
    assert 'value="pylon"' in server.call_api("GET", f"projects/{project}/")["label_config"]
    task = server.get_tasks_by_frame(project)[frames[2]]
    server.submit_annotation(task, task["predictions"][0]["result"])
    run_sync(fleet)
    assert get_frame_outcomes(fleet, frames) == [[CONE], "queued", [CONE, added]]
    assert get_coverages(fleet, [frames[0], frames[2]]) == [{0, 1, 2, 3}, None]


def test_lost_state_creates_no_duplicates_and_keeps_foreign_tasks(server, fleet):
    frames = enqueue_frames(fleet, [None] * 130)  # more than a page
    project = create_synced_project(server, fleet)
    server.call_api(
        "POST", f"projects/{project}/import", json=[{"data": {"image": "/data/upload/1/theirs.jpg"}}]
    )
    server.submit_annotation(server.get_tasks_by_frame(project)[frames[-1]], make_regions(CONE))
    (fleet.directory / sync_state.STATE_FILE_NAME).unlink()
    result = run_fleet_command(
        fleet, "labels", "sync", "--url", f"{server.url}/projects/{project}/data?tab=1"
    )
    assert (result["pushed"], result["removed"], result["changed"], result["unfinished"]) == (0, 0, 1, 129)
    assert len(server.get_tasks_by_frame(project)) == 131


def test_classification_round_trip(server, tmp_path, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", LEGACY_TOKEN)
    fleet = Fleet.create(tmp_path / "fleet", SHAPES, "small-cnn", task="classification")
    frames = enqueue_frames(fleet, [Category(1, 0.6), None, Category(0, 0.9)])
    tasks = server.get_tasks_by_frame(create_synced_project(server, fleet))
    server.submit_annotation(tasks[frames[0]], tasks[frames[0]]["predictions"][0]["result"])
    server.submit_annotation(
        tasks[frames[1]], [TAGS | {"type": "choices", "value": {"choices": [SHAPES[2]]}}]
    )
    run_sync(fleet)
    assert get_frame_outcomes(fleet, frames) == [Category(1), Category(2), "queued"]


def test_personal_token_works_and_invalid_token_is_redacted(server, fleet, tmp_path):
    enqueue_frames(fleet, [None])
    (file := tmp_path / "token").write_text("\ufeff" + server.call_api("POST", "token/")["token"] + "\r\n")
    assert len(server.get_tasks_by_frame(create_synced_project(server, fleet, "--token-file", file))) == 1
    for invalid_token in ("not-the-token", "not.the.token"):
        file.write_text(invalid_token)
        with pytest.raises(InputError, match="rejected the token") as error_info:
            run_sync(fleet, "--token-file", file)
        assert invalid_token not in str(error_info.value)


def test_continuous_sync_resumes_after_server_restart(server, fleet, tmp_path):
    frames = enqueue_frames(fleet, [None])
    project = create_synced_project(server, fleet)
    command = [FAL, "labels", "sync", "--every", "1", "--workdir", fleet.directory]
    with (log := tmp_path / "log").open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        wait_until(lambda: "Unfinished tasks: 1" in log.read_text())
        with pytest.raises(InputError, match="already running"):
            run_sync(fleet)
        server.stop()
        wait_until(lambda: "cannot reach" in log.read_text())
        frames += enqueue_frames(fleet, [None], first_seed=1)
        server.start()
        server.submit_annotation(
            wait_until(lambda: server.get_tasks_by_frame(project).get(frames[1])), make_regions(CONE)
        )
        wait_until(lambda: get_frame_outcomes(fleet, frames) == ["queued", [CONE]])
    finally:
        process.terminate()
        process.wait()
    assert LEGACY_TOKEN not in log.read_text() + (fleet.directory / sync_state.STATE_FILE_NAME).read_text()
