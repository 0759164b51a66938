"""Segmentation datasets with one PNG mask per image, whose pixels are class indices or colors."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from natsort import natsorted
from PIL import Image

from fal_core.annotations.labels import IGNORE_INDEX, Mask, build_palette
from fal_core.errors import InputError
from fal_core.images.frames import check_size
from fal_core.utils.names import normalize_name
from fal_core.utils.text import read_lines
from fal_data.formats.base import SPLITS, ClassMap, Dataset, ExportedFrame, LabeledImage, ReadOptions
from fal_data.formats.files import iter_image_files

# The second name of each pair is that of CVAT and Pascal VOC.
MASK_DIRECTORIES = ("masks", "SegmentationClass")
IMAGE_DIRECTORIES = ("images", "JPEGImages")
CLASS_LIST_FILENAMES = ("mask_classes.txt", "classes.txt")
COLOR_MAP_FILENAME = "labelmap.txt"
COLOR_LINE_PATTERN = re.compile(r"([^:]+):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")
UNKNOWN_CLASS_ID = 256


def has_masks(source: Path) -> bool:
    """Return whether `source` contains one of MASK_DIRECTORIES."""
    return _find_first(source, MASK_DIRECTORIES) is not None


def read_masks(source: Path, options: ReadOptions) -> Dataset:
    """Read each mask in `source`, and pair it with the image that has the same stem."""
    if (mask_directory := _find_first(source, MASK_DIRECTORIES)) is None:
        raise InputError(f"{source} has no directory named {' or '.join(MASK_DIRECTORIES)}")
    reader = _MaskReader(source, options.class_map)
    image_directory = (
        options.image_directory or _find_first(source, IMAGE_DIRECTORIES) or source / IMAGE_DIRECTORIES[0]
    )
    images_by_stem = defaultdict(list)
    for file in iter_image_files(image_directory):
        images_by_stem[file.stem].append(file)
    splits: dict[str, list[LabeledImage]] = {"train": [], "val": [], "test": []}
    for file in natsorted(iter_image_files(mask_directory)):
        parents = file.relative_to(mask_directory.absolute()).parts[:-1]
        matches = images_by_stem.get(file.stem) or images_by_stem.get(re.sub(r"[_-]mask$", "", file.stem), [])
        if len(matches) > 1:
            matches = [
                image for image in matches if image.parent.parts[-len(parents) :] == parents
            ] or matches
        if len(matches) > 1:
            raise InputError(f"{file} is ambiguous: it matches both {matches[0]} and {matches[1]}")
        # Without an image, the mask's file name may still contain the id of one of the fleet's frames.
        image = LabeledImage(
            matches[0] if matches else file,
            reader.read_mask(file),
            has_pixels=bool(matches),
            covered_classes=reader.class_names,
        )
        splits[SPLITS.get(parents[0].lower(), "train") if parents else "train"].append(image)
    if not any(splits.values()):
        raise InputError(f"{mask_directory} contains no masks")
    if reader.seen_indices == {0, IGNORE_INDEX}:
        raise InputError(
            f"the masks in {mask_directory} contain only 0 and {IGNORE_INDEX}, and {IGNORE_INDEX} means"
            f" 'ignore'. If white is a class, add {COLOR_MAP_FILENAME} with lines such as 'background:0,0,0'"
            " and 'road:255,255,255'"
        )
    return Dataset(source, "mask", options.class_map.classes, splits["train"], splits["val"], splits["test"])


class _MaskReader:
    """Converts mask files to class ids, using the class list or the color map in `source`."""

    def __init__(self, source: Path, class_map: ClassMap) -> None:
        self.seen_indices: set[int] = set()  # every pixel value that was read as a class index
        color_map_file = source / COLOR_MAP_FILENAME
        self._names_by_color = _read_color_map(color_map_file) if color_map_file.is_file() else {}
        class_list_file = _find_first(source, CLASS_LIST_FILENAMES)
        self._has_class_list = class_list_file is not None
        names = (
            [line.strip() for line in read_lines(class_list_file) if line.strip()]
            if class_list_file
            else [*self._names_by_color.values()]
        )
        if not names:
            raise InputError(
                f"{source} needs {CLASS_LIST_FILENAMES[0]}, with one class per line, or {COLOR_MAP_FILENAME}"
            )
        class_map.declare_names(names)
        if len(class_map.classes) > IGNORE_INDEX or len(names) > IGNORE_INDEX:
            raise InputError(f"{source}: masks can have up to {IGNORE_INDEX} classes")
        # Tools label unpainted pixels "background". They are ignored unless the fleet has such a class.
        self._ids_by_name = {
            name: class_map.resolve_id(name)
            for name in (*names, *self._names_by_color.values())
            if class_map.has_name(name) or normalize_name(name) != "background"
        }
        class_map.check_unknown_names(source)
        self.class_names = frozenset(self._ids_by_name)
        self._ids_by_index = np.full(1 << 16, UNKNOWN_CLASS_ID, np.uint16)
        self._ids_by_index[: len(names)] = [self._ids_by_name.get(name, IGNORE_INDEX) for name in names]
        self._ids_by_index[IGNORE_INDEX] = IGNORE_INDEX

    def read_mask(self, file: Path) -> Mask:
        try:
            with Image.open(file, formats=["PNG", "BMP", "TIFF"]) as image:
                check_size(*image.size)
                class_ids = self._map_pixels(image)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        except Exception:  # Pillow's parsers raise many exception types
            raise InputError(
                f"{file} is corrupt or is not a PNG. JPEG is not supported, because it alters class values"
            ) from None
        return Mask(
            Mask(class_ids.astype(np.uint8)).png
        )  # compressed, so that a large dataset fits in memory

    def _map_pixels(self, image: Image.Image) -> np.ndarray:
        is_gray = image.mode in ("1", "L", "I", "I;16")
        if self._names_by_color and not (is_gray and self._has_class_list):
            return self._map_colors(image)
        indices = np.asarray(image.convert("L") if image.mode == "1" else image)
        if indices.ndim == 3:
            channels = np.asarray(image.convert("RGB"))
            if (channels != channels[..., :1]).any():
                raise InputError(f"its colors need a {COLOR_MAP_FILENAME}, with lines like 'road:128,64,128'")
            indices = channels[..., 0]
        class_ids = self._ids_by_index[indices]
        if (is_unknown := class_ids == UNKNOWN_CLASS_ID).any():
            raise InputError(f"it has pixels of value {indices[is_unknown][0]}, which is not a listed class")
        self.seen_indices.update(np.flatnonzero(np.bincount(indices.ravel())).tolist())
        return class_ids

    def _map_colors(self, image: Image.Image) -> np.ndarray:
        pixels = np.ascontiguousarray(image.convert("RGBA"))
        colors, inverse = np.unique(pixels.view("<u4"), return_inverse=True)
        class_ids = []
        for red, green, blue, alpha in colors.view(np.uint8).reshape(-1, 4).tolist():
            name = self._names_by_color.get((red, green, blue)) if alpha else None
            if alpha and name is None and [red, green, blue] != build_palette()[IGNORE_INDEX].tolist():
                raise InputError(
                    f"its color {red},{green},{blue} is not in {COLOR_MAP_FILENAME}; disable anti-aliasing"
                )
            class_ids.append(self._ids_by_name.get(name or "", IGNORE_INDEX))
        return np.array(class_ids)[inverse].reshape(pixels.shape[:2])


def _read_color_map(path: Path) -> dict[tuple[int, ...], str]:
    names_by_color: dict[tuple[int, ...], str] = {}
    for line_number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if line and not line.startswith("#"):
            if (match := COLOR_LINE_PATTERN.fullmatch(line)) is None:
                raise InputError(
                    f"{path}, line {line_number}: expected a name and a color, as in 'road:128,64,128'"
                )
            name, color = match[1].strip(), tuple(map(int, match.groups()[1:4]))
            if (first_name := names_by_color.setdefault(color, name)) != name:
                raise InputError(f"{path}, line {line_number}: {name!r} has the same color as {first_name!r}")
    return names_by_color


def _find_first(directory: Path, names: tuple[str, ...]) -> Path | None:
    return next((directory / name for name in names if (directory / name).exists()), None)


def write_masks(output_directory: Path, frames: Iterable[ExportedFrame], classes: list[str]) -> None:
    """Write `images/`, `masks/`, the class list and the color map.

    Masks are indexed PNGs, so each pixel is a class id and is also displayed as a color.
    """
    palette = build_palette()
    for frame in frames:
        frame.write_image(output_directory / "images" / frame.split)
        file = frame.prepare_path(output_directory / "masks" / frame.split, ".png")
        if isinstance(frame.label, Mask):
            image = Image.fromarray(frame.label.pixels)
            image.putpalette(palette.tobytes())
            image.save(file)
    (output_directory / CLASS_LIST_FILENAMES[0]).write_text("".join(f"{name}\n" for name in classes), "utf-8")
    lines = (f"{name}:{','.join(map(str, palette[index]))}::\n" for index, name in enumerate(classes))
    (output_directory / COLOR_MAP_FILENAME).write_text("".join(lines), "utf-8")


def check_class_name(name: str) -> None:
    """Raise InputError if `name` cannot be written to the color map."""
    if ":" in name or name.startswith("#"):
        raise InputError(
            f"the class {name!r} cannot be in {COLOR_MAP_FILENAME}: it contains a colon, or starts with #"
        )
