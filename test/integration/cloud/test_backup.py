import contextlib
import itertools
import shutil
import signal
import stat
import threading
from pathlib import Path

import pytest
from sqlalchemy import select

from fal_cloud.backup import copy_fleet
from fal_cloud.backup.contents import BlobCopier
from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.labeling import frame_labels
from fal_cloud.models import registry
from fal_cloud.store import replication
from fal_cloud.store.blobs import get_frame_key
from fal_cloud.store.blobs.local import LocalBlobStore
from fal_cloud.store.schema import Base, FrameRow, LabelRow
from fal_core.errors import InputError
from fal_core.fleet import protocol
from fal_core.images.frames import compute_frame_id
from fal_core.utils.files import write_durably
from fal_core.utils.processes import start_child
from fal_robot.sync.client import CloudClient
from fal_robot.sync.model_manager import ModelManager
from support.backends import PASSWORD, write_storage_config
from support.cloud import CRATE, LocalCloud, add_model, list_stored_frames
from support.commands import FAL, run_expecting_error, run_fal_json
from support.waiting import wait_until

WRITE_FUNCTIONS = [
    (Path, "replace"),
    (replication, "_advance_counters"),
    (BlobCopier, "remove_obsolete_blobs"),
]


def run_copy(fleet, directory, on_file=lambda: None, verify=False, **urls):
    return copy_fleet(fleet, directory, urls, lambda *_: contextlib.nullcontext(on_file), verify)


def read_contents(fleet):
    """Return every row, the hash of every blob, the key and the id. A copy's repeated release is ignored."""
    with fleet.store.read() as session:
        rows = {
            name: session.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in Base.metadata.tables.items()
            if name != "fleet"
        }
    rows["releases"] = [release for release, _ in itertools.groupby(row[1:] for row in rows["releases"])]
    names = fleet.files.list_sizes("frames") | fleet.files.list_sizes("models")
    return rows, {name: compute_frame_id(fleet.files.read(name)) for name in names}, fleet.key, fleet.id


@pytest.fixture
def frames(cloud):
    """Populate most tables, and return the ids of the stored frames."""
    frames = cloud.enqueue_frames(6)
    cloud.run_prelabeler()
    for frame in frames[:3]:
        cloud.submit_label(frame, boxes=[CRATE | {"x_min": 0.1 + 0.2}], author="Zoë\t\\N\n'")
    cloud.http.delete(f"frames/{frames.pop()}").raise_for_status()
    cloud.add_robot("b", range(20, 24))
    cloud.run_round(2)
    cloud.http.post("deletions", json={"robot": "b", "until": 5}).raise_for_status()
    cloud.http.post("trainings").raise_for_status()
    return frames


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup"


@pytest.mark.backends
def test_round_trip_through_backends_preserves_fleet(cloud, frames, tmp_path, new_urls):
    remote, local = write_storage_config(tmp_path / "remote", **new_urls()), tmp_path / "local"
    before = read_contents(cloud.fleet)
    assert run_fal_json("copy", remote, "--workdir", cloud.fleet.directory)["new_files"] == 6
    assert read_contents(Fleet(remote)) == before == read_contents(cloud.fleet)
    assert not [name for name in ("fleet.db", "frames", "models") if (remote / name).exists()]
    cloud.http.delete(f"frames/{frames[0]}").raise_for_status()
    run_copy(cloud.fleet, remote)
    assert read_contents(Fleet(remote)) == read_contents(cloud.fleet)

    moved = LocalCloud(remote)
    try:
        moved.submit_label(moved.enqueue_frames(2, "c", seed=40)[0], boxes=[])
        moved.http.post(f"models/{add_model(moved.fleet)}/promote").raise_for_status()
        run_copy(moved.fleet, local)
    finally:
        moved.server.stop()
    assert read_contents(Fleet(local)) == read_contents(moved.fleet)
    assert not [path for path in local.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    with pytest.raises(InputError, match="has been in use"):
        run_copy(cloud.fleet, remote)


@pytest.mark.backends
def test_database_or_bucket_in_use_is_rejected(fleet_directory, tmp_path, new_urls):
    fleet, foreign_urls, copy_urls = Fleet(fleet_directory), new_urls(), new_urls()
    other = Fleet.create(
        write_storage_config(tmp_path / "other", **foreign_urls),
        ["a", "b"],
        "small-cnn",
        task="classification",
    )
    before = read_contents(other)
    for key, url in foreign_urls.items():
        with pytest.raises(InputError, match="holds another fleet"):
            run_copy(fleet, tmp_path / "new", **{key: url})
        with pytest.raises(InputError, match="holds another fleet"):
            Fleet.create(
                write_storage_config(tmp_path / key, **{key: url}),
                ["a", "b"],
                "small-cnn",
                task="classification",
            )
    with pytest.raises(InputError, match="is not empty"):
        run_copy(fleet, tmp_path / "new", files=foreign_urls["files"].replace("?", "/models?"))
    assert (read_contents(other), (tmp_path / "new").exists()) == (before, False)
    run_copy(fleet, tmp_path / "first", **copy_urls)
    with pytest.raises(InputError, match="for another directory"):
        run_copy(Fleet(tmp_path / "first"), tmp_path / "new", **copy_urls)
    # Only the database moves; the bucket is shared.
    assert run_copy(Fleet(tmp_path / "first"), tmp_path / "new", files=copy_urls["files"]).new_files == 0
    write_storage_config(tmp_path / "first", **foreign_urls)
    with pytest.raises(InputError, match="holds another fleet"):
        Fleet(tmp_path / "first")
    with pytest.raises(OSError, match="does not hold this fleet's files"):
        Fleet(write_storage_config(tmp_path / "new", files=foreign_urls["files"])).files.write(
            "frames/x", b""
        )


def test_backup_is_incremental_and_drops_deleted_frames(cloud, frames, backup):
    directory = cloud.fleet.directory
    (directory / "fal.yaml").write_text("# Ours.\n" + (directory / "fal.yaml").read_text())
    for name in (f"picks/round-1/images/0001_{frames[0]}.jpg", "label-studio.json"):
        write_durably(directory / name, b"{}")
    assert run_fal_json("copy", backup, "--workdir", directory)["files"] == 6
    assert (read_contents(Fleet(backup)), Fleet(backup).config) == (
        read_contents(cloud.fleet),
        cloud.fleet.config,
    )
    assert (backup / "fal.yaml").read_text().startswith("# Ours.")
    assert all((backup / name).exists() for name in ("robots/a.yaml", "label-studio.json", "picks/round-1"))
    files = [path for path in backup.rglob("*") if path.is_file() and path.suffix != ".lock"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}

    cloud.enqueue_frames(1, "c", seed=40)
    cloud.submit_label(frames[4], boxes=[], author="a rare name")
    assert run_copy(cloud.fleet, backup).new_files == 1
    for frame in (frames[0], frames[4]):
        cloud.http.delete(f"frames/{frame}").raise_for_status()
    assert run_copy(cloud.fleet, backup).new_files == 0
    assert (read_contents(Fleet(backup)), list(backup.glob("picks/*/*/*"))) == (
        read_contents(cloud.fleet),
        [],
    )
    assert not any(b"a rare name" in path.read_bytes() for path in backup.glob("fleet.db*"))


@pytest.mark.on_backends_too
def test_copy_of_running_cloud_is_consistent(cloud, frames, backup):
    acknowledged, done = [], threading.Event()

    def label_frames():
        for index in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            (frame,) = cloud.enqueue_frames(1, f"r{index}", seed=100 + index) or [frames[4]]
            acknowledged.append(cloud.submit_label(frame, boxes=[CRATE | {"x_min": index / 100}]))

    (worker := threading.Thread(target=label_frames)).start()
    try:
        for _ in range(3):
            count = len(acknowledged)
            wait_until(lambda count=count: len(acknowledged) > count)
            before = set(acknowledged)
            run_copy(cloud.fleet, backup)
            with (fleet := Fleet(backup)).store.read() as session:
                states = dict(session.execute(select(FrameRow.id, FrameRow.state)).all())
                labels = dict(session.execute(select(LabelRow.id, LabelRow.frame)).all())
            assert before <= labels.keys()
            assert set(labels.values()) == {frame for frame, state in states.items() if state == "labeled"}
            assert states.keys() == list_stored_frames(fleet)
    finally:
        done.set()
        worker.join()


def test_frame_deleted_during_snapshot_is_omitted(cloud, frames, backup, monkeypatch):
    late_ids, read = [], cloud.fleet.files.read

    def delete_and_read(name):
        if late_ids and name == get_frame_key(late_ids[0]):
            deletion.delete_frame(cloud.fleet, late_ids[0])
        return read(name)

    monkeypatch.setattr(cloud.fleet.store, "truncate_wal", lambda: None)  # it would wait for this copy
    monkeypatch.setattr(cloud.fleet.files, "read", delete_and_read)
    run_copy(cloud.fleet, backup, lambda: late_ids or late_ids.extend(cloud.enqueue_frames(1, "c", seed=40)))
    assert (read_contents(Fleet(backup)), list_stored_frames(Fleet(backup))) == (
        read_contents(cloud.fleet),
        set(frames),
    )


def test_copy_interrupted_at_any_write_resumes_and_preserves_previous_copy(
    cloud, frames, backup, monkeypatch
):
    def interrupt_at(count):
        writes = itertools.count()

        def wrap_write(write):
            def write_or_interrupt(*arguments):
                if next(writes) == count:
                    raise KeyboardInterrupt
                return write(*arguments)

            return write_or_interrupt

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            for owner, name in WRITE_FUNCTIONS:
                patch.setattr(owner, name, wrap_write(getattr(owner, name)))
            return run_copy(cloud.fleet, backup)

    first = read_contents(cloud.fleet)
    for count in itertools.count():
        shutil.rmtree(backup, ignore_errors=True)
        if interrupt_at(count):
            break
        with contextlib.suppress(InputError):
            assert read_contents(Fleet(backup)) == first  # it is complete, or it does not open
        run_copy(cloud.fleet, backup)
        assert read_contents(Fleet(backup)) == first
    assert count > 12
    cloud.submit_label(frames[4], boxes=[])
    assert interrupt_at(0) is None
    assert read_contents(Fleet(backup)) == first


def test_killed_copy_resumes(cloud, frames, backup):
    process = start_child([FAL, "copy", str(backup), "--workdir", str(cloud.fleet.directory)])
    wait_until((backup / "fleet.id").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    write_durably(backup / "frames/00/.draft.part", b"half")
    run_copy(cloud.fleet, backup)
    assert read_contents(Fleet(backup)) == read_contents(cloud.fleet)


def test_corruption_is_detected_on_both_sides(cloud, frames, backup, monkeypatch):
    source_paths, backup_paths = (
        [directory / get_frame_key(frame) for frame in frames]
        for directory in (cloud.fleet.directory, backup)
    )
    with monkeypatch.context() as patch, pytest.raises(InputError, match="does not read back"):
        patch.setattr(LocalBlobStore, "write", lambda _, name, data: write_durably(backup / name, data[::-1]))
        run_copy(cloud.fleet, backup)
    original = source_paths[0].read_bytes()
    source_paths[0].write_bytes(original[::-1])
    with pytest.raises(InputError, match=rf"all but 1 files.*{frames[0]}"):
        run_copy(cloud.fleet, backup)
    assert read_contents(Fleet(backup))[0] == read_contents(cloud.fleet)[0]
    source_paths[0].write_bytes(original)
    backup_paths[1].unlink()
    backup_paths[2].write_bytes(backup_paths[2].read_bytes()[::-1])
    assert [run_copy(cloud.fleet, backup, verify=verify).new_files for verify in (False, True)] == [2, 1]
    assert read_contents(Fleet(backup)) == read_contents(cloud.fleet)
    source_paths[3].write_bytes(b"rot")
    run_copy(cloud.fleet, backup, verify=True)
    assert compute_frame_id(backup_paths[3].read_bytes()) == frames[3]


def test_row_mismatch_fails_copy(cloud, frames, backup, monkeypatch):
    insert_rows = (backend := type(cloud.fleet.store.database)).insert_rows

    def drop_first_label(self, connection, table, rows):
        insert_rows(self, connection, table, rows[1:] if table.name == "labels" else rows)

    monkeypatch.setattr(backend, "insert_rows", drop_first_label)
    with pytest.raises(InputError, match="did not keep the table labels"):
        run_copy(cloud.fleet, backup)
    with pytest.raises(InputError, match="run it again"):
        Fleet(backup)


def test_copy_never_overwrites_newer_or_foreign_data(cloud, frames, backup, tmp_path):
    fleet, older = cloud.fleet, tmp_path / "older"
    run_copy(fleet, older)
    cloud.submit_label(frames[4], boxes=[])
    run_copy(fleet, backup)
    other = Fleet.create(tmp_path / "other", ["a", "b"], "small-cnn", task="classification")
    write_durably(tmp_path / "notes/todo.txt", b"")
    write_durably(tmp_path / "tuned/fal.yaml", b"rounds: {budget: 1}")
    before = read_contents(fleet), read_contents(other), read_contents(Fleet(backup))
    for source, target, message in [
        (fleet, other.directory, "not a copy of this one"),
        (other, backup, "not a copy of this one"),
        (Fleet(backup), fleet.directory, "not a copy of this one"),
        (Fleet(older), backup, "labels that this fleet lacks"),
        (fleet, fleet.directory, "must not overlap"),
        (fleet, fleet.directory / "backup", "must not overlap"),
        (fleet, tmp_path / "notes", "not empty"),
        (fleet, tmp_path / "tuned", "only `storage:`"),
    ]:
        with pytest.raises(InputError, match=message):
            run_copy(source, target)
    with Fleet(backup).acquire_lock("cloud"), pytest.raises(InputError, match="another cloud"):
        run_copy(fleet, backup)
    assert (read_contents(fleet), read_contents(other), read_contents(Fleet(backup))) == before
    with Fleet(backup).store.write() as session:
        frame_labels.skip_frame(session, frames[3])
    with pytest.raises(InputError, match="has been in use"):
        run_copy(fleet, backup)


def test_robots_accept_fleet_restored_from_older_backup(cloud, backup, tmp_path):
    robot = cloud.add_robot("a", range(4))
    manager = ModelManager(tmp_path / "models", robot.config.cloud.public_key)
    run_copy(cloud.fleet, backup)
    cloud.http.post(f"models/{add_model(cloud.fleet)}/promote").raise_for_status()
    cloud.http.post("deletions", json={"robot": "a", "until": 5}).raise_for_status()
    cloud.run_round(2)
    response, counters = robot.sync(), robot.client.wait_for_changes(protocol.ChangeCounters())
    manager.install_release(response.release, robot.client.download_model)
    robot.state.erased = response.erasures[0].id

    run_copy(Fleet(backup), tmp_path / "restored")
    restored = LocalCloud(tmp_path / "restored")
    try:
        restored.http.post("deletions", json={"robot": "a", "until": 6}).raise_for_status()
        restored.run_round(1)
        client = CloudClient(
            robot.config.cloud.model_copy(update={"url": restored.fleet.config.server.address})
        )
        response = client.send_sync(robot.state)
        assert manager.install_release(response.release, client.download_model)
        assert (manager.deployed.release.model, response.erasures[-1].until) == (1, 6)
        assert client.wait_for_changes(counters).request > counters.request
        with restored.fleet.store.read() as session:
            assert registry.find_previous_model_id(session) is None
    finally:
        restored.server.stop()


def test_password_on_command_line_is_rejected(fleet_directory, backup):
    url = f"postgresql://fal:{PASSWORD}@127.0.0.1:1/fleet"
    for arguments in ([backup, "--database", url], [url]):
        assert "hush" not in run_expecting_error("copy", *arguments, "--workdir", fleet_directory)
    assert not backup.exists()
