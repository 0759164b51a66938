"""Databases with the schema of an earlier version."""

import contextlib
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine

from fal_cloud.store import MIGRATIONS_DIRECTORY
from fal_cloud.store.postgres import PostgreSQL


@contextlib.contextmanager
def open_old_store(location, revision):
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
    with (
        create_engine(f"sqlite:///{location}")
        if isinstance(location, Path)
        else PostgreSQL(location, 1).engine
    ).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
        yield connection
