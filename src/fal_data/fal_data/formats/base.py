"""The types that all dataset readers and writers share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from fal_core.annotations.boxes import Box, clip_boxes
from fal_core.annotations.labels import Category, Label, LabelKind, fit_label_to_frame, get_boxes
from fal_core.errors import InputError
from fal_core.images.frames import Frame, FrameError, decode_file
from fal_core.utils.names import normalize_name

# The canonical name of a split, by the lowercase names that datasets use.
SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class LabeledImage:
    """An image of a dataset, not yet decoded, and its label."""

    path: Path
    label: Label
    size: tuple[float, float] | None = (1, 1)  # (width, height) that boxes refer to; None for the image's own
    has_label: bool = True  # False if it has no label file, which YOLO treats as a background image
    has_pixels: bool = True  # False if `path` is only a name
    reviewed: bool = False  # True if the format records that a person confirmed the label
    by_model: bool = False  # True if the format records that the labeling tool's model produced it
    embedded: bytes = field(default=b"", repr=False)  # the encoded image, if the dataset stores it inline
    # The names of the classes that its dataset was labeled for, or None for all of the fleet's.
    covered_classes: frozenset[str] | None = None
    has_class_list: bool = True  # False if `covered_classes` are only those that occur in the dataset

    def read(self) -> tuple[Frame, Label]:
        """Decode the image, and return it with its label in pixels. Raises FrameError."""
        if not self.has_pixels:
            raise FrameError(f"{self.path}: no image has its name; use --images")
        try:
            frame = decode_file(self.embedded or self.path.read_bytes())
        except FrameError as error:
            raise FrameError(f"{self.path}: {error}") from None
        height, width = frame.image.shape[:2]
        return frame, self.scale_label(width, height)

    def scale_label(self, width: int, height: int) -> Label:
        """Return the label for an upright image of `width` x `height` pixels, without duplicate boxes.

        Raises FrameError if the label was drawn on an image of another orientation or aspect ratio.
        """
        if isinstance(self.label, list):
            return self._scale_boxes(self.label, width, height)
        try:
            return fit_label_to_frame(self.label, width, height)
        except FrameError as error:
            raise FrameError(f"{self.path}: {error}") from None

    def _scale_boxes(self, boxes: list[Box], width: int, height: int) -> list[Box]:
        if self.size == (height, width) != (width, height) and self.size != (1, 1):
            raise FrameError(
                f"{self.path} is {width}x{height} when upright, but was labeled as {height}x{width}"
            )
        x_scale, y_scale = (width / self.size[0], height / self.size[1]) if self.size else (1, 1)
        scaled = [
            Box(
                box.x_min * x_scale,
                box.y_min * y_scale,
                box.x_max * x_scale,
                box.y_max * y_scale,
                box.class_id,
            )
            for box in dict.fromkeys(boxes)
        ]
        return clip_boxes(scaled, width, height)


@dataclass(frozen=True)
class UnlabeledImage:
    """An image that a dataset lists without a usable label.

    `state` is "waiting" if it has no annotation, "skipped" if a labeler skipped it, and "held" if its
    annotation is invalid, as `reason` explains.
    """

    name: str
    state: Literal["waiting", "skipped", "held"]
    reason: str = ""


class InvalidAnnotationError(Exception):
    """The annotation of one image cannot be converted to a label. The rest of the dataset is still read."""


@dataclass(frozen=True)
class Dataset:
    """The images of a dataset, by split. Class ids are indices into `classes`."""

    directory: Path
    kind: LabelKind
    classes: list[str]
    train: list[LabeledImage]
    validation: list[LabeledImage]
    test: list[LabeledImage] = field(default_factory=list)
    unlabeled: list[UnlabeledImage] = field(default_factory=list)


class ClassMap:
    """Maps class names to ids: those of `fleet_classes`, or new ids in order of appearance if it is empty.

    `aliases` maps additional names to ids.
    """

    def __init__(self, fleet_classes: list[str] | None, aliases: Mapping[str, int] | None = None) -> None:
        self.classes = list(fleet_classes or [])
        self._is_fixed = bool(fleet_classes)
        self._ids = {name: index for index, name in enumerate(self.classes)} | dict(aliases or {})
        self._normalized_ids = {normalize_name(name): index for name, index in self._ids.items()}
        self._unknown_names: dict[str, None] = {}  # an ordered set

    def declare_names(self, names: Iterable[str]) -> None:
        """Add a dataset's class list. With fixed classes this does nothing: only used names must match."""
        for name in () if self._is_fixed else names:
            self.resolve_id(name)

    def has_name(self, name: str) -> bool:
        """Return whether `name` is known, exactly or after normalization."""
        return name in self._ids or normalize_name(name) in self._normalized_ids

    def can_map(self, name: str) -> bool:
        """Return whether `name` is known or can be added."""
        return not self._is_fixed or self.has_name(name)

    def resolve_id(self, name: str) -> int:
        """Return the class id of `name`, adding the class unless the classes are fixed.

        An unknown name returns -1 and is recorded, so that `check_unknown_names` reports all of them at once.
        """
        if name in self._ids:
            return self._ids[name]
        if not self._is_fixed:
            self._ids[name] = len(self.classes)
            self._normalized_ids.setdefault(normalize_name(name), len(self.classes))
            self.classes.append(name)
        elif self.has_name(name):
            self._ids[name] = self._normalized_ids[normalize_name(name)]
        else:
            self._unknown_names[name] = None
        return self._ids.get(name, -1)

    def find_ids(self, names: Iterable[str]) -> frozenset[int]:
        """Return the ids of those of `names` that are known."""
        return frozenset(self.resolve_id(name) for name in names if self.has_name(name))

    def check_unknown_names(self, source: Path | str) -> None:
        """Raise InputError, naming `source`, if `resolve_id` was called with an unknown name."""
        if self._unknown_names:
            raise InputError(
                f"{source} has classes that the fleet lacks: {[*self._unknown_names]}."
                f" The fleet has {self.classes}"
            )


def resolve_category(names: list[str], class_map: ClassMap) -> Category:
    """Return the one class among an image's tag `names`, or raise InvalidAnnotationError.

    Tools allow tags that are not classes, such as "blurry", so unknown names are ignored if any is known.
    """
    distinct = list(dict.fromkeys(names))
    distinct = [name for name in distinct if class_map.can_map(name)] or distinct
    if len(distinct) != 1:
        raise InvalidAnnotationError(f"it has several classes, {distinct}" if distinct else "it has no class")
    return Category(class_map.resolve_id(distinct[0]))


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_dataset`, as a format's reader receives them."""

    kind: LabelKind
    class_map: ClassMap
    image_directory: Path | None
    include_test: bool


Reader = Callable[[Path, ReadOptions], Dataset]


class Readable(Protocol):
    """A local file or a stored blob."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class ExportedFrame:
    """A frame to write to a dataset. `width`, `height` and `label` are in pixels."""

    jpeg: Readable
    name: str  # the file name, without a suffix
    width: int
    height: int
    label: Label | None
    split: str = ""  # "train" or "val"; empty if the dataset has no splits
    covered_class_ids: frozenset[int] | None = None  # None if `label` covers all classes

    @property
    def boxes(self) -> list[Box]:
        """The boxes of the label. Empty if there is no label, or it is of another kind."""
        return [] if self.label is None else get_boxes(self.label)

    def write_image(self, directory: Path) -> None:
        """Copy the JPEG into `directory`, which is created if necessary."""
        self.prepare_path(directory, ".jpg").write_bytes(self.jpeg.read_bytes())

    def prepare_path(self, directory: Path, suffix: str) -> Path:
        """Create `directory` if necessary, and return the path of this frame's `suffix` file in it."""
        directory.mkdir(parents=True, exist_ok=True)
        return directory / f"{self.name}{suffix}"
