import cv2
import numpy as np
import pytest

from fal_core.annotations.boxes import Box
from fal_core.errors import InputError
from fal_data.formats import read_dataset

CONFIG = "train: images/train\nval: images/val\nnames: [cat, dog]\n"
LABEL = "1 0.5 0.5 0.5 0.25\n"
DOG = Box(20, 15, 60, 25, 1)


def write_dataset(directory, config=CONFIG, label=LABEL):
    for split in ("train", "val"):
        (directory / "images" / split).mkdir(parents=True)
        (directory / "labels" / split).mkdir(parents=True)
        cv2.imwrite(str(directory / "images" / split / "é 1.JPG"), np.zeros((40, 80, 3), np.uint8))
        (directory / "labels" / split / "é 1.txt").write_bytes(label.encode())
    (directory / "images/train/._é 1.JPG").write_text("left by macOS")
    (directory / "list.txt").write_text("./images/train/é 1.JPG\r\n\r\n")
    (directory / "data.yaml").write_text(config)
    return directory


def read_boxes(dataset):
    return [image.read()[1] for image in dataset.train]


@pytest.mark.parametrize(
    "label",
    [
        LABEL,
        "\ufeff" + LABEL.replace("\n", "\r\n"),
        f"\n\n  {LABEL}\n",
        LABEL * 2,
        "1.0\t0.5\t0.5\t0.5\t0.25 0.93",
        "1 0.25 0.375 0.75 0.375 0.5 0.625",
        LABEL + "0 0.5 0.5 0 0.2\n",
    ],
)
def test_label_file_variants(tmp_path, label):
    assert read_boxes(read_dataset(write_dataset(tmp_path, label=label))) == [[DOG]]


@pytest.mark.parametrize(
    "config",
    [
        "train: images/train\nnames: {0: cat, 1: dog}",
        "path: /home/someone/else\ntrain: [images/train]\nnames: [cat, dog]\ndownload: raise SystemExit",
        "train: ../images/train\nnames: [cat, dog]",
        "train: images\\train\nnames: [cat, dog]",
        "train: list.txt\nnames: [cat, dog]",
    ],
)
def test_config_variants(tmp_path, config):
    dataset = read_dataset(write_dataset(tmp_path / "set", config))
    assert (dataset.classes, read_boxes(dataset)) == (["cat", "dog"], [[DOG]])


def test_classes_map_by_name_and_unknown_class_is_reported(tmp_path):
    assert read_boxes(read_dataset(write_dataset(tmp_path), ["Dog", "bird", "cat"])) == [
        [DOG._replace(class_id=0)]
    ]
    with pytest.raises(InputError, match=r"lacks: \['dog'\]"):
        read_dataset(tmp_path, ["cat"])


def test_training_images_are_excluded_from_validation(tmp_path):
    assert (
        read_dataset(write_dataset(tmp_path, CONFIG.replace("images/val", "images/train"))).validation == []
    )


@pytest.mark.parametrize(
    "label", ["2 .5 .5 .1 .1", "1 40 20 30 10", "1 .5 .5", "1 0,5 0,5 0,1 0,1", "1 nan 0 0 0"]
)
def test_invalid_label_error_names_file_and_line(tmp_path, label):
    with pytest.raises(InputError, match=r"é 1\.txt, line 2: "):
        read_dataset(write_dataset(tmp_path, label=LABEL + label))
