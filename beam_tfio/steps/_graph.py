"""The job so far: each stream of elements knows the scan and the steps that give it.

A `Node` is a scan or a step, with the streams that it takes. A `Stream` is one output of a node.
Both are immutable, so `rows.then(step)` gives a new stream and leaves `rows` as it was. That call
also derives the new stream's types from those of `rows`, and raises if the step cannot take them.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError
from beam_tfio._threads import lazy
from beam_tfio.columns._known_types import KnownTypes, merged
from beam_tfio.columns._splitting import common_shares
from beam_tfio.datasets._registry import FIXED_LENGTH
from beam_tfio.datasets._scan import Scan
from beam_tfio.records._block import Failure
from beam_tfio.steps._checks import Budget, names_to_watch
from beam_tfio.steps._running import FAILURES, Duties
from beam_tfio.steps._step import (
    MAIN,
    Context,
    Description,
    Result,
    RunningStep,
    Step,
    TypesShownBy,
)


class Join:
    """Gives the elements of several streams as one."""


class JoinFailures(Join):
    """Merges the failures of the steps that share a budget. The job fails if they exceed it."""


@dataclass(frozen=True, eq=False)
class ForeignStep:
    """Elements that come from something which is not ours, such as a Beam step of the user's."""

    keeps_elements: bool = False
    is_bounded: bool = True
    is_windowed: bool = False
    logic: object = None
    """The values to fingerprint for this step, such as its DoFn and arguments.

    None if they are unknown, or if an output may depend on several elements.
    """


@dataclass(frozen=True, eq=False)
class Node:
    operation: Scan | Step | Join | ForeignStep
    inputs: tuple["Stream", ...] = ()
    duties: Duties = dataclasses.field(default_factory=Duties)
    label: str = ""
    side_inputs: tuple["Stream", ...] = ()

    @property
    def stream(self) -> "Stream":
        return Stream(self, MAIN)

    @lazy
    def descriptions(self) -> dict[str, Description]:
        """The description of each output. It is lazy, as describing a scan lists its files."""
        operation = self.operation
        given = _described_together([stream.description for stream in self.inputs])
        if isinstance(operation, Step):
            return {output: operation.describe(given, output) for output in operation.outputs}
        if isinstance(operation, Scan):
            return {MAIN: _describe_scan(operation, given)}
        if isinstance(operation, ForeignStep):
            return {MAIN: _describe_outside(operation, given)}
        return {MAIN: given}


class Stream(NamedTuple):
    node: Node
    output: str

    @property
    def description(self) -> Description:
        if self.output != FAILURES:
            return self.node.descriptions[self.output]
        # Failures are bounded and windowed just as the node's rows are, but have no types.
        rows = next(iter(self.node.descriptions.values()))
        return Description(is_bounded=rows.is_bounded, is_windowed=rows.is_windowed)

    def then(self, step: Step, budget: Budget | None = None, label: str = "") -> "Stream":
        return self.node_for(step, Duties(budget), label).stream

    def node_for(
        self, step: Step, duties: Duties, label: str = "", side_inputs: Sequence["Stream"] = ()
    ) -> Node:
        rows = self
        if prelude := step.prelude(self.description):
            prelude_duties = dataclasses.replace(duties, counts_good_rows=False)
            rows = self.node_for(prelude, prelude_duties, label + prelude.name).stream
        given = rows.description
        watched = names_to_watch(step.named_columns(), given)
        step = step.fitted_to(given)
        shown_by = step.describe(given, step.outputs[0]).shown_by
        duties = dataclasses.replace(
            duties,
            watched_names=watched,
            notes_types=shown_by is TypesShownBy.OWN_BLOCKS,
            notes_engines=step.runs_models and given.is_bounded,
        )
        node = Node(step, (rows,), duties, label or step.name, tuple(side_inputs))
        # Fill the cache now. Doing it later would recurse through the whole chain of steps, which
        # can overflow the stack.
        _ = node.descriptions
        return node


def read(scan: Scan, budget: Budget | None = None, patterns: Stream | None = None) -> Stream:
    """The start of a job. `patterns` is for a scan whose patterns come as elements."""
    duties = Duties(budget, notes_types=not scan.gives_rows)
    inputs = (patterns,) if patterns else ()
    return Node(scan.tolerant() if budget else scan, inputs, duties, "Read").stream


def joined(streams: Sequence[Stream], label: str = "Together") -> Stream:
    return streams[0] if len(streams) == 1 else Node(Join(), tuple(streams), label=label).stream


def failures_of(streams: Sequence[Stream], label: str = "Failures") -> Stream:
    """The failures of the streams' own nodes, and of the earlier nodes that share their budget."""
    budget = streams[0].node.duties.budget
    nodes = [node for node in nodes_behind(streams) if node.duties.budget is budget]
    return Node(JoinFailures(), tuple(Stream(node, FAILURES) for node in nodes), label=label).stream


def within_budget(failures: Sequence[Stream], max_errors: int) -> Stream:
    """The failures of several steps as one stream, with a limit on all of them together."""
    duties = Duties(Budget(max_errors=max_errors, spans_windows=True), has_new_failures=False)
    counting = joined(failures).node_for(CountFailures(), duties)
    return failures_of([counting.stream], "WithinBudget")


class CountFailures(Step, RunningStep):
    """Takes failures and sets them aside again, so that they count against another budget."""

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return self

    def process(self, block: Block, context: Context) -> Iterable[Result]:
        failures = list(block)
        if not all(isinstance(failure, Failure) for failure in failures):
            raise DataError("ErrorBudget takes the failures of with_exception_handling, unchanged.")
        return [Result(context, failures=failures)]


def nodes_behind(streams: Iterable[Stream], *, with_side_inputs: bool = False) -> list[Node]:
    """The streams' nodes and all nodes upstream of them, in topological order."""
    ordered: dict[Node, None] = {}
    waiting = [stream.node for stream in streams][::-1]
    while waiting:
        node = waiting[-1]
        inputs = [*node.inputs, *(node.side_inputs if with_side_inputs else ())]
        if missing := [stream.node for stream in inputs if stream.node not in ordered]:
            waiting += missing[::-1]
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def _described_together(parts: Sequence[Description]) -> Description:
    if len(parts) <= 1:
        return parts[0] if parts else Description()
    is_shown = any(part.shown_by is not TypesShownBy.NOTHING for part in parts)
    return Description(
        types=merged(part.types for part in parts),
        awaits_survey=any(part.awaits_survey for part in parts),
        shown_by=TypesShownBy.INPUT if is_shown else TypesShownBy.NOTHING,
        shares=common_shares([part.shares for part in parts]),
        is_bounded=all(part.is_bounded for part in parts),
        is_windowed=any(part.is_windowed for part in parts),
    )


def _describe_scan(scan: Scan, patterns: Description) -> Description:
    untyped = Description(is_bounded=patterns.is_bounded, is_windowed=patterns.is_windowed)
    if scan.options.format == FIXED_LENGTH:
        return untyped
    files = scan.visible_files
    shares = common_shares(file.shares for file in files)
    typed = dataclasses.replace(untyped, is_typed=True, shares=shares)
    if scan.gives_rows:
        can_survey_all_files = patterns.is_bounded and not patterns.is_windowed
        awaits_survey = scan.schema is None and can_survey_all_files
        types = scan.types_for(scan.schema)
        return dataclasses.replace(typed, types=types, awaits_survey=awaits_survey)
    if files:
        return dataclasses.replace(typed, types=KnownTypes.of_records(files))
    # The workers will find the files, and their manifests with them.
    return dataclasses.replace(
        typed,
        types=KnownTypes(are_stored=True),
        awaits_survey=patterns.is_bounded,
        shown_by=TypesShownBy.OWN_BLOCKS if patterns.is_bounded else TypesShownBy.NOTHING,
    )


def _describe_outside(outside: ForeignStep, given: Description) -> Description:
    is_shown = outside.keeps_elements and given.shown_by is not TypesShownBy.NOTHING
    return dataclasses.replace(
        given,
        types=given.types if outside.keeps_elements else given.types.as_hint(),
        is_typed=False,
        shown_by=TypesShownBy.INPUT if is_shown else TypesShownBy.NOTHING,
        is_bounded=outside.is_bounded,
        is_windowed=outside.is_windowed,
    )
