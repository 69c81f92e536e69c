"""Bytes in, records and damage out. No I/O, and no opinion on what to do about damage.

The decoder yields each run of valid records as one block, and then examines the bytes after it.
If they are an incomplete record, it buffers them (`_held` bytes) until it has enough to go on
(`_needed` bytes). If they are damaged, it yields a `Damage`. It then continues after the damaged
record if that record's length is known, and otherwise gives up.
"""

import enum
import io
from collections.abc import Iterator
from dataclasses import dataclass

from beam_tfio.records._block import (
    FOOTER_BYTES,
    FRAMING_BYTES,
    HEADER_BYTES,
    Origin,
    RecordBlock,
)
from beam_tfio.records._checksum import length_from_checksum, masked_crc
from beam_tfio.records._framing import HEADER, sound_records, starts_with_header

MAX_RECORD_BYTES = 1 << 30
_WORTH_ITS_OWN_BLOCK = 4096


class Fault(enum.Enum):
    CORRUPT = enum.auto()
    TRUNCATED = enum.auto()
    NOT_RECORDS = enum.auto()
    TOO_LARGE = enum.auto()
    CHANGED = enum.auto()


@dataclass(frozen=True)
class Damage:
    origin: Origin
    fault: Fault
    reason: str
    bytes_lost: int | None
    """None when nothing after it can be read."""


class Decoder:
    """Cuts a stream into checked blocks. It holds one chunk and one unfinished record at most."""

    def __init__(
        self, origin: Origin, max_record_bytes: int = MAX_RECORD_BYTES, *, recover: bool = False
    ) -> None:
        self.origin = origin
        """Where the next record starts."""
        self.gave_up = False
        self._max_record_bytes = max_record_bytes
        self.recovers = recover
        self.bytes_fed = 0
        # This is one growing buffer. With a list of chunks, the memory of a very large record's
        # many chunks would never be reused.
        self._unfinished = io.BytesIO()
        self._held = 0
        self._needed = HEADER_BYTES

    def feed(self, chunk: bytes) -> Iterator[RecordBlock | Damage]:
        self.bytes_fed += len(chunk)
        missing = self._needed - self._held
        if self._needed > _WORTH_ITS_OWN_BLOCK and missing < len(chunk):
            # Only the bytes that complete a large record are copied to the buffer. The rest of the
            # chunk is then decoded in place.
            yield from self._take(chunk[:missing], 0)
            yield from self._take(chunk, missing)
        else:
            yield from self._take(chunk, 0)

    def _take(self, chunk: bytes, start: int) -> Iterator[RecordBlock | Damage]:
        if self.gave_up:
            return
        if not self._held and (start or len(chunk) >= self._needed):
            yield from self._decode(chunk, start, at_end=False)
            return
        self._held += self._unfinished.write(memoryview(chunk)[start:])
        if self._held >= self._needed:
            yield from self._decode(self._take_unfinished(), 0, at_end=False)

    def finish(self) -> Iterator[RecordBlock | Damage]:
        """States that no more bytes will come."""
        if self._held and not self.gave_up:
            yield from self._decode(self._take_unfinished(), 0, at_end=True)

    def _take_unfinished(self) -> bytes:
        data = self._unfinished.getvalue()  # It makes no copy.
        self._unfinished = io.BytesIO()
        self._held = 0
        return data

    def _decode(
        self, data: bytes, position: int, *, at_end: bool
    ) -> Iterator[RecordBlock | Damage]:
        while not self.gave_up:
            bounds = sound_records(data, position, self._max_record_bytes)
            if len(bounds) > 1:
                block = RecordBlock(data, bounds, self.origin)
                position = int(bounds[-1])
                self._advance(len(block), block.nbytes)
                yield block
            found = self._examine(data, position, at_end)
            if not isinstance(found, Damage):
                self._needed = found
                self._held = self._unfinished.write(memoryview(data)[position:])
                return
            if found.bytes_lost is None:
                self.gave_up = True
            else:
                position += found.bytes_lost
                self._advance(1, found.bytes_lost)
            yield found

    def _advance(self, records: int, nbytes: int) -> None:
        file, record, offset = self.origin
        self.origin = Origin(file, record + records, offset + nbytes)

    def _examine(self, data: bytes, position: int, at_end: bool) -> Damage | int:
        """Why no sound record starts here; or, if that is not yet known, the bytes needed."""
        available = len(data) - position
        if available < HEADER_BYTES:
            if at_end and available:
                reason = f"the file ends {available} bytes into the record's header"
                return Damage(self.origin, Fault.TRUNCATED, reason, available)
            return HEADER_BYTES
        if not starts_with_header(data, position):
            return self._examine_bad_header(data, position, at_end)
        length: int = HEADER.unpack_from(data, position)[0]
        size = length + FRAMING_BYTES
        if length > self._max_record_bytes:
            reason = (
                f"its length, {length:,} bytes, is over the limit of {self._max_record_bytes:,}"
            )
            return Damage(self.origin, Fault.TOO_LARGE, reason, None)
        if available >= size:
            return Damage(self.origin, Fault.CORRUPT, "the payload fails its checksum", size)
        if at_end:
            reason = f"the file ends after {available:,} of the record's {size:,} bytes"
            return Damage(self.origin, Fault.TRUNCATED, reason, available)
        return size

    def _examine_bad_header(self, data: bytes, position: int, at_end: bool) -> Damage | int:
        # We do not scan ahead for a valid header, because a payload can itself contain records.
        # Instead we try two candidates for the length: the stated one, and the one computed from
        # the length's checksum. A candidate is right if the payload's checksum then matches.
        stated, checksum = HEADER.unpack_from(data, position)
        reason = "the length fails its checksum"
        for length in sorted({stated & 0xFFFFFFFF, length_from_checksum(checksum)}):
            size = length + FRAMING_BYTES
            if length > self._max_record_bytes:
                break
            if position + size > len(data):
                if at_end or not self.recovers:
                    break
                return int(size)
            end = position + size - FOOTER_BYTES
            footer = int.from_bytes(data[end : end + FOOTER_BYTES], "little")
            if footer == masked_crc(data[position + HEADER_BYTES : end]):
                return Damage(self.origin, Fault.CORRUPT, reason, size)
        if self.origin.offset == 0:
            return Damage(self.origin, Fault.NOT_RECORDS, "it starts with no record header", None)
        return Damage(self.origin, Fault.CORRUPT, reason, None)
