"""Writing rows or records into `key=value` folders, with one open file and bounded memory."""

import dataclasses
import itertools
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block, Indices
from beam_tfio._errors import DataError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch, in_usual_sizes
from beam_tfio.columns._joining import concat, layout_of
from beam_tfio.columns._schema import select, spell_type, widest
from beam_tfio.columns._schema_files import pack_schema, unpack_schema
from beam_tfio.columns.conversion._json_text import json_cells
from beam_tfio.datasets._partitions import folder_of
from beam_tfio.examples._rows import key_features, records_to_rows
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._writer import RecordFormat, as_records
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.storage.shards._shard_writer import BackgroundWriter, ShardFormat, ShardLimits

HELD_BYTES = 64 << 20
_MOST_SPILLED_BYTES = 4 << 30


class PartitionWriter(BackgroundWriter):
    """Takes blocks that are not yet encoded. They wait on local disk until each folder's turn."""

    def __init__(
        self, names: ShardNames, file_format: ShardFormat, limits: ShardLimits, by: Sequence[str]
    ) -> None:
        super().__init__(names, file_format, limits)
        self._by, self._key_schema = by, pa.schema([])
        self._numbers: dict[tuple[str | None, ...], int] = {}
        self._folders: list[str] = []
        """Each folder, by its number."""
        self._held: list[tuple[Block, Indices]] = []
        self._held_bytes = 0
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115
        self._spilled: dict[int, list[int]] = defaultdict(list)
        self._shard_folders: list[str] = []

    def write(self, block: Block) -> None:
        values, keys = self._apart(block)
        self._key_schema = widest(self._key_schema, keys.schema)
        self._held.append((values, self._folder_numbers(keys)))
        self._held_bytes += values.nbytes
        if self._held_bytes >= HELD_BYTES:
            for number, piece in self._take_held():
                self._spilled[number].append(self._spill.tell())
                pickle.dump(piece, self._spill, pickle.HIGHEST_PROTOCOL)
            if self._spill.tell() >= _MOST_SPILLED_BYTES:
                self.end_run()

    def end_run(self) -> None:
        last = defaultdict(list)
        for number, piece in self._take_held():
            last[number].append(piece)
        for number in sorted({*last, *self._spilled}, key=self._folders.__getitem__):
            spilled = map(self._load, self._spilled.pop(number, ()))
            for piece in itertools.chain(spilled, last.pop(number, ())):
                for part in in_usual_sizes(piece):
                    super().write(self._format.encode(part))
            super().end_run()
            new_shards = self.shards_ended - len(self._shard_folders)
            self._shard_folders += [self._folders[number]] * new_shards
        self._spill.truncate(self._spill.seek(0))

    def close(self) -> list[Shard]:
        self.end_run()
        self._spill.close()
        schema = pack_schema(self._key_schema)
        return [
            dataclasses.replace(shard, folder=folder, key_schema=schema)
            for shard, folder in zip(super().close(), self._shard_folders, strict=True)
        ]

    def _apart(self, block: Block) -> tuple[Block, RowBatch]:
        """Splits a block into what its files hold and its partition keys.

        A table's files leave the keys out, as in Hive. Records stay whole, for TensorFlow's sake.
        """
        if self._format.name == RecordFormat.name:
            records = as_records(block)
            return records, self._keys_in(records)
        rows = as_batch(block, as_they_are=True)
        keys = {name: rows.columns[name] for name in select(rows.schema, self._by).names}
        others = {name: column for name, column in rows.columns.items() if name not in keys}
        return rows.with_columns(others), rows.with_columns(keys).typed()

    def _keys_in(self, records: RecordBlock) -> RowBatch:
        if records.schema:
            schema = select(unpack_schema(records.schema), self._by)
            return records_to_rows(records, schema, self._by)
        features = key_features(records, self._by)
        keys = {name: features.get(name, pa.nulls(len(records))) for name in self._by}
        return RowBatch.of(keys, len(records)).typed()

    def _folder_numbers(self, keys: RowBatch) -> Indices:
        groups = np.zeros(len(keys), np.int64)
        texts = [_as_text(name, column) for name, column in keys.columns.items()]
        for column in texts:
            codes = column.dictionary_encode("encode").indices.to_numpy()
            _, firsts, groups = np.unique(groups * len(keys) + codes, True, True)
        found = list(zip(*(column.take(firsts).to_pylist() for column in texts), strict=True))
        for values in found:
            if self._numbers.setdefault(values, len(self._folders)) == len(self._folders):
                self._folders.append(folder_of(dict(zip(self._by, values, strict=True))))
        return np.array([self._numbers[values] for values in found], np.int64)[groups]

    def _take_held(self) -> Iterator[tuple[int, Block]]:
        held, self._held, self._held_bytes = self._held, [], 0
        for _, alike in itertools.groupby(held, lambda pair: layout_of(pair[0])):
            blocks, all_numbers = zip(*alike, strict=True)
            block = concat([_without_sources(one) for one in blocks])
            numbers = np.concatenate(all_numbers)
            order = np.argsort(numbers, kind="stable")
            for indices in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                yield int(numbers[indices[0]]), block.take(indices)

    def _load(self, position: int) -> Block:
        self._spill.seek(position)
        piece: Block = pickle.load(self._spill)
        return piece


def _without_sources(block: Block) -> Block:
    return RowBatch(block.data) if isinstance(block, RowBatch) else block


def _as_text(name: str, column: pa.Array) -> pa.Array:
    if pa.types.is_duration(column.type):  # Text is read as seconds, and Arrow's has any unit.
        column = json_cells(column, name)
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        raise DataError(
            f"Column {name!r} is {spell_type(column.type)}, and these values cannot name a folder. Partition "
            "by a column of text, numbers or dates."
        ) from None
