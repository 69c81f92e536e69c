"""Values as JSON text: a column at a time where possible, with the same text either way."""

import base64
import datetime
import decimal
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._blocks import LARGE_BYTES
from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import (
    as_tensor,
    binary_parts,
    cut_out,
    filled,
    is_bytes,
    is_list,
    is_number,
    is_text,
    joined,
    list_array,
    list_parts,
    nulls_of,
    release_unused_memory,
    struct_parts,
    with_nulls,
)
from beam_tfio.columns._schema import leaf_type
from beam_tfio.columns.conversion._far_times import can_be_far, far_time_text
from beam_tfio.columns.conversion._from_python import (
    as_mapping,
    from_python,
    is_missing,
    nanoseconds_in,
)
from beam_tfio.columns.conversion._to_python import to_python

BASE64_START = '{"b64":'
_BYTES_SUFFIX = "_bytes"
_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_PASSTHROUGH_DATETIME
_MINUTE = datetime.timedelta(minutes=1)
_LAST_ODD_OFFSET_NS = 3 * 365 * 86400 * 10**9
"""By 1973 every time zone was a whole number of minutes from UTC."""
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def jsonable(value: object, name: str = "") -> Any:
    """`value` in the types that JSON has. `name` is its field's."""
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, (bytes, bytearray, memoryview)):
        if not name.endswith(_BYTES_SUFFIX):
            try:
                return str(value, "utf-8")
            except UnicodeDecodeError:
                pass
        return as_base64(value)
    if value is None or isinstance(value, (str, int)):
        return value
    if (fields := as_mapping(value)) is not None:
        return {key: jsonable(field, str(key)) for key, field in fields.items()}
    if isinstance(value, (list, tuple)):
        return [jsonable(item, name) for item in value]
    if isinstance(value, datetime.timedelta):
        return _seconds(nanoseconds_in(value), "ns")
    if isinstance(value, pa.DurationScalar):
        return _seconds(value.value, value.type.unit)
    return jsonable(_simpler(value, name), name)


def as_base64(value: bytes | bytearray | memoryview) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}


def json_line(row: Mapping[str, Any]) -> bytes:
    try:
        line = orjson.dumps(row, default=jsonable, option=_LINE)
        # Two cases need the slower path below. orjson writes NaN and infinity as null. It also
        # calls `default` without the field's name, so bytes in a `_bytes` field may not have become
        # base64.
        if b"null" not in line and b'_bytes":' not in line:
            return line
    except TypeError:
        pass
    return _dumps(jsonable(row), "a row") + b"\n"


def json_objects(columns: Mapping[str, pa.Array], length: int, end: bytes = b"") -> pa.Array:
    if not columns:
        return pa.repeat(pa.scalar(b"{}" + end, pa.large_binary()), length)
    parts: list[pa.Array | bytes] = []
    for name, column in columns.items():
        parts.append((b"," if parts else b"{") + _dumps(name, "a column's name") + b":")
        parts.append(filled(json_cells(column, name), b"null"))
    return joined(*parts, b"}" + end)


def json_cells(column: pa.Array, name: str) -> pa.Array:
    """Each value's JSON text, or null for a null."""
    cells = _arrow_cells(column, name)
    release_unused_memory(column.nbytes)
    return json_values(to_python(column), name) if cells is None else cells


def list_cells(lists: pa.Array, cells_of: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`cells_of` gives the JSON of the lists' values."""
    lengths, values = list_parts(lists)
    items = list_array(lengths, filled(cells_of(values), b"null"), nulls_of(lists))
    return joined(b"[", pc.binary_join(items, pa.scalar(b",", pa.large_binary())), b"]")


def _simpler(value: object, name: str) -> Any:
    """Converts a value that `jsonable` has no case for into a simpler one, for it to try again."""
    if is_missing(value):
        return None
    # numpy's `tolist` returns a plain integer for a time that Python's types cannot hold.
    if isinstance(value, (np.datetime64, np.timedelta64)) and isinstance(value.tolist(), int):
        return to_python(from_python([value], name))[0]
    if isinstance(value, (np.ndarray, np.generic)):
        has_times = value.dtype.kind in "mM" and value.ndim
        return list(np.asarray(value)) if has_times else value.tolist()
    if isinstance(value, pa.Scalar) and can_be_far(value.type):
        return far_time_text(value)
    if isinstance(value, pa.Scalar):
        return value.cast(pa.string()).as_py().replace(" ", "T")
    if isinstance(value, datetime.datetime) and (offset := value.utcoffset()) and offset % _MINUTE:
        value = value.astimezone(datetime.UTC)  # Few parsers take an offset with seconds.
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return str(value)
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString()
    if hasattr(value, "to_rfc3339"):  # Beam's Timestamp.
        return value.to_rfc3339()
    raise DataError(
        f"Field {name!r} holds a {type(value).__name__}, which has no JSON form. Convert it first."
    )


def _seconds(count: int, unit: str) -> Any:
    """The seconds as a float if that keeps every digit, and otherwise as JSON text."""
    digits = decimal.Decimal(count).scaleb(-_DIGITS[unit])
    is_exact = decimal.Decimal(repr(float(digits))) == digits
    return float(digits) if is_exact else orjson.Fragment(f"{digits:f}")


def _dumps(value: object, what: str) -> bytes:
    try:
        text = orjson.dumps(value)
        # Copied, as orjson's result keeps a buffer of 4 kB however short it is.
        return text if len(text) >= LARGE_BYTES else bytes(memoryview(text))
    except TypeError as error:
        raise DataError(
            f"Cannot write {what} as JSON: {error}. Convert it to text first."
        ) from None


def json_values(values: Iterable[Any], name: str) -> pa.Array:
    """Like `json_cells`, for Python values."""
    what = f"field {name!r}"
    cells = [None if value is None else _dumps(jsonable(value, name), what) for value in values]
    return pa.array([None if cell == b"null" else cell for cell in cells], pa.large_binary())


def _number_cells(numbers: np.ndarray) -> pa.Array | None:
    if numbers.dtype.kind == "f":
        if not np.isfinite(numbers).all():
            return None
        # As doubles, so that the text is that of the Python floats in a single row.
        numbers = numbers.astype(np.float64, copy=False)
    return number_texts(numbers)


def number_texts(numbers: np.ndarray) -> pa.Array:
    """The JSON text of each row of a numpy array. A float32 gets only the digits that it needs."""
    text = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
    # Each row has `per_row` numbers, so every `per_row`-th comma separates two rows.
    per_row = numbers.size // len(numbers)
    commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
    row_commas = commas[per_row - 1 :: per_row]
    # The outer brackets, at the first and last byte, belong to no row.
    starts = np.append(0, row_commas) + 1
    ends = np.append(row_commas, len(text) - 1)
    return cut_out(text, starts, ends)


def _arrow_cells(array: pa.Array, name: str) -> pa.Array | None:
    """The JSON of a whole column at once, or None if its values must be converted one by one."""
    types = pa.types
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.large_binary())
    if is_text(array.type) or (is_bytes(array.type) and not name.endswith(_BYTES_SUFFIX)):
        return _text_cells(array)
    if is_list(array.type):
        tensor = as_tensor(array) if is_number(leaf_type(array.type)[1]) else None
        if tensor is not None and tensor.size and (cells := _number_cells(tensor)) is not None:
            return cells
        return list_cells(array, lambda values: json_cells(values, name))
    if types.is_struct(array.type):
        return with_nulls(json_objects(struct_parts(array), len(array)), nulls_of(array))
    if types.is_integer(array.type) or types.is_boolean(array.type):
        return array.cast(pa.large_string()).cast(pa.large_binary())
    if getattr(array.type, "unit", None) == "ns" and not types.is_duration(array.type):
        if getattr(array.type, "tz", None) and pc.min(array).value < _LAST_ODD_OFFSET_NS:
            array = array.cast(pa.timestamp("ns", "UTC"))  # Arrow would drop an offset's seconds.
        # Python's own times stop at microseconds.
        return _text_cells(pc.replace_substring(array.cast(pa.large_string()), " ", "T"))
    if types.is_floating(array.type):
        cells = _number_cells(array.cast(pa.float64()).fill_null(0).to_numpy())
        return None if cells is None else with_nulls(cells, nulls_of(array))
    return None


def _text_cells(array: pa.Array) -> pa.Array | None:
    try:
        text = array.cast(pa.large_binary()).cast(pa.large_string()).cast(pa.large_binary())
    except pa.ArrowInvalid:
        return None  # Not UTF-8.
    data, _ = binary_parts(text)
    needs_escapes = ((data < 0x20) | (data == ord('"')) | (data == ord("\\"))).any()
    return None if needs_escapes else joined(b'"', text, b'"')
