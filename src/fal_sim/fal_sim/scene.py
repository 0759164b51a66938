"""The synthetic scene: a 2D ring of warehouse zones, seen side-on by robots on overlapping routes."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from fal_core.annotations.boxes import Box, clip_boxes
from fal_sim.names import CLASSES

WIDTH, HEIGHT = 160, 128
ZONE_LENGTH = 1600
WORLD_HEIGHT = 176
HORIZON = 84
SPEED = 26  # pixels per frame
STOP_PROBABILITY = 0.04
STOP_FRAMES = (5, 15)
SENSOR_NOISE_STDDEV = 2.0

Color = tuple[int, int, int]  # BGR
View = tuple[np.ndarray, list[Box]]  # a uint8 BGR image and its ground truth


@dataclass(frozen=True)
class Zone:
    wall: Color
    floor: Color
    brightness: float
    class_probabilities: tuple[float, float, float, float]


ZONES = [
    Zone((205, 210, 215), (140, 145, 150), 1.0, (0.7, 0.2, 0.1, 0.0)),
    Zone((170, 140, 110), (95, 90, 85), 0.9, (0.2, 0.6, 0.2, 0.0)),
    Zone((130, 180, 200), (100, 135, 110), 1.1, (0.2, 0.2, 0.45, 0.15)),
    Zone((130, 120, 140), (80, 80, 95), 0.6, (0.5, 0.4, 0.1, 0.0)),
    Zone((150, 190, 150), (170, 175, 180), 1.0, (0.35, 0.35, 0.25, 0.05)),
    Zone((110, 120, 170), (70, 95, 120), 0.75, (0.4, 0.3, 0.3, 0.0)),
]
LENGTH = ZONE_LENGTH * len(ZONES)


class World:
    """A panorama of all zones. `seed` determines the objects; the zones are the same in every world."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        strips, self._boxes = [], []
        for index, zone in enumerate(ZONES):
            strip, boxes = _draw_zone(zone, rng)
            strips.append(strip)
            self._boxes += [_transform_box(box, 1, index * ZONE_LENGTH, 0) for box in boxes]
        self._panorama = np.hstack(strips)

    def render_view(self, position: float, zoom: float, rng: np.random.Generator) -> View:
        """Render a (HEIGHT, WIDTH, 3) view whose left edge is `position` pixels along the panorama."""
        left, top = position % LENGTH, (WORLD_HEIGHT - HEIGHT / zoom) / 2
        matrix = np.array([[zoom, 0, -zoom * left], [0, zoom, -zoom * top]])
        image = cv2.warpAffine(self._panorama, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_WRAP)
        noisy_image = (image + rng.normal(0, SENSOR_NOISE_STDDEV, image.shape)).clip(0, 255).astype(np.uint8)
        boxes = [
            _transform_box(box, zoom, zoom * (wrap_offset - left), -zoom * top)
            for wrap_offset in (0, LENGTH)
            for box in self._boxes
            if -WIDTH < box.x_min + wrap_offset - left < 2 * WIDTH
        ]
        return noisy_image, [box for box in clip_boxes(boxes, WIDTH, HEIGHT) if box.x_max - box.x_min >= 5]

    def render_patrol(self, robot_index: int, robot_count: int) -> Iterator[View]:
        """Yield endless views from robot `robot_index`, which drives back and forth with random stops."""
        rng = np.random.default_rng(robot_index)
        start, span = robot_index * LENGTH / robot_count, min(1.0, 1.5 / robot_count) * LENGTH
        distance = 0.0
        while True:
            distance += SPEED * rng.uniform(0.7, 1.3)
            position = start + span - abs(distance % (2 * span) - span)
            zoom = 1 + 0.2 * np.sin(distance / 300 + robot_index)
            for _ in range(rng.integers(*STOP_FRAMES) if rng.random() < STOP_PROBABILITY else 1):
                yield self.render_view(position, zoom, rng)

    def render_survey(self, frame_count: int) -> Iterator[View]:
        """Yield `frame_count` views, evenly spaced around the ring."""
        rng = np.random.default_rng(frame_count)
        for index in range(frame_count):
            yield self.render_view(index * LENGTH / frame_count, rng.uniform(0.8, 1.2), rng)


def _transform_box(box: Box, scale: float, dx: float, dy: float) -> Box:
    x_min, y_min, x_max, y_max = (scale * side for side in box[:4])
    return Box(x_min + dx, y_min + dy, x_max + dx, y_max + dy, box.class_id)


def _draw_zone(zone: Zone, rng: np.random.Generator) -> View:
    strip = np.empty((WORLD_HEIGHT, ZONE_LENGTH, 3), np.uint8)
    strip[:HORIZON], strip[HORIZON:] = zone.wall, zone.floor
    for x in range(0, ZONE_LENGTH, 70):
        cv2.line(strip, (x, HORIZON), (x - 40, WORLD_HEIGHT), _scale_color(zone.floor, 0.85), 1, cv2.LINE_AA)
        sign_x, sign_y, sign_width, sign_height = rng.integers((x, 20, 10, 8), (x + 50, 55, 45, 25)).tolist()
        sign = (sign_x, sign_y, sign_width, sign_height)
        cv2.rectangle(strip, sign, _scale_color(zone.wall, rng.uniform(0.6, 1.25)), -1)

    boxes, x = [], 10
    while x < ZONE_LENGTH - 70:
        class_id = int(rng.choice(len(CLASSES), p=zone.class_probabilities))
        draw_object, aspect_ratio, height_range = CLASS_APPEARANCES[class_id]
        height = int(rng.integers(*height_range))
        width = int(height * aspect_ratio * rng.uniform(0.9, 1.1))
        bottom = int(rng.integers(HORIZON + 18, 140))
        color = tuple(rng.integers(30, 240, 3).tolist())  # random, so that only shape identifies a class
        draw_object(strip[bottom - height : bottom, x : x + width], color)
        boxes.append(Box(x, bottom - height, x + width, bottom, class_id))
        x += width + int(rng.integers(6, 70))
    return cv2.convertScaleAbs(strip, alpha=zone.brightness), boxes


def _scale_color(color: Color, factor: float) -> list[float]:
    return [channel * factor for channel in color]


def _draw_crate(patch: np.ndarray, color: Color) -> None:
    height, width = patch.shape[:2]
    patch[:] = color
    cv2.rectangle(patch, (1, 1), (width - 2, height - 2), _scale_color(color, 0.55), 2)
    cv2.line(patch, (0, 0), (width, height), _scale_color(color, 0.55), 2, cv2.LINE_AA)


def _draw_barrel(patch: np.ndarray, color: Color) -> None:
    height, width = patch.shape[:2]
    shading = 0.6 + 0.5 * np.sin(np.linspace(0, np.pi, width))
    patch[:] = np.outer(shading, color).clip(0, 255)
    for hoop_y in (height // 4, 3 * height // 4):
        cv2.line(patch, (0, hoop_y), (width, hoop_y), _scale_color(color, 0.4), 2)


def _draw_cone(patch: np.ndarray, color: Color) -> None:
    height, width = patch.shape[:2]
    cv2.fillConvexPoly(patch, np.array([(width // 2, 0), (width, height), (0, height)]), color, cv2.LINE_AA)
    cv2.line(patch, (width // 4, height // 2), (3 * width // 4, height // 2), (240, 240, 240), 3)


def _draw_person(patch: np.ndarray, color: Color) -> None:
    height, width = patch.shape[:2]
    head_radius, waist_y = height // 9, 3 * height // 5
    cv2.circle(patch, (width // 2, head_radius), head_radius, (130, 160, 205), -1, cv2.LINE_AA)
    patch[2 * head_radius : waist_y] = color
    for leg_x in (width // 3, 2 * width // 3):
        cv2.line(patch, (leg_x, waist_y), (leg_x, height), (70, 45, 40), max(2, width // 5))


# For each class: the draw function, width / height, and the range of heights in pixels.
CLASS_APPEARANCES = [
    (_draw_crate, 1.1, (20, 44)),
    (_draw_barrel, 0.7, (26, 48)),
    (_draw_cone, 0.75, (20, 38)),
    (_draw_person, 0.36, (46, 66)),
]
