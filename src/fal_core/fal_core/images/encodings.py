"""The raw encodings of `sensor_msgs/Image`: their memory layouts, and their conversion to BGR."""

import re

import cv2
import numpy as np

from fal_core.images import yuv
from fal_core.images.frames import FrameError
from fal_core.images.rows import get_packed_rows

# ROS names a Bayer pattern by its first row, and OpenCV by the second and third cells of its second row.
_BAYER_PATTERNS = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
BAYER = {f"bayer_{pattern}{bits}": code for pattern, code in _BAYER_PATTERNS.items() for bits in (8, 16)}
_CHANNELS = {"mono": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4} | {
    f"bayer_{pattern}": 1 for pattern in _BAYER_PATTERNS
}
_MATRIX_TYPES = {"8u": "u1", "8s": "i1", "16u": "u2", "16s": "i2", "32s": "i4", "32f": "f4", "64f": "f8"}

# By encoding: the NumPy dtype and the channel count.
LAYOUTS = {
    f"{name}{8 * size}": (f"u{size}", count) for name, count in _CHANNELS.items() for size in (1, 2)
} | {f"{name}c{count}": (dtype, count) for name, dtype in _MATRIX_TYPES.items() for count in (1, 3, 4)}
NAMES = [*LAYOUTS, *yuv.NAMES]


def normalize_encoding(encoding: str) -> str:
    """Return `encoding` in lower case, with the implicit channel count of a name like `8UC` made explicit."""
    encoding = encoding.strip().lower()
    return f"{encoding}1" if re.fullmatch(r"\d+[usf]c", encoding) else encoding


def is_measurement(encoding: str) -> bool:
    """Return whether the normalized `encoding` usually holds measurements, such as depth."""
    return bool(re.fullmatch(r"16uc[12]|\d+[sf]c\d+", encoding))


def read_pixels(
    encoding: str, data: np.ndarray, width: int, height: int, step: int, is_bigendian: int
) -> np.ndarray:
    """Interpret the flat uint8 `data` of an image message, whose rows are `step` bytes apart.

    Returns a (height, width) or (height, width, channels) array of the normalized `encoding`'s dtype.
    YUV is converted to BGR.
    """
    if encoding in yuv.NAMES:
        return yuv.read_as_bgr(encoding, data, width, height, step)
    if encoding not in LAYOUTS:
        raise FrameError(f"the encoding {encoding!r} has no known pixel format; set the camera's encoding")
    dtype, channels = LAYOUTS[encoding]
    stored_dtype = np.dtype((">" if is_bigendian else "<") + dtype)
    rows = get_packed_rows(data, width * channels * stored_dtype.itemsize, height, step)
    values = np.ascontiguousarray(rows).view(stored_dtype).astype(dtype, copy=False)
    return values.reshape(height, width, channels) if channels > 1 else values


def to_bgr(encoding: str, pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 `pixels` in the channel layout of `encoding` to (height, width, 3) BGR."""
    if pixels.ndim == 2:
        return cv2.cvtColor(pixels, BAYER.get(encoding, cv2.COLOR_GRAY2BGR))
    if encoding.startswith("rgb"):
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGR)
    return pixels if pixels.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR)
