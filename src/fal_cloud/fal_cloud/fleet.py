"""A fleet directory: its config, database, frames, models and secrets."""

import contextlib
import dataclasses
import hashlib
import secrets
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from fal_cloud.labeling.classes import validate_class_names
from fal_cloud.labeling.coverage_migration import fill_missing_coverage
from fal_cloud.models.descriptions import infer_known_classes
from fal_cloud.store import Store
from fal_cloud.store.blobs import FLEET_ID_FILE_NAME, BlobStore, StoredFile, get_frame_key, get_model_key
from fal_cloud.store.blobs.local import LocalBlobStore
from fal_cloud.store.blobs.s3 import S3BlobStore
from fal_cloud.store.queries import fleet as fleet_queries
from fal_cloud.store.queries.classes import list_class_names
from fal_cloud.store.schema import ClassRow, FleetRow, ModelRow, ReleaseRow
from fal_core.annotations.labels import LabelKind
from fal_core.config.addresses import has_password
from fal_core.config.files import read_config, write_config
from fal_core.config.schema import FleetConfig, StorageConfig, StrategyConfig
from fal_core.errors import InputError
from fal_core.fleet import signing
from fal_core.strategies import Strategy, resolve_strategy
from fal_core.task import RANDOM_SOURCE
from fal_core.utils.files import acquire_lock, get_lock_path, to_storable_path, write_durably
from fal_models.families.names import get_architecture_name

if TYPE_CHECKING:
    from fal_models.model import Model

CONFIG_FILE_NAME = "fal.yaml"
DATABASE_FILE_NAME = "fleet.db"
CLOUD_KEY_PATH = "secrets/cloud.key"
OPERATOR_TOKEN_PATH = "secrets/operator.token"
MODEL_CACHE_DIRECTORY = "model-cache"
TRAINING_DIRECTORY = "training-state"
LOCK_POLL_SECONDS = 1.0


def is_fleet(directory: Path) -> bool:
    """Return whether `directory` holds a fleet's database file or id file."""
    return (directory / DATABASE_FILE_NAME).is_file() or (directory / FLEET_ID_FILE_NAME).is_file()


def read_fleet_config(directory: Path) -> FleetConfig:
    """Read the `fal.yaml` in `directory`. One that holds a password must be readable by its owner only."""
    config = read_config(FleetConfig, path := directory / CONFIG_FILE_NAME)
    if any(map(has_password, config.storage.model_dump().values())) and path.stat().st_mode & 0o077:
        raise InputError(f"{path} holds a password, and others can read it; run `chmod 600` on it")
    return config


def open_blob_store(directory: Path, storage: StorageConfig, fleet_id: str) -> BlobStore:
    """Return the bucket that `storage.files` names, or else the blob store inside `directory`."""
    if storage.files:
        return S3BlobStore(storage.files, fleet_id, directory / MODEL_CACHE_DIRECTORY)
    return LocalBlobStore(directory)


@contextlib.contextmanager
def acquire_role_lock(directory: Path, store: Store, role: str, wait: bool = False) -> Iterator[None]:
    """Hold the exclusive lock on `role` among all directories and machines that share the database.

    If another process holds it, block when `wait` is True, and otherwise raise `InputError`.
    """
    with FileLock(get_lock_path(directory, role)) if wait else acquire_lock(directory, role):
        while not store.database.try_lock(role):
            if not wait:
                raise InputError(f"another {role} is already running on {store.database.name}")
            time.sleep(LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            store.database.release_lock(role)


class Fleet:
    """The open fleet in `directory`. `config_file` replaces its `fal.yaml`, except for `storage`."""

    def __init__(self, directory: Path, config_file: Path | None = None) -> None:
        if not is_fleet(directory):
            raise InputError(
                f"{directory} is not a fleet directory; run `fal init`, or name one with --workdir"
            )
        self.directory = directory
        self.config = _load_config(directory, config_file)
        self.store, self.id = _open_store(directory, self.config.storage)
        self.files = open_blob_store(directory, self.config.storage, self.id)
        fill_missing_coverage(self)

    @classmethod
    def create(
        cls,
        directory: Path,
        classes: list[str] | None,
        weights: str | Path | None = None,
        image_size: int | None = None,
        task: str = "detection",
        strategy: str | None = None,
        check_model: Callable[["Model"], None] = lambda model: None,
    ) -> "Fleet":
        """Create a fleet and its first model. An interrupted call can be repeated.

        `classes` may be None if `weights` names them. A `fal.yaml` already in `directory` is kept.
        `check_model` receives the first model before anything is written, and may raise to reject it.
        """
        from fal_models.model import create_model, validate_acquisition

        if is_fleet(directory):
            raise InputError(f"{directory} already holds a fleet; name another directory with --workdir")
        if classes is not None:
            validate_class_names(classes)
        config_path = directory / CONFIG_FILE_NAME
        config = FleetConfig(strategy=StrategyConfig(name=strategy or "default"))
        if config_path.exists():
            config = read_fleet_config(directory)
            if strategy not in (None, config.strategy.name):
                raise InputError(
                    f"{config_path} names another strategy ({config.strategy.name}); change it there"
                )
        acquisition = resolve_strategy(config.strategy, task).recipe
        validate_acquisition(acquisition, task)  # before any weights are downloaded
        model = create_model(classes, image_size, weights, task).with_acquisition(acquisition)
        validate_class_names(model.classes, model.label_kind)
        check_model(model)
        data, provenance = model.to_bytes(), _describe_weights(model, weights)
        row = _create_model_row(
            model, data, labels=0, verdict="initial", reason=provenance, provenance=provenance
        )

        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not config_path.exists():
            write_config(config_path, config, comment_out_defaults=True)
        fleet_id = _create_secrets(directory)
        # The file that `is_fleet` checks is written last, so that an interrupted call leaves no fleet.
        draft_path = directory / f"{DATABASE_FILE_NAME}.draft"
        draft_path.unlink(missing_ok=True)
        if not config.storage.database:
            draft_path.touch(mode=0o600)
        with contextlib.closing(Store(config.storage.database or draft_path)) as store:
            files = open_blob_store(directory, config.storage, fleet_id)
            _initialize_store(store, files, fleet_id, model.classes, row, data)
        if config.storage.database:
            write_durably(directory / FLEET_ID_FILE_NAME, fleet_id.encode())
        else:
            draft_path.replace(directory / DATABASE_FILE_NAME)
        return cls(directory)

    @cached_property
    def key(self) -> str:
        """The cloud's private signing key."""
        return (self.directory / CLOUD_KEY_PATH).read_text().strip()

    @cached_property
    def operator_token(self) -> str:
        """The secret that authorizes operators on the HTTP API."""
        path = self.directory / OPERATOR_TOKEN_PATH
        token = path.read_text().strip()
        if len(token) < 16:
            raise InputError(f"{path} must hold a secret of 16 characters or more")
        return token

    @property
    def classes(self) -> list[str]:
        """The current class names, in order of class id."""
        with self.store.read() as session:
            return list_class_names(session)

    @cached_property
    def strategy(self) -> Strategy:
        """The config's strategy, with the defaults of the fleet's task."""
        return resolve_strategy(self.config.strategy, self.task)

    @cached_property
    def task(self) -> str:
        with self.store.read() as session:
            return fleet_queries.get_task(session)

    @cached_property
    def label_kind(self) -> LabelKind:
        with self.store.read() as session:
            return fleet_queries.get_label_kind(session)

    def acquire_lock(self, role: str, wait: bool = False) -> contextlib.AbstractContextManager[None]:
        """Hold this fleet's exclusive lock on `role`. See `acquire_role_lock`."""
        return acquire_role_lock(self.directory, self.store, role, wait)

    def get_frame_file(self, frame_id: str) -> StoredFile:
        """Return a reference to the frame's JPEG, without reading it."""
        return StoredFile(self.files, get_frame_key(frame_id))

    def get_model_path(self, row: ModelRow) -> Path:
        """Return a local path to the model's file, downloading it first if it is in a bucket."""
        return self.files.get_local_path(get_model_key(row.digest))

    def get_training_state_path(self, digest: str) -> Path:
        """Return the file for the resumable state of the training run whose inputs have `digest`."""
        return self.directory / TRAINING_DIRECTORY / f"{digest}.state"

    def remove_training_states(self) -> None:
        """Remove the state of every unfinished training run, and any partial file of one."""
        for path in self.directory.glob(f"{TRAINING_DIRECTORY}/*"):
            path.unlink(missing_ok=True)

    def save_model(self, model: "Model", **columns: Any) -> ModelRow:
        """Write the model's file, and return an unsaved row, which needs `labels`, `verdict` and `reason`.

        `columns` add to or replace the values that follow from `model`.
        """
        row = _create_model_row(model, data := model.to_bytes(), **columns)
        self.files.write(get_model_key(row.digest), data)
        return row

    def load_model(self, row: ModelRow) -> "Model":
        """Load a model with the classes that it was trained on."""
        from fal_models.model import load_model

        return load_model(self.get_model_path(row).read_bytes())

    def load_with_classes(self, row: ModelRow, classes: list[str]) -> "Model":
        """Load a model with its head resized to `classes`, which may have grown or been renamed."""
        return self.load_model(row).with_classes(classes)


def _load_config(directory: Path, config_file: Path | None) -> FleetConfig:
    if config_file is None:
        return read_fleet_config(directory)
    config, fleet_config_path = read_config(FleetConfig, config_file), directory / CONFIG_FILE_NAME
    storage = read_fleet_config(directory).storage if fleet_config_path.exists() else StorageConfig()
    if config.storage not in (storage, StorageConfig()):
        raise InputError(f"{config_file} sets storage, which only {fleet_config_path} can")
    return config.model_copy(update={"storage": storage})


def _open_store(directory: Path, storage: StorageConfig) -> tuple[Store, str]:
    """Return the store and the fleet id. Edited URLs would split or mix up fleets, and are rejected."""
    advice = f"correct storage in {directory / CONFIG_FILE_NAME}, and move a fleet only with `fal copy`"
    database_path = directory / DATABASE_FILE_NAME
    if bool(storage.database) == database_path.is_file():
        raise InputError(
            f"this fleet is in {DATABASE_FILE_NAME if storage.database else 'PostgreSQL'}; {advice}"
        )
    store = Store(storage.database or database_path)
    if (owner := store.find_owner()) is None:
        raise InputError(f"{store.database.name} holds no fleet; if `fal copy` was interrupted, run it again")
    if storage.database and owner.id != (directory / FLEET_ID_FILE_NAME).read_text():
        raise InputError(f"{store.database.name} holds another fleet; {advice}")
    if owner.has_bucket != bool(storage.files):
        raise InputError(
            f"this fleet's files are in {'S3' if owner.has_bucket else 'its directory'}; {advice}"
        )
    return store, owner.id


def _create_secrets(directory: Path) -> str:
    """Write the secrets that are missing, and return the fleet id.

    The id is derived from the signing key, so that a repeated call recognizes its own database and bucket.
    """
    generated = {
        CLOUD_KEY_PATH: signing.generate_signing_key(),
        OPERATOR_TOKEN_PATH: secrets.token_urlsafe(24),
    }
    for name, secret in generated.items():
        if not (directory / name).exists():
            write_durably(directory / name, secret.encode())
    return signing.derive_public_key((directory / CLOUD_KEY_PATH).read_text().strip())[:32]


def _initialize_store(
    store: Store, files: BlobStore, fleet_id: str, classes: list[str], row: ModelRow, data: bytes
) -> None:
    with store.write(mark_used=False) as session:
        if (owner := fleet_queries.find_owner(session)) is not None:
            if owner.id == fleet_id:
                return
            raise InputError(f"{store.database.name} holds another fleet; specify an empty database")
        files.assign_owner(fleet_id)
        session.add(FleetRow(id=fleet_id, has_bucket=isinstance(files, S3BlobStore)))
        session.add_all(ClassRow(id=index, name=name) for index, name in enumerate(classes))
        files.write(get_model_key(row.digest), data)
        session.add(row)
        session.flush()
        session.add(ReleaseRow(model=row.id, created_at=time.time()))


def _describe_weights(model: "Model", weights: str | Path | None) -> str:
    if weights in (None, RANDOM_SOURCE):
        return f"from {'pretrained' if model.checkpoint.pretrained else 'random'} weights"
    return f"from {to_storable_path(Path(Path(str(weights)).name))}"


def _create_model_row(model: "Model", data: bytes, **columns: Any) -> ModelRow:
    """Return an unsaved row for `model`, whose file has the content `data`."""
    checkpoint = model.checkpoint
    defaults = {
        "known_classes": infer_known_classes(checkpoint),
        "notes": checkpoint.architecture.get("import", {}).get("notes", []),
    }
    return ModelRow(
        created_at=time.time(),
        digest=hashlib.sha256(data).hexdigest(),
        size=len(data),
        embedder=model.embedder,
        task=model.task,
        label_kind=model.label_kind,
        recipe=dataclasses.asdict(model.acquisition),
        architecture=get_architecture_name(model.task, checkpoint.architecture),
        image_size=checkpoint.image_size,
        **defaults | columns,
    )
