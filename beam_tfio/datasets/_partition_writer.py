"""Writes rows or records into `key=value` folders, with one open file and bounded memory.

Rows arrive with their folders mixed, so the writer first holds them in memory. At `HELD_BYTES` it
groups them by folder, and spills the groups to one temporary file. `end_run` then writes the
folders one after another, each from its spilled pieces and the rows still in memory. It runs at the
close, and also earlier if the temporary file grows too large.
"""

import dataclasses
import itertools
import pickle
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block, Indices
from beam_tfio._errors import DataError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch, in_usual_sizes, values_of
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


class PartitionedBlock(Block):
    """Encoded rows, each with the folder that it goes to."""

    def __init__(
        self, encoded: Block, folders: list[str], codes: Indices, key_schema: pa.Schema
    ) -> None:
        self.encoded = encoded
        self.folders = folders
        self.codes = codes
        """Each row's index in `folders`."""
        self.key_schema = key_schema

    def __len__(self) -> int:
        return len(self.encoded)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.encoded)

    def slice(self, start: int, stop: int) -> Self:
        rows = self.encoded.slice(start, stop)
        return type(self)(rows, self.folders, self.codes[start:stop], self.key_schema)

    @property
    def nbytes(self) -> int:
        return self.encoded.nbytes


def partitioned(block: Block, file_format: ShardFormat, by: Sequence[str]) -> PartitionedBlock:
    """Encodes the rows, and finds their folders.

    As in Hive, a table's files omit the key columns. Records keep their keys, because TensorFlow
    does not read values from the names of folders.
    """
    values: Block
    if isinstance(file_format, RecordFormat):
        values = as_records(block)
        keys = _keys_in(values, by)
    else:
        rows = as_batch(block, keep_exact=True)
        values = rows.with_columns({n: c for n, c in rows.columns.items() if n not in by})
        keys = _keys_among(rows, by)
    folders, codes = _folders_of(keys)
    return PartitionedBlock(
        _without_sources(file_format.encode(values)), folders, codes, keys.schema
    )


def folders_of_rows(block: Block, by: Sequence[str]) -> tuple[list[str], Indices]:
    """The folders that some rows or records will go to, and each one's index among them."""
    values = values_of(block)
    if isinstance(values, RecordBlock):
        return _folders_of(_keys_in(values, by))
    return _folders_of(_keys_among(as_batch(block, keep_exact=True), by))


class PartitionWriter(BackgroundWriter):
    """Takes PartitionedBlocks. Their rows wait on local disk until each folder's turn."""

    def __init__(self, names: ShardNames, file_format: ShardFormat, limits: ShardLimits) -> None:
        super().__init__(names, file_format, limits)
        self._key_schema = pa.schema([])
        self._numbers: dict[str, int] = {}
        self._folders: list[str] = []
        """Each folder, by its number."""
        self._held: list[tuple[Block, Indices]] = []
        self._held_bytes = 0
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115
        self._spilled: dict[int, list[int]] = defaultdict(list)
        """For each folder's number, the offsets of its pieces in the temporary file."""
        self._shard_folders: list[str] = []

    def write(self, block: Block) -> None:
        assert isinstance(block, PartitionedBlock)
        self._key_schema = widest(self._key_schema, block.key_schema)
        for folder in block.folders:
            if folder not in self._numbers:
                self._numbers[folder] = len(self._folders)
                self._folders.append(folder)
        numbers = np.array([self._numbers[folder] for folder in block.folders], np.int64)
        self._held.append((block.encoded, numbers[block.codes]))
        self._held_bytes += block.nbytes
        if self._held_bytes >= HELD_BYTES:
            for number, piece in self._take_held():
                self._spilled[number].append(self._spill.tell())
                pickle.dump(piece, self._spill, pickle.HIGHEST_PROTOCOL)
            # Other workers share the disk. If each stops at half of what is free, they leave room.
            room = shutil.disk_usage(tempfile.gettempdir()).free // 2
            if self._spill.tell() >= min(_MOST_SPILLED_BYTES, room):
                self.end_run()

    def end_run(self) -> None:
        last = defaultdict(list)
        for number, piece in self._take_held():
            last[number].append(piece)
        for number in sorted({*last, *self._spilled}, key=self._folders.__getitem__):
            spilled = map(self._load, self._spilled.pop(number, ()))
            for piece in itertools.chain(spilled, last.pop(number, ())):
                for part in in_usual_sizes(piece):
                    super().write(part)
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

    def _take_held(self) -> Iterator[tuple[int, Block]]:
        """Empties the rows held in memory, and yields them as (folder number, rows) pieces."""
        held = self._held
        self._held = []
        self._held_bytes = 0
        for _, alike in itertools.groupby(held, lambda pair: layout_of(pair[0])):
            blocks, all_numbers = zip(*alike, strict=True)
            block = concat(blocks)
            numbers = np.concatenate(all_numbers)
            order = np.argsort(numbers, kind="stable")
            for indices in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                yield int(numbers[indices[0]]), block.take(indices)

    def _load(self, position: int) -> Block:
        self._spill.seek(position)
        piece: Block = pickle.load(self._spill)
        return piece


def _keys_among(rows: RowBatch, by: Sequence[str]) -> RowBatch:
    columns = {name: rows.columns.get(name, pa.nulls(len(rows))) for name in by}
    return rows.with_columns(columns).typed()


def _keys_in(records: RecordBlock, by: Sequence[str]) -> RowBatch:
    if records.schema:
        return records_to_rows(records, select(unpack_schema(records.schema), by), by)
    features = key_features(records, by)
    keys = {name: features.get(name, pa.nulls(len(records))) for name in by}
    return RowBatch.of(keys, len(records)).typed()


def _folders_of(keys: RowBatch) -> tuple[list[str], Indices]:
    """The different folders, and each row's index among them."""
    groups = np.zeros(len(keys), np.int64)
    texts = [_as_text(name, column) for name, column in keys.columns.items()]
    for column in texts:
        codes = column.dictionary_encode("encode").indices.to_numpy()
        # Combine the groups so far with this key's codes, and number the combinations from 0.
        combined = groups * len(keys) + codes
        _, firsts, groups = np.unique(combined, return_index=True, return_inverse=True)
    found = zip(*(column.take(firsts).to_pylist() for column in texts), strict=True)
    names = tuple(keys.columns)
    return [folder_of(names, values) for values in found], groups


def _without_sources(block: Block) -> Block:
    return RowBatch(block.data) if isinstance(block, RowBatch) else block


def _as_text(name: str, column: pa.Array) -> pa.Array:
    # A duration in a folder's name is read back as seconds, but Arrow's cast uses the column's
    # unit.
    if pa.types.is_duration(column.type):
        column = json_cells(column, name)
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        raise DataError(
            f"Column {name!r} is {spell_type(column.type)}, and these values cannot name a folder. Partition "
            "by a column of text, numbers or dates."
        ) from None
