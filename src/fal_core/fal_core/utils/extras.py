"""Importing optional dependencies."""

import importlib
from types import ModuleType

from fal_core.errors import InputError


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise InputError with instructions to install the package extra `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{module} is not installed; in fal's source directory, run `pip install '.[{extra}]'`,"
            " or on stock ROS install deploy/requirements/engines.txt"
        ) from None
