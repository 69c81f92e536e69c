"""Setting bad rows aside, up to a limit."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import apache_beam as beam

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError, OptionError
from beam_tfio.records._block import Failure
from beam_tfio.transforms._batching import unpack

FAILURES = "failures"


@dataclass(frozen=True)
class Tolerance:
    threshold: float = 1.0
    max_errors: int | None = None
    give_up_after: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise OptionError(f"threshold is a fraction from 0 to 1, got {self.threshold!r}.")
        if (self.max_errors or 0) < 0 or self.give_up_after < 1:
            raise OptionError("max_errors must be at least 0, and give_up_after at least 1.")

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
        total = tally.rows + tally.failures
        if tally.failures > self.threshold * total:
            raise DataError(
                f"{tally.failures:,} of {total:,} rows failed, which is over the threshold. One of "
                f"them{_place(tally.example)}: {tally.example.reason}. Mend the data or the options."
            )


class Tally(NamedTuple):
    rows: int = 0
    failures: int = 0
    example: Failure | None = None


class _Pair(NamedTuple):
    rows: Any
    failures: Any


class RowsAndFailures(_Pair):
    _checks: tuple[Any, ...] = ()
    """For jobs: PCollections that are complete only once the failures are within their limits."""


def with_failures(
    elements: Any, label: str, fn: beam.DoFn, tolerance: Tolerance | None, row_type: Any
) -> Any:
    """Applies a DoFn that yields blocks as elements and, if tolerant, failures on the side."""
    step = beam.ParDo(fn).with_output_types(Block)
    if tolerance is None:
        return unpack(elements | label >> step, row_type)
    blocks, failures = elements | label >> step.with_outputs(FAILURES, main="blocks")
    failures.element_type = Any
    rows = unpack(blocks, row_type)
    result = RowsAndFailures(rows, failures)
    if tolerance.threshold < 1 or tolerance.max_errors is not None:
        tallies = (
            blocks | "TallyRows" >> beam.Map(_tally_block).with_output_types(Any),
            failures | "TallyFailures" >> beam.Map(_tally_failure).with_output_types(Any),
        )
        verdict = (
            tallies
            | beam.Flatten()
            | "Total" >> beam.CombineGlobally(_total).without_defaults()
            | "CheckLimits" >> beam.Map(tolerance.check)
        )
        result._checks = (verdict,)
    return result


def _place(failure: Failure) -> str:
    return f", in {failure.source.file} at offset {failure.source.offset}" if failure.source else ""


def _tally_block(block: Any) -> Any:
    return Tally(rows=len(block))


def _tally_failure(failure: Any) -> Any:
    return Tally(failures=1, example=failure._replace(instance=None))


def _total(tallies: Any) -> Any:
    total = Tally()
    for tally in tallies:
        total = Tally(
            total.rows + tally.rows, total.failures + tally.failures, total.example or tally.example
        )
    return total
