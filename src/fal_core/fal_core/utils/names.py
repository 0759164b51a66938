"""Comparing names that users type."""

import unicodedata


def normalize_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, Unicode form and word separators."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(folded.replace("_", " ").replace("-", " ").split())
