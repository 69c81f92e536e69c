"""Running batches through a job's models, in the background and in order."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from beam_tfio._blocks import Block, Indices
from beam_tfio._errors import DataError, ModelError
from beam_tfio._threads import OrderedQueue
from beam_tfio.columns._bad_rows import Regroup, failure_of, place_of
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._batcher import Batcher, Part
from beam_tfio.model._invoking import PreparedCall
from beam_tfio.model._model_step import ModelStep, Tally, columns_by_groups
from beam_tfio.model._prediction_log import to_prediction_logs
from beam_tfio.model._scoring import Scoring
from beam_tfio.model.engines._onednn import choose_onednn
from beam_tfio.model.feeding._batches import Batch
from beam_tfio.model.feeding._instances import Instances, MixedElements
from beam_tfio.records._block import Failure

GIVE_UP_AFTER = 1000
# With only one batch queued, the model idles whenever the caller is slow to add the next.
# Queuing more than two gains nothing.
_BATCHES_AHEAD = 2


class Results(NamedTuple):
    rows: list[Part]
    failures: list[tuple[Any, Failure]]
    """Each failure, with its part's stamp."""
    tallies: list[Tally]
    """One for each model."""


class _Inputs(NamedTuple):
    instances: Instances
    prepared: dict[ModelStep, PreparedCall | None]


class Predictor:
    """Takes blocks and gives blocks, in order. Each thread has its own; they share the model.

    A batch runs in the background while the next ones are decoded, and the caller reads and writes.
    """

    def __init__(
        self,
        scoring: Scoring,
        *,
        tolerant: bool = False,
        give_up_after: int = GIVE_UP_AFTER,
        on_load: Callable[[float], None] | None = None,
    ) -> None:
        self.scoring = scoring
        self._tolerant = tolerant
        self._give_up_after = give_up_after
        choose_onednn(scoring.plans)
        self._steps = [ModelStep(scoring, plan, on_load) for plan in scoring.plans]
        self._batcher = Batcher(scoring.max_batch_bytes)
        # One thread, so that a model with state sees the rows in order.
        self._running: OrderedQueue[Results] = OrderedQueue(1, "model")
        self._feeding = ThreadPoolExecutor(2, "beam-tfio-feed")

    def add(self, block: Block, stamp: object = None) -> Iterator[Results]:
        """Starts the batches that are now full, and yields the results of all but the last few."""
        self._batcher.add(block, stamp)
        while self._batcher.is_full(self._rows_wanted):
            yield from self._start_next()

    def flush(self) -> Iterator[Results]:
        while self._batcher:
            yield from self._start_next()
        yield from self._running.results()

    def stop(self) -> None:
        """Gives up the rows that wait, after a failure."""
        self._running.stop(wait=False)

    @property
    def _rows_wanted(self) -> int:
        return max(step.rows_wanted for step in self._steps)

    def _start_next(self) -> Iterator[Results]:
        batch = Batch(self._batcher.take(self._rows_wanted))
        inputs = self._feeding.submit(self._inputs_of, batch)
        self._running.submit(self._predict_when_fed, batch, inputs)
        yield from self._running.results(leaving=_BATCHES_AHEAD)

    def _inputs_of(self, batch: Batch) -> _Inputs:
        instances = batch.instances()
        if isinstance(instances, MixedElements):
            with contextlib.suppress(Regroup):
                instances = instances.sorted_out()
        return _Inputs(instances, {step: step.prepare(instances) for step in self._steps})

    def _predict_when_fed(self, batch: Batch, inputs: Future[_Inputs]) -> Results:
        started = time.perf_counter()
        instances, prepared = inputs.result()
        # Preparing overlaps with other batches' work. So a call is charged only for the time spent
        # waiting for its inputs, which is divided equally among the models.
        waited = (time.perf_counter() - started) / len(prepared)
        timed = {step: one and one._replace(seconds=waited) for step, one in prepared.items()}
        return self._predict(batch, _Inputs(instances, timed))

    def _predict(self, batch: Batch, inputs: _Inputs) -> Results:
        """Runs the models in turn, and then adds the kept fields.

        A row that fails in one step is dropped from the later steps and from the earlier results.
        """
        scoring = self.scoring
        instances = inputs.instances
        positions = np.arange(len(batch))
        parts = list[RowBatch]()
        failures: list[tuple[Any, Failure]] = []
        steps: list[ModelStep | None] = list(self._steps)
        if scoring.keep:
            steps.append(None)  # It stands for the copying of the kept fields.
        for step in steps:
            fail = functools.partial(self._fail, batch, positions, step, failures)
            attempt = (
                functools.partial(step.attempt, prepared=inputs.prepared[step])
                if step
                else scoring.keep.columns
            )
            good, rows = columns_by_groups(attempt, instances, fail)
            if step and len(good) and (reasons := step.rows_with_nan(rows)):
                step.successes -= len(reasons)
                for index, reason in reasons.items():
                    fail(int(good[index]), reason)
                sound = np.delete(np.arange(len(good)), list(reasons))
                good = good[sound]
                rows = rows.take(sound)
            if len(good) < len(positions):
                positions = positions[good]
                parts = [part.take(good) for part in parts]
                if not len(good):
                    return Results([], failures, self._take_tallies())
                instances = instances.take(good)
            if step:
                parts.append(rows)
            else:
                parts.insert(0, rows)  # The kept fields come first in each row.
        if scoring.keep.is_everything:
            scoring.keep.refuse_clashes(parts[0].columns, scoring.output_columns)
        columns = {name: column for part in parts for name, column in part.columns.items()}
        sources = batch.sources()
        sources = sources.take(positions) if sources and len(positions) < len(batch) else sources
        rows = RowBatch.of(columns, len(positions), sources)
        output = to_prediction_logs(scoring.plans[0], rows) if scoring.prediction_logs else rows
        return Results(list(batch.hand_back(output, positions)), failures, self._take_tallies())

    def _take_tallies(self) -> list[Tally]:
        return [step.take_tally() for step in self._steps]

    def _fail(
        self,
        batch: Batch,
        positions: Indices,
        step: ModelStep | None,
        failures: list[tuple[Any, Failure]],
        index: int,
        reason: str,
    ) -> None:
        one, stamp = batch.element(int(positions[index]))
        place = place_of(one)
        reason = f"model {step.plan.name}: {reason}" if step and step.plan.name else reason
        if not self._tolerant:
            raise DataError(
                f"Cannot predict {place or 'an instance'}: {reason}. To set bad rows aside, use "
                "with_exception_handling (--max-errors)."
            )
        failures.append((stamp, failure_of(one, reason)))
        if step is None:
            return
        step.failures += 1
        if not step.successes and step.failures >= self._give_up_after:
            raise ModelError(
                f"The model has rejected all of its first {step.failures:,} rows, so the data does "
                f"not fit it. The last{f', {place}' if place else ''}: {reason}."
            )
