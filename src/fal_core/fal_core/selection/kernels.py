"""Similarity kernels: functions of squared distance that are 1 at zero and 0 at infinity."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Kernel:
    """`exp(-rate * d**2)` if `kind` is "gaussian", and `1 / (1 + rate * d)` if it is "inverse"."""

    kind: Literal["gaussian", "inverse"]
    rate: float

    def __call__(self, squared_distances: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if self.kind == "gaussian":
            return np.exp(np.multiply(squared_distances, -self.rate, out=out), out=out)
        values = np.sqrt(squared_distances, out=out)
        values *= self.rate
        values += 1
        return np.divide(1, values, out=out)

    def rescale_units(self, unit: float, max_rate: float) -> "Kernel":
        """Return the kernel for squared distances divided by `unit`, with its rate capped at `max_rate`."""
        rate = self.rate * (unit if self.kind == "gaussian" else unit**0.5)
        return Kernel(self.kind, min(rate, max_rate))


def choose_kernel(beta: float | None, nearest: np.ndarray, variance: float) -> Kernel:
    """Return FAL's inverse kernel if `beta` is given, and otherwise a Gaussian.

    The Gaussian's squared width is the median of the finite, positive values in `nearest`, which has the
    squared distances to the labeled set. If there are none, it is `variance`.
    """
    if beta is not None:
        return Kernel("inverse", beta)
    distances = nearest[np.isfinite(nearest) & (nearest > 0)]
    squared_width = float(np.median(distances)) if len(distances) else variance
    return Kernel("gaussian", 0.5 / (squared_width or 1.0))
