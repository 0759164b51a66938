"""Holds training frames on the device, one shard of the dataset at a time."""

import math
import os
from collections.abc import Callable

import cv2
import numpy as np
import torch

from fal_core.utils.processes import map_in_threads
from fal_models.devices import resize_image

MAX_CPU_BYTES = 2 << 30  # of address space; frames that are not square leave part of it untouched
MAX_GPU_FRACTION = 0.25  # of the free memory
MIN_SHARD_FRAMES = 16
BYTES_PER_PIXEL = 4

# Returns a frame's BGR image, and optionally a uint8 mask of any size.
FrameReader = Callable[[int], tuple[np.ndarray, np.ndarray | None]]


class FrameBuffer:
    """Frames whose long side is at most `max_side` pixels, as one int32 of RGB and mask bytes per pixel.

    Row `slot` of `pixels` holds the frame `frame_indices[slot]`, whose stored width and height are
    `sizes[slot]`, and whose original ones are `source_sizes[slot]`. A dataset that does not fit is split into
    random shards, which take turns for `steps_per_frame` steps for each of their frames.
    """

    def __init__(
        self,
        read_frame: FrameReader,
        frame_count: int,
        max_side: int,
        steps_per_frame: float,
        device: torch.device,
        interpolation: int = cv2.INTER_LINEAR,
    ) -> None:
        self._read_frame, self._max_side, self._interpolation = read_frame, max_side, interpolation
        max_bytes = (
            MAX_GPU_FRACTION * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else MAX_CPU_BYTES
        )
        capacity = max(MIN_SHARD_FRAMES, int(max_bytes // (BYTES_PER_PIXEL * max_side**2)))
        order = np.random.default_rng(0).permutation(frame_count)
        self._shards = np.array_split(order, math.ceil(frame_count / capacity))
        self._steps_per_shard = max(1, int(steps_per_frame * len(self._shards[-1])))
        self._shard_index: int | None = None
        self.pixels = torch.empty(len(self._shards[0]), max_side**2, dtype=torch.int32, device=device)
        self.load_shard(0)

    def load_shard(self, step: int) -> bool:
        """Load the shard of `step`. Return whether it replaced another one."""
        shard_index = step // self._steps_per_shard % len(self._shards)
        if shard_index == self._shard_index:
            return False
        self._shard_index, self.frame_indices = shard_index, self._shards[shard_index]
        self.sizes, self.source_sizes = np.zeros((2, len(self.frame_indices), 2), np.int64)
        frames = map_in_threads(self._pack_frame, self.frame_indices.tolist(), len(os.sched_getaffinity(0)))
        for slot, (packed, source_size) in enumerate(frames):
            self.pixels[slot, : packed.size] = torch.from_numpy(packed.ravel())
            self.sizes[slot], self.source_sizes[slot] = packed.shape[1::-1], source_size
        return True

    def _pack_frame(self, index: int) -> tuple[np.ndarray, tuple[int, ...]]:
        image, mask = self._read_frame(index)
        rgba = cv2.cvtColor(resize_image(image, self._max_side, self._interpolation), cv2.COLOR_BGR2RGBA)
        if mask is not None:
            rgba[..., 3] = cv2.resize(mask, rgba.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return rgba.view(np.int32), image.shape[1::-1]
