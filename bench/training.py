"""Accuracy and time of fal's training, beside `YOLO.train` at its defaults, and what training forgets.

Both start from COCO weights at 320 pixels, train on the same frames with the same threads, and are scored by
`Model.evaluate` on the validation split. A run is named KIND-DATASET-LABELS-SEED, with one of these kinds:

  peer       YOLO.train, 100 epochs
  short      fal for `SHORT_STEPS` steps
  default    fal's default run
  later      fal's default run, from the weights of the default run on 100 labels
  uncovered  fal's default run on the 80 COCO classes and robocup_msl's three others, with labels for those
  late       a class added to the synthetic scene after LABELS frames were labeled

Each result is kept in `--results`, and a run that is there is not repeated.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import common
import training_peer
from fal_core.annotations.boxes import Box
from fal_core.annotations.metrics import compute_iou
from fal_core.task import Example
from fal_data.formats import LabeledImage, read_dataset
from fal_models.model import Model, create_model, load_model
from fal_sim import scene
from training_peer import IMAGE_SIZE, sample_images

SHORT_STEPS = 1200
DATASETS = ("robocup_msl", "udacity")
COCO_NAMES = {"ball": "sports ball", "human": "person"}
LATE_SURVEY_FRAMES = 299  # those that show the added class are labeled
LATE_CLASS_STEPS = 450  # 6 epochs of 600 frames
RUN_NAMES = [
    *(
        f"{kind}-{dataset}-{label_count}-{seed}"
        for label_count, seed in ((100, 0), (100, 1), (400, 0))
        for dataset in DATASETS
        for kind in ("peer", "short" if label_count == 100 else "later", "default")
    ),
    "uncovered-robocup_msl-100-0",
    "late-scene-600-0",
]

Results = dict[str, Any]


def make_examples(images: list[LabeledImage]) -> list[Example]:
    return [Example(lambda image=image: image.read()[0].image, image.read()[1]) for image in images]


def time_training(
    model: Model, examples: Sequence[Example], steps: int | None, seed: int
) -> tuple[Model, Results]:
    completed_steps = []
    start, cpu_start = time.perf_counter(), time.process_time()
    model = model.train(examples, steps, seed, lambda step, _: completed_steps.append(step))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return model, {"seconds": seconds, "cpu_seconds": cpu_seconds, "steps": completed_steps[-1]}


def measure_accuracy(args: argparse.Namespace, name: str) -> Results:
    kind, dataset_name, label_count, seed = name.split("-")
    dataset, stem = read_dataset(args.assets / "data" / dataset_name), args.results / name
    if kind == "peer":
        if not stem.with_suffix(".pt").exists():
            training_peer.train_peer(
                args.assets, dataset_name, int(label_count), int(seed), args.threads, stem
            )
        model = create_model(dataset.classes, IMAGE_SIZE, stem.with_suffix(".pt"))
        results = json.loads(stem.with_suffix(".json").read_text())
    else:
        if kind == "later":
            get_results(args, first_name := f"default-{dataset_name}-100-{seed}")
            model = load_model((args.results / f"{first_name}.model").read_bytes())
        else:
            model = create_model(dataset.classes, IMAGE_SIZE, args.assets / "models/yolov8n.pt")
        examples = make_examples(sample_images(dataset.train, int(label_count), int(seed)))
        model, results = time_training(model, examples, SHORT_STEPS if kind == "short" else None, int(seed))
        stem.with_suffix(".model").write_bytes(model.to_bytes())
    metric = model.evaluate(make_examples(dataset.validation))
    return results | {"map50": metric.overall, "by_class": metric.by_class}


def measure_uncovered_classes(args: argparse.Namespace, name: str) -> Results:
    """Return each class's AP before and after training on labels that do not cover COCO's classes."""
    _, dataset_name, label_count, seed = name.split("-")
    dataset, weights = read_dataset(args.assets / "data" / dataset_name), args.assets / "models/yolov8n.pt"
    new_classes = [class_name for class_name in dataset.classes if class_name not in COCO_NAMES]
    classes = create_model(None, IMAGE_SIZE, weights).classes + new_classes
    class_ids = [classes.index(COCO_NAMES.get(class_name, class_name)) for class_name in dataset.classes]

    def convert_examples(images: list[LabeledImage], covered_ids: frozenset[int]) -> list[Example]:
        converted = []
        for example in make_examples(images):
            boxes = [box._replace(class_id=class_ids[box.class_id]) for box in example.label]
            converted.append(
                Example(example.read, [box for box in boxes if box.class_id in covered_ids], covered_ids)
            )
        return converted

    images = sample_images(dataset.train, int(label_count), int(seed))
    examples = convert_examples(images, frozenset(map(classes.index, new_classes)))
    initial = create_model(classes, IMAGE_SIZE, weights)
    model, results = time_training(initial, examples, args.steps, int(seed))
    validation_examples = convert_examples(dataset.validation, frozenset(class_ids))
    before, after = (side.evaluate(validation_examples).by_class for side in (initial, model))
    kept = {class_name: after[class_name] / before[class_name] for class_name in COCO_NAMES.values()}
    return results | {"before": before, "after": after, "kept_fraction": kept}


def measure_late_class(args: argparse.Namespace, name: str) -> Results:
    """Return the recall and precision, at the default confidence, of a class that old labels do not cover."""
    label_count, seed = map(int, name.split("-")[2:])
    late_id = len(scene.CLASSES) - 1
    world = scene.World(seed)

    def select_late(boxes: list[Box]) -> list[Box]:
        return [box for box in boxes if box.class_id == late_id]

    examples = [
        Example(lambda image=image: image, [box for box in boxes if box.class_id != late_id])
        for image, boxes in world.render_survey(label_count)
    ]
    model = create_model(scene.CLASSES[:late_id], scene.WIDTH, "random")
    model, _ = time_training(model, examples, LATE_CLASS_STEPS, seed)
    examples = [Example(example.read, example.label, frozenset(range(late_id))) for example in examples]
    new_frames = [view for view in world.render_survey(LATE_SURVEY_FRAMES) if select_late(view[1])]
    examples += [Example(lambda image=image: image, boxes) for image, boxes in new_frames]
    model, results = time_training(model.with_classes(list(scene.CLASSES)), examples, LATE_CLASS_STEPS, seed)

    object_count = found_count = predicted_count = 0
    for image, boxes in scene.World(seed + 1).render_survey(400):
        predicted, objects = select_late(model.predict(image).label), select_late(boxes)
        found_count += sum(any(compute_iou(box, other) >= 0.5 for other in predicted) for box in objects)
        object_count, predicted_count = object_count + len(objects), predicted_count + len(predicted)
    return results | {"objects": object_count, "found": found_count, "predicted": predicted_count}


def get_results(args: argparse.Namespace, name: str) -> Results:
    path = args.results / f"{name}.result"
    if not path.exists():
        measure = {"uncovered": measure_uncovered_classes, "late": measure_late_class}.get(
            name.split("-")[0], measure_accuracy
        )
        path.write_text(json.dumps(measure(args, name)))
    return json.loads(path.read_text())


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("runs", nargs="*", default=RUN_NAMES, metavar="RUN", help="default: all")
    parser.add_argument("--results", type=Path, required=True, metavar="DIR")
    parser.add_argument("--steps", type=int, help="a fixed length for the uncovered run")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    common.set_thread_count(args.threads)
    common.print_results({name: get_results(args, name) for name in args.runs}, args.json)


if __name__ == "__main__":
    main()
