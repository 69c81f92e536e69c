"""Figures for each column, from one pass and in bounded memory; and how far two sets differ."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from beam_tfio.columns._arrays import is_bytes, is_list, is_number, is_text, list_parts
from beam_tfio.columns._schema import select, spell_field, spread_fields
from beam_tfio.columns.conversion._json_text import json_cells
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.datasets.access._rows import RowReader
from beam_tfio.examples._nesting import spread

SAMPLE_VALUES = 8192
COUNTED_VALUES = 2000
_LONGEST_COUNTED_BYTES = 256
_COMMONEST = 5
_BINS = 10
# Each unit in seconds, as a fraction.
_SECONDS_IN = {
    "day": (86_400, 1),
    "s": (1, 1),
    "ms": (1, 10**3),
    "us": (1, 10**6),
    "ns": (1, 10**9),
}
_LENGTHS = (is_list, pc.list_value_length), (is_text, pc.utf8_length), (is_bytes, pc.binary_length)


class _Moments:
    def __init__(self) -> None:
        self.count = 0
        self.mean = 0.0
        self.squares = 0.0
        self.low = math.inf
        self.high = -math.inf

    def add(self, values: np.ndarray) -> None:
        """Merges in a batch by Chan's method, which stays accurate even if the mean is large."""
        if not len(values):
            return
        with np.errstate(all="ignore"):
            mean = float(values.mean())
            count = self.count + len(values)
            shift = mean - self.mean
            between = shift * shift * self.count * len(values) / count
            self.squares += float(np.square(values - mean).sum()) + between
        self.count = count
        self.mean = self.mean + shift * len(values) / count
        self.low = min(self.low, values.min().item())
        self.high = max(self.high, values.max().item())


class _Counts:
    """Exact until there are too many different values. From then on, the rarest are forgotten."""

    def __init__(self) -> None:
        self._held: list[pa.Table] = []
        self.is_exact = True

    def add(self, values: pa.Array) -> None:
        if is_text(values.type) or is_bytes(values.type):
            is_short = pc.less_equal(pc.binary_length(values), _LONGEST_COUNTED_BYTES)
            values = values.filter(is_short)
            self.is_exact &= not is_short.false_count
        if is_number(values.type) and len(values) > COUNTED_VALUES:
            counts = self._counts_of_numbers(values)
        else:
            counts = pa.Table.from_struct_array(values.value_counts())
        self._held.append(counts)
        if sum(map(len, self._held)) > 4 * COUNTED_VALUES:
            self.table()

    def _counts_of_numbers(self, values: pa.Array) -> pa.Table:
        """Counts by sorting, which is faster than a hash table when most numbers occur once."""
        ordered = np.sort(values.to_numpy())
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        distinct = ordered[starts]
        counts = np.diff(starts, append=len(ordered))
        if len(distinct) > COUNTED_VALUES:
            self.is_exact = False
            # Keep this batch's commonest values, and also those that are already being counted.
            known = self.table()["values"].cast(values.type).to_numpy()
            places = np.searchsorted(distinct, known).clip(max=len(distinct) - 1)
            commonest = np.argpartition(-counts, COUNTED_VALUES)[:COUNTED_VALUES]
            kept = np.union1d(places[distinct[places] == known], commonest)
            distinct = distinct[kept]
            counts = counts[kept]
        return pa.table({"values": pa.array(distinct, values.type), "counts": counts})

    def table(self) -> pa.Table:
        """The values with their counts, the commonest first."""
        if not self._held:
            return pa.table({"values": pa.nulls(0), "counts": pa.array([], pa.int64())})
        groups = pa.concat_tables(self._held).group_by("values", use_threads=False)
        sums = groups.aggregate([("counts", "sum")]).rename_columns({"counts_sum": "counts"})
        self.is_exact &= len(sums) <= COUNTED_VALUES
        self._held = [sums.take(pc.sort_indices(sums, [("counts", "descending")])[:COUNTED_VALUES])]
        return self._held[0]


class _Sample:
    """A uniform sample of a stream. Each value gets a random number, and the lowest are kept."""

    def __init__(self) -> None:
        self.values: np.ndarray = np.zeros(0)
        self._lots = np.zeros(0)
        self._random = np.random.default_rng(0)

    def add(self, values: np.ndarray | pa.Array) -> None:
        lots = self._random.random(len(values))
        highest_kept = self._lots.max() if len(self._lots) == SAMPLE_VALUES else 1
        chosen = np.flatnonzero(lots < highest_kept)
        taken = values.take(chosen)
        # Text is truncated to bound the memory. Its first bytes are enough to order it.
        if isinstance(taken, pa.Array):
            starts = pc.binary_slice(taken.cast(pa.binary()), 0, _LONGEST_COUNTED_BYTES)
            taken = starts.to_numpy(zero_copy_only=False)
        self.values = np.append(self.values, taken)
        self._lots = np.append(self._lots, lots[chosen])
        if len(self._lots) > SAMPLE_VALUES:
            kept = np.argpartition(self._lots, SAMPLE_VALUES)[:SAMPLE_VALUES]
            self.values = self.values[kept]
            self._lots = self._lots[kept]


class ColumnStatistics:
    """The statistics of a column's values. Those in lists count one by one."""

    def __init__(self, field: pa.Field) -> None:
        self._field = field
        self.rows = self.nulls = self.values = self._nans = self._infinities = 0
        self._ends: pa.Array | None = None
        self.moments = _Moments()
        self._lengths = _Moments()
        self.counts = _Counts()
        self._numbers = _Sample()
        self._times = _Sample()
        self._list_lengths = _Sample()
        self._texts = _Sample()
        self.is_computed = True
        """False if the values have a type that Arrow cannot count or order."""

    def add(self, column: pa.Array) -> None:
        self.rows += len(column)
        self.nulls += column.null_count
        try:
            self._add_present(column.drop_null())
        except pa.ArrowNotImplementedError:
            self.is_computed = False

    def _add_present(self, values: pa.Array) -> None:
        if pa.types.is_map(values.type):
            values = values.cast(pa.list_(values.type.field(0).type))
        for has_type, length_of in _LENGTHS:
            if len(values) and has_type(values.type):
                self._lengths.add(length_of(values).to_numpy())
        if is_list(values.type):
            self._list_lengths.add(list_parts(values)[0])
        while is_list(values.type):
            values = list_parts(values)[1].drop_null()
        self.values += len(values)
        if pa.types.is_decimal(values.type) and values.type.bit_width < 128:
            values = values.cast(pa.decimal128(values.type.precision, values.type.scale))
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float32()) if values.type == pa.float16() else values
            is_nan = pc.is_nan(values)
            self._nans += is_nan.true_count
            values = values.filter(pc.invert(is_nan))
        if pa.types.is_nested(values.type) or pa.types.is_interval(values.type):
            self.is_computed = False
        elif len(values):
            self._add_values(values)

    def figures(self) -> dict[str, Any]:
        """The statistics by name. Mean, deviation and histogram are those of the finite numbers."""
        moments = self.moments
        lengths = self._lengths
        counts = self.counts.table()[:_COMMONEST]
        low, high = (None, None) if self._ends is None else to_python(self._ends)
        is_counted = self.counts.is_exact
        commonest = to_python(counts["values"].combine_chunks())
        common = zip(commonest, counts["counts"].to_pylist(), strict=True)
        length_figures = {"min": lengths.low, "max": lengths.high, "mean": lengths.mean}
        is_approximate = {
            "commonest": not is_counted,
            "histogram": moments.count > len(self._numbers.values),
        }
        return {
            "type": spell_field(self._field),
            "rows": self.rows,
            "nulls": self.nulls,
            "nans": self._nans,
            "infinities": self._infinities,
            "min": low,
            "max": high,
            "mean": moments.mean if moments.count else None,
            "std": math.sqrt(moments.squares / moments.count) if moments.count else None,
            "lengths": length_figures if lengths.count else None,
            "commonest": [[value, count] for value, count in common if is_counted or count > 1],
            "histogram": self.histogram(),
            "approximate": [name for name, is_so in is_approximate.items() if is_so],
            "computed": self.is_computed,
        }

    def histogram(self, limits: tuple[float, float] | None = None) -> dict[str, list[float]] | None:
        if not self.moments.count:
            return None
        with np.errstate(all="ignore"):
            low, high = limits or (self.moments.low, self.moments.high)
            edges = low * np.linspace(1, 0, _BINS + 1) + high * np.linspace(0, 1, _BINS + 1)
        sample = self._numbers.values
        bins = np.searchsorted(np.maximum.accumulate(edges[1:-1]), sample, "right")
        counts = np.bincount(bins, minlength=_BINS)
        return {
            "edges": edges.tolist(),
            "counts": np.rint(counts * self.moments.count / len(sample)).astype(int).tolist(),
        }

    def _add_values(self, values: pa.Array) -> None:
        self.counts.add(values)
        if not is_bytes(values.type):
            both = pa.concat_arrays([values, *([] if self._ends is None else [self._ends])])
            ordered = both.view(pa.int64()) if pa.types.is_duration(both.type) else both
            self._ends = pa.array(list(pc.min_max(ordered).values()), ordered.type).view(both.type)
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.float64())
        if is_number(values.type):
            numbers = values.to_numpy(False).astype(np.float64)
            finite = numbers[np.isfinite(numbers)]
            self._infinities += len(numbers) - len(finite)
            self.moments.add(finite)
            self._numbers.add(finite)
        elif pa.types.is_temporal(values.type):
            self._times.add(_in_seconds(values))
        elif is_text(values.type) or is_bytes(values.type):
            self._texts.add(values)

    def samples(self) -> dict[str, np.ndarray]:
        """A uniform sample of each thing in the column that has an order."""
        by_name = {
            "numbers": self._numbers,
            "times": self._times,
            "lengths": self._list_lengths,
            "texts": self._texts,
        }
        return {name: sample.values for name, sample in by_name.items() if len(sample.values)}

    def shares_by_value(self) -> dict[bytes, float]:
        """Each counted value's share of all values.

        The keys are the values as JSON, because Python's datetime cannot hold every Arrow time.
        """
        table = self.counts.table()
        texts = json_cells(table["values"].combine_chunks(), "").to_pylist()
        return {t: n / self.values for t, n in zip(texts, table["counts"].to_pylist(), strict=True)}

    def shares(self) -> NDArray[np.float64]:
        """The share of the rows that are null, and that of the values that are NaN or infinite."""
        return np.array(
            [self.nulls / max(self.rows, 1), (self._nans + self._infinities) / max(self.values, 1)]
        )


def _in_seconds(times: pa.Array) -> np.ndarray:
    """Dates, times and durations on one scale, so that sets in different units can be compared."""
    counts = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64()).to_numpy()
    # A float64 would merge present-day times that are some hundred nanoseconds apart.
    seconds, parts = _SECONDS_IN[getattr(times.type, "unit", "day")]
    return np.asarray(counts.astype(np.longdouble) * seconds / parts)


def statistics_of(
    reader: RowReader, columns: tuple[str, ...] | None
) -> dict[str, ColumnStatistics]:
    fields = spread_fields(select(reader.schema, columns))
    found = {field.name: ColumnStatistics(field) for field in fields}
    for rows in reader.all(columns):
        arrays = (array for column in rows.columns.values() for array in spread(column))
        for statistics, array in zip(found.values(), arrays, strict=True):
            statistics.add(array)
    return found


def compare(
    ours: Mapping[str, ColumnStatistics], theirs: Mapping[str, ColumnStatistics]
) -> dict[str, dict[str, Any]]:
    """Both sets' figures for each column. Its two histograms have the same bins."""
    compared = {}
    for name in {**ours, **theirs}:
        both = [one.get(name) for one in (ours, theirs)]
        moments = [one.moments for one in both if one and one.moments.count]
        limits = (min(m.low for m in moments), max(m.high for m in moments)) if moments else None
        this, other = (
            None if one is None else one.figures() | {"histogram": one.histogram(limits)}
            for one in both
        )
        difference = _difference(both[0], both[1]) if both[0] and both[1] else 1.0
        compared[name] = {"difference": difference, "this": this, "other": other}
    return dict(sorted(compared.items(), key=lambda item: -item[1]["difference"]))  # type: ignore[operator]


def _difference(first: ColumnStatistics, second: ColumnStatistics) -> float:
    """The largest gap between the two sets' shares.

    Those are the shares of nulls, of one value, and of the values or lists' lengths below any bound.
    """
    gaps = [float(np.abs(first.shares() - second.shares()).max())]
    ours = first.samples()
    theirs = second.samples()
    shared = ours.keys() & theirs.keys()
    gaps += [_largest_gap_below(ours[name], theirs[name]) for name in shared]
    if ours and theirs and not shared:
        return 1.0  # Such as numbers in one set, and text in the other.
    if "texts" in shared:
        our_shares = first.shares_by_value()
        their_shares = second.shares_by_value()
        gaps += [
            abs(our_shares.get(value, 0) - their_shares.get(value, 0))
            for value in our_shares | their_shares
        ]
    return max(gaps)


def _largest_gap_below(first: np.ndarray, second: np.ndarray) -> float:
    """The Kolmogorov-Smirnov statistic."""
    bounds = np.append(first, second)
    below = [np.searchsorted(np.sort(one), bounds, "right") / len(one) for one in (first, second)]
    return float(np.abs(below[0] - below[1]).max())
