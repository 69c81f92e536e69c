"""Blocks: many elements that travel as one object, and become single elements only on demand."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from beam_tfio._grouping import Grouper

BLOCK_BYTES = 1 << 20
BLOCK_ROWS = 8192
LARGE_BYTES = 32 << 20
"""Only a very large value makes a block this large. No thread then works ahead on the next one."""

Indices = NDArray[np.int64]
_FIXED_SIZE = frozenset([int, float, bool, type(None)])


def block_bytes_for(columns: int) -> int:
    """The size of a block. It grows with the columns, since each has a fixed cost."""
    return min(max(BLOCK_BYTES, columns << 15), 16 * BLOCK_BYTES)


class Rank(NamedTuple):
    """The range of a shuffled order that a block covers, as fractions of the whole order."""

    start: float
    stop: float
    starts_shard: bool
    part: int = 0
    """If a step splits one block into several, this number keeps them in order."""


class Block(ABC):
    rank: Rank | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> Self: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    def take(self, indices: Indices) -> "Block":
        elements = list(self)
        return ListBlock([elements[index] for index in indices.tolist()])

    def count_within(self, max_bytes: int) -> int:
        """How many leading elements fit in `max_bytes`."""
        return min(len(self), max_bytes * len(self) // max(self.nbytes, 1))


def is_large_block(item: object) -> bool:
    return isinstance(item, Block) and item.nbytes >= LARGE_BYTES


def with_rank(block: Block, rank: Rank | None) -> Block:
    """The block with this rank. Other steps may hold it too, so it is copied and not changed."""
    if block.rank != rank:
        block = copy.copy(block)
        block.rank = rank
    return block


class ListBlock(Block):
    """Elements that already exist as Python objects."""

    def __init__(self, elements: list[Any], size_bounds: Indices | None = None) -> None:
        self.elements = elements
        self._bounds = size_bounds

    def __len__(self) -> int:
        return len(self.elements)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.elements)

    def slice(self, start: int, stop: int) -> Self:
        bounds = None if self._bounds is None else self._bounds[start : stop + 1]
        return type(self)(self.elements[start:stop], bounds)

    @property
    def nbytes(self) -> int:
        return int(self._size_bounds()[-1] - self._size_bounds()[0])

    def count_within(self, max_bytes: int) -> int:
        return _count_within(self._size_bounds(), max_bytes)

    def _size_bounds(self) -> Indices:
        if self._bounds is None:
            self._bounds = bounds_of(np.fromiter(map(estimate_size, self.elements), np.int64))
        return self._bounds


class KeyedBlock(Block):
    """`(key, value)` pairs, with the values still in their own block."""

    def __init__(self, keys: Block, values: Block) -> None:
        self.keys = keys
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.keys, self.values, strict=True)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.keys.slice(start, stop), self.values.slice(start, stop))

    def take(self, indices: Indices) -> Self:
        return type(self)(self.keys.take(indices), self.values.take(indices))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def count_within(self, max_bytes: int) -> int:
        return self.values.count_within(max_bytes)


class PackedBlock(Block):
    """Byte strings laid end to end: element i is `data[bounds[i]:bounds[i + 1]]`."""

    def __init__(self, data: bytes, bounds: Indices) -> None:
        self.data = data
        self.bounds = bounds

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[bytes]:
        bounds = self.bounds.tolist()
        return map(self.data.__getitem__, map(slice, bounds, bounds[1:]))

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.data, self.bounds[start : stop + 1])

    def take(self, indices: Indices) -> Self:
        starts = self.bounds[indices]
        ends = self.bounds[indices + 1]
        pieces = map(self.data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        return type(self)(b"".join(pieces), bounds_of(ends - starts))

    @property
    def nbytes(self) -> int:
        return int(self.bounds[-1] - self.bounds[0])

    def count_within(self, max_bytes: int) -> int:
        return _count_within(self.bounds, max_bytes)

    def contents(self) -> memoryview:
        return memoryview(self.data)[self.bounds[0] : self.bounds[-1]]

    def __getstate__(self) -> dict[str, object]:
        # A slice shares its parent's buffer, which must not cross a shuffle with it.
        compact = {"data": bytes(self.contents()), "bounds": self.bounds - self.bounds[0]}
        return self.__dict__ | compact


class ElementBuffer:
    """Gathers single elements until they make a block."""

    def __init__(self, max_rows: int = BLOCK_ROWS, max_bytes: int = BLOCK_BYTES) -> None:
        self._grouper: Grouper[object] = Grouper(max_bytes, max_rows)

    def __len__(self) -> int:
        return len(self._grouper)

    def add(self, element: object) -> bool:
        """Adds one element, and says whether the buffer is now full."""
        nbytes = len(element) if type(element) is bytes else estimate_size(element)
        return self._grouper.hold(element, nbytes)

    def take(self) -> ListBlock:
        size_bounds = np.array(self._grouper.running_bytes, np.int64)
        return ListBlock(self._grouper.take(), size_bounds)


def estimate_size(value: object) -> int:
    """A quick guess at the bytes of data in an element, good enough to bound a buffer."""
    if isinstance(value, dict):
        size = 0
        # Common types are handled inline, because a call for each value would double the cost.
        for item in value.values():
            if (kind := type(item)) in _FIXED_SIZE:
                size += 8
            elif kind is list and item and type(item[0]) in (int, float):
                size += 8 * len(item)
            else:
                size += len(item) if kind is str else estimate_size(item)
        return size
    if isinstance(value, (bytes, str, bytearray)):
        return len(value)
    if isinstance(value, (int, float)) or value is None:
        return 8
    if isinstance(value, list) and value and isinstance(value[0], (int, float)):
        return 8 * len(value)
    if isinstance(value, (list, tuple)):
        return sum(map(estimate_size, value))
    if isinstance(value, np.ndarray):
        return sum(map(estimate_size, value.flat)) if value.dtype == object else value.nbytes
    if hasattr(value, "ByteSize"):
        return int(value.ByteSize())
    if hasattr(value, "_asdict"):
        return estimate_size(value._asdict())
    return 64


def _count_within(bounds: Indices, max_bytes: int) -> int:
    return int(np.searchsorted(bounds[1:], bounds[0] + max_bytes, side="right"))


def at_each_byte(data: bytes | memoryview | np.ndarray, dtype: str) -> np.ndarray:
    """A view whose element i is the value that starts at byte i."""
    return np.ndarray((len(data) - np.dtype(dtype).itemsize + 1,), dtype, data, 0, (1,))


def bounds_of(lengths: np.ndarray) -> Indices:
    """The running totals of `lengths`, from 0."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds
