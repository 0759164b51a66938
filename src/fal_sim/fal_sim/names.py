"""Class, topic and robot names that the synthetic scene and the Gazebo warehouse share."""

CLASSES = ["crate", "barrel", "cone", "person"]
RAW_CAMERA_TOPIC = "camera/image_raw"


def make_robot_names(robot_count: int) -> list[str]:
    return [f"robot{number}" for number in range(1, robot_count + 1)]
