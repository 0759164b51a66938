"""Camera messages and bags, written by the rosbags library."""

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

ROS2, ROS1 = get_typestore(Stores.ROS2_JAZZY), get_typestore(Stores.ROS1_NOETIC)
START_NS = 1_700_000_000 * 10**9
FORMATS = [
    *(f"{storage} {mode}" for storage in ("sqlite3", "mcap") for mode in ("none", "file", "message")),
    "mcap storage",
    *(f"ros1 {codec}" for codec in ("none", "bz2", "lz4")),
]


def make_raw_image(pixels, encoding, **fields):
    height, width = pixels.shape[:2]
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    defaults = {
        "height": height,
        "width": width,
        "is_bigendian": 0,
        "step": len(data) // height,
        "data": data,
    }
    return "sensor_msgs/msg/Image", defaults | {"encoding": encoding} | fields


def make_compressed_image(pixels, image_format, extension=".jpg"):
    return "sensor_msgs/msg/CompressedImage", {
        "format": image_format,
        "data": cv2.imencode(extension, pixels)[1],
    }


def build_message(content, store=ROS2):
    """Build a message from a (type name, fields) pair. Its header stamp is zero, as with some drivers."""
    type_name, fields = content
    if "data" in fields and type_name != "std_msgs/msg/String":
        stamp = store.types["builtin_interfaces/msg/Time"](0, 0)
        header = {"stamp": stamp, "frame_id": "camera"} | ({"seq": 0} if store is ROS1 else {})
        fields = fields | {"header": store.types["std_msgs/msg/Header"](**header)}
    return store.types[type_name](**fields)


def write_bag(path, contents, bag_format="mcap none", start_ns=START_NS):
    """Write (topic, content) pairs 0.1 s apart, and return the bag's path. Bytes are written unchanged."""
    storage, mode = bag_format.upper().split()
    if storage == "ROS1":
        path = path.with_name(f"{path.name}.bag")
        store, serialize, writer = ROS1, ROS1.serialize_ros1, rosbag1.Writer(path)
        if mode != "NONE":
            writer.set_compression(writer.CompressionFormat[mode])
    else:
        store, serialize = ROS2, ROS2.serialize_cdr
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        if mode != "NONE":
            writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for index, (topic, content) in enumerate(contents):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, content[0], typestore=store)
            data = (
                content
                if isinstance(content, bytes)
                else serialize(build_message(content, store), content[0])
            )
            writer.write(connections[topic], start_ns + index * 10**8, data)
    return path
