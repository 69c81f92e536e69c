"""Checks that need all of a step's rows, and how a sink waits for them.

A limit on bad rows can be judged only when the step has seen every row. A runner is free to commit a
sink before that, and the job would then fail after it has replaced good output. So each such check
is registered with the steps that it is about. Its verdict is a PCollection that is complete only if
the check has passed, and a sink waits for the verdicts on all of the steps that feed it.

An ErrorBudget may be applied after the sink, when the sink's inputs can no longer change. For that
case the sink also receives each step's count of failures. The budget then only adds its limit to the
sink's own DoFn, which Beam does not serialize until the pipeline runs.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._errors import OptionError
from beam_tfio.steps._checks import Budget, combined
from beam_tfio.steps._graph import Join, Node, Stream, nodes_behind
from beam_tfio.steps._running import FAILURES
from beam_tfio.transforms._windows import in_global_window
from beam_tfio.transforms.runners._internals import unique_label


class _Gate(beam.DoFn):
    """Runs once the verdicts are in, and judges the budgets that were applied after its sink."""

    def __init__(self) -> None:
        self.late_budgets: list[tuple[list[int], Budget]] = []
        """(positions of the side inputs whose failures it counts, budget), for each budget."""

    def process(self, _: bytes, *side_inputs: list[Any]) -> None:
        for positions, budget in self.late_budgets:
            budget.judge(combined(one for position in positions for one in side_inputs[position]))


class _WaitingSink(NamedTuple):
    fed_by: Collection[Node]
    counted: list[Node]
    """The failures whose totals its gate receives, in the order of its side inputs."""
    gate: _Gate


class JobChecks:
    """The checks of one pipeline."""

    def __init__(self) -> None:
        self._verdicts: dict[Node, list[PCollection]] = defaultdict(list)
        self._totals: dict[Node, Callable[[], PCollection]] = {}
        """For each JoinFailures, a cached function that adds the steps to total its findings."""
        self._sinks: list[_WaitingSink] = []

    def add(
        self, about: Iterable[Node], totals: PCollection, judge: Callable[[Any], None]
    ) -> PCollection | None:
        """Fails the job if `judge` raises, before any sink commits rows that came through `about`.

        Returns the verdict, or None for unbounded totals, which a sink could never wait for.
        """
        label = unique_label(totals.pipeline, "Check")
        verdict = totals | label >> beam.Map(lambda total: judge(total))
        if not verdict.is_bounded:
            return None
        verdict = in_global_window(verdict)
        for node in about:
            self._verdicts[node].append(verdict)
        return verdict

    def add_budget(self, failures: Node, findings: PCollection) -> PCollection | None:
        """Adds the check of the budget that the steps behind a JoinFailures node share.

        Returns the verdict, or None if the budget has no limit or the findings are unbounded.
        """
        steps = [stream.node for stream in failures.inputs]
        budget = steps[0].duties.budget
        assert budget is not None
        if budget.spans_windows and findings.is_bounded:
            findings = in_global_window(findings)
        totals = functools.cache(lambda: total_of(findings, combined))
        if findings.is_bounded:
            self._totals[failures] = totals
        if not budget.has_limit:
            return None
        if steps[0].duties.has_new_failures:
            return self.add(steps, totals(), budget.judge)
        # This is an ErrorBudget, which is about the steps whose failures it takes.
        failing = _steps_that_failed(steps[0].inputs)
        self._tell_earlier_sinks(budget, failing, _parts_of(steps[0].inputs[0]))
        return self.add([*steps, *failing], totals(), budget.judge)

    def before_commit(
        self, pipeline: beam.Pipeline, streams: Sequence[Stream], *, expects_budgets: bool
    ) -> list[PCollection]:
        """The PCollections that a sink of these streams must wait for before it commits.

        `expects_budgets` is True if the user may still apply an ErrorBudget after this sink.
        """
        fed_by = dict.fromkeys(nodes_behind(streams, with_side_inputs=True))
        verdicts = list(dict.fromkeys(one for node in fed_by for one in self._verdicts[node]))
        if not expects_budgets or not any(node.duties.budget for node in fed_by):
            return verdicts
        totals = [in_global_window(total()) for total in self._totals.values()]
        gate = beam.ParDo(_Gate(), *map(beam.pvalue.AsList, [*totals, *verdicts]))
        # The ParDo holds a copy of the DoFn that it was given.
        self._sinks.append(_WaitingSink(fed_by, list(self._totals), gate.fn))
        return [pipeline | "BeforeLimits" >> beam.Impulse() | "WaitForLimits" >> gate]

    def _tell_earlier_sinks(
        self, budget: Budget, failing: Collection[Node], parts: Sequence[Node]
    ) -> None:
        for sink in self._sinks:
            if not any(node in sink.fed_by for node in failing):
                continue
            if not all(part in sink.counted for part in parts):
                raise OptionError(
                    "This ErrorBudget comes after a sink that one of its steps feeds, and that sink "
                    "cannot count all of these failures. Apply the ErrorBudget before the sink, or "
                    "write the sets with one WriteTogether."
                )
            sink.gate.late_budgets.append(([sink.counted.index(part) for part in parts], budget))


def total_of(findings: PCollection, combine: Callable[[Iterable[Any]], Any]) -> PCollection:
    """One value for each window that has findings."""
    label = unique_label(findings.pipeline, "Combine")
    combining = beam.CombineGlobally(lambda parts: combine(parts)).without_defaults()
    return findings | label >> combining.with_output_types(Any)


def _parts_of(together: Stream) -> list[Node]:
    node = together.node
    return [stream.node for stream in node.inputs] if type(node.operation) is Join else [node]


def _steps_that_failed(failures: Iterable[Stream]) -> list[Node]:
    """The steps that these failures first came from.

    This searches upstream, because the user may have filtered or joined the failures since.
    """
    found = []
    waiting = list(failures)
    while waiting:
        stream = waiting.pop()
        if stream.output == FAILURES and stream.node.duties.has_new_failures:
            found.append(stream.node)
        else:
            waiting += stream.node.inputs
    return found
