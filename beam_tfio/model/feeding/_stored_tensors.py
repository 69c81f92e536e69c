"""Tensors that are stored as bytes: by tf.io.serialize_tensor, by `tobytes`, or as .npy."""

import io
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError

from beam_tfio._errors import BadRowsError, ModelError
from beam_tfio._protos.tensor_pb2 import Tensor
from beam_tfio.model._signature import STRING, TensorSpec
from beam_tfio.model.loading._meta_graph import dtype_name

_WANTED = {
    "tensor": "a serialized tensor",
    "raw": "a whole number of values",
    "npy": "a .npy array",
}


def decode_tensors(cells: Sequence[bytes], encoding: str, spec: TensorSpec) -> list[np.ndarray]:
    arrays = []
    reasons = {}
    for row, cell in enumerate(cells):
        try:
            if encoding == "raw":
                arrays.append(np.frombuffer(cell, spec.numpy_dtype))
            elif encoding == "tensor":
                arrays.append(_parsed(cell))
            else:
                arrays.append(np.lib.format.read_array(io.BytesIO(cell)))
        except (ValueError, DecodeError, EOFError, MemoryError, ModelError):
            reasons[row] = f"holds {len(cell):,} bytes that are not {_WANTED[encoding]}"
    if reasons:
        raise BadRowsError.of(reasons)
    return arrays


def _parsed(cell: bytes) -> np.ndarray:
    tensor = Tensor.FromString(cell)
    stored = TensorSpec("", dtype_name(tensor.dtype), None)
    if stored.dtype == STRING:
        values = np.array(list(tensor.string_val), object)
    else:
        values = np.frombuffer(tensor.tensor_content, stored.numpy_dtype)
    return values.reshape([dim.size for dim in tensor.tensor_shape.dim])
