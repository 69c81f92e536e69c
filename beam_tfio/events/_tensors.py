"""The values of a TensorProto, in whichever field its writer put them."""

import math

import numpy as np

from beam_tfio._errors import DataError
from beam_tfio._protos import tensor_pb2 as pb

_MAX_IMPLIED_VALUES = 1 << 24
_LAYOUTS: dict[int, tuple[str, str]] = {
    pb.DT_FLOAT: ("<f4", "float_val"),
    pb.DT_DOUBLE: ("<f8", "double_val"),
    pb.DT_HALF: ("<u2", "half_val"),
    pb.DT_BFLOAT16: ("<u2", "half_val"),
    pb.DT_INT8: ("i1", "int_val"),
    pb.DT_INT16: ("<i2", "int_val"),
    pb.DT_INT32: ("<i4", "int_val"),
    pb.DT_INT64: ("<i8", "int64_val"),
    pb.DT_UINT8: ("u1", "int_val"),
    pb.DT_UINT16: ("<u2", "int_val"),
    pb.DT_UINT32: ("<u4", "uint32_val"),
    pb.DT_UINT64: ("<u8", "uint64_val"),
    pb.DT_QINT8: ("i1", "int_val"),
    pb.DT_QINT16: ("<i2", "int_val"),
    pb.DT_QINT32: ("<i4", "int_val"),
    pb.DT_QUINT8: ("u1", "int_val"),
    pb.DT_QUINT16: ("<u2", "int_val"),
    pb.DT_BOOL: ("?", "bool_val"),
    pb.DT_COMPLEX64: ("<c8", "scomplex_val"),
    pb.DT_COMPLEX128: ("<c16", "dcomplex_val"),
    pb.DT_STRING: ("O", "string_val"),
}


def to_array(tensor: pb.Tensor) -> np.ndarray:
    """Strings become an object array of bytes, and bfloat16 becomes float32."""
    if tensor.dtype not in _LAYOUTS:
        raise DataError(f"numpy has no type for a tensor of TensorFlow's type {tensor.dtype}.")
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    try:
        values = _filled(_stored_values(tensor), math.prod(shape), bool(tensor.tensor_content))
        values = values.reshape(shape)
    except ValueError:
        raise DataError(f"A tensor's values do not fit its shape, {shape}.") from None
    if tensor.dtype == pb.DT_HALF:
        return values.view("<f2")
    if tensor.dtype == pb.DT_BFLOAT16:
        return np.asarray(values.astype("<u4") << 16, "<u4").view("<f4")
    return values


def _stored_values(tensor: pb.Tensor) -> np.ndarray:
    name, field = _LAYOUTS[tensor.dtype]
    dtype = np.dtype(name)
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, dtype)
    listed = list(getattr(tensor, field))
    if dtype.kind == "c":
        return np.array(listed, f"<f{dtype.itemsize // 2}").view(dtype)
    return np.array(listed, object if dtype.kind == "O" else None).astype(dtype)


def _filled(values: np.ndarray, size: int, packed: bool) -> np.ndarray:
    """Fills a TensorProto's list to `size`, with its last value or, if it is empty, with zeros."""
    if len(values) == size:
        return values
    if packed or not 0 < size - len(values) <= _MAX_IMPLIED_VALUES:
        raise ValueError
    if not len(values):
        values = np.array([b"" if values.dtype == object else 0], values.dtype)
    return np.pad(values, (0, size - len(values)), "edge")
