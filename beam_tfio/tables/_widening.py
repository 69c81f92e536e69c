"""Shards of formats that state their columns first: CSV and Parquet.

Without a schema the columns are known only from the rows so far. When later rows need more columns
or a wider type, the shard is rewritten; at the end all shards are brought to one schema.
"""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Iterator

import pyarrow as pa

from beam_tfio._threads import map_concurrently
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns._schema import widest
from beam_tfio.columns.conversion._from_python import steady
from beam_tfio.storage._listing import Entry
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.storage.shards._shard_writer import OpenShard, ShardFormat, closed


class ColumnarFormat(ShardFormat):
    """A format whose encoded blocks are row batches, and whose shards all have the same columns."""

    @abstractmethod
    def layout_for(self, schema: pa.Schema) -> pa.Schema:
        """The encoded columns of such rows."""

    @abstractmethod
    def open_with(self, names: ShardNames, layout: pa.Schema) -> OpenShard: ...

    @abstractmethod
    def read_back(self, file: Entry, shard: Shard, layout: pa.Schema) -> Iterator[RowBatch]:
        """The encoded blocks of a shard that this format wrote."""

    def open(self, names: ShardNames) -> "WideningShard":
        return WideningShard(self, names, pa.schema([]))

    def complete(
        self, shards: list[Shard], count: int, names: ShardNames, schema: pa.Schema | None
    ) -> list[Shard]:
        declared = self.layout_for(pa.schema([]) if schema is None else schema)
        layout = functools.reduce(widest, map(_layout_of, shards)) if shards else declared
        # After a user's step, the workers may not have known a column's declared type, and inferred
        # a wider type or null. Restore the declared type.
        layout = pa.schema(_as_declared(field, type_in(declared, field.name)) for field in layout)

        def agreeing(shard: Shard) -> Shard:
            if _layout_of(shard).equals(layout):
                return shard
            copy = WideningShard(self, names, layout)
            try:
                copy.append_shard(shard)
                return copy.close()
            except BaseException:
                copy.abort()
                raise

        def empty(_: int) -> Shard:
            return closed(WideningShard(self, names, layout))

        missing = range(count - len(shards))
        return map_concurrently(agreeing, shards) + map_concurrently(empty, missing)


class WideningShard:
    def __init__(self, file_format: ColumnarFormat, names: ShardNames, layout: pa.Schema) -> None:
        self._format = file_format
        self._names = names
        self._layout = layout
        self._shard: OpenShard | None = None

    @property
    def size(self) -> int:
        return self._shard.size if self._shard else 0

    def write(self, block: RowBatch) -> None:
        layout = widest(self._layout, block.schema)
        # A field's metadata can change how the format writes it.
        if not layout.equals(self._layout, check_metadata=True):
            written = self.close() if self._shard else None
            self._layout = layout
            self._shard = None
            if written:
                self.append_shard(written)
        self._open().write(block.cast(layout))

    def append_shard(self, shard: Shard) -> None:
        # The original shard is left in place, because a retry may need it. The commit deletes it.
        file = Entry(self._names.temporary_directory.child(shard.name), shard.size)
        if shard.records:
            for block in self._format.read_back(file, shard, _layout_of(shard)):
                self._open().write(block.cast(self._layout))

    def close(self) -> Shard:
        layout = self._layout.serialize().to_pybytes()
        return dataclasses.replace(self._open().close(), layout=layout)

    def abort(self) -> None:
        if self._shard:
            self._shard.abort()

    def _open(self) -> OpenShard:
        self._shard = self._shard or self._format.open_with(self._names, self._layout)
        return self._shard


def _as_declared(field: pa.Field, declared: pa.DataType) -> pa.Field:
    return field.with_type(declared) if field.type in (pa.null(), steady(declared)) else field


def _layout_of(shard: Shard) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(shard.layout))
