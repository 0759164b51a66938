"""Checks that config/, deploy/ and the package manifests are consistent with the code."""

import ast
import json
import re
import shutil
from importlib import metadata
from xml.etree import ElementTree

import pytest

from fal_cloud.fleet import Fleet
from fal_core.config.files import read_config, read_yaml
from fal_core.config.schema import FleetConfig, RobotConfig
from fal_ros import fleet as topics
from support.cloud import configure_fleet
from support.commands import run_expecting_error, run_fal
from support.paths import ROOT
from support.requirements import parse_requirements, read_requirements

CLOUD_ONLY = {"alembic", "fastapi", "sqlalchemy", "uvicorn"}


def test_requirement_files_pin_all_non_ros_dependencies():
    block = re.search(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    dependencies = parse_requirements(re.findall(r'^ *"(.*)",$', block, re.M))
    robot = read_requirements("cpu-robot.txt") | read_requirements("robot.txt")
    cloud, versions = read_requirements("cloud.txt"), read_requirements("versions.txt")
    pins = {name: next(iter(pin.specifier)).version for name, pin in versions.items()}
    for name in (name for name in dependencies if not name.startswith("ros-")):
        assert name in robot | cloud, f"add {name} to a file in deploy/requirements, and run ./update"
        if name not in ("torch", "torchvision"):
            assert pins[name] in dependencies[name].specifier, name
    assert robot["torch"].specifier.contains("2.5.0a0+872d972e41.nv24.08")
    assert robot["torch"].specifier.contains(metadata.version("torch"))
    assert pins["numpy"].startswith("1.")
    assert not [name for name in robot | cloud | versions if name.startswith("ros-")]
    assert not CLOUD_ONLY & robot.keys()


@pytest.mark.parametrize("profile", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.stem)
def test_profile_applies_as_documented(profile, fleet_directory, tmp_path):
    if "--profile" in profile.read_text():
        assert (
            run_fal("robots", "add", "a", "--profile", profile, "--workdir", fleet_directory).returncode == 0
        )
        applied = read_config(RobotConfig, fleet_directory / "robots/a.yaml").model_dump()
    else:
        (new_directory := tmp_path / "new").mkdir()
        shutil.copy(profile, new_directory / "fal.yaml")
        applied = Fleet.create(new_directory, ["a"], "random").config.model_dump()
    for section, values in read_yaml(profile).items():
        assert values.items() <= applied[section].items()


def test_camera_and_profile_override_one_robot_only(fleet_directory):
    configure_fleet(fleet_directory, robot={"min_score": 0.5, "max_rate": 1})
    options = ["--workdir", fleet_directory, "--profile", ROOT / "config/jetson.yaml"]
    assert "a ROS topic name" in run_expecting_error(
        "robots", "add", "a", *options, "--camera", "/front camera"
    )
    assert "has only `robot:`" in run_expecting_error(
        "robots", "add", "a", *options[:3], ROOT / "config/server.yaml"
    )
    assert run_fal("robots", "add", "a", *options, "--camera", "front", "--camera", "/rear").returncode == 0
    settings = read_config(RobotConfig, fleet_directory / "robots/a.yaml").robot
    assert (settings.cameras, settings.min_score, settings.max_rate) == (["front", "/rear"], 0.5, 15)
    assert read_config(FleetConfig, fleet_directory / "fal.yaml").robot.max_rate == 1


def test_zenoh_bridges_allow_only_fleet_topics():
    def read_allow_list(side):
        text = re.sub(r"^ *//.*", "", (ROOT / f"deploy/zenoh/{side}.json5").read_text(), flags=re.M)
        return json.loads(text)["plugins"]["ros2dds"]["allow"]

    cloud_topics, robot_topics = (
        [topics.ROUNDS.name, topics.ACCEPTED_ACTIONS.name],
        [topics.PROPOSED_ACTIONS.name],
    )
    assert read_allow_list("cloud") == {"publishers": cloud_topics, "subscribers": robot_topics}
    assert read_allow_list("robot") == {"publishers": robot_topics, "subscribers": cloud_topics}


@pytest.mark.parametrize("package", sorted(path.parent.name for path in ROOT.glob("src/*/setup.py")))
def test_manifest_declares_imported_fal_packages(package):
    imported = set()
    for path in (ROOT / "src" / package / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
            elif isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
    manifest = ElementTree.parse(ROOT / "src" / package / "package.xml").getroot()
    declared = {element.text for element in manifest if element.tag in ("depend", "exec_depend")}
    assert {name for name in imported if name.startswith("fal_")} - {package} <= declared
