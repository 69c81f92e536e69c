"""Learning from copies of one row which calls a model takes, and which axis of a result is the batch."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beam_tfio._errors import DataError, ModelError
from beam_tfio.columns._bad_rows import Regroup
from beam_tfio.model._invoking import Invoker, PreparedCall, repeated_to
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, TensorSpec
from beam_tfio.model.feeding._calls import CallShape, first_axis
from beam_tfio.model.feeding._instances import Instances
from beam_tfio.model.loading._tensorflow import RejectedError, Tensors
from beam_tfio.model.tracing._flow import Size


class _Call(NamedTuple):
    inputs: PreparedCall
    results: Tensors


def learn_call_shape(invoker: Invoker, calls: CallShape, row: Instances) -> CallShape | None:
    """Probes the model with copies of `row`, and returns `calls` updated with what that shows.

    Returns None if the model rejects the row in every form that is tried.
    """
    if calls.rows_per_call and not invoker.plan.has_open_shapes:
        return calls
    try:
        for candidate in _candidates(invoker, calls, row):
            tried = {
                size: _try(invoker, candidate, row, size) for size in _sizes(invoker, candidate)
            }
            if any(tried.values()):
                return _learnt(invoker, candidate, row, tried)
    except (Regroup, DataError):
        return None
    except MemoryError:
        return calls
    return None


def lone_values_in(plan: Plan, prepared: PreparedCall) -> set[str]:
    """The inputs of unknown rank that get one value for each row, with no list around it."""
    return {
        name
        for name in plan.inputs_of_unknown_rank
        if name in prepared.tensors and prepared.tensors[name][0].ndim == 1
    }


def _candidates(invoker: Invoker, calls: CallShape, row: Instances) -> Iterator[CallShape]:
    """Yields `calls`, and then variants that feed inputs of unknown rank as scalars."""
    yield calls
    scalars = sorted(lone_values_in(invoker.plan, invoker.prepare(row, calls)))
    choices = [[name] for name in scalars]
    if len(scalars) > 1:
        choices.append(scalars)
    for names in choices:
        yield dataclasses.replace(CallShape.of(invoker.plan, names), listed=calls.listed)


def _sizes(invoker: Invoker, calls: CallShape) -> list[int]:
    """The batch sizes with which to probe the model."""
    required = {spec.name for spec in invoker.plan.inputs if not spec.optional}
    if calls.fixed_size or calls.unbatched & required:
        return [calls.fixed_size or 1]
    # An axis that is not the batch may have size 2 by chance, so a batch of 3 is tried as well.
    return [1, 2, 3]


def _try(
    invoker: Invoker, calls: CallShape, row: Instances, size: int, extra_padding: int = 0
) -> _Call | None:
    try:
        prepared = invoker.prepare(repeated_to(size, row), calls, extra_padding=extra_padding)
        return _Call(prepared, invoker.run(prepared))
    except (RejectedError, ModelError):
        return None


def _learnt(
    invoker: Invoker, calls: CallShape, row: Instances, tried: dict[int, _Call | None]
) -> CallShape:
    taken = {size: call for size, call in tried.items() if call}
    least = min(taken)
    most = max(taken)
    calls = dataclasses.replace(calls, least_rows=least)
    if refused := [size for size in tried if size > least and size not in taken]:
        calls = calls.alone(f"it takes a batch of {least}, and not one of {max(refused)}")
    for spec in invoker.plan.outputs.specs:
        if spec.name not in calls.whole:
            axes = {size: first_axis(spec, call.results[spec.name]) for size, call in taken.items()}
            calls = _with_form_of(spec, axes, invoker.plan, calls)
    if invoker.plan.pad and (longer := _try(invoker, calls, row, most, extra_padding=1)):
        padded_like = _padded_outputs(invoker.plan, taken[most], longer)
        calls = dataclasses.replace(calls, padded_like=padded_like)
    return calls


def _with_form_of(
    output: TensorSpec, axes: dict[int, int | None], plan: Plan, calls: CallShape
) -> CallShape:
    """Updates `calls` with whether this output's first axis is the batch.

    `axes` maps each batch size that was tried to the size of the output's first axis.
    """
    odd_sizes = {size for size, axis in axes.items() if axis != size}
    if not odd_sizes:
        return calls
    if odd_sizes == {1} and len(axes) > 1:
        return dataclasses.replace(calls, squeezed=calls.squeezed | {output.name})
    calls = calls.alone(f"the first axis of its output {output} is not the batch")
    is_doubtful = plan.flows[output.name].first_axis is Size.DOUBTFUL
    if min(axes) in odd_sizes or is_doubtful:
        return dataclasses.replace(calls, whole=calls.whole | {output.name})
    # The axis matched only for the smallest batch, so it serves as a batch axis for one row.
    return calls


def _padded_outputs(plan: Plan, call: _Call, longer: _Call) -> dict[str, str]:
    """Each output whose second axis grows with a padded input's, and that input."""
    padded_like: dict[str, str] = {}
    for name in call.inputs.lengths:
        widths = [one.inputs.tensors[name][0].shape[1:2] for one in (call, longer)]
        for spec in plan.outputs.specs:
            found = [np.shape(one.results[spec.name][0])[1:2] for one in (call, longer)]
            if spec.layout == DENSE and widths[0] != widths[1] and found == widths:
                padded_like.setdefault(spec.name, name)
    return padded_like
