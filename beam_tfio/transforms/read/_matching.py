"""From a source's patterns, or from its elements, to tasks."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from beam_tfio._threads import map_concurrently
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._registry import FOLDERS
from beam_tfio.datasets._scanning import check_table_shard
from beam_tfio.records._find import Finder
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.storage._match import no_match
from beam_tfio.transforms._reporting import count, count_loss, report_source
from beam_tfio.transforms._stateless import StatelessDoFn
from beam_tfio.transforms.read._inputs import Inputs, location_of_element, report_empty
from beam_tfio.transforms.read._tasks import Fragments, Task

# Where the whole input's size is not known, only a big file is worth walking to cut it.
_MIN_ELEMENT_PART_BYTES = 64 << 20


class Match(StatelessDoFn):
    """Finds files and groups them in tasks. It takes patterns, FileMetadata or an impulse."""

    def __init__(
        self,
        options: InputOptions,
        inputs: Inputs | None,
        storage_options: StorageOptions,
        *,
        may_be_empty: bool = False,
    ) -> None:
        self.inputs, self._options, self._storage_options = inputs, options, storage_options
        self._may_be_empty = may_be_empty

    def display_data(self) -> dict[str, object]:
        return self.inputs.display_data() if self.inputs else {}

    def start_bundle(self) -> None:
        self._finder = Finder(self._options.records, count_loss)

    def process(
        self, elements: Any, workers: int, schema_of: Callable[[FileSet], "pa.Schema | None"] | None
    ) -> Iterator[Any]:
        """Without `schema_of`, the tasks give records."""
        files = self._files(elements)
        if not files.inputs:
            return
        report_files(files)
        schema = schema_of(files) if schema_of else None
        types = files.types if schema_of and schema is None else None
        least_bytes = 0 if self.inputs or schema_of else _MIN_ELEMENT_PART_BYTES
        part_bytes = max(files.part_bytes(workers), least_bytes) if workers > 1 else None
        for index, group in enumerate(files.groups(workers)):
            yield Task((index,), Fragments(group), part_bytes, schema, types)

    def _files(self, elements: Iterable[object]) -> FileSet:
        if self.inputs:
            if_empty = report_empty if self._may_be_empty else None
            return FileSet(self.inputs.locations(), self._options, self._finder, if_empty)
        patterns = [location_of_element(one, self._storage_options) for one in elements]
        # Beam has seen the file behind a FileMetadata, so its absence now is a loss.
        pairs = zip(patterns, elements, strict=True)
        seen = {pattern.url for pattern, one in pairs if not isinstance(one, (str, os.PathLike))}

        def on_empty(pattern: Location) -> None:
            if pattern.url in seen:
                raise no_match(pattern)
            report_empty(pattern)

        return FileSet(sorted(patterns, key=str), self._options, self._finder, on_empty)


def report_files(files: FileSet) -> None:
    if not files.reader.holds_records:
        map_concurrently(check_table_shard, [file for file in files.inputs if file.shard])
    count("files_read", len(files.inputs))
    each_file = (file.entry.location for file in files.inputs)
    for location in files.patterns if files.format == FOLDERS else each_file:
        report_source(location)
