"""Resolves the name that a labeling tool gives an image to a frame id or a file."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from fal_core.images.frames import ID_BYTES, IMAGE_SUFFIXES
from fal_data.formats.data_urls import get_image_name
from fal_data.formats.files import iter_image_files

FRAME_ID_PATTERN = re.compile(rf"(?<![0-9a-f])[0-9a-f]{{{2 * ID_BYTES}}}(?![0-9a-f])")
# Label Studio adds this prefix on upload, and may add a second one on export.
UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}(-|__)")


def find_frame_ids(name: str) -> list[str]:
    """Return the frame ids in the last component of the path `name`."""
    return FRAME_ID_PATTERN.findall(name.rpartition("/")[2])


def has_frame_id(file: Path) -> bool:
    """Return whether `file` is not hidden and has a frame id in its name."""
    return not file.name.startswith(".") and bool(find_frame_ids(file.name))


def parse_image_reference(reference: str) -> str:
    """Convert a tool's image `reference` (a POSIX path, a Windows path or a URL) to a POSIX-style path."""
    if reference.startswith("data:"):
        return get_image_name(reference)
    if local_file := re.search(r"/data/local-files/?\?d=([^&]*)", reference):
        reference = unquote(local_file[1])
    elif re.match(r"https?://|/data/upload/", reference):
        reference = unquote(re.split(r"[?#]", reference)[0])
    return reference.replace("\\", "/")


class ImageFinder:
    """Finds image files by name. Each tool has its own directory layout, and some write server-side paths.

    Args:
        root: The directory that contains the images.
        subdirectories: Paths relative to `root` in which an exact name is tried first, in order.
        is_explicit_root: Whether the user specified `root`. If so, it is searched recursively for any name.
        recursive: Whether to search `root` recursively for names that have no frame id.
    """

    def __init__(
        self, root: Path, subdirectories: list[str], is_explicit_root: bool, recursive: bool = True
    ) -> None:
        self._root = root
        self._directories = [root / name for name in subdirectories if (root / name).is_dir()]
        self._is_explicit_root, self._recursive = is_explicit_root, recursive

    def find_image(self, name: str) -> Path | None:
        """Return the file that `name` refers to, or None if there is no match or it is ambiguous."""
        for directory in self._directories:
            if os.path.isfile(directory / name):  # noqa: PTH113, since Path's raises if the name is too long
                return directory / name
        if not (self._is_explicit_root or (self._recursive and not find_frame_ids(name))):
            return None
        path = PurePosixPath(name)
        stem = path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name
        while not (matches := self._by_stem.get(_normalize_stem(stem), [])) and UPLOAD_PREFIX_PATTERN.match(
            stem
        ):
            stem = UPLOAD_PREFIX_PATTERN.sub("", stem)
        for suffix in (f"/{path.name}", f"/{path.parent.name}/{path.name}", path.suffix):
            if len(matches) > 1:
                matches = [match for match in matches if str(match).endswith(suffix)] or matches
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in iter_image_files(self._root):
            by_stem[_normalize_stem(path.stem)].append(path)
        return by_stem


def _normalize_stem(stem: str) -> str:
    """Replace spaces and remove punctuation, as Label Studio does on upload."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", stem).strip().replace(" ", "_"))
