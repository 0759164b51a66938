"""Reducing features, pixels and gradients to embeddings of `DIMENSIONS` values by random projection."""

import functools

import cv2
import numpy as np

from fal_core.embeddings.quantization import DIMENSIONS

COLOR_GRID_SIZE = 8
ZERO_GRADIENT_EMBEDDING = np.full(DIMENSIONS, DIMENSIONS**-0.5)
GRADIENT_SCALE = 0.5  # keeps gradient embeddings in a region where the unit sphere is nearly flat


def project_features(features: np.ndarray) -> np.ndarray:
    """Project (n, width) `features` to (n, DIMENSIONS) with a fixed Gaussian matrix."""
    matrix = _get_projection_matrix(features.shape[-1], 0)
    # For one frame, BLAS would wake its thread pool and take a CPU core from inference.
    return np.einsum("ij,jk->ik", features, matrix) if len(features) == 1 else features @ matrix


def compute_color_grid(image: np.ndarray) -> np.ndarray:
    """Return the centered mean colors of a grid over the uint8 `image`, as a flat feature vector.

    It replaces the features of an untrained network, in which consecutive frames are as distant as any two.
    """
    return cv2.resize(image, (COLOR_GRID_SIZE, COLOR_GRID_SIZE), interpolation=cv2.INTER_AREA).ravel() - 127.5


def compute_gradient_embedding(probabilities: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Return BADGE's embedding: the last layer's gradient, with the most probable classes as the targets.

    `probabilities` is (items, classes), `hidden` is (items, width), and the result is (DIMENSIONS,).
    The gradient's norm measures uncertainty, but quantization preserves only direction. So the gradient is
    encoded as an orthogonal offset from `ZERO_GRADIENT_EMBEDDING`. Its two factors are projected separately,
    which avoids their outer product.
    """
    errors = -probabilities
    errors[np.arange(len(probabilities)), probabilities.argmax(axis=1)] += 1
    directions = hidden / np.maximum(np.linalg.norm(hidden, axis=1, keepdims=True), 1e-30)
    factors = (errors @ _get_projection_matrix(errors.shape[1], 1)) * project_features(directions)
    gradient = factors.sum(axis=0) / np.sqrt(DIMENSIONS * max(1, len(probabilities)))
    return ZERO_GRADIENT_EMBEDDING + GRADIENT_SCALE * (gradient - gradient.mean())


@functools.lru_cache(8)
def _get_projection_matrix(width: int, seed: int) -> np.ndarray:
    # RandomState generates the same stream in every NumPy release, which Generator does not guarantee.
    return np.random.RandomState(seed).standard_normal((width, DIMENSIONS))
