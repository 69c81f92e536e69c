"""Arrow types and schemas: their canonical forms, their names, and how two are merged."""

import difflib
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import is_bytes, is_list, is_text
from beam_tfio.columns._fixed_sizes import FIXED_SIZES
from beam_tfio.columns.conversion._extensions import TENSOR, extension_name, plain_type

R = TypeVar("R")

PATH_SEPARATOR = "."
# Keys in a field's metadata. They record what the type alone does not say about how an Example
# stores the field.
_EXACT = b"beam_tfio.floats"
_SHAPE = b"beam_tfio.shape"
_STEPS = b"beam_tfio.steps"
_NOTES = (_EXACT, _SHAPE, _STEPS, FIXED_SIZES)
_MOST_LISTED_NAMES = 100
SIMPLE_TYPES = {
    "null": pa.null(),
    "bool": pa.bool_(),
    **{name: pa.type_for_alias(name) for name in ("int8", "int16", "int32", "int64")},
    **{name: pa.type_for_alias(name) for name in ("uint8", "uint16", "uint32", "uint64")},
    "float16": pa.float16(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "string": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
}
_TYPE_NAMES = {data_type: name for name, data_type in SIMPLE_TYPES.items()}


def for_each_schema(function: Callable[[pa.Schema], R]) -> Callable[[pa.Schema], R]:
    """Caches a function's results for the last 8 schemas.

    Unlike `lru_cache`, it searches by equality, because hashing a wide schema takes far longer than
    comparing it.
    """
    known: deque[tuple[pa.Schema, R]] = deque(maxlen=8)

    @functools.wraps(function)
    def remembering(schema: pa.Schema) -> R:
        for other, result in known.copy():
            if schema.equals(other, check_metadata=True):
                return result
        known.appendleft((schema, result := function(schema)))
        return result

    return remembering


def is_exact(field: pa.Field) -> bool:
    """Whether the field's 64-bit floats are stored bit for bit, not narrowed."""
    return _EXACT in (field.metadata or ())


def exact(field: pa.Field) -> pa.Field:
    return _noted(field, {_EXACT: b"exact"})


def inexact(field: pa.Field) -> pa.Field:
    return field.with_metadata(
        {key: note for key, note in (field.metadata or {}).items() if key != _EXACT}
    )


def shape_of(field: pa.Field) -> tuple[int, ...] | None:
    """The shape of each row's tensor, which is stored flat. The first size may be -1, for any."""
    note = (field.metadata or {}).get(_SHAPE)
    return None if note is None else tuple(map(int, note.split(b",")))


def shaped(field: pa.Field, shape: Iterable[int]) -> pa.Field:
    return _noted(field, {_SHAPE: b",".join(b"%d" % size for size in shape)})


def tensor_field(name: str, leaf: pa.DataType, shape: Sequence[int]) -> pa.Field:
    field = pa.field(name, in_lists(leaf, len(shape)))
    return shaped(field, shape) if list(shape) not in ([], [-1]) else field


def item_field(field: pa.Field) -> pa.Field:
    """The field of each element of a column of lists. It keeps the rest of a shape."""
    if not is_list(field.type):
        return field
    item = pa.field(field.name, field.type.value_type)
    if is_exact(field):
        item = exact(item)
    inner_shape = (shape_of(field) or ())[1:]
    return shaped(item, inner_shape) if inner_shape else item


def has_steps(field: pa.Field) -> bool:
    """Whether each item of its lists is a step of a SequenceExample."""
    return _STEPS in (field.metadata or ())


def with_steps(field: pa.Field) -> pa.Field:
    return _noted(field, {_STEPS: b"each"})


def _noted(field: pa.Field, notes: dict[bytes, bytes] | None) -> pa.Field:
    return field.with_metadata((field.metadata or {}) | notes) if notes else field


def in_lists(data_type: pa.DataType, depth: int) -> pa.DataType:
    return pa.list_(in_lists(data_type, depth - 1)) if depth else data_type


def has_float64(field: pa.Field) -> bool:
    return any(leaf_type(inner.type)[1] == pa.float64() for inner in spread_fields([field]))


def map_leaves(data_type: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same lists and structs, with each type inside them changed."""
    if (plain := plain_type(data_type)) is not data_type:
        return map_leaves(plain, change)
    if pa.types.is_dictionary(data_type):
        return map_leaves(data_type.value_type, change)
    if is_list(data_type):
        return pa.list_(map_leaves(data_type.value_type, change))
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, map_leaves(field.type, change)) for field in data_type])
    return change(data_type)


def leaf_type(data_type: pa.DataType) -> tuple[int, pa.DataType]:
    """How many levels of list it has, and the type inside them."""
    depth = 0
    while is_list(data_type):
        depth = depth + 1
        data_type = data_type.value_type
    return depth, data_type


def spread_fields(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    """The fields with structs spread out under dotted names. A list of structs gives lists."""
    for field in fields:
        if pa.types.is_struct(leaf_type(field.type)[1]):
            yield from spread_fields(fields_inside(field))
        else:
            yield field


def fields_inside(struct: pa.Field) -> list[pa.Field]:
    depth, children = leaf_type(struct.type)
    return [
        pa.field(
            struct.name + PATH_SEPARATOR + child.name,
            in_lists(child.type, depth),
            metadata=struct.metadata,
        )
        for child in children
    ]


def canonical(data_type: pa.DataType) -> pa.DataType:
    """One type for each family whose members differ only in how Arrow lays them out."""
    return _canonical(plain_type(data_type))


@functools.lru_cache(1024)
def _canonical(data_type: pa.DataType) -> pa.DataType:
    return map_leaves(data_type, _canonical_leaf)


def _canonical_leaf(data_type: pa.DataType) -> pa.DataType:
    if is_text(data_type) or pa.types.is_string_view(data_type):
        return pa.string()
    if is_bytes(data_type) or pa.types.is_binary_view(data_type):
        return pa.binary()
    return pa.date32() if pa.types.is_date(data_type) else data_type


@for_each_schema
def canonical_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(canonical_field, schema))


def canonical_field(field: pa.Field) -> pa.Field:
    notes = {key: note for key, note in (field.metadata or {}).items() if key in _NOTES}
    plain = pa.field(field.name, canonical(field.type), metadata=notes or None)
    return shaped(plain, field.type.shape) if extension_name(field.type) == TENSOR else plain


def widest(
    first: pa.Schema, second: pa.Schema, places: tuple[str, str] = ("some rows", "others")
) -> pa.Schema:
    """The narrowest schema that holds the rows of both. `places` names the two, for an error."""
    if first.equals(second, check_metadata=True):
        return first
    fields = {field.name: field for field in first}
    for field in second:
        other = fields.setdefault(field.name, field)
        try:
            wide = other.with_type(_wider(other.type, field.type))
        except (pa.ArrowException, TypeError):
            raise DataError(
                f"Column {field.name!r} is {spell_type(other.type)} in {places[0]} and "
                f"{spell_type(field.type)} in {places[1]}. Give it one type, or pass a schema. If "
                f"it is a kept feature, keep '{field.name}[]' to always get a list."
            ) from None
        if conflict := shape_conflict(other, field, places):
            raise DataError(f"{conflict} Give it one shape.")
        fields[field.name] = _noted(wide, field.metadata)
    return pa.schema(fields.values())


def shape_conflict(first: pa.Field, second: pa.Field, places: tuple[str, str]) -> str | None:
    one = shape_of(first)
    other = shape_of(second)
    if one is None or other in (None, one):
        return None
    return f"Column {first.name!r} has the shape {one} in {places[0]} and {other} in {places[1]}."


def widest_stated(
    schemas: Iterable[tuple[pa.Schema, str]], given: pa.Schema, columns: Sequence[str] | None
) -> pa.Schema:
    """The widest of the files' schemas. Each comes with its file's name, for an error.

    The files may disagree on a column that is in `given`, or that is not among `columns`. Such a
    column gets the null type in the result.
    """
    seen: list[tuple[pa.Schema, str]] = []
    wide = pa.schema([])
    given_names = set(given.names)
    last = None
    for whole, place in schemas:
        if last is not None and whole.equals(last, check_metadata=True):
            continue
        last = whole
        wanted = set(whole.names if columns is None else columns) - given_names
        schema = pa.schema(f if f.name in wanted else pa.field(f.name, pa.null()) for f in whole)
        try:
            before = wide
            wide = widest(before, schema, ("other files", place))
        except DataError:
            # Look for the earlier file that disagrees, so that the error can name both files.
            for earlier, earlier_place in seen:
                widest(earlier, schema, (earlier_place, place))
            raise
        if wide is not before:
            seen.append((schema, place))
    return wide


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The narrowest type that holds both. Raises TypeError or an Arrow error if there is none."""
    types = pa.types
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if is_list(first) and is_list(second):
        return pa.list_(_wider(first.value_type, second.value_type))
    if types.is_struct(first) and types.is_struct(second):
        inner = {field.name: field.type for field in first}
        for field in second:
            inner[field.name] = _wider(inner.get(field.name, field.type), field.type)
        return pa.struct(inner)
    for one, other in ((first, second), (second, first)):
        if types.is_date(one) and types.is_timestamp(other) and not other.tz:
            return other
        if types.is_decimal(one) and types.is_floating(other):
            raise TypeError("a float would round the decimal")
    if types.is_timestamp(first) and types.is_timestamp(second) and first.tz and second.tz:
        zone = first.tz if first.tz == second.tz else "UTC"
        first = pa.timestamp(first.unit, zone)
        second = pa.timestamp(second.unit, zone)
    if (
        types.is_decimal(first)
        and types.is_decimal(second)
        and first.precision == 38 == second.precision
    ):
        # Python's decimals are inferred with precision 38, whatever their size. Keep that
        # precision. The later cast refuses a value that does not fit.
        return pa.decimal128(38, max(first.scale, second.scale))
    both = [pa.schema({"": canonical(first)}), pa.schema({"": canonical(second)})]
    return pa.unify_schemas(both, promote_options="permissive").field(0).type


def select(schema: pa.Schema, columns: Sequence[str] | None) -> pa.Schema:
    if columns is None:
        return schema
    if missing := set(columns).difference(schema.names):
        raise no_such_column([name for name in columns if name in missing], schema.names)
    return pa.schema([schema.field(name) for name in columns])


def no_such_column(
    missing: Iterable[str], present: Iterable[str], option: str | None = None, advice: str = ""
) -> DataError:
    """The error for names that the input lacks. `option` is where the user gave them."""
    missing = list(missing)
    present = list(present)
    message = f"The input has no column {', '.join(map(repr, missing))}"
    message += f", which {option} names." if option else "."
    near = [match for name in missing for match in _near_names(name, present)]
    if near:
        message += f" Did you mean {' or '.join(map(repr, dict.fromkeys(near)))}?"
    listed = ", ".join(present[:_MOST_LISTED_NAMES])
    others = len(present) - _MOST_LISTED_NAMES
    more = f" and {others:,} more" if others > 0 else ""
    return DataError(f"{message} It has: {listed}{more}. {advice}".rstrip())


def _near_names(name: str, present: Sequence[str]) -> list[str]:
    by_lower_case = {other.lower(): other for other in present}
    return [by_lower_case[near] for near in difflib.get_close_matches(name.lower(), by_lower_case)]


def overlaid(schema: pa.Schema, stated: pa.Schema) -> pa.Schema:
    """The schema with the fields of `stated` replacing or added to its own.

    If `stated` covers every column, the result also has its order.
    """
    if not len(stated):
        return schema
    if schema.equals(stated):
        return stated
    fields = {field.name: field for field in (*schema, *stated)}
    return stated if len(fields) == len(stated) else pa.schema(fields.values())


def spell_field(field: pa.Field) -> Any:
    """The field's type as a schema file spells it, such as `float32[2, 3]` or `sequence<int64>`."""
    depth, leaf = leaf_type(field.type)
    if (shape := shape_of(field)) and len(shape) == depth:
        return f"{spell_type(leaf)}{list(shape)}"
    spelled = spell_type(field.type)
    return f"sequence<{spell_type(leaf)}>" if has_steps(field) and depth == 1 else spelled


def spell_type(data_type: pa.DataType) -> Any:
    """A type's name; for a struct, a mapping of its fields; for a list of structs, a list."""
    types = pa.types
    data_type = canonical(data_type)
    if is_list(data_type):
        inner = spell_type(data_type.value_type)
        return f"list<{inner}>" if isinstance(inner, str) else [inner]
    if types.is_struct(data_type):
        return {field.name: spell_type(field.type) for field in data_type}
    if types.is_timestamp(data_type):
        return f"timestamp[{data_type.unit}{f', {data_type.tz}' if data_type.tz else ''}]"
    if types.is_time(data_type):
        return f"time[{data_type.unit}]"
    if types.is_decimal(data_type):
        return f"decimal({data_type.precision}, {data_type.scale})"
    return _TYPE_NAMES.get(data_type, str(data_type))
