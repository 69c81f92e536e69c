"""The batch in which rows travel. A dict for each row is made only for whoever asks for one."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from beam_tfio._blocks import Block, Indices
from beam_tfio._errors import DataError
from beam_tfio.columns._conform import conform_columns
from beam_tfio.columns._schema import canonical_schema, for_each_schema, overlaid, widest
from beam_tfio.columns._widening import is_only_less_known
from beam_tfio.columns.conversion._from_python import from_python, unchanged
from beam_tfio.columns.conversion._objects import is_objects, objects_in
from beam_tfio.columns.conversion._to_python import to_dicts, to_python
from beam_tfio.records._block import SourceBlock


class RowBatch(Block):
    def __init__(self, data: pa.RecordBatch, sources: SourceBlock | None = None) -> None:
        self.data = data
        self.sources = sources
        """Where each row was read, as long as that is known."""
        self._nbytes: int | None = None

    @classmethod
    def of(
        cls,
        columns: Mapping[str, pa.Array],
        length: int,
        sources: SourceBlock | None = None,
        schema: pa.Schema | None = None,
    ) -> Self:
        # Arrow keeps a row count with no columns only if the last column is dropped from a batch.
        if not columns:
            return cls(pa.record_batch({"": pa.nulls(length)}).select([]), sources)
        names = list(columns) if schema is None else None
        return cls(pa.record_batch(list(columns.values()), names, schema), sources)

    @classmethod
    def empty(cls, schema: pa.Schema) -> Self:
        return cls.of({field.name: pa.nulls(0, field.type) for field in schema}, 0, None, schema)

    @property
    def schema(self) -> pa.Schema:
        return self.data.schema

    @functools.cached_property
    def columns(self) -> Mapping[str, pa.Array]:
        return dict(zip(self.data.schema.names, self.data.columns, strict=True))

    def __len__(self) -> int:
        return int(self.data.num_rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return to_dicts(self.columns, len(self))

    def slice(self, start: int, stop: int) -> Self:
        sources = self.sources and self.sources.slice(start, stop)
        return type(self)(self.data.slice(start, stop - start), sources)

    def take(self, indices: Indices) -> Self:
        return type(self)(self.data.take(indices), self.sources and self.sources.take(indices))

    @property
    def nbytes(self) -> int:
        # The size is cached, because Arrow visits every column to compute it.
        if self._nbytes is None:
            self._nbytes = int(self.data.nbytes)
        return self._nbytes

    def with_columns(self, columns: Mapping[str, pa.Array]) -> Self:
        """The same rows with these columns. An unchanged column keeps its field's metadata."""
        schema = pa.schema(
            self.schema.field(name) if self.columns.get(name) is column else (name, column.type)
            for name, column in columns.items()
        )
        return self.of(columns, len(self), self.sources, schema)

    def cast(self, schema: pa.Schema) -> Self:
        """Casts the rows to exactly the schema's columns. A missing column is filled with nulls."""
        if self.schema.equals(schema, check_metadata=True):
            return self
        columns = conform_columns(self._typed_columns(schema), schema, len(self))
        return self.of(columns, len(self), self.sources, schema)

    def typed(self, stated: pa.Schema | None = None) -> Self:
        """The rows with one canonical type for each column: the stated one, if there is one."""
        stated = pa.schema([]) if stated is None else stated
        rows = self.with_columns(self._typed_columns(stated)) if has_objects(self.schema) else self
        return rows.cast(overlaid(canonical_schema(rows.schema), stated))

    def _typed_columns(self, hints: pa.Schema) -> dict[str, pa.Array]:
        return {
            name: from_python(objects_in(column), name, type_in(hints, name))
            if is_objects(column.type)
            else column
            for name, column in self.columns.items()
        }

    def __reduce__(self) -> tuple[object, ...]:
        # Arrow pickles the whole buffer behind a slice.
        columns = {name: pa.concat_arrays([column]) for name, column in self.columns.items()}
        return self.of, (columns, len(self), self.sources, self.schema), {"rank": self.rank}


@for_each_schema
def has_objects(schema: pa.Schema) -> bool:
    return any(map(is_objects, schema.types))


def type_in(schema: pa.Schema, name: str) -> pa.DataType:
    """A column's type, or the null type if the schema lacks it."""
    index = schema.get_field_index(name)
    return pa.null() if index < 0 else schema.field(index).type


def concat_columns(columns: Sequence[pa.Array], name: str) -> pa.Array:
    """Joins columns with no change of value: integers beside floats do not become floats."""
    if len({column.type for column in columns}) == 1:
        return pa.concat_arrays(columns)
    schemas = [canonical_schema(pa.schema({name: column.type})) for column in columns]
    try:
        wide = functools.reduce(widest, schemas)
    except DataError:
        wide = None
    # If the types differ by more than null types and missing struct fields, a cast could change
    # values. Join the columns as Python values instead.
    if wide is None or not all(is_only_less_known(s.types[0], wide.types[0]) for s in schemas):
        return unchanged([value for column in columns for value in to_python(column)], name)
    return pa.concat_arrays([conform_columns({name: c}, wide, len(c))[name] for c in columns])
