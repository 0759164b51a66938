"""Writes the config files of a simulated fleet, and builds its process plan."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from fal_bringup.plan import Plan, plan_simulated_fleet
from fal_bringup.simulation import gazebo, isolation
from fal_cloud.coordination import robots
from fal_cloud.fleet import Fleet
from fal_cloud.models import acquisition
from fal_cloud.models.graphs import GraphUpdater
from fal_cloud.training.notices import find_duration_notice, find_short_run_notice
from fal_core.config.files import override_config, read_config, write_config
from fal_core.config.schema import FleetConfig, RobotConfig, ServerConfig, StorageConfig
from fal_core.errors import InputError
from fal_core.utils.files import acquire_lock, write_durably
from fal_sim.scenarios import Scenario


@contextlib.contextmanager
def prepare_simulation(
    fleet: Fleet,
    scenario: Scenario,
    cameras: dict[str, list[str]],
    schedule: dict[str, float],
    as_json: bool,
    gui: bool = False,
) -> Iterator[Plan]:
    """Yield the plan that runs `scenario` on `fleet`. It is valid until the context exits.

    `cameras` maps the name of each simulated robot to its camera topics. `schedule` overrides keys of
    the config's `training` section.
    """
    directory = fleet.directory / "simulation"
    config_path, scenario_path = directory / "cloud.yaml", directory / "scenario.json"
    robots_directory = directory / "robots"
    with acquire_lock(fleet.directory, "simulation"), isolation.isolate_graph() as environment:
        with fleet.acquire_lock("cloud"):
            acquisition.apply_config(fleet)
            GraphUpdater(fleet).update_released_models()  # before any robot starts to download
            write_config(config_path, _build_simulation_config(fleet.config, schedule))
            write_durably(scenario_path, scenario.model_dump_json().encode())
            fleet = Fleet(fleet.directory, config_path)
            _mark_robots_offline(fleet, robots_directory)
            robot_config_paths = [
                _write_robot_config(fleet, robots_directory, name, topics) for name, topics in cameras.items()
            ]
        print(
            f"The fleet is in {fleet.directory}, on ROS_DOMAIN_ID {environment['ROS_DOMAIN_ID']}.",
            file=sys.stderr,
        )
        training = fleet.config.training
        if notice := find_short_run_notice(training) or find_duration_notice(training, scenario.rounds):
            print(notice, file=sys.stderr)
        is_gazebo = scenario.world == "gazebo"
        processes = plan_simulated_fleet(
            fleet.directory,
            config_path,
            robot_config_paths,
            scenario_path,
            use_sim_time=is_gazebo,
            as_json=as_json,
        )
        if is_gazebo:
            processes += gazebo.plan_processes(directory / "world", len(cameras), seed=0, gui=gui)
        yield Plan(processes, environment, fleet.directory / "logs")
        _mark_robots_offline(fleet, robots_directory)


def _build_simulation_config(config: FleetConfig, schedule: dict[str, float]) -> FleetConfig:
    return override_config(
        config,
        "the simulation's config",
        server=ServerConfig(port=isolation.find_free_port()).model_dump(),
        storage=StorageConfig().model_dump(),  # storage URLs and their passwords stay in fal.yaml
        rounds={"automatic": False, "turn_timeout": 60.0},  # all robots share this machine's CPU
        training={"automatic": False, **schedule},
        gate={"promote": "automatic"},
        robot={
            "camera_options": {},  # the replay node has already applied them
            "daily_megabytes": None,
            "sync_interval": 4.0,
            "take_turns": True,
            "autostart": True,
        },
    )


def _write_robot_config(fleet: Fleet, robots_directory: Path, name: str, cameras: list[str]) -> Path:
    """Register robot `name` unless an earlier simulation did, and point it at this run's cloud."""
    path = robots_directory / f"{name}.yaml"
    with fleet.store.read() as session:
        is_registered = name in robots.get_active_names(session)
    if not is_registered:
        robots.register_robot(fleet, name, path)
    elif not path.exists():
        raise InputError(
            f"the fleet has a real robot named {name}; rename the source, or use another --workdir"
        )
    connection = {"url": fleet.config.server.address}
    settings = fleet.config.robot.model_dump() | {"cameras": cameras}
    config = override_config(read_config(RobotConfig, path), str(path), cloud=connection, robot=settings)
    write_config(path, config)
    return path


def _mark_robots_offline(fleet: Fleet, robots_directory: Path) -> None:
    """Prevent later rounds from selecting frames of simulated robots that are no longer running."""
    with fleet.store.write() as session:
        for path in robots_directory.glob("*.yaml"):
            robots.mark_robot_offline(session, path.stem)
