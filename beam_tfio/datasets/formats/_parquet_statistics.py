"""Ruling out row groups by a Parquet footer's statistics, where those are certain."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beam_tfio.columns._arrays import is_text
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns._expressions import Expression
from beam_tfio.columns._pruning import Bounds, may_match
from beam_tfio.columns._schema import canonical
from beam_tfio.datasets._data_file import Request

_ORDERED = is_text, pa.types.is_primitive, pa.types.is_decimal


def needed_groups(
    file: pq.ParquetFile,
    groups: list[int],
    request: Request,
    stored_names: Mapping[str, str],
    filled_in: Sequence[str] = (),
) -> Sequence[bool]:
    """For each group, whether a row in it may meet the request's condition.

    `stored_names` gives each column's name in the file. The nulls of a column in `filled_in` get a
    value later, which the statistics know nothing of.
    """
    condition = request.options.prune
    if condition is None or not groups:
        return [True] * len(groups)
    # The field `b` of a struct `a` has the same path as a column that is called `a.b`.
    paths = [column.path for column in file.schema]
    counts = Counter(paths)
    lows: dict[str, pa.Array] = {}
    highs: dict[str, pa.Array] = {}
    for name in Expression(condition).mentions(stored_names):
        stored = stored_names[name]
        data_type = type_in(file.schema_arrow, stored)
        is_read_as_stored = type_in(request.schema, name) == canonical(data_type)
        is_ordered = any(test(data_type) for test in _ORDERED) and data_type != pa.float16()
        if counts[stored] != 1 or not is_read_as_stored or not is_ordered:
            continue
        position = paths.index(stored)
        found = [file.metadata.row_group(index).column(position).statistics for index in groups]
        if name in filled_in:
            found = [
                one if one and one.has_null_count and not one.null_count else None for one in found
            ]
        with contextlib.suppress(ValueError, OverflowError, pa.ArrowException):
            low, high = _bounds(found, data_type)
            lows[name] = low
            highs[name] = high
    bounds = Bounds(*(RowBatch.of(columns, len(groups)) for columns in ({}, lows, highs)))
    return list(may_match(condition, bounds))


def _bounds(found: Sequence[pq.Statistics | None], data_type: pa.DataType) -> list[pa.Array]:
    """The lowest and the highest value of each group, with a null where that is not known."""
    # Python's times have no nanoseconds, so times are taken as the counts that are stored.
    is_counted = getattr(data_type, "unit", None) == "ns"
    ends = []
    for one in found:
        if not one or not one.has_min_max:
            ends.append((None, None))
        else:
            ends.append((one.min_raw, one.max_raw) if is_counted else (one.min, one.max))
    low, high = (pa.array(side, data_type) for side in zip(*ends, strict=True))
    if not pa.types.is_floating(data_type):
        return [low, high]
    # If either bound is NaN, both may be wrong. Other writers omit NaN from the bounds, yet SQL
    # sorts NaN above every number. So a float column never has a reliable upper bound.
    unknown = pa.nulls(len(low), data_type)
    return [pc.if_else(pc.or_(pc.is_nan(low), pc.is_nan(high)), unknown, low), unknown]
