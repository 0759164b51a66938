"""Runs functions on a Ray cluster. Its nodes need this version of fal, and none of a fleet's secrets."""

import contextlib
import itertools
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fal_core.config.addresses import parse_ray_address
from fal_core.errors import InputError
from fal_core.utils.extras import import_optional
from fal_core.version import VERSION

MAX_CPUS = 8  # per task; training gains little from more
MAX_RETRIES = 2  # per task, after its worker process or node dies
POLL_INTERVAL_SECONDS = 0.5
CONNECT_TIMEOUT_SECONDS = 10
INIT_ATTEMPTS = 4

ReportCallback = Callable[[Any], None]


class Cluster:
    """A connection to Ray. If any node has a GPU, every task requests one."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._gpus_per_task = int(any(resources.get("GPU") for resources in node_resources))
        cpu_counts = [
            int(resources.get("CPU", 0))
            for resources in node_resources
            if resources.get("GPU", 0) >= self._gpus_per_task
        ]
        self._total_cpus, self._max_task_cpus = sum(cpu_counts), min(MAX_CPUS, max(cpu_counts))

    def put_object(self, value: object) -> object:
        """Put `value` in the object store, and return a reference that a task passes to `get_objects`."""
        return self._ray.put(value)

    def run(
        self,
        function: Callable[..., Any],
        calls: Sequence[tuple[Any, ...]],
        on_report: Callable[[int, Any], None],
        max_concurrency: int | None = None,
    ) -> list[Any]:
        """Run `function(report_callback, *call)` as a task for each of `calls`, and return the results.

        `on_report` receives a call's index and the latest value that it passed to `report_callback`.
        """
        ray, max_concurrency = self._ray, min(len(calls), max_concurrency or len(calls))
        cpu_count = max(1, min(self._max_task_cpus, self._total_cpus // max_concurrency))
        task = ray.remote(num_cpus=cpu_count, num_gpus=self._gpus_per_task, max_retries=MAX_RETRIES)(
            _run_task
        )
        report_buffer = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_ReportBuffer).remote()
        submissions = (
            (task.remote(VERSION, cpu_count, report_buffer, index, function, call), index)
            for index, call in enumerate(calls)
        )
        running, results = dict(itertools.islice(submissions, max_concurrency)), {}
        while running:
            finished, _ = ray.wait(list(running), timeout=POLL_INTERVAL_SECONDS)
            for index, report in ray.get(report_buffer.pop_reports.remote()).items():
                on_report(index, report)
            for reference in finished:
                results[running.pop(reference)] = ray.get(reference)
                running.update(itertools.islice(submissions, 1))
        return [results[index] for index in range(len(calls))]


@contextlib.contextmanager
def connect_cluster(address: str) -> Iterator[Cluster]:
    """Connect to Ray at `address`. Running tasks are cancelled when the block or the process exits."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_optional("ray", "ray")
    try:
        # Fails fast if the address is unreachable, where Ray would retry for minutes.
        socket.create_connection(parse_ray_address(address), CONNECT_TIMEOUT_SECONDS).close()
        _init_ray(ray, address)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot use Ray at {address}: {_get_last_line(error)}") from None
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Ray prints worker failures to stdout
            yield Cluster(ray)
    except (ray.exceptions.RayError, ConnectionError) as error:
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        raise InputError(f"on Ray at {address}: {_get_last_line(cause)}") from None
    finally:
        ray.shutdown()


def _init_ray(ray: Any, address: str) -> None:
    """Call `ray.init` with retries, since the server process of a ray:// client can crash at startup."""
    for attempts_left in reversed(range(INIT_ATTEMPTS)):
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            return
        except ConnectionAbortedError:
            ray.shutdown()
            if not attempts_left:
                raise


def get_objects(references: list[object]) -> list[Any]:
    """Return the values of `references`, which `Cluster.put_object` created."""
    return import_optional("ray", "ray").get(references)


def _get_last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


class _ReportBuffer:
    """A Ray actor that holds the latest report of each task until the driver polls for it."""

    def __init__(self) -> None:
        self._reports: dict[int, Any] = {}

    def put_report(self, index: int, report: object) -> None:
        self._reports[index] = report

    def pop_reports(self) -> dict[int, Any]:
        reports, self._reports = self._reports, {}
        return reports


def _run_task(
    driver_version: str,
    cpu_count: int,
    report_buffer: Any,
    index: int,
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> Any:
    from fal_models.devices import set_thread_count  # imported late, so that the actor loads no torch

    if driver_version != VERSION:
        raise InputError(f"a Ray node has fal {VERSION}, but the driver has fal {driver_version}")
    ray = import_optional("ray", "ray")
    set_thread_count(cpu_count)
    return function(lambda report: ray.get(report_buffer.put_report.remote(index, report)), *arguments)
