import re

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from fal_cloud.store.schema import FrameRow, ModelRow
from support.cloud import CRATE
from support.paths import ROOT

API_REFERENCE = ROOT / "docs/reference/api.md"

pytestmark = pytest.mark.on_backends_too


def test_health_needs_no_token_and_reports_store_failure(cloud):
    url = f"{cloud.fleet.config.server.address}/health"
    assert httpx.get(url, trust_env=False).json() == {"status": "ok"}
    with cloud.fleet.store.write() as session:
        session.execute(text("DROP TABLE releases"))
    assert httpx.get(url, trust_env=False).status_code == 503


def test_metrics_parse_and_are_documented(cloud):
    cloud.submit_label(cloud.enqueue_frames(3)[0], boxes=[CRATE])
    cloud.update_row(
        ModelRow, 1, scores={"overall": 0.5, "by_class": {"crate": 0.25}, "support": {"crate": 1}}
    )
    cloud.http.put("classes/0", json={"name": (class_name := 'a "b"} \\')}).raise_for_status()
    exposition = cloud.http.get(f"{cloud.fleet.config.server.address}/metrics").text
    samples = [sample for family in text_string_to_metric_families(exposition) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert (values["fal_frames", "queued"], values["fal_frames", "labeled"]) == (2, 1)
    assert values["fal_rounds_total",] == 1
    assert (values["fal_robot_up", "a"], values["fal_class_score", class_name]) == (1, 0.25)
    assert values["fal_robot_uplink_bytes_total", "a"] == cloud.get_status()["rounds"][0]["uplink_bytes"]
    assert {name for name, *_ in values if name.startswith("fal_")} == set(
        re.findall(r"`(fal_[a-z_]+)[`{]", API_REFERENCE.read_text())
    )


@pytest.mark.embedded_only
def test_routes_are_documented(cloud):
    paths = cloud.http.get(f"{cloud.fleet.config.server.address}/openapi.json").json()["paths"]
    served = {f"{method.upper()} {re.sub('{.*?}', '{id}', path)}" for path in paths for method in paths[path]}
    assert served == set(re.findall(r"^\| `([A-Z]+ /[^`?]*)", API_REFERENCE.read_text(), re.MULTILINE))


def test_summary_and_map_track_frame_states(cloud):
    robot = cloud.add_robot("a", range(10))
    cloud.run_round(4)
    assert cloud.http.get("summary").json()["requested"] == 4
    labeled, skipped, *queued = robot.upload_requested()
    cloud.submit_label(labeled, boxes=[])
    cloud.http.post(f"frames/{skipped}/skip")
    summary = cloud.http.get("summary").json()
    stages = ("offered", "requested", "uploaded", "queued", "labeled", "skipped")
    assert [summary[stage] for stage in stages] == [8, 0, 4, 2, 1, 1]
    points = cloud.http.get("map").json()["points"]
    expected = dict.fromkeys(robot.entries, "unseen") | dict.fromkeys(queued, "queued") | {labeled: "labeled"}
    assert {point["id"]: point["state"] for point in points} == expected
    assert all((min(p[axis] for p in points), max(p[axis] for p in points)) == (0, 1) for axis in "xy")


def test_last_rounds_equal_tail_of_history(cloud):
    for index in range(4):
        for frame in cloud.enqueue_frames(3, f"r{index}", 10 * index)[:index]:
            cloud.submit_label(frame, boxes=[])
    cloud.update_row(FrameRow, frame, round=None)
    rounds = cloud.get_status()["rounds"]
    assert [round_["labeled"] for round_ in rounds] == [0, 1, 3, 6]
    for last in (1, 2, 4, 9):
        assert cloud.http.get("rounds", params={"last": last}).json()["rounds"] == rounds[-last:]


def test_frame_pagination_is_complete_and_unique(cloud):
    frames = cloud.enqueue_frames(7)
    for index, frame in enumerate(frames):
        cloud.update_row(FrameRow, frame, taken_at=1.7e9 + index // 3 + 0.1)
    listed, query = [], {"limit": 2}
    while (page := cloud.http.get("frames", params=query).json())["next"]:
        listed, query = listed + page["frames"], query | {"after": page["next"]}
    listed = [(frame["taken_at"], frame["id"]) for frame in listed + page["frames"]]
    assert (page["total"], len(set(listed)), listed) == (7, 7, sorted(listed, reverse=True))
