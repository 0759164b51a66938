"""Draws a detector's training batches: mosaics of crops around class-balanced objects, with their boxes."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from fal_core.annotations.boxes import Box
from fal_core.checkpoint import Checkpoint
from fal_core.task import Example
from fal_models.families.detector import Detector
from fal_models.families.ultralytics.architecture import get_architecture
from fal_models.inference.preprocessing import round_up_to_stride
from fal_models.training import augmentation
from fal_models.training.frame_buffer import FrameBuffer

CROP_FRACTION = 0.5  # of the image size
MIN_CROP_SIDE = 96
STORED_SCALE = 1.5  # of the image size, so that a zoomed crop has real detail
ZOOM_RANGE = (0.65, 1.5)
FOCUS_PROBABILITY = 0.6
CLASS_BALANCE_EXPONENT = 0.75
MAX_FRAME_WEIGHT = 4
LARGE_OBJECT_FRACTION = 0.6  # of the crop's side
FULL_SIZE_BATCH_SIZE = 4
SINGLE_FRAME_PROBABILITY = 0.5  # in a full-size batch
MIN_VISIBLE_FRACTION = 0.25
MIN_VISIBLE_SIDE = 1.5  # in pixels
MIN_BOX_CAPACITY = 32


class BatchSampler:
    """Draws batches of crops at half the image size, which cost a quarter of whole frames.

    The more objects are too large for a crop, the more batches have the full image size instead.
    """

    def __init__(self, examples: Sequence[Example], checkpoint: Checkpoint, device: torch.device) -> None:
        self._examples, self._image_size = examples, checkpoint.image_size
        self._class_count = len(checkpoint.classes)
        stride = get_architecture(checkpoint)["stride"]
        self._full_side = round_up_to_stride(self._image_size, stride)
        crop_side = round_up_to_stride(max(MIN_CROP_SIDE, int(CROP_FRACTION * self._image_size)), stride)
        self._crop_side = min(self._full_side, crop_side)
        self.frames = FrameBuffer(
            lambda index: (examples[index].read(), None),
            len(examples),
            int(STORED_SCALE * self._image_size),
            1 / Detector.batch_size,
            device,
        )
        self._index_shard()

    def create_batch(self, step: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the input of `render_mosaics`, and the targets.

        `boxes` is (N, M, 4) in mosaic pixels, and `class_ids` is (N, M), with -1 for padding. `is_covered` is
        (N * 4, classes): whether each tile's label covers each class.
        """
        if self.frames.load_shard(step):
            self._index_shard()
        is_full_size = rng.random() < self._full_size_probability
        side = self._full_side if is_full_size else self._crop_side
        batch_size = Detector.batch_size if side == self._crop_side else FULL_SIZE_BATCH_SIZE
        shape = (batch_size, augmentation.TILE_COUNT)
        slots = rng.choice(len(self._frame_weights), shape, p=self._frame_weights)
        focus_points = np.full((*shape, 2), np.nan)
        if len(self._corners):
            is_focused = rng.random(shape) < FOCUS_PROBABILITY
            objects = rng.choice(len(self._corners), is_focused.sum(), p=self._object_weights)
            slots[is_focused], focus_points[is_focused] = self._slots[objects], self._corners[objects].mean(1)
        scales = augmentation.draw_scales(shape, ZOOM_RANGE, rng) * self._frame_scales[slots, None]
        is_single = rng.random(batch_size) < is_full_size * SINGLE_FRAME_PROBABILITY
        mosaics = augmentation.draw_mosaics(self.frames, slots, scales, side, is_single, rng, focus_points)
        return (
            mosaics.to_batch(self.frames, rng)
            | self._transform_boxes(mosaics)
            | {"is_covered": self._is_covered[slots.ravel()]}
        )

    def _index_shard(self) -> None:
        """Collect the boxes of the buffer's frames, in stored pixels, and the sampling probabilities."""
        frames, examples = self.frames, [self._examples[index] for index in self.frames.frame_indices]
        labels = [cast(list[Box], example.label) for example in examples]
        rows = np.array([box[:5] for label in labels for box in label], np.float64).reshape(-1, 5)
        self._box_counts = np.array([len(label) for label in labels])
        self._slots = np.repeat(np.arange(len(labels)), self._box_counts)
        self._corners = (
            rows[:, :4].reshape(-1, 2, 2) * (frames.sizes / frames.source_sizes)[self._slots, None]
        )
        self._class_ids = rows[:, 4].astype(np.int64)
        self._frame_scales = self._image_size / frames.sizes.max(axis=1)

        has_class = np.zeros((len(labels), self._class_count), bool)
        has_class[self._slots, self._class_ids] = True
        self._is_covered = np.ones_like(has_class)
        for row, example in zip(self._is_covered, examples, strict=True):
            if example.covered_class_ids is not None:
                row[:] = np.isin(np.arange(self._class_count), list(example.covered_class_ids))
        self._is_covered |= has_class

        # Repeat factor sampling (Gupta et al., 2019): a frame's weight grows with the rarity of its classes.
        frame_counts = has_class.sum(axis=0)
        rarities = np.sqrt(frame_counts.max() / np.maximum(frame_counts, 1))
        frame_weights = (has_class * rarities).max(axis=1).clip(1, MAX_FRAME_WEIGHT)
        self._frame_weights = frame_weights / frame_weights.sum()
        object_weights = np.bincount(self._class_ids)[self._class_ids] ** -CLASS_BALANCE_EXPONENT
        self._object_weights = object_weights / (object_weights.sum() or 1)
        object_sides = np.ptp(self._corners, axis=1).max(axis=1) * self._frame_scales[self._slots]
        is_large = object_sides > LARGE_OBJECT_FRACTION * self._crop_side
        self._full_size_probability = self._object_weights[is_large].sum()

    def _transform_boxes(self, mosaics: augmentation.Mosaics) -> dict[str, np.ndarray]:
        slots = mosaics.slots.ravel()
        counts, first_objects = self._box_counts[slots], np.searchsorted(self._slots, slots)
        tiles = np.repeat(np.arange(len(slots)), counts)
        objects = first_objects[tiles] + _rank_within_groups(tiles)
        scales, offsets, lows, highs = (
            values.reshape(-1, 1, 2)[tiles]
            for values in (mosaics.scales, mosaics.offsets, mosaics.lows, mosaics.highs)
        )
        corners = np.sort(self._corners[objects] * scales + offsets, axis=1)
        visible = corners.clip(lows, highs)
        sides, visible_sides = np.ptp(corners, axis=1), np.ptp(visible, axis=1)
        is_kept = visible_sides.prod(axis=1) > MIN_VISIBLE_FRACTION * sides.prod(axis=1)
        is_kept &= (visible_sides >= np.minimum(MIN_VISIBLE_SIDE, sides)).all(axis=1)
        samples = tiles[is_kept] // augmentation.TILE_COUNT
        ranks = _rank_within_groups(samples)
        # A power of two, since each shape needs its own CUDA graph.
        capacity = max(MIN_BOX_CAPACITY, 1 << int(ranks.max(initial=0)).bit_length())
        boxes = np.zeros((len(mosaics.slots), capacity, 4), np.float32)
        class_ids = np.full(boxes.shape[:2], -1)
        boxes[samples, ranks] = visible[is_kept].reshape(-1, 4)
        class_ids[samples, ranks] = self._class_ids[objects[is_kept]]
        return {"boxes": boxes, "class_ids": class_ids}


def _rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Return each item's index within its run of equal values in the sorted array `groups`."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
