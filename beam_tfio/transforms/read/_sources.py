"""The readers of records, tables and files. Each is a constructor for a Scan."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, Unpack

import apache_beam as beam

from beam_tfio._errors import OptionError, StorageError
from beam_tfio._options import with_defaults
from beam_tfio.datasets._options import checked_table_format
from beam_tfio.datasets._patterns import InputPatterns
from beam_tfio.datasets._registry import ARRAY_RECORD, FIXED_LENGTH, FOLDERS, RECORDS
from beam_tfio.datasets._scan import FILE_KEY, SOURCE_KEY, Scan
from beam_tfio.datasets._source_options import (
    AllRecordsOptions,
    ExamplesOptions,
    FixedLengthOptions,
    FoldersOptions,
    RecordsOptions,
    TablesOptions,
    input_options,
)
from beam_tfio.records._fixed_length import RecordLayout
from beam_tfio.steps._examples import DecodeWithCoder
from beam_tfio.steps._graph import Stream, read
from beam_tfio.steps._redistribute import Redistribute
from beam_tfio.storage._codecs import CompressionType
from beam_tfio.storage._deferred import RuntimePatterns
from beam_tfio.transforms._reporting import display_items
from beam_tfio.transforms._transform import JobTransform, TransformWithFailures, with_failures


class SourceTransform(JobTransform):
    _pattern_argument = "file_pattern"

    def __init__(
        self,
        patterns: RuntimePatterns | None,
        file_format: str,
        options: Mapping[str, Any],
        *,
        gives_rows: bool,
        coder: beam.coders.Coder | None = None,
    ) -> None:
        """With no `patterns`, they come as elements."""
        super().__init__()
        storage_options = options["storage_options"]
        self.scan = Scan(
            None if patterns is None else InputPatterns(patterns, storage_options),
            dataclasses.replace(input_options(file_format, options), gives_rows=gives_rows),
            gives_rows,
            key=SOURCE_KEY if options.get("with_source") else None,
            storage_options=storage_options,
        )
        self._redistribute = options.get("redistribute", False)
        self._coder = None if type(coder) is beam.coders.BytesCoder else coder

    def add_to(self, patterns: Stream | None) -> Any:
        budget = self._new_budget() if isinstance(self, TransformWithFailures) else None
        first = read(self.scan, budget, None if self.scan.patterns else patterns)
        elements = first.then(Redistribute()) if self._redistribute else first
        if self._coder:
            elements = elements.then(DecodeWithCoder(self._coder))
        return with_failures(elements, first)

    def resolve(self) -> None:
        """Settles the files and their schema now. That may read the whole input."""
        scan = (
            self.scan.tolerant()
            if isinstance(self, TransformWithFailures) and self._budget
            else self.scan
        )
        self.scan = scan.resolved()

    def settle_schema(self) -> None:
        """Settles the schema now, as `resolve` does.

        With `unseen_by`, the list of files stays unresolved, as it depends on a sink that has not
        been applied yet.
        """
        output = self.scan.options.unseen_by
        self.scan = self.scan.following(None)
        self.resolve()
        if output:
            self.scan = dataclasses.replace(self.scan, is_resolved=False).following(output)

    def display_data(self) -> dict[str, object]:
        facts = {self._pattern_argument: str(self.scan.patterns)} if self.scan.patterns else {}
        if self.scan.options.format == RECORDS:
            records = self.scan.options.records
            facts |= {"compression": records.codec, "on_corrupt": records.on_corrupt}
        return display_items(facts)

    @property
    def _can_be_checked(self) -> bool:
        return self.scan.patterns is not None and not self.scan.patterns.is_deferred

    def _change_scan(self, **changes: Any) -> None:
        self.scan = dataclasses.replace(self.scan, **changes)

    def _check_that_files_exist(self) -> None:
        assert self.scan.patterns is not None
        self.scan.patterns.check_that_files_exist()


class ReadFromTFRecord(SourceTransform):
    """Reads TFRecord files, in place of Beam's transform of the same name.

    Args:
        file_pattern: A file, directory, glob, `name@N`, a list of these, or a ValueProvider.
        coder: Decodes each record.
        compression_type: `auto` decides from each file's content.
        validate: Checks, when the pipeline is built, that the pattern matches something. Without
            it, no match gives no records and a warning.
        on_corrupt: `fail`, or `skip` to log and count damage and read on.
        with_source: Gives `(Source(file, offset), record)` pairs.
        redistribute: Shuffles the records in small blocks, so that every worker has some even when
            there are few files and they cannot be split.
        max_record_bytes: A longer record is refused.
        max_corrupt: With `skip`, more damaged places than this in one file still fail the job.
        prune: An SQL condition. The `key=value` folders that cannot meet it are not read.
        unseen_by: An output's prefix. Only the files that it needs, to append or sync, are read.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        file_pattern: RuntimePatterns,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        compression_type: CompressionType = "auto",
        validate: bool = True,
        **options: Unpack[RecordsOptions],
    ) -> None:
        given = with_defaults(RecordsOptions, options) | {"compression_type": compression_type}
        super().__init__(file_pattern, RECORDS, given, gives_rows=False, coder=coder)
        if validate:
            self._check_that_files_exist()
        else:
            self._change_scan(may_be_empty=True)


class ReadFromArrayRecord(SourceTransform):
    """Reads ArrayRecord files, on any store, and gives their records. It needs the extra `array-record`.

    The arguments are ReadFromTFRecord's. For rows, use ReadExamples, which reads these files too.
    """

    def __init__(
        self,
        file_pattern: RuntimePatterns,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        *,
        validate: bool = True,
        **options: Unpack[RecordsOptions],
    ) -> None:
        given = with_defaults(RecordsOptions, options)
        super().__init__(file_pattern, ARRAY_RECORD, given, gives_rows=False, coder=coder)
        if validate:
            self._check_that_files_exist()
        else:
            self._change_scan(may_be_empty=True)


class ReadAllFromTFRecord(SourceTransform):
    """Reads a PCollection of patterns or FileMetadata. A pattern may match nothing, as in Beam.

    `with_filename` gives `(file, record)` pairs. The other arguments are ReadFromTFRecord's.
    """

    def __init__(
        self,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        compression_type: CompressionType = "auto",
        with_filename: bool = False,
        **options: Unpack[AllRecordsOptions],
    ) -> None:
        given = with_defaults(AllRecordsOptions, options) | {"compression_type": compression_type}
        super().__init__(None, RECORDS, given, gives_rows=False, coder=coder)
        if with_filename and self.scan.key is None:
            self._change_scan(key=FILE_KEY)


class ReadExamples(SourceTransform, TransformWithFailures):
    """Reads shards of Examples or SequenceExamples, and gives a dict for each.

    Every row has the same columns and types. What is not stated by `schema` or by a manifest is
    inferred from all of the records, in a pass of its own.

    Args:
        schema: The types of some or all of the columns.
        columns: Decodes only these, in this order.
        partitioning: Whether `key=value` folders give columns.

    The other arguments are ReadFromTFRecord's.
    """

    def __init__(
        self,
        file_pattern: RuntimePatterns,
        *,
        validate: bool = True,
        **options: Unpack[ExamplesOptions],
    ) -> None:
        given = with_defaults(ExamplesOptions, options)
        super().__init__(file_pattern, RECORDS, given, gives_rows=True)
        self._change_scan(may_be_empty=not validate)
        if self._can_be_checked and (validate or self.scan.visible_files):
            self.scan = self.scan.checked()


class ReadFromTable(SourceTransform, TransformWithFailures):
    """Reads CSV, TSV, JSON Lines, Parquet, Avro or Arrow files, or a Delta or Iceberg table.

    It gives a dict for each row, with the same columns and types in all. What is not stated by
    `schema`, by the files or by a manifest is inferred from all of the data, in a pass of its own.

    Args:
        file_pattern: A file, directory, glob, `name@N`, a list of these, or a ValueProvider.
        format: `csv`, `tsv`, `jsonl`, `parquet`, `avro` or `arrow`. By default, from the files.
        schema: The types of some or all of the columns.
        columns: Reads only these, in this order.
        encoding: By default UTF-8, or UTF-16 or UTF-32 where the file shows that.
        delimiter: By default a comma, tab, semicolon or bar, whichever fits.
        decimal: `.` or `,`. By default, from the numbers in the first rows.
        header: Whether the first row names the columns.
        skip_lines: The lines above the header. By default, titles are recognised.
        table_version: A Delta table's version, or an Iceberg table's snapshot id. By default, the
            newest.
        load_files: A column of paths. Each file's bytes are added as `content_bytes`.
        load_files_from: Directories or URLs that those paths may lie below. Without it, they must be
            on the table's own store and host.
        with_source: Gives `(Source(file, line), row)` pairs.
        redistribute: Shuffles the rows in small blocks, so that every worker has some.
        validate: Opens the files when the pipeline is built, to check them and learn their types.
        partitioning: Whether `key=value` folders give columns.
        prune: An SQL condition. The folders and row groups in which no row can meet it are not read.
            Other rows may not meet it either, so follow it with Where.
        unseen_by: An output's prefix. Only the files that it needs, to append or sync, are read.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        file_pattern: RuntimePatterns,
        *,
        format: str | None = None,
        validate: bool = True,
        **options: Unpack[TablesOptions],
    ) -> None:
        given = with_defaults(TablesOptions, options)
        super().__init__(file_pattern, checked_table_format(format), given, gives_rows=True)
        if validate and self._can_be_checked:
            self.scan = self.scan.checked()


class ReadAllFromTable(SourceTransform, TransformWithFailures):
    """Reads a PCollection of patterns or FileMetadata. A pattern may match nothing.

    All of the files make one table. In windows, or unbounded, each element's files make one of their
    own, so pass a schema there. The arguments are ReadFromTable's.
    """

    def __init__(self, *, format: str | None = None, **options: Unpack[TablesOptions]) -> None:
        given = with_defaults(TablesOptions, options)
        super().__init__(None, checked_table_format(format), given, gives_rows=True)


class ReadFromFolders(SourceTransform, TransformWithFailures):
    """Reads a `label/name.jpg` tree, or the files of one that a glob selects.

    Each file gives a dict of `content_bytes`, `label` and `name`.

    Args:
        vocabulary: A file with a line for each label. Adds the line's index as `label_id`. If there
            is no such file, it is written, with the labels in order.
        image_sizes: Adds `height` and `width`. A file that is not a whole picture is a bad row.

    The other arguments are ReadFromTable's.
    """

    _pattern_argument = "root"

    def __init__(self, root: RuntimePatterns, **options: Unpack[FoldersOptions]) -> None:
        super().__init__(root, FOLDERS, with_defaults(FoldersOptions, options), gives_rows=True)

    def add_to(self, patterns: Stream | None) -> Any:
        if not self.scan.is_resolved:
            # Perhaps only the workers can see the files.
            with contextlib.suppress(StorageError, OptionError):
                files = self.scan.following(None).list_files(is_quiet=True)
                self.scan = self.scan.with_schema(files.schema(), files)
        return super().add_to(patterns)


class ReadFromFixedLengthRecords(SourceTransform):
    """Reads files of records that all have one length, and gives their bytes.

    Args:
        file_pattern: A file, directory, glob, `name@N`, a list of these, or a ValueProvider.
        record_bytes: Each record's length.
        header_bytes: Passed over at the start of each file.
        footer_bytes: Passed over at its end.
        hop_bytes: From one record's start to the next. Less than `record_bytes` makes them overlap.
        compression_type: `auto` decides from each file's content.
        unseen_by: An output's prefix. Only the files that it needs, to append or sync, are read.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        file_pattern: RuntimePatterns,
        record_bytes: int,
        *,
        header_bytes: int = 0,
        footer_bytes: int = 0,
        hop_bytes: int | None = None,
        **options: Unpack[FixedLengthOptions],
    ) -> None:
        # As in TensorFlow, a hop of 0 means the record's length.
        layout = RecordLayout(record_bytes, header_bytes, footer_bytes, hop_bytes or record_bytes)
        given = with_defaults(FixedLengthOptions, options)
        super().__init__(file_pattern, FIXED_LENGTH, given, gives_rows=False)
        self._change_scan(options=dataclasses.replace(self.scan.options, layout=layout))
        self._check_that_files_exist()
