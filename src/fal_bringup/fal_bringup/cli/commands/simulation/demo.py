"""Run a simulated fleet, and print a table of its rounds."""

import itertools
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager
from pathlib import Path

from fal_bringup.cli.fleet_setup import print_new_fleet
from fal_bringup.cli.options import (
    add_json_option,
    add_schedule_options,
    add_simulation_options,
    parse_schedule_options,
)
from fal_bringup.plan import Plan
from fal_bringup.supervisor import run_plan
from fal_core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--robots", type=int, default=3, metavar="N", help="number of robots (%(default)s)")
    parser.add_argument("--rounds", type=int, default=4, metavar="R", help="number of rounds (%(default)s)")
    parser.add_argument("--budget", type=int, default=15, metavar="N", help="labels per round (%(default)s)")
    parser.add_argument(
        "--world", choices=["builtin", "gazebo"], default="builtin", help="simulation backend (%(default)s)"
    )
    parser.add_argument("--gui", action="store_true", help="open Gazebo's window")
    add_simulation_options(parser)
    add_schedule_options(parser, "runs are short, as with --steps 150")
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="directory for the new fleet (fal-demo)")
    add_json_option(parser)


def run(args: Namespace) -> int:
    with prepare_plan(args) as plan:
        return run_plan(plan)


def prepare_plan(args: Namespace) -> AbstractContextManager[Plan]:
    """Create the fleet and return its process plan. gazebo_fleet.launch.py also calls this."""
    from fal_bringup.simulation import gazebo
    from fal_bringup.simulation.preparation import prepare_simulation
    from fal_cloud.fleet import Fleet
    from fal_core.config.files import validate_config
    from fal_core.config.schema import FIXED_MIN_STEPS
    from fal_core.task import RANDOM_SOURCE
    from fal_sim import scene
    from fal_sim.gazebo import world as gazebo_world
    from fal_sim.names import CLASSES, RAW_CAMERA_TOPIC, make_robot_names
    from fal_sim.scenarios import Scenario

    scenario = validate_config(Scenario, vars(args), "options")
    schedule = parse_schedule_options(args)
    if args.world == "gazebo":
        gazebo.check_requirements(args.robots, args.gui)
    elif args.gui:
        raise InputError("--gui opens Gazebo's window, so it requires --world gazebo")
    image_size = (gazebo_world if args.world == "gazebo" else scene).WIDTH
    fleet = Fleet.create(args.workdir or _find_unused_directory(), CLASSES, RANDOM_SOURCE, image_size)
    print_new_fleet(fleet)
    cameras = {name: [RAW_CAMERA_TOPIC] for name in make_robot_names(args.robots)}
    if not fleet.config.training.has_fixed_length:
        schedule.setdefault("min_steps", FIXED_MIN_STEPS)
    return prepare_simulation(fleet, scenario, cameras, schedule, args.json, args.gui)


def _find_unused_directory() -> Path:
    paths = (Path("fal-demo" if number == 1 else f"fal-demo-{number}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())
