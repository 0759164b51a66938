"""The classes that a label covers, through imports, exports and `fal classes`."""

import json
import shutil

import pytest

from fal_cloud.fleet import Fleet
from fal_cloud.labeling import classes
from fal_core.annotations.boxes import Box
from fal_data.formats import read_dataset
from support.commands import run_expecting_error, run_fal
from support.datasets import SHAPES, write_shapes
from support.frames import make_noise_frame
from support.queues import (
    HEIGHT,
    WIDTH,
    enqueue_frames,
    get_coverages,
    get_frame_outcomes,
    label_in_app,
    run_fleet_command,
)
from support.tools import EXPORTERS, export_cvat_xml, export_label_studio_json, export_label_studio_min

FRAMES = [make_noise_frame(seed, (HEIGHT, WIDTH)) for seed in range(2)]
FRAME_IDS = [frame.id for frame in FRAMES]
CRATE, BARREL, CONE, PERSON = (Box(50, 25, 150, 75, class_id) for class_id in range(4))


@pytest.fixture
def fleet(fleet_directory):
    return Fleet(fleet_directory)


def add_dataset(fleet, names, labels, *options):
    """Import FRAMES as a YOLO dataset of `names`. Each of `labels` lists the names of one frame's boxes."""
    (directory := fleet.directory.parent / "-".join(names)).mkdir(exist_ok=True)
    (directory / "classes.txt").write_text("\n".join(names))
    for index, (frame, box_names) in enumerate(zip(FRAMES, labels, strict=True)):
        (directory / f"{index}.jpg").write_bytes(frame.jpeg)
        lines = [f"{names.index(name)} 0.5 0.5 0.5 0.5\n" for name in box_names]
        (directory / f"{index}.txt").write_text("".join(lines))
    return run_fleet_command(fleet, "dataset", "add", directory, *options)


@pytest.mark.on_backends_too
def test_dataset_replaces_only_the_classes_that_it_names(fleet):
    add_dataset(fleet, ["Crate", "barrel", "unknown"], [["Crate"], []])
    assert get_coverages(fleet, FRAME_IDS) == [{0, 1}] * 2
    for expected_count in (2, 0):
        assert add_dataset(fleet, ["cone"], [["cone"], []])["changed"] == expected_count
        assert get_frame_outcomes(fleet, FRAME_IDS) == [[CRATE, CONE], []]
        assert get_coverages(fleet, FRAME_IDS) == [{0, 1, 2}] * 2
    add_dataset(fleet, ["crate", "barrel", "person"], [["barrel"], []])
    assert get_frame_outcomes(fleet, FRAME_IDS) == [[CONE, BARREL], []]
    assert get_coverages(fleet, FRAME_IDS) == [None] * 2


def test_merged_import_does_not_let_old_dataset_revert_correction(fleet):
    add_dataset(fleet, ["crate", "barrel"], [["crate"], []], "--validation")
    label_in_app(fleet, FRAME_IDS[0], [BARREL])
    classes.add_class(fleet, "pallet")
    add_dataset(fleet, ["pallet"], [["pallet"], []])
    assert add_dataset(fleet, ["crate", "barrel"], [["crate"], []])["corrected_since"] == 1
    assert get_frame_outcomes(fleet, FRAME_IDS[:1]) == [[BARREL, CRATE._replace(class_id=4)]]


@pytest.mark.parametrize("exporter", EXPORTERS, ids=lambda exporter: exporter.__name__)
def test_tool_export_covers_its_class_list_or_its_used_classes(fleet, tmp_path, exporter):
    frames = enqueue_frames(fleet, [None] * 2)
    has_class_list = exporter not in (export_cvat_xml, export_label_studio_json, export_label_studio_min)
    for index, name in enumerate(["cone", "person"]):  # the second export corrects the only cone
        boxes = {frames[0]: [(name, *CONE[:4])], frames[1]: [("person", *PERSON[:4])]}
        run_fleet_command(fleet, "labels", "import", exporter(tmp_path / f"export-{index}", boxes))
        assert get_coverages(fleet, frames) == [{0, 2, 3} if has_class_list else {2, 3}] * 2
    assert get_frame_outcomes(fleet, frames) == [[PERSON]] * 2


@pytest.mark.parametrize(
    ("format_name", "name"),
    [("yolo", "out"), ("coco", "out.zip"), ("cvat", "out"), ("label-studio", "out.json")],
)
def test_export_keeps_coverage_in_this_and_another_fleet(fleet, _blank_fleet, tmp_path, format_name, name):
    add_dataset(fleet, ["crate", "cone"], [["cone"], []])
    label_in_app(fleet, FRAME_IDS[0], [CONE])
    arguments = ["labels", "export", tmp_path / name, "--labeled", "--format", format_name]
    warning = run_fal(*arguments, "--workdir", fleet.directory).stderr
    assert "1 of these labels do not cover every class" in warning
    assert "objects of: barrel, person." in warning
    other_fleet = Fleet(shutil.copytree(_blank_fleet, tmp_path / "other"))
    for target, expected_count in ((fleet, 0), (other_fleet, 2)):
        result = run_fleet_command(target, "labels", "import", tmp_path / name, "--reviewed")
        assert (result["changed"], get_coverages(target, FRAME_IDS)) == (expected_count, [None, {0, 2}])


def test_unchanged_export_extends_coverage_only_if_reviewed(fleet, tmp_path):
    add_dataset(fleet, ["cone"], [["cone"], []])
    result = run_fleet_command(fleet, "labels", "export", tmp_path / "out", "--labeled")
    assert (result["partial"], result["uncovered_classes"]) == (2, ["crate", "barrel", "person"])
    (tmp_path / "out/fal-coverage.json").write_text("{}")
    error = run_expecting_error("labels", "import", tmp_path / "out", "--workdir", fleet.directory)
    assert "fal-coverage.json" in error
    (tmp_path / "out/fal-coverage.json").unlink()
    assert run_fleet_command(fleet, "labels", "import", tmp_path / "out")["not_extended"] == 2
    assert get_coverages(fleet, FRAME_IDS) == [{2}] * 2
    run_fleet_command(fleet, "labels", "import", tmp_path / "out", "--reviewed")
    assert get_coverages(fleet, FRAME_IDS) == [None] * 2


def test_label_studio_task_covers_the_classes_at_its_export(fleet, tmp_path):
    add_dataset(fleet, ["cone"], [["cone"], ["cone"]])
    run_fleet_command(fleet, "labels", "export", file := tmp_path / "out.json", "--labeled")
    tasks = sorted(json.loads(file.read_text()), key=lambda task: FRAME_IDS.index(task["data"]["fal_frame"]))
    tasks[0]["annotations"][0] |= {"result": [], "lead_time": 3.5}
    file.write_text(json.dumps(tasks))
    classes.add_class(fleet, "pallet")
    run_fleet_command(fleet, "labels", "import", file)
    assert get_coverages(fleet, FRAME_IDS) == [{0, 1, 2, 3}, {2}]


def test_mask_dataset_covers_its_class_list(tmp_path):
    (image,) = read_dataset(
        write_shapes(tmp_path, "mask", 1, 0), ["pallet", *SHAPES, "ground"], kind="mask"
    ).train
    assert image.covered_classes == {*SHAPES, "ground"}


def test_classes_command_counts_covering_labels(fleet):
    add_dataset(fleet, ["cone"], [["cone"], []])
    label_in_app(fleet, FRAME_IDS[0], [CONE])
    output = run_fal("classes", "add", "pallet", "--workdir", fleet.directory).stdout
    assert " ".join(output.split()).count("pallet 0 of 2 0 of 0 A label that does not cover a class") == 1
    report = run_fleet_command(fleet, "classes", "list")
    assert (report["train"], [row["train"] for row in report["classes"]]) == (2, [1, 1, 2, 1, 0])
    assert "already has" in run_expecting_error("classes", "add", "Pallet", "--workdir", fleet.directory)
