"""The cache of compiled kernels and plans, which `hlolink cache` also shows."""

from . import _native


def count() -> int:
    """The number of entries."""
    return _native.cache_count()


def clear(*names: str) -> int:
    """Deletes the entries with these names, or all of them, and gives their number."""
    return _native.cache_clear(names)
