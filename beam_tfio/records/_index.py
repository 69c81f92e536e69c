"""Writing manifests for record files that were made elsewhere."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from beam_tfio._errors import ManifestError
from beam_tfio._threads import map_concurrently
from beam_tfio.records._array_record import ARRAY_RECORD, is_array_record
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._find import InputFile
from beam_tfio.records._manifest import Manifest, read_manifest
from beam_tfio.records._reader import read_blocks
from beam_tfio.records._record_index import index_content, read_index, wants_index
from beam_tfio.records._stream import peek_codec
from beam_tfio.records._writer import RecordFormat
from beam_tfio.storage._codecs import PLAIN, fast_zlib
from beam_tfio.storage._listed_file import check_unchanged
from beam_tfio.storage._listing import Entry, stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import match_all, no_match
from beam_tfio.storage._reading import read_chunks
from beam_tfio.storage._writing import write_whole
from beam_tfio.storage.shards._shard_file import SEGMENT_BYTES, TAIL_BYTES, Segment, Shard
from beam_tfio.storage.shards._shard_names import index_name, manifest_name, pattern_of


def write_manifests(
    patterns: Sequence[Location], options: ReadOptions
) -> list[tuple[Location, Manifest]]:
    """Checks every record, then writes one manifest for each set of like-named files."""
    sets: dict[str, tuple[Location, dict[str, Entry]]] = {}
    for pattern, groups in zip(patterns, match_all(patterns), strict=True):
        entries = [entry for group in groups for entry in group.files]
        if not entries:
            raise no_match(pattern)
        for entry in entries:
            location = entry.location.parent.child(manifest_name(pattern_of(entry.name)))
            _, members = sets.setdefault(location.absolute_url, (location, {}))
            members[entry.name] = entry
    written = [(place, _manifest_for(place, members, options)) for place, members in sets.values()]
    for location, manifest in written:
        write_whole(location, [manifest.to_json()])
    return written


def _manifest_for(location: Location, entries: dict[str, Entry], options: ReadOptions) -> Manifest:
    old = _old_manifest(location)
    if all(is_array_record(InputFile(entry)) for entry in entries.values()):
        old = dataclasses.replace(old, file_format=ARRAY_RECORD)
    known = {shard.name: shard for shard in old.shards}

    def describe(entry: Entry) -> Shard:
        # Split points in a gzip file cannot be found again, so those of unchanged shards are kept.
        if entry.name in known and known[entry.name].is_content_of(entry):
            shard = known[entry.name]
        else:
            shard = _scan(entry, options)
        if old.file_format == RecordFormat.name:
            _write_record_index(InputFile(entry, shard), options)
        return shard

    shards = map_concurrently(describe, entries.values())
    # Indexing part of a set must not drop the rest of it.
    others = [shard for name, shard in known.items() if name not in entries]
    there = map_concurrently(lambda shard: stat(location.parent.child(shard.name)), others)
    shards += [shard for shard, entry in zip(others, there, strict=True) if entry]
    return dataclasses.replace(old, shards=tuple(sorted(shards, key=lambda s: s.name)))


def _write_record_index(file: InputFile, options: ReadOptions) -> None:
    assert file.shard is not None
    if not wants_index(file.shard) or read_index(file) is not None:
        return
    lengths = np.concatenate([np.diff(block.bounds) for block in read_blocks(file, options)])
    if content := index_content(file.shard, lengths):
        write_whole(file.entry.location.parent.child(index_name(file.entry.name)), [content])


def _old_manifest(location: Location) -> Manifest:
    if entry := stat(location):
        with contextlib.suppress(ManifestError):
            return read_manifest(entry)
    return Manifest(RecordFormat.name, ())


def _scan(entry: Entry, options: ReadOptions) -> Shard:
    file = InputFile(entry)
    codec = peek_codec(file)
    has_segments = codec == PLAIN and not is_array_record(file)
    segments = [Segment(0, 0, 0, 0)]
    records = offset = 0
    tail = b""
    for block in read_blocks(file, options):
        if has_segments:
            if offset - segments[-1].offset >= SEGMENT_BYTES:
                segments.append(Segment(records, offset, offset, 0))
            crc = fast_zlib.crc32(block.contents(), segments[-1].crc32)
            segments[-1] = segments[-1]._replace(crc32=crc)
            tail = bytes(block.contents()[-TAIL_BYTES:])
        records += len(block)
        offset += block.nbytes
    size = offset
    if not has_segments:
        size = crc = 0
        for chunk in read_chunks(entry):
            crc = fast_zlib.crc32(chunk, crc)
            size += len(chunk)
            tail = (tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
        segments = [Segment(0, 0, 0, crc)]
    check_unchanged(entry)
    return Shard(entry.name, records, size, codec, tail, tuple(segments))
