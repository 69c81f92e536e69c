"""Decoding records on more than one core, in blocks of a size that pays.

Adjacent small blocks are joined first, because each column of a block has a fixed cost. Blocks of
medium size are decoded in background threads, and the others in the caller's thread. If a block
fails, the caller's thread decodes it again in parts to find the bad records.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from beam_tfio._blocks import BLOCK_BYTES, LARGE_BYTES, Block, ListBlock, block_bytes_for
from beam_tfio._errors import DataError
from beam_tfio._grouping import Grouper
from beam_tfio._threads import OrderedQueue
from beam_tfio.columns._bad_rows import set_apart
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._batcher import Part
from beam_tfio.columns._elements import values_of
from beam_tfio.columns._joining import concat, follows

_THREADS = 2
_LEAST_THREADED_BYTES = BLOCK_BYTES // 4


class DecodedBlock(NamedTuple):
    stamp: Any
    result: Block | Exception
    bad_record: Block | None = None
    """The record that is to blame, if the result is an error."""


class ThreadedDecoder:
    """Takes blocks of records, and gives their rows in the same order."""

    def __init__(self, decode: Callable[[Any, Any], Block], columns: int) -> None:
        """`decode` takes a block and its stamp. `columns` is the number expected, or 0."""
        self._decode = decode
        self._parts: Grouper[Part] = Grouper(_block_bytes(columns), belong_together=_can_be_joined)
        self._running: OrderedQueue[tuple[Part, Block | None]] = OrderedQueue(_THREADS, "decode")

    def add(self, records: Block, stamp: object = None) -> Iterator[DecodedBlock]:
        return self._start_all(self._parts.add(Part(records, stamp), records.nbytes))

    def finish(self) -> Iterator[DecodedBlock]:
        yield from self._start_all(self._parts.drain())
        yield from self._results(leaving=0)

    def stop(self) -> None:
        self._running.stop(wait=False)

    def _start_all(self, groups: list[list[Part]]) -> Iterator[DecodedBlock]:
        while groups:
            part = _joined(groups.pop(0))
            # Single elements need the GIL, and a very large record must be alone in memory.
            is_worth_a_thread = _LEAST_THREADED_BYTES <= part.block.nbytes < LARGE_BYTES
            if is_worth_a_thread and not isinstance(part.block, ListBlock):
                self._running.submit(self._try, part)
                yield from self._results(leaving=_THREADS)
                continue
            yield from self._results(leaving=0)
            results = self._outcome(*self._try(part))
            del part  # It may be large, and would stay in memory while its rows are used.
            yield from results

    def _try(self, part: Part) -> tuple[Part, Block | None]:
        try:
            return part, self._decode(*part)
        except DataError:
            return part, None

    def _results(self, leaving: int) -> Iterator[DecodedBlock]:
        for part, rows in self._running.results(leaving):
            yield from self._outcome(part, rows)

    def _outcome(self, part: Part, rows: Block | None) -> Iterable[DecodedBlock]:
        if rows is None:
            return self._with_bad_records_apart(part)
        if isinstance(batch := values_of(rows), RowBatch):
            self._parts.max_bytes = _block_bytes(batch.data.num_columns)
        return [DecodedBlock(part.stamp, rows)]

    def _with_bad_records_apart(self, part: Part) -> Iterator[DecodedBlock]:
        for _, records, result in set_apart(
            lambda some: self._decode(some, part.stamp), part.block
        ):
            yield DecodedBlock(
                part.stamp, result, records if isinstance(result, Exception) else None
            )


def _joined(group: list[Part]) -> Part:
    return Part(concat([part.block for part in group]), group[0].stamp)


def _block_bytes(columns: int) -> int:
    return block_bytes_for(2 * columns)


def _can_be_joined(last: Part, new: Part) -> bool:
    return last.stamp == new.stamp and follows(last.block, new.block)
