"""The entry point of the `fal` command."""

import argparse
import sys
from typing import NoReturn

from fal_bringup.cli.commands.data import classes, compare, dataset, inspect, labels, pick, predict, train
from fal_bringup.cli.commands.fleet import (
    certificate,
    cloud,
    copy,
    doctor,
    init,
    link,
    models,
    robot,
    robots,
    status,
)
from fal_bringup.cli.commands.simulation import demo, record, replay
from fal_core.errors import InputError, run_and_exit
from fal_core.utils.processes import split_ros_args

SUBCOMMANDS = [
    demo,
    init,
    inspect,
    pick,
    predict,
    dataset,
    labels,
    classes,
    train,
    record,
    replay,
    compare,
    certificate,
    cloud,
    link,
    robot,
    doctor,
    status,
    robots,
    models,
    copy,
]


class _Parser(argparse.ArgumentParser):
    """Raises InputError on a usage error, which then prints one line instead of the usage text."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fal", description="Fleet active learning for ROS 2.")
    subparsers = parser.add_subparsers(metavar="SUBCOMMAND", required=True)
    for subcommand in SUBCOMMANDS:
        name = subcommand.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=subcommand.__doc__, description=subcommand.__doc__)
        subparser.set_defaults(run=subcommand.run)
        subcommand.add_arguments(subparser)
    return parser


def run_subcommand(arguments: list[str]) -> int | None:
    """Run `fal` with `arguments`, and return its exit status or None for 0. Bad input raises InputError."""
    parser = build_parser()
    own_arguments, ros_args = split_ros_args(arguments)
    args = parser.parse_args(own_arguments)
    if ros_args and "ros_args" not in args:
        parser.error("only `fal cloud`, `robot` and `doctor` take --ros-args")
    args.ros_args = ros_args
    try:
        return args.run(args)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error}. On stock ROS, source it first; a robot's install has only `fal robot` and"
            " `fal doctor`, and deploy/requirements/cloud.txt adds the other subcommands"
        ) from None


def main() -> None:
    run_and_exit(lambda: run_subcommand(sys.argv[1:]))


if __name__ == "__main__":
    main()
