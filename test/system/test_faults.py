"""Real processes are killed, or their disks fill, at each step of a round."""

import contextlib
import resource

import httpx
import psutil

from fal_msgs.msg import RobotStatus
from fal_sim.oracle_labeler import OracleLabeler
from fal_sim.scene import CLASSES, World
from support.commands import run_expecting_error, run_fal
from support.frames import make_scene_frames
from support.processes import find_process
from support.waiting import wait_until

FRAMES = make_scene_frames(0, 12)
GROUND_TRUTH = {frame.id: boxes for frame, (_, boxes) in zip(FRAMES, World(0).render_survey(12), strict=True)}


def get_process(harness, name):
    return psutil.Process(harness.processes[name].pid)


def find_trainer(harness):
    return find_process("fal_cloud.training.trainer", get_process(harness, "cloud").children())


def start_fleet(harness):
    harness.configure(
        rounds={"automatic": False, "turn_timeout": 3},
        training={"new_labels": 6, "min_steps": 10},
        gate={"sample_share": 0},
    )
    harness.start_cloud()
    harness.start_robot("a")
    wait_until(lambda: harness.get_robot("a")["model"] and harness.get_robot("a")["on_graph"])
    return harness.create_camera("a")


def kill_and_restart(harness, *names):
    for name in names:
        harness.processes[name].kill()
        harness.processes[name].wait()
    for name in names:
        harness.start_cloud() if name == "cloud" else harness.start_robot(name)


def wait_for_cloud(harness):
    def is_responding():
        with contextlib.suppress(httpx.TransportError):
            return harness.http.get("status").is_success

    wait_until(is_responding)


def label_queue(harness):
    OracleLabeler(harness.fleet.config.server.address, harness.fleet.operator_token).label_queue(
        GROUND_TRUTH.get, CLASSES
    )


def read_stored_frames(harness):
    return {path.stem: path.read_bytes() for path in harness.directory.glob("frames/*/*")}


def test_sigkill_at_each_step_loses_and_duplicates_nothing(harness):
    camera = start_fleet(harness)
    assert "another cloud is already running" in run_expecting_error("cloud", "--workdir", harness.directory)
    for frame in FRAMES:
        camera.publish_frame(frame)
    wait_until(lambda: harness.get_robot("a")["cached"] == 12)

    # Kill during the robot's turn, and then with its frames requested.
    get_process(harness, "a").suspend()
    harness.http.post("rounds", json={"budget": 6}).raise_for_status()
    wait_until(lambda: harness.get_status()["rounds"])
    kill_and_restart(harness, "cloud")
    wait_for_cloud(harness)
    if not (requested := harness.get_robot("a")["requested"]):
        harness.http.post("rounds", json={"budget": 6}).raise_for_status()
        requested = wait_until(lambda: harness.get_robot("a")["requested"])
    assert requested == 6
    kill_and_restart(harness, "a", "cloud")
    wait_until(lambda: (harness.get_status()["queued"], harness.get_robot("a")["cached"]) == (6, 6))

    # Kill just after labeling, and during training.
    label_queue(harness)
    wait_until(lambda: find_trainer(harness))
    kill_and_restart(harness, "cloud")
    wait_until(lambda: find_trainer(harness)).kill()
    wait_until(lambda: harness.get_status()["training"]["state"] == "done", 180)

    # Kill during the release.
    assert run_fal("models", "promote", 2, "--workdir", harness.directory).returncode == 0
    kill_and_restart(harness, "a")
    wait_until(lambda: harness.get_robot("a")["model"] == 2)
    status = harness.get_status()
    assert ([model["labels"] for model in status["models"]], status["rounds"][-1]["labeled"]) == ([0, 6], 6)
    assert len(read_stored_frames(harness)) == 6
    assert read_stored_frames(harness).items() <= {frame.id: frame.jpeg for frame in FRAMES}.items()


@contextlib.contextmanager
def simulate_full_disk(harness, name):
    """Make every file write of the process `name` fail."""
    process = get_process(harness, name)
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    process.rlimit(resource.RLIMIT_FSIZE, limits)


def test_full_disk_keeps_perception_running_and_round_completes_later(harness):
    harness.use_fork_server = False
    camera = start_fleet(harness)
    with simulate_full_disk(harness, "a"):
        for frame in FRAMES[:3]:
            camera.publish_frame(frame)
        assert "disk" in wait_until(lambda: harness.get_robot("a")["problem"])
    for frame in FRAMES[3:]:
        camera.publish_frame(frame)
    wait_until(lambda: harness.get_robot("a")["cached"] >= 6 and not harness.get_robot("a")["problem"])

    get_process(harness, "a").suspend()
    harness.http.post("rounds", json={"budget": 6}).raise_for_status()
    wait_until(lambda: harness.get_status()["rounds"])
    statuses = harness.record_messages(RobotStatus, "/a/status")
    with simulate_full_disk(harness, "cloud"):
        get_process(harness, "a").resume()
        wait_until(
            lambda: (
                camera.publish_frame(FRAMES[0])
                and any("cloud answered" in status.problem for status in statuses)
            )
        )
        problem = next(status.problem for status in statuses if "cloud answered" in status.problem)
    assert "disk" in problem
    wait_until(lambda: harness.get_status()["queued"] == 6)
    assert len(read_stored_frames(harness)) == 6
    harness.stop("cloud")
    harness.stop("a")
