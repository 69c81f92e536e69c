"""Cutting a record file into spans that different workers can read."""

import contextlib
from typing import NamedTuple

from beam_tfio._errors import CorruptRecordError
from beam_tfio.records._array_record import count_of, is_array_record
from beam_tfio.records._block import Origin, RecordBlock
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._decoder import Decoder
from beam_tfio.records._find import InputFile
from beam_tfio.records._stream import SegmentEnd, peek_codec, whole_stream
from beam_tfio.storage._codecs import PLAIN

_ANY_COUNT = 1 << 62
# Each worker that reads a part of a remote ArrayRecord file copies all of it.
_MOST_COPIED_BYTES = 1 << 30


class Boundary(NamedTuple):
    """A place in the stored file where a record is known to start."""

    record: int
    stored: int


class Span(NamedTuple):
    """A part of a file that one worker reads.

    Usually `start` and `stop` are stored bytes, and the span holds the records, segments or lines
    that start between them. They count row groups for Parquet, and records for ArrayRecord.
    """

    start: int
    stop: int
    anchor: Boundary = Boundary(0, 0)
    """A boundary at or before `start`. An uncompressed file with no manifest is read from here."""

    @property
    def size(self) -> int:
        return self.stop - self.start


def whole_span(file: InputFile) -> Span:
    if is_array_record(file):
        return Span(0, _ANY_COUNT)
    return Span(0, max(file.shard.size if file.shard else file.entry.size or 0, 1))


def is_splittable(file: InputFile) -> bool:
    if is_array_record(file):
        return file.entry.location.is_local or (file.entry.size or 0) <= _MOST_COPIED_BYTES
    if file.shard:
        return len(file.shard.segments) > 1
    return bool(file.entry.size) and not file.entry.transcoded and peek_codec(file) == PLAIN


def split(file: InputFile, span_bytes: int, options: ReadOptions) -> list[Span]:
    """Spans of about `span_bytes` that cover the file."""
    whole = whole_span(file)
    if is_array_record(file):
        return _split_by_count(file, span_bytes)
    if whole.size <= span_bytes * 3 // 2 or not is_splittable(file):
        return [whole]
    if file.shard:
        boundaries = [Boundary(segment.record, segment.stored) for segment in file.shard.segments]
    else:
        boundaries = _walk_headers(file, options)
    anchors = [Boundary(0, 0)]
    for boundary in boundaries:
        if anchors[-1].stored + span_bytes <= boundary.stored < whole.stop:
            anchors.append(boundary)
    stops = [anchor.stored for anchor in anchors[1:]] + [whole.stop]
    return [Span(anchor.stored, stop, anchor) for anchor, stop in zip(anchors, stops, strict=True)]


def _split_by_count(file: InputFile, span_bytes: int) -> list[Span]:
    spans = (file.entry.size or 0) // span_bytes
    starts = [0]
    # Damage is left for the span's reader to report.
    with contextlib.suppress(CorruptRecordError):
        if spans > 1 and is_splittable(file) and (count := count_of(file)):
            records_per_span = -(-count // spans)  # Rounded up.
            starts = list(range(0, count, records_per_span))
    stops = [*starts[1:], _ANY_COUNT]
    return [
        Span(start, stop, Boundary(start, start)) for start, stop in zip(starts, stops, strict=True)
    ]


def _walk_headers(file: InputFile, options: ReadOptions) -> list[Boundary]:
    """One boundary for each block. Damage is left for the span's reader to report."""
    decoder = Decoder(Origin(file.url, 0, 0), options.max_record_bytes, recover=options.skips)
    boundaries = []
    _, pieces = whole_stream(file.entry)
    with contextlib.closing(pieces):
        for piece in pieces:
            if isinstance(piece, SegmentEnd) or decoder.gave_up:
                break
            for item in decoder.feed(piece):
                if isinstance(item, RecordBlock) and item.origin:
                    boundaries.append(Boundary(item.origin.record, item.origin.offset))
    return boundaries
