"""Record robots in the Gazebo warehouse as a labeled dataset, for `fal replay` and `fal compare`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a new directory for the dataset")
    parser.add_argument("--robots", type=int, default=3, metavar="N", help="number of robots (%(default)s)")
    parser.add_argument(
        "--frames", type=int, default=600, metavar="N", help="frames per robot, at 5 Hz (%(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="object layout seed (%(default)s)")
    parser.add_argument("--gui", action="store_true", help="open Gazebo's window")


def run(args: Namespace) -> int:
    from fal_bringup.simulation.recording import record_warehouse
    from fal_sim.gazebo.world import WIDTH

    path = args.directory
    exit_status = record_warehouse(path, args.robots, args.frames, args.seed, args.gui)
    if exit_status == 0:
        arguments = f"{path} --image-size {WIDTH}"
        print(f"Wrote {path}. Next: `fal replay {arguments}` or `fal compare {arguments}`.", file=sys.stderr)
    return exit_status
