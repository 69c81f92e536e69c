"""Columns that nest in ways an Example does not: structs, tensors, and lists whose items are steps."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import bounds_of
from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import (
    is_list,
    list_array,
    list_parts,
    nested,
    nulls_of,
    struct_array,
    struct_parts,
)
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._schema import has_steps, leaf_type, shape_of, shaped


def spread(array: pa.Array) -> Iterator[pa.Array]:
    """Yields the leaf arrays of a column, in the order in which `spread_fields` yields their
    fields.
    """
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from spread(child)
    elif pa.types.is_struct(leaf_type(array.type)[1]):
        lengths, items = list_parts(array)
        yield from (list_array(lengths, part, nulls_of(array)) for part in spread(items))
    else:
        yield array


def gathered(children: Sequence[pa.Array], data_type: pa.DataType, length: int) -> pa.Array:
    """Rebuilds structs, or lists of structs, from an array for each of their fields."""
    if not is_list(data_type):
        nulls = [child.is_null().to_numpy(zero_copy_only=False) for child in children]
        return struct_array(
            dict(zip(data_type.names, children, strict=True)), length, np.all(nulls, axis=0)
        )
    all_lengths, items = zip(*map(list_parts, children), strict=True)
    if any((lengths != all_lengths[0]).any() for lengths in all_lengths):
        raise DataError(
            f"The lists of the fields {', '.join(leaf_type(data_type)[1].names)} differ in length."
        )
    structs = gathered(items, data_type.value_type, len(items[0]))
    return list_array(all_lengths[0], structs, nulls_of(children[0])).cast(data_type)


def flattened(array: pa.Array) -> pa.Array:
    """The array with one level of list where it has several."""
    if pa.types.is_struct(array.type) and "list<" in str(array.type):
        fields = {name: flattened(part) for name, part in struct_parts(array).items()}
        return struct_array(fields, len(array), nulls_of(array))
    while leaf_type(array.type)[0] > 1:
        outer, lists = list_parts(array)
        inner, values = list_parts(lists)
        totals = bounds_of(inner)[bounds_of(outer)]
        array = list_array(np.diff(totals), values, nulls_of(array))
    return array


def as_stored(field: pa.Field, array: pa.Array) -> pa.Array:
    """The column as an Example stores it: a tensor flat, and each item of a sequence as a step."""
    if has_steps(field) and leaf_type(array.type)[0] == 1:
        lengths, items = list_parts(array)
        return list_array(
            lengths, list_array(np.ones(len(items), np.int64), items), nulls_of(array)
        )
    if shape := shape_of(field):
        if any(
            size >= 0 and sizes - {size} for size, sizes in zip(shape, _sizes(array), strict=False)
        ):
            raise DataError(
                f"Column {field.name!r} has a row whose shape is not {list(shape)}. Pad or drop "
                "such rows first."
            )
        return flattened(array)
    return array


def as_declared(field: pa.Field, array: pa.Array) -> pa.Array:
    """Undoes `as_stored`. Raises DataError with a phrase."""
    depth = leaf_type(array.type)[0]
    shape = shape_of(field)
    if has_steps(field) and depth == 2 and leaf_type(field.type)[0] == 1:
        if list(_sizes(array))[1] - {1}:
            raise DataError("a step does not hold one value")
        return flattened(array)
    if shape and depth == 1:
        lengths = next(_sizes(array))
        step = math.prod(shape[1:])
        if odd := {n for n in lengths if n % step or shape[0] not in (-1, n // step)}:
            raise DataError(f"holds a list of {min(odd)} values")
        return nested(array, shape)
    return array


def with_tensor_shapes(rows: RowBatch) -> RowBatch:
    """Marks columns with more than two levels of list as tensors, with the first row's shape.

    A SequenceExample holds at most two levels, so deeper lists can only be stored flat.
    """
    for index, field in enumerate(rows.schema):
        if field.type.num_fields and leaf_type(field.type)[0] > 2 and not shape_of(field):
            column = rows.data.column(index)
            shape = [max(sizes, default=0) for sizes in _sizes(column.drop_null()[:1])]
            if column.null_count == len(column):
                field = field.with_type(pa.null())
                column = pa.nulls(len(column))
            rows = RowBatch(
                rows.data.set_column(index, shaped(field, shape) if all(shape) else field, column),
                rows.sources,
            )
    return rows


def _sizes(array: pa.Array) -> Iterator[set[int]]:
    """The lengths that occur at each level of list. A null row has none."""
    array = array.drop_null()
    while is_list(array.type):
        lengths, array = list_parts(array)
        yield set(np.unique(lengths).tolist())
