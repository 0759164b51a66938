"""Embeddings as they are stored and sent: packed int8 rows, which preserve only each vector's direction.

A frame's first vector embeds the whole frame, and any others embed its objects.
"""

from collections.abc import Iterable

import numpy as np

DIMENSIONS = 128
MAX_VECTORS_PER_FRAME = 64


def quantize_vectors(vectors: np.ndarray) -> bytes:
    """Pack (..., DIMENSIONS) `vectors` as int8, scaling each so that its largest magnitude is 127."""
    peaks = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.rint(vectors * (127 / np.maximum(peaks, 1e-30))).astype(np.int8).tobytes()


def dequantize_vectors(packed: bytes) -> np.ndarray:
    """Unpack `packed` into (n, DIMENSIONS) float64 unit vectors. A zero vector stays zero."""
    vectors = np.frombuffer(packed, np.int8).reshape(-1, DIMENSIONS).astype(np.float64)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)


def count_vectors(packed: bytes) -> int:
    """Return the number of vectors in `packed`."""
    return len(packed) // DIMENSIONS


def get_frame_vectors(frames: Iterable[bytes]) -> np.ndarray:
    """Return the whole-frame unit vector of each frame's packed vectors, with shape (frames, DIMENSIONS)."""
    return dequantize_vectors(b"".join(packed[:DIMENSIONS] for packed in frames))


def get_frame_vector(packed: bytes) -> np.ndarray:
    """Return the whole-frame unit vector of one frame's packed vectors, with shape (DIMENSIONS,)."""
    return get_frame_vectors([packed])[0]
