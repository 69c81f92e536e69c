"""Arrow IPC files and streams, which include Feather. A span counts record batches."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from beam_tfio._blocks import BLOCK_BYTES, BLOCK_ROWS
from beam_tfio._errors import DataError
from beam_tfio.datasets._data_file import Chunk, ChunkedFile, Request
from beam_tfio.records._spans import Span
from beam_tfio.storage._reading import RetryingFile


class ArrowFile(ChunkedFile):
    def _read_schema(self) -> pa.Schema:
        with self._opened() as reader:
            return reader.schema

    def _read_chunks(self) -> list[Chunk]:
        with self._opened([0]) as reader:
            size = self.input.entry.size or 0
            count = getattr(reader, "num_record_batches", None)
            if count is None:  # A stream has no index.
                return [Chunk(0, None, size)]
            return [Chunk(i, reader.get_batch(i).num_rows, size // count) for i in range(count)]

    def _batches(self, span: Span, request: Request) -> Iterator[pa.RecordBatch]:
        asked = set(getattr(request.schema, "names", ()))
        fields = [index for index, name in enumerate(self.schema.names) if name in asked]
        # pyarrow takes an empty list to mean all fields, so read one field just to count the rows.
        with self._opened(fields or [0]) as reader:
            for field in reader.schema if fields else ():
                self._refuse_unless_readable(field)
            count = getattr(reader, "num_record_batches", None)
            indices = range(span.start, min(span.stop, count or 0))
            for batch in reader if count is None else map(reader.get_batch, indices):
                if not fields:
                    batch = batch.select([])
                # A stored batch can have any size, so cut it into slices of about four blocks.
                step = min(BLOCK_ROWS, 1 + 4 * BLOCK_BYTES * len(batch) // max(batch.nbytes, 1))
                yield from (batch.slice(start, step) for start in range(0, len(batch), step))

    def _refuse_unless_readable(self, field: pa.Field) -> None:
        if unreadable := next(filter(_is_unreadable, _types_in(field.type)), None):
            raise DataError(
                f"{self.input.url}: column {field.name!r} holds {unreadable}, which is not read. "
                "Leave it out with columns (--exclude), or store it as plain values."
            )

    @contextlib.contextmanager
    def _opened(
        self, fields: list[int] | None = None
    ) -> Iterator[pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with RetryingFile(self.input.entry) as stream:
            magic = stream.read(6)
            if magic.startswith(b"FEA1"):
                raise DataError(
                    f"{self.input.url} is in version 1 of Feather, which is not Arrow's format. "
                    "Save it again with pyarrow.feather."
                )
            open_reader = pa.ipc.open_file if magic == b"ARROW1" else pa.ipc.open_stream
            stream.seek(0)
            try:
                yield open_reader(stream, options=options)
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                raise stream.failure or self._damaged(error, "Arrow") from None


def _types_in(data_type: pa.DataType) -> Iterator[pa.DataType]:
    yield data_type
    if isinstance(data_type, pa.BaseExtensionType):
        yield from _types_in(data_type.storage_type)
    elif pa.types.is_dictionary(data_type):
        yield from _types_in(data_type.value_type)
    else:
        for index in range(data_type.num_fields):
            yield from _types_in(data_type.field(index).type)


def _is_unreadable(data_type: pa.DataType) -> bool:
    """No output format has these types, and pyarrow cannot even show some of them."""
    types = pa.types
    is_view = types.is_list_view(data_type) or types.is_large_list_view(data_type)
    is_interval = str(data_type) in ("month_interval", "day_time_interval")
    return (
        is_view or is_interval or types.is_union(data_type) or types.is_run_end_encoded(data_type)
    )
