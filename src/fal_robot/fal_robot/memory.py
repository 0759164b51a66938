"""Control of glibc's allocator, which by default keeps the memory that an unloaded model has freed."""

import contextlib
import ctypes
from collections.abc import Iterator

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
MIN_MMAP_THRESHOLD_BYTES = 64 << 10
MAX_MMAP_THRESHOLD_BYTES = 32 << 20  # frames stay in the heap, since mapping each one costs page faults

_libc = ctypes.CDLL(None)


def use_single_arena() -> None:
    """Make later threads share the main arena, which is the only one that glibc trims fully."""
    _libc.mallopt(M_ARENA_MAX, 1)


@contextlib.contextmanager
def map_large_allocations() -> Iterator[None]:
    """Map large blocks individually, so that freeing them later leaves no gap in the heap."""
    release_free_memory()
    _libc.mallopt(M_MMAP_THRESHOLD, MIN_MMAP_THRESHOLD_BYTES)
    try:
        yield
    finally:
        _libc.mallopt(M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD_BYTES)
        _libc.mallopt(M_TRIM_THRESHOLD, MAX_MMAP_THRESHOLD_BYTES)  # setting the other ends its adaptation


def release_free_memory() -> None:
    """Return the allocator's free pages to the kernel."""
    _libc.malloc_trim(0)
