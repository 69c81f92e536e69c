"""Blocks of records, still in their framing, so that a copy never has to frame them again."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from beam_tfio._blocks import Block, Indices, PackedBlock

WHOLE_FILE = "file"
NO_OFFSET = -1
"""The offset of a record in an ArrayRecord file, where records have only numbers."""
HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAMING_BYTES = HEADER_BYTES + FOOTER_BYTES


class Source(NamedTuple):
    """Where a record was read. In a compressed file, the offset counts uncompressed bytes.

    For a row of a table it is the line number; in Parquet and ArrayRecord, the row number. Both start at 1.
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
        place = "" if self.offset == NO_OFFSET else f" at offset {self.offset}"
        return f"{self.file}, record {self.record + 1}{place}"


class RecordBlock(PackedBlock):
    def __init__(
        self,
        data: bytes,
        bounds: Indices,
        origin: Origin | None = None,
        schema: bytes | None = None,
    ) -> None:
        super().__init__(data, bounds)
        self.origin = origin
        self.schema = schema
        """The types that its Examples store, as a manifest's JSON. None if they are not known."""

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
        bounds = self.bounds[start : stop + 1]
        return type(self)(self.data, bounds, self.origin_of(start), self.schema)

    def take(self, indices: Indices) -> Self:
        return super().take(indices).with_schema(self.schema)

    def with_schema(self, schema: bytes | None) -> Self:
        return type(self)(self.data, self.bounds, self.origin, schema)

    def origin_of(self, index: int) -> Origin | None:
        if self.origin is None:
            return None
        file, record, offset = self.origin
        if offset != NO_OFFSET:
            offset += int(self.bounds[index] - self.bounds[0])
        return Origin(file, record + index, offset)

    def sources(self) -> "SourceBlock":
        assert self.origin is not None
        if self.origin.offset == NO_OFFSET:
            numbers = np.arange(len(self)) + self.origin.record + 1
            return SourceBlock.in_file(self.origin.file, numbers, "row")
        offsets = self.bounds[:-1] - self.bounds[0] + self.origin.offset
        return SourceBlock.in_file(self.origin.file, offsets, "offset")


class SourceBlock(Block):
    def __init__(self, files: NDArray[np.object_], offsets: Indices, unit: str) -> None:
        self.files = files
        self.offsets = offsets
        self.unit = unit
        """What the offsets count, for messages: `offset`, `line`, `row` or WHOLE_FILE."""

    @classmethod
    def in_file(cls, file: str, offsets: Indices, unit: str) -> Self:
        return cls(np.broadcast_to(np.array(file, object), len(offsets)), offsets, unit)

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Source]:
        return map(Source, self.files.tolist(), self.offsets.tolist())

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.files[start:stop], self.offsets[start:stop], self.unit)

    def take(self, indices: Indices) -> Self:
        return type(self)(self.files[indices], self.offsets[indices], self.unit)

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes
