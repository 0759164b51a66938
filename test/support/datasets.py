"""Small synthetic datasets."""

import cv2
import numpy as np

from fal_core.annotations.labels import Category, Mask
from fal_sim import scene

SHAPES = ["disc", "bar", "cross"]


def draw_shape(seed, side=32):
    """Return the image, class and mask of one of SHAPES on a noisy background, which is class 3."""
    rng, class_id = np.random.default_rng(seed), seed % 3
    x, y = rng.integers(side // 2 - 3, side // 2 + 4, 2).tolist()
    mask = np.full((side, side), 3, np.uint8)
    if class_id == 0:
        cv2.circle(mask, (x, y), side // 3, class_id, -1)
    else:
        mask[y - side // 8 : y + side // 8] = class_id
    if class_id == 2:
        mask[:, x - side // 8 : x + side // 8] = class_id
    colors = np.array([(220, 90, 90), (90, 220, 90), (90, 90, 220), (50, 50, 50)]) + rng.integers(
        -25, 25, (4, 3)
    )
    return (
        (colors[mask] + rng.normal(0, 12, (side, side, 3))).clip(0, 255).astype(np.uint8),
        Category(class_id),
        Mask(mask),
    )


def write_shapes(directory, kind, train, val):
    """Write class directories if `kind` is "class", and images with masks if it is "mask"."""
    for split, seeds in {"train": range(train), "val": range(1000, 1000 + val)}.items():
        for seed in seeds:
            image, category, mask = draw_shape(seed, 64)
            files = {
                "class": {f"{split}/{SHAPES[category.class_id]}": image},
                "mask": {f"images/{split}": image, f"masks/{split}": mask.pixels},
            }[kind]
            for subdirectory, pixels in files.items():
                (directory / subdirectory).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(directory / subdirectory / f"{seed}.png"), pixels)
    if kind == "mask":
        (directory / "mask_classes.txt").write_text("\n".join([*SHAPES, "ground"]))
    return directory


def write_arrays(path, train=240, test=30):
    """Write shape images and their classes to an .npz file, in the layout of MNIST."""
    images, labels, _ = zip(*map(draw_shape, range(train + test)), strict=True)
    images, labels = np.array(images), np.array([label.class_id for label in labels])
    np.savez(
        path, x_train=images[:train], y_train=labels[:train], x_test=images[train:], y_test=labels[train:]
    )
    return path


def write_yolo(directory, train, val=0):
    """Write frames of the synthetic scene as a YOLO dataset."""
    for seed, (split, count) in enumerate({"train": train, "val": val}.items()):
        for subdirectory in ("images", "labels"):
            (directory / subdirectory / split).mkdir(parents=True)
        for index, (image, boxes) in enumerate(scene.World(seed).render_survey(count)):
            cv2.imwrite(str(directory / f"images/{split}/{index}.png"), image)
            lines = [
                f"{class_id} {(x0 + x1) / 320} {(y0 + y1) / 256} {(x1 - x0) / 160} {(y1 - y0) / 128}\n"
                for x0, y0, x1, y1, class_id, _ in boxes
            ]
            (directory / f"labels/{split}/{index}.txt").write_text("".join(lines))
    (directory / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {scene.CLASSES}\n")
    return directory
