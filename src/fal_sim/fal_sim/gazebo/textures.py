"""The warehouse's textures, generated so that it needs no download. A part's color tints them."""

import math

import cv2
import numpy as np

from fal_sim.gazebo import layout

FLOOR_SIDE = 2 * layout.OUTER_WALL_DISTANCE / math.cos(layout.ZONE_ANGLE / 2)
FLOOR_PIXELS = 1536
AISLE_LINE_COLOR = (0.9, 0.75, 0.1)


def draw_textures() -> dict[str, np.ndarray]:
    """Return a uint8 BGR image for each texture name."""
    rng = np.random.default_rng(0)
    return {
        "floor": _draw_floor(rng),
        "crate": _draw_crate(),
        "shelves": _draw_shelves(rng),
        "panels": _draw_panels(rng),
    }


def _draw_floor(rng: np.random.Generator) -> np.ndarray:
    coordinates = np.linspace(-FLOOR_SIDE / 2, FLOOR_SIDE / 2, FLOOR_PIXELS, dtype=np.float32)
    x, y = np.meshgrid(coordinates, -coordinates)
    zone_indices = (np.arctan2(y, x) // layout.ZONE_ANGLE).astype(int) % len(layout.ZONES)
    colors = np.array([zone.floor for zone in layout.ZONES], np.float32)[zone_indices]
    tile_sizes = np.array([zone.tile_size for zone in layout.ZONES], np.float32)[zone_indices]
    colors[(x % tile_sizes < 0.04) | (y % tile_sizes < 0.04)] *= 0.7
    colors[abs(abs(np.hypot(x, y) - layout.AISLE_RADIUS) - layout.AISLE_WIDTH / 2) < 0.05] = AISLE_LINE_COLOR
    stains = cv2.resize(rng.normal(1, 0.05, (90, 90)), x.shape, interpolation=cv2.INTER_CUBIC)
    return (255 * colors * stains[..., None]).clip(0, 255).astype(np.uint8)[..., ::-1]


def _draw_crate() -> np.ndarray:
    image = np.full((128, 128, 3), 240, np.uint8)
    image[::21] = 170
    cv2.line(image, (0, 0), (127, 127), (150, 150, 150), 14, cv2.LINE_AA)
    return cv2.rectangle(image, (0, 0), (127, 127), (130, 130, 130), 24)


def _draw_shelves(rng: np.random.Generator) -> np.ndarray:
    image = np.full((256, 384, 3), 90, np.uint8)
    for shelf in range(50, 256, 50):
        for left in range(4, 384, 16):
            top = shelf - int(rng.integers(0, 30))
            cv2.rectangle(image, (left, top), (left + 11, shelf), rng.integers(110, 230, 3).tolist(), -1)
        image[shelf : shelf + 5] = 230
    for post in range(0, 384, 96):
        image[:, post : post + 4] = 230
    return image


def _draw_panels(rng: np.random.Generator) -> np.ndarray:
    image = np.full((192, 720, 3), 235, np.uint8)
    image[:, ::30] = 185
    for left in range(20, 680, 100):
        sign = rng.integers((left, 50, 18, 14), (left + 50, 95, 45, 30)).tolist()
        cv2.rectangle(image, sign, rng.integers(60, 255, 3).tolist(), -1)
    return image
