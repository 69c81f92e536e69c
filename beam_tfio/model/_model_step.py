"""Running one model over a batch.

`ModelStep.attempt` runs some rows in one call. It raises Regroup if they must be split, and
DataError if one is bad. `columns_by_groups` retries with smaller groups until each row has either
its outputs or an error, so only the bad rows are lost. The calls' timings tune the batch size.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import BLOCK_ROWS, Indices
from beam_tfio._errors import BadRowsError, DataError, ModelError
from beam_tfio.columns._arrays import flat_tensor, rows_holding_nan
from beam_tfio.columns._bad_rows import Regroup, search_rows
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import concat_batches
from beam_tfio.model._calling import Caller
from beam_tfio.model._invoking import Answer, PreparedCall
from beam_tfio.model._plan import Plan
from beam_tfio.model._prediction_log import INPUT_PREFIX
from beam_tfio.model._scoring import Scoring
from beam_tfio.model.checking._engine_checks import PrecisionLoss
from beam_tfio.model.feeding._batch_size import FIRST_ROWS, BatchSize
from beam_tfio.model.feeding._binding import bind
from beam_tfio.model.feeding._calls import tensor_column
from beam_tfio.model.feeding._feeds import Components, gaps_of
from beam_tfio.model.feeding._instances import Instances
from beam_tfio.model.feeding._tensors import lengths_of
from beam_tfio.model.loading._packed_strings import PackedStrings

# With a quick model and small rows, the fixed cost of each batch is much of the job, so batches may
# be large. Jobs that write prediction logs keep to BLOCK_ROWS: a log holds the inputs too, and
# encoding slows down once a batch outgrows the processor's cache.
_MOST_ROWS = 4 * BLOCK_ROWS
_MOST_OUTPUT_BYTES = 4 << 20
_CALLS_SORTED_TOGETHER = 32
_DECODED_GROWTH = 4
_LOG = logging.getLogger("beam_tfio")

OutputColumns = dict[str, pa.Array]


def columns_by_groups(
    attempt: Callable[[Instances], OutputColumns],
    instances: Instances,
    fail: Callable[[int, str], None],
) -> tuple[Indices, RowBatch]:
    """Calls `attempt`, and retries with smaller groups of rows wherever it raises.

    `fail` gets the position and the reason of each bad row. Returns the positions of the good rows
    and their columns, in the original order.
    """

    def attempt_at(positions: Indices) -> OutputColumns:
        is_all = len(positions) == len(instances) and not (np.diff(positions) < 0).any()
        try:
            return attempt(instances if is_all else instances.take(positions))
        except BadRowsError as error:
            # The error may also name the copies that fill a short batch. So each real row that it
            # names is retried alone, and the other rows stay together.
            rows = range(len(positions))
            if len(rows) > 1 and any(row in error.reasons for row in rows):
                raise Regroup(row if row in error.reasons else None for row in rows) from None
            raise DataError(str(error)) from None

    done: list[tuple[Indices, RowBatch]] = []
    for positions, result in search_rows(attempt_at, len(instances)):
        if isinstance(result, Exception):
            fail(int(positions[0]), str(result).rstrip("."))
        else:
            done.append((positions, RowBatch.of(result, len(positions))))
    if len(done) <= 1 and not any((np.diff(positions) < 0).any() for positions, _ in done):
        return done[0] if done else (np.zeros(0, np.int64), RowBatch.of({}, 0))
    positions = np.concatenate([some for some, _ in done])
    order = np.argsort(positions)
    return positions[order], concat_batches([rows for _, rows in done]).take(order)


@dataclass
class Tally:
    """What a model's step has done, saved up because metrics count only in the caller's thread."""

    calls: list[tuple[int, float]] = field(default_factory=list)
    """The rows and seconds of each call."""
    cells_filled: Counter[str] = field(default_factory=Counter)
    rows_by_engine: Counter[str] = field(default_factory=Counter)
    check_seconds: float = 0
    precision_loss: PrecisionLoss = field(default_factory=PrecisionLoss)


class ModelStep:
    def __init__(
        self, scoring: Scoring, plan: Plan, on_load: Callable[[float], None] | None
    ) -> None:
        self._scoring = scoring
        self.plan = plan
        self._caller = Caller(plan, scoring.run, on_load, may_batch=scoring.batch_size != 1)
        self._size = BatchSize(
            scoring.batch_size or (BLOCK_ROWS if scoring.prediction_logs else _MOST_ROWS),
            unit=self._caller.calls.fixed_size or 1,
            is_fixed=bool(scoring.batch_size),
        )
        self._usual_length = 0.0
        self._classes: int | None = None
        self.successes = self.failures = 0
        self._tally = Tally()

    @property
    def rows_wanted(self) -> int:
        rows = self._size.rows
        if self._sorts_by_length:
            return max(rows, min(_CALLS_SORTED_TOGETHER * rows, BLOCK_ROWS))
        return rows

    @property
    def _sorts_by_length(self) -> bool:
        return bool(self.plan.pad) or self._caller.calls.is_by_length

    def take_tally(self) -> Tally:
        """What it has done since this was last called."""
        tally = self._tally
        self._tally = Tally()
        tally.check_seconds = self._caller.check_seconds
        self._caller.check_seconds = 0
        tally.precision_loss = self._caller.precision_loss
        self._caller.precision_loss = PrecisionLoss()
        return tally

    def rows_with_nan(self, rows: RowBatch) -> dict[int, str]:
        """The reason to reject each result row that holds a NaN, by position.

        Later steps would take a NaN for a real score.
        """
        reasons: dict[int, str] = {}
        outputs = self.plan.outputs
        for spec in () if self.plan.allows_nan else outputs.specs:
            reason = (
                f"the model gave NaN for its output {spec.name!r}. If its input has gaps, use fill "
                "(--fill). To keep such rows, pass nan='allow' (--nan allow)"
            )
            column = rows.columns[outputs.prefix + outputs.names[spec.name]]
            reasons = dict.fromkeys(rows_holding_nan(column).tolist(), reason) | reasons
        return dict(sorted(reasons.items()))

    def prepare(self, instances: Instances) -> PreparedCall | None:
        return self._caller.prepare(instances) if len(instances) <= self._size.rows else None

    def attempt(self, instances: Instances, prepared: PreparedCall | None = None) -> OutputColumns:
        count = len(instances)
        most = self._caller.calls.rows_per_call or self._size.rows
        if count > most:
            raise Regroup.into(self._calls_of_at_most(most, instances))
        try:
            answer = self._caller.answer(instances, prepared)
        except MemoryError as error:
            if count == 1 or self._caller.calls.fixed_size:
                raise ModelError(
                    f"The model ran out of memory on its smallest batch ({error}). Use workers with "
                    "more memory, or fewer on each machine."
                ) from None
            self._size.cap(count // 2)
            _LOG.warning(
                "Out of memory at %d rows; going on with batches of %d.", count, count // 2
            )
            raise Regroup.into(np.array_split(np.arange(count), 2)) from None
        self._observe(count, answer)
        self._check_classes(answer)
        columns = self.plan.outputs.columns(answer.columns)
        if self._scoring.prediction_logs:
            fed = {
                name: _input_column(parts)[:count] for name, parts in answer.inputs.tensors.items()
            }
            constants = self.plan.whole_constants
            fed |= {name: tensor_column(np.stack([v] * count)) for name, v in constants.items()}
            columns |= {INPUT_PREFIX + name: column for name, column in fed.items()}
        return columns

    def _calls_of_at_most(self, most: int, instances: Instances) -> list[Indices]:
        """The rows of each call. Rows of like length go together, so that they need little padding."""
        plan = self.plan
        count = len(instances)
        order = np.arange(count)
        if most > 1 and self._caller.calls.is_by_length:
            self._caller.of_one_length(instances)
        elif most > 1 and plan.pad and not plan.reads_state:
            feeds = bind(plan, instances)
            lengths = np.zeros(count, np.int64)
            for name in plan.pad.keys() & feeds.keys():
                lengths += lengths_of(feeds[name].column)
            self._usual_length = float(lengths.mean())
            order = np.argsort(lengths, kind="stable")
        return np.split(order, range(most, count, most))

    def _check_classes(self, answer: Answer) -> None:
        """Refuses to rank an output whose number of scores varies between rows.

        Such an output has a score for something else, such as each word, and not for each class.
        """
        if ranking := self.plan.outputs.ranking:
            first = flat_tensor(answer.columns[ranking.output][:1])
            classes = first and len(first.values)
            self._classes = self._classes or classes
            if classes != self._classes or ranking.output in self._caller.calls.padded_like:
                raise ranking.refusal("has more scores for some rows than for others")

    def _observe(self, count: int, answer: Answer) -> None:
        seconds = answer.seconds
        plan = self.plan
        self.successes += count
        self._tally.calls.append((count, seconds))
        self._tally.rows_by_engine.update(answer.rows_by_engine)
        for name, had_gap in gaps_of(answer.inputs.feeds.values()).items():
            self._tally.cells_filled[name] += int(had_gap[:count].sum())
        # A call on unusually short rows is quick at any batch size, so its time is ignored. The
        # time of a call on longer rows is scaled down to the usual length.
        width = sum(int(lengths.max()) for lengths in answer.inputs.lengths.values())
        if width >= self._usual_length:
            scale = self._usual_length / width if self._usual_length else 1
            self._size.observe(count, seconds * scale)
        if self._scoring.batch_size or self._caller.calls.fixed_size:
            return
        limits = [(_MOST_OUTPUT_BYTES, sum(column.nbytes for column in answer.columns.values()))]
        takes_images = any(map(plan.takes_images, plan.inputs))
        if plan.pad or plan.decode or takes_images:
            fed = sum(parts[0].nbytes for parts in answer.inputs.tensors.values())
            limits.append((_DECODED_GROWTH * self._scoring.max_batch_bytes, fed))
            # Very large pixel tensors cause page faults during decoding. The timings of the calls
            # do not show that cost, so images get a tighter limit.
            if takes_images:
                usual = max(self._scoring.max_batch_bytes, fed * FIRST_ROWS // count)
                limits.append((usual, fed))
        for most, nbytes in limits:
            self._size.hold_below(max(1, most * count // max(nbytes, 1)))


def _input_column(parts: Components) -> pa.Array:
    return parts.column() if isinstance(parts, PackedStrings) else tensor_column(parts[0])
