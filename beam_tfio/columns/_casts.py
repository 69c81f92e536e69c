"""Casting arrays without changing a value, beyond the rounding of one float type to another."""

import numpy as np
from numpy.typing import NDArray

from beam_tfio._errors import DataError

EXACT_IN_FLOAT64 = 1 << 53


def cast_numbers(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Casts numbers, or raises DataError with a phrase that fits after "field 'x'"."""
    if values.dtype == dtype:
        return values
    is_wider = values.dtype.kind == dtype.kind and dtype.itemsize > values.itemsize
    if is_wider and dtype.kind in "iuf":
        return values.astype(dtype)
    if values.dtype.kind not in "biufc":
        raise DataError(f"holds {_example_of(values)} where {dtype} is needed")
    source = values
    if values.dtype.kind == "c" and dtype.kind != "c":
        _refuse(values, values.imag != 0, dtype)
        source = values.real
    with np.errstate(all="ignore"):
        cast = source.astype(dtype)
        if source.dtype.kind in "fc" and dtype.kind not in "biu":
            # Rounding to another float type is allowed, but overflowing to infinity is not.
            changed = np.isfinite(source) & ~np.isfinite(cast)
        elif source.dtype.kind == "f" and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            wide = source.astype(np.float64)
            is_in_range = (wide >= limits.min) & (wide < limits.max + 1)
            is_whole = wide == np.trunc(wide)
            changed = ~(is_in_range & is_whole)
        else:
            # Cast back and compare. The signs are compared too, because a cast between signed and
            # unsigned integers wraps around and still comes back equal.
            back = cast.real if dtype.kind == "c" else cast
            changed = (back.astype(source.dtype) != source) | ((back < 0) != (source < 0))
    _refuse(values, changed, dtype)
    return cast


def _refuse(values: np.ndarray, changed: NDArray[np.bool_], dtype: np.dtype) -> None:
    if changed.any():
        raise DataError(f"holds {values[changed].flat[0]}, which {dtype} cannot hold")


def _example_of(values: np.ndarray) -> str:
    for value in values.flat:
        if isinstance(value, (bytes, str)):
            return "text"
        if value is None:
            return "a null"
        if not isinstance(value, (int, float)):
            return f"a {type(value).__name__}"
    return "a number beyond 64 bits"
