"""The foreground process of `fal record`, which records the Gazebo warehouse."""

import argparse
import signal
import sys
from pathlib import Path

from fal_bringup.cli.progress import show_progress
from fal_core.errors import run_and_exit
from fal_sim.errors import SimulationError
from fal_sim.gazebo.recorder import VALIDATION_FRAME_COUNT, record_dataset


def run_recorder(output_directory: Path, robot_count: int, frame_count: int) -> int:
    """Record `frame_count` frames per robot with a progress bar, and return the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the terminal is restored
    try:
        with show_progress("Recording frames", VALIDATION_FRAME_COUNT + robot_count * frame_count) as advance:
            record_dataset(output_directory, robot_count, frame_count, advance)
    except SimulationError as error:
        print(f"fal: {error}", file=sys.stderr)
        return 1
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="output directory of the dataset")
    parser.add_argument("--robots", type=int, required=True, help="number of robots in the world")
    parser.add_argument("--frames", type=int, required=True, help="frames per robot")
    args = parser.parse_args()
    run_and_exit(lambda: run_recorder(args.directory, args.robots, args.frames))


if __name__ == "__main__":
    main()
