"""A controller that follows a closed route, with random stops."""

import math

import numpy as np

from fal_sim.gazebo.layout import ROUTE_STEP, Pose

MAX_SPEED, MAX_TURN_RATE = 1.2, 1.2  # m/s and rad/s
TURN_GAIN = 1.5  # low enough to hold the lane with 0.5 s of command latency
LOOKAHEAD_POINTS, SEARCH_POINTS = round(1.0 / ROUTE_STEP), round(3.0 / ROUTE_STEP)
STOP_INTERVAL_RANGE, STOP_DURATION_RANGE = (4.0, 16.0), (1.0, 3.0)  # seconds


class RouteFollower:
    """Follows `route`, of shape (N, 2) in meters. `seed` determines the stops."""

    def __init__(self, route: np.ndarray, seed: int) -> None:
        self._route = route
        self._route_index = 0
        self._rng = np.random.default_rng(seed)
        self._schedule_stop(0.0)

    def compute_command(self, pose: Pose, time_seconds: float) -> tuple[float, float]:
        """Return the forward speed in m/s and the turn rate in rad/s for a robot at `pose`."""
        if time_seconds >= self._resume_at:
            self._schedule_stop(time_seconds)
        if time_seconds >= self._stop_at:
            return 0.0, 0.0
        # Search only the next points, since the return lane is close by.
        offsets = (
            self._route.take(range(self._route_index, self._route_index + SEARCH_POINTS), axis=0, mode="wrap")
            - pose[:2]
        )
        self._route_index = (self._route_index + int(np.hypot(*offsets.T).argmin())) % len(self._route)
        dx, dy = self._route[(self._route_index + LOOKAHEAD_POINTS) % len(self._route)] - pose[:2]
        heading_error = math.remainder(math.atan2(dy, dx) - pose.yaw, math.tau)
        return MAX_SPEED * max(0.0, math.cos(heading_error)) ** 4, max(
            -MAX_TURN_RATE, min(MAX_TURN_RATE, TURN_GAIN * heading_error)
        )

    def _schedule_stop(self, now: float) -> None:
        self._stop_at = now + self._rng.uniform(*STOP_INTERVAL_RANGE)
        self._resume_at = self._stop_at + self._rng.uniform(*STOP_DURATION_RANGE)
