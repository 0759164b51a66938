"""Classifies camera messages by type and encoding, without decoding their pixels."""

from typing import Any

from fal_core.images import encodings
from fal_data.cameras import zstd_transport

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
VIDEO_TYPES = ("FFMPEGPacket", "CompressedVideo", "Packet")  # suffixes of message type names
IMAGE_CODECS = ("jpeg", "jpg", "mjpeg", "mjpg", "png")
VIDEO_CODECS = ("h264", "h.264", "h265", "h.265", "hevc", "avc", "av1", "vp8", "vp9", "theora")
VIDEO_PACKETS_REASON = "video packets"
VIDEO_PACKETS_MESSAGE = (
    "it contains video packets; republish it as images with image_transport, or save it as a video file"
)


def get_encoding(message: Any) -> str:
    """Return the `encoding` of an Image, or the `format` of a CompressedImage.

    For the zstd transport, return "ENCODING; zstd". Raises FrameError if its header is corrupt.
    """
    if not hasattr(message, "format"):
        return message.encoding
    if zstd_transport.is_zstd(message.format):
        return f"{zstd_transport.parse_header(bytes(message.data)).encoding}; zstd"
    return message.format


def get_exclusion_reason(topic: str, encoding: str) -> str:
    """Return why `topic` is not read as a camera unless the user names it, or "" if it is a camera."""
    original_encoding = encodings.normalize_encoding(encoding.partition(";")[0])
    is_mono16_depth = original_encoding == "mono16" and "depth" in topic.lower()
    if (
        "compresseddepth" in encoding.lower()
        or is_mono16_depth
        or encodings.is_measurement(original_encoding)
    ):
        return "depth or other measurements"
    return VIDEO_PACKETS_REASON if has_video_codec(encoding.lower()) else ""


def has_video_codec(image_format: str) -> bool:
    """Return whether the lowercase `image_format` contains the name of a video codec."""
    return any(codec in image_format for codec in VIDEO_CODECS)
