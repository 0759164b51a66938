"""Runs the Gazebo warehouse and records it as a dataset."""

import tempfile
from pathlib import Path

from fal_bringup.plan import Plan, plan_recorder
from fal_bringup.simulation import gazebo, isolation
from fal_bringup.supervisor import run_plan
from fal_core.errors import InputError

MAX_FRAMES = 100_000


def record_warehouse(
    output_directory: Path, robot_count: int, frame_count: int, seed: int = 0, gui: bool = False
) -> int:
    """Record `frame_count` frames per robot as a YOLO dataset, and return the exit status of the run.

    `output_directory` must be new or empty. Call this from the main thread, as `run_plan` requires.
    """
    if not 1 <= frame_count <= MAX_FRAMES:
        raise InputError(f"--frames must be from 1 to {MAX_FRAMES}, not {frame_count}")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    destination = output_directory.resolve()
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise InputError(f"{output_directory} already exists; specify a new directory")
    gazebo.check_requirements(robot_count, gui)
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Staged beside the destination and then renamed, so that a failed run leaves no partial dataset.
    with (
        tempfile.TemporaryDirectory(dir=destination.parent, prefix=".recording-") as staging_name,
        isolation.isolate_graph() as environment,
    ):
        staging = Path(staging_name)
        processes = [
            plan_recorder(staging / "data", robot_count, frame_count),
            *gazebo.plan_processes(staging / "world", robot_count, seed, gui),
        ]
        if exit_status := run_plan(Plan(processes, environment, staging / "logs")):
            return exit_status
        destination.mkdir(exist_ok=True)
        for entry in sorted((staging / "data").iterdir(), key=Path.is_file):
            entry.rename(destination / entry.name)
    return 0
