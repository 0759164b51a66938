import json

import pytest
from PIL import Image

from fal_core.annotations.boxes import Box
from fal_core.errors import InputError
from fal_data.formats import read_dataset

DOG = Box(20, 15, 60, 25, 1)


def make_coco(file_name="a.jpg", first_id=1, **overrides):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": 80, "height": 40}],
        "categories": [{"id": first_id, "name": "dog"}, {"id": 90, "name": "unused"}],
        "annotations": [
            {"image_id": 7, "category_id": first_id, "bbox": [20, 15, 40, 10]},
            {"image_id": 7, "category_id": first_id, "bbox": [0, 0, 80, 40], "iscrowd": 1},
        ],
    } | overrides


def write_dataset(directory, annotations, image, content, encoding="utf-8", size=(80, 40), **save_options):
    for path in (directory / annotations, directory / image):
        path.parent.mkdir(parents=True, exist_ok=True)
    (directory / annotations).write_text(json.dumps(content), encoding)
    Image.new("RGB", size).save(directory / image, **save_options)
    return directory


def read_boxes(images):
    return [image.read()[1] for image in images]


@pytest.mark.parametrize(
    ("annotations", "image", "content"),
    [
        ("annotations/instances_train2017.json", "train2017/a.jpg", make_coco()),
        ("annotations/instances_default.json", "images/default/a.jpg", make_coco()),
        ("train/_annotations.coco.json", "train/a.jpg", make_coco(first_id=0)),
        ("result.json", "images/a.jpg", make_coco("/label-studio/data/upload/1/a.jpg")),
        ("mine.json", "x/y/a.jpg", make_coco("y\\a.jpg")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tool_export_layouts(tmp_path, annotations, image, content, encoding):
    write_dataset(tmp_path, annotations, image, content, encoding)
    for source in (tmp_path, tmp_path / annotations):
        assert read_boxes(read_dataset(source, ["cat", "dog"]).train) == [[DOG]]


def test_splits_are_inferred_from_paths(tmp_path):
    for split in ("train", "valid", "test"):
        write_dataset(tmp_path, f"{split}/_annotations.coco.json", f"{split}/a.jpg", make_coco())
    dataset = read_dataset(tmp_path)
    assert [image.path.parent.name for image in dataset.train + dataset.validation] == ["train", "valid"]
    assert (dataset.classes, len(dataset.validation)) == (["dog"], 1)


def test_boxes_refer_to_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_dataset(tmp_path, "a.json", "a.jpg", make_coco(), size=(40, 80), exif=exif)
    assert read_boxes(read_dataset(tmp_path, ["cat", "dog"]).train) == [[DOG]]
    write_dataset(tmp_path, "a.json", "a.jpg", make_coco(), size=(80, 40), exif=exif)
    with pytest.raises(InputError, match="labeled as 80x40"):
        read_boxes(read_dataset(tmp_path).train)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (make_coco("b.jpg"), "references b.jpg"),
        (make_coco(categories=[{"id": 1, "name": "wolf"}]), "wolf"),
        (make_coco(categories=[]), "category 1"),
        (make_coco(images=[]), "image_id"),
        (make_coco(annotations=[{"image_id": 7, "category_id": 1, "bbox": [1, 2]}]), "annotations.0.bbox"),
    ],
)
def test_invalid_dataset_error_names_cause(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_dataset(write_dataset(tmp_path, "a.json", "a.jpg", content), ["dog"])
