"""ReadFromEvents, ReadAllFromEvents, ReadScalars and ReadSummaries."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.display import DisplayDataItem

from beam_tfio._blocks import Block, KeyedBlock, ListBlock
from beam_tfio._errors import OptionError
from beam_tfio._metrics import count
from beam_tfio._protos.event_pb2 import Event
from beam_tfio.columns._elements import in_batches
from beam_tfio.datasets._patterns import InputPatterns
from beam_tfio.events._discovery import ROOT_RUN, Run, find_runs
from beam_tfio.events._rows import ROW_TYPES, Scalar
from beam_tfio.events._selection import EventFilter, NamePatterns, check_restarts, refuse_unmatched
from beam_tfio.events.reading._event_file import EventFile, EventReadOptions
from beam_tfio.events.reading._following import POLL_SECONDS, Polling
from beam_tfio.events.reading._run_reader import RunReader, read_rows, scalars_in
from beam_tfio.records._damage import ReadOptions
from beam_tfio.storage._deferred import RuntimePatterns
from beam_tfio.storage._location import StorageOptions
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._job_checks import total_of
from beam_tfio.transforms._reporting import report_source
from beam_tfio.transforms.events._follow import FollowLogdir
from beam_tfio.transforms.read._matching import location_of_element
from beam_tfio.transforms.runners._batching import unpack

_TAGS = "tags"
_LOG = logging.getLogger("beam_tfio")


class _ReadLogdir(beam.PTransform[Any, Any]):
    def __init__(
        self,
        logdir: RuntimePatterns,
        selection: EventFilter,
        on_corrupt: str,
        validate: bool,
        storage_options: StorageOptions,
    ) -> None:
        super().__init__()
        self._selection = selection
        self._reading = EventReadOptions(ReadOptions(on_corrupt=on_corrupt), count)
        self._inputs = InputPatterns(logdir, storage_options)
        self._validate = validate
        if validate and not self._inputs.is_deferred:
            _runs_of(self._inputs, selection, validate)

    def _runs(self, begin: PBegin) -> PCollection:
        find = beam.FlatMap(_find, self._inputs, self._selection, self._validate)
        return begin.pipeline | beam.Impulse() | "FindRuns" >> find

    def _rows(self, begin: PBegin, row_type: Any, restarts: str | None = None) -> PCollection:
        """Reads the selected summaries as rows. Only a reader of scalars passes `restarts`.

        With `validate`, a tag that no run has fails the job before any sink commits.
        """
        read = beam.FlatMap(_rows_and_tags, self._selection, self._reading, restarts)
        outputs = read.with_output_types(Block).with_outputs(_TAGS, main="blocks")
        blocks, tags = self._runs(begin) | "Spread" >> beam.Reshuffle() | "Read" >> outputs
        tags.element_type = beam.typehints.Any
        if self._validate and self._selection.tag.patterns:
            graph = graph_of(begin.pipeline)
            judge = functools.partial(_check_tags, self._selection)
            graph.checks.add([graph.stream_of(blocks).node], total_of(tags, _all_tags), judge)
        return unpack(blocks, row_type)

    def display_data(self) -> dict[str, object]:
        return {
            "logdir": DisplayDataItem(str(self._inputs), label="Log Directory"),
            "on_corrupt": DisplayDataItem(
                self._reading.options.on_corrupt, label="On Corrupt Records"
            ),
        }


class ReadFromEvents(_ReadLogdir):
    """Reads every event under a logdir, as `(run, Event)`.

    Args:
        logdir: A logdir, an event file, a pattern with wildcards, a list of these, or a
            ValueProvider.
        runs: Only these runs. `*` and `?` are wildcards.
        on_corrupt: `fail`, or `skip` to log and count damage and read on. A half-written last
            record is not damage.
        validate: Checks, when the pipeline is built, that there are event files. It also refuses a
            run or a tag that matches nothing.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        logdir: RuntimePatterns,
        *,
        runs: NamePatterns = None,
        on_corrupt: str = "fail",
        validate: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__(logdir, EventFilter(runs=runs), on_corrupt, validate, storage_options)

    def expand(self, begin: PBegin) -> PCollection:
        return _events_of(self._runs(begin), self._reading)


class ReadAllFromEvents(beam.PTransform[PCollection, PCollection]):
    """Reads a PCollection of logdirs, patterns or FileMetadata, as `(run, Event)`.

    Runs are named relative to their own element. To keep the runs of different logdirs apart, give
    `(name, logdir)` pairs: the name goes in front. The arguments are ReadFromEvents's.
    """

    def __init__(
        self,
        *,
        runs: NamePatterns = None,
        on_corrupt: str = "fail",
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        self._selection = EventFilter(runs=runs)
        self._reading = EventReadOptions(ReadOptions(on_corrupt=on_corrupt), count)
        self._storage_options = storage_options

    def expand(self, logdirs: PCollection) -> PCollection:
        find = beam.FlatMap(_find_in_element, self._storage_options, self._selection)
        return _events_of(logdirs | "FindRuns" >> find, self._reading)


class ReadScalars(_ReadLogdir):
    """Reads every scalar under a logdir, whatever wrote it, as `Scalar` rows.

    `tags` selects as `runs` does. With `restarts="resolve"`, a point survives only if every later
    point of its run and tag has a larger step.

    With `follow`, the PCollection is unbounded: the logdir is looked at every `poll_interval`
    seconds, until nothing has been written for `idle_timeout` seconds, if that is given. The logdir
    need not exist yet. The other arguments are ReadFromEvents's.
    """

    def __init__(
        self,
        logdir: RuntimePatterns,
        *,
        tags: NamePatterns = None,
        runs: NamePatterns = None,
        restarts: str = "keep",
        follow: bool = False,
        poll_interval: float = POLL_SECONDS,
        idle_timeout: float | None = None,
        on_corrupt: str = "fail",
        validate: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        check_restarts(restarts)
        polling = Polling(poll_interval, idle_timeout)
        if follow and restarts != "keep":
            raise OptionError("A stream cannot take back a point, so follow needs restarts='keep'.")
        if not follow and polling != Polling():
            raise OptionError("poll_interval and idle_timeout are for follow=True.")
        selection = EventFilter(kinds="scalar", tags=tags, runs=runs)
        super().__init__(logdir, selection, on_corrupt, validate and not follow, storage_options)
        self._restarts = restarts
        self._polling = polling if follow else None

    def expand(self, begin: PBegin) -> PCollection:
        if self._polling is not None:
            step = FollowLogdir(self._inputs, self._selection, self._reading, self._polling)
            start = begin.pipeline | beam.Impulse()
            return unpack(start | "Follow" >> beam.ParDo(step).with_output_types(Block), Scalar)
        return self._rows(begin, Scalar, self._restarts)


class ReadSummaries(_ReadLogdir):
    """Reads summaries as typed rows. With one kind, the PCollection has that row's schema.

    `kinds` are any of scalar, histogram, image, audio, text, tensor and hparams. The other
    arguments are ReadScalars's.
    """

    def __init__(
        self,
        logdir: RuntimePatterns,
        *,
        kinds: NamePatterns = None,
        tags: NamePatterns = None,
        runs: NamePatterns = None,
        on_corrupt: str = "fail",
        validate: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        selection = EventFilter(kinds=kinds, tags=tags, runs=runs)
        super().__init__(logdir, selection, on_corrupt, validate, storage_options)

    def expand(self, begin: PBegin) -> PCollection:
        row_types = [ROW_TYPES[kind] for kind in self._selection.kinds]
        return self._rows(begin, row_types[0] if len(row_types) == 1 else Any)


def _events_of(runs: PCollection, reading: EventReadOptions) -> PCollection:
    files = runs | "OneFileEach" >> beam.FlatMap(_one_file_each) | "Spread" >> beam.Reshuffle()
    blocks = files | "Read" >> beam.FlatMap(_events, reading).with_output_types(Block)
    return unpack(blocks, tuple[str, Event])


def _runs_of(inputs: InputPatterns, selection: EventFilter, validate: bool) -> list[Run]:
    runs = find_runs(inputs.locations())
    if validate:
        names = [run.name for run in runs]
        refuse_unmatched(selection.run, names, names, "run")
    return runs


def _find(_: bytes, inputs: InputPatterns, selection: EventFilter, validate: bool) -> Iterator[Any]:
    return _wanted(_runs_of(inputs, selection, validate), selection)


def _find_in_element(
    element: Any, storage_options: StorageOptions, selection: EventFilter
) -> Iterator[Any]:
    prefix, logdir = element if isinstance(element, tuple) else (None, element)
    location = location_of_element(logdir, storage_options)
    # A pattern may match nothing. But a FileMetadata names a file that existed when Beam listed
    # it, so finding nothing there is an error.
    was_seen = hasattr(logdir, "path") or hasattr(logdir, "metadata")
    runs = find_runs([location], allow_empty=not was_seen)
    if not runs:
        count("empty_patterns")
        _LOG.warning("No event files in %s.", location)
    if prefix is not None:
        for index, run in enumerate(runs):
            name = f"{prefix}" if run.name == ROOT_RUN else f"{prefix}/{run.name}"
            runs[index] = dataclasses.replace(run, name=name)
    return _wanted(runs, selection)


def _wanted(runs: Iterable[Run], selection: EventFilter) -> Iterator[Run]:
    for run in runs:
        if selection.run(run.name):
            for file in run.files:
                report_source(file.location)
            yield run


def _one_file_each(run: Run) -> Iterator[Any]:
    return (dataclasses.replace(run, files=(file,)) for file in run.files)


def _events(run: Run, reading: EventReadOptions) -> Iterator[Any]:
    for entry in run.files:
        file = EventFile(entry, reading)
        for block in file.blocks():
            events = list(file.events_in(block))
            yield KeyedBlock(ListBlock([run.name] * len(events)), ListBlock(events))


def _rows_and_tags(
    run: Run, selection: EventFilter, reading: EventReadOptions, restarts: str | None
) -> Iterator[Any]:
    reader = RunReader(run.name, selection)
    blocks = read_rows(run, reader, reading)
    if restarts is None:
        yield from blocks
    else:
        for scalars in scalars_in(blocks, restarts):
            yield from in_batches(scalars)
    yield beam.pvalue.TaggedOutput(_TAGS, reader.tags)


def _all_tags(found: Iterable[Any]) -> Any:
    return set().union(*found)


def _check_tags(selection: EventFilter, tags: set[str]) -> None:
    refuse_unmatched(selection.tag, tags, tags, "tag")
