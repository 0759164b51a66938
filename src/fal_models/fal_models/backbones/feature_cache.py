"""Caches the outputs of frozen networks, for workloads that process the same images repeatedly."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

MAX_BYTES = 1500 << 20


@dataclass
class FeatureCache:
    """Each image's features, keyed by network version, image shape and pixel digest."""

    rows: dict[tuple[str, tuple[int, ...], bytes], Tensor] = field(default_factory=dict)
    byte_count: int = 0


_active_cache: ContextVar[FeatureCache | None] = ContextVar("feature_cache", default=None)


@contextlib.contextmanager
def use_feature_cache(cache: FeatureCache | None = None) -> Iterator[None]:
    """Activate `cache` within the block. The default is the active cache, or else a new one."""
    token = _active_cache.set(cache or _active_cache.get() or FeatureCache())
    try:
        yield
    finally:
        _active_cache.reset(token)


def get_cached_features(
    network_version: str,
    images: Sequence[np.ndarray],
    compute_features: Callable[[Sequence[np.ndarray]], Tensor],
) -> Tensor:
    """Return `compute_features(images)`, computing only the rows that the active cache lacks."""
    if (cache := _active_cache.get()) is None:
        return compute_features(images)
    keys = [(network_version, image.shape, hashlib.sha256(image.tobytes()).digest()) for image in images]
    rows = {key: cache.rows[key] for key in keys if key in cache.rows}
    if missing := {key: image for key, image in zip(keys, images, strict=True) if key not in rows}:
        for key, row in zip(missing, compute_features(list(missing.values())), strict=True):
            rows[key] = row.clone()
            # A full cache evicts nothing: access is cyclic, so with LRU eviction every lookup would miss.
            if cache.byte_count < MAX_BYTES:
                cache.rows[key] = rows[key]
                cache.byte_count += row.nbytes
    return torch.stack([rows[key] for key in keys])
