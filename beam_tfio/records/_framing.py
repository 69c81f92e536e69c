"""The TFRecord framing, a block at a time and with no I/O.

A record is: length (8 bytes), checksum of the length (4), payload, checksum of the payload (4).
"""

import itertools
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio._kernels import compiled, is_worth_compiling
from beam_tfio.records._block import FOOTER_BYTES, FRAMING_BYTES, HEADER_BYTES, RecordBlock
from beam_tfio.records._checksum import NATIVE_CRC32C, crc32c, length_checksums, mask, masked_crc
from beam_tfio.records._framing_kernels import add_framing, find_sound

HEADER = struct.Struct("<QI")

# One record's footer and the next one's header lie side by side.
_SEAM = np.dtype([("payload_crc", "<u4"), ("length", "<u8"), ("length_crc", "<u4")])
_FOOTER = struct.Struct("<I")
_SAMPLED_RECORDS = 64
_SECONDS_TO_CHECK, _SECONDS_TO_FRAME = 1.5e-6, 1.5e-6  # For each record, in plain Python.


def frame(payloads: Sequence[bytes]) -> RecordBlock:
    """Frames the payloads by joining them with seams, each a footer and the next header.

    The first seam's footer and the last seam's header are unused, and lie outside the bounds.
    """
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
    """Frames payloads that have room around them for their headers and footers."""
    if NATIVE_CRC32C and is_worth_compiling(len(bounds) * _SECONDS_TO_FRAME, add_framing):
        compiled(add_framing)(NATIVE_CRC32C, data, bounds)
    else:
        for start, stop in itertools.pairwise(bounds.tolist()):
            length = stop - start - FRAMING_BYTES
            payload = data[start + HEADER_BYTES : stop - FOOTER_BYTES]
            HEADER.pack_into(data.data, start, length, masked_crc(length.to_bytes(8, "little")))
            _FOOTER.pack_into(data.data, stop - FOOTER_BYTES, masked_crc(payload))
    return RecordBlock(data.tobytes(), bounds)


def starts_with_header(data: bytes, position: int = 0) -> bool:
    if len(data) - position < HEADER_BYTES:
        return False
    return bool(HEADER.unpack_from(data, position)[1] == masked_crc(data[position : position + 8]))


def sound_records(data: bytes, position: int, max_record_bytes: int) -> Indices:
    """The bounds of the whole records from `position` on, up to the first that fails a check."""
    # Unless the kernel is already worth using, we check the first records in Python. Their size
    # gives an estimate of the number of records, which decides whether to compile the kernel.
    if not (NATIVE_CRC32C and is_worth_compiling(0, find_sound)):
        rest = _sound_bounds(data, position, max_record_bytes)
        sample = list(itertools.islice(rest, _SAMPLED_RECORDS + 1))
        if len(sample) <= _SAMPLED_RECORDS:
            return np.array(sample, np.int64)
        expected = _SAMPLED_RECORDS * (len(data) - position) / (sample[-1] - position)
        if not (NATIVE_CRC32C and is_worth_compiling(expected * _SECONDS_TO_CHECK, find_sound)):
            return np.fromiter(itertools.chain(sample, rest), np.int64)
    bounds = np.empty(len(data) // FRAMING_BYTES + 1, np.int64)
    count = np.zeros(1, np.int64)
    limit = min(max_record_bytes, len(data))
    view = np.frombuffer(data, np.uint8)
    compiled(find_sound)(NATIVE_CRC32C, view, position, limit, bounds, count)
    return bounds[: count[0]].copy()


def _sound_bounds(data: bytes, position: int, max_record_bytes: int) -> Iterator[int]:
    yield position
    view = np.frombuffer(data, np.uint8)
    while starts_with_header(data, position):
        length = HEADER.unpack_from(data, position)[0]
        end = position + HEADER_BYTES + length
        if (
            length > max_record_bytes
            or end + FOOTER_BYTES > len(data)
            or _FOOTER.unpack_from(data, end)[0] != masked_crc(view[end - length : end])
        ):
            return
        yield (position := end + FOOTER_BYTES)
