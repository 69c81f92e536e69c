"""Checking that a row's answer does not depend on the other rows in its batch.

`Checker.check` runs a few of a batch's rows again alone, and compares the answers. On the first
batch it also runs trials, which put a real row between made-up rows (`_neighbours.py`).

Two kinds of difference are not the batch's fault, and are ruled out before one is reported.
Rounding is found by running the row among copies of itself. Randomness is found by repeating the
same call.
"""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices
from beam_tfio._errors import DataError, ModelError
from beam_tfio.columns._bad_rows import Regroup, search_rows
from beam_tfio.model._invoking import Answer, Invoker, PreparedCall, repeated_to, row_at
from beam_tfio.model.checking import _neighbours
from beam_tfio.model.checking._closeness import (
    FLOAT32_ROUNDING,
    HALF_FLOAT_ROUNDING,
    are_close,
    usual_size_of,
)
from beam_tfio.model.checking._lengths import have_unequal_lengths, sizes_of_rows
from beam_tfio.model.checking._neighbours import COPIES, OWN_ROW, Change, altered, fields_to_alter
from beam_tfio.model.checking._schedule import CheckReason
from beam_tfio.model.feeding._instances import Instances
from beam_tfio.model.tracing._flow import Mark

# An output that is only true or false can come out the same by chance a few times.
_REPEATS_TO_RULE_OUT_CHANCE = 8
# A model with a hundred text inputs would otherwise run two hundred rows in each check.
_MOST_MEASURES = 4
_COMPARED_SECONDS = 0.05
_MOST_COMPARED = 128
_CANNOT_RUN = (DataError, ModelError, MemoryError, Regroup)

Columns = dict[str, pa.Array]
_Call = Callable[[], Columns]


class Difference(NamedTuple):
    output: str
    cause: str
    """What changes it, in words."""
    may_be_from_lengths: bool
    """Whether grouping rows by the lengths of their lists may be the cure."""


class _Trial(NamedTuple):
    cause: str
    """The neighbours, in words."""
    neighbours: Change
    own_row: Change | None = None


class Checker:
    def __init__(self, invoker: Invoker) -> None:
        self._invoker = invoker
        self._plan = invoker.plan
        self._random_outputs: set[str] = set()
        self._usual_sizes: dict[str, float] = {}
        self._chance = random.Random(0)

    def check(
        self, instances: Instances, answer: Answer, occasion: CheckReason
    ) -> Difference | None:
        self._usual_sizes = {name: usual_size_of(one) for name, one in answer.columns.items()}
        rows = self.rows_to_check(instances, answer, occasion)
        if occasion is CheckReason.FIRST:
            with contextlib.suppress(*_CANNOT_RUN):
                if difference := self._trial(row_at(rows[-1], instances), answer):
                    return difference
        for row in rows:
            with contextlib.suppress(*_CANNOT_RUN):
                if output := self._changed_by_batch(row, instances, answer, occasion):
                    is_grouped = answer.inputs.calls.is_by_length
                    is_padded = self._plan.may_pad and not is_grouped
                    is_uneven = is_padded and have_unequal_lengths(self._plan, answer.inputs)
                    return Difference(output, "other rows", is_uneven)
        return None

    def rows_to_check(
        self, instances: Instances, answer: Answer, occasion: CheckReason
    ) -> list[int]:
        """Picks a random row, and the shortest and longest rows, which get most and least padding.

        The first check adds the first and last rows. If lengths differ, a longest row comes last.
        """
        count = len(instances)
        rows = [self._chance.randrange(count)]
        if occasion is CheckReason.FIRST:
            rows += [0, count - 1]
        sizes = sizes_of_rows(self._plan, answer.inputs) if self._plan.may_pad else []
        uneven = [some[:count] for some in sizes if some.min() < some.max()]
        for some in self._chance.sample(uneven, min(len(uneven), _MOST_MEASURES)):
            rows += [int(some.argmin()), int(some.argmax())]
        # This drops duplicates and keeps the last of each, so that the longest row stays last.
        return list(reversed(dict.fromkeys(reversed(rows))))

    def rows_to_compare(
        self, instances: Instances, answer: Answer, occasion: CheckReason
    ) -> Indices:
        """Picks `rows_to_check`, and as many random rows as take about _COMPARED_SECONDS to run."""
        count = len(instances)
        others = min(count, _MOST_COMPARED, round(count * _COMPARED_SECONDS / answer.seconds) + 1)
        chosen = self.rows_to_check(instances, answer, occasion)
        return np.unique([*chosen, *self._chance.sample(range(count), others)])

    def _changed_by_batch(
        self, row: int, instances: Instances, answer: Answer, occasion: CheckReason
    ) -> str | None:
        """The name of an output that differs when this row runs alone, or None."""
        calls = answer.inputs.calls
        one = row_at(row, instances)

        def run(some: Instances) -> Columns:
            return self._invoker.answer(some, calls).columns

        batched = _row_of(answer.columns, row)
        alone = run(one)
        odd = self._differing(batched, alone)
        if not odd:
            return None
        # TensorFlow chooses its kernels by the batch's size. Copies of the row, in a batch of the
        # same size, show how much of the difference is only their rounding.
        among_copies = _row_of(run(repeated_to(len(instances), one)), row)
        from_neighbours = self._differing(batched, among_copies)
        from_size = self._floats_among(self._differing(among_copies, alone, HALF_FLOAT_ROUNDING))
        odd = [name for name in odd if name in from_neighbours or name in from_size]
        if occasion is CheckReason.ROUTINE and self._is_only_a_tie(odd):
            return None
        firsts = (lambda: run(instances), answer.columns), (lambda: run(one), alone)
        return next(iter(self._repeatable(odd, *firsts)), None)

    def _is_only_a_tie(self, odd: list[str]) -> bool:
        """Whether the difference may be only a tie between scores, broken the other way.

        Padding changes the rounding, which can change the chosen class while the scores agree.
        Ties are rare, so only routine checks, which go on for the whole job, accept this excuse.
        """
        scores = self._floats_among(list(self._plan.flows))
        return self._plan.may_pad and bool(scores) and not self._floats_among(odd)

    def _trial(self, row: Instances, answer: Answer) -> Difference | None:
        """Puts the row among its copies, and then between made-up neighbours."""
        calls = answer.inputs.calls
        copies = self._invoker.prepare(repeated_to(calls.fixed_size or COPIES, row), calls)
        among_copies = self._run(copies)

        def run_alone() -> Columns:
            return self._invoker.answer(row, calls).columns

        alone = run_alone()
        odd = self._differing(_row_of(among_copies, OWN_ROW), alone, HALF_FLOAT_ROUNDING)
        if odd := self._repeatable(
            odd, (lambda: self._run(copies), among_copies), (run_alone, alone)
        ):
            return Difference(odd[0], "other rows", may_be_from_lengths=False)
        for trial in self._trials(is_by_length=calls.is_by_length):
            # A model may refuse a made-up row.
            with contextlib.suppress(*_CANNOT_RUN):
                if output := self._changed_in(trial, copies, among_copies):
                    return Difference(output, trial.cause, bool(trial.neighbours.lists))
        return None

    def _trials(self, *, is_by_length: bool) -> Iterator[_Trial]:
        """Yields only the trials that could find something, judging by the graph.

        Needless trials are avoided because TensorFlow logs each made-up row that it rejects.
        """
        marks = self._plan.marks
        if Mark.LOST_BATCH in marks:
            yield _Trial("other rows", _neighbours.LARGER)
            yield _Trial("other rows", _neighbours.SMALLER)
        if Mark.PADDING in marks or Mark.LOST_BATCH in marks:
            yield _Trial("longer texts", _neighbours.LONGER_TEXTS)
        if Mark.PADDING in marks:
            yield _Trial("longer texts", _neighbours.LONGER_TEXTS, _neighbours.SHORT_TEXTS)
        if self._plan.may_pad and not is_by_length:
            for own_row in None, _neighbours.SHORT_LISTS, _neighbours.NEGATED_LISTS:
                yield _Trial("longer rows", _neighbours.LONGER_LISTS, own_row)

    def _changed_in(self, trial: _Trial, copies: PreparedCall, among_copies: Columns) -> str | None:
        """An output that the trial's neighbours change."""
        plan = self._plan
        change = trial.neighbours
        if trial.own_row:
            fields = fields_to_alter(trial.own_row, plan, copies)
            if not fields:
                return None
            copies = altered(trial.own_row, fields, plan, copies, all_rows=True)
            among_copies = self._run(copies)
        fields = fields_to_alter(change, plan, copies)
        if not fields:
            return None

        def run_with(positions: Indices) -> Columns:
            chosen = [fields[position] for position in positions]
            return self._run(altered(change, chosen, plan, copies))

        # Where the model refuses the neighbours, fewer of their fields are altered.
        for positions, result in search_rows(run_with, len(fields)):
            if isinstance(result, Exception):
                continue
            odd = self._differing(_row_of(result, OWN_ROW), _row_of(among_copies, OWN_ROW))
            between = functools.partial(run_with, positions), result
            odd = self._repeatable(odd, between, (lambda: self._run(copies), among_copies))
            if change.lists or change.text:
                # Randomness would hide the effect of padding. So a random output that padding can
                # reach is assumed to be changed by it.
                flows = self._plan.flows
                odd += [name for name in self._random_outputs if Mark.PADDING in flows[name].marks]
            if odd:
                return odd[0]
        return None

    def _run(self, prepared: PreparedCall) -> Columns:
        return self._invoker.columns(prepared, self._invoker.run(prepared))

    def _differing(
        self, first: Columns, second: Columns, rounding: float = FLOAT32_ROUNDING
    ) -> list[str]:
        odd = []
        for name, flow in self._plan.flows.items():
            allowed = HALF_FLOAT_ROUNDING if Mark.HALF_FLOATS in flow.marks else rounding
            if name in self._random_outputs:
                continue
            if not are_close(first[name], second[name], allowed, self._usual_sizes[name]):
                odd.append(name)
        return odd

    def _repeatable(self, outputs: list[str], *calls: tuple[_Call, Columns]) -> list[str]:
        """The outputs that come out the same when each call is made again. The rest are random."""
        may_be_random = any(Mark.RANDOMNESS in self._plan.flows[name].marks for name in outputs)
        for _ in range(_REPEATS_TO_RULE_OUT_CHANCE if may_be_random else 1):
            for call, first in calls:
                if outputs:
                    self._random_outputs.update(self._differing(call(), first))
                    outputs = [name for name in outputs if name not in self._random_outputs]
        return outputs

    def _floats_among(self, outputs: list[str]) -> list[str]:
        return [
            spec.name for spec in self._plan.outputs.specs if spec.is_float and spec.name in outputs
        ]


def _row_of(columns: Columns, row: int) -> Columns:
    return {name: column[row : row + 1] for name, column in columns.items()}
