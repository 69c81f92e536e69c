"""From a scan, or from the elements that name its files, to tasks."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_tfio._errors import OptionError
from beam_tfio._metrics import count_loss
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._registry import FOLDERS
from beam_tfio.datasets._scan import Scan, ScanReport, report_empty
from beam_tfio.datasets.formats._folders import read_vocabulary
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.records._find import Finder
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.storage._match import no_match
from beam_tfio.transforms._reporting import display_items, report_source
from beam_tfio.transforms._spilling import fetch_back, put_aside
from beam_tfio.transforms.read._tasks import Fragments, Task
from beam_tfio.transforms.runners._capabilities import shares_our_disk

REPORTS = "reports"

# Where the whole input's size is not known, only a big file is worth walking to cut it.
_MIN_ELEMENT_PART_BYTES = 64 << 20


class FileListForWorkers:
    """Gives a worker a scan's list of files, without storing that list in the pipeline's graph.

    If the files are already listed and the workers share our disk, the list is passed in a
    temporary file. Otherwise the worker lists the files itself.
    """

    def __init__(self, scan: Scan, pipeline: beam.Pipeline) -> None:
        self._path: Path | None = None
        if scan.is_resolved and shares_our_disk(pipeline):
            self._path = put_aside(scan.files)
        self._labels = _labels_for_workers(scan.options.vocabulary, pipeline)

    def files(self, scan: Scan) -> FileSet:
        if self._path is None:
            options = dataclasses.replace(scan.options, labels=self._labels)
            return dataclasses.replace(scan, options=options).list_files(is_quiet=False)
        files: FileSet = fetch_back(self._path)
        return files


def _labels_for_workers(
    vocabulary: Location | None, pipeline: beam.Pipeline
) -> tuple[str, ...] | None:
    """A local vocabulary travels with the job. A worker that lacked it would make up its own."""
    if vocabulary is None or not vocabulary.is_local or shares_our_disk(pipeline):
        return None
    labels = read_vocabulary(vocabulary)
    if labels is None:
        raise OptionError(
            f"There is no vocabulary at {vocabulary}, and the workers cannot write to this machine. "
            "Write it first, or give a URL that they can reach."
        )
    return labels


class Match(beam.DoFn):
    """Finds files and groups them in tasks. It takes lists of patterns or FileMetadata, or an impulse."""

    def __init__(
        self, scan: Scan, pipeline: beam.Pipeline, workers: int, is_one_table: bool
    ) -> None:
        self._scan = scan
        self._listing = FileListForWorkers(scan, pipeline) if scan.patterns else None
        self._workers = workers
        self._is_one_table = is_one_table

    def follow(self, target: Target) -> None:
        """Gives the scan the sink's full description of the output that `unseen_by` names."""
        self._scan = self._scan.following(target)

    def display_data(self) -> dict[str, object]:
        patterns = self._scan.patterns
        return display_items({"file_pattern": str(patterns)} if patterns else {})

    def start_bundle(self) -> None:
        self._finder = Finder(self._scan.options.records, count_loss)

    def process(self, elements: Any) -> Iterator[Any]:
        scan = self._scan
        files = self._listing.files(scan) if self._listing else self._files_named_by(elements)
        # The schema is settled first, because a sync may have to read more files once it is known.
        has_types = scan.gives_rows and (files.inputs or files.may_grow_with_types)
        schema = self._schema_of(files) if has_types else None
        start_reading(scan, files)
        yield beam.pvalue.TaggedOutput(REPORTS, self._report(files, schema))
        if not files.inputs:
            return
        types = files.types if scan.gives_rows and schema is None else None
        part_bytes = None
        if self._workers > 1:
            is_size_known = scan.patterns or scan.gives_rows
            least = 0 if is_size_known else _MIN_ELEMENT_PART_BYTES
            part_bytes = max(files.part_bytes(self._workers), least)
        if types and files.has_pruned:
            # Pruned files are not read, but they are surveyed, so that pruning changes no type.
            for index, group in enumerate(files.groups_to_survey(self._workers)):
                yield Task((index,), Fragments(group), part_bytes, None, types, is_read=False)
            types = None
        for index, group in enumerate(files.groups(self._workers)):
            yield Task((index,), Fragments(group), part_bytes, schema, types)

    def _schema_of(self, files: FileSet) -> pa.Schema | None:
        """The files' schema, or None if a later survey step must infer it."""
        scan = self._scan
        # In a stream, one element's files need not have every column.
        if scan.schema is not None and not (scan.may_need_survey and self._is_one_table):
            scan.check_table_columns(files)
            files.grow_for(scan.schema)
            return scan.schema
        is_surveyed_here = files.may_grow_with_types or not self._is_one_table
        return files.schema() if is_surveyed_here else files.stated_schema()

    def _report(self, files: FileSet, schema: pa.Schema | None) -> ScanReport:
        if schema is None or not self._is_one_table:
            return ScanReport(files.changes, tables=files.tables)
        found = self._scan.found if schema is self._scan.schema else files.found_types()
        return ScanReport(files.changes, schema, found, files.tables)

    def _files_named_by(self, elements: Iterable[object]) -> FileSet:
        patterns = [location_of_element(one, self._scan.storage_options) for one in elements]
        # A pattern may match nothing. But a FileMetadata names a file that existed when Beam listed
        # it, so finding nothing there is an error.
        pairs = zip(patterns, elements, strict=True)
        seen = {pattern.url for pattern, one in pairs if not isinstance(one, (str, os.PathLike))}

        def on_empty(pattern: Location) -> None:
            if pattern.url in seen:
                raise no_match(pattern)
            report_empty(pattern)

        return FileSet.matching(
            sorted(patterns, key=str), self._scan.options, self._finder, on_empty
        )


def start_reading(scan: Scan, files: FileSet) -> None:
    scan.start_reading(files)
    each_file = (file.entry.location for file in files.inputs)
    for location in files.patterns if files.format == FOLDERS else each_file:
        report_source(location)


def location_of_element(element: Any, storage_options: StorageOptions) -> Location:
    """Takes a pattern, Beam's FileMetadata, or Beam's ReadableFile."""
    metadata = getattr(element, "metadata", element)
    return Location(getattr(metadata, "path", metadata), storage_options)
