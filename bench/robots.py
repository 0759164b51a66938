"""Times one round of real `fal robot` processes and a real `fal cloud`, with the smallest model."""

import time

import psutil
from sensor_msgs.msg import Image

import common
from fal_sim import scene
from live import LiveFleet, make_image_message, start_live_fleet

FRAMES_PER_ROBOT = 20


def publish_frames(live: LiveFleet, names: list[str]) -> None:
    cameras = [
        live.node.create_publisher(Image, f"/{name}/camera/image_raw", FRAMES_PER_ROBOT) for name in names
    ]
    live.wait_until(lambda: all(camera.get_subscription_count() for camera in cameras))
    for frames in zip(
        *(scene.World(seed).render_survey(FRAMES_PER_ROBOT) for seed in range(len(names))), strict=True
    ):
        for camera, (pixels, _) in zip(cameras, frames, strict=True):
            camera.publish(make_image_message(pixels))
        time.sleep(0.5)


def main() -> None:
    parser = common.build_parser(__doc__, needs_assets=False)
    parser.add_argument("--robots", type=int, default=30)
    args = parser.parse_args()
    names = [f"amr{number}" for number in range(args.robots)]
    with start_live_fleet(robot={"sync_interval": 5}) as live:
        live.start_cloud()
        for name in names:
            live.register_robot(name)
            live.start_command("robot", live.get_config_path(name))
            # Start two at a time, because each start takes seconds of CPU time.
            live.wait_until(
                lambda: sum(not robot["model"] for robot in live.list_robots()) < 2, poll_interval=0.3
            )
        publish_frames(live, names)
        live.wait_until(
            lambda: all(robot["on_graph"] and robot["cached"] for robot in live.list_robots()),
            poll_interval=0.5,
        )
        time.sleep(live.fleet.config.robot.sync_interval)  # wait until all cached frames are reported

        start, budget = time.monotonic(), live.fleet.config.rounds.budget
        live.http.post("api/rounds").raise_for_status()
        live.wait_until(lambda: live.get_last_round().get("closed"))
        closed_at = time.monotonic()
        live.wait_until(lambda: live.get_last_round()["uploaded"] == budget)
        results = {"picked_after_seconds": closed_at - start, "round_seconds": time.monotonic() - start}
        results |= {name: live.get_last_round()[name] for name in ("robot_turns", "cloud_turns", "uploaded")}
        results["cached"] = sum(robot["cached"] for robot in live.list_robots())
        memory_bytes = [psutil.Process(child.pid).memory_full_info().pss for child in live.children[1:]]
        results["megabytes_a_robot"] = sum(memory_bytes) // len(memory_bytes) // 10**6
    common.print_results(results, args.json)


if __name__ == "__main__":
    main()
