"""Starts `fal` processes from a fork server that has imported torch, which otherwise takes seconds each time.

Such a process runs the real command, but skips the interpreter's startup and finalization.
"""

import multiprocessing
import os
import subprocess
import sys
import threading

import pytest

from fal_bringup.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
# None of these may import rclpy or start a thread.
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "fal_cloud.web.server",
        "fal_models.families.ultralytics.inference_network",
        "fal_models.families.ultralytics.training",
        "fal_models.inference.openvino_runtime",
        "fal_robot.collection.collector",
    ]
)


class ForkedFal:
    """Runs `fal` with `arguments`, appending its output to `log_path`. The interface is that of `Popen`."""

    def __init__(self, arguments, environment, log_path):
        self._process = _CONTEXT.Process(target=_run_command, args=(arguments, environment, log_path))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OMP_NUM_THREADS", "1")  # torch reads it when the first call starts the server
            self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("fal", timeout)
        return self.returncode


def _run_command(arguments, environment, log_path):
    threading.Thread(target=_exit_with_test_process, daemon=True).start()
    with log_path.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["fal", *arguments]
    main()


def _exit_with_test_process():
    multiprocessing.parent_process().join()
    os._exit(1)
