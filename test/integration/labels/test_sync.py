"""Error handling of `fal labels sync`. label_studio/round_trip.py tests the sync against a real server."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import leases
from fal_cloud.labeling.label_studio.client import parse_project_url
from fal_cloud.labeling.label_studio.pull import pull_annotations
from fal_cloud.labeling.label_studio.push import set_leased_frames
from fal_cloud.labeling.label_studio.sync_state import FrameSyncState, SyncState
from fal_cloud.labeling.label_studio.task_index import TaskIndex
from fal_core.errors import InputError
from support.queues import enqueue_frames, get_coverages, run_fleet_command

TOKEN = "a-secret-token"


class _FixedResponseHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.response
        self.server.paths.append(self.path)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def server():
    """A server that returns the (status, body) in its `response` attribute for every GET request."""
    with HTTPServer(("127.0.0.1", 0), _FixedResponseHandler) as server:
        server.url, server.paths = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def fleet(fleet_directory, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", TOKEN)
    return Fleet(fleet_directory)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("http://localhost:8080/", ("http://localhost:8080", None)),
        (" https://labels.test/ls/projects/12/data?tab=3", ("https://labels.test/ls", "12")),
        ("https://labels.test/projects", ("https://labels.test", None)),
    ],
)
def test_page_url_yields_server_and_project(address, expected):
    assert parse_project_url(address, plain_http=False) == expected


@pytest.mark.parametrize(
    ("address", "expected_error"),
    [
        ("labels.test", "must have the form"),
        ("https://me:secret@labels.test", "no user name"),
        ("http://labels.test", "--plain-http"),
    ],
)
def test_unsafe_url_is_rejected(address, expected_error):
    with pytest.raises(InputError, match=expected_error) as error_info:
        parse_project_url(address, plain_http=False)
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [
        ((302, ""), "responded with a redirect"),
        ((200, "<html>"), "not from the Label Studio API"),
        ((200, "[1]"), "not from the Label Studio API"),
        ((200, '{"results": 3}'), "not from the Label Studio API"),
        ((401, f'{{"detail": "{TOKEN} is wrong"}}'), r"rejected the token: \.\.\. is wrong"),
        ((503, ""), "returned status 503"),
    ],
)
def test_invalid_response_fails_after_one_request(fleet, server, response, expected_error):
    server.response = response
    with pytest.raises(InputError, match=expected_error):
        run_fleet_command(fleet, "labels", "sync", "--url", server.url)
    assert len(server.paths) == 1


def test_annotation_covers_the_classes_of_the_previous_sync(fleet):
    frames = enqueue_frames(fleet, [None] * 2)
    client = SimpleNamespace(list_annotations=lambda task_id: [{"result": [], "lead_time": 2}])
    state = SyncState(url="", project=1, class_count=3)  # the fleet has gained a fourth class since
    for task_id, frame in enumerate(frames):
        state.frames[frame] = FrameSyncState(tasks={task_id: None})
        task = SimpleNamespace(id=task_id, total_annotations=1, cancelled_annotations=0, updated_at=None)
        class_ids = {name: class_id for class_id, name in enumerate(fleet.classes)}
        pull_annotations(TaskIndex(fleet, client, state), {frame: [task]}, class_ids)
    assert get_coverages(fleet, frames) == [{0, 1, 2}, None]


def test_recall_releases_frames_of_deleted_project(fleet, server):
    server.response = 404, "{}"
    frames = enqueue_frames(fleet, [None])
    SyncState(url=server.url, project=1).save(fleet.directory)
    set_leased_frames(fleet, frames)
    with fleet.store.write() as session:
        assert leases.acquire_next_lease(session, time.time() + 10**9) is None
    with pytest.raises(InputError, match=r"has no project 1.*returned to the queue"):
        run_fleet_command(fleet, "labels", "sync", "--recall")
    with fleet.store.write() as session:
        assert leases.acquire_next_lease(session, time.time()).id == frames[0]
