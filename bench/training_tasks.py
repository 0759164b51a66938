"""Accuracy and CPU time of training a segmenter or a classifier from its initial weights.

camvid: 100 random training frames, scored on the test split. crops: up to 40 boxes of each class of udacity's
training split, scored on up to 60 of each class of its validation split. mnist: the small CNN on 600 random
digits, scored on the test split. Evaluation is not timed.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import common
from fal_core.annotations.labels import Category, Label, get_boxes
from fal_core.task import Example
from fal_data.formats import LabeledImage, read_dataset
from fal_models.model import create_model

CAMVID_LABEL_COUNT, MNIST_LABEL_COUNT = 100, 600
TRAINING_CROPS_PER_CLASS, TEST_CROPS_PER_CLASS = 40, 60
MIN_CROP_SIDE = 8  # in pixels


class Case(NamedTuple):
    task: str
    classes: list[str]
    train: list[Example]
    test: list[Example]
    source: str | None = None


def make_example(image: np.ndarray, label: Label) -> Example:
    return Example(lambda: image, label)


def shuffle_images(images: Sequence[LabeledImage], seed: int) -> list[LabeledImage]:
    ordered = sorted(images, key=lambda image: image.path)
    return [ordered[index] for index in np.random.default_rng(seed).permutation(len(ordered))]


def load_camvid(assets: Path, seed: int) -> Case:
    dataset = read_dataset(assets / "data/camvid", kind="mask", include_test=True)
    train, test = (
        [make_example(frame.image, mask) for frame, mask in (image.read() for image in split)]
        for split in (shuffle_images(dataset.train, seed)[:CAMVID_LABEL_COUNT], dataset.test)
    )
    return Case("segmentation", dataset.classes, train, test)


def crop_boxes(images: Sequence[LabeledImage], max_count: int) -> list[Example]:
    """Return up to `max_count` crops of each class, with at most one of a class from each image."""
    crops: dict[int, list[Example]] = defaultdict(list)
    for image in images:
        if all(len(crops[box.class_id]) >= max_count for box in get_boxes(image.label)):
            continue
        frame, label = image.read()
        for class_id, box in {box.class_id: box for box in get_boxes(label)}.items():
            x_min, y_min, x_max, y_max = (max(0, round(value)) for value in box[:4])
            crop = frame.image[y_min:y_max, x_min:x_max]
            if min(crop.shape[:2]) >= MIN_CROP_SIDE and len(crops[class_id]) < max_count:
                crops[class_id].append(make_example(crop.copy(), Category(class_id)))
    return [example for examples in crops.values() for example in examples]


def load_crops(assets: Path, seed: int) -> Case:
    dataset = read_dataset(assets / "data/udacity")
    train = crop_boxes(shuffle_images(dataset.train, seed), TRAINING_CROPS_PER_CLASS)
    test = crop_boxes(shuffle_images(dataset.validation, 0), TEST_CROPS_PER_CLASS)
    return Case("classification", dataset.classes, train, test)


def load_mnist(assets: Path, seed: int) -> Case:
    arrays = dict(np.load(assets / "data/mnist/mnist.npz"))
    indices = np.random.default_rng(seed).permutation(len(arrays["x_train"]))[:MNIST_LABEL_COUNT]
    train, test = (
        [
            make_example(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR), Category(int(digit)))
            for image, digit in zip(arrays[f"x_{split}"][rows], arrays[f"y_{split}"][rows], strict=True)
        ]
        for split, rows in (("train", indices), ("test", slice(None)))
    )
    return Case("classification", list("0123456789"), train, test, "small-cnn")


CASES = {"camvid": load_camvid, "crops": load_crops, "mnist": load_mnist}


def measure_case(
    assets: Path, name: str, steps: int | None = None, seed: int = 0, source: str | None = None
) -> dict[str, object]:
    """Train on the case `name` for `steps` steps, or by default until convergence, and return the results."""
    case, completed_steps = CASES[name](assets, seed), []
    initial = create_model(case.classes, None, source or case.source, case.task)
    start = time.process_time()
    model = initial.train(case.train, steps, seed, lambda step, _: completed_steps.append(step))
    cpu_seconds, metric = time.process_time() - start, model.evaluate(case.test)
    return {
        "score": metric.overall,
        "class_scores": metric.by_class,
        "labels": len(case.train),
        "test_frames": len(case.test),
        "steps": completed_steps[-1],
        "cpu_seconds": cpu_seconds,
    }


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--steps", type=int, help="a fixed length (default: until convergence)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="as for fal init")
    args = parser.parse_args()
    common.set_thread_count(args.threads)
    common.print_results(measure_case(args.assets, args.case, args.steps, args.seed, args.model), args.json)


if __name__ == "__main__":
    main()
