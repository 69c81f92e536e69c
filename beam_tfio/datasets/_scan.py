"""A job's input, as a value: which files, how they are read, and what is known of their columns.

A scan is in one of two forms. A resolved scan holds its list of files, and the job reads exactly
those. A deferred scan holds only patterns, which the workers match as the job starts. That is how a
template, a `ReadAll` transform and a pipeline of the user's read. The list is never pickled with the
scan, so it never goes into a job's graph.
"""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from beam_tfio._blocks import Block, KeyedBlock, ListBlock
from beam_tfio._errors import DataError, StorageError
from beam_tfio._metrics import count, count_loss, timed
from beam_tfio._threads import lazy, map_concurrently, prefetched
from beam_tfio.columns._bad_rows import sources_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.columns._schema import select
from beam_tfio.datasets._data_file import Fragment, Item, Request
from beam_tfio.datasets._detection import InputListing
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._loaded_files import with_content_column
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._patterns import InputPatterns
from beam_tfio.datasets._registry import (
    ANY_TABLE,
    ARRAY_RECORD,
    FIXED_LENGTH,
    FOLDERS,
    RECORDS,
    TABLES,
)
from beam_tfio.datasets._scanning import read_fragments, with_shard_checked
from beam_tfio.datasets.layouts._snapshots import TableVersion
from beam_tfio.datasets.ledger._comparison import Changes
from beam_tfio.datasets.ledger._inputs import ListedInput, listed_input
from beam_tfio.datasets.ledger._scope import InputScope
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._find import InputFile
from beam_tfio.records._reader import Claim
from beam_tfio.storage._location import Location, StorageOptions

SOURCE_KEY = "source"
FILE_KEY = "file"
_SAMPLE_ROWS = 10_000
_LOG = logging.getLogger("beam_tfio")


@dataclass(frozen=True)
class ScanReport:
    """What a scan tells the commit, beside the files that it has read."""

    changes: Changes | None = None
    schema: pa.Schema | None = None
    found: bytes | None = None
    tables: Sequence[TableVersion] = ()


@dataclass(frozen=True, eq=False)
class Scan(HoldsSchemas):
    patterns: InputPatterns | None
    """None if the patterns come as elements."""
    options: InputOptions
    gives_rows: bool
    """True if the scan gives rows, and False if it gives serialized records."""
    key: str | None = None
    """SOURCE_KEY or FILE_KEY, to give `(key, element)` pairs."""
    schema: pa.Schema | None = None
    """The types of the files' columns. None until they are known."""
    found: bytes | None = None
    """What the files showed of their types when the schema was settled, for the ledger."""
    table_columns: frozenset[str] = frozenset()
    """A digest of each Delta or Iceberg table's columns, from when the schema was settled."""
    limit: int | None = None
    """The files after this many rows need not be read."""
    may_be_empty: bool = False
    storage_options: StorageOptions = None
    """For patterns that come as elements."""
    files: FileSet | None = None
    """The files, as they were when the scan was last checked."""
    is_resolved: bool = False
    """Whether the job is to read exactly `files`."""
    listed: Sequence[InputFile] | None = None
    """All of the input's files, if the job reads only some."""

    def __post_init__(self) -> None:
        options = self.options
        are_all_given = options.columns and set(options.columns) <= set(options.given.names)
        if self.gives_rows and self.schema is None and are_all_given:
            object.__setattr__(self, "schema", select(options.given, options.columns))
        self.types_for(self.schema)  # Checks the column of paths.

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"files": None, "listed": None, "visible_files": []}

    def checked(self) -> Self:
        """Opens the files now, which checks them, and takes over the schema that they state."""
        if self.options.unseen_by:
            # The output's ledger decides which files are read, so the workers work out the schema.
            assert self.patterns is not None
            on_empty = _pass_over if self.may_be_empty else None
            listing = InputListing(self.patterns.locations(), self.options, None, on_empty)
            return dataclasses.replace(self, listed=listing.files)
        files = self.list_files(is_quiet=True)
        files.warn_of_unused_options()
        return dataclasses.replace(self, files=files).with_schema(files.stated_schema(), files)

    def resolved(self) -> Self:
        """Settles the list of files and the schema. That may read the whole input."""
        files = self.files if self.is_resolved else self.list_files(is_quiet=False)
        assert files is not None
        scan = dataclasses.replace(self, files=files, is_resolved=True)
        return scan.with_schema(files.schema(), files) if self.may_need_survey else scan

    def list_files(self, *, is_quiet: bool) -> FileSet:
        assert self.patterns is not None
        on_empty = None
        if self.may_be_empty:
            on_empty = _pass_over if is_quiet else report_empty
        return FileSet.matching(
            self.patterns.locations(), self.options, None, on_empty, is_quiet=is_quiet
        )

    def with_schema(self, schema: pa.Schema | None, files: FileSet) -> Self:
        """Takes the schema that the files have shown, or None if they must be surveyed for it."""
        if schema is None:
            return self
        options = dataclasses.replace(self.options, has_checked_names=True)
        return dataclasses.replace(
            self,
            options=options,
            schema=schema,
            found=files.found_types(),
            table_columns=files.table_columns,
        )

    def check_table_columns(self, files: FileSet) -> None:
        """Raises if a table's columns have changed since the job was built.

        A worker that lists the input itself needs this, or it would read a renamed column as null.
        """
        if self.table_columns and self.table_columns != files.table_columns:
            raise DataError(
                f"The columns of {self.patterns} have changed since the job was built. Build it "
                "again, or choose a version with table_version (--table-version)."
            )

    @property
    def extras(self) -> set[str]:
        """The package's extras that workers need for it, as far as its files have shown that."""
        named = {ARRAY_RECORD} if self.options.is_array_record else set()
        return named | (self.files.extras if self.files else set())

    def following(self, target: Target | None) -> Self:
        """The same scan, reading only the files that this output needs."""
        return dataclasses.replace(
            self, options=dataclasses.replace(self.options, unseen_by=target)
        )

    def scope(self) -> InputScope:
        """Describes which files the scan selects.

        Call it only where the job runs, because a template's patterns are not known earlier.
        """
        options = self.options
        return InputScope(
            self.patterns.locations() if self.patterns else (),
            is_tree=options.format == FOLDERS,
            prune=options.prune if options.partitioning else None,
        )

    def tolerant(self) -> Self:
        """The same scan, with bad rows given as failures."""
        return dataclasses.replace(
            self, options=dataclasses.replace(self.options, is_tolerant=True)
        )

    @property
    def may_need_survey(self) -> bool:
        """Whether the types are unknown, or a name in the user's schema may yet be misspelt."""
        return self.gives_rows and (self.schema is None or not self.options.has_checked_names)

    @lazy
    def visible_files(self) -> Sequence[InputFile]:
        """The files that can be seen from here, for their manifests. The workers may see more."""
        if self.listed is not None:
            return self.listed
        if self.files is not None:
            return self.files.inputs
        has_manifests = self.options.format in (RECORDS, ANY_TABLE, *TABLES)
        if not has_manifests or self.patterns is None or self.patterns.is_deferred:
            return []
        try:
            return InputListing(self.patterns.locations(), self.options, None, _pass_over).files
        except StorageError:
            return []  # If the workers meet the fault too, they report it.

    def types_for(self, schema: pa.Schema | None) -> KnownTypes:
        """The types of the rows, if the files have this schema."""
        if schema is None:
            return KnownTypes()
        return KnownTypes.exact(with_content_column(schema, self.options.load_files))

    def start_reading(self, files: FileSet) -> None:
        """Applies the limit to the files, and counts them."""
        has_rows_by_name = files.format != FOLDERS and not len(files.partition_schema)
        if self.limit is not None and has_rows_by_name:
            files.keep_first(
                self.limit, None if files.reader.holds_records else self._any_schema(files)
            )
        for nbytes in files.lost_bytes:
            count_loss(nbytes)
        count("files_read", len(files.inputs))

    def read(
        self, fragments: Iterable[Fragment], schema: pa.Schema | None, claim: Claim | None = None
    ) -> Iterator[Item]:
        self.types_for(schema)  # Checks the column of paths, if the schema has only now been found.
        request = Request(schema, self.options, False, claim, count_loss, _count_records)
        items = read_fragments(map(with_shard_checked, fragments), request)
        # Records are not prefetched. Their reader already uses threads, and it must count its
        # losses in this thread.
        return timed("reading_us", items if self.options.format == RECORDS else prefetched(items))

    def inputs_of(self, fragments: Sequence[Fragment]) -> list[ListedInput]:
        """The fragments' files, as the ledger records them."""
        is_tree = self.options.format == FOLDERS
        describe = functools.partial(listed_input, is_tree=is_tree, with_mark=True)
        files = list({one.entry.location.url: one.file.input for one in fragments}.values())
        # Threads hide a remote store's latency. On local disk they would only add overhead.
        is_local = all(file.entry.location.is_local for file in files)
        return list(map(describe, files)) if is_local else map_concurrently(describe, files)

    def elements_of(self, block: Block) -> Block:
        """Counts a block that was read, and gives its elements their keys."""
        if self.options.format == FIXED_LENGTH:
            count("records_read", len(block))
        elif self.options.format != RECORDS:
            count("rows_read", len(block))
        if self.key is None:
            return block
        sources = sources_of(block)
        assert sources is not None
        keys = sources if self.key == SOURCE_KEY else ListBlock(sources.files.tolist())
        return KeyedBlock(keys, block)

    def identity(self) -> object:
        """All that decides which rows a file gives."""
        return self.options, self.options.prune, self.gives_rows, self.key, self.schema

    def _any_schema(self, files: FileSet) -> pa.Schema:
        return sample_schema_of(files) if self.schema is None else self.schema


def sample_schema_of(files: FileSet) -> pa.Schema:
    return files.sample_schema(files.sample(_SAMPLE_ROWS))


def report_empty(pattern: Location) -> None:
    count("empty_patterns")
    _LOG.warning("No files match %s.", pattern)


def _pass_over(pattern: Location) -> None:
    pass


def _count_records(block: RecordBlock) -> None:
    count("records_read", len(block))
    count("bytes_read", block.nbytes)
