"""Locating the rows of an image in a padded buffer."""

import numpy as np

from fal_core.images.frames import FrameError


def get_packed_rows(data: np.ndarray, row_bytes: int, height: int, step: int) -> np.ndarray:
    """Return a read-only (height, row_bytes) view of the flat uint8 `data`, without row padding.

    The row stride is `step` bytes if that is consistent with the length of `data`, and is inferred otherwise.
    """
    if step < row_bytes or step * (height - 1) + row_bytes > len(data):
        # Some drivers set `step` to 0, to the width in pixels, or to the size of the whole image.
        if len(data) == row_bytes * height:
            step = row_bytes
        elif step == 0 and len(data) > row_bytes * height and len(data) % height == 0:
            step = len(data) // height
        else:
            raise FrameError(f"{len(data)} bytes are not {height} rows of {row_bytes} bytes with step {step}")
    return np.lib.stride_tricks.as_strided(data, (height, row_bytes), (step, 1), writeable=False)
