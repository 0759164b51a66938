"""Show a fleet's rounds, robots and model. The cloud need not be running."""

from argparse import ArgumentParser, Namespace

from fal_bringup.cli.options import add_json_option, add_workdir_option


def add_arguments(parser: ArgumentParser) -> None:
    add_workdir_option(parser)
    add_json_option(parser)


def run(args: Namespace) -> None:
    from fal_bringup.cli.reports.fleet import print_status
    from fal_cloud.fleet import Fleet
    from fal_cloud.monitoring.status import get_fleet_status

    print_status(get_fleet_status(Fleet(args.workdir)), args.json)
