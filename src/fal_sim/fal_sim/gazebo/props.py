"""The warehouse's walls and objects, built from SDF primitives. Each object has a random size and color."""

import colorsys
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fal_sim.gazebo import layout
from fal_sim.gazebo.layout import Color, Pose

WALL_HEIGHT, DOOR_HEIGHT = 4.0, 2.8
WHITE = (1.0, 1.0, 1.0)
ORIGIN = Pose(0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Part:
    """One SDF primitive. `pose` is relative to its model."""

    shape: Literal["box", "cylinder", "cone", "sphere"]
    size: tuple[float, float, float]  # of its bounding box, in meters
    base: float  # the height of its lowest point
    color: Color
    texture: str = ""
    pose: Pose = ORIGIN


@dataclass(frozen=True)
class Prop:
    """An object that the cameras label as `class_id`."""

    class_id: int
    pose: Pose
    parts: list[Part]


def sample_props(seed: int) -> list[Prop]:
    """Return the objects of one hall, as determined by `seed`."""
    rng = np.random.default_rng(seed)
    builders = [_build_crate, _build_barrel, _build_cone, _build_person]
    return [
        Prop(class_id, pose, builders[class_id](rng))
        for class_id, pose in list(layout.sample_placements(rng))
    ]


def build_walls() -> Iterator[Part]:
    """Yield each zone's inner wall, outer wall, and partition with a doorway over the aisle."""
    half_angle = layout.ZONE_ANGLE / 2
    for index, zone in enumerate(layout.ZONES):
        start_angle = index * layout.ZONE_ANGLE
        for distance, texture in ((layout.CORE_DISTANCE, "shelves"), (layout.OUTER_WALL_DISTANCE, "panels")):
            size = (0.1, 2 * distance * math.tan(half_angle), WALL_HEIGHT)
            yield Part(
                "box", size, 0, zone.wall, texture, layout.make_polar_pose(distance, start_angle + half_angle)
            )
        door = (
            layout.AISLE_RADIUS - layout.AISLE_WIDTH / 2 - 0.2,
            layout.AISLE_RADIUS + layout.AISLE_WIDTH / 2 + 0.2,
        )
        corners = (
            layout.CORE_DISTANCE / math.cos(half_angle),
            layout.OUTER_WALL_DISTANCE / math.cos(half_angle),
        )
        for near, far, base in ((corners[0], door[0], 0), (*door, DOOR_HEIGHT), (door[1], corners[1], 0)):
            pose = layout.make_polar_pose((near + far) / 2, start_angle, math.pi / 2)
            yield Part("box", (0.15, far - near, WALL_HEIGHT - base), base, (0.7, 0.7, 0.7), "", pose)


def _sample_color(
    rng: np.random.Generator, hue_range: tuple[float, float] = (0, 1), min_saturation: float = 0.4
) -> Color:
    return colorsys.hsv_to_rgb(
        rng.uniform(*hue_range), rng.uniform(min_saturation, 0.9), rng.uniform(0.6, 1.0)
    )


def _build_crate(rng: np.random.Generator) -> list[Part]:
    width, depth, height = rng.uniform((0.55, 0.55, 0.5), (0.85, 0.75, 0.95)).tolist()
    is_wooden = rng.random() < 0.7
    return [
        Part(
            "box",
            (width, depth, height),
            0,
            _sample_color(rng, (0.06, 0.13) if is_wooden else (0, 1)),
            "crate",
        )
    ]


def _build_barrel(rng: np.random.Generator) -> list[Part]:
    width, height, color = rng.uniform(0.5, 0.65), rng.uniform(0.8, 1.05), _sample_color(rng)
    hoops = (
        Part("cylinder", (width + 0.03, width + 0.03, 0.05), fraction * height, (0.12, 0.12, 0.12))
        for fraction in (0.28, 0.66)
    )
    return [Part("cylinder", (width, width, height), 0, color), *hoops]


def _build_cone(rng: np.random.Generator) -> list[Part]:
    height, color = rng.uniform(0.65, 0.95), _sample_color(rng, (0.0, 0.2), min_saturation=0.8)
    width = 0.5 * height
    return [
        Part("cone", (width, width, height), 0, color),
        Part("cylinder", (0.55 * width, 0.55 * width, 0.12 * height), 0.46 * height, WHITE),
        Part("box", (1.1 * width, 1.1 * width, 0.04), 0, color),
    ]


def _build_person(rng: np.random.Generator) -> list[Part]:
    height, shirt_color = rng.uniform(1.55, 1.9), _sample_color(rng)
    leg_height, torso_height, head_size = 0.48 * height, 0.38 * height, 0.14 * height
    skin_color = colorsys.hsv_to_rgb(0.07, 0.45, rng.uniform(0.35, 0.95))
    parts = [
        Part("box", (0.24, 0.42, torso_height), leg_height, shirt_color),
        Part("sphere", (head_size, head_size, head_size), leg_height + torso_height, skin_color),
    ]
    for side in (-1, 1):
        parts += [
            Part("box", (0.17, 0.16, leg_height), 0, (0.12, 0.16, 0.32), pose=Pose(0, side * 0.12, 0)),
            Part(
                "box", (0.11, 0.1, torso_height), leg_height - 0.05, shirt_color, pose=Pose(0, side * 0.29, 0)
            ),
        ]
    return parts
