"""The lengths of a call's rows, as far as they show outside the model."""

from collections.abc import Iterator

import numpy as np

from beam_tfio._blocks import Indices
from beam_tfio.columns._arrays import is_list, list_parts
from beam_tfio.examples._decode import decode_examples
from beam_tfio.examples._payloads import Payloads
from beam_tfio.model._invoking import PreparedCall
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, RAGGED, SPARSE, STRING
from beam_tfio.model.feeding._feeds import Components
from beam_tfio.model.loading._packed_strings import PackedStrings


def list_lengths(plan: Plan, prepared: PreparedCall) -> Indices:
    """A matrix of list lengths, with a line for each row. Rows with equal lines need no padding."""
    lengths = list(_lengths_of_inputs(plan, prepared))
    for spec in plan.inputs:
        if spec.parsing and spec.parsing.is_certain and spec.name in prepared.tensors:
            records = Payloads.of(records_in(prepared.tensors[spec.name]))
            features = decode_examples(records, spec.parsing.features)
            lengths += [list_parts(one)[0] for one in features.values() if is_list(one.type)]
    if not lengths:
        return np.zeros((len(prepared.instances), 0), np.int64)
    return np.column_stack(lengths)


def have_unequal_lengths(plan: Plan, prepared: PreparedCall) -> bool:
    lengths = list_lengths(plan, prepared)
    return bool((lengths != lengths[:1]).any())


def sizes_of_rows(plan: Plan, prepared: PreparedCall) -> list[Indices]:
    """Measures that are quick to take: the lengths of lists, and the bytes of texts and records."""
    sizes = list(_lengths_of_inputs(plan, prepared))
    for spec in plan.inputs:
        parts = prepared.tensors.get(spec.name)
        if isinstance(parts, PackedStrings):
            sizes.append(parts.lengths)
        elif parts is not None and spec.dtype == STRING and spec.layout == DENSE:
            texts = parts[0]
            lengths = np.fromiter(map(len, texts.flat), np.int64, texts.size)
            sizes.append(
                lengths.reshape(texts.shape).max(axis=tuple(range(1, texts.ndim)), initial=0)
            )
    return sizes


def records_in(parts: Components) -> list[bytes]:
    records: list[bytes] = (
        parts.column().to_pylist() if isinstance(parts, PackedStrings) else list(parts[0].flat)
    )
    return records


def _lengths_of_inputs(plan: Plan, prepared: PreparedCall) -> Iterator[Indices]:
    yield from prepared.lengths.values()
    count = len(prepared.instances)
    for spec in plan.inputs:
        parts = prepared.tensors.get(spec.name)
        if parts is not None and spec.layout == RAGGED:
            owners = np.arange(count)
            for splits in parts[1:]:
                yield _greatest(count, owners, np.diff(splits))
                owners = np.repeat(owners, np.diff(splits))
        elif parts is not None and spec.layout == SPARSE:
            owners, *places = parts[0].T
            for place in places:
                yield _greatest(count, owners, place + 1)


def _greatest(count: int, owners: Indices, values: Indices) -> Indices:
    """The greatest value of each row, where `owners` has the row of each value."""
    greatest = np.zeros(count, np.int64)
    np.maximum.at(greatest, owners, values)
    return greatest
