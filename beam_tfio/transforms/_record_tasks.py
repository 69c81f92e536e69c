"""The work of reading record files: matched, cut into tasks, and split while it runs."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.transforms.core import RestrictionProvider
from apache_beam.transforms.display import DisplayDataItem

from beam_tfio._blocks import Block
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._find import Finder, InputFile, fetched_ahead
from beam_tfio.records._reader import Claim
from beam_tfio.records._spans import Boundary, Span, span_bytes_for, split, whole_span
from beam_tfio.storage._location import StorageOptions
from beam_tfio.storage._prefetch import small_ones_together
from beam_tfio.transforms._inputs import Inputs, location_of_element
from beam_tfio.transforms._reporting import count, count_loss, report_source
from beam_tfio.transforms._span_tracker import SpanTracker

Read = Callable[[InputFile, Span | None, Claim | None], Iterator[Block]]
_MIN_ELEMENT_SPAN_BYTES = 64 << 20
_LOG = logging.getLogger("beam_tfio")


@dataclass(frozen=True)
class _OneFile:
    file: InputFile
    span_bytes: int
    span: Span | None = None
    """The part to read, if the file has been cut already."""


@dataclass(frozen=True)
class _SmallFiles:
    """Together, they can be fetched ahead. A span of this task counts files, not bytes."""

    files: list[InputFile]


def cut_task(task: Any, options: ReadOptions) -> list[Any]:
    if isinstance(task, _SmallFiles):
        return [task]
    spans = split(task.file, task.span_bytes, options)
    return [_OneFile(task.file, task.span_bytes, span) for span in spans]


def _tasks(files: list[InputFile], span_bytes: int, workers: int) -> Iterator[Any]:
    count("files_read", len(files))
    for file in files:
        report_source(file.entry.location)
    for group in small_ones_together(files, lambda file: file.entry, workers):
        yield _OneFile(group[0], span_bytes) if len(group) == 1 else _SmallFiles(group)


class MatchInputs(beam.DoFn):
    def __init__(self, inputs: Inputs, options: ReadOptions, workers: int) -> None:
        self._inputs, self._options, self._workers = inputs, options, workers

    def display_data(self) -> dict[str, Any]:
        return {"file_pattern": DisplayDataItem(str(self._inputs), label="File Pattern")}

    def process(self, _: bytes) -> Iterator[Any]:
        files = Finder(self._options, count_loss).find(self._inputs.locations())
        yield from _tasks(files, span_bytes_for(files, self._workers), self._workers)


class MatchElements(beam.DoFn):
    def __init__(self, storage_options: StorageOptions, options: ReadOptions, workers: int) -> None:
        self._storage_options, self._options, self._workers = storage_options, options, workers

    def start_bundle(self) -> None:
        self._finder = Finder(self._options, count_loss)

    def process(self, element: Any) -> Iterator[Any]:
        pattern = location_of_element(element, self._storage_options)
        # Beam has seen the file behind a FileMetadata, so its absence now is a loss.
        files = self._finder.find([pattern], allow_empty=isinstance(element, (str, os.PathLike)))
        if not files:
            count("empty_patterns")
            _LOG.warning("No files match %s.", pattern)
        # The whole input's size is not known here, so only a big file is worth walking to cut it.
        span_bytes = max(span_bytes_for(files, self._workers), _MIN_ELEMENT_SPAN_BYTES)
        yield from _tasks(files, span_bytes, self._workers)


class ReadWhole(beam.DoFn):
    """For a runner that has no splittable DoFns."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def process(self, task: Any) -> Iterator[Any]:
        if isinstance(task, _SmallFiles):
            for file in fetched_ahead(task.files):
                yield from self._read(file, None, None)
        else:
            yield from self._read(task.file, task.span, None)


class ReadSpans(beam.DoFn, RestrictionProvider):
    def __init__(self, read: Read, options: ReadOptions) -> None:
        self._read, self._options = read, options

    def initial_restriction(self, element: Any) -> Span:
        if isinstance(element, _SmallFiles):
            return Span(0, len(element.files))
        return element.span or whole_span(element.file)

    def split(self, element: Any, restriction: Span) -> list[Span]:
        if isinstance(element, _SmallFiles) or element.span:
            return [restriction]
        return split(element.file, element.span_bytes, self._options)

    def create_tracker(self, restriction: Span) -> SpanTracker:
        return SpanTracker(restriction)

    def restriction_size(self, element: Any, restriction: Span) -> int:
        if isinstance(element, _SmallFiles):
            files = element.files[restriction.start : restriction.stop]
            return sum(whole_span(file).size for file in files)
        return restriction.size

    def process(self, task: Any, tracker: Any = beam.DoFn.RestrictionParam()) -> Iterator[Any]:
        def claim(boundary: Boundary) -> int:
            tracker.try_claim(boundary)
            return int(tracker.current_restriction().stop)

        span = tracker.current_restriction()
        if isinstance(task, _SmallFiles):
            files = fetched_ahead(task.files[span.start : span.stop])
            for index, file in enumerate(files, span.start):
                if not tracker.try_claim(Boundary(0, index)):
                    break
                yield from self._read(file, None, None)
        else:
            yield from self._read(task.file, span, claim)
            claim(Boundary(0, whole_span(task.file).stop))
