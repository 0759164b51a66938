import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fal_cloud.store.schema import FrameRow
from support.cloud import CRATE

pytestmark = pytest.mark.on_backends_too


def test_concurrent_holders_lease_distinct_frames(cloud):
    frames = cloud.enqueue_frames(12)
    with ThreadPoolExecutor(8) as executor:
        responses = list(
            executor.map(lambda name: cloud.http.post(f"queue/next?holder={name}", timeout=90), range(16))
        )
    assert sorted(response.json()["id"] for response in responses if response.status_code == 200) == sorted(
        frames
    )
    assert [response.status_code for response in responses].count(204) == 4


def test_only_holder_renews_or_releases_lease(cloud):
    (frame,) = cloud.enqueue_frames(1)
    lease_url = f"frames/{frame}/lease?holder="
    cloud.http.post("queue/next?holder=one")
    assert [cloud.http.put(lease_url + name).status_code for name in ("two", "one")] == [409, 204]
    cloud.http.delete(lease_url + "two")
    assert cloud.http.post("queue/next?holder=two").status_code == 204
    cloud.http.delete(lease_url + "one")
    assert cloud.http.post("queue/next?holder=two").json()["id"] == frame


def test_expired_lease_is_reassigned_and_stale_label_conflicts(cloud):
    (frame,) = cloud.enqueue_frames(1)
    cloud.http.post("queue/next?holder=one")
    cloud.update_row(FrameRow, frame, leased_until=time.time() - 1)
    assert cloud.http.post("queue/next?holder=two").json()["id"] == frame
    assert cloud.http.put(f"frames/{frame}/lease?holder=one").status_code == 409

    version = cloud.submit_label(frame, boxes=[CRATE], author="two", replaces=0)
    assert cloud.submit_label(frame, boxes=[CRATE], replaces=0) == version  # a retry
    stale_response = cloud.http.put(f"frames/{frame}/label", json={"boxes": [], "replaces": 0})
    assert (stale_response.status_code, stale_response.json()["detail"]) == (
        409,
        "two has already labeled this frame",
    )
    assert len(cloud.get_training_set()[frame]) == 1
    assert cloud.submit_label(frame, boxes=[], replaces=version) > version
