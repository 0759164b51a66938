import cv2
import numpy as np
import pytest
from PIL import Image

from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import IGNORE_INDEX, Category, Mask, build_palette, is_same_label
from fal_core.errors import InputError
from fal_data.formats import FORMATS, ExportedFrame, check_class_names, detect_label_kind, read_dataset
from support.datasets import write_shapes, write_yolo
from support.frames import make_noise_frame

INDICES = np.array([[0, 1, 1, IGNORE_INDEX], [0, 0, 1, 1]], np.uint8)
COLORS = np.zeros((256, 3), np.uint8)
COLORS[[0, 1, IGNORE_INDEX]] = [(10, 200, 0), (128, 64, 128), build_palette()[IGNORE_INDEX]]
LABELMAP = "# label:color_rgb:parts:actions\r\nbackground:0,0,0::\r\nroad:128,64,128::\r\nsky:10,200,0::\r\n"


def write_and_read_mask(directory, image, class_files=None, name="masks/a.png"):
    for subdirectory in ("images", name.split("/")[0]):
        (directory / subdirectory).mkdir(exist_ok=True)
    cv2.imwrite(str(directory / "images/a.jpg"), np.zeros((2, 4, 3), np.uint8))
    image.save(directory / name)
    for file, text in (
        {"mask_classes.txt": "\ufeffsky\r\nRoad \r\n\r\n"} if class_files is None else class_files
    ).items():
        (directory / file).write_bytes(text.encode())
    return read_dataset(directory, ["road", "sky"], kind="mask").train[0].read()[1].pixels


def make_indexed_image():
    image = Image.fromarray(INDICES)
    image.putpalette(COLORS.tobytes())
    return image


@pytest.mark.parametrize(
    ("image", "class_files", "name"),
    [
        (Image.fromarray(INDICES), None, "masks/a.png"),
        (Image.fromarray(INDICES), None, "masks/a_mask.PNG"),
        (Image.fromarray(INDICES.astype(np.uint16)), None, "masks/a.png"),
        (Image.fromarray(INDICES).convert("RGB"), None, "masks/a.png"),
        (Image.fromarray(INDICES.repeat(3, 0).repeat(3, 1)), None, "masks/a.png"),
        (make_indexed_image(), None, "masks/a.png"),
        (make_indexed_image().convert("RGB").quantize(), {"labelmap.txt": LABELMAP}, "masks/a.png"),
        (Image.fromarray(COLORS[INDICES]), {"labelmap.txt": LABELMAP}, "SegmentationClass/a.png"),
        (
            Image.fromarray(COLORS[INDICES] * (INDICES != IGNORE_INDEX)[..., None]),
            {"labelmap.txt": LABELMAP},
            "masks/a.png",
        ),
    ],
)
def test_mask_variants_map_classes_by_name(tmp_path, image, class_files, name):
    assert write_and_read_mask(tmp_path, image, class_files, name).tolist() == [
        [1, 0, 0, IGNORE_INDEX],
        [1, 1, 0, 0],
    ]


@pytest.mark.parametrize(
    ("image", "options", "expected_message"),
    [
        (Image.fromarray(INDICES + 7), {}, "pixels of value 7"),
        (Image.fromarray((INDICES == 1).astype(np.uint8) * 255), {}, "only 0 and 255"),
        (Image.fromarray(COLORS[INDICES]), {}, "colors need a labelmap.txt"),
        (Image.fromarray(COLORS[INDICES] + 1), {"class_files": {"labelmap.txt": LABELMAP}}, "anti-aliasing"),
        (Image.fromarray(INDICES), {"name": "masks/a.jpg"}, "not a PNG"),
        (Image.fromarray(INDICES), {"class_files": {}}, "needs mask_classes.txt"),
        (Image.fromarray(INDICES), {"class_files": {"classes.txt": "sky\nriver"}}, "fleet lacks: .'river'"),
        (Image.fromarray(INDICES), {"class_files": {"labelmap.txt": "sky=1,2,3"}}, "line 1"),
        (Image.fromarray(INDICES.T.copy()), {}, "2x4, which does not fit a frame of 4x2"),
        (Image.fromarray(INDICES), {"name": "masks/b.png"}, "no image has its name"),
    ],
)
def test_invalid_mask_is_rejected(tmp_path, image, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        write_and_read_mask(tmp_path, image, **options)


def test_class_directories_map_by_name_and_skip_hidden_files(tmp_path):
    data = write_shapes(tmp_path, "class", 6, 3)
    for ignored_file in ("train/.ipynb_checkpoints/x.png", "train/bar/._1.png", "train/_unlabeled/y.png"):
        (data / ignored_file).parent.mkdir(exist_ok=True)
        (data / ignored_file).write_bytes(b"")
    dataset = read_dataset(data, ["Cross", "disc", "bar"], kind="class")
    assert sorted((image.path.stem, image.label.class_id) for image in dataset.train) == [
        (str(seed), [1, 2, 0][seed % 3]) for seed in range(6)
    ]
    assert len(dataset.validation) == 3
    (data / "train/stray.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"stray\.png is not in a class directory"):
        read_dataset(data, kind="class")


def test_class_named_train_is_not_split(tmp_path):
    data = write_shapes(tmp_path, "class", 6, 0) / "train"
    (data / "bar").rename(data / "train")
    assert read_dataset(data, kind="class").classes == ["cross", "disc", "train"]


def test_label_kind_is_detected_from_layout(tmp_path):
    datasets = [
        write_yolo(tmp_path / "y", 2, 2),
        *(write_shapes(tmp_path / kind, kind, 3, 3) for kind in ("class", "mask")),
    ]
    assert [detect_label_kind(directory) for directory in [*datasets, tmp_path / "y/images/val"]] == [
        "boxes",
        "class",
        "mask",
        None,
    ]


@pytest.mark.parametrize(
    ("kind", "format_name"), [(kind, name) for name in FORMATS for kind in FORMATS[name].label_kinds]
)
def test_write_then_read_preserves_labels(tmp_path, kind, format_name):
    rng, classes = np.random.default_rng(0), ["é b", "null", "3"]
    labels = {
        "boxes": [[Box(1.5, 2, 30, 40.25, 2), Box(0, 0, 64, 48, 0)], [], [Box(3, 4, 5, 6, 1)]],
        "class": [Category(2), Category(0), Category(1)],
        "mask": [Mask(rng.choice([0, 1, 2, IGNORE_INDEX], (48, 64)).astype(np.uint8)) for _ in range(3)],
    }[kind]
    (tmp_path / "frame.jpg").write_bytes(make_noise_frame(0).jpeg)
    frames = [
        ExportedFrame(tmp_path / "frame.jpg", f"f{index}", 64, 48, label, "val" if index == 2 else "train")
        for index, label in enumerate(labels)
    ]
    FORMATS[format_name].write(tmp_path / "out", frames, classes)
    dataset = read_dataset(tmp_path / "out", classes, kind=kind)
    images = sorted(dataset.train, key=lambda image: image.path.name) + dataset.validation
    assert all(is_same_label(image.read()[1], label) for image, label in zip(images, labels, strict=True))


@pytest.mark.parametrize("dataset_format", FORMATS.values(), ids=FORMATS)
def test_unlabeled_frame_is_written_to_declared_directory(tmp_path, dataset_format):
    (tmp_path / "frame.jpg").write_bytes(b"jpeg")
    dataset_format.write(
        tmp_path / "out", [ExportedFrame(tmp_path / "frame.jpg", "a", 64, 48, None)], ["cat"]
    )
    assert (tmp_path / "out" / dataset_format.unlabeled_image_directory / "a.jpg").read_bytes() == b"jpeg"


@pytest.mark.parametrize(
    ("name", "rejecting_kind"),
    [("a/b", "class"), (".a", "class"), ("_unlabeled", "class"), ("a:b", "mask"), ("#a", "mask")],
)
def test_class_name_is_rejected_only_if_format_cannot_store_it(name, rejecting_kind):
    with pytest.raises(InputError, match=f"the class {name!r} cannot be"):
        check_class_names(["cat", name], rejecting_kind)
    for kind in {"boxes", "class", "mask"} - {rejecting_kind}:
        check_class_names(["cat", name], kind)
