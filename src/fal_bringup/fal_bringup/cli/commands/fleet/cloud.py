"""Run a fleet's cloud until Ctrl-C."""

from argparse import ArgumentParser, Namespace

from fal_bringup.cli.options import add_workdir_option


def add_arguments(parser: ArgumentParser) -> None:
    add_workdir_option(parser)
    parser.set_defaults(ros_args=[])


def run(args: Namespace) -> int:
    from fal_cloud import main

    return main.run_cloud(args.workdir, None, args.ros_args)
