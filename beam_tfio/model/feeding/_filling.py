"""Giving a field's gaps a value. A gap is a null, a NaN, or an empty list where one value is due."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import is_list, list_parts, lone_values
from beam_tfio.columns._conform import cast
from beam_tfio.columns._schema import leaf_type
from beam_tfio.columns.conversion._from_python import is_sequence
from beam_tfio.columns.conversion._objects import is_objects
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.model.feeding._tensors import Cells

Mask = NDArray[np.bool_]


class FilledColumn(NamedTuple):
    column: Cells
    had_gap: Mask
    """For each row."""


def filled(column: "Cells | None", value: object, rows: int) -> FilledColumn:
    if column is None:
        return FilledColumn([value] * rows, np.ones(rows, np.bool_))
    if not isinstance(column, list):
        if not is_objects(column.type) and (result := _filled_by_arrow(column, value)):
            return result
        column = to_python(column)
    gaps = [_has_gap(cell) or (_is_empty(cell) and not is_sequence(value)) for cell in column]
    cells = [
        _filled_cell(cell, value) if gap else cell for cell, gap in zip(column, gaps, strict=True)
    ]
    return FilledColumn(cells, np.array(gaps, np.bool_))


def _filled_by_arrow(array: pa.Array, value: object) -> FilledColumn | None:
    """Fills gaps with Arrow's kernels. Returns None if the cells must be filled one by one."""
    is_lone = not is_sequence(value)
    if is_lone and leaf_type(array.type)[0] == 1 and (lengths := list_parts(array)[0]).max() <= 1:
        array = lone_values(lengths, array.flatten())
    if is_list(array.type):
        has_empty_list = is_lone and not list_parts(array)[0].all()
        return (
            None if has_empty_list or _holds_gaps(array) else FilledColumn(array, _no_gaps(array))
        )
    gaps = _gaps_in(array)
    if not gaps.true_count:
        return FilledColumn(array, _no_gaps(array))
    with contextlib.suppress(DataError, pa.ArrowException):
        whole = pc.if_else(gaps, cast(pa.array([value]), array.type)[0], array)
        return FilledColumn(whole, gaps.to_numpy(zero_copy_only=False))
    return None


def _no_gaps(array: pa.Array) -> Mask:
    return np.zeros(len(array), np.bool_)


def _holds_gaps(array: pa.Array) -> bool:
    if is_list(array.type):
        return bool(array.null_count) or _holds_gaps(array.flatten())
    return bool(_gaps_in(array).true_count)


def _gaps_in(array: pa.Array) -> pa.BooleanArray:
    if array.type == pa.float16():
        array = array.cast(pa.float32())  # pyarrow 18 cannot find NaN among half floats.
    return array.is_null(nan_is_null=True)


def _is_empty(cell: Any) -> bool:
    return is_sequence(cell) and not len(cell)


def _has_gap(cell: Any) -> bool:
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return cell.dtype.kind == "f" and bool(np.isnan(cell).any())
    if is_sequence(cell):
        return any(map(_has_gap, cell))
    # Only NaN, of any type, differs from itself.
    return cell is None or bool(cell != cell)


def _filled_cell(cell: Any, value: Any) -> Any:
    """In a list, each gap gets the value, or the value's element at that place."""
    if not is_sequence(cell):
        return value if _has_gap(cell) else cell
    if not len(cell) or (is_sequence(value) and len(value) != len(cell)):
        return value
    values = value if is_sequence(value) else [value] * len(cell)
    return [
        _filled_cell(item, own) if _has_gap(item) else item
        for item, own in zip(cell, values, strict=True)
    ]
