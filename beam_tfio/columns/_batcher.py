"""Cutting and joining blocks into batches of an exact number of rows."""

from collections import deque
from typing import Any, NamedTuple

from beam_tfio._blocks import Block
from beam_tfio.columns._elements import keys_apart
from beam_tfio.columns._joining import layout_of


class Part(NamedTuple):
    block: Block
    stamp: Any
    """The caller's own label, such as a window. It stays with the rows when they are cut."""


class Batcher:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._parts: deque[tuple[Part, int]] = deque()
        self._rows = 0
        self._nbytes = 0

    def __len__(self) -> int:
        return self._rows

    def add(self, block: Block, stamp: object = None) -> None:
        for piece in keys_apart(block):
            if len(piece):
                self._parts.append((Part(piece, stamp), piece.nbytes))
                self._rows += len(piece)
                self._nbytes += self._parts[-1][1]

    def is_full(self, max_rows: int) -> bool:
        return self._rows >= max_rows or self._nbytes >= self._max_bytes

    def take(self, max_rows: int) -> list[Part]:
        """Removes and returns the parts of the next batch.

        The batch ends at `max_rows`, at the byte limit, or before a block with another layout. Its
        first row is taken even if that row alone exceeds the byte limit.
        """
        parts: list[Part] = []
        rows_left = max_rows
        bytes_left = self._max_bytes
        while self._parts and rows_left:
            (block, stamp), nbytes = self._parts[0]
            fitting = len(block) if nbytes <= bytes_left else block.count_within(max(bytes_left, 0))
            if not parts:
                fitting = max(fitting, 1)
            count = min(rows_left, fitting)
            if not count or (parts and layout_of(block) != layout_of(parts[0].block)):
                break
            self._parts.popleft()
            if count < len(block):
                rest = block.slice(count, len(block))
                block = block.slice(0, count)
                rest_bytes = rest.nbytes
                self._parts.appendleft((Part(rest, stamp), rest_bytes))
                nbytes -= rest_bytes
            parts.append(Part(block, stamp))
            rows_left -= count
            bytes_left -= nbytes
            self._rows -= count
            self._nbytes -= nbytes
        return parts
