"""The columns of a Delta or Iceberg table, and how they are found in one of its Parquet files.

A table's files are never rewritten when its schema changes. So an old file may have a column under
another name, in a narrower type, or not at all. It may also still hold a column that was dropped.
The same goes for the fields of a struct, at any depth.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from beam_tfio._blocks import bounds_of
from beam_tfio.columns._arrays import (
    is_list,
    list_array,
    list_parts,
    nulls_of,
    struct_array,
    struct_parts,
)
from beam_tfio.columns._conform import cast
from beam_tfio.columns._schema import canonical

FIELD_ID = b"PARQUET:field_id"


class StoredAs(NamedTuple):
    """How a column is recognised in a file."""

    field_id: int | None
    names: tuple[str, ...]
    """The names to look for. They are used only if the column or the file has no field ids."""
    default: object = None
    """The value for a file that lacks the column."""


class TableColumn(NamedTuple):
    name: str
    type: pa.DataType
    stored_as: StoredAs
    children: tuple["TableColumn", ...]
    """A struct's fields, a list's element, or a map's key and value."""


def table_column(field: pa.Field, describe: Callable[[pa.Field], StoredAs]) -> TableColumn:
    """Builds a column from a field of the Arrow schema that the table's library gives."""
    data_type = field.type
    fields = []
    if pa.types.is_map(data_type):
        fields = [data_type.key_field, data_type.item_field]
    elif is_list(data_type):
        fields = [data_type.value_field]
    elif pa.types.is_struct(data_type):
        fields = list(data_type)
    children = tuple(table_column(inner, describe) for inner in fields)

    if pa.types.is_map(data_type):
        data_type = pa.map_(*(canonical(child.type) for child in children))
    elif is_list(data_type):
        data_type = pa.list_(children[0].type)
    elif pa.types.is_struct(data_type):
        data_type = pa.struct((child.name, child.type) for child in children)
    return TableColumn(field.name, data_type, describe(field), children)


def field_id_of(field: pa.Field) -> int | None:
    field_id = (field.metadata or {}).get(FIELD_ID)
    return None if field_id is None else int(field_id)


def stored_names(columns: Sequence[TableColumn], fields: Sequence[pa.Field]) -> dict[str, str]:
    """For each column that is among a file's fields, its name there."""
    by_id = {field_id_of(field): field.name for field in fields}
    by_id.pop(None, None)
    # Spark matches names in any case. An exact match comes first.
    by_name = {field.name.lower(): field.name for field in fields}
    by_name |= {field.name: field.name for field in fields}
    found = {}
    for column in columns:
        field_id, names, _ = column.stored_as
        if by_id and field_id is not None:
            candidates = [by_id.get(field_id)]
        else:
            candidates = [by_name.get(one) for one in (*names, *map(str.lower, names))]
        if name := next(filter(None, candidates), None):
            found[column.name] = name
    return found


def as_in_table(array: pa.Array, column: TableColumn) -> pa.Array:
    """A file's values, with the table's names and types."""
    wanted = column.type
    nulls = nulls_of(array)
    if pa.types.is_struct(wanted) and pa.types.is_struct(array.type):
        stored = struct_parts(array)
        names = stored_names(column.children, list(array.type))
        fields = {
            child.name: as_in_table(stored[names[child.name]], child)
            if child.name in names
            else repeated(child.stored_as.default, child, len(array))
            for child in column.children
        }
        array = struct_array(fields, len(array), nulls)
    elif is_list(wanted) and is_list(array.type):
        lengths, elements = list_parts(array)
        array = list_array(lengths, as_in_table(elements, column.children[0]), nulls)
    elif pa.types.is_map(wanted) and pa.types.is_map(array.type):
        entry_type = pa.struct([array.type.key_field, array.type.item_field])
        lengths, entries = list_parts(array.cast(pa.list_(entry_type)))
        keys, items = map(as_in_table, entries.flatten(), column.children)
        offsets = pa.array(bounds_of(lengths), pa.int32())
        mask = None if nulls is None else pa.array(nulls)
        array = pa.MapArray.from_arrays(offsets, keys, items, mask=mask)
    elif array.type == getattr(wanted, "storage_type", None):
        # Some writers do not mark the 16 bytes of a UUID as one.
        array = pa.ExtensionArray.from_storage(wanted, array)
    return cast(array, canonical(wanted))


def repeated(value: object, column: TableColumn, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, canonical(column.type))
    return pa.repeat(cast(pa.array([value], column.type), canonical(column.type))[0], rows)
