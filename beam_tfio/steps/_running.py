"""Running any step: from its results to its outputs, its failures and its findings."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from beam_tfio._blocks import Block, with_rank
from beam_tfio._metrics import count
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import values_of
from beam_tfio.columns._joining import layout_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema import canonical_schema
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.datasets._data_file import BlankRows, Item
from beam_tfio.datasets._scan import Scan
from beam_tfio.records._block import Failure, RecordBlock
from beam_tfio.steps._checks import Budget, Findings
from beam_tfio.steps._step import Context, NamedColumns, Result, RunningStep, Step

FAILURES = "failures"
FINDINGS = "findings"
"""FAILURES and FINDINGS name the two extra outputs that every step has."""


@dataclass(frozen=True)
class Duties:
    """What must be reported of a step or a scan while it runs."""

    budget: Budget | None = None
    """With none, the first bad row fails the job."""
    counts_good_rows: bool = True
    """False if a later step of the same budget counts the same rows."""
    has_new_failures: bool = True
    """False if the step only counts failures that earlier steps have already reported."""
    watched_names: tuple[NamedColumns, ...] = ()
    notes_types: bool = False
    """Whether to report the types of the output blocks as findings."""
    notes_engines: bool = False
    """Whether to report the inference engines that ran as findings."""

    @property
    def has_findings(self) -> bool:
        return bool(self.budget or self.watched_names or self.notes_types or self.notes_engines)


class Output(NamedTuple):
    name: str
    value: Any
    context: Context


class Reporter:
    """Turns results into outputs. Make one for each bundle."""

    def __init__(self, duties: Duties) -> None:
        self._duties = duties
        self._failures = 0
        self._last_layout: object = None
        self._engines: frozenset[str] = frozenset()

    def outputs(self, results: Iterable[Result]) -> Iterator[Output]:
        for result in results:
            context = result.context
            if self._duties.budget:
                yield from self._counted(result, self._duties.budget)
            if self._duties.notes_engines and not result.engines <= self._engines:
                self._engines = result.engines
                yield Output(FINDINGS, Findings(engines=tuple(result.engines)), context)
            for value in result.values:
                if isinstance(value, Block):
                    if self._duties.notes_types and layout_of(value) != self._last_layout:
                        self._last_layout = layout_of(value)
                        yield Output(FINDINGS, Findings(types=_types_of(value)), context)
                    value = with_rank(value, context.rank)
                yield Output(result.output, value, context)

    def _counted(self, result: Result, budget: Budget) -> Iterator[Output]:
        for failure in result.failures:
            if self._duties.has_new_failures:
                count("rows_failed")
            self._failures += 1
            # Fail early if this bundle alone exceeds max_errors.
            budget.judge_count(self._failures, failure)
            yield Output(FAILURES, failure, result.context)
        good_rows = result.good_rows if self._duties.counts_good_rows else 0
        if result.failures or good_rows:
            # An error message needs only the example's source and reason, so its row is dropped.
            example = result.failures[0]._replace(instance=None) if result.failures else None
            findings = Findings(good_rows, len(result.failures), example)
            yield Output(FINDINGS, findings, result.context)


class StepRunner:
    """Runs a step for one thread. The step starts with the first block, so idle workers load nothing."""

    def __init__(self, step: Step, duties: Duties) -> None:
        self._step = step
        self._duties = duties
        self._running: RunningStep | None = None
        self._last_context: Context | None = None
        self._start_bundle()

    def start(self) -> RunningStep:
        if self._running is None:
            self._running = self._step.start(is_tolerant=self._duties.budget is not None)
        return self._running

    def process(self, block: Block, context: Context) -> Iterator[Output]:
        if block.rank != context.rank:
            context = dataclasses.replace(context, rank=block.rank)
        self._last_context = context
        for search in self._searches:
            search.look_at(block)
        return self._reporter.outputs(self.start().process(block, context))

    def finish(self) -> Iterator[Output]:
        """Ends a bundle. More blocks may follow."""
        if self._running and self._last_context:
            yield from self._reporter.outputs(self._running.finish())
            if any(search.has_looked for search in self._searches):
                names = tuple(name for search in self._searches for name in search.seen)
                yield Output(FINDINGS, Findings(names=names), self._last_context)
        self._start_bundle()

    def stop(self) -> None:
        running = self._running
        self._running = None
        if running:
            running.stop()
        self._start_bundle()

    def _start_bundle(self) -> None:
        self._reporter = Reporter(self._duties)
        self._searches = [columns.search(columns.names) for columns in self._duties.watched_names]
        self._last_context = None


def scan_results(scan: Scan, items: Iterable[Item]) -> Iterator[Result]:
    context = Context()
    for item in items:
        if isinstance(item, Failure):
            yield Result(context, failures=[item])
        elif isinstance(item, BlankRows):
            count("blank_rows", item.rows)
        else:
            yield Result(context, [scan.elements_of(item)], good_rows=len(item))


def _types_of(block: Block) -> KnownTypes:
    values = values_of(block)
    if isinstance(values, RecordBlock):
        return KnownTypes.exact(values.schema and unpack_schema(values.schema), are_stored=True)
    if isinstance(values, RowBatch):
        return KnownTypes.exact(canonical_schema(values.schema))
    return KnownTypes()
