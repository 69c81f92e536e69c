"""Decompressing a stream in bounded steps, and noticing when it ends early."""

import bz2
import itertools
import lzma
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard

from beam_tfio._blocks import BLOCK_BYTES
from beam_tfio.storage._codecs import AUTO, PLAIN, fast_zlib, new_inflater, recognise
from beam_tfio.storage._reading import in_blocks

# zstandard cannot cap its output, so its input is capped: 1 KiB expands to 32 MiB at most.
_ZSTD_STEP = 1 << 10
_STEP = 512 << 10
_LEAST_EVIDENCE_BYTES = 1 << 10
_LIBRARY_ERRORS = (zlib.error, fast_zlib.error, lzma.LZMAError, zstandard.ZstdError, OSError)


class StreamError(Exception):
    """The compressed stream is damaged. The caller knows which file and record, and says so."""

    def __init__(self, reason: str, *, truncated: bool = False) -> None:
        super().__init__(reason)
        self.truncated = truncated


def decompress(chunks: Iterable[bytes], codec: str) -> Iterator[bytes]:
    """The content of a whole file, which may be several streams joined end to end."""
    if codec == PLAIN:
        yield from chunks
        return
    decoder = None
    for data in _steps(chunks, _ZSTD_STEP if codec == "zstd" else _STEP):
        while data:
            decoder = decoder or _new_decoder(codec)
            yield from _drain(decoder, data, codec)
            data = b""
            if decoder.eof:
                data = decoder.unused_data
                decoder = None
    if decoder is not None:
        raise StreamError(f"the {codec} stream stops before its end", truncated=True)


def sniffed(chunks: Iterable[bytes], codec: str = AUTO) -> tuple[str, Iterator[bytes]]:
    """Returns the codec and the decompressed content, detecting the codec if it is `auto`.

    This is for formats whose uncompressed bytes may look like a codec's signature by chance.
    """
    blocks = in_blocks(chunks)
    head = next(blocks, b"")
    if codec == AUTO:
        codec = recognise(head)
        # These signatures are short enough to occur by chance, so the start must also decode.
        # ("]" is the first byte of the old .lzma container.)
        if codec in ("zlib", "bzip2") or head.startswith(b"]"):
            try:
                list(itertools.islice(filter(None, decompress([head], codec)), 2))
            except StreamError as error:
                # A long head that decodes until it runs out is compressed, and merely incomplete.
                is_compressed = error.truncated and len(head) > _LEAST_EVIDENCE_BYTES
                if not is_compressed:
                    codec = PLAIN
    return codec, in_blocks(decompress(itertools.chain([head], blocks), codec))


def decompress_segment(chunks: Iterable[bytes], codec: str, *, first: bool) -> Iterator[bytes]:
    """The content between two full flushes of a gzip or zlib stream.

    A segment has no trailer of its own, so the caller must check it against the manifest.
    """
    if codec == PLAIN:
        yield from chunks
        return
    decoder = new_inflater(codec if first else None)
    for data in _steps(chunks, _STEP):
        if not decoder.eof:
            yield from _drain(decoder, data, codec)


def _steps(chunks: Iterable[bytes], step: int) -> Iterator[bytes | memoryview]:
    for chunk in chunks:
        view = memoryview(chunk)
        for start in range(0, len(view), step):
            yield view[start : start + step]


def _new_decoder(codec: str) -> Any:
    if codec == "zstd":
        return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj()
    if codec == "bzip2":
        return bz2.BZ2Decompressor()
    if codec == "xz":
        return lzma.LZMADecompressor(memlimit=1 << 31)
    return new_inflater(codec)


def _drain(decoder: Any, data: bytes | memoryview, codec: str) -> Iterator[bytes]:
    try:
        if codec == "zstd":
            yield decoder.decompress(data)
            return
        while True:
            output = decoder.decompress(data, BLOCK_BYTES)
            yield output
            data = getattr(decoder, "unconsumed_tail", b"")
            if decoder.eof or (not data and len(output) < BLOCK_BYTES):
                return
    except _LIBRARY_ERRORS as error:
        raise StreamError(f"the {codec} stream is damaged ({error})") from None
