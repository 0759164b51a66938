"""Child processes that terminate with their parent, a parallel map, and periodic worker threads."""

import ctypes
import itertools
import logging
import os
import random
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

PR_SET_PDEATHSIG = 1
STOP_TIMEOUT_SECONDS = 10.0
MAX_BACKOFF_SECONDS = 10.0
IO_THREAD_COUNT = 16

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

log = logging.getLogger(__name__)
_prctl = ctypes.CDLL(None).prctl


def split_ros_args(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split `arguments` into those before `--ros-args`, and that flag with all that follow it."""
    index = arguments.index("--ros-args") if "--ros-args" in arguments else len(arguments)
    return arguments[:index], arguments[index:]


def set_parent_death_signal() -> None:
    """Have Linux send SIGKILL to this process when the thread that started it exits."""
    _prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))


def start_child(
    command: Sequence[str], env: Mapping[str, str] = os.environ, **options: Any
) -> subprocess.Popen[bytes]:
    """Start `command` in a new session, passing `options` to `subprocess.Popen`.

    Call it from the main thread, because the child is killed when the calling thread exits.
    """
    return subprocess.Popen(
        command,
        env={**env, "PYTHONSAFEPATH": "1"},  # a queue.py in the working directory must not shadow the module
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # only the parent receives Ctrl-C, and it stops its children in order
        preexec_fn=set_parent_death_signal,
        **options,
    )


def stop_children(children: Sequence[subprocess.Popen[bytes]]) -> None:
    """Terminate `children`, and kill each that has not exited after `STOP_TIMEOUT_SECONDS`."""
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def map_in_threads(
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], thread_count: int = IO_THREAD_COUNT
) -> Generator[ResultT, None, None]:
    """Yield `function(item)` for each of `items`, in order.

    At most `2 * thread_count` calls are pending, so memory is bounded and an exception stops the work early.
    """
    with ThreadPoolExecutor(thread_count) as pool:
        futures = (pool.submit(function, item) for item in items)
        pending = deque(itertools.islice(futures, 2 * thread_count))
        while pending:
            yield pending.popleft().result()
            pending.extend(itertools.islice(futures, 1))


class Worker:
    """A thread that calls `step` repeatedly: at once if it returned True, else after `interval` seconds.

    If `step` raises, `problem` holds the message and the step is retried with exponential backoff.
    """

    def __init__(self, name: str, step: Callable[[], bool | None], interval: float) -> None:
        self.problem = ""
        self._step = step
        self.interval = interval
        self._wake_event = threading.Event()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def wake(self) -> None:
        """Run the next step without waiting for `interval`. A backoff is not shortened."""
        self._wake_event.set()

    def stop(self, wait: bool = True) -> None:
        """Stop after the current step. If `wait` is true, wait up to `STOP_TIMEOUT_SECONDS` for that."""
        self._stop_event.set()
        self._wake_event.set()
        if wait and self._thread.is_alive():
            self._thread.join(STOP_TIMEOUT_SECONDS)

    def _run(self) -> None:
        backoff = 0.25
        while not self._stop_event.is_set():
            self._wake_event.clear()
            try:
                has_more_work = self._step()
            except Exception as error:
                problem = str(error) or type(error).__name__
                if problem != self.problem and not self._stop_event.is_set():
                    log.error("%s: %s", self._thread.name, problem)
                self.problem = problem
                backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)
                self._stop_event.wait(backoff * random.uniform(0.5, 1))  # jitter desynchronizes the fleet
                continue
            self.problem, backoff = "", 0.25
            if not has_more_work and not self._stop_event.is_set():
                self._wake_event.wait(self.interval)
