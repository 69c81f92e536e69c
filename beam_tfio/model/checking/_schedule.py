"""Which batches are checked."""

import enum
from collections.abc import Hashable, Iterator

from beam_tfio.model._invoking import Answer, PreparedCall
from beam_tfio.model._plan import Plan
from beam_tfio.model.checking._lengths import sizes_of_rows

# Routine checks take at most this share of the model's time.
_SHARE_OF_TIME = 0.01
# They grow rarer as the job goes on, since each one that passes says less than the last.
_GROWTH_OF_INTERVAL = 0.25
_LONGEST_INTERVAL_SECONDS = 60


class CheckReason(enum.Enum):
    FIRST = enum.auto()
    UNLIKE_THOSE_CHECKED = enum.auto()
    ROUTINE = enum.auto()


class Schedule:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._open_inputs = [spec.name for spec in plan.inputs if spec.has_open_shape]
        self._traits_checked: set[Hashable] = set()
        self._has_checked_a_batch = False
        self._model_seconds = 0.0
        self._next_check = 0.0

    def occasion_for(self, answer: Answer) -> CheckReason | None:
        self._model_seconds += answer.seconds
        # A single row, which gets here only if an engine answered it, cannot show the effect of
        # neighbours. So it does not count as the first batch.
        is_first = not self._has_checked_a_batch and len(answer.inputs.instances) > 1
        self._has_checked_a_batch |= is_first
        new_traits = set(self._traits_of(answer.inputs)) - self._traits_checked
        self._traits_checked |= new_traits
        if new_traits:
            return CheckReason.FIRST if is_first else CheckReason.UNLIKE_THOSE_CHECKED
        return CheckReason.ROUTINE if self._model_seconds >= self._next_check else None

    def note_check(self, seconds: float) -> None:
        interval = min(_GROWTH_OF_INTERVAL * self._model_seconds, _LONGEST_INTERVAL_SECONDS)
        self._next_check = self._model_seconds + max(interval, seconds / _SHARE_OF_TIME)

    def _traits_of(self, batch: PreparedCall) -> Iterator[Hashable]:
        """Yields the traits of a batch. A batch with a trait not seen before gets checked.

        Sizes are bucketed by powers of two, so that there are few distinct traits.
        """
        yield "rows", len(batch.instances).bit_length()
        yield "inputs", tuple(batch.tensors)
        for name in self._open_inputs:
            if name in batch.tensors:
                for axis, size in enumerate(batch.tensors[name][0].shape[1:]):
                    yield "size", name, axis, size.bit_length()
        if self._plan.may_pad:
            for measure, sizes in enumerate(sizes_of_rows(self._plan, batch)):
                shortest = int(sizes.min())
                longest = int(sizes.max())
                yield "unequal", measure, shortest != longest
                yield "shortest", measure, shortest.bit_length()
                yield "longest", measure, longest.bit_length()
