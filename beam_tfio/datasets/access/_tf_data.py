"""A dataset's batches as a tf.data.Dataset, whose structure is the same in every batch."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import bounds_of
from beam_tfio._errors import DataError, OptionError
from beam_tfio._threads import prefetched
from beam_tfio.columns._arrays import is_list, is_number, list_array, list_parts, nulls_of
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._conform import conform_column
from beam_tfio.columns._elements import in_batches
from beam_tfio.columns._schema import leaf_type, no_such_column, select, spread_fields
from beam_tfio.datasets.access._loader import Epoch
from beam_tfio.datasets.access._order import Order
from beam_tfio.examples._nesting import spread
from beam_tfio.model.loading._tensorflow import tensorflow

if TYPE_CHECKING:
    import tensorflow as tf


class _Layout(NamedTuple):
    has_gaps: bool
    """True for a scalar column with nulls. Each row then becomes a list of one value or none."""
    ragged_axes: int
    inner_shape: tuple[int, ...]


def tf_dataset(
    first: Epoch, label: str | None, fill: dict[str, Any], *, reshuffles: bool
) -> "tf.data.Dataset":
    tf = tensorflow()
    schema = select(first.source.schema, first.columns)
    repetitions = itertools.count() if reshuffles else itertools.repeat(0)
    empty = _columns_of(RowBatch.empty(schema), {})
    if unknown := {*fill, *filter(None, [label])} - empty.keys():
        raise OptionError(str(no_such_column(sorted(unknown), empty)))
    layouts = _survey(first.source.rows(first.columns, Order(), 0), fill, empty)

    def parts_of(rows: RowBatch) -> dict[str, Any]:
        arrays = _columns_of(rows, fill)
        return {name: _parts(name, array, layouts[name]) for name, array in arrays.items()}

    # Threads started from a TensorFlow thread inherit its flush-to-zero mode, which would turn
    # subnormal floats into 0. So this thread, which is started here, starts each pass.
    starter = ThreadPoolExecutor(1, "beam-tfio-epoch")
    starter.submit(lambda: None).result()  # An executor starts its thread on the first task.

    def epoch() -> Iterator[dict[str, Any]]:
        order = dataclasses.replace(first.order, repetition=next(repetitions))
        blocks = dataclasses.replace(first, order=order).blocks_from(0)
        batches = prefetched(
            parts_of(one)
            for some in blocks
            for one in (in_batches(some, first.batch_size) if len(some) else [some])
        )
        head = starter.submit(lambda: list(itertools.islice(batches, 1))).result()
        return itertools.chain(head, batches)

    def assembled(parts: dict[str, Any]) -> Any:
        tensors = {
            name: tf.RaggedTensor.from_nested_row_splits(p[0], p[1:], validate=False)
            for name, p in parts.items()
        }
        if label is None:
            return tensors
        return {name: one for name, one in tensors.items() if name != label}, tensors[label]

    def spec_of(part: np.ndarray) -> Any:
        dtype = tf.string if part.dtype == object else part.dtype
        return tf.TensorSpec([None, *part.shape[1:]], dtype)

    no_rows = parts_of(RowBatch.empty(schema))
    signature = {name: tuple(map(spec_of, parts)) for name, parts in no_rows.items()}
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=signature)
    return (
        dataset.map(tf.autograph.experimental.do_not_convert(assembled))
        .apply(tf.data.experimental.assert_cardinality(first.batch_count))
        .prefetch(2)
    )


def _columns_of(rows: RowBatch, fill: dict[str, Any]) -> dict[str, pa.Array]:
    arrays = (array for column in rows.columns.values() for array in spread(column))
    return {
        field.name: _filled(field.name, array, fill[field.name]) if field.name in fill else array
        for field, array in zip(spread_fields(rows.schema), arrays, strict=True)
    }


def _filled(name: str, array: pa.Array, value: object) -> pa.Array:
    if is_list(array.type) and not isinstance(value, list):
        lengths, items = list_parts(array)
        return list_array(lengths, _filled(name, items, value), nulls_of(array))
    if array.type == pa.null():
        return pa.repeat(value, len(array))
    return array.fill_null(conform_column(pa.array([value]), pa.field(name, array.type))[0])


def _survey(
    blocks: Iterable[RowBatch], fill: dict[str, Any], empty: dict[str, pa.Array]
) -> dict[str, _Layout]:
    """Each column's layout.

    An axis is dense if it, and every axis inside it, has one size in all rows.
    """
    sizes: dict[str, list[set[int]]] = {
        n: [set() for _ in range(leaf_type(c.type)[0])] for n, c in empty.items()
    }
    with_gaps = set()
    for rows in blocks:
        for name, array in _columns_of(rows, fill).items():
            if array.null_count and not sizes[name]:
                with_gaps.add(name)
            for seen in sizes[name]:
                lengths, array = list_parts(array)
                seen.update([int(lengths.min()), int(lengths.max())] if len(lengths) else ())
    layouts = {}
    for name, axes in sizes.items():
        uneven = [axis for axis, seen in enumerate(axes, 1) if len(seen) != 1 or 0 in seen]
        ragged = max(uneven, default=0)
        layouts[name] = _Layout(name in with_gaps, ragged, tuple(map(min, axes[ragged:])))
    return layouts


def _parts(name: str, array: pa.Array, layout: _Layout) -> tuple[Any, ...]:
    """The flat values, and then the row splits of each ragged axis."""
    splits = []
    if layout.has_gaps:
        splits = [bounds_of(array.is_valid().to_numpy(False))]
        array = array.drop_null()
    for axis in range(layout.ragged_axes + len(layout.inner_shape)):
        lengths, array = list_parts(array)
        if axis < layout.ragged_axes:
            splits.append(bounds_of(lengths))
    if array.null_count:
        raise DataError(
            f"Column {name!r} has a null inside a list, which a tensor cannot hold. Give it a value in fill."
        )
    if pa.types.is_temporal(array.type):
        counts = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
        array = counts.cast(pa.int64())
    elif pa.types.is_nested(array.type):
        raise OptionError(
            f"Column {name!r} is a map, which a tensor cannot hold. Leave it out with columns."
        )
    elif not is_number(array.type):
        text = array.cast(pa.string()) if pa.types.is_decimal(array.type) else array
        array = text.cast(pa.large_binary())
    return np.asarray(array.to_numpy(False)).reshape(-1, *layout.inner_shape), *splits
