"""Limits on a robot with a valid token. cloud/test_api.py covers requests without one."""

import httpx
import pytest

from fal_cloud.coordination import robots
from fal_cloud.web import auth_middleware
from fal_cloud.web.rate_limit import RateLimiter
from fal_core.errors import InputError
from fal_core.fleet import protocol
from fal_core.fleet.sketch import SketchEntry
from fal_robot.sync.client import CloudError
from support.frames import make_vectors

UNSAFE_NAMES = ["../fleet.db", "..", "/secrets/cloud.key", "a/b", "..\\a", ".hidden", "a\0b", "a\nb"]


def test_rate_limiter_allows_burst_then_steady_rate():
    now = [0.0]
    limiter = RateLimiter(4, 8, lambda: now[0])
    assert sum(limiter.try_acquire("a") for _ in range(20)) == 8
    now[0] += 1
    assert sum(limiter.try_acquire("a") for _ in range(20)) == 4


def test_rate_limit_rejects_only_the_robot_that_exceeds_it(start_cloud, monkeypatch):
    monkeypatch.setattr(auth_middleware, "ROBOT_REQUESTS_PER_SECOND", 1e-4)
    monkeypatch.setattr(auth_middleware, "ROBOT_BURST", 3.5)
    cloud = start_cloud()
    throttled, other = cloud.add_robot("a"), cloud.add_robot("b")
    throttled.sync()
    throttled.sync()
    with pytest.raises(CloudError, match=r"429.*requests per second"):
        throttled.sync()
    assert other.sync().release.model == 1


def test_path_traversal_in_names_is_rejected(cloud, tmp_path):
    headers = {"Authorization": f"Bearer {cloud.add_robot('a').config.cloud.token}"}
    for name in UNSAFE_NAMES:
        with pytest.raises(InputError):
            robots.register_robot(cloud.fleet, name, tmp_path / "robot.yaml")
        quoted = "".join(f"%{byte:02x}" for byte in name.encode())
        origin, query = cloud.fleet.config.server.address, {"camera": name, "stamp_ns": 0}
        responses = [
            cloud.http.put(f"robot/frames/{quoted}", params=query, content=b"x", headers=headers),
            cloud.http.get(f"robot/models/{quoted}", headers=headers),
            cloud.http.get(f"frames/{quoted}/image"),
            cloud.http.delete(f"frames/{quoted}"),
            httpx.get(f"{origin}/static/{quoted}", trust_env=False),
        ]
        assert [response.is_client_error for response in responses] == [True] * 5, name
    assert not (tmp_path / "robot.yaml").exists()
    assert not list(cloud.fleet.directory.glob("frames/*"))


def test_embeddings_of_other_embedder_version_are_not_selected(cloud):
    mismatched, valid = cloud.add_robot("a"), cloud.add_robot("b", range(2))
    mismatched.state = mismatched.state.model_copy(update={"embedder": "another"})
    mismatched.cache_frames(range(10, 20))
    cloud.run_round(5)
    assert (len(valid.sync().requests), mismatched.sync().requests) == (2, [])


def test_oversized_embeddings_are_rejected(cloud):
    robot = cloud.add_robot("a", range(2))
    row = protocol.to_sketch_row(SketchEntry("ab" * 12, make_vectors(0, 65)))
    with pytest.raises(CloudError, match="400"):
        robot.client.send_sync(robot.state.model_copy(update={"changed": [row]}))
    assert cloud.get_status()["robots"][0]["cached"] == 2


def test_extreme_weights_and_empty_embeddings_do_not_block_round(cloud):
    extreme, valid = cloud.add_robot("a"), cloud.add_robot("b", range(4))
    extreme.entries = {
        index: SketchEntry(f"{index:024x}", bytes(128), weight) for index, weight in enumerate([0, 2**53 - 1])
    }
    extreme.sync()
    cloud.run_round(4)
    assert len(valid.sync().requests) >= 3
