"""A sample of the fleet's frames, projected onto the first two principal components of their embeddings."""

from typing import Any

import numpy as np

from fal_cloud.models import registry
from fal_cloud.store import Session
from fal_cloud.store.queries import frames as frame_queries
from fal_core.embeddings.quantization import get_frame_vectors

MAX_POINTS_PER_STATE = 1200


def compute_points(session: Session) -> list[dict[str, Any]]:
    """Return the `id`, `robot`, `state`, `x` and `y` of each sampled frame, with coordinates in [0, 1]."""
    embedder = registry.get_deployed_model(session).embedder
    rows = list(frame_queries.sample_embeddings(session, embedder, MAX_POINTS_PER_STATE))
    if not rows:
        return []
    coordinates = project_to_unit_square(get_frame_vectors(vectors for *_, vectors in rows))
    return [
        {"id": frame_id, "robot": robot, "state": state, "x": x, "y": y}
        for (frame_id, robot, state, _), (x, y) in zip(rows, coordinates.round(4).tolist(), strict=True)
    ]


def project_to_unit_square(vectors: np.ndarray) -> np.ndarray:
    """Project `vectors`, shape (N, D), to shape (N, 2) in [0, 1]. An axis with no variance is at 0.5."""
    if (vectors == vectors[0]).all():  # PCA is undefined without variance
        return np.full((len(vectors), 2), 0.5)
    from sklearn.decomposition import PCA  # imported late, since it takes about a second

    coordinates: np.ndarray = PCA(2, svd_solver="covariance_eigh").fit_transform(vectors)
    # A component's sign is arbitrary. Making the skewness positive keeps the map stable between requests.
    coordinates *= np.where((coordinates**3).sum(axis=0) < 0, -1, 1)
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    return 0.5 + (coordinates - (low + high) / 2) / np.maximum(high - low, 1e-6)
