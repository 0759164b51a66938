"""Zip archives, in which labeling tools deliver their exports."""

import contextlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from fal_core.errors import InputError
from fal_core.images.frames import IMAGE_SUFFIXES
from fal_data.formats.files import list_subdirectories

MAX_FILES = 2_000_000


@contextlib.contextmanager
def open_archive(source: Path) -> Iterator[Path]:
    """Extract a zip file to a temporary directory, and yield the dataset's root. Yield other paths unchanged.

    An InputError raised in the block is reworded to name `source` instead of the temporary directory.
    """
    if source.suffix.lower() != ".zip" or not source.is_file():
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="fal-") as temporary_directory:
        directory = Path(temporary_directory) / source.name
        directory.mkdir()
        _extract_archive(source, directory)
        try:
            yield _find_dataset_root(directory)
        except InputError as error:
            raise InputError(str(error).replace(str(directory), str(source))) from None


def _extract_archive(source: Path, output_directory: Path) -> None:
    try:
        with zipfile.ZipFile(source) as archive:
            members = archive.infolist()
            total_bytes = sum(member.file_size for member in members)
            if len(members) > MAX_FILES or total_bytes > shutil.disk_usage(output_directory).free / 2:
                raise InputError(
                    f"{source} contains {len(members):,} files of {total_bytes >> 20:,} MiB, too much for the"
                    " temporary directory; extract it yourself, or set TMPDIR"
                )
            archive.extractall(output_directory)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{source} cannot be extracted: {error}") from None


def _find_dataset_root(directory: Path) -> Path:
    """Descend into a single top-level directory, unless it is a class directory or COCO's `annotations`."""
    children = list_subdirectories(directory)
    if len(children) != 1 or any(file.is_file() for file in directory.glob("[!.]*")):
        return directory
    is_part_of_dataset = children[0].name == "annotations" or all(
        file.suffix.lower() in IMAGE_SUFFIXES for file in children[0].glob("[!.]*")
    )
    return directory if is_part_of_dataset else children[0]


def write_archive(directory: Path, output_file: Path) -> None:
    """Write the content of `directory` to a zip file, uncompressed because it is mostly JPEG."""
    with zipfile.ZipFile(output_file, "w") as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, path.relative_to(directory))
