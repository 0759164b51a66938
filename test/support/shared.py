"""Expensive fixtures, shared by the workers of one run, or by all runs with the same FAL_TEST_FIXTURES."""

import os
import shutil
from pathlib import Path

from filelock import FileLock


def build_once(tmp_path_factory, name, build):
    """Return the directory that `build(directory)` filled, calling it once a run. Treat it as read-only."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    root = Path(os.environ.get("FAL_TEST_FIXTURES", root))
    directory, marker = root / name, root / f"{name}.built"
    with FileLock(root / f"{name}.lock"):
        if not marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            marker.touch()
    return directory
