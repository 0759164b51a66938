import base64
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import Category, is_same_label
from fal_core.errors import InputError
from fal_data.formats import data_urls, detect_label_kind, read_dataset, shapes
from fal_data.formats.base import ClassMap
from fal_data.formats.label_studio.config import build_interface

FRAME_ID = "0123456789abcdef01234567"
DOG = Box(20, 20, 80, 60, 1)
RECTANGLE = {"x": 10, "y": 20, "width": 30, "height": 40, "rotation": 0}
SIZE = {"original_width": 200, "original_height": 100}


def make_region(*names, key="rectanglelabels", **overrides):
    return {"type": key, **SIZE, "value": RECTANGLE | {key: list(names)} | overrides}


def make_annotation(*results, day=1, **overrides):
    return {
        "result": list(results),
        "updated_at": f"2026-01-{day:02}T10:00:00.5Z",
        "lead_time": 3,
    } | overrides


def make_task(*annotations, image=f"/data/upload/3/9f8e7d6c-0001_{FRAME_ID}.jpg"):
    predictions = [{"result": [make_region("cat")]}]
    return {"id": 1, "data": {"image": image}, "annotations": list(annotations), "predictions": predictions}


def read_single_label(directory, rows, kind="boxes", encoding="utf-8"):
    """Return the label of the only image in `rows`, or its state and reason if it has no label."""
    (directory / "export.json").write_text(json.dumps(rows), encoding)
    dataset = read_dataset(directory / "export.json", ["cat", "dog"], kind=kind)
    (result,) = [image.scale_label(200, 100) for image in dataset.train] + [
        f"{entry.state} {entry.reason}".strip() for entry in dataset.unlabeled
    ]
    return result


@pytest.mark.parametrize(
    ("results", "boxes"),
    [
        ([make_region("dog")], [DOG]),
        ([make_region(" Dog")], [DOG]),
        ([make_region("dog") | {"image_rotation": 90}], [DOG]),
        ([make_region("dog") | {"original_width": 640, "original_height": 320}], [DOG]),
        ([make_region("dog", x=40, y=60, width=-30, height=-40)], [DOG]),
        ([make_region("dog", x=40, width=20, height=60, rotation=90)], [DOG]),
        ([make_region("dog", x=40, y=60, rotation=180)], [DOG]),
        ([make_region("dog", x=90, y=-10)], [Box(180, 0, 200, 30, 1)]),
        ([make_region("dog"), make_region("cat", width=0), make_region(width=0, x=3)], [DOG]),
        ([{"type": "rectangle", **SIZE, "value": RECTANGLE}, make_region("dog", key="labels")], [DOG]),
        (
            [make_region("dog"), make_region("occluded", key="choices"), make_region("a note", key="text")],
            [DOG],
        ),
        ([make_region("dog"), {"type": "relation", "from_id": "a", "to_id": "b", "labels": []}], [DOG]),
        (
            [make_region("dog"), {"value": {"choices": ["night"]}}, {"value": {"x": 1, "y": 1, "width": 1}}],
            [DOG],
        ),
        ([{**SIZE, "value": {"points": [[10, 20], [40, 30], [20, 60]], "polygonlabels": ["dog"]}}], [DOG]),
        (
            [
                {
                    **SIZE,
                    "value": {
                        "x": 25,
                        "y": 40,
                        "radiusX": 10,
                        "radiusY": 30,
                        "rotation": 90,
                        "ellipselabels": ["dog"],
                    },
                }
            ],
            [DOG],
        ),
        ([make_region("dog"), make_region("cat")], [DOG, DOG._replace(class_id=0)]),
        ([], []),
    ],
)
def test_regions_convert_to_bounding_boxes(tmp_path, results, boxes):
    assert is_same_label(read_single_label(tmp_path, [make_task(make_annotation(*results))]), boxes)


REJECTED = [{"accepted": False, "created_at": "2026-01-02T00:00:00Z"}]


@pytest.mark.parametrize(
    "annotations",
    [
        [make_annotation(make_region("dog"), day=2), make_annotation(make_region("cat"))],
        [make_annotation(make_region("cat")), make_annotation(make_region("dog"))],
        [make_annotation(make_region("dog")), make_annotation(make_region("cat"), day=2, was_cancelled=True)],
        [
            make_annotation(make_region("dog")),
            make_annotation(make_region("cat"), day=2, last_action="rejected"),
        ],
        [make_annotation(make_region("dog"), reviews=REJECTED, last_action="fixed_and_accepted")],
        [make_annotation(make_region("dog"), reviews=REJECTED, day=3)],
        [make_annotation(make_region("dog"), parent_prediction=7)],
    ],
)
def test_latest_valid_annotation_is_selected(tmp_path, annotations):
    assert is_same_label(read_single_label(tmp_path, [make_task(*annotations)]), [DOG])
    assert is_same_label(read_single_label(tmp_path, [make_task(entry) for entry in annotations]), [DOG])


@pytest.mark.parametrize(
    ("row", "state"),
    [
        (make_task(), "waiting"),
        (make_task() | {"drafts": [make_annotation(make_region("dog"))]}, "waiting"),
        (make_task(make_annotation(make_region("cat"), parent_prediction=7, lead_time=None)), "waiting"),
        (make_task(make_annotation(make_region("cat"), was_cancelled=True)), "skipped"),
        (make_task(make_annotation(make_region("cat"), reviews=REJECTED)), "held a reviewer rejected it"),
        (make_task(make_annotation(make_region("dog"), make_region(x=50))), "held a box has no class"),
        (make_task(make_annotation(make_region("dog", "cat"))), "held a box has several classes"),
        (make_task(make_annotation(make_region("dog", x=None))), "held a box has no position"),
        (
            make_task(make_annotation({"value": RECTANGLE | {"rotation": 5, "labels": ["dog"]}})),
            "held a box is rotated",
        ),
        (
            make_task(make_annotation({"value": {"rle": [1], "brushlabels": ["dog"]}})),
            "held it has a brush stroke",
        ),
        (make_task(make_annotation({"value": {"x": 1, "y": 1, "width": 1}})), "held it has key points"),
    ],
)
def test_unfinished_or_invalid_annotation_gives_no_label(tmp_path, row, state):
    assert read_single_label(tmp_path, [row]).startswith(state)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_min(tmp_path, encoding):
    row = {"photo": f"s3://bucket/{FRAME_ID}.jpg", "site": "cat", "id": 5}
    metadata = {"annotator": 1, "annotation_id": 9, "updated_at": "2026-01-01T10:00:00Z", "lead_time": 2}
    boxes = {"tag": [make_region("dog")["value"] | SIZE]}
    assert is_same_label(read_single_label(tmp_path, [row | boxes | metadata], encoding=encoding), [DOG])
    assert read_single_label(tmp_path, [row | metadata]) == []
    assert read_single_label(tmp_path, [row | dict.fromkeys(metadata)]) == "waiting"
    assert read_single_label(tmp_path, [row | {"tag": "dog"} | metadata], "class") == Category(1)
    assert "several classes" in read_single_label(
        tmp_path, [row | {"tag": {"choices": ["dog", "cat"]}} | metadata], "class"
    )


def test_class_is_only_known_choice(tmp_path):
    choices = [{"value": {"choices": [name]}} for name in ("blurry", "dog")]
    assert read_single_label(tmp_path, [make_task(make_annotation(*choices))], "class") == Category(1)
    assert detect_label_kind(tmp_path / "export.json") == detect_label_kind(tmp_path) == "class"
    assert read_single_label(tmp_path, [make_task(make_annotation())], "class") == "held it has no class"
    with pytest.raises(InputError, match=r"lacks: \['blurry'"):
        read_single_label(tmp_path, [make_task(make_annotation(choices[0]))], "class")


@pytest.mark.parametrize(
    "reference",
    [
        "/data/upload/3/9f8e7d6c-my_photo_1.JPG",
        "/data/local-files/?d=photos/my%20photo%20(1).JPG",
        "https://example.test/photos/my%20photo%20(1).JPG?signature=a/b.c",
        "C:\\photos\\my photo (1).JPG",
    ],
)
def test_image_references_resolve_to_local_files(tmp_path, reference):
    (tmp_path / "mine").mkdir()
    Image.new("RGB", (200, 100)).save(tmp_path / "mine/my photo (1).JPG")
    (tmp_path / "a.json").write_text(
        json.dumps([make_task(make_annotation(make_region("dog")), image=reference)])
    )
    dataset = read_dataset(tmp_path / "a.json", image_directory=tmp_path / "mine")
    assert dataset.classes == ["dog"]
    assert is_same_label(dataset.train[0].read()[1], [DOG._replace(class_id=0)])


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([], "has no tasks"),
        ([1], "list of tasks"),
        ([{"data": {"text": "hello"}}], "task 1: 'data' has no image"),
        ([make_task(make_annotation(make_region("wolf"), make_region("fox", x=1)))], "lacks: .'wolf', 'fox'"),
        (
            [make_task(), make_task(make_annotation(make_region("dog", x="1,5")))],
            "task 2: annotations.0.result.0.value.x",
        ),
        ([make_task(make_annotation(make_region("dog", x=math.nan)))], "finite"),
    ],
)
def test_invalid_export_error_names_cause(tmp_path, rows, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_single_label(tmp_path, rows)


@given(st.floats(1, 99), st.floats(1, 99), st.floats(-720, 720))
def test_rotated_shape_bounds(width, height, degrees):
    left, top, right, bottom = shapes.compute_box_bounds(-width, -height, width, height, degrees)
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    assert (right, bottom) == pytest.approx((width * cos + height * sin, width * sin + height * cos))
    assert (left, top) == pytest.approx((-right, -bottom))
    _, _, half_width, half_height = shapes.compute_ellipse_bounds(0, 0, width, height, degrees)
    assert min(width, height) - 1e-9 <= half_width <= right + 1e-9
    assert half_height <= bottom + 1e-9


@given(st.binary())
def test_data_url_round_trip_ends_in_frame_id(jpeg):
    url = data_urls.encode_data_url(jpeg, FRAME_ID)
    assert base64.b64decode(url.partition(",")[2], validate=True).startswith(jpeg)
    assert (url.rpartition("/")[2], data_urls.decode_data_url(url)) == (FRAME_ID, jpeg)
    assert data_urls.decode_data_url(f"data:image/png;base64,{base64.b64encode(jpeg).decode()}") == jpeg


def test_existing_config_is_extended_and_preserved():
    config = """<View><!-- ours --><Image name="img" value="$photo"/>
    <RectangleLabels name="zones" toName="img"><Label value="dock"/></RectangleLabels>
    <RectangleLabels name="things" toName="img"><Label value="Dog" alias="d" hotkey="q"/></RectangleLabels>
    </View>"""
    assert build_interface("boxes", ClassMap(["dog"]), config).config == config
    interface = build_interface("boxes", ClassMap(["hound", '<b>"cat"', "US$5"], {"dog": 0}), config)
    assert (interface.control_name, interface.image_name, interface.image_key) == ("things", "img", "photo")
    assert interface.class_names == ["d", '<b>"cat"', "US$5"]
    assert all(part in interface.config for part in ("<!-- ours -->", '"dock"', 'value="hound"', "&lt;b&gt;"))
    assert build_interface("boxes", ClassMap(["hound", '<b>"cat"', "US$5"]), interface.config) == interface
    with pytest.raises(InputError, match="needs an <Image> with <Choices>"):
        build_interface("class", ClassMap(["dog"]), config)
