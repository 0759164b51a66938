"""The warehouse's floor plan, in meters and radians: six zones around a core, joined by a circular aisle."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CORE_DISTANCE, OUTER_WALL_DISTANCE = 5.0, 13.0  # from the hall's center to the middle of each wall
AISLE_RADIUS, AISLE_WIDTH, LANE_OFFSET = 9.0, 2.4, 0.45  # robots drive right of the centerline
ROW_RADII = (6.9, 10.9, 11.9)  # approximate distances of objects from the hall's center
SPACING_RANGE = (1.2, 2.8)
MAX_ROBOTS = 16  # each needs one bit of the collision mask
OVERLAP = 1.5  # mean number of routes that cover a point of the aisle
ROUTE_STEP = 0.1

Color = tuple[float, float, float]  # red, green and blue, from 0 to 1


class Pose(NamedTuple):
    x: float
    y: float
    yaw: float


@dataclass(frozen=True)
class Zone:
    name: str
    wall: Color
    floor: Color
    tile_size: float
    light: Color
    class_probabilities: tuple[float, float, float, float]  # in the order of CLASSES


ZONES = [
    Zone("storage", (0.85, 0.84, 0.8), (0.58, 0.57, 0.55), 3.0, (1.0, 1.0, 0.95), (0.7, 0.2, 0.1, 0.0)),
    Zone("cold_store", (0.6, 0.75, 0.9), (0.78, 0.84, 0.88), 0.6, (0.6, 0.8, 1.0), (0.25, 0.65, 0.1, 0.0)),
    Zone("packing", (0.9, 0.85, 0.65), (0.3, 0.52, 0.38), 1.5, (1.0, 0.95, 0.85), (0.35, 0.15, 0.25, 0.25)),
    Zone("unlit", (0.55, 0.52, 0.6), (0.36, 0.34, 0.36), 2.0, (0.07, 0.07, 0.12), (0.45, 0.4, 0.15, 0.0)),
    Zone("dock", (0.7, 0.72, 0.72), (0.3, 0.36, 0.5), 5.0, (1.0, 1.0, 1.0), (0.2, 0.15, 0.57, 0.08)),
    Zone("workshop", (0.72, 0.42, 0.32), (0.55, 0.42, 0.28), 0.4, (0.95, 0.62, 0.3), (0.3, 0.35, 0.35, 0.0)),
]
ZONE_ANGLE = math.tau / len(ZONES)  # zone 0 starts at the x axis


def make_polar_pose(radius: float, angle: float, yaw_offset: float = 0.0) -> Pose:
    """Return the pose at `radius` and `angle`, facing `yaw_offset` away from radially outward."""
    return Pose(radius * math.cos(angle), radius * math.sin(angle), angle + yaw_offset)


def sample_placements(rng: np.random.Generator) -> Iterator[tuple[int, Pose]]:
    """Yield each object's class id and pose. Classes are stratified to match each zone's probabilities."""
    for index, zone in enumerate(ZONES):
        poses = [pose for row in ROW_RADII for pose in _sample_row(row, index * ZONE_ANGLE, rng)]
        quantiles = (rng.permutation(len(poses)) + 0.5) / len(poses)
        yield from zip(
            np.searchsorted(np.cumsum(zone.class_probabilities), quantiles).tolist(), poses, strict=True
        )


def _sample_row(radius: float, start: float, rng: np.random.Generator) -> Iterator[Pose]:
    partition_clearance = 0.8
    arc_length = partition_clearance + rng.uniform(0, SPACING_RANGE[0])
    while arc_length < radius * ZONE_ANGLE - partition_clearance:
        yield make_polar_pose(
            radius + rng.uniform(-0.15, 0.15), start + arc_length / radius, rng.uniform(0, math.tau)
        )
        arc_length += rng.uniform(*SPACING_RANGE)


def build_route(robot_index: int, robot_count: int) -> np.ndarray:
    """Return a closed loop of shape (N, 2), `ROUTE_STEP` apart: out along an arc, back in the other lane."""
    start, span = math.tau * robot_index / robot_count, math.tau * min(1.0, OVERLAP / robot_count)
    outbound, inbound = (
        np.arange(0, span, ROUTE_STEP / (AISLE_RADIUS + side)) for side in (LANE_OFFSET, -LANE_OFFSET)
    )
    turn = np.arange(0, math.pi, ROUTE_STEP / LANE_OFFSET)
    points = np.concatenate(
        [
            (AISLE_RADIUS + LANE_OFFSET) * np.exp(1j * outbound),
            (AISLE_RADIUS + LANE_OFFSET * np.exp(1j * turn)) * np.exp(1j * span),
            (AISLE_RADIUS - LANE_OFFSET) * np.exp(1j * (span - inbound)),
            AISLE_RADIUS - LANE_OFFSET * np.exp(1j * turn),
        ]
    ) * np.exp(1j * start)
    return np.column_stack([points.real, points.imag])


def get_start_pose(points: np.ndarray) -> Pose:
    """Return the pose at the first of the (N, 2) route `points`, facing the second."""
    (x, y), (dx, dy) = points[0].tolist(), (points[1] - points[0]).tolist()
    return Pose(x, y, math.atan2(dy, dx))
