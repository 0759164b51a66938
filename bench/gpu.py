"""Check and time every CUDA code path, against torch in fp32 on the CPU.

Each check runs in its own process, because a CUDA error invalidates the context for all later calls. A check
passes if all of its boolean results are true, and the exit status is 1 if any check fails. Without a GPU, the
same checks run on the CPU, which tests only this script.
"""

import argparse
import contextlib
import importlib.util
import json
import logging
import logging.handlers
import platform
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any
from unittest import mock

import cv2
import numpy as np
import torch

import common
import fal_models.families.ultralytics  # noqa: F401  (before ultralytics, which it keeps offline)
from fal_core import uncertainty
from fal_core.annotations.labels import Category
from fal_core.config.acquisition import AcquisitionConfig
from fal_core.embeddings.quantization import dequantize_vectors
from fal_core.fleet.pool import NEAR_DUPLICATE_DISTANCE
from fal_core.task import TASKS, Example, Prediction
from fal_data.formats import read_dataset
from fal_models import devices
from fal_models.families.classifier.classifier import DEFAULT_BACKBONE, SMALL_CNN
from fal_models.families.detector import Detector
from fal_models.families.ultralytics.inference_network import InferenceNetwork
from fal_models.inference.nvidia import runtime as nvidia_runtime
from fal_models.inference.nvidia import runtime_switcher
from fal_models.model import Model, create_model, load_model
from fal_models.training import gradients

CHECK_TIMEOUT_SECONDS = 900
ENGINE_TIMEOUT_SECONDS = 600
TIMING_PASSES = 5
MIN_BOX_SCORE = 0.3  # above the prediction threshold, so that rounding cannot drop a compared box
MAX_CORNER_ERROR_PIXELS = 2.0
MIN_MATCHED_FRACTION = 0.97
MAX_UNCERTAINTY_ERROR = 0.1
MAX_METRIC_ERROR = 0.01

Results = dict[str, Any]

runtime_log = logging.handlers.BufferingHandler(capacity=1000)  # records each switch of runtime
training_log = logging.handlers.BufferingHandler(capacity=1000)  # records a fallback from CUDA graphs


def read_video_frames(args: argparse.Namespace) -> list[np.ndarray]:
    capture = cv2.VideoCapture(str(args.assets / "data/video/highway_solidWhiteRight.mp4"))
    images: list[np.ndarray] = []
    while len(images) < (8 if args.quick else 200):
        is_read, image = capture.read()
        if not is_read:
            raise OSError(f"cannot read frame {len(images)} of the video in {args.assets}/data/video")
        images.append(image)
    return images


def load_task_data(args: argparse.Namespace, task: str) -> tuple[list[str], list[Example], list[Example]]:
    """Return the classes and the training and test examples of `task`, decoded so that no timing has I/O."""
    if task == "classification":
        arrays = np.load(args.assets / "data/mnist/mnist.npz")
        classes = list("0123456789")
        splits = [
            [
                (cv2.cvtColor(image, cv2.COLOR_GRAY2BGR), Category(int(class_id)))
                for image, class_id in zip(arrays[f"x_{split}"][:2000], arrays[f"y_{split}"], strict=False)
            ]
            for split in ("train", "test")
        ]
    else:
        if task == "detection":
            dataset = read_dataset(args.assets / "data/robocup_msl")
            items = [random.Random(0).sample(dataset.train, 400), dataset.validation]
        else:
            dataset = read_dataset(args.assets / "data/camvid", kind="mask", include_test=True)
            items = [dataset.train, dataset.test]
        classes = dataset.classes
        splits = [[(frame.image, label) for frame, label in (x.read() for x in split)] for split in items]
    train, test = (
        [Example(lambda image=image: image, label) for image, label in split[: 4 if args.quick else None]]
        for split in splits
    )
    return classes, train, test


def create_initial_model(
    args: argparse.Namespace, task: str, classes: list[str], source: str | None, image_size: int
) -> Model:
    """Create an untrained model. `source` is "coco", "backbone", or a value of `--model`."""
    sources = {"coco": args.assets / "models/yolov8n.pt", "backbone": args.backbone}
    return create_model(
        classes, min(image_size, 64) if args.quick else image_size, sources.get(source, source), task
    )


def load_on_torch(model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """Return a copy of the detector `model` that runs in eager torch."""
    network = InferenceNetwork(model.checkpoint).to(device, dtype)
    detector = Detector(model.checkpoint)
    detector._runtime = lambda pixels: contextlib.nullcontext(nvidia_runtime.run_network(network, pixels))
    return Model(model.checkpoint, detector)


def load_cpu_reference(model: Model) -> Model:
    """Load a copy of `model` that runs on the CPU, in torch and fp32."""
    with mock.patch.object(devices, "select_device", lambda: torch.device("cpu")):
        if model.task == "detection":
            return load_on_torch(model, torch.device("cpu"), torch.float32)
        return load_model(model.to_bytes())


def load_coco_detector(args: argparse.Namespace, runtime: str, image: np.ndarray) -> tuple[Model, bool]:
    """Return the COCO detector, and whether `runtime` has become active for frames of `image`'s shape."""
    weights = args.assets / "models/yolov8n.pt"
    if runtime == "torch":
        return load_on_torch(create_model(None, 640, weights), devices.select_device(), torch.float16), True
    runtime_log.flush()
    model, deadline = create_model(None, 640, weights), time.monotonic() + ENGINE_TIMEOUT_SECONDS
    with mock.patch.object(nvidia_runtime, "SECONDS_BEFORE_ENGINE", 0 if runtime == "TensorRT" else np.inf):
        while torch.cuda.is_available() and time.monotonic() < deadline:
            model.predict(image)
            for record in runtime_log.buffer:
                if record.levelno >= logging.WARNING:
                    raise RuntimeError(record.getMessage())
                if runtime in record.getMessage():
                    return model, True
    return model, False


def compare_embeddings(actual: Sequence[Prediction], expected: Sequence[Prediction]) -> Results:
    """Compare the embeddings and uncertainties of two models' predictions for the same frames."""
    pairs = list(zip(actual, expected, strict=True))
    distance = max(
        float(np.linalg.norm(dequantize_vectors(a.vectors) - dequantize_vectors(b.vectors))) for a, b in pairs
    )
    errors = [abs(a.uncertainty - b.uncertainty) for a, b in pairs]
    return {
        "max_embedding_distance": distance,
        "embeddings_match": distance < NEAR_DUPLICATE_DISTANCE / 2,
        "median_uncertainty_error": float(np.median(errors)),
        "max_uncertainty_error": max(errors),
        "uncertainties_match": bool(np.quantile(errors, 0.99) < MAX_UNCERTAINTY_ERROR),
    }


def compare_boxes(actual: Sequence[Prediction], expected: Sequence[Prediction]) -> Results:
    """Match each confident expected box to the nearest actual box of its class."""
    errors = [
        min(
            (
                (np.abs(np.subtract(box[:4], other[:4])).max(), abs(box.score - other.score))
                for other in prediction.label
                if other.class_id == box.class_id
            ),
            default=(np.inf, np.inf),
        )
        for prediction, reference in zip(actual, expected, strict=True)
        for box in reference.label
        if box.score >= MIN_BOX_SCORE
    ]
    corner_errors, score_errors = np.array(errors).T
    is_matched = corner_errors <= MAX_CORNER_ERROR_PIXELS
    return {
        "box_count": len(errors),
        "matched_box_count": int(is_matched.sum()),
        "boxes_match": bool(is_matched.mean() >= MIN_MATCHED_FRACTION),
        "median_corner_error_pixels": float(np.median(corner_errors)),
        "max_matched_score_error": float(score_errors[is_matched].max()),
    }


def check_inference(runtime: str, args: argparse.Namespace) -> Results:
    images = read_video_frames(args)
    model, is_active = load_coco_detector(args, runtime, images[0])
    actual, expected = (list(side.predict_all(images)) for side in (model, load_cpu_reference(model)))
    return {"is_active": is_active} | compare_boxes(actual, expected) | compare_embeddings(actual, expected)


def measure_latency(args: argparse.Namespace) -> Results:
    """Return the median milliseconds from a BGR array to results on the host, in alternating passes."""
    from ultralytics import YOLO

    images = read_video_frames(args)
    names = ["torch", "CUDA graph", *(["TensorRT"] if importlib.util.find_spec("tensorrt") else [])]
    sides: dict[str, Callable[[np.ndarray], object]] = {
        name: load_coco_detector(args, name, images[0])[0].predict for name in names
    }
    for name, options in {"YOLO.predict fp32": {}, "YOLO.predict fp16": {"quantize": 16}}.items():
        predict = partial(YOLO(args.assets / "models/yolov8n.pt").predict, verbose=False, **options)
        sides[name] = lambda image, predict=predict: predict(image)[0].boxes.data.cpu()
    seconds = np.zeros((1 + TIMING_PASSES, len(sides), len(images)))
    with mock.patch.object(nvidia_runtime, "SECONDS_BEFORE_ENGINE", np.inf):
        for pass_index, side_index, image_index in np.ndindex(seconds.shape):
            predict = list(sides.values())[side_index]
            start = time.perf_counter()
            predict(images[image_index])
            seconds[pass_index, side_index, image_index] = time.perf_counter() - start
    medians = 1000 * np.median(seconds[1:], axis=2)  # the first pass is the warm-up
    return {
        f"{name} ms": {"median": np.median(values), "min": values.min(), "max": values.max()}
        for name, values in zip(sides, medians.T, strict=True)
    }


def check_concurrency(args: argparse.Namespace) -> Results:
    """Predict from four threads at three frame sizes, so that graphs are captured while a fifth trains."""
    images = [image[: 540 - 100 * (index % 3)] for index, image in enumerate(read_video_frames(args))]
    classes, train, _ = load_task_data(args, "detection")
    model, is_active = load_coco_detector(args, "CUDA graph", images[0])
    initial = create_model(classes, 320, args.assets / "models/yolov8n.pt")
    has_started = threading.Event()
    with ThreadPoolExecutor(5) as pool:
        training = pool.submit(
            initial.train, train, 2 if args.quick else 150, 0, lambda *_: has_started.set()
        )
        training.add_done_callback(lambda _: has_started.set())
        has_started.wait()
        actual = list(pool.map(model.predict, images))
        training.result()
    expected = list(load_cpu_reference(model).predict_all(images))
    is_active &= [record.levelno for record in runtime_log.buffer] == [logging.INFO] * 3
    return {"is_active": is_active} | compare_boxes(actual, expected) | compare_embeddings(actual, expected)


def check_training(
    task: str, source: str | None, image_size: int, steps: int, args: argparse.Namespace
) -> Results:
    """Train, then evaluate the weights on the GPU and on the CPU."""
    classes, train, test = load_task_data(args, task)
    initial = create_initial_model(args, task, classes, source, image_size)
    durations = []
    for step_count in (2, 2) if args.quick else (20, steps):  # the first run loads CUDA's kernels
        start = time.perf_counter()
        model = initial.train(train, step_count, 0, lambda *_: None)
        durations.append(time.perf_counter() - start)
    reference = load_cpu_reference(model)
    before, metric, cpu_metric = (side.evaluate(test).overall for side in (initial, model, reference))
    images = [example.read() for example in test[:100]]
    return {
        "train_frames": len(train),
        "test_frames": len(test),
        "steps": steps,
        "is_captured": not training_log.buffer,
        "warm_up_seconds": durations[0],
        "seconds": durations[1],
        "initial_metric": before,
        "metric": metric,
        "cpu_metric": cpu_metric,
        "has_learned": metric > before + 0.1,
        "metrics_match": abs(metric - cpu_metric) < MAX_METRIC_ERROR,
        "embedder": "unchanged" if model.embedder == initial.embedder else "changed",
        "embedder_versions_match": model.embedder == reference.embedder,
    } | compare_embeddings(list(model.predict_all(images)), list(reference.predict_all(images)))


def check_acquisition(task: str, source: str, image_size: int, args: argparse.Namespace) -> Results:
    """Train with a loss head, then run every uncertainty score, every kind of embedding and averaging."""
    classes, train, test = load_task_data(args, task)
    initial = create_initial_model(args, task, classes, source, image_size)
    initial = initial.with_acquisition(AcquisitionConfig("learned-loss"))
    model = initial.train(train, 2 if args.quick else 150, 0, lambda *_: None)
    images = [example.read() for example in test[:30]]
    results = {"has_loss_head": not model.lacks_loss_head}
    results |= compare_embeddings(*(list(x.predict_all(images)) for x in (model, load_cpu_reference(model))))
    for name in uncertainty.SCORES.list_names():
        if TASKS[task].has_dropout or uncertainty.SCORES[name].needs != "dropout":
            scores = [
                x.uncertainty for x in model.with_acquisition(AcquisitionConfig(name)).predict_all(images)
            ]
            results[f"score {name}"] = bool(0 <= min(scores) < max(scores) <= 1)
    for name, embedding in {"badge": "badge", "foundation": args.backbone}.items():
        predictions = model.with_acquisition(AcquisitionConfig(embedding=embedding)).predict_all(images)
        results[f"embedding {name}"] = len({prediction.vectors for prediction in predictions}) > 1
    averaged = initial.average_models([(model, 1), (model, 3)])
    results["averaging"] = abs(averaged.evaluate(test).overall - model.evaluate(test).overall) < 1e-3
    return results


CHECKS: dict[str, Callable[[argparse.Namespace], Results]] = {
    "fp16": partial(check_inference, "torch"),
    "cuda-graph": partial(check_inference, "CUDA graph"),
    "tensorrt": partial(check_inference, "TensorRT"),
    "latency": measure_latency,
    "concurrency": check_concurrency,
    "detector-pretrained": partial(check_training, "detection", "coco", 320, 600),
    "detector-from-scratch": partial(check_training, "detection", "random", 320, 600),
    "classifier-small-cnn": partial(check_training, "classification", SMALL_CNN, 28, 600),
    "classifier-backbone": partial(check_training, "classification", "backbone", 224, 600),
    "segmenter-backbone": partial(check_training, "segmentation", "backbone", 480, 300),
    "segmenter-from-scratch": partial(check_training, "segmentation", "random", 480, 300),
    "acquisition-detection": partial(check_acquisition, "detection", "coco", 320),
    "acquisition-classification": partial(check_acquisition, "classification", SMALL_CNN, 28),
    "acquisition-segmentation": partial(check_acquisition, "segmentation", "backbone", 480),
}


def run_in_subprocess(name: str) -> Results:
    """Run the check `name` with this process's arguments. Return its results and its `status`."""
    if name == "tensorrt" and not importlib.util.find_spec("tensorrt"):
        return {"status": "skipped", "error": "tensorrt is not installed"}
    command = [sys.executable, *sys.argv, "--worker", name]
    try:
        output = subprocess.check_output(command, text=True, timeout=CHECK_TIMEOUT_SECONDS)
    except subprocess.SubprocessError as error:
        return {"status": "failed", "error": str(error)}
    results = json.loads(output.splitlines()[-1])
    return {"status": "failed" if any(value is False for value in results.values()) else "passed"} | results


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS), metavar="NAME")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE, help="a timm ResNet: hub name or directory")
    parser.add_argument("--quick", action="store_true", help="a few frames and steps, too few to pass")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        common.set_thread_count(args.threads)
        runtime_switcher.log.addHandler(runtime_log)
        gradients.log.addHandler(training_log)
        runtime_switcher.log.setLevel(logging.INFO)
        for name in args.worker:
            print(json.dumps(CHECKS[name](args)), flush=True)
        return
    report: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu",
        "threads": args.threads,
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
    } | {name: version(name) for name in ("torch", "ultralytics-opencv-headless", "timm")}
    for name in args.checks:
        report[name] = run_in_subprocess(name)
        print(f"{name}: {report[name]}", file=sys.stderr, flush=True)
    common.print_results(report, args.json)
    sys.exit(any(report[name]["status"] == "failed" for name in args.checks))


if __name__ == "__main__":
    main()
