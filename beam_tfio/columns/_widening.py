"""Whether a column may get another type without a change to any of its values."""

from collections.abc import Callable

import pyarrow as pa

from beam_tfio.columns._arrays import is_list
from beam_tfio.columns._schema import has_steps, is_exact, shape_of

LeafRule = Callable[[pa.DataType, pa.DataType], bool]
"""Takes two different types, neither a list nor a struct. True if the second holds the first."""


def is_wider_integer(narrow: pa.DataType, wide: pa.DataType) -> bool:
    """Whether `wide` is an integer or decimal type that holds every value of `narrow` exactly."""
    types = pa.types
    if types.is_decimal(narrow) and types.is_decimal(wide):
        keeps_whole_digits = wide.precision - wide.scale >= narrow.precision - narrow.scale
        return bool(keeps_whole_digits and wide.scale >= narrow.scale)
    if not (types.is_integer(narrow) and types.is_integer(wide)):
        return False
    keeps_sign = types.is_signed_integer(wide) or types.is_unsigned_integer(narrow)
    return bool(keeps_sign and wide.bit_width > narrow.bit_width)


def is_wider_number(narrow: pa.DataType, wide: pa.DataType) -> bool:
    if pa.types.is_floating(narrow) and pa.types.is_floating(wide):
        return bool(wide.bit_width > narrow.bit_width)
    return is_wider_integer(narrow, wide)


def is_only_less_known(narrow: pa.DataType, wide: pa.DataType) -> bool:
    """Whether `narrow` equals `wide`, apart from null types and missing struct fields."""
    if narrow == wide or pa.types.is_null(narrow):
        return True
    if is_list(narrow) and is_list(wide):
        return is_only_less_known(narrow.value_type, wide.value_type)
    if pa.types.is_struct(narrow) and pa.types.is_struct(wide):
        inner = {field.name: field.type for field in wide}
        return all(f.name in inner and is_only_less_known(f.type, inner[f.name]) for f in narrow)
    return False


def first_clash(
    first: pa.Schema, second: pa.Schema, widens: LeafRule, *, compares_storage: bool
) -> tuple[pa.Field, pa.Field] | None:
    """Finds the first column whose types in the two schemas are incompatible. Returns both fields.

    Two types are compatible if, at each leaf, they are equal, one is null, or `widens` accepts them
    in either order. A column that only one schema has never clashes. With `compares_storage`, the
    metadata that says how an Example stores the column must also match.
    """
    others = {field.name: field for field in second}
    for field in first:
        other = others.get(field.name)
        if other is None or pa.null() in (field.type, other.type):
            continue
        is_stored_alike = not compares_storage or _storage_of(field) == _storage_of(other)
        if not is_stored_alike or not _go_together(field.type, other.type, widens):
            return field, other
    return None


def _go_together(first: pa.DataType, second: pa.DataType, widens: LeafRule) -> bool:
    if first == second or pa.null() in (first, second):
        return True
    if is_list(first) and is_list(second):
        return _go_together(first.value_type, second.value_type, widens)
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        return not first_clash(pa.schema(first), pa.schema(second), widens, compares_storage=False)
    return widens(first, second) or widens(second, first)


def _storage_of(field: pa.Field) -> object:
    return is_exact(field), shape_of(field), has_steps(field)
