"""Python values as Arrow arrays. No value changes, and a type follows from the values' classes.

Arrow's own inference cuts nanoseconds, drops the time from a mix of dates and times, and gives a
decimal only the precision that the values in one batch need.

`_infer` sorts the values' classes into families, such as numbers, text and lists. All values of a
column must be of one family, which decides how they are converted. If the expected type is certain,
`_narrowed` then casts to it, provided that no value changes.
"""

import dataclasses
import datetime
import decimal
import functools
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import is_list, is_number, list_array, struct_array
from beam_tfio.columns._conform import cast
from beam_tfio.columns._schema import map_leaves
from beam_tfio.columns.conversion._objects import is_objects, object_array

_NULL = pa.null()
_NONE = type(None)
_PLAIN = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
}
_FAMILIES: dict[Any, str] = {
    (bool, np.bool_): "booleans",
    (datetime.timedelta, np.timedelta64, pa.DurationScalar): "durations",
    (int, float, np.number, decimal.Decimal): "numbers",
    (str, bytes, bytearray, memoryview): "text",
    (datetime.datetime, np.datetime64, pa.TimestampScalar): "timestamps",
    (datetime.date, pa.Date32Scalar): "dates",
    datetime.time: "times",
    (list, tuple, np.ndarray): "lists",
}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def as_mapping(row: object) -> Mapping[str, Any] | None:
    """The fields of a dict, a Beam schema row, a named tuple or a dataclass."""
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        fields: Mapping[str, Any] = row._asdict()
        return fields
    if dataclasses.is_dataclass(row) and not isinstance(row, type):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    return None


def is_sequence(value: object) -> bool:
    return isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_missing(value: object) -> bool:
    return type(value) in _missing_classes()


def with_plain_nulls(values: list[Any]) -> list[Any]:
    """The values, with None for pandas' NA and NaT."""
    missing = _missing_classes() - {_NONE}
    if missing.isdisjoint(map(type, values)):
        return values
    return [None if type(value) in missing else value for value in values]


def from_python(
    values: list[Any], name: str, like: pa.DataType = _NULL, *, is_certain: bool = False
) -> pa.Array:
    """An Arrow array of Python values.

    `like` is the type that the values had upstream, or are meant to have.

    With `is_certain`, the array gets that type if the values fit it. Otherwise `like` only decides
    what the classes leave open: the type of nulls, a decimal's scale, and whether a 64-bit integer
    has a sign.
    """
    try:
        return _infer(values, like, is_certain)
    except _ERRORS as error:
        raise DataError(
            f"The values of column {name!r} have no one type ({str(error)[:160]}). Give them all "
            f"the same type. If it is a kept feature, keep '{name}[]' to always get a list."
        ) from None


def unchanged(values: list[Any], name: str) -> pa.Array:
    """An array from which `to_python` returns exactly these values. It pickles them if it must."""
    classes = set(map(type, values)) - {_NONE}
    if classes == {list}:
        items = unchanged(list(itertools.chain.from_iterable(filter(None, values))), name)
        if not is_objects(items.type):
            return _lists_of(values, items)
    elif len(classes) <= 1 and classes <= _PLAIN.keys():
        try:
            return pa.array(values, _PLAIN[classes.pop()] if classes else _NULL)
        except _ERRORS:
            pass  # An integer beyond 64 bits, or text that is not valid Unicode.
    return object_array(values, name)


def steady(data_type: pa.DataType) -> pa.DataType:
    """The type that would be inferred for a column of this type after it became Python values."""

    def widened(leaf: pa.DataType) -> pa.DataType:
        types = pa.types
        unit = "ns" if getattr(leaf, "unit", None) == "ns" else "us"
        if types.is_integer(leaf) and leaf != pa.uint64():
            return pa.int64()
        if types.is_floating(leaf):
            return pa.float64()
        if types.is_decimal(leaf):
            return _widest_decimal(leaf.precision, leaf.scale)
        if types.is_timestamp(leaf):
            return pa.timestamp(unit, leaf.tz)
        if types.is_duration(leaf):
            return pa.duration(unit)
        return pa.time64(unit) if types.is_time(leaf) else leaf

    return map_leaves(data_type, widened)


def _missing_classes() -> set[type]:
    pandas = sys.modules.get("pandas")
    return {_NONE, *(type(getattr(pandas, name, None)) for name in ("NA", "NaT"))}


@functools.lru_cache(256)
def _family(kind: type) -> str:
    if issubclass(kind, Mapping) or hasattr(kind, "_asdict") or dataclasses.is_dataclass(kind):
        return "structs"
    if hasattr(kind, "SerializeToString"):
        return "text"
    if hasattr(kind, "to_rfc3339"):
        return "Beam's timestamps"
    families = (name for bases, name in _FAMILIES.items() if issubclass(kind, bases))
    return next(families, kind.__name__)


def _infer(values: list[Any], like: pa.DataType, is_certain: bool) -> pa.Array:
    classes = set(map(type, values)) - {_NONE}
    if classes & (missing := _missing_classes()):
        values = with_plain_nulls(values)
        classes = classes - missing
    if not classes:
        return pa.nulls(len(values), like if is_certain else steady(like))
    if any(hasattr(kind, "SerializeToString") for kind in classes):
        values = [v.SerializeToString() if hasattr(v, "SerializeToString") else v for v in values]
    if np.ndarray in classes and any(getattr(value, "ndim", 1) == 0 for value in values):
        return _infer([v[()] if type(v) is np.ndarray else v for v in values], like, is_certain)
    family, *others = sorted(set(map(_family, classes)))
    if others:
        raise TypeError(f"it holds {family} and {others[0]}")
    if pa.types.is_map(like) and family == "lists":
        return pa.array(values, like)
    if family == "lists":
        return _lists(values, classes, like.value_type if is_list(like) else _NULL, is_certain)
    if family == "structs":
        return _structs(values, like, is_certain)
    if family == "numbers":
        array = _numbers(values, classes, like)
    elif family in ("timestamps", "durations", "times"):
        array = _times(values, classes, family, like if is_certain else _NULL)
    elif family == "Beam's timestamps":
        array = _beam_times(values)
    else:
        array = pa.array(values)
    return _narrowed(array, like) if is_certain else array


def _lists(values: list[Any], classes: set[type], like: pa.DataType, is_certain: bool) -> pa.Array:
    present = [value for value in values if value is not None]
    layouts = {(v.dtype, v.ndim) for v in present} if classes == {np.ndarray} else set()
    if len(layouts) == 1 and present[0].ndim == 1 and present[0].dtype.kind in "biuf":
        return _lists_of(values, pa.array(np.concatenate(present)))
    return _lists_of(values, _infer(list(itertools.chain.from_iterable(present)), like, is_certain))


def _lists_of(lists: list[Any], items: pa.Array) -> pa.Array:
    lengths = np.array([-1 if value is None else len(value) for value in lists])
    return list_array(np.maximum(lengths, 0), items, lengths < 0)


def _structs(values: list[Any], like: pa.DataType, is_certain: bool) -> pa.Array:
    rows = [as_mapping(value) or {} for value in values]
    inner = {field.name: field.type for field in like} if pa.types.is_struct(like) else {}
    fields = {
        name: _infer([row.get(name) for row in rows], inner.get(name, _NULL), is_certain)
        for name in dict.fromkeys(itertools.chain.from_iterable(rows))
    }
    return struct_array(fields, len(rows), np.array([value is None for value in values]))


def _numbers(values: list[Any], classes: set[type], like: pa.DataType) -> pa.Array:
    if classes == {int}:
        # Try int64 and then uint64, or the reverse if uint64 is the expected type.
        first = like if like == pa.uint64() else pa.int64()
        try:
            return pa.array(values, first)
        except (OverflowError, pa.ArrowInvalid):
            return pa.array(values, pa.int64() if first == pa.uint64() else pa.uint64())
    if len(classes) > 1:  # Arrow would give a mix the type of its numpy scalars.
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    array = pa.array(values)
    if not pa.types.is_decimal(array.type):
        return array
    upstream = like if pa.types.is_decimal(like) else array.type
    scale = max(array.type.scale, upstream.scale)
    digits = array.type.precision - array.type.scale + scale
    return array.cast(_widest_decimal(max(digits, upstream.precision), scale))


def _widest_decimal(precision: int, scale: int) -> pa.DataType:
    return pa.decimal128(38, scale) if precision <= 38 else pa.decimal256(76, scale)


def _times(values: list[Any], classes: set[type], family: str, like: pa.DataType) -> pa.Array:
    """Converts timestamps, durations or times of day. `like` only affects a duration's unit."""
    present = [value for value in values if value is not None]
    if scalars := [value for value in present if isinstance(value, pa.Scalar)]:
        return pa.array(values, scalars[0].type)
    if any(issubclass(kind, np.generic) for kind in classes):
        return _numpy_times(values, present) if len(classes) == 1 else pa.array(values)
    if family == "times":
        if any(value.tzinfo for value in present):
            raise TypeError("it holds a time of day with a time zone")
        array = pa.array(values, pa.time64("us"))
        if not any(hasattr(kind, "nanosecond") for kind in classes):
            return array
        rest = np.array([getattr(value, "nanosecond", 0) for value in values])
        micros = array.view(pa.int64()).fill_null(0).to_numpy()
        return pa.array(1000 * micros + rest, pa.time64("ns"), mask=np.equal(values, None))  # type: ignore[call-overload]
    unit = "ns" if any(getattr(value, "unit", None) == "ns" for value in present) else "us"
    if family == "durations":
        is_coarse = pa.types.is_duration(like) and like.unit in ("s", "ms")
        return _durations(values, unit, like.unit if is_coarse else unit)
    zones = {value.tzinfo for value in present}
    if len(zones) > 1 and None in zones:
        raise TypeError("it holds times with a time zone and times without")
    zone = pa.scalar(present[0]).type.tz if len(set(map(str, zones))) == 1 else "UTC"
    return pa.array(values, pa.timestamp(unit, zone))


def _numpy_times(values: list[Any], present: list[Any]) -> pa.Array:
    dtypes = {value.dtype for value in present}
    dtype = np.result_type(*dtypes)
    unit = np.datetime_data(dtype)[0]
    if unit in ("h", "m") or (dtype.kind == "m" and unit in ("W", "D")):  # Arrow lacks these.
        dtype = np.dtype(f"{dtype.kind}8[s]")
    # numpy silently overflows when it casts a distant time to a finer unit. Cast back to check.
    for own in dtypes - {dtype}:
        some = np.array([value for value in present if value.dtype == own])
        if not np.array_equal(some.astype(dtype).astype(own), some, equal_nan=True):
            raise OverflowError(f"some are too far off for {dtype}")
    return pa.array(np.array(values, dtype))


def _beam_times(values: list[Any]) -> pa.Array:
    texts = pa.array([None if value is None else value.to_rfc3339() for value in values])
    try:
        return texts.cast(pa.timestamp("us", "UTC"))
    except pa.ArrowInvalid:
        return texts.cast(pa.timestamp("ns", "UTC"))


def nanoseconds_in(duration: datetime.timedelta) -> int:
    """Its whole length, with the nanoseconds that pandas' Timedelta adds."""
    microseconds = (duration.days * 86_400 + duration.seconds) * 10**6 + duration.microseconds
    return 1000 * microseconds + getattr(duration, "nanoseconds", 0)


def _durations(values: list[Any], fine: str, coarse: str) -> pa.Array:
    """The durations in the coarse unit if that is exact, and otherwise in the fine unit.

    The coarse unit is preferred because a long duration may overflow in the fine one.
    """
    nanoseconds = [None if value is None else nanoseconds_in(value) for value in values]
    unit = fine if any(n and n % _NANOSECONDS[coarse] for n in nanoseconds) else coarse
    return pa.array([n and n // _NANOSECONDS[unit] for n in nanoseconds], pa.duration(unit))


def _narrowed(array: pa.Array, like: pa.DataType) -> pa.Array:
    """The array in the type `like`, if that is of the same kind and holds every value as it is."""
    if array.type == like or not _kind(like) or _kind(array.type) != _kind(like):
        return array
    try:
        narrow = cast(array, like)
    except (DataError, pa.ArrowException):
        return array
    if not is_number(like):
        return narrow
    before, after = (some.to_numpy(zero_copy_only=False) for some in (array, narrow))
    return narrow if np.array_equal(before, after, equal_nan=True) else array


def _kind(data_type: pa.DataType) -> object:
    """A value shared by types that differ only in width, unit or zone. None for other types."""
    types = pa.types
    if types.is_timestamp(data_type):
        return "instants" if data_type.tz else "local times"
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_time, types.is_duration
    return next((test for test in tests if test(data_type)), None)
