"""The model that is deployed on a robot. Only a newer release that its cloud signed replaces it."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgpack
import numpy as np

from fal_core.fleet.protocol import Release
from fal_core.fleet.signing import is_signed_by
from fal_core.utils.files import write_durably
from fal_models.inference.scorer import Scorer
from fal_models.model import Model, load_inference_model
from fal_robot import memory
from fal_robot.cameras.activity import CameraActivity

HASH_CHUNK_BYTES = 1 << 20
TEST_FRAME_SHAPE = (48, 64, 3)  # for the test inference, if no camera has sent a frame
INSTALL_ADVICE = (
    "Run `deploy/install robot ROS_DIRECTORY` or install deploy/requirements/robot.txt, and restart the robot"
)

log = logging.getLogger(__name__)


class ReleaseError(Exception):
    """A release is unsigned, outdated or corrupt, or its model fails to load."""


@dataclass(frozen=True)
class DeployedModel:
    """A loaded model, with its release and its scorer."""

    release: Release
    model: Model
    scorer: Scorer


class ModelManager:
    """Verifies and loads releases, and stores the current one in `directory`."""

    def __init__(self, directory: Path, cloud_public_key: str) -> None:
        self.deployed: DeployedModel | None = None  # replaced atomically, so readers need no lock
        self.camera_activity = CameraActivity()
        self.restore_problem = ""  # why the stored release did not load
        self._directory = directory
        self._cloud_public_key = cloud_public_key
        self._release_counter = 0
        self._load_failure: tuple[Release, str] | None = None

    def restore_release(self) -> None:
        """Deploy the last release from disk, so that perception runs without a connection."""
        release_path = self._directory / "release"
        if self.deployed or not release_path.exists():
            return
        try:
            release = Release(**msgpack.unpackb(release_path.read_bytes()))
            self._check_signature(release)
            self._release_counter = release.counter
            self.deployed = self._load_release(release, self._find_weights_path(release))
        except (OSError, TypeError, ValueError, ReleaseError) as error:
            self.restore_problem = f"The saved model is unusable: {error}"
            log.error("%s", self.restore_problem)

    def install_release(self, release: Release, download: Callable[[Release, Path], None]) -> bool:
        """Deploy `release` after a warm-up, and return False if it was already deployed.

        `download` completes the model file at a path, which may hold the start of an interrupted download.
        The previous model stays deployed until then, and also if this raises `ReleaseError`.
        """
        if self.deployed and release == self.deployed.release:
            return False
        self._check_signature(release)
        if release.counter < self._release_counter:
            raise ReleaseError(
                f"release {release.counter} is older than this robot's release {self._release_counter}"
            )
        if self._load_failure and self._load_failure[0] == release:
            raise ReleaseError(self._load_failure[1])
        previous = self.deployed
        if previous and (previous.release.model, previous.release.digest) == (release.model, release.digest):
            deployed = dataclasses.replace(previous, release=release)  # the release changes only other robots
        else:
            deployed = self._fetch_release(release, download)
        # This also syncs the directory, and thus the model file's new name.
        write_durably(self._directory / "release", msgpack.packb(dataclasses.asdict(release)))
        self.deployed, self._release_counter = deployed, release.counter
        for file in set(self._directory.glob("*.safetensors")) - {self._find_weights_path(release)}:
            file.unlink()
        log.info("Model %d is deployed.", release.model)
        return True

    def _check_signature(self, release: Release) -> None:
        if not is_signed_by(release, self._cloud_public_key):
            raise ReleaseError(f"model {release.model} is not signed by this robot's cloud")

    def _fetch_release(self, release: Release, download: Callable[[Release, Path], None]) -> DeployedModel:
        self._directory.mkdir(parents=True, exist_ok=True)
        partial_path = self._directory / f"{release.digest}.download"
        for file in set(self._directory.glob("*.download")) - {partial_path}:
            file.unlink()
        partial_path.touch(mode=0o600)
        download(release, partial_path)
        try:
            deployed = self._load_release(release, partial_path)
        except ReleaseError:
            partial_path.unlink()
            raise
        with partial_path.open("rb") as model_file:
            os.fsync(model_file.fileno())
        partial_path.replace(self._get_weights_path(release))
        return deployed

    def _load_release(self, release: Release, path: Path) -> DeployedModel:
        if _compute_file_digest(path) != release.digest:
            raise ReleaseError(f"the file of model {release.model} is truncated or altered")
        try:
            with memory.map_large_allocations():
                model = _load_and_warm_up(path, set(self.camera_activity.frame_shapes.values()))
        except Exception as error:  # such as out of memory or a newer format; a new download would not help
            advice = f". {INSTALL_ADVICE}" if isinstance(error, ModuleNotFoundError) else ""
            self._load_failure = (release, f"model {release.model} does not run here: {error}{advice}")
            raise ReleaseError(self._load_failure[1]) from error
        return DeployedModel(release, model, Scorer(model, release.model))

    def _get_weights_path(self, release: Release) -> Path:
        # The cloud can replace a model's file, and the old one must last until `release` is on disk.
        return self._directory / f"{release.model}-{release.digest[:16]}.safetensors"

    def _find_weights_path(self, release: Release) -> Path:
        """Return the path of the stored file, which an earlier fal named after the model id alone."""
        path = self._get_weights_path(release)
        return path if path.exists() else self._directory / f"{release.model}.safetensors"


def _load_and_warm_up(path: Path, frame_shapes: set[tuple[int, ...]]) -> Model:
    """The first inference on a shape compiles the model for it, which would otherwise pause that camera."""
    if not frame_shapes:  # a temporary copy, since a model keeps the memory of each shape that it has run
        load_inference_model(path).predict(np.zeros(TEST_FRAME_SHAPE, np.uint8))
    model = load_inference_model(path)
    memory.release_free_memory()  # the serialized graph, before compiling reaches the peak
    for shape in frame_shapes:
        model.predict(np.zeros(shape, np.uint8))
    log.info("The loaded model runs on %s.", model.runtime_name)  # this creates the runtime if none exists
    return model


def _compute_file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(HASH_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
