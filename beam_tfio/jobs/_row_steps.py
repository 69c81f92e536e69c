"""The row options of a command as steps, tried on a few rows before the job starts."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from beam_tfio._errors import DataError, FunctionError, OptionError
from beam_tfio.columns._expressions import all_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._selection import holder_of
from beam_tfio.jobs._function_trial import FunctionCrashError, FunctionTrial
from beam_tfio.steps._columns import AddColumns, Select, Where
from beam_tfio.steps._limit import Limit
from beam_tfio.steps._loop import LocalStep
from beam_tfio.steps._map_batches import MapBatches
from beam_tfio.steps._split import Sample
from beam_tfio.steps._step import Description, Step


@dataclass(frozen=True)
class RowOptions:
    steps: Sequence[Step] = ()
    sample: float | None = None
    sample_seed: int | None = None
    limit: int | None = None
    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)

    @property
    def needs_columns(self) -> bool:
        return bool(self.steps or self.columns or self.exclude or self.rename)

    @property
    def has_function(self) -> bool:
        return any(isinstance(step, MapBatches) for step in self.steps)

    @property
    def changes_count(self) -> bool:
        return self.sample is not None or not all(step.keeps_row_count for step in self.steps)

    @property
    def keeps_all_rows(self) -> bool:
        return not self.changes_count and self.limit is None

    @property
    def extras(self) -> list[str]:
        return sorted({extra for step in self.steps for extra in step.extras})

    @property
    def columns_added(self) -> list[str]:
        return [name for step in self.steps for name in step.columns_added()]

    @property
    def first_condition(self) -> str | None:
        """What rows must meet before any step changes them."""
        leading = itertools.takewhile(lambda step: isinstance(step, Where), self.steps)
        return all_of([step.text for step in leading if isinstance(step, Where)])

    @property
    def all_steps(self) -> list[Step]:
        """The steps as the user gave them, before they are fitted to the input's columns."""
        return [*self.steps, *self.thinning(), *self.selection()]

    def rows_to_read(self, max_errors: int) -> int | None:
        """How many of the input's first rows are enough for the limit, if that can be told."""
        return None if self.limit is None or self.changes_count else self.limit + max_errors

    def columns_to_read(self, names: Sequence[str], also: Iterable[str] = ()) -> tuple[str, ...]:
        """Of the input's `names`, those that are written or used."""
        if self.has_function:
            return tuple(names)
        written = set(names) - set(self.exclude) if self.columns is None else self.columns
        known = set(names)
        used = {holder_of(path, known) for path in (*written, *also)}
        used.update(name for step in self.steps for name in step.columns_used(names))
        added = set(self.columns_added)
        if self.columns and not all(holder_of(path, known | added) for path in self.columns):
            # A column is unknown. Read them all, so that the error can list the choices.
            return tuple(names)
        return tuple(name for name in names if name in used)

    def thinning(self) -> list[Step]:
        steps: list[Step] = []
        if self.sample is not None:
            steps.append(Sample(self.sample, seed=self.sample_seed))
        if self.limit is not None:
            steps.append(Limit(self.limit))
        return steps

    def selection(self, unread: Iterable[str] = ()) -> list[Step]:
        exclude = [name for name in self.exclude if name not in set(unread)]
        if self.columns is None and not exclude and not self.rename:
            return []
        return [Select(self.columns, exclude=exclude, rename=self.rename)]


class DryRun:
    """Tries steps on a sample, so that mistakes show before the job starts.

    `rows` holds the result of the steps so far. It becomes None if that result is unknown, as when
    a step fails on a row. Later steps are then accepted without a trial.
    """

    def __init__(self, rows: pa.Table | None, *, tolerant: bool) -> None:
        self.rows = rows
        self._tolerant = tolerant

    def ordered(self, steps: Sequence[Step]) -> list[Step]:
        """Tries the steps, and returns them in the order in which they will run.

        That is the given order, except that a condition moves to the end if it uses a column that
        a later step adds.
        """
        in_order: list[Step] = []
        waiting = []
        with FunctionTrial() as trial:
            for index, step in enumerate(steps):
                if isinstance(step, MapBatches):
                    self._try_function(trial, step)
                    in_order.append(step)
                    continue
                try:
                    in_order += self.run([step])
                except OptionError:
                    if not self._can_wait(step, steps[index:]):
                        raise
                    waiting.append(step)
        return in_order + self.run(waiting)

    def run(self, steps: Sequence[Step]) -> list[Step]:
        for step in steps:
            if self.rows is None:
                break
            if step.needs_all_rows:
                # It cannot run here, so only its types are tried.
                types = KnownTypes.exact(self.rows.schema)
                self.rows = (
                    step.fitted_to(Description(types)).output_types(types).schema.empty_table()
                )
                continue
            # On no rows, an error can only be about the columns.
            LocalStep(step).apply_to(self.rows.slice(0, 0))
            try:
                self.rows = LocalStep(step).apply_to(self.rows)
            except DataError:
                self.rows = None  # The job will name the row.
        return list(steps)

    def _try_function(self, trial: FunctionTrial, step: MapBatches) -> None:
        rows = self.rows
        self.rows = None
        if rows is None or not len(rows):
            return
        assert step.reference is not None
        try:
            result = trial.apply(step.reference, rows)
        except DataError:
            return  # The job will name the row.
        except FunctionError as error:
            if not self._tolerant or isinstance(error, FunctionCrashError):
                raise
            return
        self.rows = result if result.num_columns else None

    def _can_wait(self, step: Step, rest: Sequence[Step]) -> bool:
        """Whether a step that failed its trial is a condition that can move after `rest`.

        It cannot move if a later step may change an existing column that it uses, because the
        reader has already pruned the input by that column's old values.
        """
        changes = [later for later in rest if not isinstance(later, Where)]
        if not isinstance(step, Where) or not changes or self.rows is None:
            return False
        present = {name.lower() for name in step.columns_used(self.rows.column_names)}
        if not present:
            return True
        if not all(isinstance(change, AddColumns) for change in changes):
            return False
        added = {name.lower() for change in changes for name in change.columns_added()}
        return present.isdisjoint(added)
