"""Resizes and pads a frame for a detector, and maps its boxes back."""

from dataclasses import dataclass

import cv2
import numpy as np

PADDING_GRAY = 114


@dataclass(frozen=True)
class DetectorInput:
    pixels: np.ndarray  # (1, H, W, 3) RGB uint8
    offset: tuple[int, int]  # the left and top padding, in pixels
    scale: tuple[float, float]  # input pixels per source pixel, along x and y

    def to_source_pixels(self, corners: np.ndarray) -> np.ndarray:
        """Convert (N, 4) rows of x_min, y_min, x_max and y_max from input pixels to the frame's."""
        return (corners - self.offset * 2) / (self.scale * 2)


def round_up_to_stride(side: int, stride: int) -> int:
    """Return the smallest positive multiple of `stride` that is at least `side`."""
    return max(stride, side + -side % stride)


def prepare_input(image: np.ndarray, image_size: int, stride: int, letterbox: bool) -> DetectorInput:
    """Fit the long side of the BGR `image` to `image_size`, and pad both sides to multiples of `stride`.

    With `letterbox`, the pixels equal those of ultralytics' `predict`. Without it, a small frame is not
    enlarged, and the padding is on the right and at the bottom.
    """
    source_height, source_width = image.shape[:2]
    ratio = image_size / max(source_height, source_width)
    ratio = ratio if letterbox else min(ratio, 1)
    width, height = max(1, round(source_width * ratio)), max(1, round(source_height * ratio))
    if (width, height) != (source_width, source_height):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    padding_x, padding_y = -width % stride, -height % stride
    left, top = (padding_x // 2, padding_y // 2) if letterbox else (0, 0)
    pixels = np.full((1, height + padding_y, width + padding_x, 3), PADDING_GRAY, np.uint8)
    cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=pixels[0, top : top + height, left : left + width])
    return DetectorInput(pixels, (left, top), (width / source_width, height / source_height))
