"""The `zstd` plugin of image_transport: a header with an Image's fields, then its compressed pixels."""

import struct
from dataclasses import dataclass, replace

from fal_core.images.frames import FrameError, check_size
from fal_data.decompression import ZSTD_MAGIC, decompress_bytes

HEADER = struct.Struct("<IIBII")  # height, width, is_bigendian, step, length of the encoding


@dataclass(frozen=True)
class RawImage:
    """The fields of `sensor_msgs/Image`."""

    height: int
    width: int
    is_bigendian: int
    step: int
    encoding: str
    data: bytes


def is_zstd(image_format: str) -> bool:
    """Return whether a CompressedImage whose `format` is `image_format` uses this transport."""
    return image_format.strip().lower() == "zstd"


def parse_header(data: bytes) -> RawImage:
    """Return the image in a message's `data`, with its pixels still compressed. Raises FrameError."""
    try:
        height, width, is_bigendian, step, encoding_length = HEADER.unpack_from(data)
        header_end = HEADER.size + encoding_length
        encoding = data[HEADER.size : header_end].decode()
    except (struct.error, UnicodeDecodeError):
        raise FrameError("the image is corrupt") from None
    return RawImage(height, width, is_bigendian, step, encoding, data[header_end:])


def decompress_image(data: bytes) -> RawImage:
    """Return the image in a message's `data`. Raises FrameError if it is corrupt or too large."""
    image = parse_header(data)
    check_size(image.width, image.height)
    max_bytes = image.height * (8 * image.width + 4096)
    codec = "zstd" if image.data.startswith(ZSTD_MAGIC) else "zlib"  # most releases of the plugin use zlib
    try:
        return replace(image, data=decompress_bytes(codec, image.data, max_bytes))
    except ValueError:
        raise FrameError("the image is corrupt") from None
