"""How rows map to calls of the model, and the model's results back to rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_tfio.columns._arrays import list_array, tensor_array
from beam_tfio.columns._schema import canonical, in_lists
from beam_tfio.columns.conversion._objects import object_array
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, RAGGED, SPARSE, TensorSpec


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
            # Fixed first axes that disagree with each other, or with a free one, are no batch.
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
        return cls(size, names, frozenset(whole), 1 if one_at_a_time else size)


def first_axis(spec: TensorSpec, parts: Sequence[np.ndarray]) -> int | None:
    """The size of an output's first axis, if it has one."""
    if spec.layout == DENSE:
        return len(parts[0]) if np.ndim(parts[0]) else None
    return len(parts[1]) - 1 if spec.layout == RAGGED else int(parts[2][0])


def output_column(spec: TensorSpec, parts: Sequence[np.ndarray], *, whole: bool) -> pa.Array:
    """A row for each step along its first axis; or, if `whole`, one row."""
    if spec.layout == DENSE:
        return tensor_column(_plain(parts[0])[np.newaxis] if whole else parts[0])
    return (_ragged if spec.layout == RAGGED else _sparse)(parts, whole)


def output_fields(plan: Plan) -> list[pa.Field]:
    whole = CallShape.of(plan).whole
    return plan.outputs.fields(
        {s.name: _output_type(s, whole=s.name in whole) for s in plan.outputs.specs}
    )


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

    The dense shape is left out, as it follows the batch.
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
