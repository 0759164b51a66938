"""Create a fleet directory with its config, database, keys and initial model."""

from argparse import ArgumentParser, Namespace

from fal_bringup.cli.fleet_setup import add_new_fleet_options, create_fleet
from fal_bringup.cli.options import add_workdir_option
from fal_core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_new_fleet_options(parser)
    add_workdir_option(parser)


def run(args: Namespace) -> None:
    from fal_cloud.fleet import CONFIG_FILE_NAME
    from fal_core.task import RANDOM_SOURCE

    if args.classes is None and args.model in (None, RANDOM_SOURCE):
        raise InputError("name the classes with --classes, or give a --model FILE that has them")
    fleet = create_fleet(args)
    print(f"Its config is {fleet.directory / CONFIG_FILE_NAME}.")
    print("Next: `fal pick BAG --budget N`, or `fal robots add NAME` and `fal cloud`.")
