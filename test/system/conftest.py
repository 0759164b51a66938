"""Real `fal cloud` and `fal robot` processes, and a node that observes them, on a private ROS graph."""

import array
import os
import subprocess
import threading
from pathlib import Path

import pytest
import rclpy
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import Image

from fal_bringup.simulation import isolation
from fal_cloud.coordination import robots
from fal_cloud.models import registry
from fal_cloud.monitoring.status import get_fleet_status
from fal_core.utils.processes import start_child, stop_children
from fal_msgs.msg import Observation
from support.cloud import add_model, configure_fleet, create_operator_client
from support.commands import FAL
from support.forked import ForkedFal
from support.leaks import collect_secrets, find_leaks
from support.waiting import wait_until


@pytest.fixture(scope="session")
def graph(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ROS_DOMAIN_ID", raising=False)
        with isolation.isolate_graph() as variables:
            domain = variables.pop("ROS_DOMAIN_ID")
            for name, value in (variables | {"ROS_LOG_DIR": str(tmp_path_factory.mktemp("ros"))}).items():
                patch.setenv(name, value)
            rclpy.init(domain_id=int(domain), signal_handler_options=rclpy.SignalHandlerOptions.NO)
            yield {"ROS_DOMAIN_ID": domain}
            rclpy.shutdown()


@pytest.fixture
def node(graph):
    node, executor, stopped = rclpy.create_node("test"), SingleThreadedExecutor(), threading.Event()
    executor.add_node(node)

    def spin_node():
        while not stopped.is_set():
            executor.spin_once(timeout_sec=0.05)

    thread = threading.Thread(target=spin_node)
    thread.start()
    yield node
    stopped.set()
    thread.join()
    node.destroy_node()


class FleetHarness:
    def __init__(self, directory, graph, node):
        self.directory, self.node, self.processes = directory, node, {}
        self.robot_files = set()
        self.use_fork_server = True  # false in tests of imports, or of a clean exit of the interpreter
        self.environment = os.environ | graph | {"OMP_NUM_THREADS": "1", "ROS_PYTHON_CHECK_FIELDS": "1"}

    def configure(self, **sections):
        robot = {"sync_interval": 0.3} | sections.pop("robot", {})
        self.fleet = configure_fleet(
            self.directory, server={"port": isolation.find_free_port()}, robot=robot, **sections
        )
        self.http = create_operator_client(self.fleet)

    def start_process(self, name, *arguments):
        arguments, log_path = list(map(str, arguments)), self.directory / f"{name}.log"
        log_path.touch()
        if self.use_fork_server:
            self.processes[name] = ForkedFal(arguments, self.environment, log_path)
            return
        with log_path.open("ab") as log:
            self.processes[name] = start_child(
                [FAL, *arguments], env=self.environment, stdout=log, stderr=subprocess.STDOUT
            )

    def start_cloud(self):
        self.start_process("cloud", "cloud", "--workdir", self.directory)

    def start_robot(self, name, *parameters):
        robot_file = self.directory / f"robots/{name}.yaml"
        if not robot_file.exists():
            robots.register_robot(self.fleet, name, robot_file)
        self.robot_files.add(robot_file)
        ros_args = [argument for parameter in parameters for argument in ("-p", parameter)]
        self.start_process(name, "robot", robot_file, "--ros-args", *ros_args)

    def promote_model(self, model):
        model_id = add_model(self.fleet, model)
        with self.fleet.store.write() as session:
            registry.promote_model(session, model_id)

    def stop(self, name):
        stop_children([process := self.processes.pop(name)])
        assert process.returncode == 0, self.read_log(name)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def get_status(self):
        return get_fleet_status(self.fleet)

    def get_robot(self, name):
        return next(robot for robot in self.get_status()["robots"] if robot["name"] == name)

    def record_messages(self, message_type, topic, qos=100):
        messages = []
        self.node.create_subscription(message_type, topic, messages.append, qos)
        return messages

    def create_camera(self, robot, topic="camera/image_raw", message_type=Image, qos=1):
        return Camera(self, robot, topic, message_type, qos)


class Camera:
    def __init__(self, harness, robot, topic, message_type, qos):
        self.message_type = message_type
        self.publisher = harness.node.create_publisher(message_type, f"/{robot}/{topic}", qos)
        self.observations = harness.record_messages(Observation, f"/{robot}/observations")
        self.is_connected = lambda: (
            self.publisher.get_subscription_count()
            and harness.node.count_publishers(f"/{robot}/observations")
        )
        self.stamp = 0

    def build_message(self, frame):
        if self.message_type is not Image:
            return self.message_type(format="rgb8; jpeg compressed bgr8", data=array.array("B", frame.jpeg))
        height, width = frame.image.shape[:2]
        data = array.array("B", frame.image[..., ::-1].tobytes())
        return Image(height=height, width=width, encoding="rgb8", step=3 * width, data=data)

    def publish_frame(self, frame):
        """Publish one frame, once, and return its observation."""
        wait_until(self.is_connected)
        message = self.build_message(frame)
        self.stamp += 1
        message.header.stamp.sec, message.header.frame_id = self.stamp, self.publisher.topic_name
        self.publisher.publish(message)

        def find_observation():
            return next((item for item in self.observations[::-1] if item.header == message.header), None)

        return wait_until(find_observation)


@pytest.fixture
def harness(fleet_directory, graph, node):
    harness = FleetHarness(fleet_directory, graph, node)
    yield harness
    stop_children(list(harness.processes.values()))
    for log in fleet_directory.glob("*.log"):
        print(log.name, log.read_text())
    logs = [*fleet_directory.glob("*.log"), *Path(os.environ["ROS_LOG_DIR"]).rglob("*.log")]
    assert not find_leaks(collect_secrets(fleet_directory, harness.robot_files), logs)
