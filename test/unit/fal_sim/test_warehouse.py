"""Tests of the Gazebo warehouse's layout and route follower that run without Gazebo."""

import json
import math
from collections import Counter, deque
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from fal_bringup.simulation import gazebo
from fal_sim.gazebo import layout, props, world
from fal_sim.gazebo.steering import RouteFollower
from fal_sim.names import CLASSES


def get_sectors(route):
    return set(np.degrees(np.arctan2(route[:, 1], route[:, 0])) // 5 % 72)


@pytest.mark.parametrize("robot_count", [1, 2, 3, 7, layout.MAX_ROBOTS])
def test_routes_are_closed_overlap_and_cover_aisle(robot_count):
    routes = [layout.build_route(index, robot_count) for index in range(robot_count)]
    for route, next_route in zip(routes, routes[1:] + routes[:1], strict=True):
        assert np.hypot(*(route - np.roll(route, 1, axis=0)).T).max() < 1.01 * layout.ROUTE_STEP
        assert get_sectors(route) & get_sectors(next_route)
    assert len(set.union(*map(get_sectors, routes))) == 360 // 5


@pytest.mark.parametrize("robot_count", [1, 3, layout.MAX_ROBOTS])
@pytest.mark.parametrize("latency_steps", [0, 5])
def test_follower_stays_in_aisle_and_stops_despite_latency(robot_count, latency_steps):
    route = layout.build_route(robot_count - 1, robot_count)
    follower, pose, step_seconds = RouteFollower(route, seed=robot_count), layout.get_start_pose(route), 0.1
    commands, trajectory = deque([(0, 0)] * latency_steps), []
    for step in range(2000):
        commands.append(follower.compute_command(pose, step * step_seconds))
        speed, turn_rate = commands.popleft()
        x, y = (
            pose.x + step_seconds * speed * math.cos(pose.yaw),
            pose.y + step_seconds * speed * math.sin(pose.yaw),
        )
        pose = layout.Pose(x, y, pose.yaw + step_seconds * turn_rate)
        trajectory.append((x, y))
    trajectory = np.array(trajectory)
    assert abs(np.hypot(*trajectory.T) - layout.AISLE_RADIUS).max() < layout.AISLE_WIDTH / 2
    assert np.linalg.norm(route[:, None] - trajectory, axis=2).min(axis=1).max() < 1.0
    assert 0.05 < (np.diff(trajectory, axis=0) == 0).all(axis=1).mean() < 0.4


@pytest.mark.parametrize("seed", range(20))
def test_hall_has_few_people_and_clear_aisle(seed):
    hall = props.sample_props(seed)
    counts = Counter(CLASSES[prop.class_id] for prop in hall)
    assert counts.keys() == set(CLASSES)
    assert 2 <= counts["person"] < 0.1 * len(hall)
    assert (
        min(abs(math.hypot(*prop.pose[:2]) - layout.AISLE_RADIUS) for prop in hall)
        > layout.AISLE_WIDTH / 2 + 0.5
    )


def test_world_is_self_contained_with_distinct_held_out_objects(tmp_path):
    world.write_world(tmp_path, robot_count=2, seed=0)
    sdf = ElementTree.parse(tmp_path / world.SDF_FILE_NAME)
    assert sdf.find(".//uri") is None
    assert {texture.text for texture in sdf.iter("albedo_map")} == {f.name for f in tmp_path.glob("*.png")}

    def get_object_sizes(hall):
        labeled = (model for model in sdf.iter("model") if model.find("plugin/label") is not None)
        shapes = (model.find(".//geometry/*") for model in labeled if model.get("name").startswith(hall))
        return {shape[0].text for shape in shapes}

    assert len(get_object_sizes("hall")) > 50 < len(get_object_sizes("held_out"))
    assert get_object_sizes("hall").isdisjoint(get_object_sizes("held_out"))


def test_installed_ros_gz_bridge_receives_topic_config(tmp_path, monkeypatch):
    (index := tmp_path / "share/ament_index/resource_index/packages").mkdir(parents=True)
    (index / "ros_gz_bridge").touch()
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    commands = {
        process.name: process.command
        for process in gazebo.plan_processes(tmp_path / "a: b", 2, seed=0, gui=False)
    }
    program, *options, parameter = commands["gazebo-bridge"]
    assert (program, options) == (f"{tmp_path}/lib/ros_gz_bridge/parameter_bridge", ["--ros-args", "-p"])
    topics = json.loads(Path(json.loads(parameter.removeprefix("config_file:="))).read_text())
    assert {topic["ros_topic_name"] for topic in topics} == {"/clock"} | {
        f"/robot{number}/{name}" for number in (1, 2) for name in ("camera/image_raw", "pose", "cmd_vel")
    }
