"""`fal doctor`, with a real fault for each check."""

import array
import contextlib
import http.server
import json
import os
import re
import subprocess
import threading
from importlib import metadata

import pytest
from packaging.utils import canonicalize_name
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

from fal_bringup import certificates
from fal_bringup.doctor import accelerator, connection, disk, ros
from fal_bringup.simulation.isolation import find_free_port
from fal_cloud.coordination import robots
from fal_models.model import create_model
from fal_msgs.msg import Observation
from fal_robot.sync.model_manager import ModelManager
from fal_ros import transports
from support.cloud import configure_fleet
from support.commands import FAL, run_expecting_error
from support.frames import make_noise_frame
from support.requirements import read_requirements
from support.waiting import wait_until


def list_modules_absent_from_cpu_robot():
    """Return the top-level modules of the requirements that `deploy/install cpu-robot` omits."""
    omitted = read_requirements("robot.txt").keys() | read_requirements("cloud.txt").keys()
    return [
        module
        for module, distributions in metadata.packages_distributions().items()
        if omitted & set(map(canonicalize_name, distributions)) and module.isidentifier()
    ]


def block_imports(directory, *modules):
    """Return environment variables under which importing `modules` fails."""
    (shadow := directory / "shadow").mkdir(exist_ok=True)
    for module in modules:
        (shadow / f"{module}.py").write_text(f"raise ModuleNotFoundError('No module named {module}')")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(shadow), os.environ.get("PYTHONPATH")]))}


def run_doctor(harness, *arguments):
    command = [FAL, "doctor", *map(str, arguments)]
    return subprocess.run(
        command, env=harness.environment, cwd=harness.directory, capture_output=True, text=True
    )


def publish_periodically(harness, topic, *messages, qos=10):
    publisher = harness.node.create_publisher(type(messages[0]), topic, qos)
    harness.node.create_timer(0.1, lambda: [publisher.publish(message) for message in messages])


def make_gray_image(width, height):
    data = array.array("B", bytes(width * height))
    return Image(width=width, height=height, step=width, encoding="mono8", data=data)


def test_healthy_robot_passes_without_torch_and_cloud_libraries(harness, tmp_path):
    harness.configure()
    certificates.enable_tls(harness.directory / "fal.yaml", ["localhost"])
    harness.fleet = configure_fleet(harness.directory)
    harness.start_cloud()
    harness.use_fork_server = False
    harness.environment |= block_imports(tmp_path, *list_modules_absent_from_cpu_robot())
    assert {"torch.py", "onnx.py", "sqlalchemy.py"} <= {path.name for path in tmp_path.glob("shadow/*")}
    publish_periodically(harness, "/a/camera/image_raw", make_gray_image(64, 48))
    harness.start_robot("a")
    wait_until(lambda: harness.get_robot("a")["model"])

    result = run_doctor(harness, "robots/a.yaml", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"]) == (0, True), report
    checks = {check["check"]: check for check in report["checks"]}
    assert ", ".join(checks) == (
        "distro, middleware, camera, frame loss, turns, accelerator, disk, address, token, version"
    )
    assert [
        check for name, check in checks.items() if check["status"] != "ok" and name != "accelerator"
    ] == []
    assert re.fullmatch(
        r"/a/camera/image_raw: 64x48, [\d.]+ frames a second, reliable.", checks["camera"]["found"]
    )

    assert checks["accelerator"]["found"].startswith("Model 1 of the running robot runs on OpenVINO")

    harness.promote_model(create_model(harness.fleet.classes, 32, "small-cnn", "classification"))
    problem = wait_until(lambda: harness.get_robot("a")["problem"])
    assert re.search("model 2 does not run here.*torch.*`deploy/install robot", problem)
    observations = harness.record_messages(Observation, "/a/observations")
    assert wait_until(lambda: observations)[0].model == 1

    status = subprocess.run([FAL, "status"], env=harness.environment, capture_output=True, text=True)
    assert (status.returncode, status.stderr.count("\n")) == (2, 1)
    assert re.search("No module named (alembic|rich).*cloud.txt", status.stderr)

    harness.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    # On a busy machine, discovery can exceed the doctor's timeout.
    cloud_output = wait_until(
        lambda: "/a/camera" in (output := run_doctor(harness, "--workdir", ".").stdout) and output
    )
    assert re.search(r"^ok +camera +/a/camera/image_raw: 64x48", cloud_output, re.M), cloud_output
    assert re.search(r"^\w+ +accelerator +The fleet's newest model runs on \w+", cloud_output, re.M)
    assert re.search(r"^ok +address +The cloud responds at https://localhost", cloud_output, re.M)


def test_each_robot_fault_has_remedy(harness, tmp_path):
    cameras = ["missing", "chatter", "silent", "garbled", "lossy", "shared"]
    harness.configure(robot={"cameras": cameras, "cache_megabytes": 1e12})
    robots.register_robot(harness.fleet, "a", harness.directory / "a.yaml")
    harness.node.create_publisher(String, "/a/chatter", 1)
    harness.node.create_publisher(Image, "/a/silent", qos_profile_sensor_data)
    publish_periodically(
        harness, "/a/garbled", CompressedImage(format="jpeg", data=make_noise_frame(0).jpeg[:100])
    )
    for _ in range(2):
        publish_periodically(harness, "/a/shared", make_gray_image(8, 8))
    # A receive buffer that holds one datagram cannot take the large frames, which come in 30 at once.
    publish_periodically(
        harness,
        "/a/lossy",
        make_gray_image(8, 8),
        *[make_gray_image(1920, 1080)] * 3,
        qos=qos_profile_sensor_data,
    )
    profile = (transports.PROFILE_DIRECTORY / "loopback.xml").read_text().replace("33554432", "66000")
    (tmp_path / "small.xml").write_text(profile)
    harness.environment |= dict.fromkeys(transports.PROFILE_VARIABLES, str(tmp_path / "small.xml"))
    harness.environment |= block_imports(tmp_path, "openvino")

    result = run_doctor(harness, "a.yaml")
    assert result.returncode == 1
    for status, check, found, remedy in [
        ("failed", "camera", "Nothing publishes /a/missing", "On the graph now: /a/garbled, /a/lossy"),
        ("failed", "camera", "/a/chatter carries std_msgs/msg/String", "Set robot.cameras"),
        ("failed", "camera", "No frames arrive on /a/silent", "make the publisher reliable"),
        ("failed", "camera", "Frames on /a/garbled cannot be read", "robot.camera_options"),
        ("warning", "camera", "It has 2 publishers", "namespace"),
        ("(failed|warning)", "frame loss", "/a/lossy", "rmem_max"),
        ("warning", "turns", "not on the ROS graph", "ROS_DOMAIN_ID"),
        ("failed", "accelerator", "openvino", "robot.txt"),
        ("failed", "disk", "needs 1,000,000,001,200 MB", "robot.cache_megabytes"),
        ("failed", "address", "refused", "Start the cloud"),
    ]:
        assert re.search(f"^{status} +{check} +.*{found}.*\n +.*{remedy}", result.stdout, re.M), result.stdout
    assert not (harness.directory / "a.state").exists()


@pytest.mark.parametrize(
    ("variables", "check", "found"),
    [
        ({"ROS_DISTRO": "foxy"}, "distro", "has sourced foxy"),
        ({"LD_LIBRARY_PATH": ""}, "distro", "rclpy does not load"),
        ({"RMW_IMPLEMENTATION": "rmw_absent_cpp"}, "middleware", "rmw_absent_cpp.*with RMW_IMPLEMENTATION"),
        ({"ROS_DOMAIN_ID": "seven"}, "middleware", "did not start.*ROS_DOMAIN_ID=seven"),
        (
            {"ROS_SECURITY_ENABLE": "true", "ROS_SECURITY_STRATEGY": "Enforce"},
            "middleware",
            "did not start.*ROS_SECURITY_ENABLE=true",
        ),
        ({"ZENOH_SESSION_CONFIG_URI": "absent.json5"}, "middleware", "absent.json5, which does not exist"),
    ],
)
def test_ros_misconfiguration_is_reported(graph, monkeypatch, variables, check, found):
    for name, value in (graph | variables).items():
        monkeypatch.setenv(name, value)
    (failure,) = [finding for finding in ros.check_ros(None, []) if finding.status == "failed"]
    assert failure.check == check, failure
    assert re.search(found, failure.found)
    assert failure.mend


def test_stored_model_is_run_and_unused_gpu_is_warning(cloud, tmp_path, monkeypatch):
    robot = cloud.add_robot("a")
    arguments = (tmp_path / "models", robot.config.cloud.public_key)
    monkeypatch.setattr(accelerator, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    finding = accelerator.check_stored_release(*arguments)
    assert re.match("warning No model is stored.*finds no GPU", f"{finding.status} {finding.found}")

    ModelManager(*arguments).install_release(robot.sync().release, robot.client.download_model)
    finding = accelerator.check_stored_release(*arguments)
    assert re.match("warning .*model 1 runs on OpenVINO.*uses the CPU", f"{finding.status} {finding.found}")
    assert "CPU" not in accelerator.check_runtime("It", "TensorRT in fp16").found
    monkeypatch.setattr(accelerator, "has_nvidia_driver", lambda: False)
    assert accelerator.check_stored_release(*arguments).status == "ok"

    next(tmp_path.glob("models/*.safetensors")).write_bytes(b"junk")
    finding = accelerator.check_stored_release(*arguments)
    assert re.match("failed .*truncated or altered", f"{finding.status} {finding.found}")


def test_uncreatable_directory_fails(tmp_path):
    (tmp_path / "file").touch()
    assert "is not a writable directory" in disk.check_disk(tmp_path / "file/state", 1, "").found
    assert disk.check_disk(tmp_path / "new/state", 1, "").status == "ok"


@contextlib.contextmanager
def serve_other_http():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_connection_faults_are_distinguished(start_cloud, fleet_directory, tmp_path, monkeypatch):
    configure_fleet(fleet_directory, server={"port": (port := find_free_port()), "host": "127.0.0.2"})
    certificates.enable_tls(fleet_directory / "fal.yaml", ["127.0.0.2"])
    cloud = start_cloud(server={"port": port})
    valid_config = robots.register_robot(cloud.fleet, "a", fleet_directory / "a.yaml").cloud

    def describe_last_finding(**changes):
        *_, finding = connection.check_robot_connection(valid_config.model_copy(update=changes))
        return f"{finding.status} {finding.check}: {finding.found} {finding.mend}"

    assert describe_last_finding().startswith("ok version")
    assert re.match("failed token.*fal robots add", describe_last_finding(token="wrong"))
    assert re.match("failed address.*another authority", describe_last_finding(ca_certificate=None))
    assert re.match("failed address.*corrupt", describe_last_finding(ca_certificate="authority.pem"))
    with serve_other_http() as other_port:
        assert re.match(
            "failed address.*not a fal cloud", describe_last_finding(url=f"http://127.0.0.1:{other_port}")
        )
        assert re.match(
            "failed address.*no TLS", describe_last_finding(url=f"https://127.0.0.1:{other_port}")
        )
    monkeypatch.setattr(connection, "VERSION", "0.0.1")
    assert re.match("warning version.*this robot 0.0.1", describe_last_finding())

    cloud.server.stop()
    certificates.enable_tls(fleet_directory / "fal.yaml", ["127.0.0.3"])
    start_cloud(server={"port": port})
    assert re.match("failed address.*`fal certificate` with 127.0.0.2", describe_last_finding())


def test_invalid_config_is_rejected_before_checks(tmp_path):
    (tmp_path / "a.yaml").write_text("nmae: a")
    assert "did you mean 'name'" in run_expecting_error("doctor", "a.yaml", cwd=tmp_path)
    assert "fal.yaml does not exist" in run_expecting_error("doctor", "--workdir", "nowhere", cwd=tmp_path)
