"""A record file's uncompressed bytes, segment by segment.

A stream yields chunks of bytes, and a `SegmentEnd` after each segment. That holds the decompression
error, if there was one. For a shard with a manifest, it also holds the checksum of the segment's
stored bytes. A file with no manifest is a single segment.
"""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import NamedTuple

from beam_tfio._blocks import BLOCK_BYTES
from beam_tfio._errors import CorruptRecordError
from beam_tfio._threads import prefetched
from beam_tfio.records._block import HEADER_BYTES
from beam_tfio.records._find import InputFile
from beam_tfio.records._framing import starts_with_header
from beam_tfio.storage._codecs import AUTO, PLAIN, fast_zlib, recognise
from beam_tfio.storage._decompress import StreamError, decompress, decompress_segment
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import in_blocks, read_chunks, read_in_blocks


class SegmentEnd(NamedTuple):
    error: StreamError | None = None
    crc32: int | None = None


Pieces = Generator[bytes | SegmentEnd, None, None]


def codec_of(head: bytes) -> str:
    # We test for a record header first, because the length of an uncompressed file's first record
    # can look like any codec's signature.
    return PLAIN if starts_with_header(head) else recognise(head)


def peek_codec(file: InputFile) -> str:
    return file.shard.codec if file.shard else codec_of(read_head(file.entry))


def read_head(entry: Entry) -> bytes:
    if entry.size == 0:
        return b""
    with contextlib.closing(read_chunks(entry, 0, min(entry.size or 64, 64))) as chunks:
        return next(in_blocks(chunks, 2 * HEADER_BYTES), b"")


def check_codec(file: InputFile, found: str, wanted: str) -> None:
    if wanted not in (AUTO, found) and file.entry.size != 0:
        raise CorruptRecordError(
            f"{file.url} was to be read with compression {wanted!r}, but its content is "
            f"{'not compressed' if found == PLAIN else found}. Use compression_type='auto'."
        )


def whole_stream(entry: Entry, start: int = 0) -> tuple[str, Pieces]:
    """The codec and content of a file with no manifest. Only a plain file has a `start`."""
    blocks = read_in_blocks(entry, start)
    head = b""
    while len(head) < HEADER_BYTES and (more := next(blocks, b"")):
        head += more
    codec = PLAIN if start else codec_of(head)

    def pieces() -> Pieces:
        stored = itertools.chain([head], blocks)
        try:
            yield from stored if codec == PLAIN else in_blocks(decompress(stored, codec))
        except StreamError as error:
            yield SegmentEnd(error)
        else:
            yield SegmentEnd()

    return codec, _ahead(pieces(), entry)


def segment_stream(file: InputFile, indices: range) -> Pieces:
    """The content of some consecutive segments. No other part of the file is fetched."""
    shard = file.shard
    assert shard is not None

    def pieces() -> Pieces:
        start = shard.segments[indices[0]].stored
        stop = shard.stop_of(indices[-1])
        stored = _Cursor(read_chunks(file.entry, start, stop) if stop > start else iter(()))
        for index in indices:
            chunks = stored.take(shard.stop_of(index) - shard.segments[index].stored)
            error = None
            try:
                yield from in_blocks(
                    decompress(chunks, shard.codec)
                    if len(shard.segments) == 1
                    else decompress_segment(chunks, shard.codec, first=index == 0)
                )
            except StreamError as caught:
                error = caught
            for _ in chunks:  # After damage, the rest of the segment is still unread.
                pass
            yield SegmentEnd(error, stored.crc32)

    return _ahead(pieces(), file.entry)


def _ahead(pieces: Pieces, entry: Entry) -> Pieces:
    worth_a_thread = entry.size is None or entry.size > BLOCK_BYTES
    return prefetched(pieces) if worth_a_thread else pieces


class _Cursor:
    """Hands out a stream in runs of given lengths, and checksums each run."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.crc32 = 0
        self._chunks = chunks
        self._rest = b""

    def take(self, count: int) -> Iterator[bytes]:
        self.crc32 = 0
        while count and (chunk := self._rest or next(self._chunks, b"")):
            head = chunk[:count]
            self._rest = chunk[count:]
            count -= len(head)
            self.crc32 = fast_zlib.crc32(head, self.crc32)
            yield head
