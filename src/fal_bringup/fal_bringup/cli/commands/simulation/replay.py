"""Play bags, videos, directories or datasets through live robots. A dataset's labels label the queue."""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager
from pathlib import Path

from fal_bringup.cli import options
from fal_bringup.cli.fleet_setup import add_new_fleet_options, create_fleet, find_fleet
from fal_bringup.plan import Plan
from fal_bringup.supervisor import run_plan


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="SOURCE", help="each becomes a robot")
    parser.add_argument("--rounds", type=int, default=4, metavar="R", help="number of rounds (%(default)s)")
    parser.add_argument("--budget", type=int, metavar="N", help="labels per round (config: rounds.budget)")
    parser.add_argument("--robots", type=int, metavar="N", help="split the datasets' images among N robots")
    parser.add_argument(
        "--rate", type=float, metavar="X", help="follow the recording's timestamps, at X times real time"
    )
    options.add_simulation_options(parser)
    options.add_schedule_options(parser)
    options.add_source_options(parser)
    add_new_fleet_options(parser)
    options.add_workdir_option(parser)
    options.add_json_option(parser)


def run(args: Namespace) -> int:
    with prepare_plan(args) as plan:
        return run_plan(plan)


def prepare_plan(args: Namespace) -> AbstractContextManager[Plan]:
    """Open or create the fleet and return its process plan. replay.launch.py also calls this."""
    from fal_bringup.simulation.preparation import prepare_simulation
    from fal_core.config.files import validate_config
    from fal_core.task import choose_task
    from fal_data.formats import is_dataset
    from fal_sim.playback import load_playback
    from fal_sim.scenarios import Scenario

    fleet = find_fleet(args)
    fields = {name: value for name, value in vars(args).items() if name in Scenario.model_fields}
    fields["sources"] = [source.absolute() for source in args.sources]
    fields["source_options"] = options.parse_source_options(args, fleet.config.robot if fleet else None)
    scenario = validate_config(Scenario, fields, "options")
    schedule = options.parse_schedule_options(args)
    if fleet:
        playback = load_playback(scenario, fleet.classes, fleet.label_kind)
    else:
        # Image directories are sources too, so only masks are detected, and class directories never are.
        has_masks = is_dataset(args.sources[0], "mask")
        task, label_kind = choose_task(args.task, args.model, "mask" if has_masks else None)
        playback = load_playback(scenario, options.split_commas(args.classes), label_kind)
        fleet = create_fleet(args, playback.classes, task)
    return prepare_simulation(fleet, scenario, playback.cameras, schedule, args.json)
