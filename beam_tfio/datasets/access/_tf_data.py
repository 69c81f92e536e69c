"""A dataset's batches as a tf.data.Dataset, whose structure is the same in every batch."""

import itertools
from collections.abc import Iterator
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
from beam_tfio.datasets.access._batches import in_multiples
from beam_tfio.datasets.access._rows import RowReader
from beam_tfio.examples._nesting import spread
from beam_tfio.model.loading._tensorflow import tensorflow

if TYPE_CHECKING:
    import tensorflow as tf


class _Layout(NamedTuple):
    has_gaps: bool
    """Each of its values is then a list of one or none."""
    ragged_axes: int
    inner_shape: tuple[int, ...]


def tf_dataset(
    reader: RowReader,
    batch_size: int,
    columns: tuple[str, ...] | None,
    label: str | None,
    fill: dict[str, Any],
    seed: int | None,
    shard: tuple[int, int] | None,
) -> "tf.data.Dataset":
    tf = tensorflow()
    schema = select(reader.schema, columns)
    epochs = itertools.count()
    empty = _columns_of(RowBatch.empty(schema), {})
    if unknown := {*fill, *filter(None, [label])} - empty.keys():
        raise OptionError(str(no_such_column(sorted(unknown), empty)))
    layouts, count = _survey(reader, columns, fill, empty)

    def parts_of(rows: RowBatch) -> dict[str, Any]:
        arrays = _columns_of(rows, fill)
        return {name: _parts(name, array, layouts[name]) for name, array in arrays.items()}

    # A thread that one of TensorFlow's starts would take the least floats for zero, as those do.
    starter = ThreadPoolExecutor(1, "beam-tfio-epoch")
    starter.submit(int).result()

    def epoch() -> Iterator[dict[str, Any]]:
        rows = reader.chosen(columns, None if seed is None else [seed, next(epochs)], shard)
        batches = prefetched(
            parts_of(one)
            for some in in_multiples(rows, batch_size)
            for one in in_batches(some, batch_size)
        )
        first = starter.submit(lambda: list(itertools.islice(batches, 1))).result()
        return itertools.chain(first, batches)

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
    index, shards = shard or (0, 1)
    batches = -(-(count * (index + 1) // shards - count * index // shards) // batch_size)
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=signature)
    return (
        dataset.map(tf.autograph.experimental.do_not_convert(assembled))
        .apply(tf.data.experimental.assert_cardinality(batches))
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
    reader: RowReader,
    columns: tuple[str, ...] | None,
    fill: dict[str, Any],
    empty: dict[str, pa.Array],
) -> tuple[dict[str, _Layout], int]:
    """Each column's layout, and the number of rows.

    An axis is dense if it, and every axis inside it, has one size in all rows.
    """
    sizes: dict[str, list[set[int]]] = {
        n: [set() for _ in range(leaf_type(c.type)[0])] for n, c in empty.items()
    }
    with_gaps = set()
    count = 0
    for rows in reader.all(columns):
        count += len(rows)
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
    return layouts, count


def _parts(name: str, array: pa.Array, layout: _Layout) -> tuple[Any, ...]:
    """The flat values, and then the row splits of each ragged axis."""
    splits = []
    if layout.has_gaps:
        splits = [bounds_of(array.is_valid().to_numpy(False))]
        array = array.drop_null()
    for axis in range(layout.ragged_axes + len(layout.inner_shape)):
        lengths, array = list_parts(array)
        splits += [bounds_of(lengths)] if axis < layout.ragged_axes else []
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
