"""A ring buffer of encoded crops, which the decoder trains on again."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor


class ReplayBuffer:
    """Holds the last `capacity` rows of several tensors. It is not saved, so a resumed run refills it."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._written_count = capacity, 0
        self._tensors: list[Tensor] = []

    @property
    def is_full(self) -> bool:
        return self._written_count >= self._capacity

    def draw_rows(self, write_count: int, read_count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the row indices for the next call of `exchange_rows`."""
        written = (self._written_count + np.arange(write_count)) % self._capacity
        self._written_count += write_count
        read = rng.permutation(min(self._written_count, self._capacity))
        return {"written_rows": written, "read_rows": np.resize(read, read_count)}

    def exchange_rows(self, tensors: Sequence[Tensor], batch: Mapping[str, Tensor]) -> list[Tensor]:
        """Store the rows of `tensors`, and return each tensor with stored rows appended."""
        if not self._tensors:
            self._tensors = [tensor.new_empty(self._capacity, *tensor.shape[1:]) for tensor in tensors]
        pairs = list(zip(tensors, self._tensors, strict=True))
        for tensor, stored in pairs:
            stored.index_copy_(0, batch["written_rows"], tensor.detach())
        return [torch.cat([tensor, stored[batch["read_rows"]]]) for tensor, stored in pairs]
