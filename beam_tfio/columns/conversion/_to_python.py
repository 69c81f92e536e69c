"""Arrow arrays as Python values, with every digit."""

import datetime
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio.columns._arrays import as_tensor, is_list, list_parts, struct_parts
from beam_tfio.columns.conversion._objects import is_objects, objects_in


class NanosecondTime(datetime.time):
    """A time of day with nanoseconds. `datetime.time` stops at microseconds."""

    nanosecond = 0

    @classmethod
    def since_midnight(cls, nanoseconds: int) -> "NanosecondTime":
        time = (datetime.datetime.min + datetime.timedelta(0, 0, nanoseconds // 1000)).time()
        value = cls(time.hour, time.minute, time.second, time.microsecond)
        value.nanosecond = nanoseconds % 1000
        return value

    def isoformat(self, timespec: str = "auto") -> str:
        if timespec != "auto" or not self.nanosecond:
            return super().isoformat(timespec)
        return f"{super().isoformat('microseconds')}{self.nanosecond:03}"

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return (*super().__reduce_ex__(protocol), vars(self))


def to_python(array: pa.Array) -> list[Any]:
    data_type = array.type
    values = []
    if is_objects(data_type):
        return objects_in(array)
    if pa.types.is_temporal(data_type):
        return _times(array)
    if (tensor := as_tensor(array)) is not None:
        values = tensor.tolist()
    elif is_list(data_type):
        lengths, items = list_parts(array)
        values = cut_at(to_python(items), bounds_of(lengths))
    elif pa.types.is_map(data_type) and len(array):
        bounds = array.offsets.to_numpy()
        keys, items = map(to_python, array.values[bounds[0] : bounds[-1]].flatten())
        values = cut_at(list(zip(keys, items, strict=True)), bounds - bounds[0])
    elif pa.types.is_struct(data_type):
        values = list(to_dicts(struct_parts(array), len(array)))
    else:
        return list(array.to_pylist())
    if not array.null_count:
        return values
    are_valid = array.is_valid().to_pylist()
    return [value if is_valid else None for value, is_valid in zip(values, are_valid, strict=True)]


def to_dicts(columns: Mapping[str, pa.Array], length: int) -> Iterator[dict[str, Any]]:
    if not columns:
        return ({} for _ in range(length))
    rows = zip(*map(to_python, columns.values()), strict=True)
    # The same as `dict(zip(names, row))` for each row, without a loop in Python.
    return map(dict, map(zip, itertools.repeat(list(columns)), rows))


def cut_at(items: list[Any] | np.ndarray, bounds: Indices) -> list[Any]:
    ends = bounds.tolist()
    return list(map(items.__getitem__, map(slice, ends, ends[1:])))


def _times(array: pa.Array) -> list[Any]:
    if array.type == pa.time64("ns"):
        counts = array.view(pa.int64()).to_pylist()
        return [None if n is None else NanosecondTime.since_midnight(n) for n in counts]
    return list(map(_time, array))


def _time(scalar: pa.Scalar) -> Any:
    """The Python value, or the Arrow scalar if Python cannot hold it, as with the year 10,000."""
    try:
        value = scalar.as_py()
    except (OverflowError, ValueError):
        return scalar
    # pandas turns the earliest time into NaT, which is not equal to itself.
    return value if value == value else scalar
