"""Reads a dataset's rows: all of them, those with given numbers, or one host's share of an epoch.

Reading everything in order needs no index. For any other read, the files are cut into parts, which
are the smallest fragments that can be read alone, and each part's rows are counted. `_ends` holds
the running total of those counts, so a binary search finds the part that holds a given row.
"""

import bisect
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block, Indices, estimate_size
from beam_tfio._threads import cores, lazy, map_ahead
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import concat_batches
from beam_tfio.columns._schema import select
from beam_tfio.datasets._data_file import Fragment, Request
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._partitions import with_partition
from beam_tfio.datasets._scanning import check_table_shard, fetched, read_fragments
from beam_tfio.datasets.access._batches import RowStream
from beam_tfio.datasets.access._order import Order, RowRange, after_first, share_of, windows_of
from beam_tfio.datasets.access._picking import RecordPicker
from beam_tfio.datasets.formats._records import decoded, features_of
from beam_tfio.datasets.ledger._inputs import listed_input
from beam_tfio.records._array_record import is_array_record
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._spans import Span
from beam_tfio.storage._prefetch import for_each_file

_PART_BYTES = 4 << 20
_MOST_CACHED_BYTES = 64 << 20
SHUFFLE_BYTES = 96 << 20
_MEASURED_ROWS = 64
_TAKEN_AT_ONCE = 16


class _Part(NamedTuple):
    fragment: Fragment
    rows: int


class RowReader:
    def __init__(self, files: FileSet) -> None:
        self.files = files
        self._checked: set[str] = set()
        self._reported: set[tuple[str, Span] | None] = set()
        """The fragments whose skipped lines have been reported. None stands for all of them."""
        self._last: tuple[int, list[Block]] = -1, []
        self._picker = RecordPicker(files.options.records)

    def __getstate__(self) -> dict[str, object]:
        # Infer the schema before pickling, so that each loader process does not infer it again.
        return {"schema": self.schema} | vars(self) | {"_last": (-1, [])}

    @lazy
    def schema(self) -> pa.Schema:
        return self.files.schema()

    @lazy
    def count(self) -> int:
        counts = for_each_file(
            lambda one: one.file.rows_in(one.span), self.files.fragments(), lambda one: one.entry
        )
        return self._ends[-1] if None in counts else sum(filter(None, counts))

    @lazy
    def fingerprint(self) -> str:
        """A digest that identifies the data. A copy of shards with a manifest has the same one."""
        options = self.files.options
        digest = hashlib.sha256(repr((self.schema.names, options.text)).encode())
        for file in self.files.inputs:
            listed = listed_input(file, is_tree=False)
            content = file.shard.segments if file.shard else listed.version
            digest.update(repr((file.entry.name, listed.place, listed.size, content)).encode())
        return digest.hexdigest()[:32]

    def share_sizes(self, order: Order) -> tuple[int, int, int]:
        return (
            order.share_size(self.count),
            self.count // order.hosts,
            -(-self.count // order.hosts),
        )

    def at(self, positions: Indices) -> RowBatch:
        """The rows with these numbers, in this order."""
        request = self._whole_request
        parts = np.searchsorted(self._end_array, positions, side="right") - 1
        rows = positions - self._end_array[parts]
        if self.files.reader.holds_records:
            wanted = [self._parts[part].fragment for part in parts.tolist()]
            if (picked := self._picker.rows(wanted, rows, request)) is not None:
                return picked
        order = np.lexsort((rows, parts))
        runs = np.split(order, np.flatnonzero(np.diff(parts[order])) + 1)

        def rows_of(run: Indices) -> RowBatch:
            index = int(parts[run[0]])
            blocks = _chosen(self._cached(index, request), rows[run])
            return concat_batches(list(self._as_rows(blocks, self._parts[index].fragment, request)))

        return concat_batches(list(map_ahead(rows_of, runs, cores()))).take(np.argsort(order))

    def all(self, columns: tuple[str, ...] | None) -> Iterator[RowBatch]:
        request = self._reporting_once(self._request(columns), None)
        fragments = map(self._checked_fragment, fetched(self.files.fragments()))
        return (item for item in read_fragments(fragments, request) if isinstance(item, RowBatch))

    def rows(self, columns: tuple[str, ...] | None, order: Order, start: int) -> Iterator[RowBatch]:
        """A host's rows, from its row `start` on. `_order.py` explains the order."""
        if order.seed is None and order.hosts == 1 and start == 0:
            return self.all(columns)
        request = self._request(columns)
        share = share_of(order, self._ends)
        if order.seed is None:
            return self._in_file_order(share, start, request)
        return self._shuffled(share, order, start, request)

    def _in_file_order(
        self, share: dict[int, list[range]], start: int, request: Request
    ) -> Iterator[RowBatch]:
        for part, (rows,) in share.items():
            if start < len(rows):
                yield from self._rows_in(part, [rows[start:]], request)
            start = max(0, start - len(rows))

    def _shuffled(
        self, share: dict[int, list[range]], order: Order, start: int, request: Request
    ) -> Iterator[RowBatch]:
        if not share:
            return
        sizes = {part: sum(map(len, ranges)) for part, ranges in share.items()}
        streams: dict[int, RowStream] = {}

        def rows_of(chunk: RowRange) -> Iterator[RowBatch]:
            if chunk.part not in streams:
                ranges = after_first(chunk.start, share[chunk.part])
                streams[chunk.part] = RowStream(self._rows_in(chunk.part, ranges, request))
            yield from streams[chunk.part].take(chunk.stop - chunk.start)
            if chunk.stop == sizes[chunk.part]:
                streams.pop(chunk.part).finish()

        for number, window in enumerate(windows_of(order, sizes, self._window_rows)):
            size = sum(chunk.stop - chunk.start for chunk in window)
            if start < size:
                rows = concat_batches([one for chunk in window for one in rows_of(chunk)])
                turns = order.own_random(2, number).permutation(size)[start:]
                yield from filter(len, map(rows.take, np.array_split(turns, _TAKEN_AT_ONCE)))
                del rows
            start = max(0, start - size)

    @lazy
    def _window_rows(self) -> int:
        """The number of rows in a shuffle window.

        The shuffled order depends on this number. So a row's size is estimated from its values, and
        not from Arrow's buffers, whose sizes may differ between versions.
        """
        part = bisect.bisect_right(self._ends, 0) - 1
        start = range(min(_MEASURED_ROWS, self._parts[part].rows))
        first = [row for rows in self._rows_in(part, [start], self._whole_request) for row in rows]
        row_bytes = max(estimate_size(first) / len(first), self.files.nbytes / self.count, 1)
        return max(1, int(SHUFFLE_BYTES / row_bytes))

    def _rows_in(self, part: int, ranges: Sequence[range], request: Request) -> Iterator[RowBatch]:
        fragment = self._parts[part].fragment
        return self._as_rows(_within(self._stored(fragment, request), ranges), fragment, request)

    @lazy
    def _whole_request(self) -> Request:
        return self._request(None)

    @lazy
    def _end_array(self) -> Indices:
        return np.array(self._ends, np.int64)

    @lazy
    def _parts(self) -> list[_Part]:
        """The smallest fragments that can be read alone, each with its number of rows.

        If no metadata states that number, the fragment is read to count them.
        """

        def parts_of(whole: Fragment) -> list[_Part]:
            file = whole.file
            is_indexed = file.states_types or (file.holds_records and file.input.shard)
            is_indexed = is_indexed and not is_array_record(file.input)
            spans = file.cut(1 if is_indexed else _PART_BYTES)
            return [self._counted(Fragment(file, span)) for span in spans]

        by_file = for_each_file(parts_of, self.files.fragments(), lambda one: one.entry)
        return list(itertools.chain.from_iterable(by_file))

    @lazy
    def _ends(self) -> list[int]:
        return list(itertools.accumulate((part.rows for part in self._parts), initial=0))

    def _counted(self, fragment: Fragment) -> _Part:
        rows = fragment.file.rows_in(fragment.span)
        if rows is None:
            schema = None if fragment.file.holds_records else self.schema
            rows = sum(map(len, self._stored(fragment, Request(schema, self.files.options))))
        return _Part(fragment, rows)

    def _request(self, columns: tuple[str, ...] | None) -> Request:
        options = self.files.options
        options = dataclasses.replace(options, columns=columns or options.columns)
        return Request(select(self.schema, columns), options)

    def _cached(self, index: int, request: Request) -> Iterable[Block]:
        """A part's blocks. The last part is kept, for a caller that goes through the rows in order."""
        last, blocks = self._last
        if last != index:
            blocks = []
            stored = self._stored(self._parts[index].fragment, request)
            for block in stored:
                blocks.append(block)
                if sum(one.nbytes for one in blocks) > _MOST_CACHED_BYTES:
                    return itertools.chain(blocks, stored)
            self._last = index, blocks
        return blocks

    def _stored(self, fragment: Fragment, request: Request) -> Iterator[Block]:
        """A fragment's blocks. Records stay serialized, so that only the wanted ones are decoded."""
        if fragment.file.holds_records:
            request = dataclasses.replace(request, schema=None)
        request = self._reporting_once(request, (fragment.file.input.url, fragment.span))
        items = read_fragments([self._checked_fragment(fragment)], request)
        return (item for item in items if isinstance(item, Block))

    def _reporting_once(self, request: Request, part: tuple[str, Span] | None) -> Request:
        """Makes every read of a part quiet except the first, so that each warning comes once."""
        is_quiet = part in self._reported or None in self._reported
        self._reported.add(part)
        return dataclasses.replace(request, is_quiet=is_quiet)

    def _as_rows(
        self, blocks: Iterable[Any], fragment: Fragment, request: Request
    ) -> Iterator[RowBatch]:
        if not fragment.file.holds_records:
            return iter(blocks)
        folder = fragment.file.input.folder if request.options.partitioning else ""
        items = decoded(blocks, request, features_of(fragment))
        return (with_partition(rows, folder) for rows in items if isinstance(rows, RowBatch))

    def _checked_fragment(self, fragment: Fragment) -> Fragment:
        file = fragment.file
        if not file.holds_records and file.input.url not in self._checked:
            check_table_shard(file.input)
            self._checked.add(file.input.url)
        return fragment


def _within(blocks: Iterable[Block], ranges: Sequence[range]) -> Iterator[Block]:
    """The rows in some ranges, which are in order.

    It reads on until a row lies beyond the last, so that damage at a fragment's end still shows.
    """
    offset = 0
    for block in blocks:
        for rows in ranges:
            start = max(rows.start - offset, 0)
            stop = min(rows.stop - offset, len(block))
            if start < stop:
                yield block.slice(start, stop)
        offset += len(block)
        if offset > ranges[-1].stop:
            return


def _chosen(blocks: Iterable[Block], rows: Indices) -> Iterator[Block]:
    """The rows with these numbers, which are in order and may repeat."""
    offset = 0
    for block in blocks:
        inside = rows[(offset <= rows) & (rows < offset + len(block))] - offset
        if isinstance(block, RecordBlock):
            # Unlike `take`, a slice still knows where its record came from.
            yield from (block.slice(row, row + 1) for row in inside.tolist())
        elif len(inside):
            yield block.take(inside)
        offset += len(block)
        if offset > rows[-1] + 1:
            return
