"""Rows to Parquet.

A shard buffers batches until they fill a row group. pyarrow encodes the group into memory
(`_Sink`), and a background thread stores it while the next one is encoded. A sample of the first
row group decides which columns get a dictionary, compression and statistics.
"""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beam_tfio._blocks import BLOCK_BYTES, BLOCK_ROWS, Block
from beam_tfio._errors import DataError, OptionError
from beam_tfio._threads import OrderedQueue
from beam_tfio.columns._arrays import is_bytes, is_list, is_text, release_unused_memory
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._fixed_sizes import as_fixed_size_lists
from beam_tfio.storage._codecs import AUTO, PLAIN, Compression
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import RetryingFile
from beam_tfio.storage.shards._shard_file import Shard, ShardFile
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.tables._widening import ColumnarFormat

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_ROW_GROUP_BYTES = 32 << 20
_LARGE_VALUE_BYTES = 16 << 20
_LARGE_VALUES = b"beam_tfio.large_values"
_SAMPLE_VALUES = 4096
_WIDE_SAMPLE_ROWS = 1024
_MOST_DISTINCT = 0.9
# With pyarrow's default of 1,024, the overhead per batch is a third of the time for long lists.
_VALUES_ENCODED_AT_ONCE = 16_384
_PAGE_CODECS = {AUTO: "snappy", PLAIN: "none", "gzip": "gzip", "zstd": "zstd"}

Piece = bytes | memoryview


class ParquetFormat(ColumnarFormat):
    name = "parquet"
    writes_in_bursts = True

    def __init__(self, compression: Compression) -> None:
        if compression.codec not in _PAGE_CODECS:
            raise OptionError(
                f"Parquet cannot be compressed with {compression.codec}. "
                "Use auto (snappy), none, gzip or zstd."
            )
        super().__init__(compression)

    def encode(self, block: Block) -> RowBatch:
        rows = as_batch(block)
        if not rows.columns:
            raise DataError("Parquet cannot hold rows that have no columns. Pass a schema.")
        return _with_large_values_noted(rows.typed())

    def layout_for(self, schema: pa.Schema) -> pa.Schema:
        return schema

    def open_with(self, names: ShardNames, layout: pa.Schema) -> "_ParquetShard":
        file = ShardFile(names.new_temporary(), Compression(PLAIN))
        return _ParquetShard(file, layout, self.compression)

    def read_back(self, file: Entry, shard: Shard, layout: pa.Schema) -> Iterator[RowBatch]:
        with RetryingFile(file) as stream:
            yield from map(RowBatch, pq.ParquetFile(stream).iter_batches(BLOCK_ROWS))


class _Sink(io.RawIOBase):
    """Gathers what pyarrow writes, so that storage errors are not raised from inside it."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._tail = bytearray()
        self._position = 0

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        """pyarrow's writes are many and small, so they are joined."""
        size = memoryview(data).nbytes
        if size >= BLOCK_BYTES and isinstance(data, bytes):
            self._end_tail()
            self._pieces.append(data)
            self._position += size
            return size
        self._tail += data
        self._position += size
        if len(self._tail) >= BLOCK_BYTES // 2:
            self._end_tail()
        return size

    def tell(self) -> int:
        return self._position

    def take(self) -> list[Piece]:
        self._end_tail()
        pieces = self._pieces
        self._pieces = []
        return pieces

    def _end_tail(self) -> None:
        if self._tail:
            self._pieces.append(memoryview(self._tail))
            self._tail = bytearray()


class _ParquetShard:
    """Stores each row group in the background, so a later call raises any storage error."""

    def __init__(self, file: ShardFile, schema: pa.Schema, compression: Compression) -> None:
        self._file = file
        self._with_large_values = {f.name for f in schema if _LARGE_VALUES in (f.metadata or ())}
        self._schema = pa.schema(as_fixed_size_lists(_without_note(field)) for field in schema)
        self._sink = _Sink()
        self._compression = compression
        self._writer: pq.ParquetWriter | None = None
        self._batches: list[pa.RecordBatch] = []
        self._held = 0
        self._storing: OrderedQueue[None] = OrderedQueue(1, "store")

    @property
    def size(self) -> int:
        return self._sink.tell() + self._held

    def write(self, block: RowBatch) -> None:
        self._batches.append(block.data)
        self._file.records += len(block)
        self._held += block.nbytes
        if self._held >= _ROW_GROUP_BYTES:
            self._encode_row_group()
            self._storing.wait()
            self._storing.submit(self._store, self._sink.take())
            if self._with_large_values:
                self._storing.wait()

    def close(self) -> Shard:
        self._encode_row_group()
        (self._writer or self._start(self._schema.empty_table())).close()
        self._storing.wait()
        self._store(self._sink.take())
        return self._file.close()

    def abort(self) -> None:
        self._storing.stop()
        self._file.abort()

    def _encode_row_group(self) -> None:
        if self._batches:
            table = pa.Table.from_batches(self._batches)
            if not table.schema.equals(self._schema, check_metadata=True):
                table = table.cast(self._schema)
            self._writer = self._writer or self._start(table)
            if self._with_large_values:
                release_unused_memory(self._held)
            self._writer.write_table(table)
            self._batches = []
            self._held = 0

    def _start(self, first_rows: pa.Table) -> pq.ParquetWriter:
        sample = first_rows[: _SAMPLE_VALUES if first_rows.num_columns < 100 else _WIDE_SAMPLE_ROWS]
        columns = zip(sample.column_names, sample.columns, strict=True)
        leaves: dict[str, pa.ChunkedArray] = {}
        large: set[str] = set()
        for name, column in columns:
            column_leaves = dict(_leaves(name, column))
            leaves |= column_leaves
            if name in self._with_large_values:
                large |= column_leaves.keys()
        repeating = [p for p, values in leaves.items() if p not in large and _repeats(values)]
        codec: Any = _PAGE_CODECS[self._compression.codec]
        # Snappy saves nothing on floats that do not repeat.
        floats = {p for p, v in leaves.items() if pa.types.is_floating(v.type) and len(v)}
        distinct_floats = floats.difference(repeating)
        if self._compression.codec == AUTO and not any(v.type.num_fields for v in leaves.values()):
            codec = {path: "none" if path in distinct_floats | large else codec for path in leaves}
        # Statistics on the floats inside vectors would not help any reader to skip rows.
        vectors = {path for path in distinct_floats if path.endswith(".list.element")}
        without_statistics = large | vectors
        with_statistics = [path for path in leaves if path not in without_statistics]
        try:
            return pq.ParquetWriter(
                self._sink,
                self._schema,
                compression=codec,
                compression_level=self._compression.level,
                use_dictionary=repeating,
                write_batch_size=_VALUES_ENCODED_AT_ONCE,
                write_page_checksum=True,
                write_statistics=with_statistics if without_statistics else True,
            )
        except pa.ArrowNotImplementedError:
            for field in self._schema:
                _refuse_unless_storable(field)
            raise

    def _store(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._file.write_bytes(piece)


def _refuse_unless_storable(field: pa.Field) -> None:
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
    except pa.ArrowNotImplementedError:
        raise DataError(
            f"Column {field.name!r} is {field.type}, which Parquet cannot hold. Leave it out, or "
            "write JSON Lines."
        ) from None


def _with_large_values_noted(rows: RowBatch) -> RowBatch:
    """Notes the columns that hold a very large value, so that a shard writes them in the plainest way.

    Statistics would make six copies of such a value, and compression one more.
    """
    if rows.nbytes < _LARGE_VALUE_BYTES:
        return rows
    fields = []
    for field, column in zip(rows.schema, rows.columns.values(), strict=True):
        if column.nbytes >= _LARGE_VALUE_BYTES and _longest_value(column) >= _LARGE_VALUE_BYTES:
            field = field.with_metadata((field.metadata or {}) | {_LARGE_VALUES: b"yes"})
        fields.append(field)
    return RowBatch.of(rows.columns, len(rows), rows.sources, pa.schema(fields))


def _longest_value(column: pa.Array) -> int:
    if is_list(column.type):
        return _longest_value(column.flatten())
    if pa.types.is_struct(column.type):
        return max(map(_longest_value, column.flatten()), default=0)
    if is_text(column.type) or is_bytes(column.type):
        return int(pc.max(pc.binary_length(column)).as_py() or 0)
    return 0


def _without_note(field: pa.Field) -> pa.Field:
    notes = {key: note for key, note in (field.metadata or {}).items() if key != _LARGE_VALUES}
    return pa.field(field.name, field.type, metadata=notes or None)


def _leaves(path: str, column: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Yields the Parquet path of each leaf column, with a sample of its non-null values."""
    if is_list(column.type):
        yield from _leaves(f"{path}.list.element", pc.list_flatten(column))
    elif pa.types.is_struct(column.type):
        for name, field in zip(column.type.names, column.flatten(), strict=True):
            yield from _leaves(f"{path}.{name}", field)
    else:
        yield path, column[:_SAMPLE_VALUES].drop_null()


def _repeats(values: pa.ChunkedArray) -> bool:
    """Whether values repeat enough for a dictionary, which is otherwise slow and saves no space."""
    try:
        return len(values.unique()) <= _MOST_DISTINCT * len(values)
    except pa.ArrowNotImplementedError:
        return False
