"""The PredictionLogs of predict signatures, encoded a column at a time.

Instead of building a message for each row, this module writes protobuf's wire format for all rows
at once. A message is a list of parts (`Parts`). A part is either bytes that all rows share, or a
binary array with a value for each row. `_field` puts a tag and a length before some parts. At the
end the parts are concatenated row by row, with room left for each record's header and footer.

The field numbers are those of protos/prediction_log.proto and protos/tensor.proto.
"""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._blocks import bounds_of
from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.prediction_log_pb2 import ModelSpec
from beam_tfio.columns._arrays import FlatTensor, binary_array, binary_parts, joined
from beam_tfio.records._block import FOOTER_BYTES, HEADER_BYTES, RecordBlock
from beam_tfio.records._framing import frame_in_place

Arrays = Mapping[str, np.ndarray | FlatTensor]
"""The first axis of each is the row. A FlatTensor holds strings."""
Parts = list["pa.Array | bytes"]
"""The pieces of each row's message, in order. Bytes are the same in every row."""

_DTYPES = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}
_CONTENT = 4
_STRINGS = 8
# tf.make_tensor_proto stores a single value in a typed field such as `float_val`, and not in
# `tensor_content`. We do the same, because code written for tfx-bsl often reads those fields.
_SINGLE_FLOATS = {"float32": 5, "float64": 6}
_SINGLE_VARINTS = {"int32": 7, "int64": 10, "bool": 11}


def encode_predict_logs(signature: str, inputs: Arrays, outputs: Arrays, rows: int) -> RecordBlock:
    spec = ModelSpec(signature_name=signature).SerializeToString()
    request = _field(1, *_field(1, spec), *_entries(inputs, 2))
    log = _field(6, *request, *_field(2, *_entries(outputs, 1)))
    record = [bytes(HEADER_BYTES), *log, bytes(FOOTER_BYTES)]
    # Joining has a fixed cost for each part, so neighbouring constant parts are merged first.
    # The first part is an empty value for each row, so that at least one part is an array.
    parts: Parts = [binary_array(b"", np.zeros(rows + 1, np.int64))]
    for is_constant, run in itertools.groupby(record, lambda part: isinstance(part, bytes)):
        pieces = list(run)
        parts += [b"".join(pieces)] if is_constant else pieces
    data, bounds = binary_parts(joined(*parts))
    return frame_in_place(data.copy(), bounds)


def _varints(numbers: NDArray[np.int64]) -> pa.Array:
    """Encodes each number as a varint: 7 bits to a byte, with the top bit set if more follow."""
    unsigned = numbers.view(np.uint64)
    width = max(1, -(-int(unsigned.max()).bit_length() // 7))
    groups = unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    is_used = groups != 0
    is_used[:, 0] = True
    content = (groups & np.uint64(0x7F) | (groups > 0x7F) * np.uint64(0x80)).astype(np.uint8)
    return binary_array(content[is_used], bounds_of(is_used.sum(axis=1)))


def _field(number: int, *parts: pa.Array | bytes) -> Parts:
    """A length-delimited field for each row."""
    lengths = np.atleast_1d(
        sum(len(p) if isinstance(p, bytes) else np.diff(binary_parts(p)[1]) for p in parts)
    )
    is_constant = (lengths == lengths[0]).all()
    length = _varints(lengths[:1])[0].as_py() if is_constant else _varints(lengths)
    return [bytes([number << 3 | 2]), length, *parts]


def _entries(arrays: Arrays, number: int) -> Parts:
    """A map's entries. Each is a message of the key, as field 1, and the value, as field 2."""
    return [
        part
        for name, values in arrays.items()
        for part in _field(number, *_field(1, name.encode()), *_field(2, *_tensors(values)))
    ]


def _tensors(values: np.ndarray | FlatTensor) -> Parts:
    """A TensorProto for each row, as a batch of one."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = FlatTensor(pa.array(values.reshape(-1), pa.large_binary()), values.shape)
    name = "STRING" if isinstance(values, FlatTensor) else values.dtype.name
    header = tensor_pb2.Tensor(dtype=getattr(tensor_pb2, f"DT_{_DTYPES.get(name, name.upper())}"))
    for size in (1, *values.shape[1:]):
        header.tensor_shape.dim.add(size=size)
    per_row = math.prod(values.shape[1:])
    if not per_row:
        return [header.SerializeToString()]
    content = (
        _strings(values, per_row) if isinstance(values, FlatTensor) else _numbers(values, per_row)
    )
    return [header.SerializeToString(), *content]


def _strings(tensor: FlatTensor, per_row: int) -> Parts:
    each = _field(_STRINGS, tensor.values.cast(pa.large_binary()))
    if per_row == 1:
        return each
    data, bounds = binary_parts(joined(*each))
    return [binary_array(data, bounds[::per_row])]


def _numbers(values: np.ndarray, per_row: int) -> Parts:
    flat = np.ascontiguousarray(values).reshape(-1)
    name = values.dtype.name
    if per_row == 1 and name in _SINGLE_VARINTS:
        return _field(_SINGLE_VARINTS[name], _varints(flat.astype(np.int64)))
    number = _SINGLE_FLOATS.get(name, _CONTENT) if per_row == 1 else _CONTENT
    bounds = np.arange(len(values) + 1) * per_row * values.itemsize
    return _field(number, binary_array(flat.view(np.uint8), bounds))
