"""WriteToEvents."""

import collections
import functools
import hashlib
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.display import DisplayDataItem
from apache_beam.transforms.window import GlobalWindows, IntervalWindow
from apache_beam.utils.windowed_value import PaneInfo, WindowedValue

from beam_tfio._blocks import ElementBuffer
from beam_tfio._errors import DataError, OptionError
from beam_tfio._metrics import count
from beam_tfio._protos.event_pb2 import Event
from beam_tfio.events.writing._encode import is_row, serialized
from beam_tfio.events.writing._output import DEFAULT_NAME, EventOutput, checked_run
from beam_tfio.storage._codecs import Compression, CompressionType
from beam_tfio.storage._deferred import Deferred, RuntimeUrl, settled, shown
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.storage.shards._claims import Claimant
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._reporting import report_written
from beam_tfio.transforms._spilling import grouped, values_in
from beam_tfio.transforms._windows import PANE, WINDOW, in_global_window
from beam_tfio.transforms.write._committing import checked_after, plan_then_commit, waits_for
from beam_tfio.transforms.write._windowed import in_windows, job_id_of


class WriteToEvents(beam.PTransform[PCollection, PCollection]):
    """Writes `(run, Event)` pairs, or rows such as `Scalar`, as a logdir that TensorBoard shows.

    Each run becomes one file, in step order; with unbounded input, one for each window and pane.
    Gives a PCollection of the files' paths.

    Args:
        logdir: A directory, or a ValueProvider.
        name: Ends each file's name. Writing a run again under the same name replaces its file;
            under another name, adds one.
        compression_type: For archives only: TensorBoard cannot read compressed event files.
        triggering_frequency: For unbounded input, the length of each window in seconds.
        after: Nothing is published until these PCollections are complete.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        logdir: RuntimeUrl,
        *,
        name: str = DEFAULT_NAME,
        compression_type: CompressionType = "none",
        triggering_frequency: int | None = None,
        after: Sequence[PCollection] = (),
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        self._after = checked_after(after)
        self._triggering_frequency = triggering_frequency
        self._target = _Target(logdir, Compression.parse(compression_type), name, storage_options)

    def expand(self, elements: PCollection) -> PCollection:
        if not elements.is_bounded:
            if self._after:
                raise OptionError("Unbounded input is published as it comes, so it takes no after.")
            write = beam.FlatMap(_write_pane, self._target, job_id_of(elements.pipeline))
            return (
                in_windows(elements, self._triggering_frequency)
                | "Encode" >> beam.Map(_keyed).with_output_types(tuple[str, bytes])
                | "GroupByRun" >> beam.GroupByKey()
                | "WritePanes" >> write.with_output_types(str)
            )
        if self._triggering_frequency is not None:
            raise OptionError("triggering_frequency is for unbounded input, and this is bounded.")
        encode = beam.ParDo(_Encode()).with_output_types(tuple[str, list[bytes]])
        runs = grouped(
            in_global_window(elements) | "Encode" >> encode, "GroupByRun", str, _size_in_memory
        )
        written = runs | "WriteRuns" >> beam.Map(_write_run, self._target)
        commit = functools.partial(_commit, self._target)
        graph = graph_of(elements.pipeline)
        waits = waits_for(graph, [graph.stream_of(elements)], self._after, expects_budgets=True)
        return plan_then_commit(graph.pipeline, dict, [beam.pvalue.AsIter(written)], commit, waits)

    def display_data(self) -> dict[str, object]:
        return {
            "logdir": DisplayDataItem(shown(self._target.logdir), label="Log Directory"),
            "compression": DisplayDataItem(
                self._target.compression.codec, label="Compression Type"
            ),
        }


class _Target:
    def __init__(
        self,
        logdir: RuntimeUrl,
        compression: Compression,
        name: str,
        storage_options: StorageOptions,
    ) -> None:
        logdir = settled(logdir)
        deferred = isinstance(logdir, Deferred)
        self.logdir = logdir if deferred else Location(logdir, storage_options)
        self.compression = compression
        self._name = name
        self._storage_options = storage_options
        if not deferred:
            self.output()  # Checks the options.

    def output(self) -> EventOutput:
        logdir = self.logdir
        if isinstance(logdir, Deferred):
            logdir = Location(logdir.get(), self._storage_options)
        return EventOutput(logdir, self.compression, self._name)


class _Encode(beam.DoFn):
    """Serializes events into lists, which cross the shuffle far more cheaply than one by one."""

    def start_bundle(self) -> None:
        self._runs: list[str] = []
        self._payloads = ElementBuffer()

    def process(self, element: Any) -> Iterable[Any]:
        run, item = _run_and_item(element)
        self._runs.append(run if isinstance(run, str) else checked_run(run))
        return self._drain() if self._payloads.add(serialized(item)) else ()

    def finish_bundle(self) -> Iterable[WindowedValue]:
        return list(map(GlobalWindows.windowed_value, self._drain()))

    def _drain(self) -> list[tuple[str, list[bytes]]]:
        by_run = collections.defaultdict(list)
        for run, payload in zip(self._runs, self._payloads.take(), strict=True):
            by_run[run].append(payload)
        self._runs = []
        return [(checked_run(run), payloads) for run, payloads in by_run.items()]


def _run_and_item(element: Any) -> tuple[Any, Any]:
    if is_row(element):
        return element.run, element
    if isinstance(element, (tuple, list)) and len(element) == 2:
        return element[0], element[1]
    raise DataError(
        "WriteToEvents takes (run, Event) pairs, or rows such as beam_tfio.Scalar, and got "
        f"{type(element).__name__}."
    )


def _keyed(element: Any) -> tuple[str, bytes]:
    run, item = _run_and_item(element)
    return checked_run(run), serialized(item)


def _write_pane(
    group: Any,
    target: _Target,
    job: str,
    window: IntervalWindow = WINDOW,
    pane: PaneInfo = PANE,
) -> list[str]:
    run = group[0]
    payloads = sorted(group[1])
    if not payloads:  # Flink can fire a window's first pane again, empty, as it closes the window.
        return []
    count("records_written", len(payloads))
    # TensorBoard reads a run's files in name order, so names are ordered by the window's end.
    end = math.ceil(window.end.micros / 1e6)
    name = f"{window.start.micros}-{pane.index:04d}"
    events = map(Event.FromString, payloads)
    claimant = Claimant(job, hashlib.sha256(b"".join(payloads)).hexdigest()[:32])
    return report_written([target.output().publish_pane(run, events, end, name, claimant)])


def _size_in_memory(payloads: list[bytes]) -> int:
    return sum(map(sys.getsizeof, payloads))


def _write_run(group: Any, target: _Target) -> Any:
    run, lists = group
    events = (Event.FromString(payload) for payloads in values_in(lists) for payload in payloads)
    shard = target.output().write_ordered(run, events)
    count("records_written", shard.records)
    count("bytes_written", shard.size)
    return run, shard


def _commit(target: _Target, shards: dict[str, Shard]) -> list[str]:
    return report_written(target.output().commit(shards))
