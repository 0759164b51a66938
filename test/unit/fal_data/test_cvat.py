import shutil
import zipfile

import pytest
from PIL import Image

from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import Category, is_same_label
from fal_core.errors import InputError
from fal_data.formats import detect_label_kind, read_dataset
from fal_data.formats.archives import open_archive

DOG = Box(20, 20, 80, 60, 1)
BOX = '<box label="dog" source="manual" occluded="0" xtl="20.00" ytl="20.00" xbr="80.00" ybr="60.00"/>'
LABELS = "<labels><label><name>bird</name></label><label><name>dog</name></label></labels>"


def write_export(directory, body, *images, meta=f"<job>{LABELS}</job>", encoding="utf-8"):
    for name in images:
        (directory / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 100)).save(directory / "images" / name)
    text = f"<annotations>\r\n<version>1.1</version><meta>{meta}</meta>{body}</annotations>"
    (directory / "annotations.xml").write_text(f'<?xml version="1.0" encoding="{encoding}"?>{text}', encoding)
    return directory


def make_image_xml(elements, name="a.jpg", attributes=""):
    return f'<image id="0" name="{name}" width="200" height="100" {attributes}>{elements}</image>'


def read_labels(source, kind="boxes"):
    dataset = read_dataset(source, ["cat", "dog"], kind=kind)
    return [entry.read()[1] for entry in dataset.train] + [
        entry.reason or entry.state for entry in dataset.unlabeled
    ]


@pytest.mark.parametrize(
    "elements",
    [
        BOX,
        BOX.replace("/>", '><attribute name="age">3</attribute></box>') + '<tag label="night"/>',
        BOX + '<points label="nose" points="1,2"/>',
        '<box label="dog" xtl="30" ytl="10" xbr="70" ybr="70" rotation="90.00"/>',
        '<polygon label="dog" points="20.00,30.00;80.00,20.00;50.00,60.00"/>',
        '<ellipse label="dog" cx="50" cy="40" rx="20" ry="30" rotation="270"/>',
        '<mask label="dog" rle="0, 2400" left="20" top="20" width="60" height="40"/>',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_shapes_convert_to_bounding_boxes(tmp_path, elements, encoding):
    write_export(tmp_path, make_image_xml(elements), "a.jpg", encoding=encoding)
    for source in (tmp_path, tmp_path / "annotations.xml"):
        assert is_same_label(read_labels(source)[0], [DOG])


def test_subsets_become_splits_and_labels_become_classes(tmp_path):
    body = make_image_xml(BOX, attributes='subset="Train"') + make_image_xml(
        "", attributes='subset="Validation"'
    )
    write_export(tmp_path, body, "Train/a.jpg", "Validation/a.jpg", meta=f"<project>{LABELS}</project>")
    dataset = read_dataset(tmp_path)
    assert [entry.path.parent.name for entry in dataset.train + dataset.validation] == ["Train", "Validation"]
    assert (dataset.classes, detect_label_kind(tmp_path)) == (["bird", "dog"], "boxes")


def test_tags_become_classes(tmp_path):
    tags = ['<tag label="dog"/><tag label="blurry"/>', "", '<tag label="dog"/><tag label="cat"/>']
    write_export(tmp_path, "".join(map(make_image_xml, tags)), "a.jpg")
    assert detect_label_kind(tmp_path) == "class"
    assert read_labels(tmp_path, "class") == [
        Category(1),
        "waiting",
        "it has several classes, ['dog', 'cat']",
    ]


def test_invalid_annotation_excludes_only_its_image(tmp_path):
    elements = [BOX, BOX.replace("dog", ""), '<polyline label="dog" points="1,2;3,4"/>']
    write_export(tmp_path, "".join(map(make_image_xml, elements)), "a.jpg")
    assert read_labels(tmp_path) == [[DOG], "a box has no class", "it has <polyline> and no box"]


def test_video_tracks_label_frames_until_outside(tmp_path):
    shapes = [
        f'frame="{frame}" keyframe="{int(frame != 13)}" outside="{int(frame == 16)}"'
        for frame in (10, 13, 16)
    ]
    track = "".join(BOX.replace('label="dog"', shape) for shape in shapes)
    meta = "<task><original_size><width>400</width><height>200</height></original_size></task>"
    frames = [f"frame_{frame:06}.PNG" for frame in (10, 13, 16)]
    write_export(tmp_path, f'<track id="0" label="dog">{track}</track>', *frames, meta=meta)
    assert read_labels(tmp_path) == [[Box(10, 10, 40, 30, 1)]] * 2 + [[]]
    assert read_labels(write_export(tmp_path, make_image_xml(BOX, "frame_000013"))) == [[DOG]]


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (f'<track label="dog">{BOX}</track>', "Export as 'CVAT for images'"),
        (make_image_xml(BOX.replace("dog", "wolf")), "lacks: .'wolf'"),
        (make_image_xml(BOX.replace("20.00", "20,00")), "image a.jpg: 'xtl' has '20,00'"),
        (make_image_xml(BOX.replace("80.00", "inf")), "not a number"),
        (make_image_xml('<box label="dog"/>'), "has no 'xtl'"),
        ("<image/>", "has no 'name'"),
        ("<image>", "not valid XML: mismatched tag: line 2"),
    ],
)
def test_invalid_export_error_names_cause(tmp_path, body, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_labels(write_export(tmp_path, body, "a.jpg"))


def test_entities_are_not_expanded(tmp_path):
    (tmp_path / "a.xml").write_text('<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>')
    with pytest.raises(InputError, match="not valid XML"):
        read_labels(tmp_path / "a.xml")


@pytest.mark.parametrize("subdirectory", [".", "task"])
def test_zip_is_extracted_and_errors_name_archive(tmp_path, subdirectory):
    write_export(tmp_path / "export" / subdirectory, make_image_xml(BOX), "a.jpg")
    shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    with zipfile.ZipFile(tmp_path / "export.zip", "a") as archive:
        archive.writestr("__MACOSX/._annotations.xml", "left by macOS")
    with open_archive(tmp_path / "export.zip") as source:
        assert read_labels(source) == [[DOG]]
    assert not source.exists()
    with (
        pytest.raises(InputError, match=rf"^{tmp_path}/export\.zip/"),
        open_archive(tmp_path / "export.zip") as source,
    ):
        read_dataset(source, ["cat"])
    (tmp_path / "cut.zip").write_bytes((tmp_path / "export.zip").read_bytes()[:-40])
    with pytest.raises(InputError, match="cannot be extracted"), open_archive(tmp_path / "cut.zip"):
        pass
