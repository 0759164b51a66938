"""Trains with `YOLO.train` at its defaults, for `training.py`, and keeps the weights and the time.

It validates only after the last epoch, on one frame, and the weights are those of the last epoch. Validating
each epoch would add to its time, and `best.pt` would be chosen on the frames that score it.
"""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import matplotlib
import numpy as np
import torch

import common
from fal_data.formats import ExportedFrame, LabeledImage, read_dataset
from fal_data.formats.yolo import write_yolo

IMAGE_SIZE = 320


def sample_images(images: list[LabeledImage], count: int, seed: int) -> list[LabeledImage]:
    """Return `count` random `images`. With one `seed`, a smaller sample is a subset of a larger one."""
    ordered = sorted(images, key=lambda image: image.path.name)
    return [ordered[index] for index in np.random.default_rng(seed).permutation(len(ordered))[:count]]


def write_dataset(directory: Path, images: list[LabeledImage], classes: list[str]) -> None:
    def to_exported_frame(image: LabeledImage, split: str) -> ExportedFrame:
        frame, boxes = image.read()
        return ExportedFrame(image.path, image.path.stem, *frame.image.shape[1::-1], boxes, split)

    frames = [to_exported_frame(image, "train") for image in images]
    write_yolo(directory, [*frames, to_exported_frame(images[0], "val")], classes)


def train_peer(
    assets: Path, dataset_name: str, label_count: int, seed: int, threads: int, stem: Path
) -> None:
    """Write the weights to `stem`.pt, and the times to `stem`.json."""
    dataset = read_dataset(assets / "data" / dataset_name)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # ultralytics downloads a font unless its config directory has one.
        os.environ["YOLO_CONFIG_DIR"] = name
        (directory / "Ultralytics").mkdir()
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        shutil.copy(font, directory / "Ultralytics/Arial.ttf")
        import fal_models.families.ultralytics  # noqa: F401, I001  # keeps ultralytics offline
        from ultralytics import YOLO
        from ultralytics.engine import trainer

        # The check of mixed precision downloads a model. It passes on a GPU, and a CPU has no such mode.
        trainer.check_amp = lambda *_: torch.cuda.is_available()
        write_dataset(directory / "data", sample_images(dataset.train, label_count, seed), dataset.classes)
        peer = YOLO(assets / "models/yolov8n.pt")
        # By default, ultralytics leaves one CPU idle.
        peer.add_callback("on_train_start", lambda _: common.set_thread_count(threads))
        start, cpu_start = time.perf_counter(), time.process_time()
        peer.train(
            data=directory / "data/data.yaml",
            project=directory,
            name="peer",
            imgsz=IMAGE_SIZE,
            seed=seed,
            val=False,
            plots=False,
        )
        times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
        stem.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(directory / "peer/weights/last.pt", stem.with_suffix(".pt"))
        stem.with_suffix(".json").write_text(json.dumps(times))
