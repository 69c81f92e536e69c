"""A Delta Lake table, as the package `deltalake` reads its log.

That package has storage clients of its own, which know fewer stores than fsspec and take other
options. So it never gets a URL. It reads a local copy of the part of the log that it needs.
"""

import datetime
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beam_tfio._errors import BeamTfioError, OptionError
from beam_tfio._extras import import_extra
from beam_tfio._threads import map_concurrently
from beam_tfio.columns._arrays import struct_parts
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._pruning import Bounds
from beam_tfio.datasets.layouts._snapshots import (
    FileFacts,
    Snapshot,
    TableLayout,
    TableVersion,
    packed_deletions,
    unreadable,
)
from beam_tfio.datasets.layouts._table_columns import StoredAs, table_column
from beam_tfio.storage._data_names import DELTA_LOG
from beam_tfio.storage._listing import Entry, list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all, read_chunks

_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..+)")
# Any other feature could change what a file's bytes mean, in a way that our reader does not follow.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
# The log names a deletion vector's file by a folder followed by an encoded UUID of this length.
_ENCODED_UUID_LENGTH = 20


class DeltaSnapshot(Snapshot):
    def __init__(self, root: Location, version: int | None) -> None:
        deltalake = import_extra("deltalake", extra="delta", purpose=f"The Delta table {root}")
        self.root = root
        with tempfile.TemporaryDirectory(prefix="beam-tfio-delta-") as directory:
            copy = Path(directory).resolve()
            try:
                _copy_log(root, copy, version)
                self._load(deltalake.DeltaTable(copy, version), copy)
            except BeamTfioError:
                raise
            except Exception as error:  # The package raises errors of many classes.
                cause = str(error).replace(f"{copy.as_uri()}/", "").replace(f"{copy}/", "")
                raise unreadable(root, "Delta", cause) from None

    def _load(self, table: Any, copy: Path) -> None:
        if unknown := set(table.protocol().reader_features or ()) - _READER_FEATURES:
            raise ValueError(f"it needs the reader feature {', '.join(sorted(unknown))}")
        metadata = table.metadata()
        mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
        fields = pa.schema(table.schema().to_arrow())
        self.layout = TableLayout(
            TableVersion("delta", str(self.root), metadata.id, table.version()),
            tuple(table_column(one, lambda field: _stored_as(field, mapping)) for one in fields),
        )
        self._keys = metadata.partition_columns
        actions = pa.table(table.get_add_actions())
        self._actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        paths = [unquote(path) for path in self._actions["path"].to_pylist()]
        self.files = list(map(self.locate, paths))
        self._deleted = self._deletions(table, copy, paths)

    def bounds(self, names: Sequence[str]) -> Bounds:
        constants = {name: one for name, one in self._partitions().items() if name in names}
        lows = {}
        highs = {}
        for name in set(names) - set(self._keys):
            low = self._by_column("min").get(name)
            high = self._by_column("max").get(name)
            if low is None or high is None or low.type != self.layout.schema.field(name).type:
                continue
            # Only bounds of integers, dates and timestamps are reliable. Writers truncate strings,
            # round decimals and omit NaN.
            if pa.types.is_integer(low.type) or pa.types.is_date(low.type):
                lows[name] = low
                highs[name] = high
            elif pa.types.is_timestamp(low.type):
                # The log truncates times to milliseconds, so widen the bounds by one.
                margin = pa.scalar(datetime.timedelta(milliseconds=1))
                lows[name] = pc.subtract(low, margin)
                highs[name] = pc.add(high, margin)
        return Bounds(*(RowBatch.of(some, len(self.files)) for some in (constants, lows, highs)))

    def facts(self, indices: Sequence[int]) -> list[FileFacts]:
        partitions = RowBatch.of(self._partitions(), len(self.files))
        chosen: Iterable[dict[str, object]] = [{}] * len(indices)
        if self._keys:
            chosen = partitions.take(np.array(indices, np.int64))
        return [
            FileFacts(self.layout, partition, self._deleted.get(index, b""))
            for index, partition in zip(indices, chosen, strict=True)
        ]

    def _partitions(self) -> dict[str, pa.Array]:
        found = self._by_column("partition")
        return {key: found[key] for key in self._keys} if self.files else {}

    def _by_column(self, kind: str) -> dict[str, pa.Array]:
        """The files' partition values or statistics, by the table's own column names."""
        if kind not in self._actions.column_names:
            return {}
        parts = struct_parts(self._actions[kind].combine_chunks())
        names = {column.stored_as.names[0]: column.name for column in self.layout.columns}
        # The package gives partition values under their logical names.
        if kind == "partition" and parts.keys() == set(self._keys):
            return parts
        return {names[stored]: array for stored, array in parts.items() if stored in names}

    def _deletions(self, table: Any, copy: Path, paths: list[str]) -> dict[int, bytes]:
        """The packed bitmap of deleted rows for each file that has any, by the file's index."""
        if "deletion_vector" not in self._actions.column_names:
            return {}
        described = enumerate(self._actions["deletion_vector"].to_pylist())
        vectors = {index: vector for index, vector in described if vector}
        if not vectors:
            return {}
        _copy_deletion_vectors(self, copy, list(vectors.values()))
        indices = {paths[index]: index for index in vectors}
        deleted = {}
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for url, kept in zip(*batch.columns, strict=True):
                index = indices[unquote(url.as_py().removeprefix(table.table_uri))]
                deleted[index] = packed_deletions(np.flatnonzero(pc.invert(kept.values)))
        if deleted.keys() != vectors.keys():
            raise ValueError("some of its deletion vectors were not found")
        return deleted


def _stored_as(field: pa.Field, mapping: str) -> StoredAs:
    notes = field.metadata or {}
    physical = notes.get(b"delta.columnMapping.physicalName")
    if mapping == "none" or physical is None:
        return StoredAs(None, (field.name,))
    field_id = int(notes[b"delta.columnMapping.id"]) if mapping == "id" else None
    return StoredAs(field_id, (physical.decode(),))


def _copy_log(root: Location, copy: Path, version: int | None) -> None:
    """Copies the log from a complete checkpoint up to the version."""
    entries = list_directory(root.child(DELTA_LOG))
    numbered = [(int(found[1]), one) for one in entries if (found := _LOG_FILE.fullmatch(one.name))]
    if not numbered:
        raise ValueError("its log has no commit")
    newest = max(number for number, _ in numbered)
    last = newest if version is None else version
    if last > newest:
        raise OptionError(f"The Delta table {root} has no version {last}. Its newest is {newest}.")
    hint = next((one for one in entries if one.name == "_last_checkpoint"), None)
    first = orjson.loads(read_all(hint))["version"] if hint else 0
    if first > last:
        first = 0
    needed = [entry for number, entry in numbered if first <= number <= last]
    _copy_all(needed, copy / DELTA_LOG)
    if any(entry.name == "_sidecars" for entry in entries):
        names = set(_sidecars_named_in(copy / DELTA_LOG))
        sidecars = list_directory(root.child(f"{DELTA_LOG}/_sidecars"))
        _copy_all([one for one in sidecars if one.name in names], copy / DELTA_LOG / "_sidecars")


def _sidecars_named_in(log: Path) -> Iterator[str]:
    """Yields the names of the sidecar files that the copied checkpoints refer to.

    Only these are copied, because `_sidecars` also holds those of every older checkpoint.
    """
    for path in log.glob("*.checkpoint.*"):
        if path.suffix == ".json":
            actions = map(orjson.loads, filter(None, path.read_bytes().splitlines()))
        else:
            actions = pq.ParquetFile(path).read(["sidecar"]).to_pylist()
        for action in actions:
            if sidecar := action.get("sidecar"):
                if "/" in sidecar["path"]:
                    raise ValueError("a checkpoint names a sidecar by an absolute path")
                yield unquote(sidecar["path"])


def _copy_deletion_vectors(snapshot: Snapshot, copy: Path, vectors: list[dict[str, Any]]) -> None:
    if any(vector["storageType"] not in ("u", "i") for vector in vectors):
        raise ValueError("it names deletion vectors by absolute paths, as a shallow clone does")
    in_files = [vector["pathOrInlineDv"] for vector in vectors if vector["storageType"] == "u"]
    for folder in {name[:-_ENCODED_UUID_LENGTH] for name in in_files}:
        if not (copy / folder).resolve().is_relative_to(copy):
            raise ValueError(f"a deletion vector is in {folder!r}, outside the table")
        entries = list_directory(snapshot.root.child(folder))
        _copy_all(
            [one for one in entries if one.name.startswith("deletion_vector_")], copy / folder
        )


def _copy_all(entries: Sequence[Entry], directory: Path) -> None:
    def copy(entry: Entry) -> None:
        with open(directory / entry.name, "wb") as file:
            file.writelines(read_chunks(entry))

    directory.mkdir(parents=True, exist_ok=True)
    map_concurrently(copy, entries)
