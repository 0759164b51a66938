"""The labeled frames that an experiment runs on, from any supported source."""

import hashlib
import itertools
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from fal_core.annotations.labels import Category, Label, LabelKind, serialize_label
from fal_core.errors import InputError
from fal_core.images.frames import Frame
from fal_core.task import choose_task
from fal_data.formats import LabeledImage, detect_label_kind, read_dataset
from fal_offline.compare.experiment import Experiment
from fal_sim import robot_assignment, scenarios, scene

SCENE = "scene"
SCENE_ROBOTS = 3
MAX_SCENE_FRAMES = 50_000  # all are held in memory
MAX_ARRAY_BYTES = 8 << 30
TEST_BLOCKS, TEST_EVERY = 20, 5


@dataclass(frozen=True)
class Sample:
    """A labeled frame, decoded on demand by `read`."""

    read: Callable[[], tuple[Frame, Label]]
    label: Label  # for its classes and box count; only `read` scales it to the frame's pixels


@dataclass(frozen=True)
class Corpus:
    """The training and test splits of an experiment. `fingerprint` identifies their content."""

    task: str
    kind: LabelKind
    classes: list[str]
    train: list[Sample]
    test: list[Sample]
    test_split: str
    fingerprint: str
    sources: dict[str, list[int]]  # indices into `train`, by robot, if the dataset names sources
    is_ordered: bool = True  # whether `train` may be in time order


def load_corpus(data: str, experiment: Experiment) -> Corpus:
    """Load `data`, which is the path of a dataset or an .npz file, or "scene" for the synthetic scene."""
    path = Path(data)
    if data != SCENE and not path.exists():
        raise InputError(f"{data} does not exist. This needs {experiment.needs}")
    # A directory named "scene" that holds no dataset may be the output directory.
    is_scene = data == SCENE and not (path.exists() and detect_label_kind(path))
    is_arrays = path.suffix.lower() == ".npz"
    dataset_kind = "boxes" if is_scene else "class" if is_arrays else detect_label_kind(path)
    if dataset_kind is None:
        raise InputError(
            f"{data} is not a YOLO or COCO dataset, class directories, an .npz, or images with masks"
        )
    task, kind = choose_task(experiment.task, experiment.model, dataset_kind)
    if kind != dataset_kind and (is_scene or is_arrays):
        raise InputError(f"{data} has no labels for {task}")
    if is_scene:
        return _generate_scene_corpus(task, experiment)
    return _load_array_corpus(task, path) if is_arrays else _load_dataset_corpus(task, kind, path)


def _generate_scene_corpus(task: str, experiment: Experiment) -> Corpus:
    robots = experiment.dealing.robots or SCENE_ROBOTS
    count = experiment.rounds * (experiment.dealing.frames or scenarios.SCENE_FRAMES_PER_ROUND)
    if robots * count > MAX_SCENE_FRAMES:
        raise InputError(
            f"the scene would have {robots * count:,} frames, over the limit of {MAX_SCENE_FRAMES:,};"
            " use fewer robots or rounds"
        )
    world = scene.World(seed=0)
    patrols = (
        view
        for robot in range(robots)
        for view in itertools.islice(world.render_patrol(robot, robots), count)
    )
    survey = scene.World(seed=1).render_survey(scenarios.SCENE_VALIDATION_FRAMES)
    train, test = (
        [Sample(partial(_wrap_image, *view), view[1]) for view in views] for views in (patrols, survey)
    )
    sources = {
        f"robot{robot + 1}": list(range(robot * count, (robot + 1) * count)) for robot in range(robots)
    }
    return Corpus(task, "boxes", scene.CLASSES, train, test, "another world", SCENE, sources)


def _wrap_image(image: np.ndarray, label: Label) -> tuple[Frame, Label]:
    return Frame(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.shape[2] == 1 else image), label


def _load_dataset_corpus(task: str, kind: LabelKind, path: Path) -> Corpus:
    dataset = robot_assignment.order_for_playback(read_dataset(path, kind=kind, include_test=True))
    train = dataset.train
    split, test = (
        ("test", dataset.test) if any(image.label for image in dataset.test) else ("val", dataset.validation)
    )
    if not test:
        # In blocks, so that few test frames have a neighbor in time among the training frames.
        block_size = -(-len(train) // TEST_BLOCKS)
        held_out = [index // block_size % TEST_EVERY == TEST_EVERY - 1 for index in range(len(train))]
        split, test = "a fifth of train", list(itertools.compress(train, held_out))
        train = [image for image, is_held_out in zip(train, held_out, strict=True) if not is_held_out]
    if not train or not any(image.label for image in test):
        raise InputError(f"{path} has too few labeled frames for both a training and a test split")
    digest = hashlib.sha256(repr(dataset.classes).encode())
    for image in [*train, *test]:
        digest.update(
            repr((image.path.name, image.path.stat().st_size, serialize_label(image.label))).encode()
        )
    indices = {id(image): index for index, image in enumerate(train)}
    sources = {
        name: [indices[id(image)] for image in images if id(image) in indices]
        for name, images in robot_assignment.group_by_source(dataset).items()
    }
    samples = (_to_samples(train), _to_samples(test))
    return Corpus(
        task,
        kind,
        dataset.classes,
        *samples,
        split,
        digest.hexdigest(),
        sources,
        robot_assignment.is_in_time_order(dataset),
    )


def _to_samples(images: Sequence[LabeledImage]) -> list[Sample]:
    return [Sample(image.read, image.label) for image in images]


def _load_array_corpus(task: str, path: Path) -> Corpus:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARRAY_BYTES:
                raise ValueError(f"it is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
            fingerprint = repr(sorted((member.filename, member.CRC) for member in archive.infolist()))
        with np.load(path) as arrays:
            splits = [
                _convert_split(arrays[f"x_{name}"], arrays[f"y_{name}"], name) for name in ("train", "test")
            ]
            names = arrays["classes"].astype(str).tolist() if "classes" in arrays else None
        class_ids = np.unique(np.concatenate([labels for _, labels in splits])).tolist()
        if names is not None and not 0 <= class_ids[0] <= class_ids[-1] < len(names):
            raise ValueError(
                f"its labels run from {class_ids[0]} to {class_ids[-1]}, and it names {len(names)} classes"
            )
    except (KeyError, OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} must be an .npz of x_train, y_train, x_test and y_test: {error}") from None
    categories = {
        class_id: Category(class_id if names else index) for index, class_id in enumerate(class_ids)
    }
    train, test = (
        [
            Sample(partial(_wrap_image, x, categories[y]), categories[y])
            for x, y in zip(images, labels.tolist(), strict=True)
        ]
        for images, labels in splits
    )
    return Corpus(
        task, "class", names or list(map(str, class_ids)), train, test, "test", fingerprint, {}, False
    )


def _convert_split(images: np.ndarray, labels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[3] not in (1, 3) or images.size == 0:
        raise ValueError(
            f"x_{name} must have shape (frames, height, width),"
            f" or (frames, height, width, 3) for RGB, not {images.shape}"
        )
    if labels.size != len(images) or labels.dtype.kind not in "iuf" or (labels % 1 != 0).any():
        raise ValueError(f"y_{name} must have one integer for each of the {len(images)} frames")
    if images.dtype != np.uint8:
        if images.dtype.kind not in "iuf" or not 0 <= images.min() <= images.max() <= 255:
            raise ValueError(f"x_{name} must hold values from 0 to 255, or from 0 to 1")
        images = np.rint(images * (255 if images.max() <= 1 else 1)).astype(np.uint8)
    return np.ascontiguousarray(images[..., ::-1]), labels.reshape(-1).astype(int)
