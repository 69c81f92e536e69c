"""The loops that check and write records' framing."""

import numpy as np

from beam_tfio._kernels._primitives import (
    WORD_BYTES,
    ChecksumFunction,
    In,
    Out,
    helper,
    kernel,
    peek,
)
from beam_tfio.records._block import FOOTER_BYTES, FRAMING_BYTES, HEADER_BYTES
from beam_tfio.records._checksum import ALL_ONES, MASK_DELTA

_LENGTH_BYTES = 8
_CRC_BYTES = 4


@helper
def _masked_crc(crc: ChecksumFunction, data: In, start: int, stop: int) -> int:
    if not 0 <= start <= stop <= len(data):
        raise IndexError("a checksum is out of bounds")
    value = int(np.int64(crc(int(np.intp(data.ctypes.data) + start), int(stop - start))))
    return (value >> 15 | value << 17) + MASK_DELTA & ALL_ONES


@helper
def _is_sound(crc: ChecksumFunction, data: In, start: int, stop: int) -> bool:
    """Whether the bytes are followed by their checksum."""
    return peek(data, stop, _CRC_BYTES) == _masked_crc(crc, data, start, stop)


@helper
def _put(data: Out, position: int, value: int, count: int) -> None:
    """Writes `count` little-endian bytes. Unlike `poke`, it does not touch the bytes after them."""
    for index in range(count):
        data[position + index] = value >> 8 * index & 0xFF


@kernel(data=np.uint8, bounds=np.int64, count=np.int64)
def find_sound(
    crc: ChecksumFunction, data: In, start: int, max_bytes: int, bounds: Out, count: Out
) -> None:
    """Finds the records from `start` up to the first that is cut short or fails a check.

    It writes their bounds to `bounds`, and the number of bounds (records + 1) to `count[0]`.
    """
    bounds[0] = start
    found = 1
    while start + FRAMING_BYTES <= len(data):
        # This reads all but the last byte of the length. The test below requires that byte to be 0.
        length = peek(data, start, WORD_BYTES)
        payload = start + HEADER_BYTES
        if (
            data[start + WORD_BYTES]
            or length > min(max_bytes, len(data) - start - FRAMING_BYTES)
            or not _is_sound(crc, data, start, start + _LENGTH_BYTES)
            or not _is_sound(crc, data, payload, payload + length)
        ):
            break
        start += length + FRAMING_BYTES
        bounds[found] = start
        found = found + 1
    count[0] = found


@kernel(data=np.uint8, bounds=np.int64)
def add_framing(crc: ChecksumFunction, data: Out, bounds: In) -> None:
    for index in range(len(bounds) - 1):
        start = bounds[index]
        footer = bounds[index + 1] - FOOTER_BYTES
        length_stop = start + _LENGTH_BYTES
        payload = start + HEADER_BYTES
        _put(data, start, footer - payload, _LENGTH_BYTES)
        _put(data, length_stop, _masked_crc(crc, data, start, length_stop), _CRC_BYTES)
        _put(data, footer, _masked_crc(crc, data, payload, footer), _CRC_BYTES)
