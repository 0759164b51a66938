"""Runs the `fal` command, in the test's process where possible, since importing torch takes seconds."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from fal_bringup.cli.main import main

FAL = str(Path(sys.executable).with_name("fal"))
# These initialize ROS, install signal handlers or supervise child processes.
PROCESS_SUBCOMMANDS = {"cloud", "demo", "doctor", "record", "replay", "robot"}
SCENE_MODEL_OPTIONS = ("--model", "random", "--image-size", "160")  # no download, and no enlarged frames


def run_fal_process(*arguments, cwd=None, timeout=900):
    command = [FAL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=timeout)


def run_fal(*arguments, cwd=None, timeout=900):
    """Return a `CompletedProcess`. `timeout`, in seconds, applies only to `PROCESS_SUBCOMMANDS`."""
    if arguments and arguments[0] in PROCESS_SUBCOMMANDS:
        return run_fal_process(*arguments, cwd=cwd, timeout=timeout)
    command, stdout, stderr = [FAL, *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        patch.chdir(cwd or Path.cwd())
        patch.setattr(sys, "argv", command)
        main()
    return subprocess.CompletedProcess(
        command, exit_info.value.code or 0, stdout.getvalue(), stderr.getvalue()
    )


def run_fal_json(*arguments, **options):
    result = run_fal(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def run_expecting_error(*arguments, **options):
    """Assert status 2 and an empty stdout, and return the only line of stderr."""
    result = run_fal(*arguments, **options)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line
