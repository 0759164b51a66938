"""Starts a plan's processes, and stops all of them when the run ends."""

import contextlib
import os
import signal
import subprocess
import sys
import time

from fal_bringup.plan import Plan
from fal_core.errors import BAD_INPUT_STATUS
from fal_core.utils.processes import start_child, stop_children

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_plan(plan: Plan) -> int:
    """Run `plan` until a process exits or a stop signal arrives, and return the exit status.

    Call this from the main thread, since it installs signal handlers.
    """
    plan.log_directory.mkdir(exist_ok=True)
    received_signals: list[int] = []
    children: list[subprocess.Popen[bytes]] = []
    with contextlib.ExitStack() as stack:
        for signal_number in STOP_SIGNALS:
            previous_handler = signal.signal(signal_number, lambda signum, _: received_signals.append(signum))
            stack.callback(signal.signal, signal_number, previous_handler)
        stack.callback(stop_children, children)
        for process in plan.processes:
            log_file = (
                None if process.is_foreground else stack.enter_context(plan.get_log_path(process).open("ab"))
            )
            environment = {**os.environ, **plan.get_environment(process)}
            children.append(start_child(process.command, env=environment, stdout=log_file, stderr=log_file))
        while not received_signals and all(child.poll() is None for child in children):
            time.sleep(0.1)
        exit_statuses = [
            (process, child.poll()) for process, child in zip(plan.processes, children, strict=True)
        ]
    if received_signals:
        return 128 + received_signals[0]
    for process, status in exit_statuses:
        if status is not None and not process.is_foreground:
            last_line = plan.get_log_path(process).read_text(errors="replace").strip().rpartition("\n")[2]
            print(f"fal: {process.name} exited with status {status}: {last_line}", file=sys.stderr)
            return BAD_INPUT_STATUS if status == BAD_INPUT_STATUS else 1
    return next(abs(status) for _, status in exit_statuses if status is not None)
