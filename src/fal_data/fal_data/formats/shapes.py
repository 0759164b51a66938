"""Axis-aligned bounds of the shapes that labeling tools draw. Angles are in degrees, clockwise on screen."""

import math
from collections.abc import Sequence

Point = tuple[float, float]
Bounds = tuple[float, float, float, float]  # left, top, right, bottom


def compute_bounds(points: Sequence[Point]) -> Bounds:
    """Return the bounds of one or more (x, y) `points`."""
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def compute_box_bounds(
    left: float, top: float, right: float, bottom: float, degrees: float, pivot: Point | None = None
) -> Bounds:
    """Return the bounds of a box rotated by `degrees` about `pivot`, which defaults to its center."""
    if not degrees % 360:
        return compute_bounds([(left, top), (right, bottom)])
    x0, y0 = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(x - x0, y - y0) for x in (left, right) for y in (top, bottom)]
    return compute_bounds([(x0 + x * cos - y * sin, y0 + x * sin + y * cos) for x, y in corners])


def compute_ellipse_bounds(x: float, y: float, x_radius: float, y_radius: float, degrees: float) -> Bounds:
    """Return the bounds of an ellipse rotated by `degrees` about its center (`x`, `y`)."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(x_radius * cos, y_radius * sin)
    half_height = math.hypot(x_radius * sin, y_radius * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height
