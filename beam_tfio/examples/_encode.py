"""Columns to serialized Examples, a column at a time.

The kernels run twice over the columns. The first pass only measures each record. One buffer is then
allocated for all records, with gaps for their framing, and the second pass writes into it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio._kernels import compiled, is_worth_compiling
from beam_tfio.columns._arrays import Bytes, binary_parts, is_list, nulls_of, scratch
from beam_tfio.examples._encode_kernels import add_entries, add_headers
from beam_tfio.examples._messages import FIELD_1, FIELD_2, FIELD_3
from beam_tfio.records._block import FRAMING_BYTES, HEADER_BYTES, RecordBlock
from beam_tfio.records._framing import frame, frame_in_place

# Uncompiled, the same loops give the same bytes.
_PLAIN_SECONDS_PER_CELL = 15e-6
_PLAIN_SECONDS_PER_VALUE = 5e-6
_NO_BYTES = np.zeros(0, np.uint8)
_NO_NUMBERS = np.zeros(0, np.int64)
_NO_FLAGS = np.zeros(0, bool)


class _Column(NamedTuple):
    """The arguments of `add_entries` that describe a column."""

    key: Bytes
    kind: int
    is_sequence: bool
    row_nulls: NDArray[np.bool_]
    row_bounds: Indices
    step_nulls: NDArray[np.bool_]
    step_bounds: Indices
    numbers: Indices
    content: Bytes


def encode_examples(features: Mapping[str, pa.Array], length: int) -> RecordBlock:
    """Takes int64, float32 or large_binary values, alone or in lists, and leaves nulls out.

    A column of lists of lists is a feature list, and makes every record a SequenceExample.
    """
    if not length:
        return frame([])
    parts: dict[int, list[_Column]] = {FIELD_1: []}
    for name, array in sorted(features.items()):
        is_sequence = is_list(array.type) and is_list(array.type.value_type)
        columns = parts.setdefault(FIELD_2 if is_sequence else FIELD_1, [])
        if array.null_count < length:
            columns.append(_column(name, array, is_sequence))
    plain_seconds = sum(
        (length + len(column.step_nulls)) * _PLAIN_SECONDS_PER_CELL
        + len(column.numbers) * _PLAIN_SECONDS_PER_VALUE
        for columns in parts.values()
        for column in columns
    )
    is_compiled = is_worth_compiling(plain_seconds, add_entries, add_headers)
    entries = compiled(add_entries) if is_compiled else add_entries
    headers = compiled(add_headers) if is_compiled else add_headers

    sizes = {tag: np.zeros(length, np.int64) for tag in parts}
    totals = np.zeros(length, np.int64)
    for tag, columns in parts.items():
        for column in columns:
            entries(*column, sizes[tag], _NO_BYTES)
        headers(tag, sizes[tag], totals, _NO_BYTES)
        totals += sizes[tag]
    bounds = bounds_of(totals + FRAMING_BYTES)
    positions = bounds[:-1] + HEADER_BYTES
    out = scratch(bounds[-1], np.uint8)
    for tag, columns in parts.items():
        headers(tag, sizes[tag], positions, out)
        for column in columns:
            entries(*column, positions, out)
    return frame_in_place(out, bounds)


def _column(name: str, array: pa.Array, is_sequence: bool) -> _Column:
    row_nulls, row_bounds, values = _outer_level(array)
    step_nulls = _NO_FLAGS
    step_bounds = _NO_NUMBERS
    if is_sequence:
        step_nulls, step_bounds, values = _outer_level(values)
    if pa.types.is_large_binary(values.type):
        kind = FIELD_1
        content, numbers = binary_parts(values)
    else:
        data = values.buffers()[1] or b""
        width = values.type.byte_width
        content = np.frombuffer(data, np.uint8, len(values) * width, values.offset * width)
        is_float = pa.types.is_floating(values.type)
        kind, numbers = (FIELD_2, _NO_NUMBERS) if is_float else (FIELD_3, content.view(np.int64))
    key = np.frombuffer(name.encode(), np.uint8)
    return _Column(
        key, kind, is_sequence, row_nulls, row_bounds, step_nulls, step_bounds, numbers, content
    )


def _outer_level(array: pa.Array) -> tuple[NDArray[np.bool_], Indices, pa.Array]:
    """Which lists are null, their bounds, and their values. A lone value is a list of one."""
    nulls = nulls_of(array)
    nulls = np.zeros(len(array), np.bool_) if nulls is None else nulls
    if not is_list(array.type):
        return nulls, np.arange(len(array) + 1, dtype=np.int64), array
    if not len(array):
        return nulls, np.zeros(1, np.int64), array.values[:0]
    bounds = array.offsets.to_numpy().astype(np.int64, copy=False)
    return nulls, bounds - bounds[0], array.values[bounds[0] : bounds[-1]]
