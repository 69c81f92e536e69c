"""The write that all sinks share, for unbounded input: one file for each window, shard and pane.

`_DealElements` assigns each element to a shard by its hash, and a GroupByKey collects each shard's
pane. `_WritePane` writes the pane to a temporary file, claims its final name, and moves it there.
The claim holds the job's id and the sum of the elements' hashes. Those let a retry, or a replay of
the same input, replace its own file and no other job's.
"""

import dataclasses
import functools
import hashlib
import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.trigger import AccumulationMode, AfterWatermark
from apache_beam.transforms.window import BoundedWindow, FixedWindows, GlobalWindows, IntervalWindow
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PaneInfo
from google.protobuf.message import Message

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError, OutputExistsError
from beam_tfio.columns._elements import gather
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.datasets.writing._destination import Destination
from beam_tfio.steps._checks import Budget
from beam_tfio.steps._graph import failures_of
from beam_tfio.steps._running import Duties, Output, StepRunner
from beam_tfio.steps._step import MAIN, Context, Step
from beam_tfio.steps._writing import EncodeShards, PrepareRows, closed_shards
from beam_tfio.storage.shards._claims import Claimant, claim_name
from beam_tfio.storage.shards._commit import move_for
from beam_tfio.storage.shards._moving import move_all, remove
from beam_tfio.storage.shards._shard_names import DEFAULT_TEMPLATE, new_run
from beam_tfio.storage.shards._shard_writer import RollingWriter
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._reporting import display_items, report_written
from beam_tfio.transforms._run_step import apply_with_outputs, tagged
from beam_tfio.transforms._transform import RowsAndFailures
from beam_tfio.transforms._windows import PANE, TIMESTAMP, WINDOW
from beam_tfio.transforms.write._parking import Parked, park

_WINDOW_TEMPLATE = "-W" + DEFAULT_TEMPLATE
_REMEMBERED_WINDOWS = 10_000
# Dataflow's Streaming Engine refuses an element of 80 MB, and its job then retries for ever.
_MOST_ELEMENT_BYTES = 64 << 20


def write_unbounded(
    elements: PCollection, destination: Destination, encoder: Step | None, budget: Budget | None
) -> PCollection | RowsAndFailures:
    """Takes elements that are in windows."""
    destination = _for_windows(destination)
    graph = graph_of(elements.pipeline)
    rows = graph.stream_of(elements)
    if encoder:
        rows = rows.node_for(encoder, Duties(budget, counts_good_rows=False), "Encode").stream
    # This node stands for all that `_WritePane` does with the rows.
    node = rows.node_for(PrepareRows(destination), Duties(budget))
    deal = beam.ParDo(_DealElements(destination)).with_output_types(tuple[int, Any])
    panes = graph.elements(rows) | "Deal" >> deal | "GroupByShard" >> beam.GroupByKey()
    # Each pane is committed alone, in the step that writes it: its name follows from the window,
    # shard and pane, so a retry only replaces it. Grouping again would go through the user's
    # trigger a second time, and Beam's Reshuffle drops late panes.
    write_pane = _WritePane(destination, rows.description.types, budget)
    write = beam.ParDo(write_pane, job_id_of(elements.pipeline))
    outputs = apply_with_outputs(panes, write, node.duties, {MAIN: str})
    if budget is None:
        return outputs[MAIN]
    graph.note(node, outputs)
    return RowsAndFailures(outputs[MAIN], graph.elements(failures_of([node.stream])))


def _for_windows(destination: Destination) -> Destination:
    template = destination.template
    if template == DEFAULT_TEMPLATE:
        template = _WINDOW_TEMPLATE
    if not set(template) & set("WV") or "U" in template:
        raise OptionError(
            f"With unbounded input, shard_name_template {template!r} would let each "
            f"window overwrite the last, or a retry write twice. Use W or V, and no U, "
            f"as in {_WINDOW_TEMPLATE!r}."
        )
    if destination.manifest or destination.limits or destination.partition_by:
        raise OptionError(
            "Unbounded output is never a finished set, so it takes no manifest, partitions or shard limits. "
            "Size its files with triggering_frequency and num_shards."
        )
    num_shards = destination.num_shards or 1
    return dataclasses.replace(destination, template=template, num_shards=num_shards)


def job_id_of(pipeline: beam.Pipeline) -> beam.pvalue.AsSingleton:
    """A side input with an id that distinguishes this job from earlier jobs.

    The id is made while the job runs. One made while the pipeline is built would be the same for
    all jobs that are launched from one template.
    """
    make_id = beam.Map(lambda _: new_run())
    return beam.pvalue.AsSingleton(pipeline | "Start" >> beam.Impulse() | "JobId" >> make_id)


def in_windows(elements: PCollection, triggering_frequency: int | None) -> PCollection:
    if triggering_frequency:
        elements |= "IntoWindows" >> beam.WindowInto(
            FixedWindows(triggering_frequency),
            trigger=AfterWatermark(),
            accumulation_mode=AccumulationMode.DISCARDING,
            allowed_lateness=elements.windowing.allowed_lateness,
        )
    elif isinstance(elements.windowing.windowfn, GlobalWindows):
        raise OptionError(
            "Unbounded input in the global window needs triggering_frequency, in seconds, or a "
            "WindowInto before the write."
        )
    return elements


class _DealElements(beam.DoFn):
    """Gives `(shard, (hash, element))`. By its hash, a replayed element goes to the same shard."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._shards = destination.num_shards

    def start_bundle(self) -> None:
        self._announced: set[BoundedWindow] = set()

    def process(
        self, element: Any, timestamp: Timestamp = TIMESTAMP, window: BoundedWindow = WINDOW
    ) -> Iterator[Any]:
        content = _content_of(element, timestamp)
        hashed = int.from_bytes(hashlib.blake2b(content, digest_size=7).digest())
        if len(content) > _MOST_ELEMENT_BYTES:
            element = park(element, self._destination.names())
        shard = hashed % self._shards
        yield shard, (hashed, element)
        if self._shards > 1 and window not in self._announced:
            # Send an empty marker to the other shards, so that each writes a file for this window
            # even if it gets no element.
            if len(self._announced) < _REMEMBERED_WINDOWS:
                self._announced.add(window)
            yield from ((other, ()) for other in range(self._shards) if other != shard)


def _content_of(element: Any, timestamp: Timestamp) -> bytes:
    if isinstance(element, Message):  # Its pickle has its maps in a new order each time.
        element = element.SerializeToString(deterministic=True)
    return pickle.dumps((timestamp.micros, element))


class _WritePane(beam.DoFn):
    def __init__(self, destination: Destination, types: KnownTypes, budget: Budget | None) -> None:
        self._destination = destination
        self._types = types
        self._budget = budget

    def display_data(self) -> dict[str, object]:
        return display_items(self._destination.shown())

    def process(
        self, group: Any, job: str, window: IntervalWindow = WINDOW, pane: PaneInfo = PANE
    ) -> Iterator[Any]:
        key = group[0]
        items = iter(group[1])
        # Flink can fire a window's first pane again, empty, as it closes the window.
        if (first := next(items, None)) is None:
            return
        destination = self._destination
        names = destination.names()
        writer = RollingWriter(names, destination.format, destination.limits)
        digest = 0

        def elements() -> Iterator[Any]:
            nonlocal digest
            # The filter drops the empty markers of `_DealElements`.
            for hashed, element in filter(None, itertools.chain([first], items)):
                digest += hashed
                yield element.fetch(names) if isinstance(element, Parked) else element

        for output in self._encoded(gather(elements())):
            if output.name == MAIN:
                writer.write(output.value)
            else:
                yield tagged(output.name, output.value)
        # The first pane has Beam's name. A later one must not take the place of an earlier one.
        pane_suffix = f"-pane-{pane.index}" if pane.index > 0 else ""
        # An empty first pane still gets a file. An empty later pane does not.
        min_shards = 0 if pane_suffix else 1
        schema = destination.content.columns(self._types)
        for shard in destination.format.complete(closed_shards(writer), min_shards, names, schema):
            name_with = functools.partial(self._name, key, window, pane_suffix)
            claimant = Claimant(job, f"{digest:x}")
            try:
                may_exist = destination.if_exists != "fail"
                name = claim_name(names.directory, name_with, claimant, may_exist=may_exist)
            except OutputExistsError:
                remove(names.temporary_directory.child(shard.name))
                raise
            step = move_for(names, shard, name)
            move_all([step])
            yield from report_written([step.target])

    def _encoded(self, blocks: Iterable[Block]) -> Iterator[Output]:
        first = Duties(self._budget, counts_good_rows=False)
        prepare = StepRunner(PrepareRows(self._destination), first)
        encode = StepRunner(EncodeShards(self._destination), Duties(self._budget))
        for block in blocks:
            for output in prepare.process(block, Context(self._types)):
                if output.name == MAIN:
                    yield from encode.process(output.value, output.context)
                else:
                    yield output

    def _name(self, key: int, window: IntervalWindow, pane: str, job: str) -> str:
        start, end = (
            t.to_utc_datetime().strftime("%Y-%m-%dT%H-%M-%S") for t in (window.start, window.end)
        )
        spellings = {"W": f"{window}{pane}{job}", "V": f"[{start}, {end}){pane}{job}"}
        return self._destination.names().name(key, self._destination.num_shards, spellings)
