"""Whether two answers are the same but for rounding."""

import numpy as np
import pyarrow as pa

from beam_tfio.columns._arrays import is_list, list_parts
from beam_tfio.columns.conversion._to_python import to_python

FLOAT32_ROUNDING = 1e-4
"""The error that another order of sums can give, as a share of the values' usual size."""
HALF_FLOAT_ROUNDING = 2e-2
"""The same for 16-bit floats, and for the shortened float32 with which GPUs multiply."""
_VALUES_SAMPLED = 4096


def are_close(first: pa.Array, second: pa.Array, rounding: float, usual_size: float = 0) -> bool:
    """Whether two arrays are equal, allowing floats a relative error of `rounding`.

    `usual_size` is the typical magnitude in other rows, and sets a floor for the tolerance. A sum
    that nearly cancels is small, but has the rounding error of its large terms.
    """
    if is_list(first.type) and is_list(second.type):
        lengths, values = list_parts(first)
        other_lengths, others = list_parts(second)
        has_shape = np.array_equal(lengths, other_lengths)
        return has_shape and are_close(values, others, rounding, usual_size)
    if pa.types.is_struct(first.type) and pa.types.is_struct(second.type):
        fields = zip(first.flatten(), second.flatten(), strict=True)
        return all(are_close(one, other, rounding, usual_size) for one, other in fields)
    if not pa.types.is_floating(first.type) or first.type != second.type:
        return to_python(first) == to_python(second)
    if first.type == pa.float16():
        rounding = max(rounding, HALF_FLOAT_ROUNDING)
    values, others = (array.to_numpy().astype(np.float64) for array in (first, second))
    size = np.abs(values[np.isfinite(values)]).max(initial=usual_size)
    return bool(np.allclose(values, others, rounding, rounding * size, equal_nan=True))


def usual_size_of(column: pa.Array) -> float:
    """The median size of its floats, which one odd row cannot move."""
    while is_list(column.type):
        column = column.flatten()
    if not pa.types.is_floating(column.type):
        return 0
    values = column[:_VALUES_SAMPLED].to_numpy().astype(np.float64)
    sizes = np.abs(values[np.isfinite(values)])
    return float(np.median(sizes)) if len(sizes) else 0


def are_rows_close(first: np.ndarray, second: np.ndarray, rounding: float) -> bool:
    """As `are_close`, for each step of the first axis of two tensors."""
    first = np.atleast_1d(first)
    second = np.atleast_1d(second)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.dtype.kind != "f" or not first.size:
        return np.array_equal(first, second)
    sizes = np.abs(np.nan_to_num(first, posinf=0, neginf=0)).reshape(len(first), -1)
    allowed = rounding * np.maximum(sizes.max(axis=1, keepdims=True), np.median(sizes))
    rows = first.reshape(sizes.shape)
    others = second.reshape(sizes.shape)
    return bool(np.isclose(rows, others, rounding, allowed, equal_nan=True).all())
