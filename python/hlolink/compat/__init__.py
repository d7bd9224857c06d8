"""Other packages' interfaces, on hlolink."""

from ._importer import install

__all__ = ["install"]
