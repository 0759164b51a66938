"""The result of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """The field names are the keys of `fal doctor --json`."""

    check: str
    status: Literal["ok", "warning", "failed"]
    found: str  # what the check observed
    mend: str = ""  # the suggested fix
