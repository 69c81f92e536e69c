"""Predicate pushdown: finding the groups of rows in which no row can meet a condition.

The code walks the condition's syntax tree. A node that uses only columns that are constant within
each group is evaluated directly. A comparison of a column with a constant is tested against the
column's minimum or maximum. AND and OR combine the answers of their children. Any other node counts
as "may match", so a group is never skipped wrongly.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._errors import DataError, OptionError
from beam_tfio.columns._arrays import is_text
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._expressions import Expression

_OPERATORS = {
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_EQUAL": "=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_GREATERTHAN": ">",
}
_MIRRORED = str.maketrans("<>", "><")
_VOLATILE = ("rand", "uuid", "nextval", "now", "current", "today", "transaction")


class Bounds(NamedTuple):
    """The bounds of columns' values, with a row for each group. A null bound is not known."""

    constants: RowBatch
    """The columns that have one value in all rows of a group."""
    lows: RowBatch
    highs: RowBatch

    @classmethod
    def of_constants(cls, constants: RowBatch) -> "Bounds":
        no_bounds = RowBatch.of({}, len(constants))
        return cls(constants, lows=no_bounds, highs=no_bounds)


def may_match(condition: str, bounds: Bounds) -> NDArray[np.bool_]:
    """A flag for each group, which is False only if no row in it can meet the condition."""
    try:
        return _may_match(_tree_of(condition), bounds)
    except RecursionError:
        # The tree is too deep to walk, as for a sum of hundreds of columns. Keep every group.
        return np.ones(len(bounds.constants), np.bool_)


@functools.lru_cache(16)
def _tree_of(condition: str) -> Any:
    return Expression(condition).tree()


def _may_match(node: Any, bounds: Bounds) -> NDArray[np.bool_]:
    kind = node["type"]
    children = node.get("children", ())
    parts: list[NDArray[np.bool_]] = [np.ones(len(bounds.constants), np.bool_)]
    names = _columns_in(node)
    if names and names <= {name.lower() for name in bounds.constants.columns}:
        # After an error the groups are kept, and filtering their rows reports it.
        with contextlib.suppress(DataError, OptionError):
            parts.append(Expression.of_tree(node).mask(bounds.constants).to_numpy(False))
    elif kind == "CONJUNCTION_AND":
        parts += [_may_match(child, bounds) for child in children]
    elif kind == "CONJUNCTION_OR":
        parts.append(np.any([_may_match(child, bounds) for child in children], axis=0))
    elif any(inner.get("class") == "COLLATE" for inner in _nodes(node)):
        pass  # The bounds follow byte order, so they do not hold under another collation.
    elif kind == "COMPARE_IN":
        column, *values = children
        parts.append(np.any([_compared(column, "=", value, bounds) for value in values], axis=0))
    elif kind == "COMPARE_BETWEEN":
        parts.append(_compared(node["input"], ">=", node["lower"], bounds))
        parts.append(_compared(node["input"], "<=", node["upper"], bounds))
    elif operator := _OPERATORS.get(kind):
        parts.append(_compared(node["left"], operator, node["right"], bounds))
        parts.append(_compared(node["right"], operator.translate(_MIRRORED), node["left"], bounds))
    return np.asarray(np.all(parts, axis=0))


def _compared(column: Any, operator: str, value: Any, bounds: Bounds) -> NDArray[np.bool_]:
    """For each group, whether `column operator value` may hold for one of its rows.

    `column` and `value` are syntax trees. Unless they are a column and a constant, every group may
    match. `<` and `<=` are tested on the group's minimum, and `>` and `>=` on its maximum.
    """
    if operator == "=":
        return _compared(column, "<=", value, bounds) & _compared(column, ">=", value, bounds)
    ends = bounds.lows if "<" in operator else bounds.highs
    if column["type"] == "COLUMN_REF" and ends.columns and _columns_in(value) == set():
        with contextlib.suppress(DataError, OptionError):
            left = Expression.of_tree(column).text
            right = Expression.of_tree(value).text
            # DuckDB casts text before comparing it with a number or a date. The bounds are in text
            # order, so they do not hold for the cast values.
            if _is_text(left, ends) and not _is_text(right, ends):
                return np.ones(len(ends), np.bool_)
            met = Expression(f"{left} {operator} ({right})").evaluate(ends)
            return np.asarray(met.cast(pa.bool_()).fill_null(True))
    return np.ones(len(ends), np.bool_)


def _is_text(expression: str, rows: RowBatch) -> bool:
    return is_text(Expression(expression).evaluate(rows.slice(0, 0)).type)


def _columns_in(tree: object) -> set[str] | None:
    """The columns that an expression uses, or None if its value depends on more than those."""
    nodes = list(_nodes(tree))
    if any(word in node.get("function_name", "") for node in nodes for word in _VOLATILE):
        return None
    return {".".join(node["column_names"]).lower() for node in nodes if "column_names" in node}


def _nodes(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)
