"""Reading the records of a file, or of one span of it.

A shard with a manifest is read segment by segment. Each segment is decoded on its own, and its
checksum and record count are compared with the manifest. A file with no manifest is decoded as one
stream from the span's anchor, and only the records that start inside the span are yielded.

A runner can shorten a span while it is being read. So before the reader yields records, it calls
`claim`, which reserves them and returns the span's current stop.
"""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from beam_tfio.records._array_record import is_array_record, read_array_record
from beam_tfio.records._block import Origin, RecordBlock
from beam_tfio.records._damage import MAX_CORRUPT, Losses, ReadOptions
from beam_tfio.records._decoder import MAX_RECORD_BYTES, Damage, Decoder, Fault
from beam_tfio.records._find import Finder, InputFile, Patterns, fetched_ahead, locations_of
from beam_tfio.records._spans import Boundary, Span, whole_span
from beam_tfio.records._stream import Pieces, SegmentEnd, check_codec, segment_stream, whole_stream
from beam_tfio.storage._codecs import PLAIN, Compression, CompressionType
from beam_tfio.storage._listed_file import check_unchanged
from beam_tfio.storage._location import StorageOptions

Claim = Callable[[Boundary], int]
"""Reserves a span up to a boundary, if the span still reaches that far. Returns the span's stop."""


def read_records(
    url: Patterns,
    *,
    compression_type: CompressionType = "auto",
    on_corrupt: str = "fail",
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_corrupt: int = MAX_CORRUPT,
    storage_options: StorageOptions = None,
) -> Iterator[bytes]:
    """Yields the records of a file, directory, glob, `name@N` or list of these, in name order."""
    codec = Compression.parse(compression_type).codec
    options = ReadOptions(codec, on_corrupt, max_record_bytes, max_corrupt)
    files = Finder(options).find(locations_of(url, storage_options))
    return (
        record
        for file in fetched_ahead(files)
        for block in read_blocks(file, options)
        for record in block
    )


def read_blocks(
    file: InputFile,
    options: ReadOptions,
    losses: Losses | None = None,
    span: Span | None = None,
    claim: Claim | None = None,
) -> Iterator[RecordBlock]:
    whole = whole_span(file)
    part = span or whole
    if part != whole and not file.entry.is_growing:
        check_unchanged(file.entry)
    losses = losses or Losses(options)
    if is_array_record(file):
        blocks = read_array_record(file, options, losses, part.start, part.stop)
    else:
        read = _read_segments if file.shard else _read_unindexed
        blocks = read(file, options, losses, part, claim or (lambda _: part.stop))
    return (block.with_schema(file.schema) for block in blocks) if file.schema else blocks


def _decode(decoder: Decoder, pieces: Pieces) -> Iterator[RecordBlock | Damage | SegmentEnd]:
    """One segment's blocks and damage, and then its end."""
    for piece in pieces:
        if isinstance(piece, SegmentEnd):
            if piece.error is None:
                yield from decoder.finish()
            elif not decoder.gave_up:
                fault = Fault.TRUNCATED if piece.error.truncated else Fault.CORRUPT
                yield Damage(decoder.origin, fault, str(piece.error), None)
            yield piece
            return
        yield from decoder.feed(piece)


def _read_unindexed(
    file: InputFile, options: ReadOptions, losses: Losses, span: Span, claim: Claim
) -> Iterator[RecordBlock]:
    codec, pieces = whole_stream(file.entry, span.anchor.stored)
    decoder = Decoder(
        Origin(file.url, *span.anchor), options.max_record_bytes, recover=options.skips
    )
    size = whole_span(file).stop
    splittable = codec == PLAIN and not file.entry.transcoded

    def stop_after(origin: Origin) -> float:
        # The last span takes all that is there, even beyond the listed size.
        stop = claim(Boundary(origin.record, min(origin.offset, size - 1))) if splittable else size
        return np.inf if stop == size else stop

    with contextlib.closing(pieces):
        check_codec(file, codec, options.codec)
        # A file that cannot be split is read whole by the span that starts at 0. That span claims
        # the last byte first, so that the runner has nothing left to split off.
        if not splittable and (span.start > 0 or claim(Boundary(0, size - 1)) == 0):
            return
        for item in _decode(decoder, pieces):
            if isinstance(item, RecordBlock):
                head = item.origin
                tail = item.origin_of(len(item) - 1)
                assert head is not None
                assert tail is not None
                if tail.offset < span.start:
                    continue
                stop = stop_after(tail)
                if span.start <= head.offset and tail.offset < stop:
                    yield item
                    continue
                first, last = np.searchsorted(item.sources().offsets, [span.start, stop]).tolist()
                if first < last:
                    yield item.slice(first, last)
                if last < len(item):
                    return
            elif isinstance(item, Damage):
                if item.origin.offset >= span.start:
                    if item.origin.offset >= stop_after(item.origin):
                        return
                    losses.report(item, codec, _bytes_left(item, codec, size, decoder, pieces))
                if item.bytes_lost is None:
                    return


def _bytes_left(damage: Damage, codec: str, size: int, decoder: Decoder, pieces: Pieces) -> int:
    """The number of uncompressed bytes that are lost if the read gives up at `damage`.

    For a compressed file, the rest is decompressed to count it, and only as much as still
    decompresses is counted. That work is skipped, and 0 returned, if the count will not be used.
    """
    if codec == PLAIN:
        return max(0, size - damage.origin.offset)
    if not decoder.recovers or damage.bytes_lost is not None or damage.fault is Fault.TOO_LARGE:
        return 0
    unread = sum(len(piece) for piece in pieces if isinstance(piece, bytes))
    return decoder.bytes_fed + unread - damage.origin.offset


def _read_segments(
    file: InputFile, options: ReadOptions, losses: Losses, span: Span, claim: Claim
) -> Iterator[RecordBlock]:
    shard = file.shard
    assert shard is not None
    check_codec(file, shard.codec, options.codec)
    starts = [segment.stored for segment in shard.segments]
    indices = range(*np.searchsorted(starts, [span.start, span.stop]).tolist())
    if not indices:
        return
    with contextlib.closing(segment_stream(file, indices)) as pieces:
        for index in indices:
            segment = shard.segments[index]
            following = shard.segments[index + 1] if index + 1 < len(starts) else None
            if claim(Boundary(segment.record, segment.stored)) <= segment.stored:
                return
            origin = Origin(file.url, segment.record, segment.offset)
            decoder = Decoder(origin, options.max_record_bytes, recover=options.skips)
            losses_before = losses.count
            for item in _decode(decoder, pieces):
                if isinstance(item, RecordBlock):
                    yield item
                elif isinstance(item, Damage):
                    # The manifest does not hold the uncompressed end of the last segment.
                    if shard.codec == PLAIN:
                        end = shard.stop_of(index)
                    elif following:
                        end = following.offset
                    else:
                        end = segment.offset + decoder.bytes_fed
                    losses.report(item, shard.codec, end - item.origin.offset)
                elif losses.count == losses_before and (
                    item.crc32 != segment.crc32
                    or decoder.origin.record != (following.record if following else shard.records)
                ):
                    # The segment ended with no damaged record, yet it is not the one listed.
                    reason = f"differs from its manifest in the part from byte {segment.stored}"
                    losses.report(Damage(origin, Fault.CHANGED, reason, 0), shard.codec)
