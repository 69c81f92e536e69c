"""How rows map to calls of the model, and the model's results back to rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from beam_tfio._errors import ModelError
from beam_tfio.columns._arrays import list_array, tensor_array
from beam_tfio.columns._schema import canonical, in_lists
from beam_tfio.columns.conversion._objects import object_array
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, RAGGED, SPARSE, TensorSpec
from beam_tfio.model.tracing._flow import Size


@dataclass(frozen=True)
class CallShape:
    fixed_size: int | None
    """The batch size that the inputs demand. Short batches are filled with copies of a row."""
    unbatched: frozenset[str]
    """Inputs with no batch axis: one row is the whole tensor."""
    whole: frozenset[str]
    """Outputs with no batch axis: the whole tensor goes to one row."""
    rows_per_call: int | None
    least_rows: int = 1
    """A smaller batch is filled with copies of a row."""
    is_by_length: bool = False
    """Whether only rows whose lists have the same lengths may share a call."""
    reason: str = ""
    """Why rows do not share calls freely, although the inputs would take them."""
    listed: frozenset[str] = frozenset()
    """Inputs of unknown rank that want a row's one value in a list."""
    squeezed: frozenset[str] = frozenset()
    """Outputs that lose their batch axis when the batch is one row."""
    padded_like: Mapping[str, str] = field(default_factory=dict)
    """Maps each output whose second axis follows a padded input's length to that input."""

    @classmethod
    def of(cls, plan: Plan, scalars: Collection[str] = ()) -> "CallShape":
        """The shape of a plan's calls. `scalars` names inputs of unknown rank that take no batch."""
        inputs = [spec for spec in plan.inputs if not spec.optional] or plan.inputs
        sizes = {spec.shape[0] for spec in inputs if spec.shape}
        fixed = sizes - {None}
        only_scalars_out = all(spec.shape == () for spec in plan.outputs.specs)
        if not plan.batched or (only_scalars_out and all(spec.shape is None for spec in inputs)):
            unbatched = list(plan.inputs)
        else:
            # A batch axis has the same size in all inputs. If the first axes differ, then those of
            # fixed size are not batch axes, unless all of them are 1.
            disagree = len(sizes) > 1 and fixed != {1}
            unbatched = [
                spec
                for spec in plan.inputs
                if spec.shape == ()
                or spec.name in scalars
                or (disagree and spec.shape and spec.shape[0] is not None)
            ]
        unbatched = [spec for spec in unbatched if spec.layout == DENSE]
        batched = [spec for spec in inputs if spec not in unbatched]
        size = next((spec.shape[0] for spec in batched if spec.shape and spec.shape[0]), None)
        leading = {spec.name: spec.shape[0] for spec in plan.outputs.specs if spec.shape}
        whole = {
            spec.name
            for spec in plan.outputs.specs
            if not batched or spec.shape == () or leading.get(spec.name) not in (None, size or 1)
        }
        one_at_a_time = (
            whole
            or any(spec in unbatched for spec in inputs)
            or (size is None and 1 in leading.values())
        )
        names = frozenset(spec.name for spec in unbatched)
        calls = cls(size, names, frozenset(whole), 1 if one_at_a_time else size)
        return calls._as_the_graph_demands(plan)

    @property
    def grouping(self) -> str:
        """How rows share calls, in words."""
        if self.rows_per_call == 1:
            return "one at a time"
        return "in batches of equal length" if self.is_by_length else "in batches"

    def alone(self, reason: str) -> "CallShape":
        return self if self.rows_per_call == 1 else replace(self, rows_per_call=1, reason=reason)

    def _as_the_graph_demands(self, plan: Plan) -> "CallShape":
        calls = self
        for spec in plan.outputs.specs:
            flow = plan.flows[spec.name]
            has_open_length = not spec.shape or spec.shape[0] is None
            if flow.is_flat_list and has_open_length and spec.name not in calls.whole:
                if (calls.fixed_size or 1) > 1:
                    raise ModelError(
                        f"The model takes {calls.fixed_size} rows at once, and its output {spec} does "
                        "not say which row each value is for. Leave it out with outputs (--outputs). If "
                        "one row is the whole input, pass batched=False (--no-batched)."
                    )
                calls = calls.alone(f"the length of its output {spec.name!r} depends on the values")
                calls = replace(calls, whole=calls.whole | {spec.name})
            elif plan.reads_state:
                # A model with a fixed batch size may keep a separate state for each position in the
                # batch, so it keeps that size.
                if not calls.fixed_size:
                    calls = calls.alone("its answers depend on variables that it changes")
            elif flow.mixed_by:
                calls = calls.alone(f"its op {flow.mixed_by} combines rows for {spec.name!r}")
        return calls


def first_axis(spec: TensorSpec, parts: Sequence[np.ndarray]) -> int | None:
    """The size of an output's first axis, if it has one."""
    if spec.layout == DENSE:
        return len(parts[0]) if np.ndim(parts[0]) else None
    return len(parts[1]) - 1 if spec.layout == RAGGED else int(parts[2][0])


def output_column(spec: TensorSpec, parts: Sequence[np.ndarray], *, whole: bool) -> pa.Array:
    """An output as a column: a row for each index of its first axis, or one row if `whole`."""
    if spec.layout == DENSE:
        return tensor_column(_plain(parts[0])[np.newaxis] if whole else parts[0])
    return (_ragged if spec.layout == RAGGED else _sparse)(parts, whole)


def output_fields(plan: Plan) -> list[pa.Field]:
    whole = CallShape.of(plan).whole
    types = {}
    for spec in plan.outputs.specs:
        has_open_length = bool(spec.shape) and (spec.shape or ())[0] is None
        is_doubtful = plan.flows[spec.name].first_axis is Size.DOUBTFUL and has_open_length
        if is_doubtful and spec.name not in whole:
            types[spec.name] = pa.null()  # Only a call shows whether its first axis is the batch.
        else:
            types[spec.name] = _output_type(spec, whole=spec.name in whole)
    return plan.outputs.fields(types)


def _output_type(spec: TensorSpec, *, whole: bool) -> pa.DataType:
    """The type of its column, or the null type if only the values will show that."""
    if spec.shape is None or spec.layout == SPARSE or "complex" in (spec.dtype or "complex"):
        return pa.null()
    dtype = np.float32 if spec.dtype == "bfloat16" else spec.numpy_dtype
    depth = len(spec.shape if whole else spec.shape[1:])
    return canonical(in_lists(tensor_column(np.empty(0, dtype)).type, depth))


def tensor_column(tensor: object) -> pa.Array:
    values = _plain(tensor)
    return object_array(values.tolist(), "") if values.dtype.kind == "c" else tensor_array(values)


def _plain(tensor: object) -> np.ndarray:
    values = np.asarray(tensor, object if isinstance(tensor, bytes) else None)
    if values.dtype.names:  # Quantized integers.
        return values.view(values.dtype[0])
    # Arrow has none of the narrow floats that ml_dtypes adds to numpy, such as bfloat16.
    is_native = values.dtype.kind in "biufcO" and values.dtype.type.__module__ == "numpy"
    return values if is_native else values.astype(np.float32)


def _ragged(parts: Sequence[np.ndarray], whole: bool) -> pa.Array:
    column = tensor_column(parts[0])
    for splits in reversed(parts[1:]):
        column = list_array(np.diff(splits), column)
    return list_array(np.array([len(column)]), column) if whole else column


def _sparse(parts: Sequence[np.ndarray], whole: bool) -> pa.Array:
    """A sparse output as each row's `indices` and `values`.

    The dense shape is left out, because it depends on the other rows in the batch.
    """
    indices, values, shape = parts
    owners, places = (
        (np.zeros(len(indices), np.int64), indices) if whole else (indices[:, 0], indices[:, 1:])
    )
    order = np.argsort(owners, kind="stable")
    counts = np.bincount(owners, minlength=1 if whole else shape[0])
    places = places[:, 0] if places.shape[1] == 1 else places
    fields = [list_array(counts, tensor_column(part[order])) for part in (places, values)]
    return pa.StructArray.from_arrays(fields, ["indices", "values"])
