"""Arrow's extension types as the plain types that every writer can hold."""

import uuid

import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import nested

TENSOR = "arrow.fixed_shape_tensor"
_PLAIN = {
    "arrow.uuid": pa.string(),
    "pandas.period": pa.string(),
    "arrow.json": pa.string(),
    "arrow.bool8": pa.bool_(),
}


def extension_name(data_type: pa.DataType) -> str | None:
    return getattr(data_type, "extension_name", None)


def plain_type(data_type: pa.DataType) -> pa.DataType:
    if extension_name(data_type) != TENSOR:
        return _PLAIN.get(extension_name(data_type) or "", data_type)
    lists = data_type.value_type
    for _ in data_type.shape:
        lists = pa.list_(lists)
    return lists


def plain_array(array: pa.Array) -> pa.Array:
    name = extension_name(array.type)
    if name == TENSOR:
        if (order := array.type.permutation) and list(order) != sorted(order):
            raise DataError("it holds tensors with permuted axes, so make them contiguous first")
        return nested(array.storage, array.type.shape)
    if name == "arrow.uuid":
        texts = [cell and str(uuid.UUID(bytes=cell)) for cell in array.storage.to_pylist()]
        return pa.array(texts, pa.string())
    if name == "pandas.period":
        periods = array.type.to_pandas_dtype().__from_arrow__(array)
        return pa.array(list(map(str, periods)), pa.string(), mask=periods.isna())
    return array.storage.cast(_PLAIN[name]) if name in _PLAIN else array
