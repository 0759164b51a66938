"""Time from a frame to its boxes, embedding and uncertainty, against ultralytics' boxes alone.

The baselines are `YOLO.predict` on the checkpoint and, on a CPU, on ultralytics' own OpenVINO exports. Each
is timed with one torch thread and with `--threads`, and the faster setting counts. An export has equal
accuracy if its mAP50 is at most 0.01 below the checkpoint's. The implementations alternate every few
frames, so that a change in load affects all of them. On a GPU, ultralytics runs in fp16.
"""

import functools
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import common
import fal_models.families.ultralytics
import fal_models.inference.openvino_runtime  # noqa: F401  (likewise for OpenVINO)
import perception_models
from fal_core.annotations import metrics
from fal_core.annotations.boxes import Box
from fal_models.inference import runtimes
from fal_models.model import EVALUATION_MIN_SCORE, create_model
from perception_models import Workload

PASS_COUNT, FRAMES_PER_PASS = 12, 8
MAX_MAP50_LOSS = 0.01


def measure_median_ms(
    functions: dict[str, Callable[[np.ndarray], object]], images: list[np.ndarray], thread_count: int
) -> dict[str, float]:
    """Return each function's median time. The first frame of each pass is a warm-up."""
    times = defaultdict(list)
    for pass_index in range(PASS_COUNT):
        for name, run in functions.items():
            for torch_threads in {thread_count} if name.startswith("fal") else {1, thread_count}:
                torch.set_num_threads(torch_threads)
                for index, image in enumerate(images[pass_index::PASS_COUNT][:FRAMES_PER_PASS]):
                    start = time.perf_counter()
                    run(image)
                    times[name, torch_threads] += [time.perf_counter() - start] if index else []
    return {
        name: 1000 * min(float(np.median(seconds)) for key, seconds in times.items() if key[0] == name)
        for name in functions
    }


def measure_peer_map50(predict: Callable, workload: Workload) -> float:
    results = (predict(example.read(), conf=EVALUATION_MIN_SCORE)[0] for example in workload.test_examples)
    predictions = [[Box(*row[:4], int(row[5]), row[4]) for row in x.boxes.data.tolist()] for x in results]
    classes = list(map(str, range(perception_models.COCO_CLASS_COUNT)))
    return metrics.compute_map50(predictions, [x.label for x in workload.test_examples], classes).overall


def load_peers(workload: Workload, export_python: str) -> dict[str, Callable]:
    from ultralytics import YOLO

    options = {"verbose": False, "conf": 0.25} | ({"quantize": 16} if runtimes.has_cuda() else {})
    paths = {"predict": workload.weights}
    if not runtimes.has_cuda():
        exports = perception_models.export_openvino(workload, export_python)
        paths |= {f"export_{precision}": path for precision, path in exports.items()}
    return {name: functools.partial(YOLO(path).predict, **options) for name, path in paths.items()}


def run_workload(workload: Workload, thread_count: int, export_python: str) -> dict[str, object]:
    peers = load_peers(workload, export_python)
    scores = {name: measure_peer_map50(predict, workload) for name, predict in peers.items()}
    common.set_thread_count(thread_count)  # after the peers' first run, which sets its own count
    uncalibrated = create_model(None, None, workload.weights)
    start = time.perf_counter()
    models = {"fal": uncalibrated.calibrate(workload.calibration_images), "fal_uncalibrated": uncalibrated}
    calibration_seconds = time.perf_counter() - start
    scores |= {name: model.evaluate(workload.test_examples).overall for name, model in models.items()}
    functions = {name: model.predict for name, model in models.items()} | peers
    median_ms = measure_median_ms(functions, workload.timed_images, thread_count)
    accurate_peers = [name for name in peers if scores[name] >= scores["predict"] - MAX_MAP50_LOSS]
    fastest_peer = min(accurate_peers, key=median_ms.__getitem__)
    return {
        "speedup": median_ms["predict"] / median_ms["fal"],
        "fastest_peer": fastest_peer,
        "speedup_over_fastest_peer": median_ms[fastest_peer] / median_ms["fal"],
        **{f"{name}_ms": value for name, value in median_ms.items()},
        **{f"{name}_map50": value for name, value in scores.items()},
        "runtime": models["fal"].runtime_name,
        "calibration_seconds": calibration_seconds,
    }


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["yolov8n", "yolo11n"], help="ultralytics model names")
    parser.add_argument(
        "--cache", type=Path, help="directory that keeps trained models and exports for reuse"
    )
    parser.add_argument(
        "--export-python",
        default=sys.executable,
        help="a Python with ultralytics, OpenVINO, NNCF, and a torch with torch.jit.trace, such as 2.10",
    )
    args = parser.parse_args()
    results: dict[str, object] = {"threads": args.threads}
    with tempfile.TemporaryDirectory() as temporary_directory:
        (directory := (args.cache or Path(temporary_directory)).absolute()).mkdir(parents=True, exist_ok=True)
        for name in args.models:
            workload = (
                perception_models.create_coco_workload(args.assets, directory)
                if name == "yolov8n"
                else perception_models.create_scene_workload(name, directory)
            )
            measured = run_workload(workload, args.threads, args.export_python)
            results |= {f"{name}_{key}": value for key, value in measured.items()}
    common.print_results(results, args.json)


if __name__ == "__main__":
    main()
