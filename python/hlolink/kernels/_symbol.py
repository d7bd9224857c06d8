"""A function in a shared library."""

import os
from dataclasses import dataclass
from typing import Literal

from ._call import Implementation, Lowered, Native, Request


@dataclass(frozen=True)
class Symbol(Implementation):
    """A function in a library, which is looked up when it is first called.

    On a GPU it is a host function that gets the stream.
    """

    library: str | os.PathLike[str]
    symbol: str
    convention: Literal["hlolink", "xla"] = "hlolink"

    def __post_init__(self) -> None:
        if self.convention not in ("hlolink", "xla"):
            raise ValueError(f"convention must be 'hlolink' or 'xla', not {self.convention!r}")

    def lower(self, request: Request) -> Lowered:
        return Native(self.symbol, self.convention, os.fspath(self.library)).lower(request)
