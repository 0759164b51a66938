"""Times each command that terminates by itself, on a small dataset and on one ten times as large.

The frames come from the synthetic scene. `fal labels` and the web app have their own benchmarks.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
from fal_core.images.frames import Frame
from fal_data.formats import ExportedFrame
from fal_data.formats.yolo import write_yolo
from fal_sim import scene

FAL = Path(sys.executable).with_name("fal")
FRAME_COUNTS = (300, 3000)
COMMANDS = [
    "--help",
    "init --classes {classes} --model {weights} --image-size 160",
    "inspect data/images/train",
    "pick data/images/train --budget {budget}",
    "dataset add data",
    "train --steps 150",
    "status",
    "robots add rover",
    "robots list",
    "models list",
    "models promote 2 --force",
    "models export 2 model.pt",
    "models rollback",
    "link",
]


def write_dataset(directory: Path, count: int) -> None:
    frames = []
    for index, (image, boxes) in enumerate(scene.World(seed=7).render_survey(count)):
        (path := directory / f"{index}.jpg").write_bytes(Frame(image).jpeg)
        frames.append(
            ExportedFrame(path, path.stem, *image.shape[1::-1], boxes, "train" if index % 5 else "val")
        )
    write_yolo(directory / "data", frames, scene.CLASSES)


def time_command(arguments: list[str], directory: Path) -> float:
    start = time.perf_counter()
    subprocess.run([FAL, *arguments], cwd=directory, stdout=subprocess.DEVNULL, check=True)
    return round(time.perf_counter() - start, 2)


def main() -> None:
    args = common.build_parser(__doc__).parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    placeholders = {
        "classes": ",".join(scene.CLASSES),
        "weights": (args.assets / "models/yolov8n.pt").absolute(),
    }
    results: dict[str, list[float]] = {command.split(" --")[0]: [] for command in COMMANDS}
    for count in FRAME_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            write_dataset(Path(directory), count)
            for command, times in zip(COMMANDS, results.values(), strict=True):
                arguments = [
                    argument.format(budget=count // 10, **placeholders) for argument in command.split()
                ]
                times.append(time_command(arguments, Path(directory)))
    common.print_results({"frames": FRAME_COUNTS, **results}, args.json)


if __name__ == "__main__":
    main()
