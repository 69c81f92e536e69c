"""A dataset's rows by number: one of them, all, or a worker's share in a shuffled order."""

import bisect
import dataclasses
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio._threads import lazy
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._schema import select
from beam_tfio.datasets._data_file import Fragment, Request
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._partitions import with_partition
from beam_tfio.datasets._scanning import check_table_shard, fetched, read_fragments
from beam_tfio.datasets.access._batches import shuffled
from beam_tfio.datasets.formats._records import decoded, features_of
from beam_tfio.records._spans import Span
from beam_tfio.storage._prefetch import for_each_file

_PART_BYTES = 4 << 20
_MOST_CACHED_BYTES = 64 << 20
_PARTS_AT_ONCE = 12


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

    def __getstate__(self) -> dict[str, object]:
        # Found here, the types need not be found again in each loader process.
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

    def at(self, position: int) -> RowBatch:
        index = bisect.bisect_right(self._ends, position) - 1
        fragment = self._parts[index].fragment
        row = position - self._ends[index]
        request = self._request(None)
        blocks = _between(self._cached(index, request), row, row + 1)
        return next(self._as_rows(blocks, fragment, request))

    def all(self, columns: tuple[str, ...] | None) -> Iterator[RowBatch]:
        request = self._reporting_once(self._request(columns), None)
        fragments = map(self._checked_fragment, fetched(self.files.fragments()))
        return (item for item in read_fragments(fragments, request) if isinstance(item, RowBatch))

    def chosen(
        self,
        columns: tuple[str, ...] | None,
        seed: int | list[int] | None,
        shard: tuple[int, int] | None,
    ) -> Iterator[RowBatch]:
        if seed is None and shard is None:
            return self.all(columns)
        request, parts, (index, count) = self._request(columns), self._parts, shard or (0, 1)
        if seed is not None:
            parts = [parts[i] for i in np.random.default_rng(seed).permutation(len(parts))]
        start = self.count * index // count
        stop = self.count * (index + 1) // count
        streams = self._streams(parts, start, stop, request)
        if seed is None:
            return itertools.chain.from_iterable(streams)
        return shuffled(_in_turns(streams), np.random.default_rng([*np.ravel(seed), index, 1]))

    @lazy
    def _parts(self) -> list[_Part]:
        """The smallest fragments that can be read alone. Those that nothing has counted are read."""

        def parts_of(whole: Fragment) -> list[_Part]:
            file = whole.file
            is_indexed = file.states_types or (file.holds_records and file.input.shard)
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

    def _streams(
        self, parts: Sequence[_Part], start: int, stop: int, request: Request
    ) -> Iterator[Iterator[RowBatch]]:
        """The rows from `start` to `stop` of the parts end to end, as a stream for each part."""
        for fragment, rows in parts:
            if max(start, 0) < min(stop, rows):
                blocks = _between(self._stored(fragment, request), start, min(stop, rows))
                yield self._as_rows(blocks, fragment, request)
            start = start - rows
            stop = stop - rows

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
        """Has the first read of a part warn of the titles and blank rows that it passes over."""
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


def _between(blocks: Iterable[Block], start: int, stop: int) -> Iterator[Block]:
    """The rows from `start` to `stop`.

    It reads on until a row lies beyond `stop`, so that damage at a fragment's end still shows.
    """
    for block in blocks:
        if max(start, 0) < min(stop, len(block)):
            yield block.slice(max(start, 0), min(stop, len(block)))
        start = start - len(block)
        stop = stop - len(block)
        if stop < 0:
            return


def _in_turns(streams: Iterator[Iterator[RowBatch]]) -> Iterator[RowBatch]:
    """Takes batches from several streams in turn, so that files which cannot be cut mix too."""
    running = deque(itertools.islice(streams, _PARTS_AT_ONCE))
    while running:
        stream = running.popleft()
        if (batch := next(stream, None)) is None:
            running.extend(itertools.islice(streams, 1))
        else:
            running.append(stream)
            yield batch
