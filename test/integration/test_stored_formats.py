"""Every later version must read all that version 0.1 stored. Add archives, and never change one.

The archive has no secrets, and its model's convolution weights are zero, so that it compresses well.
"""

import hashlib
import shutil

import pytest
from sqlalchemy import select, update

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import frame_labels
from fal_cloud.labeling.prelabeler import Prelabeler
from fal_cloud.models import registry
from fal_cloud.monitoring.status import get_fleet_status
from fal_cloud.store.schema import FrameRow
from fal_core.annotations.boxes import Box
from fal_core.config.schema import RobotSettings
from fal_core.images.frames import compute_frame_id
from fal_robot.collection.cache import FrameCache
from support.paths import ROOT

FRAME_IDS = ["1ca8c33e6ab124f461062b78", "a7f481fbf9ca0eccd4c4889f", "5ae6a56aaef3c899863d0b4d"]


@pytest.fixture
def archive(tmp_path):
    shutil.unpack_archive(ROOT / "test/fixtures/stored-0.1.tar.xz", tmp_path)
    return tmp_path


def test_fleet_keeps_frames_labels_and_model(archive):
    fleet = Fleet(archive / "fleet")
    with fleet.store.read() as session:
        examples, row = (
            frame_labels.load_examples(fleet, session, "train"),
            registry.get_deployed_model(session),
        )
        states = [frame_labels.get_frame(session, frame).state for frame in FRAME_IDS]
    assert states == ["labeled", "skipped", "labeled"]
    assert [example.label for example in examples] == [[Box(5.5, 2, 30, 40, 1)], []]
    assert [compute_frame_id(fleet.get_frame_file(frame).read_bytes()) for frame in FRAME_IDS] == FRAME_IDS
    assert hashlib.sha256(fleet.get_model_path(row).read_bytes()).hexdigest() == row.digest
    model = fleet.load_model(row)
    assert model.classes == fleet.classes == ["crate", "cône"]
    assert model.predict(examples[0].read()).label == []
    status = get_fleet_status(fleet)
    assert (status["queued"], status["rounds"][0]["labeled"], status["robots"][0]["name"]) == (1, 2, "a")


def test_outdated_embedder_is_migrated_once(archive, monkeypatch):
    fleet = Fleet(archive / "fleet")
    with fleet.store.write() as session:
        row = registry.get_deployed_model(session)
        embedder = fleet.load_model(row).embedder
        session.execute(update(FrameRow).values(embedder=row.embedder, model=row.id))
    assert row.embedder != embedder
    Prelabeler(fleet).process_backlog()
    with fleet.store.read() as session:
        assert {
            registry.get_deployed_model(session).embedder,
            *session.scalars(select(FrameRow.embedder)),
        } == {embedder}
    reopened = Fleet(archive / "fleet")
    monkeypatch.setattr(reopened, "load_model", lambda _: pytest.fail("the model was loaded again"))
    assert not Prelabeler(reopened).process_batch()

    cache = FrameCache(archive / "robot/cache.db", RobotSettings())
    model = cache.get_entry(FRAME_IDS[0]).score.model
    assert (cache.get_stale_ids(model, "e1"), set(cache.get_stale_ids(model, embedder))) == (
        [],
        set(FRAME_IDS),
    )


def test_cache_keeps_frames_weights_and_pins(archive):
    cache = FrameCache(archive / "robot/cache.db", RobotSettings())
    assert {entry.id: entry.weight for entry in cache.get_sketch("e1")} == dict(
        zip(FRAME_IDS, [1, 2, 1], strict=True)
    )
    assert [cache.read_frame(frame).camera for frame in FRAME_IDS] == ["/front", "/front", "/rear"]
    assert (cache.get_pinned_ids(), cache.get_captured_ids(), cache.frames_seen) == (
        {FRAME_IDS[0]},
        [FRAME_IDS[2]],
        3,
    )
    assert not (archive / "robot/cache.damaged").exists()
