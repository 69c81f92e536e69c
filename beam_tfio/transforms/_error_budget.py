"""Setting bad rows aside, up to a limit."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError, OptionError
from beam_tfio.records._block import Failure
from beam_tfio.transforms._gathering import Stamp, stamped
from beam_tfio.transforms._reporting import count
from beam_tfio.transforms._sketch import Sketch
from beam_tfio.transforms._upstream import in_global_window

FAILURES = "failures"
_Finish = Callable[[PCollection], PCollection]


@dataclass(frozen=True)
class Limits:
    threshold: float = 1.0
    max_errors: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise OptionError(f"threshold is a fraction from 0 to 1, got {self.threshold!r}.")
        if (self.max_errors or 0) < 0:
            raise OptionError(f"max_errors must be at least 0, got {self.max_errors!r}.")

    def fingerprint(self) -> object:
        """What a resumed job must keep. It may have a higher `max_errors`."""
        return self.threshold < 1

    def check_count(self, failures: int, example: Failure) -> None:
        if self.max_errors is not None and failures > self.max_errors:
            raise DataError(
                f"More than {self.max_errors:,} rows failed. One of them{_place(example)}: "
                f"{example.reason}. Mend the data, or raise max_errors (--max-errors)."
            )

    def check(self, tally: "Tally") -> None:
        if tally.example is None:
            return
        self.check_count(tally.failures, tally.example)
        rows = tally.rows + tally.failures
        if tally.failures > self.threshold * rows:
            raise DataError(
                f"{tally.failures:,} of {rows:,} rows failed, which is over the threshold. One of "
                f"them{_place(tally.example)}: {tally.example.reason}. Mend the data or the options."
            )


class Outcomes:
    """Turns a DoFn's good and bad rows into its outputs. Make one for each bundle."""

    def __init__(self, limits: Limits | None) -> None:
        self.limits = limits
        self._failures = 0

    def good(self, rows: int, stamp: Stamp | None = None) -> Iterable[TaggedOutput]:
        """Counts rows that went in, since a step may give more or fewer."""
        if self.limits and self.limits.threshold < 1:
            yield TaggedOutput(FAILURES, stamped(rows, stamp) if stamp else rows)

    def bad(self, failure: Failure, stamp: Stamp | None = None) -> TaggedOutput:
        assert self.limits is not None
        count("rows_failed")
        self._failures += 1
        self.limits.check_count(self._failures, failure)  # Long before the total is known.
        return TaggedOutput(FAILURES, stamped(failure, stamp) if stamp else failure)


class RowsAndFailures(NamedTuple):
    rows: PCollection
    failures: PCollection


StepOutput: TypeAlias = "PCollection | RowsAndFailures"
"""What a step gives: its rows, and with an error budget its failures too."""


class Tolerant(beam.PTransform[Any, Any]):
    """A transform that can set bad rows aside."""

    _limits: Limits | None = None

    def with_exception_handling(
        self, *, threshold: float = 1.0, max_errors: int | None = None
    ) -> Self:
        """Makes the result `(rows, failures)`, with a `Failure` for each row that is bad.

        A sink with `after=[failures]` commits only if the limits hold.

        Args:
            threshold: The job fails if a greater fraction of a window's rows fails.
            max_errors: The job fails if a greater number does.
        """
        return self._changed(_limits=Limits(threshold, max_errors))

    def _changed(self, **attributes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other


def apply_with_limits(
    elements: PCollection,
    label: str,
    step: beam.ParDo,
    limits: Limits | None,
    finish: _Finish,
) -> StepOutput:
    """Applies a ParDo that yields blocks and its `Outcomes`. `finish` gets the blocks."""
    step = step.with_output_types(Block)
    if limits is None:
        return finish(elements | label >> step)
    # The counts of good rows share the failures' output: Flink cannot flatten two outputs of a step.
    blocks, outcomes = elements | label >> step.with_outputs(FAILURES, main="blocks")
    outcomes.element_type = beam.typehints.Any
    failures = outcomes
    if limits.threshold < 1:
        failures = outcomes | "Failures" >> beam.Filter(lambda one: isinstance(one, Failure))
    if limits != Limits():
        failures = _checked(failures, outcomes, limits)
    return RowsAndFailures(finish(blocks), failures)


class ErrorBudget(beam.PTransform[Any, Any]):
    """Takes a list of several steps' failures, and gives them as one PCollection.

    The job fails if there are more than `max_errors` in all. A sink with `after=[failures]` commits
    only if there are not.
    """

    def __init__(self, max_errors: int) -> None:
        super().__init__()
        self._limits = Limits(max_errors=max_errors)

    def __ror__(self, failures: Any, label: str | None = None) -> Any:
        # Beam takes a list for elements, and would run a pipeline of its own on them.
        return super().__ror__(tuple(failures) if isinstance(failures, list) else failures, label)

    def expand(self, failures: Any) -> Any:
        parts = failures if isinstance(failures, tuple) else [failures]
        together = parts | "Together" >> beam.Flatten()
        return _checked(together, together, self._limits)


class Tally(NamedTuple):
    rows: int = 0
    failures: int = 0
    example: Failure | None = None


def _checked(failures: PCollection, outcomes: PCollection, limits: Limits) -> PCollection:
    tallies = outcomes | "Tally" >> beam.Map(_tally).with_output_types(Any)
    if isinstance(failures.pipeline, Sketch):
        failures.pipeline.checks.append((tallies, lambda found: limits.check(total(found))))
        return failures
    verdict = (
        tallies
        | "Total" >> beam.CombineGlobally(total).without_defaults()
        | "CheckLimits" >> beam.Map(limits.check)
    )
    if not failures.is_bounded:
        return failures
    # So that whatever waits for the failures waits for the verdict too.
    wait = beam.Map(lambda failure, _: failure, beam.pvalue.AsList(in_global_window(verdict)))
    return failures | "WithinLimits" >> wait.with_output_types(Any)


def _place(failure: Failure) -> str:
    return f", in {failure.source.file} at {failure.source.offset}" if failure.source else ""


def _tally(item: Any) -> Any:
    if isinstance(item, Failure):
        return Tally(failures=1, example=item._replace(instance=None))
    return Tally(rows=item)


def total(tallies: Any) -> Any:
    rows, failures, examples = zip(Tally(), *tallies, strict=True)
    return Tally(sum(rows), sum(failures), next(filter(None, examples), None))
