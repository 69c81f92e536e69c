"""Columns to the arrays that an input takes: cast and reshaped, and padded only if that is asked.

A DataError from here is a phrase that fits after "field 'x'".
"""

import itertools
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import as_tensor, is_list, is_number, is_text, list_parts, nulls_of
from beam_tfio.columns._bad_rows import Regroup
from beam_tfio.columns._casts import EXACT_IN_FLOAT64, cast_numbers
from beam_tfio.columns._schema import leaf_type, map_leaves
from beam_tfio.columns.conversion._from_python import is_sequence
from beam_tfio.columns.conversion._objects import is_objects
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.model._signature import STRING, Shape, TensorSpec, has_shape, shape_text
from beam_tfio.records._writer import as_payload, is_record

Cells: TypeAlias = "pa.Array | list[Any]"
"""A column: an Arrow array, or a list of Python values, which goes to numpy without using Arrow."""


def absent_in(column: Cells) -> NDArray[np.bool_]:
    if isinstance(column, list):
        return np.fromiter((cell is None for cell in column), np.bool_, len(column))
    nulls = nulls_of(column)
    return np.zeros(len(column), np.bool_) if nulls is None else nulls


def dense(column: Cells, spec: TensorSpec, row_shape: Shape) -> np.ndarray:
    stacked = _stacked(column, spec)
    values = (
        _as_strings(stacked) if spec.dtype == STRING else cast_numbers(stacked, spec.numpy_dtype)
    )
    return values.reshape(len(values), *_fitted(values.shape[1:], row_shape))


def lengths_of(column: Cells) -> Indices:
    return _peeled(column)[0]


def padded(column: Cells, spec: TensorSpec, value: object, extra: int = 0) -> np.ndarray:
    """Pads rows to the input's fixed length, or else to the longest row's length plus `extra`.

    A row that is too long is an error, and is never truncated.
    """
    if absent_in(column).any():
        raise DataError("holds a null")
    lengths, values = _peeled(column)
    fixed, *inner = spec.shape[1:] if spec.shape else (None,)
    if lengths.max() > (fixed or math.inf):
        raise DataError(f"has {lengths.max()} values, and the most is {fixed}")
    flat = _flat_values(values, spec, tuple(inner) if spec.shape else None)
    width = fixed or int(lengths.max()) + extra
    result = np.full(
        (len(lengths), width, *flat.shape[1:]), dense([value], spec, ())[0], flat.dtype
    )
    result[np.arange(width) < lengths[:, None]] = flat
    return result


def ragged(column: Cells, spec: TensorSpec) -> list[np.ndarray]:
    splits = []
    for axis in range(1, spec.ragged_rank + 1):
        lengths, column = _peeled(column)
        size = spec.shape[axis] if spec.shape else None
        if size is not None and (lengths != size).any():
            raise DataError(
                f"has a list of {lengths[lengths != size][0]} values where {size} are needed"
            )
        splits.append(bounds_of(lengths).astype(spec.splits_dtype))
    return [_flat_values(column, spec, (spec.shape or ())[spec.ragged_rank + 1 :]), *splits]


def sparse(column: Cells, spec: TensorSpec) -> list[np.ndarray]:
    """A sparse input's components.

    A list gives its values at positions 0, 1, 2...; a dict gives `indices` and `values`.
    """
    declared = list(spec.shape or (None, None))
    rows = len(column)
    if isinstance(column, pa.StructArray) or _holds_objects(column):
        column = to_python(column)
    is_mapping = [isinstance(row, Mapping) for row in column] if isinstance(column, list) else []
    if any(is_mapping):
        if not all(is_mapping):
            raise Regroup(is_mapping)
        indices, column = _stated_indices(column, len(declared))
    else:
        indices = np.arange(rows, dtype=np.int64)[:, None]
        for _ in declared[1:]:
            lengths, column = _peeled(column)
            positions = np.arange(lengths.sum()) - np.repeat(bounds_of(lengths)[:-1], lengths)
            indices = np.column_stack([np.repeat(indices, lengths, axis=0), positions])
    # Each axis has a size of at least 1. Otherwise an empty row would get a size of 0 when it is
    # alone, and a positive size in a batch.
    needed = [rows, *(indices[:, 1:].max(axis=0, initial=0) + 1).tolist()]
    shape = [size or least for size, least in zip(declared, needed, strict=True)]
    if (indices < 0).any() or any(least > size for size, least in zip(shape, needed, strict=True)):
        raise DataError(f"has a value outside the shape {shape_text(spec.shape)}")
    return [indices, _flat_values(column, spec, ()), np.array(shape, np.int64)]


def _stated_indices(rows: list[Any], rank: int) -> tuple[Indices, list[Any]]:
    try:
        places = [np.asarray(row["indices"]).reshape(len(row["values"]), rank - 1) for row in rows]
    except (KeyError, TypeError, ValueError):
        raise DataError("is a dict, but not of `indices` and as many `values`") from None
    owners = np.repeat(np.arange(len(rows)), [len(place) for place in places])
    indices = np.column_stack([owners, cast_numbers(np.concatenate(places), np.dtype(np.int64))])
    values = [value for row in rows for value in row["values"]]
    order = np.lexsort(indices.T[::-1])  # Most sparse ops need row-major order.
    return indices[order], [values[index] for index in order.tolist()]


def _flat_values(column: Cells, spec: TensorSpec, shape: Shape) -> np.ndarray:
    if not len(column):
        return np.empty((0, *(size or 0 for size in shape or ())), spec.numpy_dtype)
    try:
        return dense(column, spec, shape)
    except Regroup:
        raise DataError("holds values of different shapes") from None


def _peeled(column: Cells) -> tuple[Indices, Cells]:
    """Removes one level of lists, and returns their lengths and their concatenated contents.

    A null counts as an empty list, and a bare value as a list of one.
    """
    column = to_python(column) if _holds_objects(column) else column
    if not isinstance(column, list):
        if is_list(column.type):
            return list_parts(column)
        return column.is_valid().to_numpy(zero_copy_only=False).astype(np.int64), column.drop_null()
    lists = [[] if row is None else row if is_sequence(row) else [row] for row in column]
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return lengths, list(itertools.chain.from_iterable(lists))


def _stacked(column: Cells, spec: TensorSpec) -> np.ndarray:
    if not isinstance(column, list) and (stacked := _stacked_arrow(column)) is not None:
        return stacked
    rows = column if isinstance(column, list) else to_python(column)
    try:
        stacked = np.array(rows, object if spec.dtype == STRING else None)
    except ValueError:
        stacked = None
    if stacked is None or (stacked.dtype == object and any(map(is_sequence, stacked.flat))):
        if len(rows) == 1:
            raise DataError("holds lists of different lengths")
        shapes = list(map(_outline, rows))
        raise Regroup(shapes if len(set(shapes)) > 1 else range(len(rows)))
    if stacked.dtype == object and all(isinstance(value, Decimal) for value in stacked.flat):
        return stacked if spec.dtype == STRING else stacked.astype(np.float64)
    may_be_rounded = stacked.dtype.kind == "f" and spec.numpy_dtype.kind in "iu"
    if may_be_rounded and (np.abs(stacked) >= EXACT_IN_FLOAT64).any():
        # numpy makes floats of a mix of integers and floats, or of signed and huge integers.
        is_rounded = (np.array(rows, object) != stacked.astype(object)).any()
        if is_rounded and len(rows) > 1:
            raise Regroup(range(len(rows)))
        if is_rounded:
            raise DataError("mixes floats with integers that a float cannot hold")
    return stacked


def _holds_objects(column: Cells) -> bool:
    return not isinstance(column, list) and is_objects(column.type)


def _outline(row: Any) -> tuple[int, ...]:
    """The shape of nested lists, judged by the first element at each level."""
    shape = []
    while is_sequence(row):
        shape.append(len(row))
        row = row[0] if len(row) else None
    return tuple(shape)


def _stacked_arrow(array: pa.Array) -> np.ndarray | None:
    """The rows as one numpy array, or None if they must be converted through Python values."""
    # This fast path matters, because a wide model has hundreds of plain numeric columns.
    if is_number(array.type) and not array.null_count:
        numbers: np.ndarray = array.to_numpy(zero_copy_only=False)
        return numbers
    if is_list(array.type) and len(array) and not array.null_count:
        lengths, _ = list_parts(array)
        if (lengths != lengths[0]).any():
            raise Regroup(lengths.tolist())
    if is_text(leaf_type(array.type)[1]):
        array = array.cast(map_leaves(array.type, lambda _: pa.large_binary()))
    return as_tensor(array)


def _as_strings(values: np.ndarray) -> np.ndarray:
    if values.dtype == object and set(map(type, values.flat)) <= {bytes}:
        return values
    strings = np.empty(values.size, object)
    for index, value in enumerate(values.reshape(-1).tolist()):
        if isinstance(value, str):
            strings[index] = value.encode(errors="surrogatepass")
        elif is_record(value):
            strings[index] = as_payload(value)
        else:
            found = "a null" if value is None else f"a value of type {type(value).__name__}"
            raise DataError(f"holds {found} where text is needed")
    return strings.reshape(values.shape)


def _fitted(shape: tuple[int, ...], wanted: Shape) -> tuple[int, ...]:
    """The shape to which a row of `shape` is reshaped, so that it matches `wanted`.

    Axes of size 1 may be added or dropped, and a flat list may be folded into several axes. Any
    other mismatch is an error, because reshaping would scramble the values.
    """
    if wanted is None or has_shape(shape, wanted):
        return shape
    core = tuple(size for size in wanted if size != 1)
    squeezed = tuple(size for size in shape if size != 1)
    for candidate in (shape, squeezed):
        if has_shape(candidate, core):
            sizes = iter(candidate)
            return tuple(1 if size == 1 else next(sizes) for size in wanted)
    count = math.prod(shape)
    known = math.prod(size for size in wanted if size is not None)
    unknowns = wanted.count(None)
    if len(squeezed) <= 1 and known and (count == known or (unknowns == 1 and count % known == 0)):
        return tuple(count // known if size is None else size for size in wanted)
    raise DataError(f"has shape {shape_text(shape)} where {shape_text(wanted)} is needed")
