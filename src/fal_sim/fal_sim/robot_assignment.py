"""Assigns the images of a dataset to robots."""

import csv
import dataclasses
import random
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from natsort import natsorted

from fal_core.errors import InputError
from fal_core.utils.names import normalize_name
from fal_core.utils.text import read_lines
from fal_data.formats import Dataset, LabeledImage

FRAME_TABLE_NAME = "frames.csv"  # an optional table with the columns `name` and `robot`
MIN_MEAN_SOURCE_FRAMES = 20  # smaller groups are more likely a naming convention than separate sources

ItemT = TypeVar("ItemT")


def get_partition(items: Sequence[ItemT], index: int, partition_count: int) -> Sequence[ItemT]:
    """Return slice `index` of `items`, out of `partition_count` contiguous slices of near-equal length."""
    start, end = (-(-len(items) * edge // partition_count) for edge in (index, index + 1))
    return items[start:end]


def assign_robots(
    datasets: list[Dataset], robot_count: int | None
) -> Iterator[tuple[str, Sequence[LabeledImage]]]:
    """Yield each robot's name and training images.

    With `robot_count`, all images are split evenly. Otherwise each dataset is one robot, or the robots that
    its `frames.csv` lists.
    """
    datasets = [order_for_playback(dataset) for dataset in datasets]
    if robot_count is None:
        for dataset in datasets:
            yield from (_group_by_table(dataset) or {dataset.directory.resolve().name: dataset.train}).items()
    else:
        images = [image for dataset in datasets for image in dataset.train]
        yield from (
            (f"robot{index + 1}", get_partition(images, index, robot_count)) for index in range(robot_count)
        )


def order_for_playback(dataset: Dataset) -> Dataset:
    """Reorder a dataset of class directories, which is read sorted by class, unlike a camera's frames."""
    if not _has_class_directories(dataset):
        return dataset
    if is_in_time_order(dataset):
        return dataclasses.replace(dataset, train=natsorted(dataset.train, key=lambda image: image.path.name))
    return dataclasses.replace(dataset, train=random.Random(0).sample(dataset.train, len(dataset.train)))


def is_in_time_order(dataset: Dataset) -> bool:
    """Return whether file names sort chronologically. For class directories, that requires a `frames.csv`."""
    return not _has_class_directories(dataset) or (dataset.directory / FRAME_TABLE_NAME).is_file()


def group_by_source(dataset: Dataset) -> dict[str, list[LabeledImage]]:
    """Group training images by `frames.csv`, directory or name prefix (DRIVE_0042). Empty if none applies."""
    if (table_groups := _group_by_table(dataset)) or _has_class_directories(dataset):
        return table_groups
    for get_source_key in (lambda path: str(path.parent), lambda path: path.stem.rpartition("_")[0]):
        groups = defaultdict(list)
        for image in dataset.train:
            groups[get_source_key(image.path)].append(image)
        if 1 < len(groups) <= len(dataset.train) / MIN_MEAN_SOURCE_FRAMES:
            return {f"source{number}": images for number, images in enumerate(groups.values(), 1)}
    return {}


def _has_class_directories(dataset: Dataset) -> bool:
    """Return whether the directories of `dataset` are its classes, and so identify no robot or order."""
    return dataset.kind == "class"


def _group_by_table(dataset: Dataset) -> dict[str, list[LabeledImage]]:
    table_path = dataset.directory / FRAME_TABLE_NAME
    if not table_path.is_file():
        return {}
    robot_by_file_name = _read_frame_table(table_path)
    images_by_robot = defaultdict(list)
    for image in dataset.train:
        name = Path(unicodedata.normalize("NFC", image.path.name))
        if not (robot := robot_by_file_name.get(name.stem) or robot_by_file_name.get(name.name)):
            raise InputError(f"{table_path} names no robot for {image.path.name}; add it, or use --robots")
        images_by_robot[robot].append(image)
    return {robot: images_by_robot[robot] for robot in natsorted(images_by_robot)}


def _read_frame_table(table_path: Path) -> dict[str, str]:
    lines = read_lines(table_path)
    # Spreadsheets choose the delimiter by locale, and title rows may precede the header.
    for delimiter in ",;\t|":
        rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter))
        for row in rows:
            header = [cell.casefold() for cell in row]
            if {"name", "robot"} <= set(header):
                name_column, robot_column = header.index("name"), header.index("robot")
                return {
                    unicodedata.normalize("NFC", row[name_column]): normalize_name(row[robot_column])
                    for row in rows
                    if len(row) > max(name_column, robot_column)
                }
    raise InputError(f"{table_path} needs the columns 'name' and 'robot'; add them, or use --robots")
