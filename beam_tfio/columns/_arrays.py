"""Moving between Arrow arrays and plain buffers with offsets."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from beam_tfio._blocks import LARGE_BYTES, Indices, PackedBlock, at_each_byte, bounds_of
from beam_tfio.records._block import RecordBlock

Bytes = NDArray[np.uint8]

_NARROW_BYTES = 64


def is_list(data_type: pa.DataType) -> bool:
    types = pa.types
    return bool(
        types.is_list(data_type)
        or types.is_large_list(data_type)
        or types.is_fixed_size_list(data_type)
    )


def is_text(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def is_bytes(data_type: pa.DataType) -> bool:
    types = pa.types
    return bool(
        types.is_binary(data_type)
        or types.is_large_binary(data_type)
        or types.is_fixed_size_binary(data_type)
    )


def is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


@functools.cache
def numpy_dtype(data_type: pa.DataType) -> np.dtype:
    """The matching numpy dtype. Arrow's own `to_pandas_dtype` needs pandas to be installed."""
    return np.asarray(pa.array([], data_type).to_numpy(zero_copy_only=False)).dtype


def is_number(data_type: pa.DataType) -> bool:
    types = pa.types
    return bool(
        types.is_integer(data_type) or types.is_floating(data_type) or types.is_boolean(data_type)
    )


def scratch(count: int, dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`, but uses Arrow's allocator, which reuses memory and avoids page faults."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def binary_array(data: "bytes | memoryview | np.ndarray | pa.Buffer", bounds: Indices) -> pa.Array:
    """Element i is `data[bounds[i]:bounds[i + 1]]`. Nothing is copied."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(bounds, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def cut_out(
    data: "bytes | memoryview | np.ndarray | pa.Buffer", starts: Indices, ends: Indices
) -> pa.Array:
    """Copies spans, which must be in order and not overlap, into a binary array."""
    if not len(starts):
        return pa.array([], pa.large_binary())
    width = int(ends[0] - starts[0])
    # Short spans of one width can be gathered with a single numpy indexing operation.
    if 0 < width <= _NARROW_BYTES and (ends - starts == width).all():
        content = at_each_byte(data, f"V{width}")[starts].view(np.uint8)
        return binary_array(content, np.arange(0, len(content) + 1, width))
    # View the data as spans alternating with the gaps between them, and take every other element.
    edges = np.empty(2 * len(starts), np.int64)
    edges[0::2] = starts
    edges[1::2] = ends
    return binary_array(data, edges).take(np.arange(0, len(edges), 2))


def binary_parts(array: pa.Array) -> tuple[Bytes, Indices]:
    """The bytes of a large_binary array, and its elements' bounds in them."""
    if not len(array):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def packed(array: pa.Array) -> PackedBlock:
    data, bounds = binary_parts(array)
    release_unused_memory(data.nbytes)
    return PackedBlock(data.tobytes(), bounds)


def payloads_of(block: RecordBlock) -> pa.Array:
    return cut_out(block.data, block.starts, block.ends)


def joined(*parts: pa.Array | bytes) -> pa.Array:
    """Concatenates binary arrays and constants, element by element. A null gives a null."""
    arguments = [_as_binary(part) for part in (*parts, b"")]
    return pc.binary_join_element_wise(*arguments)


def filled(array: pa.Array, value: bytes) -> pa.Array:
    return array.fill_null(_as_binary(value)) if array.null_count else array


def nulls_of(array: pa.Array) -> NDArray[np.bool_] | None:
    if not array.null_count:
        return None
    validity = array.buffers()[0] if isinstance(array, pa.Array) else None
    if validity is None:
        return np.asarray(array.is_null().to_numpy(zero_copy_only=False))
    # Read the validity bitmap directly. Each Arrow call releases the GIL, and with hundreds of
    # columns that costs more than unpacking the bits here.
    first, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(validity, np.uint8)[first:]
    is_null: NDArray[np.bool_] = (
        np.unpackbits(bits, count=skipped + len(array), bitorder="little") == 0
    )
    return is_null[skipped:]


def with_nulls(array: pa.Array, nulls: NDArray[np.bool_] | None) -> pa.Array:
    return array if nulls is None else pc.if_else(nulls, pa.scalar(None, array.type), array)


def list_array(
    lengths: np.ndarray, values: pa.Array, nulls: NDArray[np.bool_] | None = None
) -> pa.Array:
    mask = None if nulls is None or not nulls.any() else pa.array(nulls)
    return pa.LargeListArray.from_arrays(bounds_of(lengths), values, mask=mask)


def list_parts(array: pa.Array) -> tuple[Indices, pa.Array]:
    """The lengths of a list array's lists, 0 for a null, and all of their values."""
    counts = pc.list_value_length(array)
    lengths = (counts.fill_null(0) if counts.null_count else counts).to_numpy()
    return lengths.astype(np.int64, copy=False), array.flatten()


def lone_values(lengths: Indices, values: pa.Array) -> pa.Array:
    """Unwraps lists that each hold at most one value. An empty list gives a null."""
    if len(values) == len(lengths):
        return values
    return values.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def rows_holding_nan(array: pa.Array) -> Indices:
    """The positions of the cells that have a NaN at any depth."""
    if is_list(array.type):
        inner = rows_holding_nan(array.flatten())
        if not len(inner):
            return inner
        return np.unique(np.searchsorted(np.cumsum(list_parts(array)[0]), inner, side="right"))
    if pa.types.is_struct(array.type):
        return np.unique(np.concatenate(list(map(rows_holding_nan, array.flatten()))))
    if not pa.types.is_floating(array.type):
        return np.zeros(0, np.int64)
    values = array.fill_null(0) if array.null_count else array
    return np.flatnonzero(np.isnan(values.to_numpy()))


def struct_array(
    fields: Mapping[str, pa.Array], length: int, nulls: NDArray[np.bool_] | None = None
) -> pa.Array:
    if not fields:
        return pa.array([{}] * length, pa.struct([]), mask=nulls)
    mask = None if nulls is None or not nulls.any() else pa.array(nulls)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)


def struct_parts(array: pa.Array) -> dict[str, pa.Array]:
    """A struct array's fields, each null where the struct is."""
    return dict(zip(array.type.names, array.flatten(), strict=True))


def tensor_array(values: np.ndarray) -> pa.Array:
    """Converts a tensor to a column: the first axis is the row, and the others become nested lists.

    Numbers are not copied. An array of dtype object must hold bytes.
    """
    array = pa.array(values.reshape(-1), pa.large_binary() if values.dtype == object else None)
    for axis in range(values.ndim - 1, 0, -1):
        if size := values.shape[axis]:
            array = pa.FixedSizeListArray.from_arrays(array, size)
        else:
            array = list_array(np.zeros(math.prod(values.shape[:axis]), np.int64), array)
    return array


def nested(flat: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Reshapes each row's flat list into nested lists of `shape`.

    The caller must have checked the lengths. The first size is not used, so it may be -1.
    """
    lengths, values = list_parts(flat)
    for size in reversed(shape[1:]):
        values = list_array(np.full(len(values) // size, size), values)
    return list_array(lengths // math.prod(shape[1:]), values, nulls_of(flat))


class FlatTensor(NamedTuple):
    values: pa.Array
    shape: tuple[int, ...]


def as_tensor(array: pa.Array) -> np.ndarray | None:
    flat = flat_tensor(array)
    return None if flat is None else flat.values.to_numpy(zero_copy_only=False).reshape(flat.shape)


def flat_tensor(array: pa.Array) -> FlatTensor | None:
    """Flattens a column into a tensor's values and shape. The first axis is the row.

    Returns None if there are nulls, if the rows differ in shape, or if the values are neither
    numbers nor bytes.
    """
    shape = [len(array)]
    while is_list(array.type) and len(array) and not array.null_count:
        # Take the size from the type if it has one. For an image, `list_parts` would compute a
        # length for every pixel.
        if pa.types.is_fixed_size_list(array.type):
            shape.append(array.type.list_size)
            array = array.flatten()
            continue
        lengths, array = list_parts(array)
        if (lengths != lengths[0]).any():
            return None
        shape.append(int(lengths[0]))
    if array.null_count or not (is_number(array.type) or is_bytes(array.type)):
        return None
    return FlatTensor(array, tuple(shape))


def _as_binary(part: pa.Array | bytes) -> pa.Array | pa.Scalar:
    return pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part


def release_unused_memory(nbytes: int) -> None:
    """Returns Arrow's freed memory to the system if `nbytes`, the size just worked on, is large.

    Arrow keeps freed memory for reuse. After a very large value, that would add to the next peak.
    """
    if nbytes >= LARGE_BYTES:
        pa.default_memory_pool().release_unused()
