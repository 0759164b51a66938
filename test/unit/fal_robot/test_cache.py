import os

import apsw
import pytest

from fal_core.config.schema import RobotSettings
from fal_core.errors import InputError
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.collection.cache_file import EncodedFrame
from support.frames import make_noise_frame, make_scoring


def execute_sql(path, statement):
    db = apsw.Connection(str(path))
    db.execute(statement)
    db.close()


def fill_cache(path, seeds, **settings):
    cache = FrameCache(path, RobotSettings(**settings))
    for seed in seeds:
        cache.add_frame(
            ScoredFrame(
                make_noise_frame(seed, (240, 320)), make_scoring(seed, count=1 + seed % 3), "/front", seed
            )
        )
    return cache


def test_entries_survive_restart(tmp_path):
    before = fill_cache(tmp_path / "cache.db", [1, 2, 3, 3, 3])
    frame = make_noise_frame(2, (240, 320))
    before.set_pinned_ids([frame.id])
    before.close()
    after = fill_cache(tmp_path / "cache.db", [])
    assert set(after.get_sketch("e1")) == set(before.get_sketch("e1"))
    assert (len(after), after.frames_seen, after.get_pinned_ids()) == (3, 5, {frame.id})
    assert after.read_frame(frame.id) == EncodedFrame("/front", 2, frame.jpeg)


def test_inserted_frames_survive_unclean_shutdown(tmp_path):
    running = fill_cache(tmp_path / "cache.db", range(5))
    assert set(fill_cache(tmp_path / "cache.db", []).get_sketch("e1")) == set(running.get_sketch("e1"))


def test_file_size_follows_cache_bounds(tmp_path):
    path = tmp_path / "cache.db"
    fill_cache(path, range(120), cache_megabytes=2).close()
    assert 1.5e6 < path.stat().st_size < 2.3e6
    fill_cache(path, [], cache_frames=3).close()
    assert path.stat().st_size < 0.4e6


def test_rescoring_replaces_vectors_only_for_new_embedder(tmp_path):
    cache = fill_cache(tmp_path / "cache.db", [3])
    (frame,) = cache.get_stale_ids(2)
    cache.rescore_frame(frame, lambda _: make_scoring(8, 0.1, model=2))
    assert [(entry.vectors, entry.uncertainty) for entry in cache.get_sketch("e1")] == [
        (make_scoring(3).vectors, 0.1)
    ]
    cache.rescore_frame(frame, lambda _: make_scoring(8, model=3, embedder="e2"))
    assert (cache.get_sketch("e1"), cache.get_sketch("e2")[0].vectors, cache.get_stale_ids(3)) == (
        [],
        make_scoring(8).vectors,
        [],
    )


def test_corrupt_frame_is_dropped_and_corrupt_file_is_renamed(tmp_path):
    path = tmp_path / "cache.db"
    cache = fill_cache(path, [1])
    execute_sql(path, "UPDATE pixels SET jpeg = x'00'")
    assert (cache.read_frame(cache.get_stale_ids(0)[0]), len(cache)) == (None, 0)
    cache.close()
    path.write_bytes(b"garbage" * 1000)
    assert len(fill_cache(path, [1, 2])) == 2
    assert (tmp_path / "cache.damaged").read_bytes() == b"garbage" * 1000


def test_newer_format_is_rejected(tmp_path):
    execute_sql(tmp_path / "cache.db", "PRAGMA user_version = 99")
    with pytest.raises(InputError, match="upgrade fal"):
        fill_cache(tmp_path / "cache.db", [])


def test_purge_erases_removed_frame_from_all_files(tmp_path):
    (tmp_path / "cache.damaged").write_bytes((frame := make_noise_frame(2, (240, 320))).jpeg)
    cache = fill_cache(tmp_path / "cache.db", range(5))
    cache.remove_frames([frame.id])
    cache.purge_deleted_data()
    remaining_bytes = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(
        frame.jpeg[start : start + 32] in remaining_bytes for start in range(1000, frame.size - 32, 500)
    )


def test_invalid_value_and_closed_file_are_not_treated_as_corruption(tmp_path):
    cache = fill_cache(tmp_path / "cache.db", range(3))
    with pytest.raises(OverflowError):
        cache.add_frame(ScoredFrame(make_noise_frame(9), make_scoring(9), "/front", 1 << 70))
    cache.close()
    for operation in (cache.read_frame, lambda frame: cache.remove_frames([frame])):
        with pytest.raises(apsw.ConnectionClosedError):
            operation(cache.get_stale_ids(0)[0])
    assert not (tmp_path / "cache.damaged").exists()
    assert len(fill_cache(tmp_path / "cache.db", [])) == 3


def test_full_disk_is_not_treated_as_corruption(tmp_path):
    cache = fill_cache(tmp_path / "cache.db", range(3))
    scored_frame = ScoredFrame(make_noise_frame(9, (240, 320)), make_scoring(9), "/front", 9)
    cache._file._db.pragma("max_page_count", 1)  # SQLite raises it to the current size
    with pytest.raises(apsw.FullError):
        cache.add_frame(scored_frame)
    assert (len(cache), (tmp_path / "cache.damaged").exists()) == (3, False)
    cache._file._db.pragma("max_page_count", 10**6)
    cache.add_frame(scored_frame)
    assert len(fill_cache(tmp_path / "cache.db", [])) == 4


def test_path_may_contain_uri_characters_and_invalid_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"50%25 #1?\xff.db")
    fill_cache(path, [1]).close()
    assert (list(tmp_path.iterdir()), len(fill_cache(path, []))) == ([path], 1)


def test_unopenable_path_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot open the cache"):
        fill_cache(tmp_path / "missing/cache.db", [])
