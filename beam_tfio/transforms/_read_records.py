"""ReadFromTFRecord and ReadAllFromTFRecord."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.transforms.core import RestrictionProvider
from apache_beam.transforms.display import DisplayDataItem

from beam_tfio._blocks import Block, KeyedBlock, ListBlock
from beam_tfio._errors import BeamTfioError, DataError
from beam_tfio.examples._schema import common_schema
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._damage import MAX_CORRUPT, Losses, ReadOptions
from beam_tfio.records._decoder import MAX_RECORD_BYTES
from beam_tfio.records._find import Finder, InputFile
from beam_tfio.records._reader import Claim, read_blocks
from beam_tfio.records._spans import Boundary, Span, span_bytes_for, split, whole_span
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._location import StorageOptions
from beam_tfio.transforms._batching import unpack
from beam_tfio.transforms._inputs import Inputs, location_of_element
from beam_tfio.transforms._redistribute import Redistribute, ShuffleByKey
from beam_tfio.transforms._reporting import count, count_loss, report_source
from beam_tfio.transforms._runners import can_split_dofns, parallelism, spreads_splits
from beam_tfio.transforms._schema_note import SchemaNote, with_note
from beam_tfio.transforms._span_tracker import SpanTracker

_MIN_ELEMENT_SPAN_BYTES = 64 << 20
_LOG = logging.getLogger("beam_tfio")


class ReadFromTFRecord(beam.PTransform[Any, Any]):
    """Reads TFRecord files, in place of Beam's transform of the same name.

    Args:
        file_pattern: A file, directory, glob, `name@N`, a list of these, or a ValueProvider.
        coder: Decodes each record.
        compression_type: `auto` decides from each file's content.
        validate: Checks, when the pipeline is built, that the pattern matches something.
        on_corrupt: `fail`, or `skip` to log and count damage and read on.
        with_source: Gives `(Source(file, offset), record)` pairs.
        redistribute: Shuffles the records in small blocks, so that every worker has some even when
            there are few files and they cannot be split.
        max_record_bytes: A longer record is refused.
        max_corrupt: With `skip`, more damaged places than this in one file still fail the job.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        file_pattern: Any,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        compression_type: Any = "auto",
        validate: bool = True,
        *,
        on_corrupt: str = "fail",
        with_source: bool = False,
        redistribute: bool = False,
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_corrupt: int = MAX_CORRUPT,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        codec = Compression.parse(compression_type).codec
        options = ReadOptions(codec, on_corrupt, max_record_bytes, max_corrupt)
        self._reading = _Reading(options, coder, "source" if with_source else None, redistribute)
        self._inputs = Inputs(file_pattern, storage_options)
        if validate:
            self._inputs.check_that_files_exist()

    def expand(self, begin: Any) -> Any:
        match = _MatchInputs(self._inputs, self._reading.options, parallelism(begin.pipeline))
        records = self._reading.apply(
            begin.pipeline | beam.Impulse() | "Match" >> beam.ParDo(match)
        )
        if self._reading.decodes or self._reading.key:
            return records
        return with_note(records, SchemaNote(self._manifest_schema))

    def _manifest_schema(self) -> Any:
        if self._inputs.is_deferred:
            return None
        return common_schema(
            Finder(self._reading.options, quiet=True).find(
                self._inputs.locations(), allow_empty=True
            )
        )

    def display_data(self) -> dict[str, Any]:
        pattern = DisplayDataItem(str(self._inputs), label="File Pattern")
        return {"file_pattern": pattern, **self._reading.display_data()}


class ReadAllFromTFRecord(beam.PTransform[Any, Any]):
    """Reads a PCollection of patterns or FileMetadata. A pattern may match nothing, as in Beam.

    `with_filename` gives `(file, record)` pairs. The other arguments are ReadFromTFRecord's.
    """

    def __init__(
        self,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        compression_type: Any = "auto",
        with_filename: bool = False,
        *,
        on_corrupt: str = "fail",
        with_source: bool = False,
        redistribute: bool = False,
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_corrupt: int = MAX_CORRUPT,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        codec = Compression.parse(compression_type).codec
        options = ReadOptions(codec, on_corrupt, max_record_bytes, max_corrupt)
        key = "source" if with_source else "file" if with_filename else None
        self._reading = _Reading(options, coder, key, redistribute)
        self._storage_options = storage_options

    def expand(self, patterns: Any) -> Any:
        match = _MatchElements(
            self._storage_options, self._reading.options, parallelism(patterns.pipeline)
        )
        return self._reading.apply(patterns | "Match" >> beam.ParDo(match))

    def display_data(self) -> dict[str, Any]:
        return self._reading.display_data()


@dataclass(frozen=True)
class _Reading:
    options: ReadOptions
    coder: beam.coders.Coder
    key: str | None
    redistribute: bool

    @property
    def decodes(self) -> bool:
        return type(self.coder) is not beam.coders.BytesCoder

    def apply(self, tasks: Any) -> Any:
        if tasks.is_bounded and not spreads_splits(tasks.pipeline):
            tasks = (
                tasks
                | "SpreadFiles" >> ShuffleByKey()
                | "Cut" >> beam.FlatMap(_cut, self.options)
                | "SpreadSpans" >> beam.Reshuffle()
            )
        reader = _ReadSpans(self) if can_split_dofns(tasks.pipeline) else _ReadWholeFiles(self)
        blocks = tasks | "Read" >> beam.ParDo(reader).with_output_types(Block)
        if self.redistribute:
            blocks |= Redistribute()
        record_type: Any = Any if self.decodes else bytes
        element_type = {
            None: record_type,
            "file": tuple[str, record_type],
            "source": tuple[Any, record_type],
        }
        return unpack(blocks, element_type[self.key])

    def read(
        self, file: InputFile, span: Span | None = None, claim: Claim | None = None
    ) -> Iterator[Block]:
        for block in read_blocks(file, self.options, Losses(self.options, count_loss), span, claim):
            count("records_read", len(block))
            count("bytes_read", block.nbytes)
            yield self._elements_of(block, file)

    def _elements_of(self, block: RecordBlock, file: InputFile) -> Block:
        values = self._decoded(block) if self.decodes else block
        if self.key is None:
            return values
        return KeyedBlock(
            block.sources() if self.key == "source" else ListBlock([file.url] * len(block)), values
        )

    def display_data(self) -> dict[str, Any]:
        return {
            "compression": DisplayDataItem(self.options.codec, label="Compression Type"),
            "on_corrupt": DisplayDataItem(self.options.on_corrupt, label="On Corrupt Records"),
        }

    def _decoded(self, block: RecordBlock) -> ListBlock:
        values = []
        try:
            for record in block:
                values.append(self.coder.decode(record))
        except BeamTfioError:
            raise
        except Exception as error:
            raise DataError(
                f"{block.origin_of(len(values))}: {type(self.coder).__name__} cannot decode it "
                f"({type(error).__name__}). Check that the coder matches the records."
            ) from error
        return ListBlock(values)


@dataclass(frozen=True)
class _Task:
    file: InputFile
    span_bytes: int
    span: Span | None = None
    """The part to read, if the file has been cut already."""


def _cut(task: Any, options: ReadOptions) -> Iterator[Any]:
    for span in split(task.file, task.span_bytes, options):
        yield _Task(task.file, task.span_bytes, span)


def _tasks(files: list[InputFile], span_bytes: int) -> Iterator[_Task]:
    for file in files:
        report_source(file.entry.location)
        count("files_read")
        yield _Task(file, span_bytes)


class _MatchInputs(beam.DoFn):
    def __init__(self, inputs: Inputs, options: ReadOptions, workers: int) -> None:
        self._inputs, self._options, self._workers = inputs, options, workers

    def display_data(self) -> dict[str, Any]:
        return {"file_pattern": DisplayDataItem(str(self._inputs), label="File Pattern")}

    def process(self, _: bytes) -> Iterator[Any]:
        files = Finder(self._options, count_loss).find(self._inputs.locations())
        yield from _tasks(files, span_bytes_for(files, self._workers))


class _MatchElements(beam.DoFn):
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
        yield from _tasks(files, span_bytes)


class _ReadWholeFiles(beam.DoFn):
    def __init__(self, reading: _Reading) -> None:
        self._reading = reading

    def process(self, task: Any) -> Iterator[Any]:
        return self._reading.read(task.file, task.span)


class _ReadSpans(beam.DoFn, RestrictionProvider):
    def __init__(self, reading: _Reading) -> None:
        self._reading = reading

    def initial_restriction(self, element: _Task) -> Span:
        return element.span or whole_span(element.file)

    def split(self, element: _Task, restriction: Span) -> list[Span]:
        if element.span:
            return [restriction]
        return split(element.file, element.span_bytes, self._reading.options)

    def create_tracker(self, restriction: Span) -> SpanTracker:
        return SpanTracker(restriction)

    def restriction_size(self, element: _Task, restriction: Span) -> int:
        return restriction.size

    def process(self, task: Any, tracker: Any = beam.DoFn.RestrictionParam()) -> Iterator[Any]:
        def claim(boundary: Boundary) -> int:
            tracker.try_claim(boundary)
            return int(tracker.current_restriction().stop)

        yield from self._reading.read(task.file, tracker.current_restriction(), claim)
        claim(Boundary(0, whole_span(task.file).stop))
