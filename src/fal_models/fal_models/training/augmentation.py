"""Square mosaics of scaled, shifted and flipped frames, with color jitter.

The host draws their geometry, and the device renders them from a `FrameBuffer` without synchronizing.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fal_core.annotations.labels import IGNORE_INDEX
from fal_models.inference.preprocessing import PADDING_GRAY
from fal_models.training.frame_buffer import FrameBuffer

TILE_COUNT = 4
# For each tile, whether it is right of and below the mosaic's split point.
QUADRANTS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)
SPLIT_RANGE = (0.25, 0.75)
MIN_SHIFT = 0.1  # of the mosaic's side
FOCUS_JITTER = 0.3  # of the tile's size
BRIGHTNESS_RANGE = 0.35
CHANNEL_GAIN_RANGE = 0.06
SATURATION_RANGE = 0.6
LOG_GAMMA_RANGE = 0.3


@dataclass(frozen=True)
class Mosaics:
    """The geometry of N mosaics. A tile maps the stored pixel position `p` to `p * scale + offset`.

    `scales`, `offsets`, `lows` and `highs` are (N, 4, 2), in x and y. A negative scale is a flip.
    """

    side: int  # in pixels
    slots: np.ndarray  # (N, 4): each tile's frame in the buffer
    scales: np.ndarray
    offsets: np.ndarray
    lows: np.ndarray  # each tile's top left corner
    highs: np.ndarray  # each tile's bottom right corner

    def to_batch(
        self, frames: FrameBuffer, rng: np.random.Generator, color_jitter: float = 1
    ) -> dict[str, np.ndarray]:
        """Return the input of `render_mosaics`. `color_jitter` scales the ranges of the color changes."""
        jitter = color_jitter * rng.uniform(-1, 1, (len(self.slots), 6))
        colors = np.hstack(
            [
                (1 + BRIGHTNESS_RANGE * jitter[:, :1]) * (1 + CHANNEL_GAIN_RANGE * jitter[:, 1:4]),
                1 + SATURATION_RANGE * jitter[:, 4:5],
                np.exp(LOG_GAMMA_RANGE * jitter[:, 5:]),
            ]
        )
        tiles = np.concatenate([self.scales, self.offsets, frames.sizes[self.slots]], axis=2)
        return {
            "pixel_centers": np.arange(self.side, dtype=np.float32) + 0.5,
            "splits": self.highs[:, 0].astype(np.float32),
            "tiles": tiles.astype(np.float32),
            "slots": self.slots.astype(np.int64),
            "colors": colors.astype(np.float32),
        }


def draw_mosaics(
    frames: FrameBuffer,
    slots: np.ndarray,
    scales: np.ndarray,
    side: int,
    is_single: np.ndarray,
    rng: np.random.Generator,
    focus_points: np.ndarray | None = None,
) -> Mosaics:
    """Draw the split points, and the part of its frame that each tile shows.

    Args:
        slots: (N, 4).
        scales: (N, 4, 2).
        is_single: (N,): whether the first tile fills the mosaic.
        focus_points: (N, 4, 2) positions in the stored frames, to put near the tiles' centers. A tile with
            NaN shows a random part.
    """
    splits = np.where(is_single[:, None], side, np.round(side * rng.uniform(*SPLIT_RANGE, (len(slots), 2))))
    lows, highs = np.where(QUADRANTS, splits[:, None], 0), np.where(QUADRANTS, side, splits[:, None])
    sizes, jitter = frames.sizes[slots], rng.uniform(-1, 1, scales.shape)
    max_shifts = np.maximum(MIN_SHIFT * side, (np.abs(scales) * sizes - (highs - lows)) / 2)
    shifts = max_shifts * jitter
    if focus_points is not None:
        focused = scales * (sizes / 2 - focus_points) + FOCUS_JITTER * (highs - lows) * jitter
        shifts = np.where(np.isnan(focused), shifts, focused.clip(-max_shifts, max_shifts))
    return Mosaics(side, slots, scales, (lows + highs - scales * sizes) / 2 + shifts, lows, highs)


def draw_scales(
    shape: tuple[int, ...], zoom_range: tuple[float, float], rng: np.random.Generator, flips: bool = True
) -> np.ndarray:
    """Return (*shape, 2) log-uniform scales in x and y. With `flips`, half of those in x are negative."""
    zooms = np.exp(rng.uniform(np.log(zoom_range[0]), np.log(zoom_range[1]), shape))
    return np.stack([zooms * rng.choice([-1, 1] if flips else [1], shape), zooms], axis=-1)


def get_tile_indices(batch: Mapping[str, Tensor], points: Tensor) -> Tensor:
    """Return the (N, P) tiles at the (P, 2) `points` of each mosaic, as indices of all N * 4 tiles."""
    is_right, is_below = (points > batch["splits"][:, None]).unbind(2)
    return TILE_COUNT * torch.arange(len(is_right), device=points.device)[:, None] + is_right + 2 * is_below


@torch.no_grad()
def render_mosaics(frames: FrameBuffer, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return (N, 3, H, W) RGB images with values in [0, 1], and their (N, H, W) uint8 masks."""
    centers = batch["pixel_centers"]
    # Scaling is separable, so these are (N * 4, 2, side): for each tile, along x and along y.
    scales, offsets, sizes = batch["tiles"].flatten(0, 1)[..., None].split(2, dim=1)
    positions = (centers - offsets) / scales
    lower = (positions - 0.5).floor()
    indices = torch.stack([lower, lower + 1]).clamp(min=0).minimum(sizes - 1).long()
    starts = batch["slots"].flatten()[:, None] * frames.pixels.shape[1]
    columns, rows = indices[:, :, 0], indices[:, :, 1] * sizes[:, 0].long() + starts
    fractions, is_inside = positions - 0.5 - lower, (positions > 0) & (positions < sizes)
    is_left, is_top = (centers < batch["splits"][:, axis, None] for axis in (0, 1))

    def expand_columns(values: Tensor) -> Tensor:
        tiles = values.unflatten(0, (-1, 2, 2))
        top, bottom = torch.where(is_left[:, None], tiles[:, :, 0], tiles[:, :, 1]).unbind(1)
        return torch.where(is_top[:, :, None], top[:, None], bottom[:, None])

    def expand_rows(values: Tensor) -> Tensor:
        tiles = values.unflatten(0, (-1, 2, 2))
        left, right = torch.where(is_top[:, None], tiles[:, 0], tiles[:, 1]).unbind(1)
        return torch.where(is_left[:, None], left[:, :, None], right[:, :, None])

    pixel_columns = [expand_columns(values) for values in columns]
    neighbors = [
        frames.pixels.take(row + column) for row in map(expand_rows, rows) for column in pixel_columns
    ]
    x_fraction, y_fraction = expand_columns(fractions[:, 0]), expand_rows(fractions[:, 1])
    is_covered = expand_columns(is_inside[:, 0]) & expand_rows(is_inside[:, 1])
    shifts = torch.arange(0, 24, 8, dtype=torch.int32, device=centers.device)[:, None, None]
    planes = [(neighbor[:, None] >> shifts).bitwise_and_(255).float() for neighbor in neighbors]
    top, bottom = (planes[index].lerp_(planes[index + 1], x_fraction[:, None]) for index in (0, 2))
    images = _jitter_colors(top.lerp_(bottom, y_fraction[:, None]), batch["colors"])
    images = images.masked_fill_(~is_covered[:, None], PADDING_GRAY / 255)
    top, bottom = (neighbors[index].where(x_fraction < 0.5, neighbors[index + 1]) for index in (0, 2))
    masks = (torch.where(y_fraction < 0.5, top, bottom) >> 24).byte().masked_fill_(~is_covered, IGNORE_INDEX)
    return images.contiguous(memory_format=torch.channels_last), masks


def _jitter_colors(images: Tensor, colors: Tensor) -> Tensor:
    gains, saturation, gamma = colors[:, :, None, None].split([3, 1, 1], dim=1)
    images = images.lerp_(images.mean(1, keepdim=True), 1 - saturation).mul_(gains / 255)
    return images.clamp_(1e-6, 1).log_().mul_(gamma).exp_()  # several times faster than pow on a CPU
