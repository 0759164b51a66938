import os

if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1:
    # Set before NumPy and torch load. Each worker's thread pools would otherwise take every core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from fal_cloud.fleet import Fleet
from fal_models.model import create_model, load_model
from fal_sim import scene
from support import backends, shared
from support.cloud import LocalCloud
from support.frames import make_examples

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def assets():
    if not os.environ.get("FAL_TEST_ASSETS"):
        pytest.skip("FAL_TEST_ASSETS is not set")
    return Path(os.environ["FAL_TEST_ASSETS"]).absolute()


@pytest.fixture(scope="session")
def scene_model(tmp_path_factory):
    """A detector that finds most objects of the synthetic scene. It is trained once a run."""

    def train_model(directory):
        model = create_model(scene.CLASSES, scene.WIDTH, "random").train(
            make_examples(0, 60), 250, 0, lambda *_: None
        )
        (directory / "model").write_bytes(model.to_bytes())

    directory = shared.build_once(tmp_path_factory, "scene_model", train_model)
    return load_model((directory / "model").read_bytes())


@pytest.fixture(scope="session")
def _blank_fleet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blank") / "fleet"
    Fleet.create(directory, scene.CLASSES, "random", scene.WIDTH).store.close()
    return directory


def pytest_generate_tests(metafunc):
    get_marker = metafunc.definition.get_closest_marker
    if (
        get_marker("on_backends_too")
        and not get_marker("embedded_only")
        and "storage" in metafunc.fixturenames
    ):
        variants = ["embedded", pytest.param("backends", marks=pytest.mark.backends)]
        metafunc.parametrize("storage", variants, indirect=True)


def _create_backend_fixture(backend_class):
    @pytest.fixture(scope="session")
    def fixture():
        # The path must be short, since Ray creates Unix sockets in it.
        with tempfile.TemporaryDirectory(prefix="fal") as directory:
            yield (backend := backend_class(Path(directory)))
            backend.stop()

    return fixture


postgres, seaweed, ray = map(_create_backend_fixture, (backends.Postgres, backends.SeaweedFS, backends.Ray))


@pytest.fixture
def new_urls(postgres, seaweed):
    return lambda: {"database": postgres.create_url(), "files": seaweed.create_url()}


@pytest.fixture
def storage(request):
    """The `storage` section of the config."""
    return request.getfixturevalue("new_urls")() if getattr(request, "param", "") == "backends" else {}


@pytest.fixture
def fleet_directory(_blank_fleet, storage, tmp_path):
    """The directory of a new fleet."""
    if not storage:
        return Path(shutil.copytree(_blank_fleet, tmp_path / "fleet"))
    Fleet.create(
        backends.write_storage_config(tmp_path / "fleet", **storage), scene.CLASSES, "random", scene.WIDTH
    ).store.close()
    return tmp_path / "fleet"


@pytest.fixture
def start_cloud(fleet_directory):
    clouds = []

    def start(**sections):
        clouds.append(LocalCloud(fleet_directory, **sections))
        return clouds[-1]

    yield start
    for cloud in clouds:
        cloud.server.stop()
        cloud.fleet.store.close()


@pytest.fixture
def cloud(start_cloud):
    return start_cloud()
