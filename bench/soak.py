"""A soak test of a running robot with a fast camera, repeated model swaps and an unresponsive cloud.

The cloud responds only during a swap. Between swaps it is suspended, so requests hang, and after the last
swap it is killed. Each model has a new embedder version, so the robot rescores and reports its whole cache.
The detection rate is measured before the first swap, at the midpoint and at the end, each time after
rescoring. The model is the pretrained YOLOv8n at 640 and 608 in turn, calibrated for int8, and the frames
come from a dashcam video. The longest gap between detections is reported separately for the swaps, which
include rescoring, and for the steady phases.
"""

import time
from pathlib import Path

import cv2
import numpy as np
import psutil
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import Image

import common
from fal_core.utils.processes import Worker
from fal_msgs.msg import Observation, RobotStatus
from live import LiveFleet, create_calibrated_model, make_image_message, read_clip, start_live_fleet

CACHE_FRAMES = 100
OUTAGE_SECONDS = 0.5


class RobotMonitor:
    """Publishes camera frames at `rate` per second, and records the time of each detection."""

    def __init__(self, live: LiveFleet, clip: list[np.ndarray], rate: float) -> None:
        self.detection_times: list[float] = []
        self.steady_gaps: list[float] = []
        self.model = self.published_count = 0
        self.status = RobotStatus()
        self._period = 1 / rate
        self._clip = clip
        self._camera = live.node.create_publisher(Image, "/robot/camera/image_raw", 1)
        live.node.create_subscription(Observation, "/robot/observations", self._record_observation, 100)
        live.node.create_subscription(
            RobotStatus, "/robot/status", lambda status: setattr(self, "status", status), 1
        )
        executor = SingleThreadedExecutor()
        executor.add_node(live.node)
        self.workers = [
            Worker("camera", self._publish_frame, 0),
            Worker("listener", lambda: executor.spin_once(0.1), 0),
        ]

    def get_rate_since(self, start: float) -> float:
        return sum(timestamp >= start for timestamp in self.detection_times) / (time.monotonic() - start)

    def get_longest_gap_since(self, start: float) -> float:
        times = np.array(self.detection_times)
        return float(np.diff(times)[times[1:] >= start].max())

    def measure_steady_rate(self, seconds: float) -> float:
        start = time.monotonic()
        time.sleep(seconds)
        self.steady_gaps.append(self.get_longest_gap_since(start))
        return self.get_rate_since(start)

    def _publish_frame(self) -> None:
        cycle, index = divmod(self.published_count, len(self._clip))
        # The shift makes each cycle's frames unique.
        self._camera.publish(make_image_message(np.roll(self._clip[index], cycle, axis=0)))
        self.published_count += 1
        time.sleep(self._period - time.monotonic() % self._period)

    def _record_observation(self, observation: Observation) -> None:
        self.detection_times.append(time.monotonic())
        self.model = observation.model


def is_rescored(live: LiveFleet, model_id: int) -> bool:
    (report,) = live.list_robots()
    return report["model"] == model_id and not report["stale"]


def get_resource_usage(robot: psutil.Process, state_directory: Path) -> tuple[int, float, int, int]:
    """Return memory and disk usage in megabytes, the thread count and the open file count."""
    disk_bytes = sum(path.stat().st_size for path in state_directory.rglob("*") if path.is_file())
    return robot.memory_info().rss // 10**6, round(disk_bytes / 1e6, 1), robot.num_threads(), robot.num_fds()


def read_peak_megabytes(process: psutil.Process) -> int:
    """Return the kernel's high-water mark of the resident set size."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--swaps", type=int, default=50)
    parser.add_argument("--camera-rate", type=float, default=30, help="frames per second")
    parser.add_argument("--height", type=int, default=540, help="of the 16:9 frames, in pixels")
    parser.add_argument("--seconds", type=float, default=10, help="duration of each steady phase")
    args = parser.parse_args()
    clip = [cv2.resize(image, (args.height * 16 // 9, args.height)) for image in read_clip(args.assets)]
    weights = args.assets / "models/yolov8n.pt"
    # Both sizes cost nearly the same, and have different embedder versions.
    models = [create_calibrated_model(weights, clip, size) for size in (640, 608)]
    robot_settings = {"cache_frames": CACHE_FRAMES, "sync_interval": 1}
    with start_live_fleet({"classes": None, "weights": weights}, robot=robot_settings) as live:
        live.release_model(models[0])
        cloud = psutil.Process(live.start_cloud().pid)
        robot = psutil.Process(live.start_robot("robot", args.threads).pid)
        state_directory = live.get_config_path("robot").with_suffix(".state")
        monitor = RobotMonitor(live, clip, args.camera_rate)
        for worker in monitor.workers:
            worker.start()
        live.wait_until(lambda: monitor.status.cache_frames >= CACHE_FRAMES)
        rates = {"first": monitor.measure_steady_rate(args.seconds)}
        usages = {"start": get_resource_usage(robot, state_directory)}
        swap_rates, swap_gaps, swap_seconds = [], [], []
        for swap in range(1, args.swaps + 1):
            model_id = live.release_model(models[swap % 2])
            start = time.monotonic()
            cloud.resume()
            live.wait_until(lambda model_id=model_id: is_rescored(live, model_id))
            swap_seconds.append(time.monotonic() - start)
            cloud.suspend()
            time.sleep(OUTAGE_SECONDS)
            swap_rates.append(monitor.get_rate_since(start))
            swap_gaps.append(monitor.get_longest_gap_since(start))
            if swap % 10 == 0:
                usages[f"swap_{swap}"] = get_resource_usage(robot, state_directory)
            if swap == args.swaps // 2:
                rates["middle"] = monitor.measure_steady_rate(args.seconds)
        cloud.kill()
        rates["last"] = monitor.measure_steady_rate(args.seconds)
        usages["end"] = get_resource_usage(robot, state_directory)
        peak_megabytes = read_peak_megabytes(robot)
        for worker in monitor.workers:
            worker.stop()
    results: dict[str, object] = {f"{phase}_rate": rate for phase, rate in rates.items()}
    results |= {
        "rate_in_swaps": np.mean(swap_rates),
        "seconds_per_swap": np.mean(swap_seconds),
        "longest_gap_in_swaps_seconds": max(swap_gaps),
        "longest_gap_steady_seconds": max(monitor.steady_gaps),
        "peak_megabytes": peak_megabytes,
        "detections": len(monitor.detection_times),
        "seconds": monitor.detection_times[-1] - monitor.detection_times[0],
        "problem": monitor.status.problem,
    }
    common.print_results(
        results | {f"{phase}_memory_disk_threads_files": row for phase, row in usages.items()}, args.json
    )


if __name__ == "__main__":
    main()
