"""Calling one model, so that each row gets its own answer.

A row's own answer is what the model gives when that row is alone in the call. Batches are many times
quicker, but a batch can change an answer in three ways:

- An output's first axis is not the batch. A detector's flat list of boxes looks like one for as
  long as there are as many boxes as rows.
- Rows are padded to the longest, by us or inside the graph, and the model counts the padding.
- An op combines rows, as a batch's mean does.

A signature shows none of these. Four sources of evidence do, from the surest to the least sure:

1. The graph (`tracing/`) shows outputs whose length follows the values, ops that combine rows, and
   outputs that read a variable which the model changes. Such a model runs each row alone.
2. Copies of the first row (`checking/_call_shapes.py`) show which batches the model takes, and
   which outputs grow with the batch.
3. A trial (`checking/_neighbours.py`) puts a real row between made-up rows that are longer, larger
   or smaller. The first real rows may all be alike, and would then prove nothing.
4. Real rows are run again alone (`checking/_checker.py`): from the first batch, from each batch that
   is unlike those checked, and from some batches to the end of the job.

What is found before any batch has been handed on decides how rows share calls: freely, only with
rows of their length, or not at all. A later finding means that rows already handed on may be wrong,
so it fails the job. The one exception is the first batch with unequal lengths. Every batch before
it had rows of one length, so the caller can start to group rows by length and go on.

The checks' own calls go to the saved graph. So where an engine (`engines/`) has answered a batch, they
first compare some of its rows with the saved graph's, and a difference there fails the job too.

An output that differs when the very same call is repeated is random, and has no one answer to check.
"""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable

import numpy as np

from beam_tfio._errors import DataError, ModelError
from beam_tfio.columns._bad_rows import Regroup
from beam_tfio.model._hosting import host_of
from beam_tfio.model._invoking import Answer, Invoker, NotByRow, PreparedCall, row_at
from beam_tfio.model._options import listed
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import TensorSpec
from beam_tfio.model.checking._call_shapes import learn_call_shape, lone_values_in
from beam_tfio.model.checking._checker import Checker, Difference
from beam_tfio.model.checking._engine_checks import PrecisionLoss, output_that_differs
from beam_tfio.model.checking._lengths import list_lengths, sizes_of_rows
from beam_tfio.model.checking._schedule import CheckReason, Schedule
from beam_tfio.model.engines._challengers import BFLOAT16
from beam_tfio.model.engines._ways import SAVED
from beam_tfio.model.feeding._calls import CallShape
from beam_tfio.model.feeding._instances import Instances
from beam_tfio.model.loading._tensorflow import RejectedError

_LOG = logging.getLogger("beam_tfio")


class Caller:
    """Runs batches through one model, checks the answers, and adapts how rows share calls.

    `calls` holds the current way of calling. When a check changes it, `answer` raises Regroup, and
    the rows are tried again.
    """

    def __init__(
        self, plan: Plan, run: str, on_load: Callable[[float], None] | None, *, may_batch: bool
    ) -> None:
        self.plan = plan
        self.check_seconds = 0.0
        self.precision_loss = PrecisionLoss()
        self._may_batch = may_batch
        self._model = host_of(plan, run, on_load)
        self._quickest = Invoker(plan, self._model.run)
        self._invoker = Invoker(plan, self._model.run_as_saved)
        self._checker = Checker(self._invoker)
        self._schedule = Schedule(plan)
        # A model with state must see each row once. An extra call would change its later answers.
        self._may_repeat_rows = not plan.reads_state
        self._knows_call_shape = not self._may_repeat_rows
        self._good_row: Instances | None = None
        """A row that has been answered, once there is one."""
        self._has_batched = False
        self._has_batched_unequal_lengths = False
        self._fed_flat: set[str] = set()
        """The inputs of unknown rank that have accepted one bare value for each row, not a list."""
        self.calls = CallShape.of(plan)
        self._warn()

    def prepare(self, instances: Instances) -> PreparedCall | None:
        """Builds a call's inputs ahead of time, in any thread, and starts the call if it can.

        Returns None if the rows cannot be prepared as one call. Errors are ignored here, because
        `answer` repeats the work and reports them.
        """
        calls = self.calls
        if calls.least_rows <= len(instances) and not calls.rows_per_call:
            with contextlib.suppress(Exception):
                prepared = self._invoker.prepare(instances, calls)
                # Starting early is wasted if `answer` then has to regroup the rows by length.
                may_start = self._good_row is not None and not calls.is_by_length
                if may_start and not self.plan.load_options.share:
                    running = self._model.start(self._invoker.call_of(prepared))
                    return prepared._replace(running=running)
                return prepared
        return None

    def answer(self, instances: Instances, prepared: PreparedCall | None = None) -> Answer:
        """The model's outputs for these rows.

        Raises DataError if some row does not fit, and Regroup if the rows cannot share a call.
        """
        if fault := self._model.fault():
            raise ModelError(fault)
        if not self._knows_call_shape:
            self._learn_call_shape(row_at(0, instances))
        count = len(instances)
        if count > (self.calls.rows_per_call or count):
            raise Regroup(range(count))
        if self.calls.is_by_length and count > 1:
            prepared = self.of_one_length(instances, prepared)
        try:
            answer = self._quickest.answer(instances, self.calls, prepared)
            is_sound = self._passes_checks(instances, answer)
        except RejectedError:
            if count > 1:
                raise
            if not self._wants_lists(instances):
                self._check_device()
                raise
            is_sound = False
        except NotByRow as found:
            self._give_whole(found.output)
            is_sound = False
        if not is_sound:
            # The way of calling has changed, so the same rows are tried again.
            raise Regroup.into([np.arange(count)])
        self._note_answered(instances, answer)
        return answer

    def _note_answered(self, instances: Instances, answer: Answer) -> None:
        self._knows_call_shape = True
        self._good_row = self._good_row or row_at(0, instances)
        self._fed_flat |= lone_values_in(self.plan, answer.inputs)
        if len(instances) > 1:
            self._has_batched = True
            if self.plan.may_pad and not self._has_batched_unequal_lengths:
                # Decoding records is slow, so a record's size in bytes stands in for its lengths.
                sizes = sizes_of_rows(self.plan, answer.inputs)
                self._has_batched_unequal_lengths = any(np.ptp(some) for some in sizes)

    def _learn_call_shape(self, row: Instances) -> None:
        if calls := learn_call_shape(self._invoker, self.calls, row):
            self._knows_call_shape = True
            self._change_to(calls)

    def of_one_length(
        self, instances: Instances, prepared: PreparedCall | None = None
    ) -> PreparedCall:
        """The rows' inputs. Raises Regroup if their lengths differ."""
        if prepared is None or prepared.instances is not instances:
            prepared = self._invoker.prepare(instances, self.calls)
        lengths = list_lengths(self.plan, prepared)
        if (lengths != lengths[:1]).any():
            raise Regroup(map(tuple, lengths.tolist()))
        return prepared

    def _passes_checks(self, instances: Instances, answer: Answer) -> bool:
        """Checks the batch if a check is due.

        Returns False if the check changed the way of calling, so that the answer must be dropped.
        """
        if len(instances) == 1 and answer.is_as_saved:
            return True
        occasion = self._may_repeat_rows and self._schedule.occasion_for(answer)
        if not occasion:
            return True
        started = time.perf_counter()
        if not answer.is_as_saved:
            instances, answer = self._compared_with_saved(instances, answer, occasion)
        has_neighbours = len(instances) > 1
        difference = self._checker.check(instances, answer, occasion) if has_neighbours else None
        seconds = time.perf_counter() - started
        self.check_seconds += seconds
        self._schedule.note_check(seconds)
        if difference:
            self._act_on(difference)
        return difference is None

    def _compared_with_saved(
        self, instances: Instances, answer: Answer, occasion: CheckReason
    ) -> tuple[Instances, Answer]:
        """Compares some rows of an engine's answer with the saved graph's. Fails if they differ.

        With bfloat16 the difference is only measured. Returns the rows that were compared, and the
        saved graph's answer for them.
        """
        plan = self.plan
        rows = self._checker.rows_to_compare(instances, answer, occasion)
        some = instances.take(rows)
        saved = self._invoker.answer(some, self.calls)
        if BFLOAT16 in answer.rows_by_engine:
            self.precision_loss.measure(plan, answer, rows, saved)
        elif output_that_differs(plan, answer, rows, saved):
            # The sampled rows ran in a different batch, which may itself explain the difference.
            # Running the whole batch through the saved graph shows whether the engine is at fault.
            some = instances
            saved = self._invoker.answer(instances, self.calls)
            if output := output_that_differs(plan, answer, np.arange(len(some)), saved):
                self._model.give_up_engine()
                engine = listed(answer.rows_by_engine.keys() - {SAVED})
                raise self._fault(
                    f"A row got another {output!r} from {engine} than from the saved graph",
                    "engine='tensorflow' (--engine tensorflow)",
                )
        return some, saved

    def _act_on(self, difference: Difference) -> None:
        reason = f"{difference.cause} change its output {difference.output!r}"
        self._schedule = Schedule(self.plan)  # The new way of calling has yet to be checked.
        if difference.may_be_from_lengths and not self._has_batched_unequal_lengths:
            self._change_to(dataclasses.replace(self.calls, is_by_length=True, reason=reason))
        elif not self._has_batched:
            self._change_to(self.calls.alone(reason))
        else:
            raise self._fault(
                f"A row got another {difference.output!r} in its batch than it gets alone",
                "batch_size=1 (--batch-size 1)",
            )

    def _give_whole(self, output: TensorSpec) -> None:
        """Switches to one row for each call, and gives that row the whole of this output."""
        reason = f"the first axis of its output {output} is not the batch"
        if self._good_row is not None:
            raise self._fault(
                f"The first axis of the output {output} was taken for the batch, and is not",
                "batched=False (--no-batched), or leave that output out with outputs (--outputs)",
            )
        calls = self.calls.alone(reason)
        self._change_to(dataclasses.replace(calls, whole=calls.whole | {output.name}))

    def _fault(self, finding: str, remedy: str) -> ModelError:
        """Makes the error for a run whose earlier rows may be wrong, and records it on the model.

        A runner retries a failed bundle. The record makes the retry fail too, because a job that
        succeeded would keep the earlier rows.
        """
        message = (
            f"{finding}, so earlier rows from {self.plan.model.location} may be wrong. Run the job "
            f"again with {remedy}."
        )
        self._model.note_fault(message)
        return ModelError(message)

    def _wants_lists(self, row: Instances) -> bool:
        """Whether the model accepts a rejected row once its bare values are wrapped in lists.

        Only inputs of unknown rank are wrapped. If that works, later rows are wrapped too.
        """
        if not self._may_repeat_rows:
            return False
        lone = lone_values_in(self.plan, self._invoker.prepare(row, self.calls)) - self._fed_flat
        choices = [{name} for name in sorted(lone)]
        if len(lone) > 1:
            choices.append(lone)
        for names in choices:
            calls = dataclasses.replace(self.calls, listed=self.calls.listed | names)
            if learnt := learn_call_shape(self._invoker, calls, row):
                self._change_to(calls if self._knows_call_shape else learnt)
                self._knows_call_shape = True
                return True
        return False

    def _change_to(self, calls: CallShape) -> None:
        is_news = calls.reason != self.calls.reason
        self.calls = calls
        if is_news:
            self._warn()

    def _warn(self) -> None:
        if self.calls.reason and self._may_batch:
            _LOG.warning(
                "Rows go through %s %s, which is slower: %s.",
                self.plan.model.location,
                self.calls.grouping,
                self.calls.reason,
            )

    def _check_device(self) -> None:
        """Runs a good row again, since a broken device raises the same errors as a bad row."""
        if self._good_row is None or not self._may_repeat_rows:
            return
        try:
            self._invoker.answer(self._good_row, self.calls)
        except DataError as error:
            raise ModelError(
                f"A row that ran before now fails ({error}), so no row is the cause. Check the "
                "worker's device and memory."
            ) from None
