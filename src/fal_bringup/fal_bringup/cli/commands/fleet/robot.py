"""Run one robot until Ctrl-C."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="config file from `fal robots add`")
    parser.add_argument(
        "--workdir",
        type=Path,
        metavar="DIR",
        help="state directory for the cache and model (NAME.state, beside FILE)",
    )
    parser.set_defaults(ros_args=[])


def run(args: Namespace) -> int:
    from fal_robot import main

    return main.run(args.file, args.workdir, args.ros_args)
