"""Writes the world's files: its SDF and textures, and the bridge's config file."""

import json
import math
from pathlib import Path

import cv2
import jinja2

from fal_core.utils.files import write_durably
from fal_sim.gazebo import layout, props, textures
from fal_sim.names import CLASSES, RAW_CAMERA_TOPIC, make_robot_names

WORLD_NAME = "warehouse"
SDF_FILE_NAME, BRIDGE_CONFIG_FILE_NAME = f"{WORLD_NAME}.sdf", "bridge.yaml"
WIDTH, HEIGHT = 320, 240
STEP_RATE, FRAME_RATE = 100, 5  # Hz, in simulation time

# The held-out hall has the same zones with different objects. It lies beyond any camera's range, and no robot
# enters it. Two cameras on a boom sweep its lanes, one each way.
HELD_OUT_OFFSET = 100.0
SURVEY_CAMERAS = {"survey_out": layout.LANE_OFFSET, "survey_back": -layout.LANE_OFFSET}
SURVEY_FRAMES = 75  # per camera, in one revolution of the boom
SURVEY_RATE = 50


def write_world(output_directory: Path, robot_count: int, seed: int) -> None:
    """Write a world with `robot_count` robots, and objects determined by `seed`, into `output_directory`."""
    for name, image in textures.draw_textures().items():
        write_durably(
            output_directory / f"{name}.png", cv2.imencode(".png", image)[1].tobytes(), private=False
        )
    names = make_robot_names(robot_count)
    template = jinja2.Template(
        Path(__file__).with_name(f"{SDF_FILE_NAME}.jinja").read_text(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sdf = template.render(
        name=WORLD_NAME,
        layout=layout,
        classes=CLASSES,
        math=math,
        floor_side=textures.FLOOR_SIDE,
        building=list(props.build_walls()),
        halls={
            "hall": (0.0, props.sample_props(2 * seed)),
            "held_out": (HELD_OUT_OFFSET, props.sample_props(2 * seed + 1)),
        },
        robots={
            name: layout.get_start_pose(layout.build_route(index, robot_count))
            for index, name in enumerate(names)
        },
        image={"width": WIDTH, "height": HEIGHT},
        rates={"step": STEP_RATE, "frame": FRAME_RATE, "survey": SURVEY_RATE},
        survey={"cameras": SURVEY_CAMERAS, "speed": math.tau * SURVEY_RATE / SURVEY_FRAMES},
    )
    write_durably(output_directory / SDF_FILE_NAME, sdf.encode(), private=False)
    write_durably(
        output_directory / BRIDGE_CONFIG_FILE_NAME,
        json.dumps(list_bridged_topics(names), indent=2).encode(),
        private=False,
    )


def list_bridged_topics(robots: list[str]) -> list[dict[str, str]]:
    """Return the topics of `robots` in the config format of `ros_gz_bridge`, which `bridge.py` also reads."""
    keys = ("ros_topic_name", "ros_type_name", "gz_topic_name", "gz_type_name", "direction")
    rows = [("/clock", "rosgraph_msgs/msg/Clock", f"/world/{WORLD_NAME}/clock", "gz.msgs.Clock", "GZ_TO_ROS")]
    for robot in robots:
        image, model = f"/{robot}/{RAW_CAMERA_TOPIC}", f"/model/{robot}"
        rows += [
            (image, "sensor_msgs/msg/Image", image, "gz.msgs.Image", "GZ_TO_ROS"),
            (f"/{robot}/pose", "geometry_msgs/msg/PoseStamped", f"{model}/pose", "gz.msgs.Pose", "GZ_TO_ROS"),
            (
                f"/{robot}/cmd_vel",
                "geometry_msgs/msg/Twist",
                f"{model}/cmd_vel",
                "gz.msgs.Twist",
                "ROS_TO_GZ",
            ),
        ]
    return [dict(zip(keys, row, strict=True)) for row in rows]
