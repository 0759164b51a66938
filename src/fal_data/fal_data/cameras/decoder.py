"""Converts camera messages to frames."""

from typing import Any

import cv2
import numpy as np

from fal_core.images import encodings
from fal_core.images.frames import Frame, FrameError, LevelMapper, build_frame, check_size, decode_pixels
from fal_data.cameras import zstd_transport
from fal_data.cameras.messages import IMAGE_CODECS, VIDEO_CODECS, VIDEO_PACKETS_MESSAGE, has_video_codec


class CameraDecoder:
    """Decodes the messages of one camera.

    `encoding` overrides the encoding that messages declare. `levels` maps pixels of more than 8 bits to 8.
    """

    def __init__(self, encoding: str | None = None, levels: LevelMapper | None = None) -> None:
        self.levels = levels or LevelMapper()
        self._encoding = encoding

    def decode_message(self, message: Any) -> Frame:
        """Decode an Image or CompressedImage, from rclpy or rosbags, to 8-bit BGR. Raises FrameError."""
        try:
            if not hasattr(message, "format"):
                return self._decode_raw(message)
            if zstd_transport.is_zstd(message.format):
                return self._decode_raw(zstd_transport.decompress_image(bytes(message.data)))
            return self._decode_compressed(bytes(message.data), message.format.lower())
        except cv2.error as error:
            raise FrameError(f"OpenCV cannot convert the image: {error.err}") from None

    def _decode_raw(self, message: Any) -> Frame:
        encoding = encodings.normalize_encoding(self._encoding or message.encoding)
        if encoding in IMAGE_CODECS or encoding in VIDEO_CODECS:
            return self._decode_compressed(bytes(message.data), encoding)
        check_size(message.width, message.height)
        data = np.frombuffer(message.data, np.uint8)
        pixels = encodings.read_pixels(
            encoding, data, message.width, message.height, message.step, message.is_bigendian
        )
        return Frame(encodings.to_bgr(encoding, self.levels.to_8_bits(pixels)))

    def _decode_compressed(self, data: bytes, image_format: str) -> Frame:
        if "compresseddepth" in image_format:
            raise FrameError(
                "the format is compressedDepth; republish it raw with image_transport, and select that topic"
            )
        try:
            pixels, is_reusable_jpeg = decode_pixels(data, upright=False)
        except FrameError:
            if has_video_codec(image_format):
                raise FrameError(VIDEO_PACKETS_MESSAGE) from None
            raise
        # image_transport writes "ORIGINAL; CODEC compressed STORED", and omits STORED if it equals ORIGINAL.
        original_encoding, _, remainder = image_format.partition(";")
        _, separator, stored_encoding = remainder.partition("compressed")
        encoding = encodings.normalize_encoding(
            self._encoding or stored_encoding.strip() or original_encoding
        )
        is_bayer = encoding in encodings.BAYER and pixels.ndim == 2
        is_rgb = encoding.startswith("rgb") and pixels.ndim == 3 and bool(separator or self._encoding)
        if is_bayer or is_rgb:
            return Frame(encodings.to_bgr(encoding if is_bayer else "rgb8", self.levels.to_8_bits(pixels)))
        return build_frame(pixels, self.levels, data if is_reusable_jpeg else None)
