"""Greedy subset selection, with two entry points for plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from fal_core.errors import InputError
from fal_core.selection.coverage import Coverage
from fal_core.selection.greedy import select_lazy_greedy
from fal_core.selection.stepwise import select_k_centers

__all__ = ["facility_location", "k_center"]


def facility_location(
    embeddings: ArrayLike,
    budget: int,
    *,
    labeled: ArrayLike | None = None,
    beta: float | None = None,
    weights: ArrayLike | None = None,
) -> np.ndarray:
    """Greedily select the rows of `embeddings` that best cover all rows.

    Args:
        embeddings: The candidates, with shape (n, d).
        budget: The maximum number of rows to select.
        labeled: Embeddings that count as already selected, with shape (m, d).
        beta: If given, similarity is `1 / (1 + beta * distance)`. Otherwise it is a Gaussian
            scaled to the data.
        weights: The non-negative weight of each row, with shape (n,). The default is 1.

    Returns:
        Row indices in selection order. Ties go to the lower index. A row with zero gain is never selected,
        so there may be fewer than `budget`.
    """
    vectors, covered = _validate_arguments(embeddings, labeled, budget)
    if beta is not None and not 0 < beta < np.inf:
        raise InputError(f"beta must be a positive number, not {beta}")
    values = np.ones(len(vectors)) if weights is None else np.asarray(weights, np.float64)
    if values.shape != (len(vectors),) or not np.all(np.isfinite(values) & (values >= 0)):
        raise InputError(f"weights must be {len(vectors)} finite, non-negative numbers, one per embedding")
    coverage = Coverage.from_vectors(vectors, values, covered, beta)
    picks = select_lazy_greedy(coverage, vectors, budget, candidates_are_points=True)
    return np.array([pick.candidate for pick in picks], np.intp)


def k_center(embeddings: ArrayLike, budget: int, *, labeled: ArrayLike | None = None) -> np.ndarray:
    """Return up to `budget` row indices of the (n, d) `embeddings`, farthest first from the (m, d) `labeled`.

    Ties go to the lower index. A duplicate of a selected or labeled row is never selected.
    """
    vectors, covered = _validate_arguments(embeddings, labeled, budget)
    picks = select_k_centers(vectors, covered, budget)
    return np.array([pick.candidate for pick in picks], np.intp)


def _validate_arguments(
    embeddings: ArrayLike, labeled: ArrayLike | None, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(budget, int | np.integer) or budget < 0:
        raise InputError(f"budget must be a non-negative integer, not {budget!r}")
    vectors = _to_matrix("embeddings", embeddings)
    if labeled is None or np.size(labeled) == 0:
        return vectors, vectors[:0]
    covered = _to_matrix("labeled", labeled)
    if covered.shape[1] != vectors.shape[1]:
        raise InputError(f"labeled has {covered.shape[1]} columns and embeddings has {vectors.shape[1]}")
    return vectors, covered


def _to_matrix(name: str, values: ArrayLike) -> np.ndarray:
    matrix = np.asarray(values)
    if matrix.dtype != np.float32:  # `Points` converts float32 to float64 in its own copy
        matrix = np.asarray(matrix, np.float64)
    if matrix.ndim != 2:
        raise InputError(f"{name} must have one embedding in each row, but its shape is {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(f"{name} contains NaN or infinity")
    return matrix
