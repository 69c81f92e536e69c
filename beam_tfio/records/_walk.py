"""Finding where records start by following their lengths, which are not yet checked."""

import struct

import numpy as np

from beam_tfio._blocks import Indices
from beam_tfio._kernels import is_compiling_due
from beam_tfio._kernels._machine_code import compiled
from beam_tfio._kernels._primitives import WORD_BYTES, In, Out, peek
from beam_tfio.records._block import FRAMING_BYTES

_LENGTH = struct.Struct("<Q")
_PLAIN_SECONDS_PER_RECORD = 0.15e-6
_MOST_RECORD_BYTES, _LEAST_RECORDS = 1 << 10, 256


def walk(data: bytes, position: int) -> Indices:
    """The bounds of the records from `position` on, as far as they stay inside `data`."""
    size = len(data) - position
    first = _LENGTH.unpack_from(data, position)[0] if size >= FRAMING_BYTES else size
    count = size // (first + FRAMING_BYTES)
    are_many = first <= _MOST_RECORD_BYTES and count >= _LEAST_RECORDS
    if are_many and is_compiling_due(count * _PLAIN_SECONDS_PER_RECORD, _follow_lengths):
        return walk_with_kernel(data, position)
    return walk_in_python(data, position)


def walk_in_python(data: bytes, position: int) -> Indices:
    length_at = _LENGTH.unpack_from
    size = len(data)
    last_start = size - FRAMING_BYTES
    bounds = [position]
    append = bounds.append
    while position <= last_start:
        position += length_at(data, position)[0] + FRAMING_BYTES
        append(position)
    if position > size:
        bounds.pop()
    return np.array(bounds, np.int64)


def walk_with_kernel(data: bytes, position: int) -> Indices:
    bounds, count = np.empty(len(data) // FRAMING_BYTES + 1, np.int64), np.zeros(1, np.int64)
    compiled(_follow_lengths)(np.frombuffer(data, np.uint8), position, bounds, count)
    return bounds[: count[0]].copy()


def _follow_lengths(data: In, position: int, bounds: Out, count: Out) -> None:
    found = 0
    while position <= len(data):
        bounds[found] = position
        found += 1
        if position + FRAMING_BYTES > len(data) or data[position + WORD_BYTES]:
            break
        position += peek(data, position, WORD_BYTES) + FRAMING_BYTES
    count[0] = found
