"""Draws a classifier's training batches, with augmentation that is mild enough to preserve any label.

There are no flips or rotations, since they can change a digit, an arrow or a sign.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from fal_core.task import Example
from fal_models import devices
from fal_models.training import augmentation
from fal_models.training.frame_buffer import FrameBuffer

BATCH_SIZE = 64
ZOOM_RANGE = (0.9, 1.1)
MAX_SHIFT = 0.06  # of the side
BORDER_FRACTION = 0.125  # of the side; enough for the lowest zoom at the largest shift
COLOR_JITTER = 0.25


class BatchSampler:
    """Draws frames that are stretched to `side` pixels as for prediction, then scaled and shifted."""

    def __init__(self, examples: Sequence[Example], side: int, device: torch.device) -> None:
        self._side, border = side, math.ceil(BORDER_FRACTION * side)

        def read_frame(index: int) -> tuple[np.ndarray, None]:
            image = devices.resize_to_square(examples[index].read(), side)
            # Gray padding would not occur in prediction.
            return cv2.copyMakeBorder(image, border, border, border, border, cv2.BORDER_REPLICATE), None

        self.frames = FrameBuffer(read_frame, len(examples), side + 2 * border, 1 / BATCH_SIZE, device)

    def create_batch(self, step: int, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Return the input of `render_mosaics` for `count` frames, and their indices as `augmented`."""
        self.frames.load_shard(step)
        slots = draw_indices(len(self.frames.frame_indices), count, rng)
        tile_slots = slots[:, None].repeat(augmentation.TILE_COUNT, axis=1)
        scales = rng.uniform(*ZOOM_RANGE, (*tile_slots.shape, 2))
        centers = self._side * (0.5 + rng.uniform(-MAX_SHIFT, MAX_SHIFT, scales.shape))
        offsets = centers - scales * self.frames.sizes[tile_slots] / 2
        lows = np.broadcast_to(self._side * augmentation.QUADRANTS, scales.shape)
        mosaics = augmentation.Mosaics(
            self._side, tile_slots, scales, offsets, lows, np.full(scales.shape, self._side)
        )
        batch = mosaics.to_batch(self.frames, rng, COLOR_JITTER)
        return batch | {"augmented": self.frames.frame_indices[slots]}


def draw_indices(population: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` random indices below `population`, which repeat only if `count` is larger."""
    return np.resize(rng.choice(population, min(population, count), replace=False), count)
