"""The TFRecord framing, a block at a time and with no I/O.

A record is: length (8 bytes), checksum of the length (4), payload, checksum of the payload (4).
"""

import itertools
import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from beam_tfio._blocks import Indices, at_each_byte, bounds_of
from beam_tfio.records._block import FOOTER_BYTES, FRAMING_BYTES, HEADER_BYTES, RecordBlock
from beam_tfio.records._checksum import (
    ALL_ONES,
    crc32c,
    length_checksums,
    mask,
    masked_crc,
    rewind,
    unmask,
)
from beam_tfio.records._walk import walk

HEADER = struct.Struct("<QI")

# One record's footer and the next one's header lie side by side.
_SEAM = np.dtype([("payload_crc", "<u4"), ("length", "<u8"), ("length_crc", "<u4")])
_FOOTER = struct.Struct("<I")
_FEW_RECORDS = 16
_RESTART = rewind(ALL_ONES, 4)
_LARGE_RECORD_BYTES = 16 << 10
_COPIED_RECORD_BYTES = 256


def frame(payloads: Sequence[bytes]) -> RecordBlock:
    count = len(payloads)
    lengths = np.fromiter(map(len, payloads), np.int64, count)
    seams = np.zeros(count + 1, _SEAM)
    seams["length"][:-1] = lengths
    seams["length_crc"][:-1] = length_checksums(lengths)
    seams["payload_crc"][1:] = mask(np.fromiter(map(crc32c, payloads), np.uint32, count))
    parts = [b""] * (2 * count + 1)
    parts[0::2] = seams.view(f"V{FRAMING_BYTES}").tolist()
    parts[1::2] = payloads
    return RecordBlock(b"".join(parts), bounds_of(lengths + FRAMING_BYTES) + FOOTER_BYTES)


def frame_in_place(data: NDArray[np.uint8], bounds: Indices) -> RecordBlock:
    """Writes the headers and footers, in the room left for them around each payload."""
    starts, ends = bounds[:-1] + HEADER_BYTES, bounds[1:] - FOOTER_BYTES
    # A small slice of bytes costs less than one of an array, by more than the copy.
    content = data.tobytes() if len(data) < len(starts) * _COPIED_RECORD_BYTES else data
    spans = zip(starts.tolist(), ends.tolist(), strict=True)
    words = at_each_byte(data, "<u4")
    words[ends] = mask(np.array([crc32c(content[start:end]) for start, end in spans], np.uint32))
    words[starts - 4] = length_checksums(ends - starts)
    at_each_byte(data, "<u8")[bounds[:-1]] = ends - starts
    return RecordBlock(data.tobytes(), bounds)


def starts_with_header(data: bytes, position: int = 0) -> bool:
    if len(data) - position < HEADER_BYTES:
        return False
    return bool(HEADER.unpack_from(data, position)[1] == masked_crc(data[position : position + 8]))


def sound_records(data: bytes, position: int, max_record_bytes: int) -> Indices:
    """The bounds of the whole records from `position` on, up to the first that fails a check."""
    bounds = walk(data, position)
    count = len(bounds) - 1
    # Arrays pay off only for many small records.
    are_many = count >= _FEW_RECORDS and bounds[-1] - position < count * _LARGE_RECORD_BYTES
    if (
        are_many
        and _all_headers_sound(data, bounds, max_record_bytes)
        and _all_payloads_sound(data, bounds)
    ):
        return bounds
    return bounds[: _count_sound(data, bounds.tolist(), max_record_bytes) + 1]


def _count_sound(data: bytes, bounds: list[int], max_record_bytes: int) -> int:
    view = np.frombuffer(data, np.uint8)
    for index, (start, stop) in enumerate(itertools.pairwise(bounds)):
        end = stop - FOOTER_BYTES
        if (
            stop - start - FRAMING_BYTES > max_record_bytes
            or not starts_with_header(data, start)
            or _FOOTER.unpack_from(data, end)[0] != masked_crc(view[start + HEADER_BYTES : end])
        ):
            return index
    return len(bounds) - 1


def _all_headers_sound(data: bytes, bounds: Indices, max_record_bytes: int) -> bool:
    lengths = np.diff(bounds) - FRAMING_BYTES
    stated = at_each_byte(data, "<u4")[bounds[:-1] + 8]
    return bool(lengths.max() <= max_record_bytes and (stated == length_checksums(lengths)).all())


def _all_payloads_sound(data: bytes, bounds: Indices) -> bool:
    """Checks every payload with one pass of the CRC, in place of one Python call for each.

    In a copy, each footer becomes the register value that its payload should give, which takes the
    register to zero; each header becomes bytes that take zero to the starting value. A wrong
    payload leaves a difference that nothing after it removes, short of a 1 in 2**32 chance that
    a second wrong payload cancels it.
    """
    first = int(bounds[0]) + HEADER_BYTES
    copy = np.frombuffer(data, np.uint8)[first : bounds[-1]].copy()
    footers = bounds[1:] - FOOTER_BYTES - first
    words = at_each_byte(copy, "<u4")
    words[footers] = ~unmask(words[footers])
    headers = footers[:-1] + FOOTER_BYTES
    words[headers] = words[headers + 4] = 0
    words[headers + 8] = _RESTART
    return crc32c(copy) == ALL_ONES
