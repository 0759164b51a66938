"""Finds the bags, videos and images under a path."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from natsort import natsorted

from fal_core.errors import InputError
from fal_core.images.frames import IMAGE_SUFFIXES
from fal_data.formats import yolo
from fal_data.sources.bag import METADATA_FILENAME, BagSource, get_bag_format
from fal_data.sources.base import NoCameraError, Source, SourceOptions
from fal_data.sources.image_files import ImageFileSource
from fal_data.sources.video import VIDEO_SUFFIXES, VideoSource

UNSUPPORTED_IMAGE_SUFFIXES = {".heic", ".heif", ".avif", ".dng", ".cr2", ".nef", ".arw"}


def open_sources(path: Path, options: SourceOptions) -> list[Source]:
    """Return one scanned source for each bag and video at or under `path`, and one for all its images.

    A YOLO dataset gives its training images. A source without a camera becomes a warning of the first
    source, or an InputError if there is no other.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.name == METADATA_FILENAME:
        path = path.parent
    if yolo.has_config(path):
        return [ImageFileSource(path, yolo.list_training_images(path), options)]
    candidates = list(_find_sources(path, options))
    if not candidates:
        raise InputError(f"{path} is not a bag, a video or an image, and contains none")
    sources, errors = [], []
    for source in candidates:
        try:
            source.scan_topics()
            sources.append(source)
        except NoCameraError as error:
            errors.append(str(error))
    if not sources:
        raise InputError(errors[0])
    sources[0].read_warnings += errors
    return sources


def _find_sources(path: Path, options: SourceOptions) -> Iterator[Source]:
    images = []
    for files in _walk_directories(path):
        recordings: dict[str, list[Path]] = {}
        for file in files:
            suffix = file.suffix.lower()
            if get_bag_format(file):
                recordings.setdefault(_get_recording_name(file), []).append(file)
            elif suffix in VIDEO_SUFFIXES:
                yield VideoSource(file, options)
            elif suffix in UNSUPPORTED_IMAGE_SUFFIXES:
                images.append(file)  # so that it is reported as dropped, not silently ignored
            elif suffix in IMAGE_SUFFIXES and not (file.parent / METADATA_FILENAME).exists():
                images.append(file)
        for bag_files in recordings.values():
            bag_path = bag_files[0].parent if path.is_dir() and len(recordings) == 1 else bag_files[0]
            yield BagSource(bag_path, bag_files, options)
    if images:
        yield ImageFileSource(path, natsorted(images, key=lambda file: str(file).casefold()), options)


def _get_recording_name(file: Path) -> str:
    """Return the name shared by all files of a split bag, without a leading or trailing counter or date."""
    if (file.parent / METADATA_FILENAME).exists():
        return ""
    name = re.sub(r"\.(db3|mcap|bag)(\.zstd|\.active)?$", "", file.name, flags=re.IGNORECASE)
    return re.sub(r"^\d+_|\d{4}([-_]\d\d){5}(_\d+)?$|_\d+$", "", name)


def _walk_directories(path: Path) -> Iterator[list[Path]]:
    """Yield the files of each directory once, following symlinks. Skip hidden entries and fleets."""
    if path.is_file():
        yield [path]
    visited = set()
    for directory, subdirectories, file_names in os.walk(path, followlinks=True):
        if "fleet.db" in file_names or os.path.realpath(directory) in visited:
            subdirectories.clear()
            continue
        visited.add(os.path.realpath(directory))
        subdirectories[:] = natsorted(name for name in subdirectories if not name.startswith("."))
        yield [Path(directory, name) for name in natsorted(file_names) if not name.startswith(".")]
