"""How each column type is stored in an Example's features, and how it is restored.

docs/tables.md has the mapping as a table.
"""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import (
    is_bytes,
    is_list,
    is_text,
    list_array,
    list_parts,
    lone_values,
    nulls_of,
    numpy_dtype,
)
from beam_tfio.columns._bad_rows import by_column, naming_bad_cells
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._casts import cast_numbers
from beam_tfio.columns._conform import cast
from beam_tfio.columns._schema import (
    canonical,
    fields_inside,
    for_each_schema,
    is_exact,
    leaf_type,
    map_leaves,
    shape_of,
    spell_field,
    spell_type,
    spread_fields,
)
from beam_tfio.columns.conversion._from_python import from_python, is_sequence
from beam_tfio.columns.conversion._objects import is_objects, objects_in
from beam_tfio.examples._messages import BYTES, FLOAT, INT64, VALUE_TYPES
from beam_tfio.examples._nesting import as_declared, as_stored, flattened, gathered, spread

Narrowed = dict[str, np.ndarray]
"""For each feature, the 64-bit floats that lost digits when they were stored in 32 bits."""

_NEEDING_NO_CHECK = {
    **{value_type: value_type for value_type in VALUE_TYPES.values()},
    **dict.fromkeys([pa.string(), pa.binary()], pa.large_binary()),
}
"""The types whose every value can be stored, each with the type that it is stored as."""


def kind_for(data_type: pa.DataType, exact: bool = False) -> str | None:
    """The kind of feature that holds a scalar type, if any does."""
    types = pa.types
    if types.is_floating(data_type):
        return INT64 if exact and data_type == pa.float64() else FLOAT
    if types.is_integer(data_type) or types.is_boolean(data_type):
        return INT64
    if types.is_temporal(data_type) and not types.is_interval(data_type):
        return INT64
    if is_text(data_type) or is_bytes(data_type) or types.is_decimal(data_type):
        return BYTES
    return BYTES if types.is_null(data_type) else None


@for_each_schema
def stored_fields(schema: pa.Schema) -> list[pa.Field]:
    """One field for each feature, with structs spread out. Refuses what an Example cannot hold."""
    fields = list(spread_fields(schema))
    for field in fields:
        _check_storable(field.name, leaf_type(field.type)[1] if shape_of(field) else field.type)
    for name, count in Counter(field.name for field in fields).items():
        if count > 1:
            raise DataError(f"Two columns would both be stored as {name!r}. Rename one.")
    return fields


def to_features(rows: RowBatch, narrowed: Narrowed) -> dict[str, pa.Array]:
    """The rows as features. Raises BadRowsError for those that an Example cannot hold."""

    def stored(field: pa.Field, array: pa.Array) -> pa.Array:
        return _stored(field.name, as_stored(field, array), narrowed, is_exact(field))

    def stored_or_named(column: tuple[pa.Field, pa.Array]) -> pa.Array:
        field, array = column
        return naming_bad_cells(functools.partial(stored, field), array)

    fields = stored_fields(rows.schema)
    arrays = (array for column in rows.columns.values() for array in spread(column))
    features = by_column(stored_or_named, zip(fields, arrays, strict=True))
    return {field.name: feature for field, feature in zip(fields, features, strict=True)}


def lists_of(values: list[Any], name: str) -> pa.Array:
    """Python values as an Example holds them: a lone value is a list of one."""
    return from_python([v if v is None or is_sequence(v) else [v] for v in values], name)


def as_one_type(column: pa.Array, name: str) -> pa.Array:
    """Turns a mix of values and lists, as a kept feature can be, into lists only."""
    values = objects_in(column) if is_objects(column.type) else []
    return lists_of(values, name) if any(map(is_sequence, values)) else column


def as_kind(array: pa.Array, name: str, kind: str, *, sequence: bool) -> pa.Array:
    """A column as the kind of feature that a model parses it as."""
    if not sequence:
        array = flattened(array)
    elif leaf_type(array.type)[0] == 1:
        lengths, values = list_parts(array)
        array = list_array(lengths, _as_lists(values), nulls_of(array))
    _check_storable(name, array.type)
    target = VALUE_TYPES[kind]

    def convert(values: pa.Array) -> pa.Array:
        if not len(values) or (kind == BYTES and (is_text(values.type) or is_bytes(values.type))):
            return values.cast(target) if len(values) else pa.array([], target)
        if kind == BYTES:
            raise DataError(f"field {name!r} holds {spell_type(values.type)} where text is needed")
        try:
            dtype = numpy_dtype(target)
            return pa.array(cast_numbers(values.to_numpy(zero_copy_only=False), dtype))
        except DataError as error:
            raise DataError(f"field {name!r} {error}") from None

    return _map_values(name, _as_lists(array), convert)


def from_features(
    features: Mapping[str, pa.Array], schema: pa.Schema, length: int
) -> dict[str, pa.Array]:
    """Restores the columns of `schema`. A feature that it does not list is an error, not a loss."""
    unknown = features.keys() - {field.name for field in stored_fields(schema)}
    if unknown:
        raise DataError(
            f"The records have features that the schema lacks: {', '.join(sorted(unknown))}. "
            "Add them to the schema, or choose the columns to read."
        )
    return {field.name: _restored(field, features, length) for field in schema}


def decoded_values(feature: pa.Array, stored: pa.Field) -> pa.Array:
    """A feature's integers as the times or floats that they stand for, still in their lists."""
    _, leaf = leaf_type(stored.type)
    if leaf_type(feature.type)[1] != pa.int64():
        return feature
    return _map_values(stored.name, feature, lambda v: v.cast(_integer_of_width(leaf)).view(leaf))


def _check_storable(name: str, data_type: pa.DataType) -> None:
    depth, scalar = leaf_type(data_type)
    if depth > 2 or kind_for(scalar) is None:
        raise DataError(
            f"Column {name!r} is {spell_type(data_type)}, which an Example cannot hold: it takes "
            "values, lists, lists of lists, tensors and structs of those. Leave the column out, or encode "
            "it as text first."
        )


def _as_lists(array: pa.Array) -> pa.Array:
    if is_list(array.type):
        return array
    nulls = nulls_of(array)
    lengths = np.ones(len(array), np.int64) if nulls is None else ~nulls
    return list_array(lengths, array if nulls is None else array.drop_null(), nulls)


def _map_values(name: str, array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not is_list(array.type):
        if array.null_count:
            raise DataError(
                f"Column {name!r} has a null inside a list, which an Example cannot hold. "
                "Fill or drop such nulls first."
            )
        return convert(array)
    lengths, values = list_parts(array)
    return list_array(lengths, _map_values(name, values, convert), nulls_of(array))


def _stored(name: str, array: pa.Array, narrowed: Narrowed, exact: bool) -> pa.Array:
    is_plain_list = pa.types.is_list(array.type) and not array.values.null_count
    value_type = array.type.value_type if is_plain_list else array.type
    if (stored_type := _NEEDING_NO_CHECK.get(value_type)) is not None:
        if stored_type == value_type:
            return array
        return array.cast(pa.list_(stored_type) if is_plain_list else stored_type)

    def convert(values: pa.Array) -> pa.Array:
        kind = kind_for(values.type, exact)
        if kind == BYTES:
            text = values.cast(pa.large_string()) if pa.types.is_decimal(values.type) else values
            return text.cast(pa.large_binary())
        if pa.types.is_temporal(values.type):
            return values.view(_integer_of_width(values.type)).cast(pa.int64())
        numbers = values.to_numpy(zero_copy_only=False)
        if kind == INT64 and numbers.dtype == np.float64:
            return pa.array(numbers.view(np.int64))
        try:
            stored = cast_numbers(numbers, np.dtype(np.float32 if kind == FLOAT else np.int64))
        except DataError as error:
            remedy = (
                "floats='exact' (--floats exact)"
                if kind == FLOAT
                else "the type string in a schema"
            )
            raise DataError(f"Column {name!r} {error}. Store it with {remedy}.") from None
        if numbers.dtype == np.float64:
            narrowed[name] = numbers[(stored != numbers) & ~np.isnan(numbers)]
        return pa.array(stored)

    return _map_values(name, _as_lists(array), convert)


def _integer_of_width(data_type: pa.DataType) -> pa.DataType:
    return pa.int32() if data_type.bit_width == 32 else pa.int64()


def _ascii_text(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Views ASCII bytes as text, or gives None. Arrow's cast is slow for short values."""
    if array.type != pa.large_binary() or target != pa.string() or array.offset:
        return None
    validity, offsets, data = array.buffers()
    if data is None or data.size >= 1 << 31 or np.frombuffer(data, np.uint8).max(initial=0) >= 0x80:
        return None
    narrow = pa.py_buffer(np.frombuffer(offsets, np.int64, len(array) + 1).astype(np.int32))
    return pa.Array.from_buffers(target, len(array), [validity, narrow, data], array.null_count)


def _restored(field: pa.Field, features: Mapping[str, pa.Array], length: int) -> pa.Array:
    """Rebuilds one column, with the field's type, from the decoded features."""
    depth, scalar = leaf_type(field.type)
    if pa.types.is_struct(scalar):
        children = [_restored(child, features, length) for child in fields_inside(field)]
        return gathered(children, field.type, length)
    array = features.get(field.name)
    if array is None:
        return pa.nulls(length, field.type)
    if array.type == field.type and not field.metadata:
        return array
    if is_objects(array.type):
        array = from_python(objects_in(array), field.name)
    if array.null_count == length:
        return pa.nulls(length, field.type)
    restore = functools.partial(_restored_values, scalar=scalar, exact=is_exact(field))
    try:
        array = as_declared(field, array) if field.metadata else array
        if _needs_only_a_cast(array.type, field.type):
            return _ascii_text(array, field.type) or array.cast(field.type)
        array = _as_lists(array)
        if depth == 0 and leaf_type(array.type)[0] == 1:
            lengths, values = list_parts(array)
            values = _map_values(field.name, values, restore)
            if lengths.max() > 1:
                raise DataError(f"holds a list of {lengths.max()} values")
            return lone_values(lengths, values)
        return _map_values(field.name, array, restore).cast(field.type)
    except (DataError, pa.ArrowException) as error:
        raise DataError(
            f"Feature {field.name!r} does not fit its type in the schema, "
            f"{spell_field(field)}: {str(error)[:160]}. Correct the schema."
        ) from None


@functools.lru_cache(256)
def _needs_only_a_cast(found: pa.DataType, wanted: pa.DataType) -> bool:
    text_as_bytes = map_leaves(wanted, lambda leaf: pa.binary() if is_text(leaf) else leaf)
    return bool(canonical(found) == text_as_bytes)


def _restored_values(values: pa.Array, scalar: pa.DataType, exact: bool) -> pa.Array:
    if not len(values):
        return pa.array([], scalar)
    if values.type not in (pa.int64(), pa.float32(), pa.large_binary(), pa.binary()):
        # The values were already decoded with the schema of their own file.
        return cast(values, scalar)
    if (kind_for(scalar, exact) == BYTES) != is_bytes(values.type):
        raise DataError(f"holds {spell_type(values.type)}")
    if is_bytes(values.type):
        text = values.cast(pa.large_string()) if pa.types.is_decimal(scalar) else values
        return text.cast(scalar)
    if pa.types.is_temporal(scalar) or (
        exact and values.type == pa.int64() and scalar == pa.float64()
    ):
        return values.cast(_integer_of_width(scalar)).view(scalar)
    return pa.array(cast_numbers(values.to_numpy(), numpy_dtype(scalar)))
