"""Reading single records from all over a set, and none of their neighbours.

That takes an uncompressed TFRecord file whose records' offsets are known, or an ArrayRecord file.
The offsets come from the shard's index. A part with no index is read once to find them.
"""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio._errors import CorruptRecordError, DataError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import concat_batches
from beam_tfio.datasets._data_file import DataFile, Fragment, Request
from beam_tfio.datasets._partitions import partition_of, with_partition
from beam_tfio.datasets.formats._records import decode_block, features_of
from beam_tfio.records._array_record import is_array_record, records_at
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._framing import frame, sound_records
from beam_tfio.records._reader import read_blocks
from beam_tfio.records._record_index import read_index
from beam_tfio.records._stream import peek_codec
from beam_tfio.storage._codecs import PLAIN
from beam_tfio.storage._prefetch import for_each_file, read_ranges

_MOST_OFFSETS_HELD = 128 << 20


class _Wanted(NamedTuple):
    """What one call takes from one file."""

    places: list[int]
    """Each record's index in the list of records that the caller asked for."""
    fragments: list[Fragment]


class RecordPicker:
    """Safe to use from several threads. A copy in another process finds its offsets again."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._offsets: dict[object, Indices | None] = {}
        self._offsets_held = 0
        self._is_plain: dict[DataFile, bool] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._options,)

    def rows(
        self, fragments: Sequence[Fragment], rows: Indices, request: Request
    ) -> RowBatch | None:
        """Reads record number `rows[i]` of `fragments[i]`, for each i.

        Returns None if a file has no random access, or a record is damaged. The caller then falls
        back to the sequential reader, whose errors say where the damage is.
        """
        by_file: dict[DataFile, _Wanted] = defaultdict(lambda: _Wanted([], []))
        for place, fragment in enumerate(fragments):
            wanted = by_file[fragment.file]
            wanted.places.append(place)
            wanted.fragments.append(fragment)
        if not all(map(self._can_pick_from, by_file)):
            return None
        try:
            return self._picked(list(by_file.values()), rows, request)
        except (CorruptRecordError, DataError):
            return None

    def _picked(self, files: list[_Wanted], rows: Indices, request: Request) -> RowBatch:
        numbers = rows.tolist()

        def framed_records(wanted: _Wanted) -> list[bytes]:
            return self._read(wanted.fragments, [numbers[place] for place in wanted.places])

        found = for_each_file(framed_records, files, lambda wanted: wanted.fragments[0].entry)
        # Decoding has a fixed cost for each column, so all records that are stored alike share a call.
        alike: dict[tuple[Any, ...], dict[int, bytes]] = defaultdict(dict)
        for wanted, records in zip(files, found, strict=True):
            first = wanted.fragments[0]
            folder = first.file.input.folder
            has_keys = request.options.partitioning and partition_of(folder)
            kind = first.file.input.schema, features_of(first), folder if has_keys else ""
            alike[kind].update(zip(wanted.places, records, strict=True))
        batches = []
        places = []
        for (schema, features, folder), by_place in alike.items():
            in_order = sorted(by_place)
            block = self._checked([by_place[place] for place in in_order], schema)
            batches.append(with_partition(decode_block(block, request, features), folder))
            places += in_order
        return batches[0] if len(batches) == 1 else concat_batches(batches).take(np.argsort(places))

    def _read(self, fragments: list[Fragment], rows: list[int]) -> list[bytes]:
        """Reads records from one file, each with its TFRecord framing."""
        file = fragments[0].file.input
        numbers = [one.span.anchor.record + row for one, row in zip(fragments, rows, strict=True)]
        if is_array_record(file):
            block = frame(records_at(file, numbers))
            bounds = block.bounds.tolist()
            return list(map(block.data.__getitem__, map(slice, bounds, bounds[1:])))
        offsets = self._remembered(fragments[0].file, lambda: read_index(file))
        if offsets is not None:
            starts = list(map(offsets.item, numbers))
            return read_ranges(file.entry, starts, [offsets.item(one + 1) for one in numbers])
        ends = [
            self._offsets_in(one)[row : row + 2].tolist()
            for one, row in zip(fragments, rows, strict=True)
        ]
        return read_ranges(file.entry, *zip(*ends, strict=True))

    def _checked(self, records: list[bytes], schema: bytes | None) -> RecordBlock:
        data = b"".join(records)
        bounds = sound_records(data, 0, self._options.max_record_bytes)
        if np.diff(bounds).tolist() != list(map(len, records)):
            raise CorruptRecordError("A record is damaged.")
        return RecordBlock(data, bounds, None, schema)

    def _can_pick_from(self, file: DataFile) -> bool:
        if file not in self._is_plain:
            stored = file.input
            is_seekable = not stored.entry.transcoded and not stored.entry.location.is_http
            self._is_plain[file] = is_array_record(stored) or (
                is_seekable and peek_codec(stored) == PLAIN
            )
        return self._is_plain[file]

    def _offsets_in(self, fragment: Fragment) -> Indices:
        def scan() -> Indices:
            blocks = read_blocks(fragment.file.input, self._options, None, fragment.span)
            lengths = np.concatenate([np.diff(block.bounds) for block in blocks])
            return bounds_of(lengths) + fragment.span.anchor.stored

        offsets = self._remembered((fragment.file, fragment.span), scan)
        assert offsets is not None
        return offsets

    def _remembered(self, key: object, find: Callable[[], Indices | None]) -> Indices | None:
        """Returns the cached offsets for `key`, or calls `find`. A full cache is emptied."""
        with contextlib.suppress(KeyError):
            return self._offsets[key]
        offsets = find()
        with self._lock:
            if self._offsets_held > _MOST_OFFSETS_HELD:
                self._offsets.clear()
                self._offsets_held = 0
            self._offsets[key] = offsets
            self._offsets_held += 0 if offsets is None else len(offsets)
        return offsets
