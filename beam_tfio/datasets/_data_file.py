"""The interface that each file format implements.

A `DataFile` stands for one input file, and can `cut` itself into spans. Each format chooses the
unit of a span, such as bytes or row groups. A file together with a span is a `Fragment`, which is
the unit of work. `DataFile.read` takes fragments and a `Request`, and yields blocks and bad rows.

`ChunkedFile` does the cutting, row numbering and casting for Parquet, Avro and Arrow.
"""

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._blocks import Block, Indices
from beam_tfio._errors import DataError
from beam_tfio._threads import lazy
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._schema import canonical_schema
from beam_tfio.datasets._column_types import ColumnTypes, TableTypes
from beam_tfio.datasets._options import InputOptions
from beam_tfio.records._block import Failure, RecordBlock, SourceBlock
from beam_tfio.records._find import InputFile
from beam_tfio.records._reader import Claim
from beam_tfio.records._spans import Boundary, Span
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._prefetch import with_content
from beam_tfio.tables._fitting import BadRow, NumberedRows, rows_that_fit
from beam_tfio.tables._guess import NOTHING

END = 1 << 62
"""The stop of a span that runs to the end of its file."""


class BlankRows(NamedTuple):
    """Says that some rows of empty cells were passed over."""

    rows: int


Item = Block | Failure | BlankRows
"""What a reader gives."""


@dataclass(frozen=True)
class Request:
    """What one read of some fragments asks for."""

    schema: pa.Schema | None
    """None asks for serialized records."""
    options: InputOptions
    is_quiet: bool = True
    """If True, this read logs no warnings about the data, because another read reports them."""
    claim: Claim | None = None
    on_loss: Callable[[int], None] | None = None
    on_records: Callable[[RecordBlock], None] | None = None


class Fragment(NamedTuple):
    """A part of a file. The same file, version and span always give the same rows."""

    file: "DataFile"
    span: Span
    most_rows: float = math.inf
    """A survey that only needs a sample may stop after about this many rows."""

    @property
    def entry(self) -> Entry:
        return self.file.input.entry

    def fetched(self) -> "Fragment":
        return self._replace(file=self.file.fetched())


class DataFile(ABC):
    """One input file. Nothing is read until it is needed."""

    holds_records: ClassVar[bool] = False
    states_types: ClassVar[bool] = False
    column_types: ClassVar[type[ColumnTypes]] = TableTypes

    def __init__(self, file: InputFile, options: InputOptions) -> None:
        self.input = file
        self.options = options

    @classmethod
    def of_all(cls, files: Sequence[InputFile], options: InputOptions) -> list[Self]:
        """Wraps each of an input's files. What holds for all of them is settled here."""
        return [cls(file, options) for file in files]

    @property
    def schema(self) -> pa.Schema | None:
        """The types that the file itself states."""
        return None

    @property
    def names(self) -> Sequence[str] | None:
        """The columns, if they are known without reading every row."""
        return None if self.schema is None else self.schema.names

    @property
    def unsettled(self) -> Sequence[str]:
        """The columns whose stated type a survey may yet change."""
        return ()

    @property
    def takes_claims(self) -> bool:
        """Whether the runner can split off the rest of a span while it is being read."""
        return False

    def whole(self) -> Span:
        return Span(0, END)

    def cut(self, nbytes: int) -> list[Span]:
        """Spans of about so many stored bytes, which cover the file."""
        return [self.whole()]

    def rows_in(self, span: Span) -> int | None:
        """The number of rows in a span, if that is known without reading them."""
        shard = self.input.shard
        return shard.records if shard and span == self.whole() else None

    @classmethod
    @abstractmethod
    def read(cls, fragments: Iterable[Fragment], request: Request) -> Iterator[Item]:
        """Reads the fragments in order. A batch has exactly the request's schema, and its sources."""

    @classmethod
    def survey(cls, fragments: Iterable[Fragment], options: InputOptions) -> Iterator[Any]:
        """What `column_types` needs to know of the values."""
        return (dict.fromkeys(fragment.file.names or (), NOTHING) for fragment in fragments)

    def fetched(self) -> Self:
        """This file with its content, if it is small and remote."""
        return self._with_entry(with_content(self.input.entry))

    def _with_entry(self, entry: Entry) -> Self:
        if entry is self.input.entry:
            return self
        other = copy.copy(self)
        other.input = dataclasses.replace(self.input, entry=entry)
        return other


class Chunk(NamedTuple):
    """A piece of a file that can be read alone, such as a Parquet row group."""

    start: int
    rows: int | None
    nbytes: int


class ChunkedFile(DataFile):
    """A format that states its types, and stores its rows in chunks that can be read alone."""

    states_types = True

    @abstractmethod
    def _read_schema(self) -> pa.Schema: ...

    @abstractmethod
    def _read_chunks(self) -> list[Chunk]: ...

    @abstractmethod
    def _batches(self, span: Span, request: Request) -> Iterator[pa.RecordBatch | int]:
        """Yields the rows of the chunks that start in the span, in their stored types.

        An int stands for that many rows that were pruned. The caller needs it to number later rows.
        """

    @lazy
    def _schema(self) -> pa.Schema:
        schema = self._read_schema()
        if repeated := sorted(
            {name for name in schema.names if len(schema.get_all_field_indices(name)) > 1}
        ):
            raise DataError(
                f"{self.input.url}: the column names {repeated} occur more than once. Rename them."
            )
        return canonical_schema(schema)

    @lazy
    def _chunks(self) -> list[Chunk]:
        return self._read_chunks()

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def cut(self, nbytes: int) -> list[Span]:
        starts = [Boundary(0, 0)]
        rows = 0
        held = 0
        for chunk in self._chunks:
            if held >= nbytes:
                starts = [*starts, Boundary(rows, chunk.start)]
                held = 0
            rows = rows + (chunk.rows or 0)
            held = held + chunk.nbytes
        return spans_from(starts)

    def rows_in(self, span: Span) -> int | None:
        counts = [chunk.rows for chunk in self._chunks if span.start <= chunk.start < span.stop]
        return None if None in counts else sum(filter(None, counts))

    @classmethod
    def read(cls, fragments: Iterable[Fragment], request: Request) -> Iterator[Item]:
        for file, span, _ in fragments:
            assert isinstance(file, ChunkedFile)
            yield from located(file._rows(span, request), file._sources)  # noqa: SLF001

    def _rows(self, span: Span, request: Request) -> Iterator[NumberedRows | BadRow]:
        row = span.anchor.record + 1
        schema = request.schema
        deleted = self._deleted_rows()
        for batch in self._batches(span, request):
            if isinstance(batch, int):
                row += batch
                continue
            count = batch.num_rows
            self._validate(batch)
            rows = RowBatch(batch)
            numbers = np.arange(row, row + count)
            deleted_here = np.flatnonzero(deleted[row - 1 : row - 1 + count])
            if len(deleted_here):
                kept = np.delete(np.arange(count), deleted_here)
                rows = rows.take(kept) if rows.columns else RowBatch.of({}, len(kept))
                numbers = numbers[kept]
            yield from rows_that_fit(rows, numbers, lambda some: some.cast(schema), [])
            row += count

    def _deleted_rows(self) -> NDArray[np.bool_]:
        """True for each row that a table's metadata has deleted. Rows past the end are kept."""
        return np.zeros(0, np.bool_)

    def _validate(self, batch: pa.RecordBatch) -> None:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            try:
                column.validate(full=not pa.types.is_temporal(column.type))
            except pa.ArrowInvalid as error:
                raise self._damaged(f"column {name!r}: {error}") from None

    def _sources(self, numbers: Indices) -> SourceBlock:
        return SourceBlock.in_file(self.input.url, numbers, "row")

    def _damaged(self, cause: object, kind: str = "") -> DataError:
        other = f", or is not {kind}" if kind else ""
        return DataError(
            f"{self.input.url} is damaged{other} ({str(cause).strip().rstrip('.')[:160]}). Copy or "
            "write the file again."
        )


def spans_from(starts: Sequence[Boundary]) -> list[Span]:
    stops = [*(start.stored for start in starts[1:]), END]
    return [Span(start.stored, stop, start) for start, stop in zip(starts, stops, strict=True)]


def located(
    items: Iterable[NumberedRows | BadRow], sources_of: Callable[[Indices], SourceBlock]
) -> Iterator[Item]:
    """Turns numbered rows into a reader's items, each with the file and position it came from."""
    for item in items:
        if isinstance(item, BadRow):
            yield failure_at(sources_of(np.array([item.line])), item.text, item.reason)
            continue
        if item.blank:
            yield BlankRows(len(item.blank))
        if len(item.batch):
            yield RowBatch(item.batch.data, sources_of(item.lines))


def failure_at(place: SourceBlock, instance: object, reason: str) -> Failure:
    (source,) = place
    return Failure(instance, source, f"{place.unit} {source.offset}: {reason}")


def bad_row_error(failure: Failure) -> DataError:
    assert failure.source is not None
    return DataError(
        f"{failure.source.file}, {failure.reason}. Mend the row, or set bad rows aside with "
        "with_exception_handling (--max-errors)."
    )
