"""Explode."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block, Indices, KeyedBlock, bounds_of
from beam_tfio._errors import BadRowsError, OptionError
from beam_tfio._options import column_names
from beam_tfio.columns._arrays import is_list, list_parts
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns._elements import as_batch, values_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema import item_field, select, spell_type
from beam_tfio.steps._step import ColumnStep, NamedColumns


class Explode(ColumnStep):
    """Gives a row for each element of a list. The other columns are repeated.

    A row whose lists are empty or null gives no rows.

    Args:
        columns: Columns of lists. In each row they must have one length, and they go together.
        index: Adds a column of this name, with each element's position from 0.
    """

    verb = "explode"
    keeps_row_count = False

    def __init__(self, columns: str | Iterable[str], *, index: str | None = None) -> None:
        self._columns = column_names(columns) or ()
        self._index = index
        if not self._columns:
            raise OptionError("Explode takes at least one column of lists.")

    @classmethod
    def from_flag(cls, text: str) -> "Explode":
        index, _, names = text.rpartition("=")
        return cls(names.split(","), index=index or None)

    def named_columns(self) -> Sequence[NamedColumns]:
        return [NamedColumns("Explode (--explode)", self._columns)]

    def columns_used(self, present: Sequence[str]) -> Collection[str]:
        return [name for name in present if name in self._columns]

    def columns_added(self) -> Collection[str]:
        return [self._index] if self._index else []

    def apply(self, block: Block, types: KnownTypes) -> Block:
        rows, owners = self._exploded(as_batch(values_of(block), types, keep_exact=True))
        return KeyedBlock(block.keys.take(owners), rows) if isinstance(block, KeyedBlock) else rows

    def output_types(self, types: KnownTypes) -> KnownTypes:
        after = super().output_types(types)
        is_open = any(type_in(after.schema, name) == pa.null() for name in self._columns)
        return after.with_open_columns() if is_open else after

    def change(self, rows: RowBatch) -> RowBatch:
        select(rows.schema, self._columns)  # Refuses a name that the rows lack.
        return self._exploded(rows)[0]

    def _exploded(self, rows: RowBatch) -> tuple[RowBatch, Indices]:
        """The new rows, and for each the position of the row that it comes from."""
        if self._index in rows.columns:
            raise OptionError(f"Explode's index {self._index!r} is a column already. Rename one.")
        # Plain dicts may lack a column, or hold lists that have no one type yet.
        lists = {name: rows.columns.get(name, pa.nulls(len(rows))) for name in self._columns}
        typed = rows.with_columns(lists).typed()
        parts = {name: _lengths_and_items(name, column) for name, column in typed.columns.items()}
        lengths = self._common_lengths({name: sizes for name, (sizes, _) in parts.items()})
        owners = np.repeat(np.arange(len(rows)), lengths)

        others = rows.with_columns({n: c for n, c in rows.columns.items() if n not in parts})
        repeated = others.take(owners) if others.columns else others
        exploded = {name: items for name, (_, items) in parts.items()}
        columns = dict(repeated.columns) | exploded
        fields = {field.name: field for field in (*others.schema, *map(item_field, typed.schema))}
        names = list(dict.fromkeys([*rows.columns, *self._columns]))
        if self._index:
            list_starts = bounds_of(lengths)[owners]
            columns[self._index] = pa.array(np.arange(len(owners)) - list_starts)
            fields[self._index] = pa.field(self._index, pa.int64())
            names.append(self._index)
        schema = pa.schema(fields[name] for name in names)
        sources = rows.sources and rows.sources.take(owners)
        return RowBatch.of({n: columns[n] for n in names}, len(owners), sources, schema), owners

    def _common_lengths(self, lengths: dict[str, Indices]) -> Indices:
        first = lengths[self._columns[0]]
        differ = np.any([other != first for other in lengths.values()], axis=0)
        reasons = {}
        for row in np.flatnonzero(differ).tolist():
            counts = ", ".join(f"{name} has {each[row]}" for name, each in lengths.items())
            reasons[row] = f"its lists must have one length, and {counts}"
        if reasons:
            raise BadRowsError.of(reasons)
        return first


def _lengths_and_items(name: str, column: pa.Array) -> tuple[Indices, pa.Array]:
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int64), pa.nulls(0)
    if not is_list(column.type):
        raise OptionError(f"Explode takes lists, and {name!r} is {spell_type(column.type)}.")
    return list_parts(column)
