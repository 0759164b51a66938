"""The coverage that is inferred for labels which release bc85908 stored.

That release wrote the archive. Its fleet began with the classes c0 to c79, and then:

1. added a dataset of c0, c2 and c7, and one of c10 and c11, both as `data.yaml`;
2. picked frames, labeled two in the app, and exported the rest;
3. added `pallet`, trained a model, and labeled two frames;
4. added `forklift`, and labeled two frames;
5. imported one label, with a box of c1, from the export.

The archive has no secrets, its weights are zero, and its image paths are shortened. Never change it.
"""

import json
import shutil

import pytest
from sqlalchemy import MetaData

from fal_cloud.fleet import Fleet
from fal_cloud.store import Store
from fal_core.fleet import signing
from support.backends import write_storage_config
from support.commands import run_fal_json
from support.paths import ROOT
from support.queues import get_coverages
from support.stores import open_old_store

EXPECTED = {
    **{name: {0, 2, 7} for name in ("three-train-0", "three-train-1", "three-train-2", "three-val-0")},
    "two-train-0": {10, 11},
    "two-train-1": {10, 11},
    "app, first": set(range(80)),
    "app, before the addition": set(range(80)),
    "app, after training": set(range(81)),
    "app, with the first added class": set(range(81)),
    "app, with the second added class": None,
    "app, last": None,
    "export": {1, 5},
}


@pytest.fixture
def frame_ids(tmp_path):
    shutil.unpack_archive(ROOT / "test/fixtures/labels-bc85908.tar.xz", tmp_path)
    return json.loads((tmp_path / "frames.json").read_text())


def get_named_coverages(fleet_directory, frame_ids):
    return dict(zip(frame_ids, get_coverages(Fleet(fleet_directory), frame_ids.values()), strict=True))


def test_inferred_coverage_is_stored_once_and_copied(frame_ids, tmp_path):
    (secrets := tmp_path / "fleet/secrets").mkdir()
    (secrets / "cloud.key").write_text(signing.generate_signing_key())
    (secrets / "operator.token").write_text("0123456789abcdef")
    run_fal_json("copy", tmp_path / "backup", "--workdir", tmp_path / "fleet")
    for directory in (tmp_path / "fleet", tmp_path / "backup"):
        shutil.rmtree(directory / "models")
        assert get_named_coverages(directory, frame_ids) == EXPECTED


def test_only_labels_prove_classes_without_model_files(frame_ids, tmp_path):
    shutil.rmtree(tmp_path / "fleet/models")
    coverages = get_named_coverages(tmp_path / "fleet", frame_ids)
    assert coverages["app, first"] == coverages["app, after training"] == set(range(12))
    assert coverages["app, last"] is None


@pytest.mark.backends
def test_postgres_infers_same_coverage(frame_ids, tmp_path, postgres):
    directory, url = tmp_path / "fleet", postgres.create_url()
    with open_old_store(directory / "fleet.db", "0005") as source, open_old_store(url, "0005") as target:
        (schema := MetaData()).reflect(source, only=lambda name, _: name != "alembic_version")
        for table in schema.sorted_tables:
            for row in source.execute(table.select()).mappings():
                target.execute(table.insert(), dict(row))
    (directory / "fleet.db").unlink()
    (directory / "fleet.id").write_text(Store(url).find_owner().id)
    write_storage_config(directory, database=url)
    assert get_named_coverages(directory, frame_ids) == EXPECTED
    assert run_fal_json("classes", "list", "--workdir", directory)["classes"][80]["train"] == 4
