"""Serialized records where they lie in a buffer, and what shows without decoding them."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio.columns._arrays import Bytes, binary_parts, scratch
from beam_tfio.examples._messages import FIELD_1
from beam_tfio.records._block import RecordBlock

_MAX_LENGTH_BYTES = 5


class Payloads:
    """Record i is `data[starts[i]:ends[i]]`."""

    def __init__(self, data: Bytes, starts: Indices, ends: Indices) -> None:
        self.data = data
        self.starts = starts
        self.ends = ends
        self.scan: Any = None
        """The last scan, kept for whoever next asks for some of the features."""

    @classmethod
    def of(cls, records: RecordBlock | list[bytes]) -> Self:
        """A block's payloads are not copied."""
        if isinstance(records, RecordBlock):
            return cls(np.frombuffer(records.data, np.uint8), records.starts, records.ends)
        data, bounds = binary_parts(pa.array(records, pa.large_binary()))
        return cls(data, bounds[:-1], bounds[1:])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The parts, none of them empty, in one buffer. The copying releases the GIL."""
        if len(parts) == 1:
            return parts[0]
        pieces, starts, ends = end_to_end(parts)
        return cls(np.concatenate(pieces, out=scratch(int(ends[-1]), np.uint8)), starts, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def take(self, indices: Indices) -> list[bytes]:
        places = map(slice, self.starts[indices].tolist(), self.ends[indices].tolist())
        return list(map(bytes, map(self.data.data.__getitem__, places)))

    @property
    def nbytes(self) -> int:
        return int(self.ends[-1] - self.starts[0]) if len(self) else 0

    def more_than_features(self) -> Indices:
        """The indices of the records that are not exactly one `features` field.

        It decodes the varint length after each record's first tag, for all records at once, and
        checks that the field ends where the record does. Empty records are not reported.
        """
        if not len(self.data):
            return np.zeros(0, np.int64)
        ends = self.starts + 1
        goes_on = np.ones(len(self), np.bool_)
        for index in range(_MAX_LENGTH_BYTES):
            byte = self.data.take(self.starts + 1 + index, mode="clip").astype(np.int64)
            ends += goes_on * (1 + ((byte & 0x7F) << 7 * index))
            if not (goes_on := goes_on & (byte >= 0x80)).any():
                break
        is_usual = (self.data.take(self.starts, mode="clip") == FIELD_1) & (ends == self.ends)
        return np.flatnonzero(~is_usual & (self.starts < self.ends))


def end_to_end(parts: Sequence[Payloads]) -> tuple[list[Bytes], Indices, Indices]:
    """Each part's bytes, and where all records start and end once those are joined."""
    pieces = [part.data[part.starts[0] : part.ends[-1]] for part in parts]
    bounds = bounds_of(np.array([len(piece) for piece in pieces]))
    shifts = np.repeat(bounds[:-1] - [part.starts[0] for part in parts], list(map(len, parts)))
    starts = np.concatenate([part.starts for part in parts]) + shifts
    return pieces, starts, np.concatenate([part.ends for part in parts]) + shifts
