"""One version of a Delta or Iceberg table, as a list of Parquet files for the workers to read.

The format's own library interprets the table's metadata, once, where the input is listed. It says
which files are live, which of their rows are deleted, and what the columns are. Each file then
carries its share of that as `FileFacts`. So a worker needs only Parquet and our own storage, and a
large file is cut into row groups like any other.
"""

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._errors import DataError
from beam_tfio._threads import lazy
from beam_tfio.columns._pruning import Bounds
from beam_tfio.columns._schema import canonical
from beam_tfio.datasets.layouts._table_columns import TableColumn
from beam_tfio.storage._location import Location
from beam_tfio.storage._reach import AllowedRoots


class TableVersion(NamedTuple):
    """What a manifest records of a table that was read."""

    format: str
    url: str
    id: str
    version: int | None
    """Delta's version or Iceberg's snapshot id. An Iceberg table that was never written has none."""
    is_whole: bool = True
    """Whether the input names the table, and not only some of its folders or files."""


@dataclass(frozen=True, eq=False)
class TableLayout:
    """What all of a table's files share."""

    table: TableVersion
    columns: tuple[TableColumn, ...]

    @lazy
    def schema(self) -> pa.Schema:
        return pa.schema((column.name, canonical(column.type)) for column in self.columns)

    @lazy
    def digest(self) -> str:
        return _digest(repr(self.columns).encode())


@dataclass(frozen=True, slots=True)
class FileFacts:
    """What a table's metadata says of one of its files."""

    layout: TableLayout
    partition: Mapping[str, object] = field(default_factory=dict)
    """The columns that have one value in all of its rows."""
    deleted: bytes = b""
    """A compressed bitmap of the rows that are deleted."""
    exists: bool = True
    """If False, it only stands for the columns of a table that has no file to read."""

    def deleted_rows(self) -> NDArray[np.bool_]:
        """A flag for each row. The rows after its end are not deleted."""
        bits = zlib.decompress(self.deleted) if self.deleted else b""
        return np.unpackbits(np.frombuffer(bits, np.uint8)).view(np.bool_)

    @property
    def deletions_digest(self) -> str:
        return _digest(self.deleted_rows().tobytes()) if self.deleted else ""

    @property
    def place(self) -> str:
        """A key for the ledger: the table's id, and a digest of the metadata that affects rows."""
        facts = self.layout.digest, sorted(self.partition.items()), self.deletions_digest
        return place_prefix(self.layout.table) + _digest(repr(facts).encode())


def place_prefix(table: TableVersion) -> str:
    return f"table:{table.id}:"


def packed_deletions(positions: np.ndarray) -> bytes:
    if not len(positions):
        return b""
    is_deleted = np.zeros(int(positions.max()) + 1, np.bool_)
    is_deleted[positions] = True
    return zlib.compress(np.packbits(is_deleted).tobytes())


class Snapshot(ABC):
    """A table at one version. A file is known by its index in `files`."""

    root: Location
    layout: TableLayout
    files: list[Location]

    @abstractmethod
    def bounds(self, names: Sequence[str]) -> Bounds:
        """What the metadata says for certain of these columns' values, with a row for each file."""

    @abstractmethod
    def facts(self, indices: Sequence[int]) -> list[FileFacts]: ...

    def locate(self, path: str) -> Location:
        """Resolves a path from the table's metadata, and refuses one in another store or bucket.

        Otherwise, whoever wrote the metadata could have our credentials sent to a host of their
        choice.
        """
        if path.startswith("file:") and not path.startswith("file://"):
            path = path.removeprefix("file:")  # Hadoop spells a local URL with one slash.
        location = AllowedRoots(self.root, ()).locate(path)
        if location is None:
            raise DataError(
                f"The table {self.root} names {Location(path)}, which is on another store or in "
                "another bucket. Only a table's own bucket is read, so copy its files there."
            )
        return location


def unreadable(root: Location, kind: str, cause: object) -> DataError:
    reason = " ".join(str(cause).split()).rstrip(".")[:400]
    return DataError(f"The {kind} table {root} cannot be read: {root.scrub(reason)}.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
