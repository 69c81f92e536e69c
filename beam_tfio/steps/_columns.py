"""Where, AddColumns and Select."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError
from beam_tfio._options import column_names
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns._elements import as_batch, values_of
from beam_tfio.columns._expressions import Expression
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._selection import Selection
from beam_tfio.steps._step import UNREPEATABLE, ColumnStep


class Where(ColumnStep):
    """Keeps the rows for which an SQL condition is true, such as `score > 0.5 AND country = 'DE'`.

    DuckDB only chooses the rows, so their values and types are untouched.
    """

    keeps_elements = True
    keeps_row_count = False
    extras = ("sql",)

    def __init__(self, condition: str) -> None:
        self.text = condition
        self._condition = Expression(condition)

    def apply(self, block: Block, types: KnownTypes) -> Block:
        rows = as_batch(values_of(block), types, keep_exact=True)
        if not len(rows):
            return self.change(rows)
        is_kept = self._condition.mask(rows).to_numpy(zero_copy_only=False)
        return block if is_kept.all() else block.take(np.flatnonzero(is_kept))

    def change(self, rows: RowBatch) -> RowBatch:
        """Checks the condition against the columns. It is only ever called with an empty batch."""
        if not _uses_open_type(self._condition, rows):
            self._condition.mask(rows)
        return rows

    def columns_used(self, present: Sequence[str]) -> Collection[str]:
        return self._condition.mentions(present)

    def condition(self) -> object:
        return UNREPEATABLE if self._condition.depends_on_the_moment else self.text


class AddColumns(ColumnStep):
    """Adds or replaces a column for each SQL expression, as in `ratio="clicks / views"`.

    An expression can use the columns that those before it add.
    """

    extras = ("sql",)

    def __init__(self, /, **expressions: str) -> None:
        if not expressions:
            raise OptionError("AddColumns takes at least one column, as in ratio='clicks / views'.")
        self._expressions = [(name, Expression(text)) for name, text in expressions.items()]

    @classmethod
    def from_flag(cls, text: str) -> "AddColumns":
        name, equals, expression = text.partition("=")
        if not name.strip() or not equals:
            raise OptionError(f"--add: expected NAME=VALUE, and got {text!r}.")
        return cls(**{name.strip(): expression})

    def change(self, rows: RowBatch) -> RowBatch:
        for name, expression in self._expressions:
            is_type_unknown = not len(rows) and _uses_open_type(expression, rows)
            column = pa.nulls(0) if is_type_unknown else expression.evaluate(rows)
            rows = rows.with_columns({**rows.columns, name: column})
        return rows

    def output_types(self, types: KnownTypes) -> KnownTypes:
        after = super().output_types(types)
        # `change` gives the null type to a column whose type only the data will show.
        is_open = any(type_in(after.schema, name) == pa.null() for name in self.columns_added())
        return after.with_open_columns() if is_open else after

    def columns_used(self, present: Sequence[str]) -> Collection[str]:
        return {name for _, one in self._expressions for name in one.mentions(present)}

    def columns_added(self) -> Collection[str]:
        return [name for name, _ in self._expressions]


class Select(ColumnStep):
    """Chooses, drops and renames columns, in that order. A dotted path reaches into structs.

    Args:
        columns: Only these, in this order. By default, all.
        exclude: Not these.
        rename: From old names to new.
    """

    verb = "select from"

    def __init__(
        self,
        columns: Iterable[str] | None = None,
        *,
        exclude: Iterable[str] = (),
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._selection = Selection(
            column_names(columns), column_names(exclude) or (), dict(rename or {})
        )

    def change(self, rows: RowBatch) -> RowBatch:
        return self._selection.apply(rows)


def _uses_open_type(expression: Expression, rows: RowBatch) -> bool:
    """Whether it uses a column whose type only the data will show, and so cannot be checked yet."""
    return any(rows.columns[name].type == pa.null() for name in expression.mentions(rows.columns))
