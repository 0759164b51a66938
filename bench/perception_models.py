"""The models and frames of `perception.py`, and ultralytics' own OpenVINO exports of those models."""

import dataclasses
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fal_core.annotations.boxes import Box, clip_boxes
from fal_core.task import Example
from fal_data.formats import read_dataset
from fal_data.sources import SourceOptions, open_sources
from fal_models.inference import calibration
from fal_sim import scene

WIDTH, HEIGHT = 960, 540
IMAGE_SIZE = 640
INPUT_SHAPE = (384, 640)
COCO_CLASS_COUNT = 80
COCO_IDS = {"car": 2, "pedestrian": 0}
SCENE_TILES = (4, 3)  # columns and rows, which give the scene's objects their own size at `IMAGE_SIZE`
SCENE_TRAINING_STEPS = 600


@dataclass(frozen=True)
class Workload:
    """A checkpoint, with frames of `WIDTH` x `HEIGHT` pixels that it finds objects in."""

    weights: Path
    calibration_images: list[np.ndarray]
    timed_images: list[np.ndarray]
    test_examples: list[Example]


def create_coco_workload(assets: Path, directory: Path) -> Workload:
    """COCO's YOLOv8n, timed on a dashcam clip. It is calibrated and scored on separate CamVid drives."""
    dataset = read_dataset(assets / "data/camvid/data.yaml", include_test=True)
    class_ids = {dataset.classes.index(name): coco_id for name, coco_id in COCO_IDS.items()}

    def read_example(item) -> Example:
        frame, boxes = item.read()
        scored = [
            box._replace(class_id=class_ids[box.class_id]) for box in boxes if box.class_id in class_ids
        ]
        return _crop_example(frame.image, scored)

    (video,) = open_sources(assets / "data/video", SourceOptions())
    sample = dataset.train[:: len(dataset.train) // calibration.FRAME_COUNT][: calibration.FRAME_COUNT]
    return Workload(
        Path(shutil.copyfile(assets / "models/yolov8n.pt", directory / "yolov8n.pt")),
        [read_example(item).read() for item in sample],
        [item.frame.image for item in video.iter_frames()],
        list(map(read_example, dataset.test)),
    )


def create_scene_workload(name: str, directory: Path) -> Workload:
    """The architecture `name` with 80 classes, trained on the synthetic scene and run on its tiles."""
    if not (weights := directory / f"{name}.pt").exists():
        _train_on_scene(name, weights)
    test_examples = _make_tiled_examples(world_seed=1, count=100)
    calibration_images = [example.read() for example in _make_tiled_examples(0, calibration.FRAME_COUNT)]
    return Workload(weights, calibration_images, [example.read() for example in test_examples], test_examples)


def export_openvino(workload: Workload, python: str) -> dict[str, Path]:
    """Return the exports by precision. Each has the frames' exact input shape, the fastest setting."""
    weights = workload.weights
    paths = {
        "f32": weights.with_name(f"{weights.stem}_openvino_model"),
        "int8": weights.with_name(f"{weights.stem}_int8_openvino_model"),
    }
    if not paths["int8"].exists():
        (directory := weights.with_suffix("") / "images").mkdir(parents=True, exist_ok=True)
        for index, image in enumerate(workload.calibration_images):
            cv2.imwrite(str(directory / f"{index}.png"), image)
        (data := directory.with_name("data.yaml")).write_text(
            f"train: images\nval: images\nnc: {COCO_CLASS_COUNT}"
        )
        script = Path(__file__).with_name("perception_export.py")
        subprocess.run([python, script, weights, data, *map(str, INPUT_SHAPE)], stdout=sys.stderr, check=True)
    return paths


def _train_on_scene(name: str, weights: Path) -> None:
    import fal_models.families.ultralytics  # noqa: F401, I001
    import torch
    from ultralytics.nn.tasks import DetectionModel

    from fal_models.families.ultralytics.export import export_detector
    from fal_models.model import Model, create_model

    torch.manual_seed(0)
    untrained = DetectionModel(f"{name}.yaml", nc=COCO_CLASS_COUNT, verbose=False)
    torch.save({"model": untrained}, untrained_path := weights.with_stem("untrained"))
    checkpoint = create_model(None, scene.WIDTH, untrained_path).checkpoint
    examples = [
        Example(lambda image=image: image, boxes) for image, boxes in scene.World(0).render_survey(200)
    ]
    model = Model(dataclasses.replace(checkpoint, pretrained=False))
    model = model.train(examples, SCENE_TRAINING_STEPS, 0, lambda *_: None).with_image_size(IMAGE_SIZE)
    weights.write_bytes(export_detector(model.checkpoint, "pt", []))


def _make_tiled_examples(world_seed: int, count: int) -> list[Example]:
    columns, rows = SCENE_TILES
    views = list(scene.World(world_seed).render_survey(count * columns * rows))
    examples = []
    for index in range(count):
        image, boxes = np.empty((rows * scene.HEIGHT, columns * scene.WIDTH, 3), np.uint8), []
        for (row, column), (tile, tile_boxes) in zip(
            np.ndindex(rows, columns), views[index::count], strict=True
        ):
            x, y = column * scene.WIDTH, row * scene.HEIGHT
            image[y : y + scene.HEIGHT, x : x + scene.WIDTH] = tile
            boxes += [Box(*np.add(box[:4], [x, y, x, y]), box.class_id) for box in tile_boxes]
        examples.append(_crop_example(image, boxes))
    return examples


def _crop_example(image: np.ndarray, boxes: list[Box]) -> Example:
    """Scale `image` and its `boxes` to `WIDTH`, and crop the bottom to `HEIGHT`."""
    scale = WIDTH / image.shape[1]
    cropped = cv2.resize(image, None, fx=scale, fy=scale)[:HEIGHT]
    scaled = [Box(*np.multiply(box[:4], scale), box.class_id) for box in boxes]
    return Example(lambda: cropped, clip_boxes(scaled, WIDTH, HEIGHT))
