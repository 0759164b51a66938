import base64

import numpy as np
import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.models import acquisition, registry
from fal_core.annotations.labels import Category, Mask
from fal_core.errors import InputError
from support.cloud import LocalCloud, add_model, configure_fleet


def get_deployed_row(fleet):
    with fleet.store.read() as session:
        return registry.get_deployed_model(session)


@pytest.mark.parametrize(
    ("name", "offered", "queued"),
    [
        ("interactive", 6, 6),
        ("distributed", 6, 3),
        ("centralized", 6, 6),
        ("smartl", 12, 6),
        ("coreset", 40, 6),
    ],
)
def test_cloud_runs_configured_strategy(start_cloud, name, offered, queued):
    cloud = start_cloud(strategy={"name": name})
    robots = [cloud.add_robot(robot, range(20)) for robot in "ab"]
    assert cloud.run_round(6) == []  # until the model has the strategy's acquisition config
    cloud.run_prelabeler()
    cloud.coordinator.tick()
    for robot in robots:
        robot.upload_requested()
    (round_,) = cloud.get_status()["rounds"]
    assert (round_["offered"], round_["uploaded"], round_["model"]) == (offered, queued, 2)
    assert round_["evaluations"] > 0


def test_score_change_releases_copy_that_rollback_skips(fleet_directory, scene_model):
    fleet = configure_fleet(fleet_directory, strategy={"score": "margin"})
    with fleet.store.read() as session:
        assert registry.get_deployed_model(session).id == 1
    trained_id = add_model(fleet, scene_model)
    with fleet.store.write() as session:
        registry.promote_model(session, trained_id)
    for _ in range(2):
        acquisition.apply_config(fleet)
    copy = get_deployed_row(fleet)
    assert (copy.id, copy.origin, fleet.load_model(copy).acquisition.score) == (3, trained_id, "margin")
    with fleet.store.write() as session:
        registry.rollback_release(session)
    acquisition.apply_config(fleet)
    assert (get_deployed_row(fleet).origin, get_deployed_row(fleet).recipe["score"]) == (1, "margin")


def test_unsupported_score_is_rejected(fleet_directory, scene_model):
    with pytest.raises(InputError, match="needs dropout"):
        acquisition.apply_config(configure_fleet(fleet_directory, strategy={"score": "bald"}))
    fleet = configure_fleet(fleet_directory, strategy={"score": "learned-loss"})
    with fleet.store.write() as session:
        row = fleet.save_model(scene_model)
        row.labels, row.verdict, row.reason = 60, "passed", ""
        session.add(row)
        session.flush()
        registry.promote_model(session, row.id)
    with pytest.raises(InputError, match="run `fal train --promote` first"):
        acquisition.apply_config(fleet)


def encode_mask(pixels):
    return base64.b64encode(Mask(np.array(pixels, np.uint8)).png).decode()


@pytest.mark.parametrize(
    ("task", "source", "body", "label", "invalid_bodies"),
    [
        (
            "classification",
            "small-cnn",
            {"class_name": "b"},
            Category(1),
            [{"class_name": "c"}, {"boxes": []}, {}],
        ),
        (
            "segmentation",
            "random",
            {"mask": encode_mask([[0, 1, 1, 255]] * 3)},
            Mask(np.array([[0] * 16 + [1] * 32 + [255] * 16] * 48, np.uint8)),
            [
                {"mask": encode_mask([[2] * 4] * 3)},
                {"mask": encode_mask([[0]])},
                {"mask": "AAAA"},
                {"class_name": "a"},
            ],
        ),
    ],
    ids=["class", "mask"],
)
def test_api_accepts_only_fleet_label_kind(tmp_path, task, source, body, label, invalid_bodies):
    Fleet.create(tmp_path, ["a", "b"], source, task=task)
    cloud = LocalCloud(tmp_path)
    try:
        robot = cloud.add_robot("a", [1])
        cloud.run_round(1)
        (frame,) = robot.upload_requested()
        cloud.http.put(f"frames/{frame}/label", json=body).raise_for_status()
        assert {
            cloud.http.put(f"frames/{frame}/label", json=invalid).status_code for invalid in invalid_bodies
        } == {400}
    finally:
        cloud.server.stop()
    with cloud.fleet.store.read() as session:
        assert [example.label for example in frame_labels.load_examples(cloud.fleet, session, "train")] == [
            label
        ]
