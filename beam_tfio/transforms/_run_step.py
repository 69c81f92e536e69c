"""The one DoFn that runs any step.

It gathers single elements into blocks, and passes blocks on as they are. Elements of different
timestamps or windows never share a block, and each result gets the time of the rows that it came from.
It yields blocks as plain elements, since Beam would lose a batch that `finish_bundle` yields.

Beam computes every parameter that `process` declares, for every element. The window parameter alone
costs as much as all of our own work on a small row. So `_RunInGlobalWindow` leaves out the window,
and `_RunWithoutTime` leaves out the timestamp and the pane as well.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput
from apache_beam.transforms.window import BoundedWindow, GlobalWindows
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PaneInfo

from beam_tfio._blocks import Block, ListBlock
from beam_tfio._collector import FewerCollections
from beam_tfio.columns._elements import Gatherer
from beam_tfio.columns._known_types import KnownTypes, merged
from beam_tfio.steps._running import FAILURES, FINDINGS, Duties, Output, StepRunner
from beam_tfio.steps._step import MAIN, Context, Step
from beam_tfio.transforms._reporting import display_items
from beam_tfio.transforms._windows import NO_TIME, PANE, TIMESTAMP, WINDOW, Time

LATE_TYPES = "late_types"
"""The keyword of the side input with the types that the workers have found."""
SIDE_INPUT_PREFIX = "side_"


class RunStep(beam.DoFn):
    def __init__(self, step: Step, duties: Duties, types: KnownTypes) -> None:
        """`types` are those of the input, as far as they are known when the pipeline is built."""
        self._step = step
        self._duties = duties
        self._types = types

    def display_data(self) -> dict[str, object]:
        # Dataflow keeps only a DoFn's display data, not that of the transform around it.
        return display_items(self._step.shown())

    def setup(self) -> None:
        self._runner = StepRunner(self._step, self._duties)
        self._fewer_collections = FewerCollections()
        self._is_in_bundle = False

    def start_bundle(self) -> None:
        if self._is_in_bundle:  # The last bundle failed, and its rows will come again.
            self._runner.stop()
        self._is_in_bundle = True
        self._gatherer = Gatherer()
        self._time: Time | None = None
        self._context = Context()
        self._all_types: KnownTypes | None = None

    def process(
        self,
        element: Any,
        timestamp: Timestamp = TIMESTAMP,
        window: BoundedWindow = WINDOW,
        pane: PaneInfo = PANE,
        **given: Any,
    ) -> Iterable[Any]:
        if (timestamp, window, pane) != self._time:
            return self._start_time(Time(timestamp, window, pane), given, element)
        blocks = self._gatherer.add(element)
        return self._process_blocks(blocks) if blocks else ()

    @beam.DoFn.yields_elements
    def process_batch(
        self,
        block: Block,
        timestamp: Timestamp = TIMESTAMP,
        window: BoundedWindow = WINDOW,
        pane: PaneInfo = PANE,
        **given: Any,
    ) -> Iterable[Any]:
        return RunStep.process(self, block, timestamp, window, pane, **given)

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._process_blocks(self._gatherer.drain())
        yield from self._for_beam(self._runner.finish())
        self._fewer_collections.stop()
        self._is_in_bundle = False

    def teardown(self) -> None:
        self._fewer_collections.stop()
        self._runner.stop()

    def _start_time(self, time: Time, given: Mapping[str, Any], element: object) -> Iterator[Any]:
        yield from self._process_blocks(self._gatherer.drain())
        if self._all_types is None:
            self._all_types = merged(given[LATE_TYPES]) if LATE_TYPES in given else self._types
        side_inputs = {
            name.removeprefix(SIDE_INPUT_PREFIX): value
            for name, value in given.items()
            if name != LATE_TYPES
        }
        self._time = time
        self._context = Context(self._all_types, side_inputs, time)
        yield from self._process_blocks(self._gatherer.add(element))

    def _process_blocks(self, blocks: Iterable[Block]) -> Iterator[Any]:
        for block in blocks:
            if isinstance(block, ListBlock):
                self._fewer_collections.start()
            if len(block):
                yield from self._for_beam(self._runner.process(block, self._context))

    def _for_beam(self, outputs: Iterable[Output]) -> Iterator[Any]:
        for name, value, context in outputs:
            yield tagged(name, context.time.stamp(value))


class _RunInGlobalWindow(RunStep):
    def process(  # type: ignore[override]
        self, element: Any, timestamp: Timestamp = TIMESTAMP, pane: PaneInfo = PANE, **given: Any
    ) -> Iterable[Any]:
        time = self._time
        # Beam's own comparisons of timestamps and panes are slow.
        is_same = (
            time is not None
            and timestamp.micros == time.timestamp.micros
            and (pane is time.pane or pane == time.pane)
        )
        if not is_same:
            return self._start_time(Time(timestamp, NO_TIME.window, pane), given, element)
        blocks = self._gatherer.add(element)
        return self._process_blocks(blocks) if blocks else ()


class _RunWithoutTime(RunStep):
    def process(self, element: Any, **given: Any) -> Iterable[Any]:  # type: ignore[override]
        if self._time is None:
            return self._start_time(NO_TIME, given, element)
        blocks = self._gatherer.add(element)
        return self._process_blocks(blocks) if blocks else ()

    @beam.DoFn.yields_elements
    def process_batch(self, block: Block, **given: Any) -> Iterable[Any]:
        return self.process(block, **given)


def dofn_for(step: Step, duties: Duties, types: KnownTypes, elements: PCollection) -> RunStep:
    if step.ignores_time:
        return _RunWithoutTime(step, duties, types)
    if isinstance(elements.windowing.windowfn, GlobalWindows):
        return _RunInGlobalWindow(step, duties, types)
    return RunStep(step, duties, types)


def tagged(name: str, value: object) -> object:
    return value if name == MAIN else TaggedOutput(name, value)


def apply_with_outputs(
    elements: PCollection, step: beam.ParDo, duties: Duties, element_types: Mapping[str, Any]
) -> dict[str, PCollection]:
    """Applies a ParDo, and gives its outputs by name: its own, and those that its duties add."""
    others = {name: hint for name, hint in element_types.items() if name != MAIN}
    if duties.budget:
        others[FAILURES] = beam.typehints.Any
    if duties.has_findings:
        others[FINDINGS] = beam.typehints.Any
    step = step.with_output_types(element_types.get(MAIN, Block))
    if not others:
        return {MAIN: elements | "Run" >> step}
    results = elements | "Run" >> step.with_outputs(*others, main=MAIN)
    for name, hint in others.items():
        results[name].element_type = hint
    return {name: results[name] for name in (*element_types, *others)}
