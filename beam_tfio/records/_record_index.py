"""The index of an uncompressed shard's records. docs/manifest.md describes the format."""

import hashlib
import struct

import numpy as np

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio._errors import check_format_version
from beam_tfio.records._find import InputFile
from beam_tfio.storage._codecs import PLAIN, fast_zlib
from beam_tfio.storage._listing import probe
from beam_tfio.storage._reading import read_all
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import index_name

VERSION = 1
_MAGIC = b"BTFIOIDX"
_HEADER = struct.Struct("<8sI16sI")


def wants_index(shard: Shard) -> bool:
    """Whether the shard is uncompressed, and large enough to be worth an index.

    A shard of one segment is so small that reading it once costs no more than an index would.
    """
    return shard.codec == PLAIN and len(shard.segments) > 1


def index_content(shard: Shard, lengths: np.ndarray) -> bytes | None:
    """Returns the index file's bytes, or None if a record is too long for the format.

    `lengths` holds each record's length, including its framing.
    """
    if lengths.max() >= 1 << 32:
        return None
    body = lengths.astype("<u4").tobytes()
    return _HEADER.pack(_MAGIC, VERSION, _digest_of(shard), fast_zlib.crc32(body)) + body


def read_index(file: InputFile) -> Indices | None:
    """The offset of each record, and then the shard's size. None unless a sound index is there."""
    shard = file.shard
    if shard is None or not wants_index(shard):
        return None
    entry = probe(file.entry.location.parent.child(index_name(file.entry.name)))
    content = read_all(entry) if entry else b""
    if entry is None or len(content) < _HEADER.size or not content.startswith(_MAGIC):
        return None
    _, version, digest, crc = _HEADER.unpack_from(content)
    check_format_version(entry.location, version, VERSION)
    body = memoryview(content)[_HEADER.size :]
    if (digest, crc) != (_digest_of(shard), fast_zlib.crc32(body)):
        return None
    return bounds_of(np.frombuffer(body, "<u4"))


def _digest_of(shard: Shard) -> bytes:
    """Ties an index to its shard's content, so that one which is left over is never used."""
    numbers = [shard.records, shard.size, *(segment.crc32 for segment in shard.segments)]
    return hashlib.sha256(np.array(numbers, "<u8").tobytes()).digest()[:16]
