"""Separating the rows that fit a schema from those that do not."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from beam_tfio._blocks import Block, Indices
from beam_tfio.columns._bad_rows import set_apart
from beam_tfio.columns._batch import RowBatch

B = TypeVar("B", bound=Block)


class NumberedRows(NamedTuple):
    batch: RowBatch
    lines: Indices
    blank: Sequence[int] = ()
    """The lines of the rows of empty cells, which were passed over."""


class BadRow(NamedTuple):
    line: int
    text: object
    reason: str


def rows_that_fit(
    cells: B,
    lines: Indices,
    convert: Callable[[B], RowBatch],
    malformed: list[BadRow],
    blank: Sequence[int] = (),
) -> Iterator[NumberedRows | BadRow]:
    """The converted rows and the bad ones, in the order of their first lines."""

    def converted() -> Iterator[NumberedRows | BadRow]:
        for positions, part, result in set_apart(convert, cells) if len(cells) else ():
            if isinstance(result, Exception):
                line = int(lines[positions[0]])
                reason = str(result).rstrip(".")
                yield BadRow(line, next(iter(part)), reason[0].lower() + reason[1:])
            else:
                yield NumberedRows(result, lines[positions])

    if blank:
        yield NumberedRows(RowBatch.of({}, 0), lines[:0], blank)
    yield from heapq.merge(
        converted(), malformed, key=lambda x: x.line if isinstance(x, BadRow) else x.lines[0]
    )
