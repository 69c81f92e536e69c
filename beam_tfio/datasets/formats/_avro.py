"""Avro container files, as BigQuery and Spark write them. A span counts stored bytes."""

import contextlib
import io
import json
from collections.abc import Iterator
from typing import IO, Any

import cramjam
import fastavro
import pyarrow as pa

from beam_tfio._blocks import BLOCK_BYTES, ElementBuffer
from beam_tfio._errors import BeamTfioError, DataError
from beam_tfio.datasets._data_file import END, Chunk, ChunkedFile, Request
from beam_tfio.datasets.formats._avro_types import (
    LONE_COLUMN,
    NoArrowType,
    arrow_schema,
    holds_records,
    without_logical_type,
)
from beam_tfio.records._spans import Span
from beam_tfio.storage._codecs import fast_zlib
from beam_tfio.storage._reading import ChunkStream, RetryingFile, read_chunks

_SYNC_BYTES = 16
_CHECKSUM_BYTES = 4
_CODECS = (b"null", b"deflate", b"snappy", b"bzip2", b"xz", b"zstandard")


class AvroFile(ChunkedFile):
    def _read_schema(self) -> pa.Schema:
        with self._opened() as (_, header):
            try:
                return arrow_schema(json.loads(header["meta"]["avro.schema"]))
            except NoArrowType as error:
                column, fault = error.args
                raise DataError(
                    f"{self.input.url}: column {column!r} {fault}, which a table's column cannot. "
                    "Export it as text."
                ) from None

    def _read_chunks(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        with self._opened() as (stream, _):
            while (start := stream.tell()) < (self.input.entry.size or 0):
                rows = _read_long(stream)
                size = _read_long(stream)
                nbytes = stream.seek(max(0, size) + _SYNC_BYTES, io.SEEK_CUR) - start
                # Avro's blocks are often small, so merge neighbours up to BLOCK_BYTES.
                if chunks and chunks[-1].nbytes < BLOCK_BYTES:
                    last = chunks.pop()
                    start = last.start
                    rows += last.rows
                    nbytes += last.nbytes
                chunks.append(Chunk(start, rows, nbytes))
        return chunks

    def _batches(self, span: Span, request: Request) -> Iterator[pa.RecordBatch]:
        asked = set(getattr(request.schema, "names", ()))
        row_type = pa.struct(field for field in self.schema if field.name in asked)
        rows = ElementBuffer(max_bytes=4 * BLOCK_BYTES)
        with self._opened() as (stream, header):
            written = json.loads(header["meta"]["avro.schema"], object_hook=without_logical_type)
            header["meta"]["avro.schema"] = json.dumps(written).encode()
            stop = None if span.stop == END else span.stop
            blocks = read_chunks(self.input.entry, span.start or stream.tell(), stop)
            container = ChunkStream(_checked_container(header, blocks))
            values: Any = fastavro.reader(io.BufferedReader(container))
            if not holds_records(written):
                values = ({LONE_COLUMN: value} for value in values)
            for row in values:
                if rows.add(row):
                    yield self._batch_of(rows.take(), row_type)
            yield self._batch_of(rows.take(), row_type)

    def _batch_of(self, rows: Any, row_type: pa.DataType) -> pa.RecordBatch:
        try:
            return pa.RecordBatch.from_struct_array(pa.array(rows, row_type))
        except pa.ArrowInvalid as error:
            # For example, a union of long and double has an integer that a float would round.
            raise DataError(
                f"{self.input.url} has a value that its column's type cannot hold "
                f"({str(error).rstrip('.')[:160]}). Export that column as text."
            ) from None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        """The file, positioned after its header, and the header."""
        with RetryingFile(self.input.entry) as stream:
            try:
                if stream.read(4) != fastavro.read.MAGIC:
                    raise ValueError("it starts with other bytes")
                stream.seek(0)
                header: Any = fastavro.schemaless_reader(stream, fastavro.read.HEADER_SCHEMA)  # type: ignore[arg-type]
                if (codec := header["meta"].get("avro.codec", b"null")) not in _CODECS:
                    raise DataError(
                        f"{self.input.url} has the codec {codec.decode()!r}, which is not in the "
                        "Avro specification. Write it with deflate, snappy or zstandard."
                    )
                yield stream, header
            except BeamTfioError:
                raise
            except Exception as error:  # fastavro and its codecs raise errors of many classes.
                raise self._damaged(repr(error), "Avro") from None


def _checked_container(header: Any, stored: Iterator[bytes]) -> Iterator[bytes]:
    """Yields a valid Avro file that consists of the header and the stored blocks.

    fastavro does not verify snappy's checksums. So snappy blocks are decompressed and verified
    here, and passed on as an uncompressed file.
    """
    is_snappy = header["meta"].get("avro.codec") == b"snappy"
    if is_snappy:
        header["meta"]["avro.codec"] = b"null"
    yield _encoded(fastavro.read.HEADER_SCHEMA, header)
    if not is_snappy:
        yield from stored
        return
    blocks = io.BufferedReader(ChunkStream(stored))
    while blocks.peek(1):
        yield _encoded("long", _read_long(blocks))
        block: Any = fastavro.schemaless_reader(blocks, "bytes")
        content = bytes(cramjam.snappy.decompress_raw(block[:-_CHECKSUM_BYTES]))
        if fast_zlib.crc32(content) != int.from_bytes(block[-_CHECKSUM_BYTES:]):
            raise ValueError("a block differs from its checksum")
        yield _encoded("bytes", content)
        yield blocks.read(_SYNC_BYTES)


def _encoded(schema: Any, value: object) -> bytes:
    sink = io.BytesIO()
    fastavro.schemaless_writer(sink, schema, value)
    return sink.getvalue()


def _read_long(stream: IO[bytes]) -> Any:
    return fastavro.schemaless_reader(stream, "long")
