import dataclasses
import threading

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, func, select, text

from fal_cloud.fleet import DATABASE_FILE_NAME, Fleet
from fal_cloud.store import Store
from fal_cloud.store.class_ranges import format_class_ranges, parse_class_ranges
from fal_cloud.store.migrations.versions.identity import NONPORTABLE_COLUMNS
from fal_cloud.store.schema import Base, FrameRow, LabelRow, ModelRow, TrafficRow
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import deserialize_label
from fal_core.config.acquisition import AcquisitionConfig
from fal_core.errors import InputError
from fal_core.utils.processes import map_in_threads
from support.cloud import CRATE
from support.commands import run_expecting_error
from support.stores import open_old_store

RENAMED_COLUMNS = {"boxes": "content"}


@pytest.fixture
def location(storage, tmp_path):
    return storage.get("database") or tmp_path / "50% a?.db"


@pytest.mark.on_backends_too
def test_migrations_match_schema(location):
    with Store(location).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


@pytest.mark.backends
def test_postgres_columns_are_64_bit_and_sort_bytewise(postgres):
    with Store(postgres.create_url()).read() as session:
        assert session.execute(text(NONPORTABLE_COLUMNS)).all() == []


@pytest.mark.on_backends_too
def test_newer_or_foreign_database_is_rejected(location):
    with (store := Store(location)).write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="upgrade fal"):
        Store(location)
    with store.write() as session:
        session.execute(text("DROP TABLE alembic_version"))
    with pytest.raises(InputError, match="another program's tables"):
        Store(location)


@pytest.mark.on_backends_too
def test_writers_are_serialized_and_reader_sees_snapshot(location):
    stores = [Store(location), Store(location)]

    def append_row(index):
        with stores[index % 2].write() as session:
            row_count = session.scalar(select(func.count()).select_from(TrafficRow))
            session.add(TrafficRow(round=row_count, uplink_bytes=1 << 40))

    with stores[0].read() as reader:
        assert reader.scalars(select(TrafficRow)).all() == []
        list(map_in_threads(append_row, range(100)))
        assert reader.scalars(select(TrafficRow)).all() == []
    with stores[0].read() as reader:
        assert repr(reader.scalar(select(func.sum(TrafficRow.uplink_bytes)))) == str(100 << 40)


@pytest.mark.on_backends_too
def test_nul_characters_and_64_bit_counts_are_stored(cloud):
    (frame,) = cloud.enqueue_frames(1)
    robot = cloud.add_robot("B")
    robot.state.problem, robot.state.erased, robot.state.frames_seen = "a\0\N{ROBOT FACE}", 1 << 40, 1 << 40
    robot.sync()
    cloud.submit_label(frame, boxes=[], author="\0")
    assert cloud.http.get("frames/%00").status_code == 404
    status = cloud.http.get("status").json()
    assert [robot["name"] for robot in status["robots"]] == ["B", "a"]
    assert (status["robots"][0]["problem"], status["seen"]) == ("a\ufffd\N{ROBOT FACE}", (1 << 40) + 1)


def test_wal_truncation_waits_for_reader_without_blocking_writers(tmp_path):
    store = Store(tmp_path / "fleet.db")
    with store.read() as reader:
        reader.scalars(select(TrafficRow)).all()
        (truncation := threading.Thread(target=store.truncate_wal)).start()
        for index in range(20):
            with store.write() as session:
                session.add(TrafficRow(round=index, uplink_bytes=0))
        assert truncation.is_alive()
    truncation.join()
    assert (tmp_path / "fleet.db-wal").stat().st_size == 0


def test_writers_of_one_process_queue_before_connecting(tmp_path):
    store = Store(tmp_path / "fleet.db")

    def count_open_connections(index):
        with store.write() as session:
            session.add(TrafficRow(round=index, uplink_bytes=0))
            session.flush()
            return store.engine.pool.checkedout()

    assert set(map_in_threads(count_open_connections, range(100), 8)) == {1}


def test_corrupt_database_is_rejected(tmp_path):
    (tmp_path / "bad.db").write_text("garbage" * 100)
    with pytest.raises(InputError, match="not a database"):
        Store(tmp_path / "bad.db")


def test_role_lock_waits_only_on_request(fleet_directory):
    holder, waiter, acquired = Fleet(fleet_directory), Fleet(fleet_directory), threading.Event()

    def wait_for_lock():
        with waiter.acquire_lock("training", wait=True):
            acquired.set()

    with holder.acquire_lock("training"):
        with pytest.raises(InputError, match="another training"), waiter.acquire_lock("training"):
            pass
        (thread := threading.Thread(target=wait_for_lock, daemon=True)).start()
        assert not acquired.wait(0.2)
    assert acquired.wait(30)
    thread.join()


@pytest.mark.on_backends_too
def test_schema_0001_keeps_labels(storage, tmp_path):
    with open_old_store(location := storage.get("database") or tmp_path / "old.db", "0001") as connection:
        frame = "'f', NULL, NULL, '', 1, 0, 9, 9, 9, 'train', 'labeled', 0, 0, NULL, NULL, NULL, NULL"
        connection.execute(text(f"INSERT INTO frames VALUES ({frame})"))
        connection.execute(text("INSERT INTO labels VALUES (1, 'f', '[[1, 2, 3, 4, 0]]', 'a', 0)"))
        connection.execute(
            text("INSERT INTO models VALUES (1, 0, 'd', 1, 'e', 0, 'initial', '', NULL, NULL)")
        )
    with Store(location).read() as session:
        assert deserialize_label(session.get_one(LabelRow, 1).content) == [Box(1, 2, 3, 4, 0)]
        model = session.get_one(ModelRow, 1)
        assert (model.task, model.recipe) == ("detection", dataclasses.asdict(AcquisitionConfig()))


@pytest.mark.on_backends_too
def test_schema_0005_models_are_flagged_once(storage, tmp_path):
    location = storage.get("database") or tmp_path / "old.db"
    with open_old_store(location, "0005") as connection:
        columns = "id, created_at, digest, size, embedder, labels, verdict, reason, recipe"
        values = """1, 0, 'd', 1, 'e', 0, 'initial', '', '{"score": "margin"}'"""
        connection.execute(text(f"INSERT INTO models ({columns}) VALUES ({values})"))
    with Store(location).write() as session:
        model = session.get_one(ModelRow, 1)
        assert (model.embedder, model.embedder_outdated, model.recipe) == ("e", True, {"score": "margin"})
        model.embedder_outdated = False
    with Store(location).read() as session:
        assert not session.get_one(ModelRow, 1).embedder_outdated


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_migrated_fleet_serves_every_route(start_cloud, fleet_directory, revision):
    cloud = start_cloud()
    labeled, dated, _ = cloud.enqueue_frames(3)
    cloud.submit_label(labeled, boxes=[CRATE])
    cloud.update_row(FrameRow, dated, stamp_ns=1_700_000_000 * 10**9)
    with (
        open_old_store(fleet_directory / "old.db", revision) as old,
        cloud.fleet.store.engine.connect() as new,
    ):
        (schema := MetaData()).reflect(old)
        for table in (table for name, table in schema.tables.items() if name != "alembic_version"):
            for row in new.execute(Base.metadata.tables[table.name].select()).mappings():
                old.execute(
                    table.insert(), {c.name: row.get(RENAMED_COLUMNS.get(c.name, c.name)) for c in table.c}
                )
    cloud.server.stop()
    cloud.fleet.store.close()
    (fleet_directory / "old.db").replace(fleet_directory / DATABASE_FILE_NAME)

    cloud = start_cloud()
    for path in ("status", "summary", "robots", "rounds", "models", "models/1", "map"):
        cloud.http.get(path).raise_for_status()
    assert cloud.get_training_set() == {labeled: [Box(1, 2, 30, 40, 0)]}
    assert [frame["id"] for frame in cloud.http.get("frames?until=1700000001").json()["frames"]] == [dated]
    assert cloud.http.post("queue/next").json()["id"] == dated
    assert cloud.http.post("deletions", json={"robot": "a"}).json() == {"deleted": 3}


def test_command_reports_database_failure_in_one_line(fleet_directory):
    with Store(fleet_directory / DATABASE_FILE_NAME).write() as session:
        session.execute(text("DROP TABLE robots"))
    assert (
        run_expecting_error("robots", "list", "--workdir", fleet_directory)
        == "fal: the database failed: no such table: robots"
    )


def test_class_ranges_round_trip():
    subsets = [frozenset(bit for bit in range(6) if mask >> bit & 1) for mask in range(64)]
    for class_ids in (None, *subsets):
        assert parse_class_ranges(format_class_ranges(class_ids)) == class_ids


def test_consecutive_class_ids_are_stored_as_one_range():
    assert format_class_ranges(frozenset([*range(1000), 1999])) == "0-999,1999-1999"
