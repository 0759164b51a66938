"""The stored form of a set of class ids: inclusive ranges, such as "0-2,5-5"."""

import functools

CACHE_SIZE = 256  # a fleet has few distinct sets, so its labels share the objects


@functools.lru_cache(CACHE_SIZE)
def format_class_ranges(class_ids: frozenset[int] | None) -> str | None:
    """Return the stored form of `class_ids`. None stays None."""
    if class_ids is None:
        return None
    starts = sorted(class_id for class_id in class_ids if class_id - 1 not in class_ids)
    ends = sorted(class_id for class_id in class_ids if class_id + 1 not in class_ids)
    return ",".join(f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


@functools.lru_cache(CACHE_SIZE)
def parse_class_ranges(text: str | None) -> frozenset[int] | None:
    """Return the class ids whose stored form is `text`. None stays None."""
    if text is None:
        return None
    bounds = (map(int, part.split("-")) for part in text.split(",") if part)
    return frozenset(class_id for start, end in bounds for class_id in range(start, end + 1))
