"""Blocks of rows as batches of one size."""

import math
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from beam_tfio._blocks import is_large_block
from beam_tfio._errors import DataError
from beam_tfio._grouping import Grouper
from beam_tfio._threads import map_ahead
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import in_batches
from beam_tfio.columns._joining import concat_batches
from beam_tfio.columns.conversion._frames import to_frame


class RowStream:
    """Hands out the rows of some blocks in exact numbers."""

    def __init__(self, blocks: Iterable[RowBatch]) -> None:
        self._blocks = iter(blocks)
        self._rest: RowBatch | None = None

    def take(self, count: int) -> Iterator[RowBatch]:
        while count:
            rows = self._rest or next(self._blocks, None)
            if rows is None:
                raise DataError("A file has fewer rows than were counted. Open the dataset again.")
            size = min(count, len(rows))
            self._rest = rows.slice(size, len(rows))
            count -= size
            yield RowBatch(rows.data.slice(0, size))

    def finish(self) -> None:
        """Reads to the end, where a reader makes its last checks."""
        for _ in self._blocks:
            pass


def in_multiples(blocks: Iterable[RowBatch], size: int) -> Iterator[RowBatch]:
    """Regroups blocks so that each, but for the last, has a multiple of `size` rows."""
    held: Grouper[RowBatch] = Grouper(math.inf, size)
    for block in blocks:
        for group in held.add(RowBatch(block.data), 0, len(block)):
            rows = concat_batches(group)
            whole = len(rows) - len(rows) % size
            yield rows.slice(0, whole)
            if whole < len(rows):
                held.hold(rows.slice(whole, len(rows)), 0, len(rows) - whole)
    yield from filter(len, map(concat_batches, held.drain()))


def as_frames(
    blocks: Iterable[RowBatch], size: int, batch_format: str
) -> Generator[list[Any], None, None]:
    """Converts each block into a list of batches in `batch_format`.

    Each block must hold either a multiple of `size` rows, or one short batch.
    """

    def frames(rows: RowBatch) -> list[Any]:
        if len(rows) <= size:
            return [to_frame(rows, batch_format)]
        if batch_format != "numpy":
            return [to_frame(batch, batch_format) for batch in in_batches(rows, size)]
        # Converting has a fixed cost for each column, so convert the whole block and then slice it.
        arrays = to_frame(rows, batch_format)
        return [
            {name: array[start : start + size] for name, array in arrays.items()}
            for start in range(0, len(rows), size)
        ]

    return map_ahead(frames, blocks, 2, is_large_block)
