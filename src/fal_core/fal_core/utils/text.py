"""Decoding text files that users supply."""

import json
from pathlib import Path

from fal_core.errors import InputError


def decode_text(data: bytes, source: object) -> str:
    """Decode UTF-8, UTF-16 or UTF-32 as `json.loads` does, dropping any byte order mark.

    Raises InputError, naming `source`, for any other bytes.
    """
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8") from None


def read_text(path: Path) -> str:
    """Return the content of `path`, decoded by `decode_text`. Line endings are not translated."""
    return decode_text(path.read_bytes(), path)


def read_lines(path: Path) -> list[str]:
    """Return the lines of `path`, without their line endings."""
    return read_text(path).splitlines()
