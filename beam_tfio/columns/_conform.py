"""Making columns fit a type, without changing a value."""

import datetime
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import (
    is_list,
    is_number,
    list_array,
    list_parts,
    nulls_of,
    numpy_dtype,
    struct_array,
    struct_parts,
)
from beam_tfio.columns._casts import cast_numbers
from beam_tfio.columns._fixed_sizes import check_sizes
from beam_tfio.columns._schema import spell_type
from beam_tfio.columns.conversion._extensions import plain_array, plain_type

_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])


def conform_column(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        conformed = cast(column, field.type)
    except (DataError, pa.ArrowException) as error:
        raise DataError(
            f"Column {field.name!r} does not fit the type {spell_type(field.type)}: "
            f"{str(error)[:200].rstrip('.')}. Give it a wider type in the schema."
        ) from None
    check_sizes(conformed, field)
    return conformed


def conform_columns(
    columns: Mapping[str, pa.Array], schema: pa.Schema, length: int
) -> dict[str, pa.Array]:
    """The schema's columns, in its order. One that is not among `columns` is null."""
    nulls = pa.nulls(length)
    return {field.name: conform_column(columns.get(field.name, nulls), field) for field in schema}


def cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Casts an array. Only a cast from one float type to another may change a value.

    Any other change raises DataError or an Arrow error.
    """
    types = pa.types
    source = array.type
    if source == target:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if types.is_dictionary(source):
        return cast(array.dictionary_decode(), target)
    if plain_type(source) != source:
        return cast(plain_array(array), target)
    if _has_offsets(source) and _has_offsets(target) and source.value_type == target.value_type:
        return array.cast(target)  # Only the width of the offsets changes.
    nulls = nulls_of(array)
    if is_list(source) and is_list(target):
        is_tensor = types.is_fixed_size_list(source) and nulls is None
        if is_tensor and target == pa.list_(source.value_type):
            # Models usually return this type, and Arrow can cast it in one call.
            return array.cast(target)
        lengths, values = list_parts(array)
        return list_array(lengths, cast(values, target.value_type), nulls).cast(target)
    if types.is_struct(source) and types.is_struct(target):
        if extra := set(source.names) - set(target.names):
            raise DataError(f"it has fields that the type lacks: {', '.join(sorted(extra))}")
        fields = conform_columns(struct_parts(array), pa.schema(target), len(array))
        return struct_array(fields, len(array), nulls)
    if is_number(source) and is_number(target):
        present = array if nulls is None else array.fill_null(pa.scalar(0).cast(source))
        dtype = numpy_dtype(target)
        return pa.array(cast_numbers(present.to_numpy(zero_copy_only=False), dtype), mask=nulls)
    if (types.is_floating(source) or types.is_integer(source)) and types.is_decimal(target):
        # Go through text. A direct cast would round a float, and would refuse an integer whose type
        # is too wide even if its value fits.
        return array.cast(pa.string()).cast(target)
    if types.is_decimal(source) and types.is_floating(target):
        floats = array.cast(pa.string()).cast(target)
        if not floats.cast(pa.string()).cast(source).equals(array):
            raise DataError("a float would round it")
        return floats
    if types.is_interval(source) and types.is_duration(target):
        return _interval_lengths(array).cast(target)
    result = array.cast(target)
    # Arrow's safe cast silently drops the time of day when it casts a timestamp to a date, and
    # drops the date when it casts to a time.
    if types.is_timestamp(source) and (
        types.is_time(target) or (types.is_date(target) and not result.cast(source).equals(array))
    ):
        raise DataError("it holds a date and a time of day")
    return result


def _has_offsets(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_list(data_type) or pa.types.is_large_list(data_type))


def _interval_lengths(array: pa.Array) -> pa.Array:
    """SQL's intervals as durations, with days of 24 hours. Arrow has no such cast."""
    parts = np.frombuffer(array.buffers()[1], _INTERVAL, array.offset + len(array))[array.offset :]
    nulls = nulls_of(array)
    months, days, nanoseconds = (
        pa.array(parts[name], mask=nulls) for name in _INTERVAL.fields or ()
    )
    if pc.not_equal(months, 0).true_count:
        raise DataError("it holds months, which have no fixed length, so count them with date_diff")
    # DuckDB counts microseconds, so a remainder means that the conversion to nanoseconds
    # overflowed.
    if (np.asarray(nanoseconds.drop_null()) % 1000).any():
        raise DataError("it holds over 292 years that are not given as days")
    time_part = nanoseconds.cast(pa.duration("ns")).cast(pa.duration("us"))
    days_part = pc.multiply_checked(days, pa.scalar(datetime.timedelta(days=1)))
    return pc.add_checked(days_part, time_part)
