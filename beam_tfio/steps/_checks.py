"""What can be judged only when a step has seen all of its rows: its failures, and named columns.

Each running step reports `Findings`. The runner combines them, and judges them before any commit.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from beam_tfio._errors import DataError, OptionError
from beam_tfio.columns._elements import KEY, SOURCE_FILE, SOURCE_OFFSET
from beam_tfio.columns._known_types import KnownTypes, merged
from beam_tfio.columns._schema import no_such_column
from beam_tfio.examples._name_search import absent_from, paths_in
from beam_tfio.records._block import Failure
from beam_tfio.steps._step import Description, NamedColumns

# The keys of pairs become these columns, which are in no step's schema.
_KEY_COLUMNS = {KEY, SOURCE_FILE, SOURCE_OFFSET}


class Findings(NamedTuple):
    good_rows: int = 0
    failures: int = 0
    example: Failure | None = None
    names: tuple[str, ...] | None = None
    """The column names seen in the step's input. None if the step has looked at no row."""
    types: KnownTypes | None = None
    """The types of the step's output blocks."""
    engines: tuple[str, ...] = ()
    """The inference engines that ran the step's models."""


def combined(all_findings: Iterable[Findings]) -> Findings:
    parts = list(all_findings)
    names = [one.names for one in parts if one.names is not None]
    types = [one.types for one in parts if one.types is not None]
    return Findings(
        good_rows=sum(one.good_rows for one in parts),
        failures=sum(one.failures for one in parts),
        example=next((one.example for one in parts if one.example), None),
        names=tuple(dict.fromkeys(name for some in names for name in some)) if names else None,
        types=merged(types) if types else None,
        engines=tuple(sorted({engine for one in parts for engine in one.engines})),
    )


@dataclass(frozen=True, eq=False)
class Budget:
    """A limit on bad rows. Steps that have the very same Budget share it."""

    threshold: float = 1.0
    max_errors: int | None = None
    spans_windows: bool = False
    """If True, the limit applies to all windows together. Otherwise it applies to each."""

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise OptionError(f"threshold is a fraction from 0 to 1, got {self.threshold!r}.")
        if (self.max_errors or 0) < 0:
            raise OptionError(f"max_errors must be at least 0, got {self.max_errors!r}.")

    @property
    def has_limit(self) -> bool:
        return self.threshold < 1 or self.max_errors is not None

    def judge_count(self, failures: int, example: Failure) -> None:
        if self.max_errors is not None and failures > self.max_errors:
            raise DataError(
                f"More than {self.max_errors:,} rows failed. One of them{_place(example)}: "
                f"{example.reason}. Mend the data, or raise max_errors (--max-errors)."
            )

    def judge(self, findings: Findings) -> None:
        example = findings.example
        if example is None:
            return
        self.judge_count(findings.failures, example)
        rows = findings.good_rows + findings.failures
        if findings.failures > self.threshold * rows:
            raise DataError(
                f"{findings.failures:,} of {rows:,} rows failed, which is over the threshold. One of "
                f"them{_place(example)}: {example.reason}. Mend the data or the options."
            )


def names_to_watch(wanted: Sequence[NamedColumns], given: Description) -> tuple[NamedColumns, ...]:
    """Returns the column names that can be checked only while the job runs.

    Raises at once for a name that the input is known to lack. No names are returned for unbounded
    input, because a later row could always have the column.
    """
    types = given.types
    watched = []
    for columns in wanted:
        missing = list(dict.fromkeys(columns.names))
        # For serialized records, a schema is trusted even if it is only a hint. A column of nulls
        # leaves no feature in the records, so searching them would not find it.
        if types.is_known or types.are_stored:
            missing = absent_from(paths_in(types.schema), missing)
        has_all_names = types.is_exact and not columns.search.may_lie_deeper(types.schema)
        missing_non_keys = [name for name in missing if name not in _KEY_COLUMNS]
        if has_all_names and len(types.schema) and missing_non_keys:
            raise no_such_column(
                missing_non_keys, types.schema.names, columns.option, columns.advice
            )
        if missing and given.is_bounded:
            watched.append(columns._replace(names=missing))
    return tuple(watched)


def judge_names(watched: Sequence[NamedColumns], findings: Findings) -> None:
    if findings.names is None:
        return  # With no rows, nothing shows that a name is misspelt.
    for columns in watched:
        if missing := absent_from(findings.names, columns.names):
            raise no_such_column(missing, findings.names, columns.option, columns.advice)


def _place(failure: Failure) -> str:
    return f", in {failure.source.file} at {failure.source.offset}" if failure.source else ""
