"""Classification datasets with one directory of images per class."""

from collections.abc import Iterable
from pathlib import Path

from natsort import natsorted

from fal_core.annotations.labels import Category
from fal_core.errors import InputError
from fal_data.formats.base import SPLITS, Dataset, ExportedFrame, LabeledImage, ReadOptions, UnlabeledImage
from fal_data.formats.files import iter_image_files, list_subdirectories

UNLABELED_DIRECTORY = "_unlabeled"
CVAT_UNLABELED_DIRECTORY = "no_label"
CONTACT_SHEET_PREFIX = "contact-sheet"  # `fal pick` writes these images next to the class directories


def has_class_directories(source: Path) -> bool:
    """Return whether `source`, or its splits, have at least two subdirectories that contain images."""
    directories = [child for root in _find_splits(source).values() for child in list_subdirectories(root)]
    return sum(any(iter_image_files(directory)) for directory in directories) >= 2


def read_class_directories(source: Path, options: ReadOptions) -> Dataset:
    """Label each image in `source` with the name of its class directory."""
    class_map = options.class_map
    splits: dict[str, list[tuple[Path, str]]] = {"train": [], "val": [], "test": []}
    unlabeled = []
    for split, root in _find_splits(source).items():
        for file in iter_image_files(root, recursive=False):
            if not file.name.startswith(CONTACT_SHEET_PREFIX):
                raise InputError(
                    f"{file} is not in a class directory; move it into one, or into {UNLABELED_DIRECTORY}"
                )
        for directory in list_subdirectories(root):
            files, name = natsorted(iter_image_files(directory)), directory.name
            if name in (UNLABELED_DIRECTORY, CVAT_UNLABELED_DIRECTORY) and name not in class_map.classes:
                unlabeled += [UnlabeledImage(file.name, "waiting") for file in files]
            else:
                splits[split] += [(file, name) for file in files]
    names = natsorted({name for images in splits.values() for _, name in images})
    if not names and not unlabeled:
        raise InputError(f"{source} has no class directory that contains images")
    class_ids = {name: class_map.resolve_id(name) for name in names}
    class_map.check_unknown_names(source)
    train, validation, test = [
        [LabeledImage(file, Category(class_ids[name])) for file, name in images] for images in splits.values()
    ]
    return Dataset(source, "class", class_map.classes, train, validation, test, unlabeled)


def _find_splits(source: Path) -> dict[str, Path]:
    splits = {
        SPLITS[directory.name.lower()]: directory
        for directory in list_subdirectories(source)
        if directory.name.lower() in SPLITS
    }
    # A `train` directory without subdirectories is the class "train", not a split.
    return splits if "train" in splits and list_subdirectories(splits["train"]) else {"train": source}


def write_class_directories(
    output_directory: Path, frames: Iterable[ExportedFrame], classes: list[str]
) -> None:
    """Write each frame to the directory of its class, or to UNLABELED_DIRECTORY if it has no label."""
    for frame in frames:
        name = classes[frame.label.class_id] if isinstance(frame.label, Category) else UNLABELED_DIRECTORY
        frame.write_image(output_directory / frame.split / name)
        if not frame.split:
            for class_name in classes:  # the user labels a frame by moving it into one of these
                (output_directory / class_name).mkdir(exist_ok=True)


def check_class_name(name: str) -> None:
    """Raise InputError if `name` cannot be the name of a class directory."""
    if "/" in name or name.startswith(".") or name == UNLABELED_DIRECTORY:
        raise InputError(
            f"the class {name!r} cannot be a directory name: it contains a slash, starts with a dot,"
            f" or is {UNLABELED_DIRECTORY!r}"
        )
