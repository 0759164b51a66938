"""Calibration on stored frames, and new files for released models."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fal_cloud.backup import copy_fleet
from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.labeling.imports import add_frame
from fal_cloud.models import candidates, graphs, registry
from fal_cloud.store.blobs import get_frame_key
from fal_models.inference import calibration
from fal_models.model_file import read_metadata
from support.cloud import add_model, load_first_model
from support.frames import make_examples, make_noise_frame, make_scene_frames
from support.queues import enqueue_frames


@given(st.lists(st.integers(1, 30), max_size=8), st.integers(1, 40))
def test_sample_is_spread_over_robots_and_time(frame_counts, count):
    frames = [
        (f"{robot} {index}", str(robot)) for robot, size in enumerate(frame_counts) for index in range(size)
    ]
    selected = [tuple(map(int, frame_id.split())) for frame_id in graphs.sample_frames(frames, count)]
    assert len(set(selected)) == len(selected) == min(count, len(frames))
    shares = Counter(robot for robot, _ in selected)
    for robot, size in enumerate(frame_counts):
        assert shares[robot] >= min(size, max(shares.values()) - 1)
        indices = [-1, *(index for owner, index in selected if owner == robot), size]
        assert max(np.diff(indices)) <= size / max(1, shares[robot]) + 1


@pytest.mark.on_backends_too
def test_sample_omits_validation_deleted_and_corrupt_frames(fleet_directory):
    fleet = Fleet(fleet_directory)
    intact_id, missing_id, corrupt_id = enqueue_frames(fleet, [None] * 3)
    add_frame(fleet, make_noise_frame(9), [], "a", "validation", "test")
    fleet.files.remove([get_frame_key(missing_id)])
    fleet.files.write(get_frame_key(corrupt_id), b"not a JPEG")
    (image,) = graphs.load_calibration_images(fleet)
    np.testing.assert_array_equal(image, frame_labels.read_image(fleet, intact_id))


def test_canary_is_calibrated_once_when_fleet_has_enough_frames(cloud, scene_model, tmp_path):
    fleet, updater = cloud.fleet, graphs.GraphUpdater(cloud.fleet)
    stable, canary = cloud.add_robot("stable"), cloud.add_robot("canary")
    cloud.http.post(
        f"models/{add_model(fleet, scene_model)}/canary", json={"robots": ["canary"]}
    ).raise_for_status()
    *frames, last_frame = make_scene_frames(0, calibration.MIN_FRAME_COUNT)
    enqueue_frames(fleet, [None] * len(frames), frames=frames)
    before = canary.sync().release
    updater.update_released_models()
    assert canary.sync().release == before
    copy_fleet(fleet, tmp_path / "backup", {})

    enqueue_frames(fleet, [None], frames=[last_frame])
    for instance in (updater, updater, graphs.GraphUpdater(fleet)):
        instance.update_released_models()
    after = canary.sync().release
    assert (after.counter, after.model, stable.sync().release.model) == (before.counter + 1, 2, 1)
    assert after.digest != before.digest
    assert cloud.get_status()["previous_model"] is None

    copy_fleet(fleet, tmp_path / "backup", {})
    backup = Fleet(tmp_path / "backup")
    with backup.store.read() as session:
        row = registry.get_model(session, 2)
    assert (row.digest, row.embedder) == (after.digest, backup.load_model(row).embedder)
    assert read_metadata(backup.get_model_path(row))["calibration_frames"] == calibration.MIN_FRAME_COUNT


def test_gate_scores_calibrated_candidate(fleet_directory, scene_model, monkeypatch):
    fleet = Fleet(fleet_directory)
    enqueue_frames(fleet, [None] * 3)
    calibrated, frame_counts = load_first_model(fleet), []
    monkeypatch.setattr(
        type(scene_model), "calibrate", lambda _, images: frame_counts.append(len(images)) or calibrated
    )
    row = candidates.register_candidate(fleet, scene_model, make_examples(1, 3), "manual", labels=0)
    assert (frame_counts, row.embedder) == ([3], calibrated.embedder)
    assert row.comparison["overall"]["after"] == row.comparison["overall"]["before"]
