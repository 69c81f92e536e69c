"""Lists whose length a user's schema has fixed, as in `fixed_size_list<float32>[3]` or `float32[3]`.

The canonical type of every list has a variable length, so the fixed sizes are kept in the field's
metadata. They form a JSON tree that mirrors the type:

- A list is `[size, the tree of its items]`. The size is null if it is not fixed.
- A struct is an object that maps the names of its fields to their trees.
- Any other type is null.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from beam_tfio._errors import BadRowsError
from beam_tfio.columns._arrays import is_list, list_parts, struct_parts

FIXED_SIZES = b"beam_tfio.fixed_sizes"


def sizes_in(data_type: pa.DataType) -> Any:
    """The tree of the type's fixed sizes, or None if it has none."""
    if is_list(data_type):
        tree = [getattr(data_type, "list_size", None), sizes_in(data_type.value_type)]
        return None if tree == [None, None] else tree
    if pa.types.is_struct(data_type):
        return {f.name: tree for f in data_type if (tree := sizes_in(f.type))} or None
    return None


def sizes_of_shape(shape: Sequence[int]) -> Any:
    """The tree for a tensor's shape, in which -1 stands for any size."""
    if not shape:
        return None
    return [shape[0] if shape[0] >= 0 else None, sizes_of_shape(shape[1:])]


def with_sizes(field: pa.Field, tree: Any) -> pa.Field:
    if tree is None:
        return field
    return field.with_metadata((field.metadata or {}) | {FIXED_SIZES: orjson.dumps(tree)})


def check_sizes(column: pa.Array, field: pa.Field) -> None:
    """Raises BadRowsError for the rows that have a list of another length than the field fixes."""
    if (tree := _tree_of(field)) is not None:
        reasons = _wrong_lengths(column, tree, np.arange(len(column)), field.name)
        if reasons:
            raise BadRowsError.of(reasons)


def as_fixed_size_lists(field: pa.Field) -> pa.Field:
    """Moves the fixed sizes out of the field's metadata and into its type, as fixed_size_list."""
    if (tree := _tree_of(field)) is None:
        return field
    others = {key: note for key, note in field.metadata.items() if key != FIXED_SIZES}
    return pa.field(field.name, _fixed_type(field.type, tree), metadata=others or None)


def _tree_of(field: pa.Field) -> Any:
    note = (field.metadata or {}).get(FIXED_SIZES)
    return note and orjson.loads(note)


def _fixed_type(data_type: pa.DataType, tree: Any) -> pa.DataType:
    if isinstance(tree, list) and is_list(data_type):
        size, items = tree
        return pa.list_(_fixed_type(data_type.value_type, items), -1 if size is None else size)
    if isinstance(tree, dict) and pa.types.is_struct(data_type):
        return pa.struct((f.name, _fixed_type(f.type, tree.get(f.name))) for f in data_type)
    return data_type


def _wrong_lengths(array: pa.Array, tree: Any, rows: np.ndarray, name: str) -> dict[int, str]:
    """The reason for each bad row. `rows` has the row that each element of the array belongs to."""
    reasons: dict[int, str] = {}
    if isinstance(tree, list) and is_list(array.type):
        size, inner = tree
        lengths, items = list_parts(array)
        if inner is not None:
            reasons = _wrong_lengths(items, inner, np.repeat(rows, lengths), name)
        if size is not None:
            is_wrong = (lengths != size) & array.is_valid().to_numpy(zero_copy_only=False)
            for row, length in zip(rows[is_wrong].tolist(), lengths[is_wrong], strict=True):
                reasons[row] = (
                    f"Column {name!r} has a list of {length} values, and its shape in the schema "
                    f"needs {size}."
                )
    elif isinstance(tree, dict) and pa.types.is_struct(array.type):
        for child, values in struct_parts(array).items():
            reasons |= _wrong_lengths(values, tree.get(child), rows, f"{name}.{child}")
    return reasons
