"""Installs plugins for a test, without a package manager."""

import configparser
import re
import sys

import pytest

from support.paths import ROOT


def write_plugin(directory, module_name, pyproject, source):
    """Lay out a plugin in `directory` as an installer does, and return the path of its module."""
    toml = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")
    (metadata := directory / f"{module_name}-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module_name}\nVersion: 1.0\n")
    entry_points = configparser.ConfigParser()
    entry_points.read_dict(toml.loads(pyproject)["project"]["entry-points"])
    with (metadata / "entry_points.txt").open("w") as file:
        entry_points.write(file)
    (module_path := directory / f"{module_name}.py").write_text(source)
    return module_path


def read_task_example():
    """Return the entry point and the source of the task plugin in the docs."""
    section = (ROOT / "docs/reference/plugins.md").read_text().partition("## Tasks")[2]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
