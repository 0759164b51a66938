"""Reads the requirement files in deploy/requirements."""

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.paths import ROOT


def parse_requirements(lines):
    parsed = [Requirement(text) for line in lines if re.match(r"\w", text := line.partition("#")[0])]
    return {canonicalize_name(requirement.name): requirement for requirement in parsed}


def read_requirements(name):
    return parse_requirements((ROOT / "deploy/requirements" / name).read_text().splitlines())
