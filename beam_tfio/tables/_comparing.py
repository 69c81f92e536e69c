"""Whether two shards hold the same rows in any order, as a retried bundle's do."""

import csv
import hashlib
import io
import json
from collections.abc import Iterator
from typing import Any

import pyarrow.parquet as pq

from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._find import InputFile
from beam_tfio.records._reader import read_blocks
from beam_tfio.storage._decompress import StreamError, sniffed
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import ChunkStream, RetryingFile, read_chunks
from beam_tfio.tables._csv_writer import DELIMITERS


def have_same_rows(file_format: str, ours: Entry, other: Entry) -> bool:
    try:
        return _digest(file_format, ours) == _digest(file_format, other)
    except (ValueError, StreamError, csv.Error):
        return False  # What cannot be read in our format is not ours.


def _digest(file_format: str, file: Entry) -> int:
    """A sum of hashes, which no order changes."""
    return sum(
        int.from_bytes(hashlib.blake2b(repr(_canonical(row)).encode(), digest_size=16).digest())
        for row in _rows(file_format, file)
    )


def _rows(file_format: str, file: Entry) -> Iterator[Any]:
    if file_format == "tfrecord":
        for block in read_blocks(InputFile(file), ReadOptions()):
            yield from block
    elif file_format == "parquet":
        with RetryingFile(file) as stream:
            for batch in pq.ParquetFile(stream).iter_batches():
                yield from batch.to_pylist()
    else:
        stored = io.BufferedReader(ChunkStream(sniffed(read_chunks(file))[1]))
        lines = io.TextIOWrapper(stored, "utf-8", newline="")
        if file_format in DELIMITERS:
            yield from csv.DictReader(lines, delimiter=DELIMITERS[file_format])
        else:
            yield from map(json.loads, lines)


def _canonical(value: object) -> Any:
    """Sorts a value's names. Without a schema, the order of the columns follows that of the rows."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value, key=str)}
    return list(map(_canonical, value)) if isinstance(value, list) else value
