"""Where, AddColumns and Select."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block, KeyedBlock
from beam_tfio._errors import OptionError
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._expressions import Expression
from beam_tfio.columns._known_types import Certainty, KnownTypes
from beam_tfio.columns._selection import Selection
from beam_tfio.columns.conversion._frames import Frame, from_frame, to_frame
from beam_tfio.transforms._error_budget import Tolerant, apply_with_limits
from beam_tfio.transforms._gathering import GatherStep
from beam_tfio.transforms._upstream import unpack, upstream_of
from beam_tfio.transforms.rows._block_step import BlockDoFn, on_values, row_type_for
from beam_tfio.transforms.rows._examples import column_names


class _RowStep(Tolerant):
    """A step on columns, which are checked when the pipeline is built if they are known by then."""

    def __init__(self, change: "_Change") -> None:
        super().__init__()
        self._change = change

    def apply_to(self, rows: Frame) -> pa.Table:
        """The same step with no pipeline, on a pyarrow.Table or a DataFrame."""
        return to_frame(as_batch(self._change.apply(from_frame(rows), KnownTypes())), "arrow")

    def expand(self, rows: PCollection) -> Any:
        change, upstream = self._change, upstream_of(rows)
        declared = upstream.after(change.types_after)
        if not change.keeps_elements and upstream.types.is_exact:
            declared = dataclasses.replace(declared, is_typed=True)
        row_type = rows.element_type if change.keeps_elements else row_type_for(rows)
        step = GatherStep(BlockDoFn(change.apply, self._limits, change.verb), upstream.argument())
        finish = functools.partial(unpack, element_type=row_type, declare=lambda: declared)
        return apply_with_limits(rows, "Apply", step, self._limits, finish)


class Where(_RowStep):
    """Keeps the rows for which an SQL condition is true, such as `score > 0.5 AND country = 'DE'`.

    DuckDB only chooses the rows, so their values and types are untouched.
    """

    def __init__(self, condition: str) -> None:
        super().__init__(_Filter(Expression(condition)))


class AddColumns(_RowStep):
    """Adds or replaces a column for each SQL expression, as in `ratio="clicks / views"`.

    An expression can use the columns that those before it add.
    """

    def __init__(self, /, **expressions: str) -> None:
        if not expressions:
            raise OptionError("AddColumns takes at least one column, as in ratio='clicks / views'.")
        super().__init__(_Add({name: Expression(text) for name, text in expressions.items()}))


class Select(_RowStep):
    """Chooses, drops and renames columns, in that order. A dotted path reaches into structs.

    Args:
        columns: Only these, in this order. By default, all.
        exclude: Not these.
        rename: From old names to new.
    """

    def __init__(
        self,
        columns: Iterable[str] | None = None,
        *,
        exclude: Iterable[str] = (),
        rename: Mapping[str, str] | None = None,
    ) -> None:
        selection = Selection(
            column_names(columns), column_names(exclude) or (), dict(rename or {})
        )
        super().__init__(_SelectColumns(selection))


class _Change:
    verb = "evaluate"
    keeps_elements = False

    @abstractmethod
    def _changed(self, rows: RowBatch) -> RowBatch: ...

    def apply(self, block: Block, types: KnownTypes) -> Block:
        return on_values(block, lambda v: self._changed(as_batch(v, types, as_they_are=True)))

    def types_after(self, types: KnownTypes) -> KnownTypes:
        return types.after(self._schema_after)

    def _schema_after(self, schema: pa.Schema) -> pa.Schema:
        return self._changed(RowBatch.empty(schema)).schema


@dataclasses.dataclass
class _SelectColumns(_Change):
    selection: Selection
    verb = "select from"

    def _changed(self, rows: RowBatch) -> RowBatch:
        return self.selection.apply(rows)


@dataclasses.dataclass
class _Add(_Change):
    expressions: Mapping[str, Expression]

    def fingerprint(self) -> object:
        return list(self.expressions.items())  # Their order counts.

    def _changed(self, rows: RowBatch) -> RowBatch:
        for name, expression in self.expressions.items():
            is_open = not len(rows) and _uses_open_type(expression, rows)
            column = pa.nulls(0) if is_open else expression.evaluate(rows)
            rows = rows.with_columns({**rows.columns, name: column})
        return rows

    def types_after(self, types: KnownTypes) -> KnownTypes:
        after = super().types_after(types)
        is_open = any(type_in(after.schema, name) == pa.null() for name in self.expressions)
        return after.at_most(Certainty.PARTIAL) if is_open else after


@dataclasses.dataclass
class _Filter(_Change):
    condition: Expression
    keeps_elements = True

    def apply(self, block: Block, types: KnownTypes) -> Block:
        values = block.values if isinstance(block, KeyedBlock) else block
        rows = as_batch(values, types, as_they_are=True)
        if not len(rows):
            return self._changed(rows)
        mask = self.condition.mask(rows)
        is_kept = mask.to_numpy(zero_copy_only=False)
        return block if is_kept.all() else block.take(np.flatnonzero(is_kept))

    def _changed(self, rows: RowBatch) -> RowBatch:
        if not _uses_open_type(self.condition, rows):
            self.condition.mask(rows)
        return rows


def _uses_open_type(expression: Expression, rows: RowBatch) -> bool:
    """Whether it uses a column whose type only the data will show, and so cannot be checked yet."""
    return any(rows.columns[name].type == pa.null() for name in expression.mentions(rows.columns))
