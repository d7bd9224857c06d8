from collections.abc import Callable, Sequence
from os import PathLike
from typing import TypeAlias, final

from ._mpi import Call
from .kernels._call import Native

_Arrays: TypeAlias = Sequence[tuple[str, Sequence[int]]]

VERSION: str

@final
class Encoded:
    target: str
    config: list[tuple[str, int | str | list[int]]]

@final
class Facts:
    is_message: bool
    is_batch: bool
    is_query: bool
    starts: bool
    waits: bool
    has_root: bool
    works_in_place: bool
    reduces: bool
    splits: bool
    joins: bool
    sends: bool
    receives: bool
    replicates: bool

@final
class Chunk: ...

@final
class Builder:
    def __init__(
        self,
        name: str,
        collective: str,
        ranks: int,
        *,
        chunks: int = 1,
        root: int = 0,
        ranks_per_node: int | None = None,
        sizes: tuple[int, int] = ...,
        tags: dict[str, str] = ...,
    ) -> None: ...
    def input(self, rank: int, index: int = 0) -> Chunk: ...
    def output(self, rank: int, index: int = 0) -> Chunk: ...
    def send(self, chunk: Chunk, to: int) -> Chunk: ...
    def reduce(self, chunks: Sequence[Chunk]) -> Chunk: ...
    def copy(self, source: Chunk, to: Chunk) -> None: ...
    def finish(self) -> str: ...

def cache_clear(names: Sequence[str]) -> int: ...
def aliased_arrays(bytes: list[int]) -> list[int]: ...
def cache_count() -> int: ...
def cached_kernel(name: str, parts: Sequence[str], make: Callable[[], bytes]) -> bytes: ...
def check_limits(operands: list[int], results: list[int]) -> None: ...
def check_element(name: str, reduction: str | None) -> None: ...
def communicators(module: str) -> list[str]: ...
def digest(content: bytes) -> str: ...
def encode_kernel(
    kernel: Native, site: str, initial: Sequence[int], amid_communication: bool, platform: str
) -> Encoded: ...
def encode_mpi(call: Call, arrays: int, platform: str) -> Encoded: ...
def facts(name: str) -> Facts: ...
def pack_taichi(
    folder: str | PathLike[str], symbol: str, inputs: _Arrays, outputs: _Arrays, platform: str
) -> bytes: ...
def result_shape(call: Call, operand: Sequence[int], ranks: int) -> list[int]: ...
def uneven_result_shape(
    call: Call, operand: Sequence[int], rank: int, ranks: int, is_padded: bool
) -> list[int]: ...
def rewrite_collectives(
    module: bytes, size: int, ranks_of_devices: dict[int, int]
) -> bytes | None: ...
def targets(platform: str | None = None) -> list[str]: ...
