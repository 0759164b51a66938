"""Listing and reading the files of a dataset."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from natsort import natsorted

from fal_core.errors import InputError
from fal_core.images.frames import IMAGE_SUFFIXES
from fal_core.utils.text import decode_text

MAX_FILE_BYTES = 1 << 30
HEAD_BYTES = 1 << 16


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory` that are not hidden, in natural sort order."""
    return natsorted(path for path in directory.glob("*") if path.is_dir() and not _is_hidden(path.name))


def iter_image_files(directory: Path, recursive: bool = True) -> Iterator[Path]:
    """Yield the absolute path of each image in `directory` that is not hidden, in no defined order."""
    for path in directory.glob("**/*" if recursive else "*"):
        if path.suffix.lower() in IMAGE_SUFFIXES and not any(
            map(_is_hidden, path.relative_to(directory).parts)
        ):
            yield path.absolute()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def read_bounded(file: Path) -> bytes:
    """Return the content of `file`. Raises InputError if it is larger than MAX_FILE_BYTES."""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return file.read_bytes()


def read_json(file: Path) -> Any:
    """Parse `file` as JSON. Raises InputError if it is too large or malformed."""
    try:
        return json.loads(decode_text(read_bounded(file), file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None


def read_head(file: Path) -> bytes:
    """Return the start of `file` for format detection, with no byte order mark, nulls or leading whitespace.

    ASCII keywords therefore match in both UTF-8 and UTF-16, and a truncated or binary file raises no error.
    """
    with file.open("rb") as stream:
        return stream.read(HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
