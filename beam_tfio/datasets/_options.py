"""What the user says of an input."""

from dataclasses import dataclass, field

import pyarrow as pa

from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio.columns._expressions import Expression
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.datasets._registry import ANY_TABLE, TABLES
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._fixed_length import RecordLayout
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all
from beam_tfio.tables._options import TableOptions


@dataclass(frozen=True, kw_only=True)
class InputOptions(HoldsSchemas):
    format: str | None = None
    """None finds it from the files."""
    is_array_record: bool = False
    """Whether record files are ArrayRecord's, whatever their names."""
    schema: pa.Schema | None = None
    """The types of some or all of the columns."""
    columns: tuple[str, ...] | None = None
    is_tolerant: bool = False
    """Whether bad rows are set aside."""
    partitioning: bool = True
    prune: str | None = None
    gives_rows: bool = True
    """False if the input is read as records, for which `prune` uses only the names of folders."""
    table_version: int | None = None
    unseen_by: Target | None = None
    """Only the files that this output needs are read."""
    records: ReadOptions = field(default_factory=ReadOptions)
    text: TableOptions = field(default_factory=TableOptions)
    layout: RecordLayout | None = None
    load_files: str | None = None
    load_files_from: tuple[Location, ...] = ()
    """The roots that a path may lie below, besides the table's own store and host."""
    vocabulary: Location | None = None
    labels: tuple[str, ...] | None = None
    """The vocabulary's lines, if the launcher has read them for the workers."""
    image_sizes: bool = False
    has_checked_names: bool = False
    """Whether the input is already known to have every column of `schema`."""

    def __post_init__(self) -> None:
        if self.prune is not None:
            Expression(self.prune)
        if self.table_version is not None:
            check_whole_number("table_version", self.table_version, 0)
        if self.load_files_from and not self.load_files:
            raise OptionError(
                "load_files_from (--load-files-from) needs load_files (--load-files)."
            )

    def identity(self) -> object:
        """All that decides which rows a file gives. Which files are read is no part of it."""
        reading = self.format, self.schema, self.columns, self.partitioning, self.text, self.layout
        damage = self.records.codec, self.records.on_corrupt
        labels = self.vocabulary and stat(self.vocabulary)
        files = self.load_files, self.load_files_from, self.image_sizes
        return reading, damage, files, labels and read_all(labels)

    @property
    def given(self) -> pa.Schema:
        return pa.schema([]) if self.schema is None else self.schema


def checked_table_format(name: str | None) -> str:
    if name is not None and name not in TABLES:
        raise OptionError(f"Unknown format {name!r}. Use one of: {', '.join(TABLES)}.")
    return name or ANY_TABLE
