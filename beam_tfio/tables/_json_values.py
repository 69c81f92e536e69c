"""Parsed JSON values: what kind each is, and a column of them in a given type."""

import binascii
import contextlib
import decimal
import functools
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._blocks import bounds_of
from beam_tfio._errors import BadRowsError, DataError
from beam_tfio.columns._arrays import (
    is_list,
    is_number,
    is_text,
    list_array,
    list_parts,
    nulls_of,
    struct_array,
    struct_parts,
)
from beam_tfio.columns._bad_rows import naming_bad_cells
from beam_tfio.columns._casts import EXACT_IN_FLOAT64
from beam_tfio.columns._conform import cast, conform_column
from beam_tfio.columns._schema import canonical, leaf_type, map_leaves, spell_type, spread_fields
from beam_tfio.columns.conversion._far_times import can_be_far, has_far_years, parse_far_times
from beam_tfio.examples._features import kind_for
from beam_tfio.tables._guess import NOTHING, CellKind, ValueSummary, merge
from beam_tfio.tables._row_limits import MAX_NESTING, nesting_of

NON_FINITE_WORDS = ("NaN", "Infinity", "-Infinity")
_QUOTED_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?")
_SECONDS = pa.decimal128(38, 9)
_FIRST_SECOND = "1677-09-21T00:12:43"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def survey_values(values: list[Any], *, are_rows: bool = False) -> ValueSummary:
    """Summarises the kinds of the values, in the form that `_guess.py` describes.

    With `are_rows`, a dict counts as an object even if it looks like base64-encoded bytes.
    """
    lists = []
    fields = defaultdict(list)
    kinds = set()
    has_objects = False
    for value in values:
        if isinstance(value, list):
            lists.append(value)
        elif isinstance(value, dict) and (are_rows or not _is_base64(value)):
            has_objects = True
            for name, item in value.items():
                fields[name].append(item)
        elif value is not None:
            kinds.add(_kind_of(value))
    items = list(itertools.chain.from_iterable(lists))
    are_pairs = all(len(one) == 2 and _is_scalar(one[0]) for one in lists)
    item_groups = [items[0::2], items[1::2]] if are_pairs else [items]
    seen = merge(frozenset(kinds), list(map(survey_values, item_groups)) if lists else NOTHING)
    return merge(seen, {n: survey_values(v) for n, v in fields.items()} if has_objects else NOTHING)


def _kind_of(value: object) -> CellKind:
    if type(value) is int:
        if abs(value) <= EXACT_IN_FLOAT64:
            return CellKind.INT
        return CellKind.BIG_INT if -(1 << 63) <= value < 1 << 63 else CellKind.HUGE_INT
    if type(value) is str:
        return CellKind.NON_FINITE if value in NON_FINITE_WORDS else CellKind.TEXT
    return {bool: CellKind.BOOL, float: CellKind.FLOAT, dict: CellKind.BYTES}[type(value)]


def as_written(data_type: pa.DataType) -> pa.DataType:
    """The type in which JSON holds values of `data_type`, from which they can be cast."""

    def written(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_duration(leaf):
            return _SECONDS
        if pa.types.is_temporal(leaf) or pa.types.is_decimal(leaf):
            return pa.string()
        return pa.float64() if pa.types.is_floating(leaf) else leaf

    return map_leaves(maps_as_lists(data_type), written)


def maps_as_lists(data_type: pa.DataType) -> pa.DataType:
    """The type with each map as a list of its entries, which a schema file can spell."""

    def as_list(leaf: pa.DataType) -> pa.DataType:
        if not pa.types.is_map(leaf):
            return leaf
        entry = pa.struct({"key": leaf.key_type, "value": leaf.item_type})
        return maps_as_lists(canonical(pa.list_(entry)))

    return map_leaves(data_type, as_list)


def needs_every_digit(schema: pa.Schema) -> bool:
    """Whether a JSON number may be meant for a type that holds more digits than a float."""
    return any("decimal" in str(t) or "duration" in str(t) for t in schema.types)


def from_written(array: pa.Array, field: pa.Field) -> pa.Array:
    """Converts to the field's type, from text or from the type that `as_written` gives."""

    def parsed(values: pa.Array, target: pa.DataType) -> pa.Array:
        if pa.types.is_map(target):
            lengths, entries = list_parts(values)
            sides = zip(entries.flatten(), (target.key_type, target.item_type), strict=True)
            keys, items = (cast(parsed(side, canonical(kind)), kind) for side, kind in sides)
            offsets = bounds_of(lengths)
            return pa.MapArray.from_arrays(offsets, keys, items, target, mask=values.is_null())
        if pa.types.is_list(target) and is_list(values.type):
            lengths, items = list_parts(values)
            return list_array(lengths, parsed(items, target.value_type), nulls_of(values))
        if pa.types.is_struct(target) and values.type == as_written(target):
            parts = {n: parsed(v, target.field(n).type) for n, v in struct_parts(values).items()}
            return struct_array(parts, len(values), nulls_of(values))
        if pa.types.is_duration(target):
            per_second = pa.scalar(decimal.Decimal(_PER_SECOND[target.unit]))
            counts = pc.multiply(values.cast(_SECONDS).cast(pa.decimal256(38, 9)), per_second)
            return counts.cast(pa.int64()).view(target)
        if pa.types.is_time(target):  # Arrow parses a time only after a date.
            text = pc.binary_join_element_wise("1970-01-01T", values, "")
            return _timestamps(text, pa.timestamp(target.unit)).cast(target)
        if pa.types.is_timestamp(target) and is_text(values.type):
            return _timestamps(values, target)
        if pa.types.is_date32(target) and is_text(values.type):
            return _times_of_any_year(values, target)
        return values

    try:
        return conform_column(parsed(array, field.type), field)
    except pa.ArrowException as error:
        raise DataError(misfit(field, error)) from None


def _timestamps(texts: pa.Array, target: pa.DataType) -> pa.Array:
    with contextlib.suppress(pa.ArrowInvalid):
        return texts.cast(target)
    texts = pc.replace_substring_regex(texts, " UTC$", "Z")  # As BigQuery writes them.
    # Arrow refuses more digits than the unit has, even if they are zeros.
    texts = pc.replace_substring_regex(texts, r"(?:(\.\d*[1-9])0+|\.0+)(\D|$)", r"\1\2")
    if can_be_far(target):
        return _times_of_any_year(texts, target)
    # Arrow's parser overflows in the first second of the nanosecond range, which holds pandas'
    # Timestamp.min. So parse such a time as one second later, and then subtract that second.
    shift = pc.if_else(pc.starts_with(texts, _FIRST_SECOND), 10**9, 0).cast(pa.duration("ns"))
    later = pc.replace_substring(texts, _FIRST_SECOND, _FIRST_SECOND[:-1] + "4")
    return pc.subtract_checked(later.cast(target), shift)


def _times_of_any_year(texts: pa.Array, target: pa.DataType) -> pa.Array:
    try:
        return texts.cast(target)
    except pa.ArrowInvalid:
        if not has_far_years(texts):
            raise
    return parse_far_times(texts, target)


def misfit(field: pa.Field, cause: object) -> str:
    return (
        f"Column {field.name!r} does not fit the type {spell_type(field.type)}: {str(cause)[:160]}."
    )


def json_column(values: list[Any], field: pa.Field) -> pa.Array:
    written = as_written(field.type)
    coerced = []
    reasons = {}
    for row, value in enumerate(values):
        try:
            coerced.append(None if value is None else _coerced(value, written))
        except (ValueError, OverflowError) as error:
            reasons[row] = misfit(field, error)
    if reasons:
        raise BadRowsError.of(reasons)
    try:
        array = pa.array(coerced, written)
    except (ValueError, OverflowError, pa.ArrowException) as error:
        raise DataError(misfit(field, error)) from None
    return naming_bad_cells(functools.partial(from_written, field=field), array)


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and isinstance(value.get("b64"), str)


def _is_scalar(value: object) -> bool:
    return _is_base64(value) if isinstance(value, dict) else not isinstance(value, list)


def _coerced(value: Any, target: pa.DataType) -> Any:
    """Converts a parsed JSON value to what pyarrow takes for `target`, or raises ValueError."""
    types = pa.types
    kind = type(value)
    if value is None or (value == {} and types.is_null(target)):
        return None
    if types.is_list(target) and kind is list:
        return [_coerced(item, target.value_type) for item in value]
    if kind is list and len(value) == 2 and getattr(target, "names", None) == ["key", "value"]:
        value, kind = {"key": value[0], "value": value[1]}, dict  # An entry of a map.
    if types.is_struct(target) and kind is dict and value.keys() <= set(target.names):
        return {name: _coerced(item, target.field(name).type) for name, item in value.items()}
    if types.is_decimal(target) and kind in (int, float, decimal.Decimal):
        return decimal.Decimal(str(value))
    if kind is decimal.Decimal:
        if types.is_string(target):
            return str(value)
        if math.isinf(float(value)):
            raise ValueError(f"it holds {value}")
        value = float(value)
        kind = float
    if types.is_string(target):
        return value if kind is str else _as_json_text(value)
    if types.is_binary(target) and kind is str:
        return value.encode()
    if types.is_binary(target) and kind is dict and _is_base64(value):
        return binascii.a2b_base64(value["b64"], strict_mode=True)
    if kind is str and _QUOTED_NUMBER.fullmatch(value) and is_number(target):
        return _coerced(json.loads(value), target)  # BigQuery quotes its integers.
    if types.is_floating(target) and (kind in (int, float) or value in NON_FINITE_WORDS):
        return value if kind is not str else float(value)
    if types.is_integer(target) and (kind is int or (kind is float and value.is_integer())):
        return int(value)
    if types.is_boolean(target) and kind is bool:
        return value
    raise ValueError(f"it holds {json.dumps(value, default=float)[:40]}")


def _as_json_text(value: object) -> str:
    if not isinstance(value, (list, dict)):
        return json.dumps(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=float)


def is_readable_as_text(schema: Collection[pa.Field]) -> bool:
    """Whether values of these types, written to CSV or JSON, can be parsed back into them."""
    if any(nesting_of(field.type) > MAX_NESTING for field in schema):
        return False
    leaves = (leaf_type(field.type)[1] for field in spread_fields(schema))
    return all(kind_for(leaf) is not None for leaf in leaves)
