"""An Iceberg table, whose scan is planned by the package `pyiceberg`.

Import this module only after checking that `pyiceberg` is installed.

The package reads the table's metadata through our own storage, so it needs no credentials.
"""

import contextlib
import io
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO, InputFile
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.serializers import Compressor, FromByteStream
from pyiceberg.table import StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from beam_tfio._errors import BeamTfioError, DataError, OptionError
from beam_tfio._threads import map_ahead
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
from beam_tfio.datasets.layouts._table_columns import StoredAs, field_id_of, table_column
from beam_tfio.storage._listing import Entry, list_directory, stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all

_METADATA_FILE = re.compile(r"v?(\d+)(-.*)?(\.gz)?\.metadata\.json")
_DELETE_FILES_AHEAD = 8
# Floats are not listed, because their bounds omit NaN and so do not cover every value.
_TYPES_WITH_BOUNDS = (
    pa.types.is_integer,
    pa.types.is_temporal,
    pa.types.is_decimal,
    pa.types.is_string,
)


class IcebergSnapshot(Snapshot):
    def __init__(self, root: Location, metadata_file: Entry | None, version: int | None) -> None:
        """Without a metadata file, it takes the newest one in the table's directory."""
        self.root = root
        try:
            self._metadata = _read_metadata(metadata_file) if metadata_file else _newest(root)
            self._plan(version)
        except BeamTfioError:
            raise
        except Exception as error:  # The package raises errors of many classes.
            raise unreadable(root, "Iceberg", error) from None

    def _plan(self, version: int | None) -> None:
        metadata = self._metadata
        if version is not None and metadata.snapshot_by_id(version) is None:
            newest = ", ".join(str(one.snapshot_id) for one in metadata.snapshots[-3:]) or "none"
            raise OptionError(
                f"The Iceberg table {self.root} has no snapshot {version}. Its newest: {newest}."
            )
        storage = _Storage(self._content_of)
        table = StaticTable(("table",), metadata, "", storage, NoopCatalog("none"))
        scan = table.scan(snapshot_id=version)
        snapshot = scan.snapshot()
        self._schema = scan.projection()
        self._mapped_names = dict(_mapped_names(metadata.name_mapping() or ()))
        self.layout = TableLayout(
            TableVersion(
                "iceberg",
                str(self.root),
                str(metadata.table_uuid),
                snapshot.snapshot_id if snapshot else None,
            ),
            tuple(table_column(field, self._stored_as) for field in self._schema.as_arrow()),
        )
        # A manifest list has the newest files first.
        self._tasks = list(scan.plan_files())[::-1]
        if others := {task.file.file_format for task in self._tasks} - {FileFormat.PARQUET}:
            raise ValueError(f"it has data files in {others.pop().value}, and only Parquet is read")
        self.files = [self.locate(task.file.file_path) for task in self._tasks]

    def locate(self, path: str) -> Location:
        """Iceberg's paths are absolute. A table that was copied or mounted is read where it is now."""
        written_at = self._metadata.location.rstrip("/") + "/"
        is_in_root = "write.metadata.path" not in self._metadata.properties
        return super().locate(path.removeprefix(written_at) if is_in_root else path)

    def bounds(self, names: Sequence[str]) -> Bounds:
        lows = {}
        highs = {}
        files = [task.file for task in self._tasks]
        for name in names:
            data_type = self.layout.schema.field(name).type
            field = self._schema.find_field(name)
            is_uuid = str(field.field_type) == "uuid"
            if is_uuid or not any(test(data_type) for test in _TYPES_WITH_BOUNDS):
                continue
            # A bound that was written for an earlier type of the column may not parse.
            with contextlib.suppress(ValueError, struct.error, pa.ArrowException):
                ends = zip(*(self._ends(file, field) for file in files), strict=True)
                lows[name], highs[name] = (pa.array(side, data_type) for side in ends)
        return Bounds(*(RowBatch.of(columns, len(files)) for columns in ({}, lows, highs)))

    def facts(self, indices: Sequence[int]) -> list[FileFacts]:
        tasks = [self._tasks[index] for index in indices]
        # A delete file applies only to the data files that the scan's plan pairs it with.
        wanted = defaultdict(set)
        for task in tasks:
            for delete_file in task.delete_files:
                wanted[delete_file].add(task.file.file_path)
        deleted = defaultdict(list)
        found = map_ahead(self._deleted_positions, list(wanted), _DELETE_FILES_AHEAD)
        for paths, by_path in zip(wanted.values(), found, strict=True):
            for path in paths & by_path.keys():
                deleted[path].append(by_path[path])
        facts = []
        for task in tasks:
            positions = np.concatenate(deleted.get(task.file.file_path, [[]])).astype(np.int64)
            facts.append(
                FileFacts(self.layout, self._partition_of(task.file), packed_deletions(positions))
            )
        return facts

    def _stored_as(self, field: pa.Field) -> StoredAs:
        field_id = field_id_of(field)
        assert field_id is not None
        default = self._schema.find_field(field_id).initial_default
        return StoredAs(field_id, self._mapped_names.get(field_id, ()), default)

    def _partition_of(self, file: DataFile) -> dict[str, object]:
        names = {field.field_id: field.name for field in self._schema.fields}
        keys = enumerate(self._metadata.specs()[file.spec_id].fields)
        return {
            names[key.source_id]: file.partition[position]
            for position, key in keys
            if isinstance(key.transform, IdentityTransform) and key.source_id in names
        }

    def _ends(self, file: DataFile, field: Any) -> list[object]:
        """The lowest and the highest value that a column can have in a file."""
        if (value := self._partition_of(file).get(field.name)) is not None:
            return [value, value]
        ends = ((side or {}).get(field.field_id) for side in (file.lower_bounds, file.upper_bounds))
        return [None if end is None else from_bytes(field.field_type, end) for end in ends]

    def _deleted_positions(self, file: DataFile) -> dict[str, np.ndarray]:
        """The rows that a delete file names, by the path of their data file."""
        content = self._content_of(file.file_path)
        try:
            if file.file_format == FileFormat.PUFFIN:
                vectors = deletion_vectors_from_puffin_file(PuffinFile(content))
                return {one.referenced_data_file: np.asarray(one.to_vector()) for one in vectors}
            rows = pq.ParquetFile(pa.BufferReader(content)).read(["file_path", "pos"])
            groups = rows.group_by("file_path").aggregate([("pos", "list")])
        except (ValueError, LookupError, OSError) as error:
            raise unreadable(self.root, "Iceberg", f"{file.file_path}: {error}") from None
        pairs = zip(groups["file_path"], groups["pos_list"], strict=True)
        return {path.as_py(): np.asarray(positions.values) for path, positions in pairs}

    def _content_of(self, path: str) -> bytes:
        location = self.locate(path)
        entry = stat(location)
        if entry is None:
            raise DataError(f"{location} is missing from its Iceberg table. Restore it.")
        return read_all(entry)


def _mapped_names(fields: Any) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The names that each column has in files that were written with no ids."""
    for field in fields:
        yield field.field_id, tuple(field.names)
        yield from _mapped_names(field.fields)


def _read_metadata(file: Entry) -> TableMetadata:
    compression = Compressor.get_compressor(file.name)
    return FromByteStream.table_metadata(io.BytesIO(read_all(file)), compression=compression)


def _newest(root: Location) -> TableMetadata:
    """Reads the metadata file with the highest number.

    Only a catalog knows for certain which file is current, so this raises if another one may be.
    """
    numbers = {
        entry: int(found[1])
        for entry in list_directory(root.child("metadata"))
        if (found := _METADATA_FILE.fullmatch(entry.name))
    }
    if not numbers:
        raise ValueError("its metadata files have no numbers, so give the current one as the input")
    newest = max(numbers, key=numbers.__getitem__)
    metadata = _read_metadata(newest)
    # A number comes twice after a failed commit, or where a table was dropped and made again.
    counts = Counter(numbers.values())
    ancestors = {one.metadata_file.rpartition("/")[2] for one in metadata.metadata_log}
    for entry, number in numbers.items():
        if counts[number] == 1 or entry is newest or entry.name in ancestors:
            continue
        is_a_tie = number == numbers[newest]
        if is_a_tie or _read_metadata(entry).last_updated_ms > metadata.last_updated_ms:
            raise DataError(
                f"Either {newest.location} or {entry.name} may be the current state of its Iceberg "
                "table. Ask the catalog, and give that metadata file as the input."
            )
    return metadata


class _Storage(FileIO):
    def __init__(self, read: Callable[[str], bytes]) -> None:
        super().__init__()
        self._read = read

    def new_input(self, location: str) -> InputFile:
        return _FetchedFile(location, self._read(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("The table is only read.")

    def delete(self, location: object) -> NoReturn:
        raise PermissionError("The table is only read.")


class _FetchedFile(InputFile):
    def __init__(self, location: str, content: bytes) -> None:
        super().__init__(location)
        self._content = content

    def __len__(self) -> int:
        return len(self._content)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(self._content)
