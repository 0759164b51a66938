"""Key prefixes and digests of state dicts."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def add_key_prefix(prefix: str, tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def strip_key_prefix(prefix: str, tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Return the entries whose keys start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def filter_by_prefix(prefix: str, tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Return the entries whose keys start with `prefix`, with their keys unchanged."""
    return {name: tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def compute_weights_digest(method: str, tensors: Mapping[str, "Tensor"]) -> str:
    """Return an embedder version: 12 hex digits of the SHA-256 of `method` and the tensors' values.

    `method` names the code that computes the embedding, and must change whenever that code's result does.
    """
    digest = hashlib.sha256(method.encode())
    for _, tensor in sorted(tensors.items()):
        digest.update(tensor.cpu().contiguous().numpy().reshape(-1).data)
    return digest.hexdigest()[:12]
