"""Decoding of camera messages, from a live topic or from a bag."""

from fal_data.cameras.decoder import CameraDecoder
from fal_data.cameras.messages import (
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    VIDEO_PACKETS_MESSAGE,
    VIDEO_PACKETS_REASON,
    VIDEO_TYPES,
    get_encoding,
    get_exclusion_reason,
)

__all__ = [
    "COMPRESSED_IMAGE_TYPE",
    "IMAGE_TYPE",
    "VIDEO_PACKETS_MESSAGE",
    "VIDEO_PACKETS_REASON",
    "VIDEO_TYPES",
    "CameraDecoder",
    "get_encoding",
    "get_exclusion_reason",
]
