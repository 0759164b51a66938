"""Frames, their JPEG form for storage and upload, and decoding of image files."""

import hashlib
import io
import warnings
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import ExifTags, Image

from fal_core.errors import InputError

MAX_PIXELS = 64_000_000
MAX_SIDE = 65_000  # the limit of the JPEG format
MAX_FRAME_BYTES = 32 << 20
ID_BYTES = 12
THUMBNAIL_SIZE = (32, 24)
JPEG_QUALITIES = (90, 70, 40, 10)  # the first whose result fits in MAX_FRAME_BYTES is used
CODECS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM"]
IMAGE_SUFFIXES = {".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
SENSOR_WHITE_LEVELS = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `check_size` is stricter
# Corrupt images raise FrameError, so OpenCV's log is redundant. The last OpenCV release that supports
# NumPy 1 has `setLogLevel` at the top level.
getattr(cv2.utils, "logging", cv2).setLogLevel(0)


class FrameError(InputError):
    """An image that cannot be decoded."""


@dataclass
class Frame:
    """A decoded image. Its derived forms are computed on first use."""

    image: np.ndarray  # (height, width, 3), BGR, uint8
    source_jpeg: bytes | None = None  # the original file, if every viewer would display it as `image`

    @cached_property
    def jpeg(self) -> bytes:
        if self.source_jpeg is not None:
            return self.source_jpeg
        encodings = (
            cv2.imencode(".jpg", self.image, [cv2.IMWRITE_JPEG_QUALITY, q])[1] for q in JPEG_QUALITIES
        )
        return next(encoded for encoded in encodings if len(encoded) <= MAX_FRAME_BYTES).tobytes()

    @property
    def size(self) -> int:
        """The length of `jpeg` in bytes."""
        return len(self.jpeg)

    @cached_property
    def preview(self) -> np.ndarray:
        """`image` halved until it is under 512 pixels a side. Halving is far faster than any other ratio."""
        preview = self.image
        while max(preview.shape[:2]) >= 512 and min(preview.shape[:2]) >= 2:
            height, width = (side // 2 for side in preview.shape[:2])
            preview = cv2.resize(
                preview[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA
            )
        return preview

    @cached_property
    def thumbnail(self) -> bytes:
        """Raw BGR pixels at `THUMBNAIL_SIZE`."""
        return cv2.resize(self.preview, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).tobytes()

    @cached_property
    def id(self) -> str:
        return compute_frame_id(self.jpeg)


def compute_frame_id(jpeg: bytes) -> str:
    """Return a hex digest of `jpeg`, so that a frame has the same id on every robot and in the cloud."""
    return hashlib.sha256(jpeg).digest()[:ID_BYTES].hex()


class LevelMapper:
    """Maps one camera's high-bit-depth values to 8 bits. `levels` has the raw values of black and white.

    Sensors store 10, 12 or 14 bits in 16 without declaring it. Without `levels`, `white` is the maximum of
    the smallest bit depth that fits every frame so far, so it never decreases when the scene gets darker.
    """

    def __init__(self, levels: tuple[float, float] | None = None, white: int = 0) -> None:
        self.white = white
        self._levels = levels

    def to_8_bits(self, pixels: np.ndarray) -> np.ndarray:
        """Return `pixels` as uint8. Without `levels`, raises FrameError unless they are uint8 or uint16."""
        if self._levels is not None:
            black, white = self._levels
        elif pixels.dtype == np.uint8:
            return pixels
        elif pixels.dtype == np.uint16:
            # Some drivers write counters into the first or last row, or a few pixels, which rules out max().
            inner = pixels[1:-1:3, ::3] if len(pixels) > 2 else pixels
            peak = np.quantile(inner, 0.999, method="higher")
            self.white = max(self.white, next(white for white in SENSOR_WHITE_LEVELS if peak <= white))
            black, white = 0, self.white
        else:
            raise FrameError(
                f"the image has {pixels.dtype} values, such as depth; give levels for black and white"
            )
        values = np.nan_to_num(pixels.astype(np.float32), copy=False, nan=black).clip(black, white)
        scaled = cv2.convertScaleAbs(values - np.float32(black), alpha=255 / (white - black))
        return scaled.reshape(pixels.shape)


def decode_file(data: bytes, levels: LevelMapper | None = None) -> Frame:
    """Decode the image file `data`, applying its EXIF orientation. Raises FrameError if it is invalid."""
    pixels, is_plain_jpeg = decode_pixels(data, upright=True)
    return build_frame(pixels, levels or LevelMapper(), data if is_plain_jpeg else None)


def build_frame(pixels: np.ndarray, levels: LevelMapper, jpeg: bytes | None = None) -> Frame:
    """Return a frame for gray or BGR `pixels` of any bit depth. It keeps `jpeg` if they are unchanged."""
    scaled = levels.to_8_bits(pixels)
    image = cv2.cvtColor(scaled, cv2.COLOR_GRAY2BGR) if scaled.ndim == 2 else scaled
    return Frame(image, jpeg if scaled is pixels else None)


def decode_pixels(data: bytes, upright: bool) -> tuple[np.ndarray, bool]:
    """Decode `data`, in any of `CODECS`, at its own bit depth. `upright` applies the EXIF orientation.

    Returns gray or BGR pixels, and whether `data` is a plain JPEG that can be stored without re-encoding.
    """
    try:
        with Image.open(io.BytesIO(data), formats=CODECS) as header:
            size = header.size
            is_plain_jpeg = (
                header.format == "JPEG"
                and header.mode in ("RGB", "L")
                and len(data) <= MAX_FRAME_BYTES
                and header.getexif().get(ExifTags.Base.Orientation, 1) == 1
            )
    except Image.DecompressionBombError:
        raise FrameError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception:  # Pillow's parsers raise many exception types
        raise FrameError(f"the image is corrupt, or its format is none of {', '.join(CODECS)}") from None
    check_size(*size)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise FrameError("the image is corrupt")
    return pixels, is_plain_jpeg


def check_size(width: int, height: int) -> None:
    """Raise FrameError if an image of `width` x `height` pixels is empty or too large."""
    if width <= 0 or height <= 0:
        raise FrameError(f"the image has no pixels ({width}x{height})")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise FrameError(
            f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side"
        )
