"""Avro container files, as BigQuery exports them. A span counts stored bytes."""

import contextlib
import io
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

import fastavro
import pyarrow as pa

from beam_tfio._blocks import BLOCK_BYTES, ElementBuffer
from beam_tfio._errors import BeamTfioError, DataError
from beam_tfio.datasets._data_file import END, Chunk, ChunkedFile, Request
from beam_tfio.records._spans import Span
from beam_tfio.storage._reading import ChunkStream, RetryingFile, read_chunks

_SYNC_BYTES = 16
_PLAIN = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    **dict.fromkeys(["bytes", "fixed"], pa.binary()),
    **dict.fromkeys(["string", "enum"], pa.string()),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TIMES = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    **{f"timestamp-{name}": pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{f"local-timestamp-{name}": pa.timestamp(unit) for name, unit in _UNITS.items()},
}


class _NoArrowType(Exception):
    pass


class AvroFile(ChunkedFile):
    def _read_schema(self) -> pa.Schema:
        with self._opened() as (_, header):
            written = json.loads(header["meta"]["avro.schema"])
            if written["type"] != "record":
                raise DataError(f"{self.input.url} holds single values, and not records.")
            named: dict[str, pa.DataType] = {}
            fields = []
            for field in written["fields"]:
                try:
                    fields.append((field["name"], _arrow_type(field["type"], named)))
                except _NoArrowType:
                    raise DataError(
                        f"{self.input.url}: column {field['name']!r} is a union of several types, "
                        "or holds itself, which a table cannot. Export it as text."
                    ) from None
            return pa.schema(fields)

    def _read_chunks(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        with self._opened() as (stream, _):
            while (start := stream.tell()) < (self.input.entry.size or 0):
                rows = _read_long(stream)
                size = _read_long(stream)
                nbytes = stream.seek(max(0, size) + _SYNC_BYTES, io.SEEK_CUR) - start
                if chunks and chunks[-1].nbytes < BLOCK_BYTES:
                    last = chunks.pop()
                    start = last.start
                    rows = last.rows + rows
                    nbytes = last.nbytes + nbytes
                chunks.append(Chunk(start, rows, nbytes))
        return chunks

    def _batches(self, span: Span, request: Request) -> Iterator[pa.RecordBatch]:
        asked = set(getattr(request.schema, "names", ()))
        row_type = pa.struct(field for field in self.schema if field.name in asked)
        rows = ElementBuffer(max_bytes=4 * BLOCK_BYTES)
        with self._opened() as (stream, header):
            # Without logical types, times come as the counts that Arrow holds too.
            plain = json.loads(header["meta"]["avro.schema"], object_hook=_without_logical_type)
            header["meta"]["avro.schema"] = json.dumps(plain).encode()
            fastavro.schemaless_writer(start := io.BytesIO(), fastavro.read.HEADER_SCHEMA, header)
            stop = None if span.stop == END else span.stop
            blocks = read_chunks(self.input.entry, span.start or stream.tell(), stop)
            container = ChunkStream(itertools.chain([start.getvalue()], blocks))
            for row in fastavro.reader(io.BufferedReader(container)):
                if rows.add(row):
                    yield pa.RecordBatch.from_struct_array(pa.array(rows.take(), row_type))
            yield pa.RecordBatch.from_struct_array(pa.array(rows.take(), row_type))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        """The file, positioned after its header, and the header."""
        with RetryingFile(self.input.entry) as stream:
            try:
                if stream.read(4) != fastavro.read.MAGIC:
                    raise ValueError("it starts with other bytes")
                stream.seek(0)
                yield stream, fastavro.schemaless_reader(stream, fastavro.read.HEADER_SCHEMA)  # type: ignore[arg-type]
            except BeamTfioError:
                raise
            except Exception as error:  # fastavro and its codecs raise errors of many classes.
                raise self._damaged(repr(error), "Avro") from None


def _arrow_type(written: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    """The Arrow type for an Avro type. `named` gathers the types that later ones may refer to."""
    if isinstance(written, dict):
        found = named[written.get("name", "").rpartition(".")[2]] = _composed(written, named)
        return found
    if isinstance(written, list):
        types = {_arrow_type(one, named) for one in written} - {pa.null()}
        types -= {pa.int32()} if pa.int64() in types else set()
        if len(types) <= 1:
            return types.pop() if types else pa.null()
    elif (found := _PLAIN.get(written, named.get(written.rpartition(".")[2]))) is not None:
        return found
    raise _NoArrowType


def _composed(written: dict[str, Any], named: dict[str, pa.DataType]) -> pa.DataType:
    kind = written["type"]
    logical = written.get("logicalType")
    if logical == "decimal":
        precision = min(written["precision"], 76)  # BigQuery's BIGNUMERIC states 77.
        decimal = pa.decimal128 if precision <= 38 else pa.decimal256
        return decimal(precision, written.get("scale", 0))
    if kind == "record":
        return pa.struct((f["name"], _arrow_type(f["type"], named)) for f in written["fields"])
    if kind == "array":
        return pa.list_(_arrow_type(written["items"], named))
    if kind == "map":
        return pa.map_(pa.string(), _arrow_type(written["values"], named))
    return _TIMES[logical] if logical in _TIMES else _arrow_type(kind, named)


def _read_long(stream: IO[bytes]) -> Any:
    return fastavro.schemaless_reader(stream, "long")


def _without_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key != "logicalType" or value == "decimal"}
