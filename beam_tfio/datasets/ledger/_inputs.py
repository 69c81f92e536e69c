"""Input files as rows of a table, in the ledger and in a listing. There may be a million."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import StorageError
from beam_tfio.datasets.layouts._snapshots import FileFacts
from beam_tfio.records._find import InputFile
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import checksum_of
from beam_tfio.storage._secrets import hide_url_secrets

# The values of the column `rows`, which says how much of a file an entry's shards hold.
ALL_ROWS = "all"
NO_ROWS = "none"
"""The job's filter left every row out."""
LIMITED = "limited"
"""The job had a limit, so it may have read only part of the file."""
REPLACED = "replaced"
"""A later job has overwritten some of the shards that held the file's rows."""

WHOLE_CHECKSUM = "whole:"
"""Starts a mark that is the store's own checksum of the whole file."""
_HEAD_BYTES = 16 << 10
ROWS_AT_ONCE = 1 << 15

LISTED = pa.schema(
    {
        "url": pa.string(),
        "size": pa.int64(),
        "version": pa.string(),
        "place": pa.string(),
        "source": pa.string(),
        "mark": pa.string(),
    }
)
INPUTS = pa.schema(
    [
        ("entry", pa.string()),
        *LISTED,
        ("rows", pa.string()),
        ("filter", pa.string()),
        ("partitions", pa.list_(pa.string())),
    ]
)


class ListedInput(NamedTuple):
    """A row of LISTED."""

    url: str
    size: int | None
    version: str | None
    place: str | None
    """The part of its path that gives values to its rows: partition keys, or a label and a name.

    For a file of a Delta or Iceberg table, it is `FileFacts.place`, which identifies the table.
    """
    source: str | None
    """Its name as a row's `source_file` has it."""
    mark: str | None = None
    """A checksum by which it is recognised under another path."""


def listed_input(file: InputFile, *, is_tree: bool, with_mark: bool = False) -> ListedInput:
    entry = file.entry
    version = entry.version
    if isinstance(file.facts, FileFacts):
        place = file.facts.place
        if file.facts.deleted:
            version = f"{version} without {file.facts.deletions_digest}"
    elif is_tree:
        place = file.folder + entry.name
    else:
        place = "".join(f"{name}/" for name in file.folder.split("/") if is_partition(name))
    return ListedInput(
        stored_url(entry.location),
        entry.size,
        version,
        as_text(place),
        as_text(file.url),
        mark_of(entry) if with_mark else None,
    )


def stored_url(location: Location) -> str:
    """The absolute URL, with no secret in it.

    Symbolic links are not resolved, because a link may later point somewhere else.
    """
    url = os.path.abspath(location.path) if location.is_local else location.absolute_url
    return as_text(hide_url_secrets(url))


def as_text(name: str) -> str:
    """Escapes any bytes in a file's name that are not valid UTF-8."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def mark_of(entry: Entry) -> str | None:
    """Returns the store's checksum of the file, or else a checksum of its first bytes."""
    if not entry.size or entry.transcoded or entry.location.is_http:
        return None
    if checksum := entry.location.store.checksum_in(entry.version):
        return WHOLE_CHECKSUM + checksum
    with contextlib.suppress(StorageError):  # It may have been cleared away since it was read.
        return f"head:{checksum_of(entry, 0, min(entry.size, _HEAD_BYTES)):08x}"
    return None


def listed_slices(inputs: Iterable[ListedInput]) -> Iterator[pa.Table]:
    """Yields tables of up to ROWS_AT_ONCE rows, to avoid holding every row as Python objects."""
    remaining = iter(inputs)
    while some := list(itertools.islice(remaining, ROWS_AT_ONCE)):
        yield pa.table(list(zip(*some, strict=True)), schema=LISTED)


def listed_table(inputs: Iterable[ListedInput]) -> pa.Table:
    return pa.concat_tables([LISTED.empty_table(), *listed_slices(inputs)])


def entry_inputs(listed: pa.Table, entry_id: str, rows: str, filter_id: str | None) -> pa.Table:
    """The listed files as the inputs of an entry."""
    constants = {"entry": entry_id, "rows": rows, "filter": filter_id, "partitions": None}
    columns = [
        pa.repeat(pa.scalar(constants[field.name], field.type), len(listed))
        if field.name in constants
        else listed[field.name]
        for field in INPUTS
    ]
    return pa.table(columns, schema=INPUTS)


def with_column(table: pa.Table, name: str, values: object) -> pa.Table:
    field = table.schema.field(name)
    if not isinstance(values, (pa.Array, pa.ChunkedArray)):
        values = pa.array(values, field.type)
    return table.set_column(table.schema.get_field_index(name), field, values)


def is_among(column: pa.ChunkedArray, texts: Iterable[str]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(list(texts), pa.string()))


def of_entries(inputs: pa.Table, entry_ids: Iterable[str]) -> pa.Table:
    is_kept = is_among(inputs["entry"], entry_ids)
    return inputs.filter(is_kept) if pc.any(pc.invert(is_kept)).as_py() else inputs


def with_entry_ids(inputs: pa.Table, new_ids: dict[str, str]) -> pa.Table:
    """The inputs once entries have been merged. `new_ids` has a new id for each old one."""
    return with_column(inputs, "entry", replaced(inputs["entry"], inputs["entry"], new_ids))


def replaced(
    column: pa.ChunkedArray, keys: pa.ChunkedArray, new: dict[str, str]
) -> pa.ChunkedArray:
    """Returns the column with `new[key]` in each row whose item of `keys` is in `new`."""
    if not new:
        return column
    positions = pc.index_in(keys, pa.array(list(new), pa.string()))
    return pc.coalesce(pa.array(list(new.values()), pa.string()).take(positions), column)


def packed(table: pa.Table) -> bytes:
    """A compact form, in which a table passes from one Beam step to the next."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpacked(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
