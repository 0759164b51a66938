"""`fal labels export` and `fal labels import`, with simulated exports of each labeling tool."""

import json
import shutil

import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.labeling import classes, exports
from fal_cloud.store.blobs import get_frame_key
from fal_cloud.store.schema import FrameRow
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import Category, Mask
from fal_core.errors import InputError
from support.cloud import list_stored_frames
from support.commands import run_expecting_error, run_fal
from support.datasets import SHAPES
from support.frames import make_noise_frame
from support.queues import (
    HEIGHT,
    WIDTH,
    enqueue_frames,
    get_frame_outcomes,
    label_in_app,
    list_label_versions,
    run_fleet_command,
    set_prelabel,
)
from support.tools import (
    EXPORTERS,
    export_cvat_xml,
    export_edited_yolo,
    export_label_studio_json,
    export_label_studio_min,
)

PRELABEL, CONE, PERSON = (
    Box(10.123, 20.456, 50.789, 60.5, 0, 0.7),
    Box(5, 6, 70, 80, 2),
    Box(100, 10, 120, 90, 3),
)
BOX_FORMATS = ["label-studio", "cvat", "coco", "yolo"]
for_each_exporter = pytest.mark.parametrize("exporter", EXPORTERS, ids=lambda exporter: exporter.__name__)


@pytest.fixture
def fleet(fleet_directory):
    return Fleet(fleet_directory)


@pytest.fixture
def import_export(fleet, tmp_path):
    """Return a function that runs an exporter from `support.tools`, and imports its output."""
    directories = (tmp_path / f"export-{number}" for number in range(99))

    def import_export(exporter, annotations_by_frame, *options):
        (directory := next(directories)).mkdir()
        return run_fleet_command(
            fleet, "labels", "import", exporter(directory, annotations_by_frame), *options
        )

    return import_export


def to_named_boxes(*boxes, names=("crate", "barrel", "cone", "person")):
    return [(names[box.class_id], *box[:4]) for box in boxes]


@for_each_exporter
def test_classes_match_by_name_and_frames_by_id(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 3)
    result = import_export(
        exporter, {frames[0]: to_named_boxes(PERSON), frames[1]: to_named_boxes(CONE, PERSON)}
    )
    assert (result["labeled"], result["boxes"], result["warnings"]) == (2, 3, [])
    assert get_frame_outcomes(fleet, frames) == [[PERSON], [CONE, PERSON], "queued"]


@for_each_exporter
def test_unknown_class_aborts_import(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 2)
    with pytest.raises(InputError, match=r"lacks: \['forklift'\]"):
        import_export(exporter, {frames[0]: to_named_boxes(CONE), frames[1]: [("forklift", 1, 2, 3, 4)]})
    assert get_frame_outcomes(fleet, frames) == ["queued"] * 2


@for_each_exporter
def test_boxes_are_clipped_and_zero_area_boxes_dropped(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 2)
    zero_width = ("cone", 30, 30, 30, 50)
    import_export(exporter, {frames[0]: [("cone", -10, 50, 230, 120), zero_width], frames[1]: [zero_width]})
    assert get_frame_outcomes(fleet, frames) == [[Box(0, 50, WIDTH, HEIGHT, 2)], []]


@for_each_exporter
def test_import_is_idempotent_and_correction_replaces_label(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 2)
    first = {frames[0]: to_named_boxes(CONE, PERSON), frames[1]: to_named_boxes(CONE)}
    assert import_export(exporter, first)["changed"] == 2
    assert import_export(exporter, first | {frames[0]: to_named_boxes(PERSON, CONE)})["changed"] == 0
    assert len(list_label_versions(fleet)) == 2
    assert import_export(exporter, first | {frames[1]: to_named_boxes(PERSON)})["changed"] == 1
    assert get_frame_outcomes(fleet, frames) == [[CONE, PERSON], [PERSON]]


@for_each_exporter
def test_stale_export_does_not_revert_later_correction(fleet, import_export, exporter):
    (frame,) = enqueue_frames(fleet, [None])
    import_export(exporter, {frame: to_named_boxes(CONE)})
    label_in_app(fleet, frame, [PERSON])
    assert (
        import_export(exporter, {frame: to_named_boxes(CONE)})["corrected_since"],
        get_frame_outcomes(fleet, [frame]),
    ) == (
        1,
        [[PERSON]],
    )
    import_export(exporter, {frame: to_named_boxes(CONE, PERSON)})
    assert get_frame_outcomes(fleet, [frame]) == [[CONE, PERSON]]


@for_each_exporter
def test_all_empty_import_requires_flag(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 2)
    with pytest.raises(InputError, match=r"2 are empty, and 0 have no label.*--all-empty"):
        import_export(exporter, dict.fromkeys(frames, ()))
    assert get_frame_outcomes(fleet, frames) == ["queued"] * 2
    assert import_export(exporter, dict.fromkeys(frames, ()), "--all-empty")["empty"] == 2
    assert get_frame_outcomes(fleet, frames) == [[], []]


@for_each_exporter
def test_empty_frame_is_background_only_if_reviewed(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 3)
    label_in_app(fleet, frames[2], [PERSON])
    export = {frames[0]: to_named_boxes(CONE), frames[1]: [], frames[2]: []}
    if exporter not in (export_label_studio_json, export_label_studio_min, export_edited_yolo):
        assert import_export(exporter, export)["unconfirmed"] == 2
        assert get_frame_outcomes(fleet, frames) == [[CONE], "queued", [PERSON]]
        import_export(exporter, export, "--reviewed")
    else:
        import_export(exporter, export)
    assert get_frame_outcomes(fleet, frames) == [[CONE], [], []]


@pytest.mark.on_backends_too
def test_empty_skipped_and_unlabeled_are_distinct(fleet, import_export):
    frames = enqueue_frames(fleet, [[PRELABEL]] * 5)
    label_in_app(fleet, frames[4], [PERSON])
    result = import_export(
        export_label_studio_json,
        dict(zip(frames, [to_named_boxes(CONE), [], "skipped", None, "skipped"], strict=True)),
    )
    assert get_frame_outcomes(fleet, frames) == [[CONE], [], "skipped", "queued", [PERSON]]
    assert (result["empty"], result["skipped"], result["left_in_queue"]) == (1, 1, 1)


@pytest.mark.parametrize("exporter", [exporter for exporter in EXPORTERS if "yolo" not in exporter.__name__])
def test_box_without_class_excludes_only_its_frame(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 2)
    (warning,) = import_export(
        exporter, {frames[0]: to_named_boxes(CONE), frames[1]: [*to_named_boxes(CONE), (None, 1, 2, 30, 40)]}
    )["warnings"]
    assert frames[1] in warning
    assert warning.endswith("a box has no class")
    assert get_frame_outcomes(fleet, frames) == [[CONE], "queued"]


@pytest.mark.parametrize("format_name", BOX_FORMATS)
def test_unedited_export_labels_nothing_after_prelabels_change(fleet, tmp_path, format_name):
    frames = enqueue_frames(fleet, [[PRELABEL, PERSON], [], None, [PRELABEL]])
    output_path = tmp_path / ("out.json" if format_name == "label-studio" else "out.zip")
    assert run_fleet_command(fleet, "labels", "export", output_path, "--format", format_name)["frames"] == 4
    set_prelabel(fleet, frames[0], [CONE])
    label_in_app(fleet, frames[3], [CONE])
    assert run_fleet_command(fleet, "labels", "import", output_path)["left_in_queue"] == 3
    assert get_frame_outcomes(fleet, frames) == ["queued", "queued", "queued", [CONE]]
    run_fleet_command(fleet, "labels", "import", output_path, "--reviewed")
    reviewed = [[Box(10.1, 20.5, 50.8, 60.5, 0), PERSON], [], []]
    assert get_frame_outcomes(fleet, frames[:3]) == (
        ["queued"] * 3 if format_name == "label-studio" else reviewed
    )


@pytest.mark.parametrize("exporter", EXPORTERS[2:], ids=lambda exporter: exporter.__name__)
def test_prelabel_is_recognized_after_rounding_and_reordering(fleet, import_export, tmp_path, exporter):
    frames = enqueue_frames(fleet, [[PRELABEL, PERSON]] * 2)
    run_fleet_command(fleet, "labels", "export", tmp_path / "out")
    rounded = Box(10, 20, 51, 60, 0)
    import_export(exporter, {frames[0]: to_named_boxes(PERSON, rounded), frames[1]: to_named_boxes(rounded)})
    assert get_frame_outcomes(fleet, frames) == ["queued", [rounded]]


def test_cvat_auto_annotations_are_unconfirmed(fleet, tmp_path):
    frames = enqueue_frames(fleet, [None])
    file = export_cvat_xml(tmp_path, {frames[0]: to_named_boxes(CONE)})
    file.write_text(file.read_text().replace("manual", "auto"))
    assert (
        run_fleet_command(fleet, "labels", "import", file)["unconfirmed"],
        get_frame_outcomes(fleet, frames),
    ) == (1, ["queued"])


@for_each_exporter
def test_import_maps_renamed_class_and_skips_deleted_frame(fleet, import_export, exporter):
    frames = enqueue_frames(fleet, [None] * 2)
    with fleet.store.write() as session:
        classes.rename_class(session, 2, "pylon", "boxes")
    deletion.delete_frame(fleet, frames[1])
    (warning,) = import_export(exporter, {frame: to_named_boxes(CONE) for frame in frames})["warnings"]
    assert "permanently deleted" in warning
    assert (get_frame_outcomes(fleet, frames[:1]), frames[1] in list_stored_frames(fleet)) == (
        [[CONE]],
        False,
    )


@pytest.mark.on_backends_too
def test_deleted_frame_is_recognized_by_content(fleet, tmp_path):
    frames = enqueue_frames(fleet, [[PRELABEL]] * 2)
    run_fleet_command(fleet, "labels", "export", output_path := tmp_path / "out")
    deletion.delete_frame(fleet, frames[0])
    for file in list(output_path.glob("*/0001_*")):
        file.rename(file.with_stem("mine"))
    assert "permanently deleted" in run_fleet_command(fleet, "dataset", "add", output_path)["warnings"][0]
    assert frames[0] not in list_stored_frames(fleet)


def test_frame_with_conflicting_labels_is_excluded(fleet, tmp_path):
    frames = enqueue_frames(fleet, [None] * 2)
    (tmp_path / "classes.txt").write_text("cone\nperson")
    for name, line in {f"a-{frames[0]}": "0", f"b-{frames[0]}": "1", frames[1]: "0"}.items():
        (tmp_path / f"{name}.txt").write_text(f"{line} 0.5 0.5 1 1")
    shutil.copytree(tmp_path, tmp_path / "set", ignore=shutil.ignore_patterns("fleet", "set"))
    assert (
        "with different labels"
        in run_fleet_command(fleet, "labels", "import", tmp_path / "set")["warnings"][0]
    )
    assert get_frame_outcomes(fleet, frames) == ["queued", [Box(0, 0, WIDTH, HEIGHT, 2)]]


def test_directory_with_two_formats_is_rejected(fleet, tmp_path):
    frames = enqueue_frames(fleet, [[PRELABEL]])
    run_fleet_command(fleet, "labels", "export", output_path := tmp_path / "out")
    file = export_cvat_xml(output_path, {frames[0]: to_named_boxes(CONE)})
    with pytest.raises(InputError, match=r"labels in annotations\.xml and in YOLO"):
        run_fleet_command(fleet, "labels", "import", output_path)
    assert run_fleet_command(fleet, "labels", "import", file)["labeled"] == 1


@pytest.mark.parametrize("format_name", BOX_FORMATS)
def test_labeled_export_preserves_splits_in_new_fleet(fleet, tmp_path, format_name):
    other_fleet = Fleet(
        shutil.copytree(fleet.directory, tmp_path / "other", ignore=shutil.ignore_patterns("*.lock"))
    )
    frames = enqueue_frames(fleet, [None] * 3)
    for frame, label in zip(frames, [[CONE, PERSON], [], [PERSON]], strict=True):
        label_in_app(fleet, frame, label)
    with fleet.store.write() as session:
        session.get_one(FrameRow, frames[2]).purpose = "validation"
    run_fleet_command(fleet, "labels", "export", tmp_path / "out", "--labeled", "--format", format_name)
    added = run_fleet_command(other_fleet, "dataset", "add", tmp_path / "out")
    assert (added["labeled"], added["validation"]) == (2, 1)
    assert get_frame_outcomes(other_fleet, frames) == get_frame_outcomes(fleet, frames)
    assert run_fleet_command(fleet, "labels", "import", tmp_path / "out")["changed"] == 0


@pytest.mark.on_backends_too
def test_exports_meet_tool_requirements(fleet, tmp_path, monkeypatch):
    frames = enqueue_frames(fleet, [[Box(-5, 25, 50, 300, 0, 0.5)], None, None])
    run_fleet_command(fleet, "labels", "export", tmp_path / "coco", "--format", "coco")
    coco = json.loads((tmp_path / "coco/annotations/instances_default.json").read_text())
    assert (coco["categories"][0], coco["annotations"][0]["bbox"]) == (
        {"id": 1, "name": "crate"},
        [0, 25, 50, 75],
    )
    assert (coco["info"], coco["licenses"], coco["annotations"][0]["segmentation"]) == ({}, [], [])

    file = tmp_path / "tasks.json"
    result = run_fleet_command(
        fleet, "labels", "export", file, "--limit", 2, "--image-url", "http://files.test/a"
    )
    first, second = json.loads(file.read_text())
    assert first["data"]["image"] == f"http://files.test/a/0001_{frames[0]}.jpg"
    assert (tmp_path / f"tasks-images/0001_{frames[0]}.jpg").read_bytes() == make_noise_frame(
        0, (HEIGHT, WIDTH)
    ).jpeg
    value = {"x": 0, "y": 25, "width": 25, "height": 75, "rotation": 0, "rectanglelabels": ["crate"]}
    assert first["predictions"][0]["result"][0]["value"] == value
    assert not {"annotations", "predictions"} & second.keys()
    assert '<Label value="crate" />' in result["label_config"]

    with pytest.raises(InputError, match="it may hold labels"):
        run_fleet_command(fleet, "labels", "export", file)
    monkeypatch.setattr(exports, "MAX_UPLOAD_BYTES", 60_000)
    with pytest.raises(InputError, match="use --limit 2"):
        run_fleet_command(fleet, "labels", "export", tmp_path / "large.json")


@pytest.mark.on_backends_too
def test_failed_export_leaves_no_files(fleet, tmp_path):
    fleet.files.remove([get_frame_key(enqueue_frames(fleet, [None] * 2)[1])])
    (output_path := tmp_path / "out").mkdir()
    for path in (output_path, output_path / "new", output_path / "new.json"):
        with pytest.raises(FileNotFoundError):
            run_fleet_command(fleet, "labels", "export", path)
    assert not any(output_path.iterdir())


def test_import_command_reports_imported_and_excluded_frames(fleet, tmp_path):
    frames = enqueue_frames(fleet, [None] * 3)
    file = export_cvat_xml(
        tmp_path, {frames[0]: to_named_boxes(CONE), frames[1]: [], frames[2]: [(None, 1, 2, 3, 4)]}
    )
    result = run_fal("labels", "import", file, "--workdir", fleet.directory)
    assert "Labels: 1 for training" in result.stdout
    assert "--reviewed" in result.stdout
    assert f"{frames[2]}.jpg: a box has no class" in result.stderr
    assert "LABEL_STUDIO_API_KEY" in run_expecting_error("labels", "sync", "--workdir", fleet.directory)


@pytest.mark.parametrize("format_name", ["folders", "cvat", "label-studio"])
def test_classification_import_ignores_unconfirmed_prelabels(tmp_path, format_name):
    fleet = Fleet.create(tmp_path / "fleet", SHAPES, "small-cnn", task="classification")
    frames = enqueue_frames(fleet, [Category(0, 0.6), Category(1, 0.9), None])
    run_fleet_command(fleet, "labels", "export", output_path := tmp_path / "out", "--format", format_name)
    if format_name == "folders":
        (file,) = output_path.glob("disc/*")
        file.rename(output_path / "cross" / file.name)
    elif format_name == "cvat":
        file = output_path / "annotations.xml"
        file.write_text(file.read_text().replace('label="disc"', 'label="cross"'))
    else:
        tasks = json.loads(output_path.read_text())
        tasks[0]["annotations"] = json.loads(json.dumps(tasks[0]["predictions"]).replace("disc", "cross"))
        output_path.write_text(json.dumps(tasks))
    assert run_fleet_command(fleet, "labels", "import", output_path)["left_in_queue"] == 2
    assert get_frame_outcomes(fleet, frames) == [Category(2), "queued", "queued"]
    run_fleet_command(fleet, "labels", "import", output_path, "--reviewed")
    assert get_frame_outcomes(fleet, frames[1:]) == [
        "queued" if format_name == "label-studio" else Category(1),
        "queued",
    ]


def test_segmentation_accepts_masks_and_rejects_other_formats(tmp_path, monkeypatch):
    fleet = Fleet.create(tmp_path / "fleet", SHAPES, "random", task="segmentation")
    prelabel = Mask(make_noise_frame(0, (HEIGHT // 2, WIDTH // 2)).image[..., 0] % 3)
    frames = enqueue_frames(fleet, [prelabel, None])
    run_fleet_command(fleet, "labels", "export", output_path := tmp_path / "out")
    assert run_fleet_command(fleet, "labels", "import", output_path)["unconfirmed"] == 1
    run_fleet_command(fleet, "labels", "import", output_path, "--reviewed")
    assert get_frame_outcomes(fleet, frames) == [prelabel.resize(WIDTH, HEIGHT), "queued"]
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "unused")
    for args, expected_message in [
        (["export", tmp_path / "tasks.json"], "exports as masks"),
        (
            ["import", export_cvat_xml(tmp_path, {frames[1]: to_named_boxes(CONE)})],
            "'Segmentation mask' export",
        ),
        (["sync"], "export its masks"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            run_fleet_command(fleet, "labels", *args)
