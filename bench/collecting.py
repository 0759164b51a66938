"""The per-frame overhead of active learning in a running robot that is connected to a cloud.

The robot receives each batch of frames twice, once paused and once collecting. Each frame is published as
soon as the previous frame's observation arrives. The frames come from a dashcam video with a slow pan, so
none repeats. A paused robot still computes embeddings and uncertainties, so their cost is timed separately
and added. The model is YOLOv8n at 640, calibrated for int8.
"""

import itertools
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import rclpy
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

import common
from fal_models.model import Model
from fal_msgs.msg import Observation, RobotStatus
from live import create_calibrated_model, make_image_message, read_clip, start_live_fleet

BATCH_SIZE = 50
FILLING_BATCHES, SETTLING_BATCHES, FULL_BATCHES = 8, 40, 20


def iter_panned_frames(clip: list[np.ndarray]) -> Iterator[Image]:
    height, width = clip[0].shape[:2]
    for index, image in enumerate(itertools.cycle(clip + clip[::-1])):
        center = width * (0.5 + 0.5 * np.sin(index / 97)), height * (0.5 + 0.5 * np.sin(index / 61))
        panned = cv2.warpAffine(image, cv2.getRotationMatrix2D(center, 0, 1.3), (width, height))
        yield make_image_message(panned)


class RobotDriver:
    def __init__(self, process: subprocess.Popen) -> None:
        self.statuses: list[RobotStatus] = []
        self._process, self._observations = process, []
        self._node = rclpy.create_node("camera", namespace="robot")
        self._executor = rclpy.get_global_executor()
        self._executor.add_node(self._node)
        self._camera = self._node.create_publisher(Image, "camera/image_raw", 1)
        self._node.create_subscription(Observation, "observations", self._observations.append, 1)
        self._node.create_subscription(RobotStatus, "status", self.statuses.append, 1)
        self._services = {name: self._node.create_client(Trigger, name) for name in ("pause", "resume")}
        while not (self.statuses and self.statuses[-1].model and self._camera.get_subscription_count()):
            self._executor.spin_once(0.1)

    def time_frames(self, service: str, frames: list[Image]) -> np.ndarray:
        """Call `service`, publish `frames`, and return the wall-clock and the robot's CPU seconds."""
        self._executor.spin_until_future_complete(self._services[service].call_async(Trigger.Request()))
        time.sleep(0.1)  # wait for the robot to report the state change to the cloud
        start = self._read_clocks()
        for frame in frames:
            self._observations.clear()
            self._camera.publish(frame)
            while not self._observations:
                self._executor.spin_once()
        return self._read_clocks() - start

    def _read_clocks(self) -> np.ndarray:
        stat_paths = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return np.array(
            [time.perf_counter(), sum(int(path.read_text().split()[0]) for path in stat_paths) / 1e9]
        )


def measure_frame_ms(
    robot: RobotDriver, frames: Iterator[Image], batch_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the milliseconds per frame while paused and those added by collecting, each as (wall, CPU)."""
    runs = []
    for _ in range(batch_count):
        batch = list(itertools.islice(frames, BATCH_SIZE))
        runs.append([robot.time_frames(service, batch) for service in ("pause", "resume")])
    paused_ms, collecting_ms = 1000 / BATCH_SIZE * np.mean(runs, axis=0)
    return paused_ms, collecting_ms - paused_ms


def measure_scoring_ms(model: Model, clip: list[np.ndarray]) -> float:
    """Return the median time of `model.predict` outside preprocessing, the network and box decoding."""
    detector, added_ms = model._learner, []
    for image in clip:
        start = time.perf_counter()
        pixels = detector._prepare_input(image).pixels
        with detector.runtime(pixels) as outputs:
            detector._decode_boxes(outputs, pixels.shape[1], 0.25)
        middle = time.perf_counter()
        model.predict(image)
        added_ms.append(time.perf_counter() - middle - (middle - start))
    return 1000 * float(np.median(added_ms))


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--filling-only", action="store_true", help="skip the phase with a full cache")
    args = parser.parse_args()
    weights, clip = args.assets / "models/yolov8n.pt", read_clip(args.assets)
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    common.set_thread_count(args.threads)
    model = create_calibrated_model(weights, clip)
    scoring_ms = measure_scoring_ms(model, clip)
    results: dict[str, object] = {"runtime": model.runtime_name, "scoring_ms": scoring_ms}
    phases = [("filling", 0, FILLING_BATCHES), ("full", SETTLING_BATCHES, FULL_BATCHES)]
    with start_live_fleet({"classes": None, "weights": weights}) as live:
        live.release_model(model)
        live.start_cloud()
        robot, frames = RobotDriver(live.start_robot("robot", args.threads)), iter_panned_frames(clip)
        robot.time_frames("pause", list(itertools.islice(frames, BATCH_SIZE)))
        for name, settling_count, batch_count in phases[: 1 if args.filling_only else None]:
            for _ in range(settling_count):
                robot.time_frames("resume", list(itertools.islice(frames, BATCH_SIZE)))
            paused_ms, added_ms = measure_frame_ms(robot, frames, batch_count)
            overheads = (added_ms + scoring_ms) / (paused_ms - scoring_ms)
            for clock, ms, overhead in zip(
                ("clock", "processor"), paused_ms - scoring_ms, overheads, strict=True
            ):
                results |= {f"{name}_{clock}_detection_ms": ms, f"{name}_{clock}_share": overhead}
            results[f"{name}_cached"] = robot.statuses[-1].cache_frames
    common.print_results(results | {"threads": args.threads}, args.json)


if __name__ == "__main__":
    main()
