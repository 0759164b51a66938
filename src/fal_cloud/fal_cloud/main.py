"""The cloud's process: coordinator node, HTTP server, pre-labeler, graph updater and training jobs."""

import argparse
import contextlib
import logging
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.coordination.node import CoordinatorNode
from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.labeling.prelabeler import Prelabeler
from fal_cloud.models import acquisition, descriptions
from fal_cloud.models.graphs import GraphUpdater
from fal_cloud.training.jobs import JobRunner
from fal_cloud.web.server import Server
from fal_cloud.web.sessions import ADDRESS_FILE_NAME, create_sign_in_link
from fal_core.errors import InputError, run_and_exit
from fal_core.utils.files import write_durably
from fal_core.utils.processes import Worker
from fal_ros.process import open_ros_context, parse_with_ros_args, spin_until_stopped

log = logging.getLogger("fal_cloud")


def run_cloud(fleet_directory: Path, config_file: Path | None, ros_args: Sequence[str]) -> int:
    """Run the cloud until it is stopped, and return the exit status."""
    fleet = Fleet(fleet_directory, config_file)
    with fleet.acquire_lock("cloud"), contextlib.ExitStack() as stack:
        fleet.files.check_owner()
        acquisition.apply_config(fleet)
        deletion.remove_deleted_files(fleet)
        coordinator = Coordinator(fleet)
        server = Server(fleet, coordinator)
        write_durably(fleet_directory / ADDRESS_FILE_NAME, fleet.config.server.address.encode())
        stack.callback((fleet_directory / ADDRESS_FILE_NAME).unlink, missing_ok=True)
        stack.enter_context(open_ros_context(ros_args))
        jobs = JobRunner(fleet, config_file)
        stack.callback(jobs.stop)
        node = CoordinatorNode(coordinator, jobs)
        prelabeler = Worker("pre-labeling", Prelabeler(fleet).process_batch, interval=0.25)
        graph_updater = Worker("updating graphs", GraphUpdater(fleet).update_released_models, interval=1.0)
        lock_lost = threading.Event()
        lock_renewer = Worker("the cloud's lock", lambda: _renew_lock(fleet, lock_lost), interval=1.0)
        for service in (server, prelabeler, graph_updater, lock_renewer):
            service.start()
            stack.callback(service.stop)
        log.info("%s", " ".join(descriptions.describe_model(fleet)))
        log.info("The cloud is at %s. `fal link` prints a link to sign in.", fleet.config.server.address)
        if sys.stdout.isatty():  # the link is a secret, and must not reach a log file
            print(f"Sign in at {create_sign_in_link(fleet)}")
        spin_until_stopped([node], lambda: server.is_alive() and not lock_lost.is_set())
        if lock_lost.is_set():
            raise InputError(f"another cloud took over {fleet.store.database.name} while it was unreachable")
        return 0 if server.is_alive() else 1


def _renew_lock(fleet: Fleet, lock_lost: threading.Event) -> None:
    if not fleet.store.database.try_lock("cloud"):
        lock_lost.set()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a fleet's cloud.")
    parser.add_argument("--workdir", type=Path, required=True, help="the fleet directory")
    parser.add_argument("--config", type=Path, help="a config file to use instead of the fleet's fal.yaml")
    args, ros_args = parse_with_ros_args(parser)
    run_and_exit(lambda: run_cloud(args.workdir, args.config, ros_args))


if __name__ == "__main__":
    main()
