"""A command's input. It is listed once, narrowed to what the job needs, and then becomes a Scan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_tfio._blocks import Block, ListBlock
from beam_tfio._errors import OptionError
from beam_tfio._threads import lazy
from beam_tfio.columns._arrays import is_text
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import FILE_CONTENT
from beam_tfio.columns._known_types import KnownTypes, manifest_schemas
from beam_tfio.columns._schema import widest
from beam_tfio.columns.conversion._frames import to_frame
from beam_tfio.datasets._detection import InputListing
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._following import compare, files_to_read
from beam_tfio.datasets._loaded_files import with_content_column
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._patterns import InputPatterns
from beam_tfio.datasets._registry import ANY_TABLE, FIXED_LENGTH, FOLDERS, IN_TABLE, TABLES, TEXT
from beam_tfio.datasets._scan import SOURCE_KEY, Scan, sample_schema_of
from beam_tfio.datasets.ledger._comparison import Comparison
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.jobs._row_steps import RowOptions
from beam_tfio.records._array_record import is_array_record
from beam_tfio.records._find import InputFile
from beam_tfio.records._spans import is_splittable
from beam_tfio.storage._location import Location
from beam_tfio.transforms.runners._capabilities import is_on_this_machine, parallelism

_MIN_WORTH_SPLITTING_BYTES = 8 << 20
# To share out more than this through a local disk costs more than idle workers do.
_MAX_LOCAL_SHUFFLE_BYTES = 256 << 20
_TRIAL_ROWS = 256


class JobInput:
    def __init__(self, patterns: InputPatterns, options: InputOptions) -> None:
        self._patterns = patterns
        self.locations = patterns.locations()
        self._listing = InputListing(self.locations, options, is_quiet=False)
        self.options = options
        """As the user gave them."""
        self.files = self._listing.files
        """All of them, even if the job appends and so reads only some."""
        self.comparison: Comparison | None = None
        self._target: Target | None = None
        self.leaves_types_to_workers = False
        """If True, the workers infer the types, and the options are checked against a sample."""
        self._schema: pa.Schema | None = None

    def follow(self, target: Target) -> None:
        """Limits the input to the files that an append or a sync to `target` must read.

        Call it before any other method.
        """
        self._target = target
        self.comparison = compare(self._listing, target)

    @property
    def files_to_read(self) -> list[InputFile]:
        return files_to_read(self._listing, self.comparison)

    @lazy
    def _set(self) -> FileSet:
        """This is lazy because making a FileSet opens a file, which an up-to-date job can skip."""
        files = FileSet(self._listing, self.comparison)
        files.warn_of_unused_options()
        return files

    @property
    def holds_records(self) -> bool:
        """Whether its files hold serialized records, which can be read as such or as rows."""
        return self._set.reader.holds_records

    @property
    def can_be_copied(self) -> bool:
        """Whether its records can go into one set of shards as they are."""
        is_whole = self._set.options.schema is None and not self.outside_columns
        return self.holds_records and is_whole and not KnownTypes.of_records(self.files).conflict

    @property
    def outside_columns(self) -> set[str]:
        """The partition columns, from key=value folders, that no manifest lists as stored."""
        stored = [name for schema, _ in manifest_schemas(self.files) for name in schema.names]
        return set(self._set.partition_schema.names) - set(stored)

    @property
    def places_read(self) -> list[Location]:
        """All that the workers must be able to reach."""
        return [*self.locations, *self._set.options.load_files_from]

    @property
    def extras(self) -> set[str]:
        """The package's extras that workers need to list and read it."""
        return self._set.extras

    @property
    def known_rows(self) -> int | None:
        files = self._set.inputs
        if self._set.format == FOLDERS:
            return len(files)
        shards = [file.shard for file in files if file.shard]
        return sum(shard.records for shard in shards) if len(shards) == len(files) else None

    def schema(self) -> pa.Schema:
        """The rows' schema. It may read the whole input."""
        return with_content_column(self._stored_schema(), self._set.options.load_files)

    def narrow_for(self, options: RowOptions, also: Sequence[str] = ()) -> set[str]:
        """Reads only the columns that are needed from now on, and returns the names of the others."""
        if (options.columns is None and not options.exclude) or self._set.format == FOLDERS:
            return set()
        stated = self._set.options.given.names
        path_column = self._set.options.load_files
        # With all types stated, the data need not be read to find the names.
        are_all_stated = options.columns and {*options.columns, *also} <= set(stated)
        if are_all_stated and not options.steps and not options.exclude:
            names = stated
        else:
            names = self._set.stated_names() if self.leaves_types_to_workers else self._set.names()
        if names is None:
            return set()
        names = [*names, FILE_CONTENT] if path_column else names
        columns = options.columns_to_read(names, [*also, *filter(None, [path_column])])
        self._change(
            columns=tuple(name for name in columns if not path_column or name != FILE_CONTENT)
        )
        return set(names) - set(columns)

    def read_text_as(self, types: Mapping[str, pa.DataType]) -> None:
        """Overrides inferred CSV types where the model wants text and we inferred a number, or the
        reverse. Other mismatches are cast later.
        """
        first = self._set.first_file
        if self._set.format != TEXT or not first or first.names is None or first.input.schema:
            return
        given = self._set.options.given
        wanted = [
            field.with_type(types[field.name])
            for field in self._stored_schema()
            if field.name in types.keys() - set(given.names) and field.type != pa.null()
            if is_text(field.type) != is_text(types[field.name])
        ]
        if wanted:
            self._change(schema=widest(given, pa.schema(wanted)))

    def first_block(self, *, as_rows: bool) -> Block:
        if self._set.format == FIXED_LENGTH:
            return ListBlock([])
        blocks = self._set.blocks(self._stored_schema() if as_rows else None)
        return next(blocks, ListBlock([]))

    def first_rows(self, *, with_values: bool) -> pa.Table:
        first = self.first_block(as_rows=True) if with_values else None
        if not isinstance(first, RowBatch):
            return self.schema().empty_table()
        return to_frame(first.slice(0, min(len(first), _TRIAL_ROWS)), "arrow")

    def scan(self, *, as_rows: bool, limit: int | None, with_source: bool = False) -> Scan:
        options = dataclasses.replace(self._set.options, unseen_by=self._target)
        kind = self._set.format
        if kind == FOLDERS and (with_source or options.schema):
            raise OptionError(
                "A tree of files has fixed columns. Leave out --with-source and --schema."
            )
        if options.format is None:  # Workers on a cluster list the files, and need not guess again.
            is_table = kind in (TEXT, IN_TABLE, *TABLES)
            options = dataclasses.replace(
                options,
                format=ANY_TABLE if is_table else kind,
                is_array_record=bool(self._set.inputs)
                and all(map(is_array_record, self._set.inputs)),
            )
        scan = Scan(
            self._patterns,
            options,
            as_rows,
            key=SOURCE_KEY if with_source else None,
            limit=limit,
            files=self._set,
            is_resolved=True,
            listed=self.files,
        )
        if not as_rows:
            return scan
        if self.leaves_types_to_workers:
            return scan.with_schema(self._set.stated_schema(), self._set)
        return scan.with_schema(self._stored_schema(), self._set)

    def would_leave_workers_idle(self, pipeline: beam.Pipeline) -> bool:
        """Whether the rows are worth redistributing, because one worker would read too many.

        That is so if a file is well over a worker's share of the bytes, and will not be split.
        """
        if is_on_this_machine(pipeline) and self._set.nbytes > _MAX_LOCAL_SHUFFLE_BYTES:
            return False
        size_limit = max(1.25 * self._set.nbytes / parallelism(pipeline), 1)
        large = [file for file in self._set.inputs if (file.entry.size or 0) > size_limit]
        return any(
            (f.entry.size or 0) < _MIN_WORTH_SPLITTING_BYTES or not is_splittable(f) for f in large
        )

    def _stored_schema(self) -> pa.Schema:
        if self._schema is None and self.leaves_types_to_workers:
            self._schema = sample_schema_of(self._set)
        elif self._schema is None:
            self._schema = self._set.schema()
        return self._schema

    def _change(self, **options: Any) -> None:
        self._set.with_options(**options)
        self._schema = None
