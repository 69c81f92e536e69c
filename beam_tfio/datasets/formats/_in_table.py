"""A Parquet file of a Delta or Iceberg table. `layouts/_snapshots.py` explains the division of work."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._errors import DataError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.datasets._data_file import Chunk, Request
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets.formats._parquet import BatchSizes, ParquetFile, groups_in
from beam_tfio.datasets.formats._parquet_statistics import needed_groups
from beam_tfio.datasets.layouts._snapshots import FileFacts
from beam_tfio.datasets.layouts._table_columns import (
    TableColumn,
    as_in_table,
    field_id_of,
    repeated,
    stored_names,
)
from beam_tfio.records._find import InputFile
from beam_tfio.records._spans import Span


class FileInTable(ParquetFile):
    @classmethod
    def of_all(cls, files: Sequence[InputFile], options: InputOptions) -> list[Any]:
        """An input may have plain Parquet files beside a table."""
        return [(cls if file.facts else ParquetFile)(file, options) for file in files]

    @property
    def _facts(self) -> FileFacts:
        assert isinstance(self.input.facts, FileFacts)
        return self.input.facts

    @property
    def schema(self) -> pa.Schema:
        return self._facts.layout.schema

    @property
    def unsettled(self) -> Sequence[str]:
        return ()

    def rows_in(self, span: Span) -> int | None:
        stored = super().rows_in(span) or 0
        first = span.anchor.record
        return stored - int(self._deleted_rows()[first : first + stored].sum())

    def _deleted_rows(self) -> NDArray[np.bool_]:
        return self._facts.deleted_rows()

    def _read_chunks(self) -> list[Chunk]:
        return super()._read_chunks() if self._facts.exists else []

    def _batches(self, span: Span, request: Request) -> Iterator[pa.RecordBatch | int]:
        assert request.schema is not None
        facts = self._facts
        if not facts.exists:
            return
        asked = set(request.schema.names)
        columns = [column for column in facts.layout.columns if column.name in asked]
        # Both formats count time in microseconds, also where Spark has stored it as INT96.
        with self._opened("us") as file:
            names = self._names_in(file.schema_arrow, columns)
            groups = groups_in(file, span)
            sizes = BatchSizes(len(names))
            needed = needed_groups(file, groups, request, names)
            for index, is_needed in zip(groups, needed, strict=True):
                if not is_needed:
                    yield file.metadata.row_group(index).num_rows
                    continue
                for batch in sizes.batches(file, index, list(names.values())):
                    arrays = {one.name: self._column(one, batch, names) for one in columns}
                    yield RowBatch.of(arrays, batch.num_rows).data

    def _names_in(self, stored: pa.Schema, columns: Sequence[TableColumn]) -> dict[str, str]:
        """The name in this file of each column that is read from it."""
        facts = self._facts
        has_ids = any(field_id_of(field) is not None for field in stored)
        if not has_ids and not any(column.stored_as.names for column in facts.layout.columns):
            raise DataError(
                f"{self.input.url} has no field ids, and its Iceberg table no name mapping, so its "
                "columns cannot be told apart. Set the table's schema.name-mapping.default."
            )
        names = stored_names(columns, list(stored))
        # In Delta, a partition value in the log overrides the file's column. In Iceberg the file
        # wins.
        if facts.layout.table.format == "delta":
            return {name: one for name, one in names.items() if name not in facts.partition}
        return names

    def _column(
        self, column: TableColumn, batch: pa.RecordBatch, names: dict[str, str]
    ) -> pa.Array:
        try:
            if column.name in names:
                return as_in_table(batch[names[column.name]], column)
            value = self._facts.partition.get(column.name, column.stored_as.default)
            return repeated(value, column, batch.num_rows)
        except (DataError, pa.ArrowException) as error:
            raise DataError(
                f"{self.input.url}: column {column.name!r} does not fit its table's type "
                f"({str(error).rstrip('.')[:160]}). Write the file again with the table's library."
            ) from None
