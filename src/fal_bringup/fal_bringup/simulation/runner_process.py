"""The foreground process of a simulated fleet, which runs its rounds and prints the result."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import httpx
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from fal_bringup.cli.reports.fleet import print_status
from fal_cloud.fleet import Fleet
from fal_cloud.monitoring.status import get_fleet_status
from fal_core.config.files import read_config
from fal_core.errors import run_and_exit
from fal_ros.process import open_ros_context, parse_with_ros_args
from fal_sim.backend import SimulationBackend
from fal_sim.errors import SimulationError
from fal_sim.gazebo.backend import GazeboBackend
from fal_sim.oracle_labeler import OracleLabeler
from fal_sim.playback import load_playback
from fal_sim.replay_node import ReplayNode
from fal_sim.runner import SimulationRunner
from fal_sim.scenarios import Scenario


def run_simulation(fleet: Fleet, scenario: Scenario, as_json: bool, ros_args: Sequence[str]) -> int:
    """Run `scenario` against the fleet's cloud and robot processes, and return the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the terminal is restored
    labeler = OracleLabeler(fleet.config.server.address, fleet.operator_token)
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    try:
        with open_ros_context(ros_args):
            backend = _create_backend(fleet, scenario)
            with progress:
                SimulationRunner(scenario, backend, labeler, progress).run(fleet)
            print_status(get_fleet_status(fleet), as_json)
            if scenario.keep_running:
                sys.stdout.flush()
                print(
                    f"The fleet keeps running at {fleet.config.server.address}, until Ctrl-C.",
                    file=sys.stderr,
                )
                backend.run_forever()
    except (SimulationError, TimeoutError, httpx.HTTPError) as error:
        print(f"fal: {error}. The logs are in {fleet.directory / 'logs'}", file=sys.stderr)
        return 1
    return 0


def _create_backend(fleet: Fleet, scenario: Scenario) -> SimulationBackend:
    if scenario.world == "gazebo":
        return GazeboBackend(scenario.robots or 1)
    return ReplayNode(load_playback(scenario, fleet.classes, fleet.label_kind), scenario)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True, help="fleet directory")
    parser.add_argument("--config", type=Path, required=True, help="config file of the cloud")
    parser.add_argument("--scenario", type=Path, required=True, help="JSON file of the Scenario")
    parser.add_argument("--json", action="store_true", help="print the status as JSON")
    args, ros_args = parse_with_ros_args(parser)
    # Fast DDS writes its warnings to stdout, where only the result belongs.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)
    run_and_exit(
        lambda: run_simulation(
            Fleet(args.workdir, args.config), read_config(Scenario, args.scenario), args.json, ros_args
        )
    )


if __name__ == "__main__":
    main()
