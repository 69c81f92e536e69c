"""Whole files as values, for a column of paths."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio._threads import map_concurrently
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import FILE_CONTENT, in_batches
from beam_tfio.columns._schema import select
from beam_tfio.datasets._data_file import Item, failure_at
from beam_tfio.records._decoder import MAX_RECORD_BYTES
from beam_tfio.storage._listing import Entry, stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._prefetch import read_small

_GROUP_FILES = 32


def with_content_column(schema: pa.Schema, path_column: str | None) -> pa.Schema:
    if path_column is None:
        return schema
    if select(schema, [path_column]).field(0).type != pa.string() or FILE_CONTENT in schema.names:
        raise DataError(
            f"load_files needs {path_column!r} to be a column of text, and no column named {FILE_CONTENT}."
        )
    return schema.append(pa.field(FILE_CONTENT, pa.binary()))


def with_file_contents(rows: RowBatch, column: str, base: Location) -> Iterator[Item]:
    """Adds the file that each row names. A relative path starts from `base`."""

    def load(path: str | None) -> bytes | str | None:
        if path is None:
            return None
        is_relative = "://" not in path and not os.path.isabs(path)
        location = base.child(path) if is_relative else base.elsewhere(path)
        if (entry := stat(location)) is None or entry.is_directory:
            return f"there is no file {location}"
        return content_of(entry)

    for batch in in_batches(rows, _GROUP_FILES):
        assert batch.sources is not None
        loaded = map_concurrently(load, batch.columns[column].to_pylist())
        for index, (row, content) in enumerate(zip(batch, loaded, strict=True)):
            if isinstance(content, str):
                yield failure_at(batch.sources.slice(index, index + 1), row, content)
        found = np.flatnonzero([not isinstance(content, str) for content in loaded])
        if len(good := batch.take(found)):
            contents = pa.array([loaded[index] for index in found], pa.binary())
            yield good.with_columns({**good.columns, FILE_CONTENT: contents})


def content_of(entry: Entry) -> bytes:
    if (entry.size or 0) > MAX_RECORD_BYTES:
        raise DataError(
            f"{entry.location} is over the limit of 1 GiB for one value. Move it out of the input."
        )
    return read_small(entry)
