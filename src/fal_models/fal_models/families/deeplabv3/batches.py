"""Draws a segmenter's training batches: square crops around class-balanced pixels."""

from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
import torch

from fal_core.annotations.labels import IGNORE_INDEX, Mask
from fal_core.checkpoint import Checkpoint
from fal_core.task import Example
from fal_models.families.deeplabv3.network import ENCODER_STRIDE
from fal_models.inference.preprocessing import round_up_to_stride
from fal_models.training import augmentation
from fal_models.training.frame_buffer import FrameBuffer

BATCH_SIZE = 8
MAX_CROP_SIDE = 512
ZOOM_RANGE = (0.85, 1.35)
COLOR_JITTER = 0.6
FOCUS_PROBABILITY = 0.7
CLASS_BALANCE_EXPONENT = 0.25
MAX_CLASS_WEIGHT = 8  # relative to the most frequent class
GRID_SIDE = 64  # masks are sampled on this grid to find the pixels of each class
UNCOVERED_WEIGHT_RANGE = (0.01, 0.3)


class BatchSampler:
    """Draws crops that span a frame's short side, since a pixel's class depends on its wider context."""

    def __init__(self, examples: Sequence[Example], checkpoint: Checkpoint, device: torch.device) -> None:
        self._examples = examples
        self._is_covered = np.ones((len(examples), len(checkpoint.classes)), bool)
        for row, example in zip(self._is_covered, examples, strict=True):
            if example.covered_class_ids is not None:
                row[:] = np.isin(np.arange(len(row)), list(example.covered_class_ids))
        self.has_uncovered_classes = not self._is_covered.all()
        self.frames = FrameBuffer(
            lambda index: (examples[index].read(), cast(Mask, examples[index].label).pixels),
            len(examples),
            checkpoint.image_size,
            1 / BATCH_SIZE,
            device,
            cv2.INTER_AREA,
        )
        short_side = int(np.median(self.frames.sizes.min(axis=1)))
        self.side = round_up_to_stride(min(short_side, MAX_CROP_SIDE), ENCODER_STRIDE)
        self._index_shard()

    def create_batch(self, step: int, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Return the input of `render_mosaics` for `count` crops, and the arguments of the loss.

        `is_covered` is (N, classes): whether each crop's label covers each class. `class_weights` has the
        weight of each class's pixels, and `uncovered_weights` the weight of a pixel as a negative example of
        each class that its label does not cover.
        """
        if self.frames.load_shard(step):
            self._index_shard()
        shape = (count, augmentation.TILE_COUNT)  # only the first tile of each mosaic is visible
        slots = rng.integers(len(self._grids), size=shape)
        focus_points = np.full((*shape, 2), np.nan)
        if self._focus_weights.any():
            for index in np.flatnonzero(rng.random(count) < FOCUS_PROBABILITY):
                slots[index], focus_points[index] = self._draw_focus(rng)
        scales = augmentation.draw_scales(shape, ZOOM_RANGE, rng)
        is_single = np.ones(count, bool)
        mosaics = augmentation.draw_mosaics(
            self.frames, slots, scales, self.side, is_single, rng, focus_points
        )
        return mosaics.to_batch(self.frames, rng, COLOR_JITTER) | {
            "is_covered": self._is_covered[self.frames.frame_indices[slots[:, 0]]],
            "class_weights": self._class_weights,
            "uncovered_weights": self._uncovered_weights,
        }

    def _draw_focus(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        """Return a slot, and the position in its stored frame of a pixel of a random class."""
        class_weights = self._focus_weights.sum(axis=1)
        class_id = rng.choice(len(class_weights), p=class_weights)
        slot = rng.choice(len(self._grids), p=self._focus_weights[class_id] / class_weights[class_id])
        cell = rng.choice(np.argwhere(self._grids[slot] == class_id))
        return slot, (np.flip(cell) + 0.5) / GRID_SIDE * self.frames.sizes[slot]

    def _index_shard(self) -> None:
        """Compute the probability of each class and frame as a crop's focus, and the weights of the loss."""
        indices = self.frames.frame_indices
        self._grids = [
            cast(Mask, self._examples[index].label).resize(GRID_SIDE, GRID_SIDE).pixels for index in indices
        ]
        counts = [np.bincount(grid.ravel(), minlength=IGNORE_INDEX + 1) for grid in self._grids]
        areas = np.stack(counts, axis=1)[: self._is_covered.shape[1]]
        frequencies = areas.sum(axis=1).clip(min=1) / self._is_covered[indices].sum(axis=0).clip(min=1)
        frequencies /= frequencies.sum()
        class_weights = np.sqrt(frequencies.max() / frequencies).clip(max=MAX_CLASS_WEIGHT)
        self._class_weights = (class_weights / (class_weights @ frequencies)).astype(np.float32)

        # A class with small regions is drawn more often. The root keeps its largest region from dominating.
        mean_areas = areas.sum(axis=1, keepdims=True) / (areas > 0).sum(axis=1, keepdims=True).clip(min=1)
        weights = np.sqrt(areas)
        weights /= (weights.sum(axis=1, keepdims=True) * mean_areas**CLASS_BALANCE_EXPONENT).clip(min=1)
        self._focus_weights = weights / (weights.sum() or 1)

        # The fewer crops cover a class, the lower the weight of the others, which would outweigh them.
        frame_probabilities = FOCUS_PROBABILITY * self._focus_weights.sum(axis=0)
        frame_probabilities += (1 - FOCUS_PROBABILITY) / len(indices)
        covered_fractions = frame_probabilities @ self._is_covered[indices]
        uncovered_weights = (UNCOVERED_WEIGHT_RANGE[1] * covered_fractions).clip(*UNCOVERED_WEIGHT_RANGE)
        self._uncovered_weights = np.where(self._is_covered.any(axis=0), uncovered_weights, 1).astype(
            np.float32
        )
