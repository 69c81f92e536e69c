"""Parquet files. A span counts row groups.

Spark's INT96 timestamps need extra work. They have nanosecond precision and any year, but Arrow's
nanoseconds cover only the years 1678 to 2261. A time outside that range is called "far" here. A
survey looks for far times, and a column that has one is typed in microseconds. The reader reads
such columns in both units, and keeps the reading that is exact.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_tfio._blocks import BLOCK_BYTES, BLOCK_ROWS, block_bytes_for
from beam_tfio._errors import BeamTfioError, DataError
from beam_tfio._extras import import_extra
from beam_tfio.columns._arrays import is_list
from beam_tfio.datasets._data_file import Chunk, ChunkedFile, Fragment, Request
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._partitions import partition_of
from beam_tfio.datasets.formats._parquet_statistics import needed_groups
from beam_tfio.records._spans import Span
from beam_tfio.storage._reading import RetryingFile
from beam_tfio.tables._guess import NOTHING, CellKind, ValueSummary

_FIRST_BATCH_BYTES = 64 << 20
_MOST_MICROSECONDS = (1 << 63) // 1000
_PANDAS_TYPES = "pandas.core.arrays.arrow.extension_types"
_open = functools.partial(
    pq.ParquetFile, buffer_size=8 << 20, pre_buffer=False, page_checksum_verification=True
)


class ParquetFile(ChunkedFile):
    @property
    def unsettled(self) -> Sequence[str]:
        """Spark's INT96 columns. They have nanoseconds and any year, and no Arrow type has both."""
        # Reading `self.schema` is what sets `_int96`.
        return self._int96 if len(self.schema) else ()

    @classmethod
    def survey(cls, fragments: Iterable[Fragment], options: InputOptions) -> Iterator[ValueSummary]:
        for file, span, most_rows in fragments:
            assert isinstance(file, ParquetFile)
            if not np.isinf(most_rows):
                # One row group is enough for a sample.
                span = span._replace(stop=span.start + 1)
            far = dict.fromkeys(file.with_far_times(span), frozenset([CellKind.FAR_TIME]))
            yield dict.fromkeys(file.schema.names, NOTHING) | far

    def with_far_times(self, span: Span) -> set[str]:
        if not self.unsettled:
            return set()
        with self._opened("us") as file:
            batches = file.iter_batches(row_groups=groups_in(file, span), columns=self.unsettled)
            return {
                name for batch in batches for name in self.unsettled if _has_far_times(batch[name])
            }

    def _read_schema(self) -> pa.Schema:
        with self._opened() as file:
            self._int96 = _int96_columns(file)
            return pa.schema([*file.schema_arrow, *((name, pa.int64()) for name in _indexes(file))])

    def _read_chunks(self) -> list[Chunk]:
        with self._opened() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return [
                Chunk(i, group.num_rows, group.total_byte_size) for i, group in enumerate(groups)
            ]

    def _batches(self, span: Span, request: Request) -> Iterator[pa.RecordBatch | int]:
        assert request.schema is not None
        asked = set(request.schema.names)
        row = span.anchor.record
        with self._opened() as file:
            names = [name for name in file.schema_arrow.names if name in asked]
            times = [name for name in _int96_columns(file) if name in asked]
            indexes = {name: values for name, values in _indexes(file).items() if name in asked}
            groups = groups_in(file, span)
            sizes = BatchSizes(len(names))
            keys = list(partition_of(self.input.folder))
            needed = needed_groups(file, groups, request, {name: name for name in names}, keys)
            for index, is_needed in zip(groups, needed, strict=True):
                first = row
                if not is_needed:
                    skipped = file.metadata.row_group(index).num_rows
                    row += skipped
                    yield skipped
                    continue
                coarse = self._in_microseconds(index, times)
                for batch in sizes.batches(file, index, names):
                    count = batch.num_rows
                    for name, whole in coarse.items():
                        exact = self._exact_times(name, batch[name], whole[row - first :][:count])
                        batch = batch.set_column(names.index(name), name, exact)
                    for name, values in indexes.items():
                        numbers = pa.array(values[row : row + count], pa.int64())
                        batch = batch.append_column(name, numbers)
                    row += count
                    yield batch

    def _in_microseconds(self, group: int, names: list[str]) -> dict[str, pa.Array]:
        if not names:
            return {}
        with self._opened("us") as file:
            table = file.read_row_group(group, names, use_threads=False)
        return {name: table[name].combine_chunks() for name in names}

    def _exact_times(self, name: str, fine: pa.Array, coarse: pa.Array) -> pa.Array:
        """Of two readings of INT96 times, the one that is exact.

        In nanoseconds a far time wraps around, and in microseconds a near one may lose digits.
        """
        if not _has_far_times(coarse):
            return fine
        readings = zip(_counts(fine), _counts(coarse), strict=True)
        if any((ns - 1000 * us).any() for ns, us in readings):
            raise DataError(
                f"{self.input.url}: column {name!r} has nanoseconds, and also years outside 1678 to "
                "2261. No type holds both. Leave it out with columns (--exclude)."
            )
        return coarse

    @contextlib.contextmanager
    def _opened(self, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
        with RetryingFile(self.input.entry) as stream:
            try:
                file = _open(stream, coerce_int96_timestamp_unit=int96_unit)
                if b'"period[' in (file.metadata.metadata or {}).get(b"pandas", b""):
                    # Until pandas has registered its type, a period looks like an integer.
                    import_extra(_PANDAS_TYPES, extra="pandas", purpose="A period")
                    file = _open(stream, coerce_int96_timestamp_unit=int96_unit)
                yield file
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                is_ours = isinstance(error, BeamTfioError)
                failure = error if is_ours else self._damaged(error, "Parquet")
                raise stream.failure or failure from None


class BatchSizes:
    """Chooses how many rows to read at a time.

    The footer's sizes can be far too low, because Parquet stores a repeated value only once. So the
    first batch is kept small, and each later one is sized from the memory that the one before took.
    """

    def __init__(self, columns: int) -> None:
        self._wanted = max(4 * BLOCK_BYTES, block_bytes_for(columns))
        self._stored_row_bytes = self._row_bytes = 0

    def batches(
        self, file: pq.ParquetFile, index: int, names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Reads some columns of one row group."""
        group = file.metadata.row_group(index)
        remaining = group.num_rows
        batches = file.iter_batches(self._first(group), [index], names, use_threads=False)
        for batch in batches:
            file.reader.set_batch_size(self._after(batch))
            remaining -= batch.num_rows
            if not remaining:
                batches.close()  # Frees its pages, each of which can hold a large value.
            yield batch.select(names)

    def _first(self, group: pq.RowGroupMetaData) -> int:
        """The number of rows for a row group's first batch."""
        self._stored_row_bytes = group.total_byte_size // max(group.num_rows, 1)
        # Until a batch has been measured, assume the worst: one row as large as the stored group.
        trial = _rows_within(_FIRST_BATCH_BYTES, group.total_byte_size)
        return self._rows() if self._row_bytes else min(self._rows(), trial)

    def _after(self, batch: pa.RecordBatch) -> int:
        """Measures a batch, and returns the number of rows for the next one."""
        self._row_bytes = batch.get_total_buffer_size() // max(batch.num_rows, 1) + 1
        return self._rows()

    def _rows(self) -> int:
        return _rows_within(self._wanted, max(self._stored_row_bytes, self._row_bytes))


def _rows_within(nbytes: int, row_bytes: int) -> int:
    return min(BLOCK_ROWS, max(1, nbytes // max(row_bytes, 1)))


def groups_in(file: pq.ParquetFile, span: Span) -> list[int]:
    return list(range(span.start, min(span.stop, file.num_row_groups)))


def _indexes(file: pq.ParquetFile) -> dict[str, range]:
    """The named pandas RangeIndexes. pandas stores these in the footer, and not as columns."""
    schema = file.schema_arrow
    found = {}
    with contextlib.suppress(ValueError, TypeError, LookupError):
        for index in (schema.pandas_metadata or {})["index_columns"]:
            name = index["name"] if isinstance(index, dict) else None
            if isinstance(name, str) and name not in schema.names:
                found[name] = range(index["start"], index["stop"], index["step"])
    return {name: values for name, values in found.items() if len(values) == file.metadata.num_rows}


def _int96_columns(file: pq.ParquetFile) -> list[str]:
    paths = [column.path + "." for column in file.schema if column.physical_type == "INT96"]
    names = file.schema_arrow.names
    return [name for name in names if any(path.startswith(name + ".") for path in paths)]


def _counts(array: pa.Array) -> Iterator[np.ndarray]:
    """Yields the raw integers of each timestamp array nested in `array`, without nulls."""
    if is_list(array.type):
        yield from _counts(array.flatten())
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _counts(child)
    elif pa.types.is_timestamp(array.type):
        yield array.view(pa.int64()).drop_null().to_numpy()


def _has_far_times(microseconds: pa.Array) -> bool:
    return any((np.abs(counts) >= _MOST_MICROSECONDS).any() for counts in _counts(microseconds))
