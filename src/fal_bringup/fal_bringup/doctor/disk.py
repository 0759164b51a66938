"""The check of the disk."""

import os
import shutil
from pathlib import Path

from fal_bringup.doctor.finding import Finding


def check_disk(directory: Path, required_megabytes: float, fix: str) -> Finding:
    """Check that `directory` is writable and has `required_megabytes` free. `fix` applies if it has less."""
    directory = directory.absolute()
    existing_path = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK | os.X_OK)):
        fix = "Run as the user who owns it, or specify another directory with --workdir."
        return Finding("disk", "failed", f"{existing_path} is not a writable directory.", fix)
    free_megabytes = shutil.disk_usage(existing_path).free / 1e6
    if free_megabytes < required_megabytes:
        description = (
            f"{directory} has {free_megabytes:,.0f} MB free, and needs {required_megabytes:,.0f} MB."
        )
        return Finding("disk", "failed", description, fix)
    return Finding("disk", "ok", f"{directory} has {free_megabytes:,.0f} MB free.")
