"""Schedules training jobs, and runs each in a child process."""

import contextlib
import logging
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.progress import format_progress
from fal_cloud.store import Session
from fal_cloud.store.queries import jobs as job_queries
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import JobRow
from fal_core.errors import InputError
from fal_core.utils.processes import start_child, stop_children

MAX_ATTEMPTS = 3
LOG_INTERVAL_SECONDS = 60.0

log = logging.getLogger(__name__)


def request_training(session: Session) -> JobRow:
    """Return the latest job if it is still waiting, and otherwise create one."""
    if not (last_label := label_queries.get_latest_label_id(session, "train")):
        raise InputError("no frame is labeled for training yet")
    job = job_queries.find_latest_job(session)
    if job is None or job.state != "waiting":
        job = JobRow(last_label=last_label)
        session.add(job)
        session.flush()
    return job


def find_current_job(session: Session) -> JobRow | None:
    """Return the job that is running, even if another waits behind it, or else the latest one."""
    return job_queries.find_oldest_job(session, "running") or job_queries.find_latest_job(session)


class JobRunner:
    """Runs one job at a time in a child process, which isolates the cloud from crashes and memory leaks.

    It resumes a job that was left running by a previous cloud process or by a killed `fal train`.
    """

    def __init__(self, fleet: Fleet, config_file: Path | None) -> None:
        self._fleet = fleet
        self._command = [
            sys.executable,
            "-m",
            "fal_cloud.training.trainer",
            "--workdir",
            str(fleet.directory),
        ]
        self._command += ["--config", str(config_file)] if config_file else []
        self._running: tuple[int, subprocess.Popen[bytes]] | None = None  # the job's id and process
        self._attempt_counts: Counter[int] = Counter()
        self._logged_at = 0.0
        with self._open_session_if_idle() as session:
            if session:
                job_queries.reset_running_jobs(session)

    def tick(self) -> None:
        """Start a job if one is due, log its progress, or record the outcome of the one that has exited."""
        if self._running is None:
            self._start_due_job()
        elif (exit_status := self._running[1].poll()) is not None:
            with self._fleet.store.write() as session:
                job = session.get_one(JobRow, self._running[0])
                if job.state == "running" and self._attempt_counts[job.id] < MAX_ATTEMPTS:
                    job.state = "waiting"  # it was killed, or a full disk kept it from recording its error
                elif job.state == "running":
                    job.state, job.error = "failed", f"the trainer ended with status {exit_status}"
            outcome = f"made model {job.model}" if job.model else job.error or "was interrupted, and resumes"
            log.info("Training run %d: %s", job.id, outcome)
            self._running = None
        elif time.monotonic() - self._logged_at >= LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            with self._fleet.store.read() as session:
                job = session.get_one(JobRow, self._running[0])
            if job.steps:
                progress = format_progress(job.step, job.steps, job.remaining_seconds)
                log.info("Training run %d: step %s", job.id, progress)

    def stop(self) -> None:
        """Terminate the running job's process. The next `JobRunner` resumes that job."""
        if self._running:
            stop_children([self._running[1]])

    def _start_due_job(self) -> None:
        with self._fleet.store.read() as session:
            if not self._is_job_due(session):
                return
        with self._open_session_if_idle() as session:
            if session is None or not self._is_job_due(session):  # a `fal train` may have just ended
                return
            job_queries.reset_running_jobs(session)
            job = job_queries.find_oldest_job(session, "waiting") or request_training(session)
            job.state, job.remaining_seconds = "running", None
        self._attempt_counts[job.id] += 1
        self._running = (job.id, start_child([*self._command, "--job", str(job.id)]))
        self._logged_at = time.monotonic()

    @contextlib.contextmanager
    def _open_session_if_idle(self) -> Iterator[Session | None]:
        """Yield a write session while holding the training lock, or None if another process holds it."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._fleet.acquire_lock("training"))
            except InputError:
                session = None
            else:
                session = stack.enter_context(self._fleet.store.write())
            yield session

    def _is_job_due(self, session: Session) -> bool:
        if job_queries.find_oldest_job(session, "waiting", "running"):
            return True
        config = self._fleet.config.training
        if not config.automatic:
            return False
        job = job_queries.find_latest_job(session)
        return (
            job_queries.count_new_training_labels(session, job.last_label if job else 0) >= config.new_labels
        )
