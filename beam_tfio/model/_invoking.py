"""One call of a model: from rows to its inputs, and from its results to a column for each output."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices
from beam_tfio.columns._arrays import list_array
from beam_tfio.columns._bad_rows import Regroup
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, TensorSpec
from beam_tfio.model.engines._ways import SAVED, Call, CallResults
from beam_tfio.model.feeding._binding import bind
from beam_tfio.model.feeding._calls import CallShape, first_axis, output_column, tensor_column
from beam_tfio.model.feeding._feeds import Components, Feed, tensors_for
from beam_tfio.model.feeding._instances import Instances
from beam_tfio.model.feeding._tensors import lengths_of
from beam_tfio.model.loading._tensorflow import Tensors, running


class PreparedCall(NamedTuple):
    """The inputs of one call."""

    instances: Instances
    calls: CallShape
    feeds: Mapping[str, Feed]
    tensors: Mapping[str, Components]
    lengths: Mapping[str, Indices]
    """The lengths of each padded input's rows."""
    seconds: float
    running: Callable[[], CallResults] | None = None
    """Waits for the results, if the call has been started already."""


class Answer(NamedTuple):
    columns: dict[str, pa.Array]
    inputs: PreparedCall
    seconds: float
    rows_by_engine: Mapping[str, int]

    @property
    def is_as_saved(self) -> bool:
        """Whether the saved graph gave all of it."""
        return self.rows_by_engine.keys() == {SAVED}


class NotByRow(Exception):
    """An output's first axis was taken for the batch, and has another size."""

    def __init__(self, output: TensorSpec) -> None:
        self.output = output


class Invoker:
    """Calls the model as it is told to. It does not judge whether rows may share a call."""

    def __init__(self, plan: Plan, run: Callable[[Call], CallResults]) -> None:
        self.plan = plan
        self._run = run

    def answer(
        self, instances: Instances, calls: CallShape, prepared: PreparedCall | None = None
    ) -> Answer:
        """The outputs for these rows. `prepared` is used if it is still what they need."""
        count = len(instances)
        size = max(calls.fixed_size or count, calls.least_rows)
        try:
            if prepared is None or prepared.instances is not instances or prepared.calls != calls:
                prepared = self.prepare(repeated_to(size, instances), calls)
            results = self._results(prepared)
        except Regroup as regroup:
            # A short batch was filled with copies of its last row, and the groups include those.
            # A single row is prepared again without them, so that a bad row raises its own error.
            # For several rows, the copies are dropped from the groups.
            if count == 1:
                self.prepare(instances, calls)
                raise
            groups = (group[group < count] for group in regroup.groups)
            raise Regroup.into(list(filter(len, groups))) from None
        seconds = prepared.seconds + results.seconds
        columns = self.columns(prepared, results.tensors)
        columns = {name: one[:count] for name, one in columns.items()}
        by_engine = {name: min(rows, count) for name, rows in results.rows_by_engine.items()}
        return Answer(columns, prepared._replace(running=None), seconds, by_engine)

    def prepare(
        self,
        instances: Instances,
        calls: CallShape,
        *,
        extra_padding: int = 0,
    ) -> PreparedCall:
        plan = self.plan
        feeds = bind(plan, instances)
        started = time.perf_counter()
        tensors = {
            spec.name: tensors_for(plan, spec, feeds[spec.name], calls, extra_padding)
            for spec in plan.inputs
            if spec.name in feeds
        }
        padded = [name for name in plan.pad if name in feeds and name not in plan.decode]
        lengths = {name: lengths_of(feeds[name].column) for name in padded}
        return PreparedCall(
            instances, calls, feeds, tensors, lengths, time.perf_counter() - started
        )

    def run(self, prepared: PreparedCall) -> Tensors:
        return self._results(prepared).tensors

    def _results(self, prepared: PreparedCall) -> CallResults:
        call = self.call_of(prepared)
        with running():
            return prepared.running() if prepared.running else self._run(call)

    def call_of(self, prepared: PreparedCall) -> Call:
        plan = self.plan
        calls = prepared.calls
        inputs = dict(prepared.tensors)
        inputs |= {name: [value] for name, value in plan.whole_constants.items()}
        for name in calls.unbatched & prepared.tensors.keys():
            values = prepared.tensors[name][0]
            if calls.rows_per_call != 1 and (values != values[:1]).any():
                # This optional scalar differs between rows, and a call takes only one value for it.
                raise Regroup(map(repr, values.tolist()))
            inputs[name] = [values[0, ...]]
        by_row = prepared.tensors.keys() - calls.unbatched if self._may_split(prepared) else ()
        return Call(inputs, len(prepared.instances), frozenset(by_row))

    def _may_split(self, prepared: PreparedCall) -> bool:
        """Whether the batch may be cut into slices of any size, each run as a separate call."""
        calls = prepared.calls
        plan = self.plan
        is_free = not calls.rows_per_call and calls.least_rows == 1 and not calls.squeezed
        fed = [spec for spec in plan.inputs if spec.name in prepared.tensors]
        # A second call would change what a model with state gives.
        is_free = is_free and not plan.signature.changes_state
        return is_free and all(spec.layout == DENSE for spec in (*fed, *plan.outputs.specs))

    def columns(self, prepared: PreparedCall, results: Tensors) -> dict[str, pa.Array]:
        calls = prepared.calls
        size = len(prepared.instances)
        columns = {}
        for spec in self.plan.outputs.specs:
            parts = results[spec.name]
            if spec.name in calls.whole or (size == 1 and spec.name in calls.squeezed):
                columns[spec.name] = output_column(spec, parts, whole=True)
            elif first_axis(spec, parts) != size:
                raise NotByRow(spec)
            elif spec.name in calls.padded_like:
                lengths = prepared.lengths[calls.padded_like[spec.name]]
                steps = parts[0][np.arange(parts[0].shape[1]) < lengths[:, None]]
                columns[spec.name] = list_array(lengths, tensor_column(steps))
            else:
                columns[spec.name] = output_column(spec, parts, whole=False)
        return columns


def repeated_to(size: int, instances: Instances) -> Instances:
    """The rows, followed by as many copies of the last row as it takes to reach `size`."""
    count = len(instances)
    return instances.take(np.minimum(np.arange(size), count - 1)) if size > count else instances


def row_at(position: int, instances: Instances) -> Instances:
    return instances.take(np.array([position], np.int64))
