"""Whole files as values, for a column of paths."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import BLOCK_BYTES
from beam_tfio._errors import DataError
from beam_tfio._grouping import in_groups
from beam_tfio._threads import CONCURRENT_REQUESTS, map_concurrently
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import FILE_CONTENT, in_batches
from beam_tfio.columns._schema import select
from beam_tfio.datasets._data_file import Item, failure_at
from beam_tfio.records._decoder import MAX_RECORD_BYTES
from beam_tfio.storage._listing import Entry, stat
from beam_tfio.storage._prefetch import read_small
from beam_tfio.storage._reach import AllowedRoots
from beam_tfio.storage._reading import read_chunks
from beam_tfio.storage._secrets import hide_url_secrets

FILE_GROUP_BYTES = 8 * BLOCK_BYTES
"""Files are loaded together until they have this size."""


class _Found(NamedTuple):
    row: int
    file: Entry | None
    """None for a null path."""

    @property
    def nbytes(self) -> int:
        if self.file is None:
            return 0
        # A file of unknown size may be large, so it ends its group.
        return FILE_GROUP_BYTES if self.file.size is None else self.file.size


def with_content_column(schema: pa.Schema, path_column: str | None) -> pa.Schema:
    if path_column is None:
        return schema
    if select(schema, [path_column]).field(0).type != pa.string() or FILE_CONTENT in schema.names:
        raise DataError(
            f"load_files needs {path_column!r} to be a column of text, and no column named {FILE_CONTENT}."
        )
    return schema.append(pa.field(FILE_CONTENT, pa.binary()))


def with_file_contents(rows: RowBatch, column: str, reach: AllowedRoots) -> Iterator[Item]:
    """Adds the file that each row names. A row whose file cannot be loaded is a bad row."""
    for batch in in_batches(rows, CONCURRENT_REQUESTS):
        assert batch.sources is not None
        paths = batch.columns[column].to_pylist()
        found = []
        for row, result in enumerate(map_concurrently(lambda path: _look_up(path, reach), paths)):
            if isinstance(result, str):
                (instance,) = batch.slice(row, row + 1)
                yield failure_at(batch.sources.slice(row, row + 1), instance, result)
            else:
                found.append(_Found(row, result))
        for group in in_groups(found, lambda one: one.nbytes, FILE_GROUP_BYTES):
            yield _with_contents(batch, group)


def content_of(entry: Entry) -> bytes:
    if entry.size is not None:
        _check_size(entry, entry.size)
        return read_small(entry)
    content = bytearray()
    for chunk in read_chunks(entry):
        content += chunk
        _check_size(entry, len(content))
    return bytes(content)


def _check_size(entry: Entry, nbytes: int) -> None:
    if nbytes > MAX_RECORD_BYTES:
        raise DataError(f"{_too_large(entry)}. Move it out of the input.")


def _look_up(path: str | None, reach: AllowedRoots) -> Entry | str | None:
    """The file, or the reason why the row is bad. None for a null path."""
    if path is None:
        return None
    if "\0" in path:
        return "the path holds a NUL character"
    location = reach.locate(path)
    if location is None:
        return (
            f"{hide_url_secrets(path)} is not on the table's own store and host (to allow it, list "
            "its root in load_files_from or --load-files-from)"
        )
    entry = stat(location)
    # A local file with no size is a device or a pipe, which may never end.
    if entry is None or entry.is_directory or (location.is_local and entry.size is None):
        return f"there is no file {location}"
    return _too_large(entry) if (entry.size or 0) > MAX_RECORD_BYTES else entry


def _too_large(entry: Entry) -> str:
    return f"{entry.location} is over the limit of 1 GiB for one value"


def _with_contents(rows: RowBatch, group: list[_Found]) -> RowBatch:
    contents = map_concurrently(lambda one: one.file and content_of(one.file), group)
    chosen = rows.take(np.array([one.row for one in group]))
    return chosen.with_columns({**chosen.columns, FILE_CONTENT: pa.array(contents, pa.binary())})
