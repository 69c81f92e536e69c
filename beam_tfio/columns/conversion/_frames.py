"""Batches to and from the forms that users' functions work on: Arrow, pandas and numpy."""

import sys
from collections import Counter
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from beam_tfio._blocks import bounds_of
from beam_tfio._errors import DataError
from beam_tfio._extras import import_extra
from beam_tfio.columns._arrays import (
    as_tensor,
    is_bytes,
    is_list,
    is_number,
    is_text,
    list_parts,
    numpy_dtype,
    tensor_array,
)
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns.conversion._extensions import plain_type
from beam_tfio.columns.conversion._from_python import from_python
from beam_tfio.columns.conversion._to_python import cut_at, to_python

if TYPE_CHECKING:
    import pandas as pd

BATCH_FORMATS = ("arrow", "pandas", "numpy")

Frame: TypeAlias = "pa.Table | pa.RecordBatch | pd.DataFrame"


def is_frame(value: object) -> bool:
    """Whether it is an Arrow table or a DataFrame."""
    return isinstance(value, (pa.Table, pa.RecordBatch)) or _is_data_frame(value)


def to_frame(rows: RowBatch, batch_format: str) -> Any:
    if batch_format == "arrow":
        return pa.Table.from_batches([rows.data])
    if batch_format == "numpy":
        return {name: _to_numpy(column) for name, column in rows.columns.items()}
    pandas = import_pandas()
    columns = {name: _to_pandas(column, pandas) for name, column in rows.columns.items()}
    return pandas.DataFrame(columns, index=pandas.RangeIndex(len(rows)))


def numpy_rows(rows: RowBatch) -> list[dict[str, Any]]:
    """A dict for each row, with numpy's scalars and arrays. A null is None."""
    if not rows.columns:
        return [{} for _ in range(len(rows))]
    columns = []
    for column in rows.columns.values():
        array = _to_numpy(column)
        values = list(np.ma.getdata(array))
        if np.ma.isMaskedArray(array):
            for row in np.flatnonzero(np.ma.getmaskarray(array)).tolist():
                values[row] = None
        columns.append(values)
    names = list(rows.columns)
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def import_pandas() -> ModuleType:
    return import_extra("pandas", extra="pandas", purpose="batch_format='pandas'")


def from_frame(frame: Frame, before: pa.Schema | None = None) -> RowBatch:
    """The rows of a table, a DataFrame or a dict of arrays.

    `before` is the schema that the rows had earlier. A column of Python objects gets its type from
    there, if its values fit.
    """
    before = pa.schema([]) if before is None else before
    if _is_data_frame(frame):
        # A named index, such as groupby creates, holds data and becomes a column. An unnamed index
        # only numbers the rows, and is dropped.
        named = [name for name in frame.index.names if name is not None]
        frame = frame.reset_index(named, allow_duplicates=True) if named else frame
    is_arrow = isinstance(frame, (pa.Table, pa.RecordBatch))
    pairs = list(zip(frame.schema.names, frame.columns, strict=True) if is_arrow else frame.items())
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1 or not isinstance(name, str):
            raise DataError(f"Each column needs a name of its own, as text. One has {name!r}.")
    columns = {name: _to_arrow(column, name, type_in(before, name)) for name, column in pairs}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns of a batch must have one length. They have: {lengths}.")
    length = max(lengths.values(), default=0 if isinstance(frame, Mapping) else len(frame))
    schema = frame.schema.remove_metadata() if is_arrow else None
    rows = RowBatch.of(columns, length, None, schema)
    has_extensions = any(plain_type(column.type) != column.type for column in columns.values())
    return rows.typed() if has_extensions else rows


def _is_data_frame(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def _to_numpy(column: pa.Array) -> np.ndarray:
    """The column as a new numpy array, which the user's function may change."""
    if (tensor := as_tensor(column)) is not None:
        return tensor.copy()
    if is_number(column.type):
        return _masked(column)
    if _is_plain_time(column) and not getattr(column.type, "tz", None):
        times: np.ndarray = column.to_numpy(False, True)
        return times
    if is_text(column.type) or is_bytes(column.type):
        coded = column.dictionary_encode("encode")  # Equal texts then share one Python object.
        return np.asarray(coded.dictionary.to_numpy(False)[coded.indices.to_numpy()])
    if is_list(column.type):
        lengths, values = list_parts(column)
        items = as_tensor(values)
        if items is not None:
            rows = np.fromiter(cut_at(items.copy(), bounds_of(lengths)), object, len(column))
            rows[column.is_null().to_numpy(False)] = None
            return rows
    return np.fromiter(to_python(column), object, len(column))


def _masked(column: pa.Array) -> np.ndarray:
    """Converts a column of numbers that has nulls to a masked array.

    It reads the buffers directly, because with many columns the calls to Arrow would take most of
    the time.
    """
    stop = column.offset + len(column)
    validity, data = column.buffers()

    def bits(buffer: pa.Buffer) -> NDArray[np.bool_]:
        unpacked = np.unpackbits(np.frombuffer(buffer, np.uint8), count=stop, bitorder="little")
        return unpacked[column.offset :].view(np.bool_)

    dtype = numpy_dtype(column.type)
    is_valid = bits(validity)
    values = bits(data) if dtype == np.bool_ else np.frombuffer(data, dtype, stop)[column.offset :]
    return np.ma.MaskedArray(np.where(is_valid, values, dtype.type(0)), ~is_valid)


def _to_pandas(
    column: pa.Array, pandas: ModuleType
) -> "pd.Series | pd.api.extensions.ExtensionArray":
    """pandas' usual types where they lose nothing, and its Arrow types elsewhere."""
    types = pa.types
    data_type = column.type
    if types.is_floating(data_type):
        # In a numpy column pandas uses NaN for null, so real NaNs need an Arrow-backed column.
        is_usual = not pc.is_nan(column.cast(pa.float64())).true_count
    elif is_number(data_type) and column.null_count:
        masked = _to_numpy(column)
        kind = pandas.arrays.BooleanArray if masked.dtype == bool else pandas.arrays.IntegerArray
        return kind(np.ma.getdata(masked), np.ma.getmaskarray(masked))
    else:
        is_usual = is_number(data_type) or is_text(data_type) or _is_plain_time(column)
    return column.to_pandas() if is_usual else pandas.arrays.ArrowExtensionArray(column)


def _is_plain_time(column: pa.Array) -> bool:
    """Whether it holds timestamps or durations, and none is the int64 that numpy reads as NaT."""
    if not pa.types.is_timestamp(column.type) and not pa.types.is_duration(column.type):
        return False
    return bool(pc.min(column.view(pa.int64())).as_py() != -(1 << 63))


def _to_arrow(column: Any, name: str, before: pa.DataType) -> pa.Array:
    if not isinstance(column, (pa.Array, pa.ChunkedArray)):
        if not hasattr(column, "__len__") or isinstance(column, (str, bytes, Mapping)):
            raise DataError(f"Column {name!r} must be an array, got {type(column).__name__}.")
        is_series = hasattr(column, "isna")
        if not is_series and hasattr(column, "__array__"):
            column = np.asanyarray(column)  # It may be a tensor of TensorFlow or PyTorch.
        if str(getattr(column, "dtype", "object")) == "object":
            values = list(column.where(column.notna(), None) if is_series else column)
            return from_python(values, name, before, is_certain=True)
        try:
            column = pa.array(column) if column.ndim == 1 else tensor_array(column)
        except pa.ArrowException as error:
            raise DataError(f"Column {name!r} has no Arrow type ({error}). Convert it.") from None
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column
