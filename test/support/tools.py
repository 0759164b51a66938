"""Simulated exports of labeling tools: no images, and each tool's own file names and class ids.

Each exporter takes a directory and {frame id: [(class name, left, top, right, bottom)]}, in pixels.
It returns the path to import.
"""

import json
import shutil

from support.queues import HEIGHT, WIDTH

SIZE = {"original_width": WIDTH, "original_height": HEIGHT}
TOOL_CLASSES = ["person", "unused", "forklift", "cone", "crate"]


def _write_file(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content), newline="")
    return file


def _write_zip(directory):
    return shutil.make_archive(directory, "zip", directory)


def make_rectangle(name, left, top, right, bottom):
    fractions = {
        "x": left / WIDTH,
        "y": top / HEIGHT,
        "width": (right - left) / WIDTH,
        "height": (bottom - top) / HEIGHT,
    }
    return {key: 100 * value for key, value in fractions.items()} | {
        "rectanglelabels": [name] if name else []
    }


def export_label_studio_json(directory, annotations_by_frame):
    """In place of its boxes, a frame may have "skipped", or None for no annotation."""

    def build_annotations(boxes):
        if boxes in (None, "skipped"):
            return [{"result": [], "was_cancelled": True}] if boxes else []
        return [{"result": [SIZE | {"value": make_rectangle(*box)} for box in boxes], "lead_time": 4.2}]

    tasks = [
        {
            "annotations": build_annotations(boxes),
            "predictions": [4],
            "data": {"image": f"/data/upload/2/5e1f00aa-{frame_id}.jpg"},
        }
        for frame_id, boxes in annotations_by_frame.items()
    ]
    return _write_file(directory / "project-2-at-2026-01-01.json", tasks)


def export_label_studio_min(directory, annotations_by_frame):
    rows = [
        {"image": f"/data/local-files/?d=picks%2F0001_{frame_id}.jpg", "id": 1}
        | ({"label": [make_rectangle(*box) | SIZE for box in boxes]} if boxes else {})
        | {"annotator": 1, "annotation_id": 3, "lead_time": 4.2}
        for frame_id, boxes in annotations_by_frame.items()
    ]
    return _write_file(directory / "project-2-at-2026-01-01.json", rows)


def export_cvat_xml(directory, annotations_by_frame):
    images = "".join(
        f'<image id="0" name="images/0001_{frame_id}.jpg" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(
            '<box label="{}" source="manual" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(name or "", *sides)
            for name, *sides in boxes
        )
        + "</image>"
        for frame_id, boxes in annotations_by_frame.items()
    )
    return _write_file(directory / "annotations.xml", f"<annotations>{images}</annotations>")


def _build_coco(annotations_by_frame, name_template, first_id):
    category_ids = {name: category_id for category_id, name in enumerate(TOOL_CLASSES, first_id)}
    return {
        "images": [
            {"id": image, "file_name": name_template.format(frame_id), "width": WIDTH, "height": HEIGHT}
            for image, frame_id in enumerate(annotations_by_frame, first_id)
        ],
        "categories": [{"id": category_id, "name": name} for name, category_id in category_ids.items()],
        "annotations": [
            {"image_id": image, "category_id": category_ids.get(name), "bbox": [x, y, right - x, bottom - y]}
            for image, boxes in enumerate(annotations_by_frame.values(), first_id)
            for name, x, y, right, bottom in boxes
        ],
    }


def export_cvat_coco(directory, annotations_by_frame):
    _write_file(
        directory / "annotations/instances_default.json",
        _build_coco(annotations_by_frame, "default/0001_{}.jpg", 1),
    )
    return _write_zip(directory)


def export_label_studio_coco(directory, annotations_by_frame):
    _write_file(
        directory / "result.json",
        _build_coco(annotations_by_frame, "../../media/upload/2/5e1f00aa-{}.jpg", 0),
    )
    return _write_zip(directory)


def _write_yolo_labels(directory, annotations_by_frame, name_template, prefix="", line_ending="\n"):
    for frame_id, boxes in annotations_by_frame.items():
        lines = [
            f"{TOOL_CLASSES.index(name)} {(x + right) / 2 / WIDTH:.6f} {(y + bottom) / 2 / HEIGHT:.6f}"
            f" {(right - x) / WIDTH:.6f} {(bottom - y) / HEIGHT:.6f}{line_ending}"
            for name, x, y, right, bottom in boxes
        ]
        _write_file(directory / name_template.format(frame_id), prefix + "".join(lines))


def export_cvat_yolo(directory, annotations_by_frame):
    _write_yolo_labels(directory, annotations_by_frame, "obj_train_data/0001_{}.txt")
    _write_file(directory / "obj.names", "\n".join(TOOL_CLASSES))
    _write_file(
        directory / "train.txt",
        "".join(f"data/obj_train_data/0001_{frame_id}.jpg\n" for frame_id in annotations_by_frame),
    )
    return _write_zip(directory)


def export_label_studio_yolo(directory, annotations_by_frame):
    _write_yolo_labels(directory, annotations_by_frame, "labels/0c4d11e2__5e1f00aa-{}.txt")
    _write_file(directory / "classes.txt", "\n".join(TOOL_CLASSES))
    _write_file(directory / "notes.json", {"categories": [{"id": 0, "name": TOOL_CLASSES[0]}]})
    return _write_zip(directory)


def export_edited_yolo(directory, annotations_by_frame):
    """YOLO files as a Windows text editor saves them, with a byte order mark and CRLF."""
    _write_yolo_labels(
        directory, annotations_by_frame, "labels/{}.txt", prefix="\ufeff", line_ending="\r\n\r\n"
    )
    return _write_file(
        directory / "data.yaml", f"train: images\r\nnames: {dict(enumerate(TOOL_CLASSES))}\r\n"
    )


EXPORTERS = [
    export_label_studio_json,
    export_label_studio_min,
    export_cvat_xml,
    export_cvat_coco,
    export_label_studio_coco,
    export_cvat_yolo,
    export_label_studio_yolo,
    export_edited_yolo,
]
