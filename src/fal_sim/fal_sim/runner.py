"""Runs a live fleet's loops in lockstep: collect and select, label, train and release."""

import math
import time
from collections.abc import Callable

import httpx
from rich.progress import Progress

from fal_cloud.fleet import Fleet
from fal_cloud.labeling.imports import add_frame
from fal_cloud.monitoring.status import Report
from fal_cloud.progress import format_progress
from fal_cloud.training.jobs import LOG_INTERVAL_SECONDS
from fal_cloud.web.sessions import create_sign_in_link
from fal_sim.backend import SimulationBackend
from fal_sim.errors import STALL_TIMEOUT_SECONDS, SimulationError
from fal_sim.oracle_labeler import AUTHOR, OracleLabeler
from fal_sim.scenarios import Scenario

ProgressCounts = tuple[int, int]  # completed, total


class SimulationRunner:
    """Runs the rounds of `scenario`, with frames from `backend` and cloud requests through `labeler`."""

    def __init__(
        self, scenario: Scenario, backend: SimulationBackend, labeler: OracleLabeler, progress: Progress
    ) -> None:
        self._scenario, self._backend, self._labeler = scenario, backend, labeler
        self._progress = progress
        self._progress_task = progress.add_task("")
        self._initial_frame_counts: dict[str, int] = {}
        self._start_time = time.time()

    def run(self, fleet: Fleet) -> None:
        """Wait for the cloud and robots, store the validation frames in `fleet`, and run every round."""
        self._print_message(f"Starting a cloud and {len(self._backend.robots)} robots.")
        self._wait_for_cloud()
        self._print_message(f"Sign in to the web app: {create_sign_in_link(fleet)}")
        status = self._wait_for_robots("Starting robots", self._is_robot_ready)
        self._initial_frame_counts = {robot["name"]: robot["frames_seen"] for robot in status["robots"]}
        self._update_progress("Storing validation frames", (0, 1))
        for frame, label, source in self._backend.get_validation_frames():
            add_frame(fleet, frame, label, source, "validation", AUTHOR)
        for round_index in range(self._scenario.rounds):
            title = f"Round {round_index + 1} of {self._scenario.rounds}"
            self._collect_frames(title, round_index)
            labeled_count = self._labeler.get_status()["labeled"]
            self._select_frames(title)
            if self._scenario.label_by_hand:
                has_new_labels = self._wait_for_manual_labels(title, labeled_count)
            else:
                has_new_labels = self._label_queue()
            if has_new_labels:
                self._train_model(title)

    def _wait_for_cloud(self) -> None:
        while time.time() - self._start_time < STALL_TIMEOUT_SECONDS:
            try:
                self._labeler.get_status()
                return
            except httpx.ConnectError:
                time.sleep(0.2)
        raise SimulationError(f"the cloud did not start in {STALL_TIMEOUT_SECONDS:.0f} s")

    def _is_robot_ready(self, robot: Report, status: Report) -> bool:
        # The store still has the last reports of an earlier run's robots, so require a newer one.
        is_online = (robot["last_contact"] or 0) > self._start_time and robot["on_graph"]
        return is_online and _has_deployed_model(robot, status) and self._backend.is_connected(robot["name"])

    def _collect_frames(self, title: str, round_index: int) -> None:
        self._update_progress(f"{title}: driving", (0, self._backend.count_round_frames(round_index)))
        self._backend.play_round(round_index, lambda: self._progress.advance(self._progress_task))

        def has_reported(robot: Report, _: Report) -> bool:
            name = robot["name"]
            expected_count = self._initial_frame_counts[name] + self._backend.observation_counts[name]
            return robot["frames_seen"] >= expected_count

        self._wait_for_robots(f"{title}: sketching", has_reported)

    def _select_frames(self, title: str) -> None:
        previous_round_count = len(self._labeler.get_status()["rounds"])
        self._labeler.open_round(self._scenario.budget)

        def count_closed_rounds(status: Report) -> ProgressCounts:
            return sum(round_["closed"] for round_ in status["rounds"][previous_round_count:]), 1

        self._wait_until_complete(f"{title}: taking turns", count_closed_rounds)
        status = self._wait_for_robots(f"{title}: uploading", lambda robot, _: not robot["requested"])
        counts = "{seen} frames seen, {offered} offered, {uploaded} uploaded".format(**status["rounds"][-1])
        self._print_message(f"{title}: {counts}.")

    def _label_queue(self) -> bool:
        """Label the queue from the ground truth, and return whether any training frame was labeled."""
        classes = self._labeler.get_status()["classes"]  # a user may have renamed a class
        backend = self._backend
        return backend.has_ground_truth and self._labeler.label_queue(backend.get_ground_truth, classes) > 0

    def _wait_for_manual_labels(self, title: str, previous_labeled_count: int) -> bool:
        """Wait until the queue is empty, and return whether any frame was labeled rather than skipped."""
        queued_count = self._labeler.get_status()["queued"]
        self._print_message(f"{title}: label or skip the {queued_count} queued frames in the web app.")
        status = self._wait_until_complete(
            f"{title}: labeling",
            lambda status: (queued_count - status["queued"], queued_count),
            poll_seconds=0.5,
            timeout_seconds=math.inf,
        )
        return status["labeled"] > previous_labeled_count

    def _train_model(self, title: str) -> None:
        job_id = self._labeler.start_training()
        printed_at = time.monotonic()

        def count_steps(status: Report) -> ProgressCounts:
            nonlocal printed_at
            job = status["training"]
            if job["state"] == "failed":
                raise SimulationError(f"training failed: {job['error']}")
            if job["remaining_seconds"] and time.monotonic() - printed_at > LOG_INTERVAL_SECONDS:
                printed_at = time.monotonic()
                progress = format_progress(job["step"], job["steps"], job["remaining_seconds"])
                self._print_message(f"{title}: training, at step {progress}.")
            return job["step"] + (job["id"] >= job_id and job["state"] == "done"), job["steps"] + 1

        status = self._wait_until_complete(f"{title}: training", count_steps, poll_seconds=0.5)
        model = status["models"][-1]
        outcome = "released" if status["model"] == model["id"] else "rejected"
        self._print_message(
            f"{title}: model {model['id']}, from {model['labels']} labels, is {outcome}: {model['reason']}."
        )
        self._wait_for_robots(f"{title}: swapping models", _has_deployed_model)

    def _wait_for_robots(self, description: str, is_ready: Callable[[Report, Report], bool]) -> Report:
        """Wait until `is_ready(robot, status)` holds for every simulated robot, and return that status."""

        def count_ready_robots(status: Report) -> ProgressCounts:
            robots = [robot for robot in status["robots"] if robot["name"] in self._backend.robots]
            for robot in robots:
                if robot["problem"]:
                    raise SimulationError(f"{robot['name']}: {robot['problem']}")
            return sum(bool(is_ready(robot, status)) for robot in robots), len(self._backend.robots)

        return self._wait_until_complete(description, count_ready_robots)

    def _wait_until_complete(
        self,
        description: str,
        count_progress: Callable[[Report], ProgressCounts],
        poll_seconds: float = 0.2,
        timeout_seconds: float = STALL_TIMEOUT_SECONDS,
    ) -> Report:
        """Poll the status until `count_progress` reaches its total. Any progress restarts the timeout."""
        previous_counts, changed_at = None, time.monotonic()
        while time.monotonic() - changed_at < timeout_seconds:
            status = self._labeler.get_status()
            if (counts := count_progress(status)) != previous_counts:
                previous_counts, changed_at = counts, time.monotonic()
                self._update_progress(description, counts)
            completed, total = counts
            if completed >= total:
                return status
            time.sleep(poll_seconds)
        raise SimulationError(f"{description} made no progress in {timeout_seconds:.0f} s")

    def _update_progress(self, description: str, counts: ProgressCounts) -> None:
        completed, total = counts
        self._progress.update(self._progress_task, description=description, completed=completed, total=total)

    def _print_message(self, message: str) -> None:
        self._progress.console.print(message, markup=False, highlight=False, soft_wrap=True)


def _has_deployed_model(robot: Report, status: Report) -> bool:
    """Return whether `robot` runs the deployed model and has rescored its cache with it."""
    return robot["model"] == status["model"] and not robot["stale"]
