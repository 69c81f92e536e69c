"""Blocks of records, still in their framing, so that a copy never has to frame them again."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from beam_tfio._blocks import Block, Indices, PackedBlock

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAMING_BYTES = HEADER_BYTES + FOOTER_BYTES


class Source(NamedTuple):
    """Where a record was read. In a compressed file, the offset counts uncompressed bytes.

    For a row of a table it is the line number; in Parquet, the row number. Both start at 1.
    """

    file: str
    offset: int


class Failure(NamedTuple):
    """A row that was set aside."""

    instance: Any
    """As it came in, with its key if it had one."""
    source: Source | None
    reason: str


class Origin(NamedTuple):
    """Where a block's first record was read. The rest follow it with no gap."""

    file: str
    record: int
    offset: int

    def __str__(self) -> str:
        return f"{self.file}, record {self.record + 1} at offset {self.offset}"


class RecordBlock(PackedBlock):
    def __init__(self, data: bytes, bounds: Indices, origin: Origin | None = None) -> None:
        super().__init__(data, bounds)
        self.origin = origin

    @property
    def starts(self) -> Indices:
        return self.bounds[:-1] + HEADER_BYTES

    @property
    def ends(self) -> Indices:
        return self.bounds[1:] - FOOTER_BYTES

    def __iter__(self) -> Iterator[bytes]:
        # One at a time, so that a large record's memory is reused while it is still in the cache.
        return map(self.data.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.data, self.bounds[start : stop + 1], self.origin_of(start))

    def origin_of(self, index: int) -> Origin | None:
        if self.origin is None:
            return None
        file, record, offset = self.origin
        return Origin(file, record + index, offset + int(self.bounds[index] - self.bounds[0]))

    def sources(self) -> "SourceBlock":
        assert self.origin is not None
        return SourceBlock(self.origin.file, self.bounds[:-1] - self.bounds[0] + self.origin.offset)


class SourceBlock(Block):
    def __init__(self, file: str, offsets: Indices) -> None:
        self.file = file
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Source]:
        return (Source(self.file, offset) for offset in self.offsets.tolist())

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.file, self.offsets[start:stop])

    def take(self, indices: Indices) -> Self:
        return type(self)(self.file, self.offsets[indices])

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes
