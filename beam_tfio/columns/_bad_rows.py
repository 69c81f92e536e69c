"""Finding the elements of a block that a step fails on, and saying where they came from.

A step works on a whole block, so one bad element makes the whole call fail. `search_rows` retries
the step on smaller and smaller groups of rows until each bad row is alone. A step can shorten the
search: BadRowsError names the bad rows, and Regroup says which rows can be handled together. A
ColumnError is not the fault of any row, so it ends the search.
"""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block, Indices, KeyedBlock
from beam_tfio._errors import BadRowsError, ColumnError, DataError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import is_keyed
from beam_tfio.records._block import WHOLE_FILE, Failure, RecordBlock, Source, SourceBlock

B = TypeVar("B", bound=Block)
C = TypeVar("C")
R = TypeVar("R")

# The most bad values that one search of a column looks for. Without a limit, a job that stops at
# its first bad row would have to wait until all the others were found.
MOST_SEARCHED = 64


class Regroup(Exception):
    """These rows cannot be handled together. Those with equal labels can."""

    def __init__(self, labels: Iterable[Hashable]) -> None:
        groups: dict[Hashable, list[int]] = {}
        for index, label in enumerate(labels):
            groups.setdefault(label, []).append(index)
        self.groups = [np.array(group, np.int64) for group in groups.values()]

    @classmethod
    def into(cls, groups: list[Indices]) -> "Regroup":
        regroup = cls(())
        regroup.groups = groups
        return regroup


def search_rows(
    attempt: Callable[[Indices], R], count: int, errors: type[Exception] = DataError
) -> Iterator[tuple[Indices, R | Exception]]:
    """Calls `attempt` on the positions of all rows, and where that fails, on fewer.

    A group that fails is halved, until each bad row is alone. If the error names the bad rows, the
    rest stay together. Gives each group with its result or its error, in the order of their first
    positions.
    """
    # A heap of (first position, the group's positions, its error if that is already known).
    waiting: list[tuple[int, Indices, Exception | None]] = [(0, np.arange(count), None)]

    def try_later(groups: Iterable[Indices], known_error: Exception | None = None) -> None:
        for group in groups:
            if len(group):
                heapq.heappush(waiting, (int(group[0]), group, known_error))

    while waiting:
        _, positions, known_error = heapq.heappop(waiting)
        try:
            result = known_error or attempt(positions)
        except ColumnError:
            raise
        except Regroup as regroup:
            try_later(positions[group] for group in regroup.groups)
            continue
        except errors as error:
            result = error
        if not isinstance(result, Exception) or len(positions) <= 1:
            yield positions, result
        elif isinstance(result, BadRowsError) and result.reasons:
            for index, reason in result.reasons.items():
                try_later([positions[[index]]], DataError(reason))
            try_later([np.delete(positions, list(result.reasons))])
        else:
            try_later(np.array_split(positions, 2))


def set_apart(
    function: Callable[[B], R], block: B, errors: type[Exception] = DataError
) -> Iterator[tuple[Indices, B, R | Exception]]:
    """Runs `search_rows` on a block. Yields (positions, those elements, result or error)."""
    for positions, result in search_rows(lambda at: function(_part(block, at)), len(block), errors):
        yield positions, _part(block, positions), _with_sources(result, block, positions)


def set_apart_or_refuse(
    function: Callable[[B], R], block: B
) -> Iterator[tuple[Indices, B, R | Exception]]:
    """Like `set_apart`, but raises if the block fails although no single element is bad.

    The elements then disagree with each other, as numbers and text in one column do. Storing them
    in separate groups would only hide that.
    """
    errors: list[DataError] = []

    def noting_errors(part: B) -> R:
        try:
            return function(part)
        except DataError as error:
            errors.append(error)
            raise

    has_bad_element = False
    for positions, part, result in set_apart(noting_errors, block):
        has_bad_element |= isinstance(result, Exception)
        yield positions, part, result
    if errors and not has_bad_element:
        raise errors[0]


def _part(block: Any, positions: Indices) -> Any:
    if len(positions) == len(block):
        return block
    start = int(positions[0])
    stop = int(positions[-1]) + 1
    return block.slice(start, stop) if stop - start == len(positions) else block.take(positions)


def _with_sources(result: Any, block: Block, positions: Indices) -> Any:
    """Restores the sources of decoded rows.

    Records lose their file offsets when `take` picks some that are not adjacent, so the offsets are
    looked up in the original block.
    """
    if not isinstance(block, RecordBlock) or not isinstance(result, RowBatch) or result.sources:
        return result
    if len(result) == len(positions) and (sources := sources_of(block)):
        return RowBatch(result.data, sources.take(positions))
    return result


def bad_cells(check: Callable[[Any], object], cells: Any) -> Iterator[tuple[int, str]]:
    """The position of each cell that `check` refuses, and why. Takes anything that can be sliced."""

    def attempt(positions: Indices) -> None:
        try:
            check(cells[int(positions[0]) : int(positions[-1]) + 1])
        except DataError as error:
            # A plain DataError makes the search halve the group. Every group is then a contiguous
            # range, which the slice above relies on.
            raise DataError(str(error)) from None

    for positions, result in search_rows(attempt, len(cells)) if len(cells) else ():
        if isinstance(result, Exception):
            yield int(positions[0]), str(result)


def naming_bad_cells(convert: Callable[[pa.Array], R], cells: pa.Array) -> R:
    """Converts a column. If that fails, raises a BadRowsError that names the rows to blame.

    The search stops after MOST_SEARCHED bad values. In a column of strings, it tries each distinct
    value only once.
    """
    try:
        return convert(cells)
    except DataError as error:
        if isinstance(error, BadRowsError) or len(cells) <= 1:
            raise
        values = cells
        # For each row, the index of its value in `values`.
        owners = list(range(len(cells)))
        if pa.types.is_string(cells.type):
            coded = cells.dictionary_encode()
            values = coded.dictionary
            owners = coded.indices.to_pylist()
        found = dict(itertools.islice(bad_cells(convert, values), MOST_SEARCHED))
        reasons = {row: found[owner] for row, owner in enumerate(owners) if owner in found}
        raise (BadRowsError.of(reasons) if reasons else error) from None


def by_column(convert: Callable[[C], R], columns: Iterable[C]) -> list[R]:
    """Converts each column. One BadRowsError names the bad rows of them all."""
    results = []
    reasons: dict[int, str] = {}
    for column in columns:
        try:
            results.append(convert(column))
        except BadRowsError as error:
            for row, reason in error.reasons.items():
                reasons.setdefault(row, reason)
    if reasons:
        raise BadRowsError.of(reasons)
    return results


def sources_of(block: Block) -> SourceBlock | None:
    if isinstance(block, KeyedBlock):
        return block.keys if isinstance(block.keys, SourceBlock) else sources_of(block.values)
    if isinstance(block, RecordBlock):
        return block.sources() if block.origin else None
    return block.sources if isinstance(block, RowBatch) else None


def failure_of(one: Block, reason: str) -> Failure:
    """The Failure for a block of one element."""
    (instance,) = one
    if is_keyed(instance) and isinstance(instance[0], Source):
        return Failure(instance[1], instance[0], reason)
    return Failure(instance, next(iter(sources_of(one) or [None])), reason)


def place_of(one: Block) -> str | None:
    """Where a block's one element was read, in words."""
    values = one.values if isinstance(one, KeyedBlock) else one
    if isinstance(values, RecordBlock) and values.origin:
        return str(values.origin)
    instance, source, _ = failure_of(one, "")
    default_unit = "offset" if isinstance(instance, bytes) else "line"
    unit = getattr(sources_of(one), "unit", default_unit)
    if source is None or unit == WHOLE_FILE:
        return source and source.file
    return f"{source.file} at {unit} {source.offset}"


def reason_of(error: Exception) -> str:
    return str(error).rstrip(".")


def bad_row(verb: str, one: Block, reason: str) -> DataError:
    """The error for a block's one element, where bad rows are not set aside."""
    return DataError(f"Cannot {verb} {place_of(one) or 'an element'}: {reason}.")
