"""Files of records that all have one length, as MNIST and CIFAR are shipped."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from beam_tfio._blocks import BLOCK_BYTES, ListBlock
from beam_tfio._errors import (
    CorruptRecordError,
    TruncatedRecordError,
    check_whole_number,
)
from beam_tfio.storage._codecs import PLAIN
from beam_tfio.storage._decompress import StreamError, sniffed
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import in_blocks, read_chunks

_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class RecordLayout:
    record_bytes: int
    header_bytes: int
    footer_bytes: int
    hop_bytes: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            minimum = 1 if name in ("record_bytes", "hop_bytes") else 0
            check_whole_number(name, value, minimum)

    def count(self, entry: Entry, size: int) -> int:
        """The records in a file of `size` uncompressed bytes. Bytes left over are an error."""
        body = size - self.header_bytes - self.footer_bytes
        count = max(0, (body - self.record_bytes) // self.hop_bytes + 1)
        spare = body - ((count - 1) * self.hop_bytes + self.record_bytes if count else 0)
        # Where records have gaps between them, the last may have its gap too.
        if spare != 0 and not (count and spare == self.hop_bytes - self.record_bytes):
            problem = (
                f"{spare:,} bytes are left over"
                if spare > 0
                else "it is shorter than its header and footer"
            )
            raise TruncatedRecordError(
                f"{entry.location} has {size:,} bytes, and after {count:,} records of {self.record_bytes:,} "
                f"{problem}. Check record_bytes, header_bytes and footer_bytes, and that the file is whole."
            )
        return count


def seekable_count(entry: Entry, layout: RecordLayout, codec: str) -> int | None:
    """The number of records if the file allows random access, or None if it must be read whole."""
    if not entry.size or entry.transcoded:
        return layout.count(entry, 0) if entry.size == 0 else None
    codec = sniffed(read_chunks(entry, 0, min(entry.size, _HEAD_BYTES)), codec)[0]
    return layout.count(entry, entry.size) if codec == PLAIN else None


def read_range(entry: Entry, layout: RecordLayout, records: range) -> Iterator[ListBlock]:
    start = layout.header_bytes + records[0] * layout.hop_bytes
    stop = layout.header_bytes + records[-1] * layout.hop_bytes + layout.record_bytes
    return _cut(in_blocks(read_chunks(entry, start, stop)), layout, 0, 0)


def read_whole(entry: Entry, layout: RecordLayout, codec: str) -> Iterator[ListBlock]:
    size = 0

    def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
        nonlocal size
        for chunk in chunks:
            size += len(chunk)
            yield chunk

    try:
        yield from _cut(
            counted(sniffed(read_chunks(entry), codec)[1]),
            layout,
            layout.header_bytes,
            layout.footer_bytes,
        )
    except StreamError as error:
        error_class = TruncatedRecordError if error.truncated else CorruptRecordError
        raise error_class(
            f"{entry.location}, after {size:,} bytes: {error}. Copy or write the file again."
        ) from None
    layout.count(entry, size)


def _cut(
    chunks: Iterable[bytes], layout: RecordLayout, header: int, footer: int
) -> Iterator[ListBlock]:
    length = layout.record_bytes
    hop = layout.hop_bytes
    held = b""
    position = header
    for chunk in chunks:
        held += chunk
        starts = range(position, len(held) - footer - length + 1, hop)
        # Overlapping records take far more room than the bytes that they are cut from.
        step = max(1, BLOCK_BYTES // length)
        for first in range(0, len(starts), step):
            yield ListBlock(
                [held[start : start + length] for start in starts[first : first + step]]
            )
        position += len(starts) * hop
        dropped = min(position, len(held))
        held = held[dropped:]
        position = position - dropped
