import datetime
import ipaddress
import re
import socket
import stat
import time

import httpx
import msgpack
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fal_cloud.coordination import robots
from fal_cloud.labeling import frame_labels, leases
from fal_core.annotations.boxes import Box
from fal_core.fleet import protocol
from fal_robot.collection.cache_file import EncodedFrame
from fal_robot.sync.client import CloudClient, CloudError
from support.cloud import CRATE, list_stored_frames
from support.frames import make_noise_frame
from support.waiting import wait_until

pytestmark = pytest.mark.on_backends_too


def get_robot_headers(robot):
    return {"Authorization": f"Bearer {robot.config.cloud.token}"}


@pytest.fixture
def queued(cloud):
    robot = cloud.add_robot("a", range(10))
    cloud.run_round(3)
    return robot.upload_requested()


@pytest.mark.embedded_only
def test_routes_reject_missing_revoked_or_wrong_kind_token(cloud):
    robot, revoked = cloud.add_robot("a"), cloud.add_robot("b")
    with cloud.fleet.store.write() as session:
        robots.revoke_robot(session, "b")
    origin = cloud.fleet.config.server.address
    paths = cloud.http.get(f"{origin}/openapi.json").json()["paths"]
    assert len(paths) > 10
    anonymous = httpx.Client(trust_env=False)
    for path, methods in paths.items():
        if path in ("/health", "/api/session"):
            continue
        wrong_kind_headers = (
            cloud.http.headers if path.startswith("/api/robot/") else get_robot_headers(robot)
        )
        for method in methods:
            for headers in ({}, get_robot_headers(revoked), wrong_kind_headers):
                url = origin + re.sub("{.*?}", "1", path)
                assert anonymous.request(method, url, headers=headers).status_code == 401, path


def test_robot_uploads_only_requested_frames(cloud):
    robot, other = cloud.add_robot("a", range(10)), cloud.add_robot("b")
    cloud.run_round(2)
    requested, second = robot.sync().requests
    other.frames = robot.frames
    with pytest.raises(CloudError, match="403"):
        other.upload(requested)
    with pytest.raises(CloudError, match="403"):
        robot.upload(min(robot.frames.keys() - {requested, second}))
    for invalid_jpeg in (make_noise_frame(99).jpeg, b"text"):
        with pytest.raises(CloudError, match="400"):
            robot.client.upload_frame(requested, EncodedFrame("/camera", 0, invalid_jpeg))
    robot.upload(requested)
    robot.upload(requested)
    assert list_stored_frames(cloud.fleet) == {requested}
    assert cloud.http.get(f"frames/{requested}/image").content == robot.frames[requested].jpeg
    assert cloud.get_status()["queued"] == 1


@pytest.mark.parametrize(
    "body",
    [
        b"\xc1",
        b"",
        msgpack.packb([1]),
        msgpack.packb({"changed": [[b"x" * 12, 1, 1, float("nan"), b"v" * 128]]}),
        msgpack.packb({"changed": [[b"x" * 12, 1, 1, None, b"v" * 100]]}),
        msgpack.packb({"changed": [[b"x" * 12, 1, 1, None, None]]}),
        msgpack.packb({"changed": [[b"../..", 1, 1, None, b"v" * 128]]}),
    ],
)
@pytest.mark.embedded_only
def test_malformed_sync_is_rejected_without_effect(cloud, body):
    robot = cloud.add_robot("a", range(3))
    assert cloud.http.post("robot/sync", content=body, headers=get_robot_headers(robot)).status_code == 400
    assert cloud.get_status()["robots"][0]["cached"] == 3


@pytest.mark.embedded_only
def test_oversized_body_is_rejected_before_transfer(cloud):
    token = cloud.add_robot("a").config.cloud.token
    head = f"POST /api/robot/sync HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}"
    with socket.create_connection(("127.0.0.1", cloud.fleet.config.server.port), 10) as connection:
        connection.sendall(f"{head}\r\nContent-Length: {10**9}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_uplink_bytes_match_socket_bytes(cloud):
    token = cloud.add_robot("a").config.cloud.token
    cloud.run_round(1)
    initial_bytes = cloud.get_status()["rounds"][0]["uplink_bytes"]
    request = f"GET /api/robot/news?release=0 HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", cloud.fleet.config.server.port), 10) as connection:
        connection.sendall(request.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
    assert wait_until(lambda: cloud.get_status()["rounds"][0]["uplink_bytes"] - initial_bytes) == len(request)


def test_long_poll_reports_upload_request(cloud):
    robot = cloud.add_robot("a", range(5))
    known = robot.client.wait_for_changes(protocol.ChangeCounters())
    cloud.run_round(2)
    assert robot.client.wait_for_changes(known) == protocol.ChangeCounters(release=1, request=2)


def test_queue_leases_frames_exclusively_by_priority(cloud, queued):
    leased = [cloud.http.post("queue/next").json() for _ in queued]
    assert [frame["id"] for frame in leased] == queued
    assert leased[0]["priority"] > leased[-1]["priority"]
    assert cloud.http.post("queue/next").status_code == 204
    assert cloud.http.get(f"frames/{queued[0]}/image").headers["content-type"] == "image/jpeg"
    with cloud.fleet.store.write() as session:
        abandoned = leases.acquire_next_lease(session, time.time() + leases.LEASE_SECONDS + 1)
    assert abandoned.id == queued[0]


def test_training_set_has_latest_and_empty_labels_but_no_skips(cloud, queued):
    corrected, empty, skipped = queued
    out_of_bounds = CRATE | {"class_name": "cone", "x_min": 500, "x_max": 10}
    for frame, boxes in [(corrected, [CRATE]), (corrected, [out_of_bounds]), (empty, [])]:
        cloud.http.put(f"frames/{frame}/label", json={"boxes": boxes}).raise_for_status()
    cloud.http.post(f"frames/{skipped}/skip").raise_for_status()
    assert cloud.http.post(f"frames/{empty}/skip").status_code == 400
    with cloud.fleet.store.read() as session:
        labels = sorted(
            example.label for example in frame_labels.load_examples(cloud.fleet, session, "train")
        )
    assert labels == [[], [Box(10, 2, 64, 40, 2)]]
    assert (cloud.get_status()["rounds"][0]["labeled"], cloud.get_status()["queued"]) == (2, 0)


@pytest.mark.parametrize(("change", "cause"), [({"class_name": "ufo"}, "ufo"), ({"x_min": "NaN"}, "x_min")])
@pytest.mark.embedded_only
def test_invalid_label_error_names_cause(cloud, queued, change, cause):
    response = cloud.http.put(f"frames/{queued[0]}/label", json={"boxes": [CRATE | change]})
    assert response.status_code == 400
    assert cause in response.json()["detail"]


@pytest.mark.embedded_only
def test_secrets_are_private_and_absent_from_store(cloud):
    cloud_config = cloud.add_robot("a").config.cloud
    directory = cloud.fleet.directory
    for path in [directory / "robots/a.yaml", directory / "fleet.db", *directory.glob("secrets/*")]:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    stored = b"".join(path.read_bytes() for path in directory.glob("fleet.db*"))
    assert cloud_config.token.encode() not in stored
    assert cloud_config.key.encode() not in stored


@pytest.mark.embedded_only
def test_tls_client_trusts_only_configured_authority(start_cloud, fleet_directory):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=fal"),
        datetime.datetime.now(),
    )
    day, pem = datetime.timedelta(days=1), serialization.Encoding.PEM
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    (fleet_directory / "cert.pem").write_bytes(
        builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (fleet_directory / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    cloud = start_cloud(
        server={"tls_certificate": "cert.pem", "tls_key": "key.pem", "tls_authority": "both.pem"}
    )
    (fleet_directory / "both.pem").write_text(
        (fleet_directory / "key.pem").read_text() + (fleet_directory / "cert.pem").read_text()
    )
    cloud_config = robots.register_robot(cloud.fleet, "a", fleet_directory / "a.yaml").cloud
    with pytest.raises(CloudError, match="CERTIFICATE_VERIFY_FAILED"):
        CloudClient(cloud_config.model_copy(update={"ca_certificate": None})).send_sync(
            protocol.SyncRequest()
        )
    assert "PRIVATE KEY" not in (fleet_directory / "a.yaml").read_text()
    assert CloudClient(cloud_config).send_sync(protocol.SyncRequest()).release.model == 1
