"""What the text in a CSV column is, and its values in a given type."""

import contextlib
import decimal
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import BadRowsError, DataError
from beam_tfio.columns._casts import EXACT_IN_FLOAT64
from beam_tfio.columns._conform import conform_column
from beam_tfio.columns.conversion._json_text import BASE64_START
from beam_tfio.tables._guess import CellKind, StrayText, ValueSummary, decimal_comma_hint
from beam_tfio.tables._json_values import from_written, json_column, misfit

_MISSING_WORDS = pa.array(["NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N"])
_BOOL = r"(?i)^(true|false)$"
_NON_FINITE = r"(?i)^(nan|[+-]?inf(inity)?)$"
# A leading zero or plus sign marks a code or a phone number, and a number would lose it.
_INTEGER = r"^-?(0|[1-9]\d*)$"
_NUMBER = r"^(-?(0|[1-9]\d*)|[+-]?((0|[1-9]\d*)\.\d*|\.\d+))([eE][+-]?\d+)?$"
_ANY_NUMBER = r"(?i)^[+-]?([\d.]+(e[+-]?\d+)?|0x[\da-f]+|nan|inf(inity)?)$"
# This matches a number as people format it, such as `$1,200`, `(35)` or `12%`.
_DRESSED_NUMBER = r"^[\s(+\-\p{Sc}]*\pN[\pN,]*([.\x{ff0e}]\pN+)?[\s)\-%\p{Sc}]*$"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?").fullmatch
_SAMPLE_CELLS = 200
_SPACES = " \u00a0\u202f"


def grouped_pattern(decimal: str) -> str:
    """A number with its thousands set apart."""
    marks = ("," if decimal == "." else ".") + "'\u2019" + _SPACES
    return rf"^[+-]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{decimal}]\d*)?$"


def survey_cells(cells: pa.Array, decimal: str | None) -> ValueSummary:
    """What the cells hold. `decimal` is None if the file's first rows did not show the mark."""
    seen = _survey(cells, decimal or ".")
    if decimal is None and CellKind.TEXT in seen:
        first = cells.drop_null()[:1]
        # The cells may be numbers with a decimal comma. The first cell is tested alone because that
        # rules out most text columns cheaply.
        if not _is_text(first, ",") and CellKind.TEXT not in _survey(cells, ","):
            return frozenset([CellKind.FROM_CSV, CellKind.DECIMAL_COMMA])
    return seen


def _survey(cells: pa.Array, decimal: str) -> ValueSummary:
    kinds = {CellKind.FROM_CSV}
    rest = cells.drop_null()
    # Nearly every column is settled by its first value, or by one pattern.
    first = rest[0].as_py() if len(rest) else ""
    if len(rest) and not _PLAIN_NUMBER(first) and _is_text(rest[:1], decimal):
        return frozenset([*kinds, CellKind.TEXT, *_strays(rest, first)])
    if _PLAIN_NUMBER(first) and "." not in first and _all_match(rest, _INTEGER):
        return frozenset([*kinds, _integer_kind(rest)])
    if decimal != "." or not _all_match(rest, _NUMBER):
        rest = _tidied(rest, decimal).drop_null()
        is_word = pc.is_in(rest, _MISSING_WORDS)
        for kind, matches in (
            (CellKind.MISSING_WORD, is_word),
            (CellKind.BOOL, pc.match_substring_regex(rest, _BOOL)),
            (CellKind.NON_FINITE, pc.match_substring_regex(rest, _NON_FINITE)),
        ):
            if matches.true_count:
                kinds.add(kind)
                is_word = pc.or_(is_word, matches)
        rest = rest.filter(pc.invert(is_word))
        others = rest.filter(pc.invert(pc.match_substring_regex(rest, _NUMBER)))
        if len(others):
            return frozenset([*kinds, CellKind.TEXT, *_strays(rest, others[0].as_py())])
    return frozenset(kinds | _number_kinds(rest))


def cell_values(cells: pa.Array, field: pa.Field, decimal: str) -> pa.Array:
    """Parses text cells into the field's type. Raises DataError if one does not fit."""
    types = pa.types
    target = field.type
    if target == pa.string():
        return cells
    if types.is_nested(target) or types.is_binary(target):
        return json_column([_json_cell(cell, field) for cell in cells.to_pylist()], field)
    is_number = types.is_integer(target) or types.is_floating(target) or types.is_decimal(target)
    if is_number and decimal == ".":
        try:
            return _parsed(cells, field)
        except DataError:
            pass  # Perhaps only spaces, a word for "missing", or thousands set apart.
    tidy = _tidied(cells, decimal if is_number else None)
    tidy = pc.if_else(pc.is_in(tidy, _MISSING_WORDS), None, tidy)
    if is_number:
        is_text = pc.invert(pc.match_substring_regex(tidy, _ANY_NUMBER))
        if is_text.true_count:
            rows = pc.indices_nonzero(is_text).to_pylist()
            texts = cells.filter(is_text).to_pylist()
            reasons = (f"it holds {text[:40]!r}{decimal_comma_hint(text)}" for text in texts)
            raise BadRowsError.of(
                {row: misfit(field, reason) for row, reason in zip(rows, reasons, strict=True)}
            )
    return _parsed(tidy, field)


def _strays(cells: pa.Array, example: str) -> list[StrayText]:
    """Returns the example if the column is mostly numbers, so that it is likely a typo.

    A code such as 00123 is text on purpose, and is not reported.
    """
    are_numbers = pc.match_substring_regex(cells[:_SAMPLE_CELLS], _DRESSED_NUMBER)
    is_mostly_numbers = 2 * are_numbers.true_count >= len(are_numbers)
    is_code = example.isascii() and example.strip().lstrip("+").isdigit()
    return [StrayText(example[:40])] if is_mostly_numbers and not is_code else []


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(cells, pattern).false_count


def _is_text(cell: pa.Array, decimal: str) -> bool:
    tidy = _tidied(cell, decimal)
    is_other = pc.is_in(tidy, _MISSING_WORDS).true_count or tidy.null_count
    return not is_other and not _all_match(tidy, f"({_NUMBER})|({_BOOL})|({_NON_FINITE})")


def _tidied(cells: pa.Array, decimal: str | None) -> pa.Array:
    """The cells without spaces around them, and numbers in plain form. An empty one becomes null."""
    cells = pc.utf8_trim(cells, _SPACES + "\t")
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    if decimal is None:
        return cells
    cells = pc.replace_substring(cells, "\u2212", "-")
    is_grouped = pc.match_substring_regex(cells, grouped_pattern(decimal))
    if is_grouped.true_count:
        ungrouped = pc.replace_substring_regex(cells, rf"[^\d+\-{decimal}]", "")
        cells = pc.if_else(is_grouped, ungrouped, cells)
    return cells if decimal == "." else pc.replace_substring(cells, ",", ".")


def _number_kinds(numbers: pa.Array) -> set[CellKind]:
    values = numbers.cast(pa.float64()).to_numpy()
    # Shortcut: with at least one fraction, and no value too large for a float to hold exactly, the
    # column is floats whether or not it also has integers.
    if (np.abs(values) < EXACT_IN_FLOAT64).all() and (values != np.floor(values)).any():
        return {CellKind.FLOAT}
    kinds = set()
    is_integer = pc.match_substring_regex(numbers, _INTEGER)
    if is_integer.false_count:
        kinds.add(CellKind.FLOAT if np.isfinite(values).all() else CellKind.TEXT)
    if is_integer.true_count:
        kinds.add(_integer_kind(numbers.filter(is_integer)))
    return kinds


def _integer_kind(cells: pa.Array) -> CellKind:
    try:
        integers = cells.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return CellKind.HUGE_INT
    is_big = integers.max() > EXACT_IN_FLOAT64 or integers.min() < -EXACT_IN_FLOAT64
    return CellKind.BIG_INT if is_big else CellKind.INT


def _parsed(cells: pa.Array, field: pa.Field) -> pa.Array:
    if pa.types.is_integer(field.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(field.type)
        # Spreadsheets and pandas write 3.0 for an integer in a column with gaps.
        cells = pc.replace_substring_regex(cells, r"^\+?(-?\d+)(\.0*)?$", r"\1")
    if not pa.types.is_floating(field.type):
        return from_written(cells, field)
    values = conform_column(cells, field.with_type(pa.float64()))
    infinite = pc.is_inf(values)
    if infinite.true_count and not _all_match(cells.filter(infinite), _NON_FINITE):
        raise DataError(f"Column {field.name!r} holds a number beyond the range of float64.")
    return conform_column(values, field)


def _json_cell(cell: str | None, field: pa.Field) -> Any:
    """Parses a cell as JSON, in which CSV holds lists, structs and bytes that are not text."""
    if cell is None or (pa.types.is_binary(field.type) and not cell.startswith(BASE64_START)):
        return cell
    if not cell:
        return None  # Written as `""`, which is how a table of one column spells a null.
    try:
        return json.loads(cell, parse_float=decimal.Decimal)
    except (ValueError, RecursionError):
        raise DataError(f"Column {field.name!r} holds text that is not JSON.") from None
