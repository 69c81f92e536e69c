"""Infers each column's type from the kinds of value seen in all of the data.

A survey of some values gives a summary, of the type `ValueSummary`. Its shape follows that of the values:

- Scalars give a frozenset of CellKinds, which may also hold Strays.
- Objects give a dict with a summary for each field.
- Lists give a list of one item, the summary of their elements.
- Lists that all look like [key, value] pairs give a list of two summaries, for keys and values.

`merge` combines summaries in any order with the same result, so the parts of an input can be
surveyed separately. `resolve` then turns the merged summary into an Arrow type.
"""

import contextlib
import enum
import functools
import logging
import re
from typing import Any, NamedTuple

import pyarrow as pa

from beam_tfio._errors import DataError

ValueSummary = Any
NOTHING: ValueSummary = frozenset()
MAX_JSON_NAMES = 50_000
_LOG = logging.getLogger("beam_tfio")


class CellKind(enum.Enum):
    BOOL = "true or false"
    INT = "integers"
    BIG_INT = "integers that a float cannot hold"
    HUGE_INT = "integers beyond 64 bits"
    FLOAT = "fractions"
    DECIMAL_COMMA = "fractions with a comma"
    """These appeared only after the sample from which the decimal mark is inferred."""
    NON_FINITE = "NaN or Infinity"
    MISSING_WORD = "words such as NA"
    TEXT = "text"
    BYTES = "bytes"
    FROM_CSV = "cells"
    """Marks a CSV column, where mixed kinds fall back to text. In JSON they are an error."""
    UNNAMED = "cells under no name"
    """Such a column is dropped if it is empty."""
    FAR_TIME = "times that nanoseconds cannot count"
    LIST = "lists"
    OBJECT = "objects"


class StrayText(NamedTuple):
    """An example of a text cell in a mostly numeric column, kept for a warning."""

    text: str


def decimal_comma_hint(cell: str) -> str:
    """A remark for a message about this cell, if it looks like a fraction with a comma."""
    if re.fullmatch(r"\s*[+-]?[\d.]*,\d+\s*", cell):
        return " (for a decimal comma, pass decimal=',' or --decimal ,)"
    return ""


def merge(first: ValueSummary, second: ValueSummary) -> ValueSummary:
    if isinstance(first, dict) and isinstance(second, dict):
        return {
            name: merge(first.get(name, NOTHING), second.get(name, NOTHING))
            for name in first | second
        }
    if isinstance(first, list) and isinstance(second, list):
        if len(first) == len(second):
            return list(map(merge, first, second))
        return [functools.reduce(merge, first + second)]
    if first == NOTHING or second == NOTHING:
        return second if first == NOTHING else first
    return _as_kinds(first) | _as_kinds(second)


def check_width(seen: dict[str, ValueSummary]) -> None:
    """Refuses too many names. Every row gets a cell for each, which would take for ever."""
    if (names := _count_names(seen)) > MAX_JSON_NAMES:
        raise DataError(
            f"The JSON objects have {names:,} different names, which is over the limit of "
            f"{MAX_JSON_NAMES:,}. Choose some with columns (--columns), or write them as values."
        )


def _count_names(seen: ValueSummary) -> int:
    if isinstance(seen, dict):
        return sum(map(_count_names, seen.values()))
    if isinstance(seen, list):
        return _count_names(functools.reduce(merge, seen))
    return 0 if CellKind.FROM_CSV in seen else 1  # The limit is only for JSON.


def resolve(seen: ValueSummary, name: str, *, is_ours: bool = False) -> pa.DataType:
    """The column's type. `is_ours` says that we wrote the files, which must then be readable."""
    if isinstance(seen, dict):
        fields = [
            (key, resolve(inner, f"{name}.{key}", is_ours=is_ours)) for key, inner in seen.items()
        ]
        return pa.struct(fields) if fields else pa.null()
    if isinstance(seen, list):
        return _list_or_map(functools.reduce(merge, seen), name, is_ours)
    if CellKind.DECIMAL_COMMA in seen and CellKind.TEXT not in seen:
        raise DataError(
            f"Column {name!r} has numbers with a comma, which the first rows did not. Name the "
            "decimal mark: decimal=',' (--decimal ,) reads them as fractions, and '.' as text."
        )
    strays = {kind for kind in seen if isinstance(kind, StrayText)}
    if strays:
        _LOG.warning(
            "Column %r is read as text, because of cells such as %r%s. If it should be numbers, mend "
            "those, or give its type in a schema and set such rows aside (--schema, --max-errors).",
            name,
            min(strays).text,
            decimal_comma_hint(min(strays).text),
        )
    kinds = seen - strays - {CellKind.MISSING_WORD, CellKind.FROM_CSV, CellKind.UNNAMED}
    if not kinds:
        return pa.string() if CellKind.MISSING_WORD in seen else pa.null()
    for allowed, data_type in _TYPES:
        if kinds <= allowed:
            return data_type
    if CellKind.FROM_CSV in seen and not kinds & {CellKind.LIST, CellKind.OBJECT, CellKind.BYTES}:
        return pa.string()
    mixture = " and ".join(sorted(kind.value for kind in kinds))
    if is_ours:
        _LOG.warning("Column %r mixes %s, so each value is read as text.", name, mixture)
        return pa.string()
    raise DataError(
        f"Column {name!r} mixes {mixture}. Give it one type in a schema (--schema): string takes "
        "any value, and with another type each line that does not fit is named."
    )


_TYPES = [
    ({CellKind.BOOL}, pa.bool_()),
    ({CellKind.INT, CellKind.BIG_INT}, pa.int64()),
    ({CellKind.INT, CellKind.FLOAT, CellKind.NON_FINITE}, pa.float64()),
    ({CellKind.INT, CellKind.BIG_INT, CellKind.HUGE_INT}, pa.string()),
    ({CellKind.TEXT, CellKind.NON_FINITE}, pa.string()),
    ({CellKind.TEXT, CellKind.NON_FINITE, CellKind.BYTES}, pa.binary()),
]


def _list_or_map(items: ValueSummary, name: str, is_ours: bool) -> pa.DataType:
    """A list; or a map if the items are pairs, and no one type holds their keys and values."""
    if not (isinstance(items, list) and len(items) == 2 and items[0]):
        return pa.list_(resolve(items, name, is_ours=is_ours))
    with contextlib.suppress(DataError):
        return pa.list_(resolve(items, name))
    keys, values = (resolve(side, name, is_ours=is_ours) for side in items)
    return pa.map_(keys, values)


def _as_kinds(seen: ValueSummary) -> ValueSummary:
    if isinstance(seen, (dict, list)):
        return frozenset([CellKind.OBJECT if isinstance(seen, dict) else CellKind.LIST])
    return seen
