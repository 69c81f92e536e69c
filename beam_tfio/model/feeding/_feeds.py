"""One input's column: where it comes from, with its gaps filled, and as the input's tensors."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from beam_tfio._errors import BadRowsError, DataError
from beam_tfio.columns._arrays import is_bytes, tensor_array
from beam_tfio.columns._bad_rows import MOST_SEARCHED, Regroup, bad_cells
from beam_tfio.columns._schema import leaf_type
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.examples._decode import without_single_lists
from beam_tfio.model._options import IMAGE
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, RAGGED, Shape, TensorSpec
from beam_tfio.model.feeding._calls import CallShape
from beam_tfio.model.feeding._filling import Mask
from beam_tfio.model.feeding._stored_tensors import decode_tensors
from beam_tfio.model.feeding._tensors import (
    Cells,
    absent_in,
    dense,
    padded,
    ragged,
    sparse,
)
from beam_tfio.model.loading._packed_strings import PackedStrings
from beam_tfio.model.pictures._decoding import decode_images

Components = Sequence[np.ndarray]
"""The arrays that make up one tensor: one if it is dense, and several if it is ragged or sparse."""


class Feed(NamedTuple):
    column: "Cells | PackedStrings"
    source: str
    """Where it comes from, in words."""
    is_records: bool = False
    gaps: Mapping[str, Mask] = MappingProxyType({})
    """For each field that has a `fill`, the rows that needed it."""


def gaps_of(feeds: Iterable[Feed]) -> dict[str, Mask]:
    return {field: had_gap for feed in feeds for field, had_gap in feed.gaps.items()}


def as_vector(parts: list[Feed], spec: TensorSpec) -> Cells:
    """The parts' values side by side, each cast by itself, so that an error names its field."""
    flat = dataclasses.replace(spec, layout=DENSE)
    blocks = [_naming(part, flat, lambda cells: [dense(cells, flat, None)])[0] for part in parts]
    matrix = np.concatenate([block.reshape(len(block), -1) for block in blocks], axis=1)
    return tensor_array(matrix) if matrix.dtype.kind in "biufO" else list(matrix)


def encoding_of(plan: Plan, spec: TensorSpec, feed: Feed) -> str | None:
    if spec.name in plan.decode or not plan.takes_images(spec):
        return plan.decode.get(spec.name)
    column: Cells = feed.column
    if isinstance(column, list):
        are_bytes = [isinstance(cell, bytes) for cell in column]
        if any(are_bytes) and not all(are_bytes):
            raise Regroup(are_bytes)
        return IMAGE if are_bytes[0] else None
    return IMAGE if is_bytes(leaf_type(column.type)[1]) else None


def encoded_cells(feed: Feed) -> list[bytes]:
    column = feed.column
    cells = column if isinstance(column, list) else to_python(without_single_lists(column))
    cells = [cell.encode() if isinstance(cell, str) else cell for cell in cells]
    if reasons := {
        row: f"holds {'a null' if cell is None else f'a {type(cell).__name__}'} where bytes are needed"
        for row, cell in enumerate(cells)
        if not isinstance(cell, bytes)
    }:
        raise BadRowsError.of(reasons)
    return cells


def tensors_for(
    plan: Plan, spec: TensorSpec, feed: Feed, calls: CallShape, extra_padding: int = 0
) -> Components:
    """The input's components, with the row as the first axis even for an unbatched input."""
    if isinstance(feed.column, PackedStrings):
        return feed.column
    is_batched = spec.name not in calls.unbatched
    row_shape: Shape = spec.shape[1:] if is_batched and spec.shape else spec.shape
    if encoding := encoding_of(plan, spec, feed):
        feed = feed._replace(column=_decoded(plan, spec, feed, encoding), is_records=False)

    def convert(cells: Cells) -> Components:
        if spec.layout != DENSE:
            return ragged(cells, spec) if spec.layout == RAGGED else sparse(cells, spec)
        if feed.is_records:
            records = np.fromiter(cells, object, len(cells))
            return [records.reshape(-1, *[1] * len(row_shape or ()))]
        if spec.name in plan.pad:
            return [padded(cells, spec, plan.pad[spec.name], extra_padding)]
        values = dense(cells, spec, row_shape)
        return [values[:, None] if spec.name in calls.listed and values.ndim == 1 else values]

    hint = (
        "; if one row is the whole input, pass batched=False (--no-batched)" if is_batched else ""
    )
    return _naming(feed, spec, convert, hint)


def _decoded(plan: Plan, spec: TensorSpec, feed: Feed, encoding: str) -> Cells:
    try:
        cells = encoded_cells(feed)
        if encoding != IMAGE:
            return decode_tensors(cells, encoding, spec)
        layout = plan.images.layout_for(spec, plan.batched)
        return decode_images(cells, layout, plan.load_options.threads)
    except BadRowsError as error:
        source = "the record" if feed.is_records else feed.source
        reasons = {
            row: f"{source} {why}, for the input {spec}" for row, why in error.reasons.items()
        }
        raise BadRowsError.of(reasons) from None


def _naming(
    feed: Feed, spec: TensorSpec, convert: Callable[[Cells], Components], shape_hint: str = ""
) -> Components:
    """Runs `convert` on a feed's column, and adds the field and the input to any error.

    If several rows fail together, it raises Regroup to separate the bad rows, so that the good rows
    still share one call of the model.
    """
    column = feed.column

    def check(cells: Cells) -> None:
        with contextlib.suppress(Regroup):
            convert(cells)

    try:
        return convert(column)
    except DataError as error:
        if len(column) > 1:
            bad = set(np.flatnonzero(absent_in(column)).tolist()) if spec.layout == DENSE else set()
            bad = bad or {
                row for row, _ in itertools.islice(bad_cells(check, column), MOST_SEARCHED)
            }
            if bad:
                raise Regroup(row if row in bad else None for row in range(len(column))) from None
        hint = shape_hint if "has shape" in str(error) else ""
        hint = "; to give such gaps a value, use fill (--fill)" if "a null" in str(error) else hint
        raise DataError(f"{feed.source} {error}, for the input {spec}{hint}") from None
