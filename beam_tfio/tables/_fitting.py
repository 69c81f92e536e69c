"""Separating the rows that fit a schema from those that do not."""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from beam_tfio._blocks import Block, Indices
from beam_tfio.columns._bad_rows import set_apart
from beam_tfio.columns._batch import RowBatch

B = TypeVar("B", bound=Block)


class NumberedRows(NamedTuple):
    batch: RowBatch
    lines: Indices
    blank: int = 0
    """Rows of empty cells that were passed over."""


class BadRow(NamedTuple):
    line: int
    text: object
    reason: str


def rows_that_fit(
    cells: B,
    lines: Indices,
    convert: Callable[[B], RowBatch],
    malformed: list[BadRow],
    blank: int = 0,
) -> Iterator[NumberedRows | BadRow]:
    """The converted rows and the bad ones, in the order of their first lines."""

    def converted() -> Iterator[tuple[int, NumberedRows | BadRow]]:
        if blank:
            yield 0, NumberedRows(RowBatch.of({}, 0), lines[:0], blank)
        for positions, part, result in set_apart(convert, cells) if len(cells) else ():
            line = int(lines[positions[0]])
            if isinstance(result, Exception):
                reason = str(result).rstrip(".")
                yield line, BadRow(line, next(iter(part)), reason[0].lower() + reason[1:])
            else:
                yield line, NumberedRows(result, lines[positions])

    in_order = heapq.merge(converted(), ((row.line, row) for row in malformed), key=lambda x: x[0])
    return (item for _, item in in_order)
