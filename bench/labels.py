"""Times `fal labels export` and `import` in each format, on one queue and on one ten times as long."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from sqlalchemy import delete, update

import common
from fal_cloud.fleet import Fleet
from fal_cloud.labeling import exports
from fal_cloud.labeling.imports import Importer, ImportOptions, read_fleet_dataset
from fal_cloud.store.blobs import get_frame_key
from fal_cloud.store.schema import FrameRow, LabelRow

CLASSES = ["crate", "barrel", "cone", "person"]
WIDTH, HEIGHT, BOXES_PER_FRAME = 640, 480, 8


def fill_queue(fleet: Fleet, count: int) -> None:
    """Queue `count` frames with identical pixels, which neither export nor import decodes."""
    rng = np.random.default_rng(0)
    image = cv2.resize(rng.integers(0, 256, (12, 16, 3), np.uint8), (WIDTH, HEIGHT))
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
    with fleet.store.write() as session:
        for _ in range(count):
            row = FrameRow(id=rng.bytes(12).hex(), source="/camera", stored_at=0.0, purpose="train")
            row.width, row.height, row.size, row.priority = WIDTH, HEIGHT, len(jpeg), rng.random()
            corners = rng.uniform(0, 400, (BOXES_PER_FRAME, 2)).tolist()
            row.prelabels = [[x, y, x + 60, y + 70, int(x) % len(CLASSES), 0.5] for x, y in corners]
            (path := fleet.directory / get_frame_key(row.id)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(jpeg)
            session.add(row)


def time_round_trip(fleet: Fleet, format_: str, path: Path) -> dict[str, float]:
    with fleet.store.write() as session:
        session.execute(delete(LabelRow))
        session.execute(update(FrameRow).values(state="queued", exported=None))
    start = time.perf_counter()
    count = len(exports.export_frames(fleet, path, format_, labeled=False))
    export_seconds = time.perf_counter() - start
    if format_ == exports.LABEL_STUDIO:
        path.write_bytes(path.read_bytes().replace(b'"predictions"', b'"annotations"'))
    start = time.perf_counter()
    images = [(image, "train") for image in read_fleet_dataset(fleet, path, None).train]
    assert Importer(fleet, path.name, ImportOptions(reviewed=True)).run(images).changed == count
    return {"export": export_seconds, "import": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=500, help="frame count of the shorter queue")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    results: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as directory:
        Fleet.create(empty_fleet := Path(directory) / "blank", CLASSES, "random").store.close()
        for count in (args.frames, 10 * args.frames):
            fleet = Fleet(shutil.copytree(empty_fleet, Path(directory) / str(count)))
            fill_queue(fleet, count)
            for format_ in (exports.LABEL_STUDIO, "cvat", "coco", "yolo"):
                for step, seconds in time_round_trip(fleet, format_, fleet.directory / format_).items():
                    results[f"{format_}_{step}_{count}_s"] = seconds
    common.print_results(results, args.json)


if __name__ == "__main__":
    main()
