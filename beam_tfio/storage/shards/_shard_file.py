"""One output file: compressed, checksummed, and cut into segments that can be read on their own."""

import bz2
import lzma
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import zstandard

from beam_tfio._blocks import LARGE_BYTES, PackedBlock
from beam_tfio.storage._codecs import DEFLATE_CODECS, PLAIN, Compression, fast_zlib
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import checksum_of
from beam_tfio.storage._writing import NewFile

SEGMENT_BYTES = 4 << 20
TAIL_BYTES = 8
_FAST_LEVEL = 2


class Segment(NamedTuple):
    record: int
    """How many records come before it."""
    offset: int
    """Where it starts in the uncompressed stream."""
    stored: int
    """Where it starts in the file."""
    crc32: int
    """The checksum of its bytes as stored."""


class TemporaryIndex(NamedTuple):
    """The file that will be a shard's index of records. It is committed with the shard."""

    name: str
    size: int
    crc32: int


@dataclass(frozen=True)
class Shard:
    """What is known of a finished file: enough to recognise it, and to split it."""

    name: str
    records: int
    size: int
    codec: str
    tail: bytes
    """The last bytes. Every codec, and the record framing, ends in a checksum or a length."""
    segments: tuple[Segment, ...]
    escapes: str | None = None
    """For CSV, which of its cells have an apostrophe that a reader must take off."""
    layout: bytes | None = field(default=None, compare=False)
    """The columns of a table shard, so that the shards of a set can be made to agree."""
    crc32: int = field(default=0, compare=False)
    """The whole file's checksum, by which the commit knows it. A manifest does not hold it."""
    folder: str = field(default="", compare=False)
    """The partition that it goes to."""
    key_schema: bytes | None = field(default=None, compare=False)
    """The types of the columns that the folder's name holds."""
    index: "TemporaryIndex | None" = field(default=None, compare=False)

    def stop_of(self, index: int) -> int:
        return self.segments[index + 1].stored if index + 1 < len(self.segments) else self.size

    def is_content_of(self, file: Entry) -> bool:
        """Whether the file holds this shard. It reads the whole file."""
        return file.size == self.size and all(
            segment.crc32 == checksum_of(file, segment.stored, self.stop_of(index))
            for index, segment in enumerate(self.segments)
        )


class ShardFile:
    def __init__(self, location: Location, compression: Compression) -> None:
        self.location = location
        self.records = 0
        self.size = 0
        self._codec = compression.codec
        self._compressor = _new_compressor(compression)
        self._file = NewFile(location)
        self._offset = 0
        self._tail = b""
        self._segments: list[Segment] = []
        # The `record`, `offset` and `stored` fields of the segment that is being written.
        self._start = (0, 0, 0)
        self._crc = 0

    def write(self, block: PackedBlock) -> None:
        if self._offset - self._start[1] >= SEGMENT_BYTES:
            self._start_segment()
        self.write_bytes(block.contents())
        self.records += len(block)

    def write_bytes(self, data: bytes | memoryview) -> None:
        # In pieces, so that a very large record is not held in its compressed form too.
        for start in range(0, len(data), LARGE_BYTES):
            piece = (
                data if len(data) <= LARGE_BYTES else memoryview(data)[start : start + LARGE_BYTES]
            )
            self._store(self._compressor.compress(piece) if self._compressor else piece)
        self._offset += len(data)

    def flush(self) -> None:
        if self._codec in DEFLATE_CODECS:
            self._store(self._compressor.flush(zlib.Z_SYNC_FLUSH))
        self._file.flush()

    def close(self) -> Shard:
        if self._compressor:
            self._store(self._compressor.flush())
        self._file.close()
        segments = (*self._segments, Segment(*self._start, self._crc))
        return Shard(
            self.location.name,
            self.records,
            self.size,
            self._codec,
            self._tail,
            segments,
            crc32=self._file.crc32,
        )

    def publish(self, target: Location) -> None:
        self.close()
        self._file.move_to(target)

    def abort(self) -> None:
        self._file.abort()

    def _start_segment(self) -> None:
        if self._codec in DEFLATE_CODECS:
            # A full flush forgets the history, so inflating can start here. The file is still
            # one ordinary stream.
            self._store(self._compressor.flush(zlib.Z_FULL_FLUSH))
        elif self._codec != PLAIN:
            return
        self._segments.append(Segment(*self._start, self._crc))
        self._start = (self.records, self._offset, self.size)
        self._crc = 0

    def _store(self, data: bytes | memoryview) -> None:
        if data:
            self._file.write(data)
            # In the first segment, the segment's checksum equals the file's, so we reuse that.
            is_first = not self._segments
            self._crc = self._file.crc32 if is_first else fast_zlib.crc32(data, self._crc)
            self._tail = (self._tail + bytes(data[-TAIL_BYTES:]))[-TAIL_BYTES:]
            self.size += len(data)


def _new_compressor(compression: Compression) -> Any:
    codec = compression.codec
    level = compression.level
    if codec == PLAIN:
        return None
    if codec == "zstd":
        return zstandard.ZstdCompressor(level=level or 3, write_checksum=True).compressobj()
    if codec == "bzip2":
        return bz2.BZ2Compressor(level or 9)
    if codec == "xz":
        return lzma.LZMACompressor(preset=level)
    bits = compression.window_bits + (16 if codec == "gzip" else 0)
    # ISA-L has levels 1 to 3, and none of zlib's other settings.
    if level in (None, 1, 2, 3) and compression == Compression(codec, level):
        return fast_zlib.compressobj(level or _FAST_LEVEL, zlib.DEFLATED, bits)
    level = zlib.Z_DEFAULT_COMPRESSION if level is None else level
    return zlib.compressobj(
        level, zlib.DEFLATED, bits, compression.memory_level, compression.strategy
    )
