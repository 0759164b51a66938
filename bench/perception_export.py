"""Write ultralytics' own OpenVINO exports of a checkpoint, in f32 and int8, for `perception.py`.

This imports nothing from fal, so it can run in another environment.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

import matplotlib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path, help="the data.yaml of the calibration frames")
    parser.add_argument("shape", type=int, nargs=2, help="the input's height and width")
    args = parser.parse_args()
    # OpenVINO's converter and NNCF would send telemetry, and ultralytics would download a font.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(args.weights.parent))
    (config_directory := args.weights.with_name("Ultralytics")).mkdir(exist_ok=True)
    shutil.copyfile(
        Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), config_directory / "Arial.ttf"
    )
    from ultralytics import YOLO

    for options in ({}, {"quantize": 8, "data": args.data}):
        YOLO(args.weights).export(format="openvino", imgsz=args.shape, device="cpu", **options)


if __name__ == "__main__":
    main()
