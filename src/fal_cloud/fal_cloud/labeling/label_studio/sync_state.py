"""The persistent state of the Label Studio sync. It contains no token and no label."""

import hashlib
import json
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from fal_core.annotations.labels import Label, serialize_label
from fal_core.config.files import validate_config
from fal_core.utils.files import write_durably
from fal_data.formats.files import read_json

STATE_FILE_NAME = "label-studio.json"
SKIPPED = "skipped"


class FrameSyncState(BaseModel):
    """The sync state of a frame that has a task in Label Studio."""

    tasks: dict[int, datetime | None] = {}  # `updated_at` when last read, by task id; None if unread
    pulled: str = ""  # the fingerprint of the last imported annotation or skip
    prelabel: str | None = None  # the digest of the pre-label in Label Studio

    @property
    def is_unread(self) -> bool:
        return None in self.tasks.values()

    @property
    def was_labeled(self) -> bool:
        return bool(self.pulled) and not self.pulled.startswith(SKIPPED)


class SyncState(BaseModel):
    """The server, the project id, and the state of each synced frame by id."""

    url: str
    project: int
    newest: datetime | None = None  # the latest `updated_at` seen, by Label Studio's clock
    class_count: int | None = None  # the classes that the project has offered since the last complete pull
    frames: dict[str, FrameSyncState] = {}

    def save(self, fleet_directory: Path) -> None:
        """Durably write the state file in `fleet_directory`."""
        write_durably(fleet_directory / STATE_FILE_NAME, self.model_dump_json(exclude_defaults=True).encode())


def hash_label(label: Label | None) -> str:
    """Return a digest of `label`, without its scores, in 16 hexadecimal digits."""
    serialized = json.dumps(None if label is None else serialize_label(label))
    return hashlib.sha256(serialized.encode()).hexdigest()[:16]


def load_state(fleet_directory: Path) -> SyncState | None:
    """Return the fleet's sync state, or None if it has never synced."""
    file = fleet_directory / STATE_FILE_NAME
    return validate_config(SyncState, read_json(file), str(file)) if file.exists() else None
