"""mix, and what it gives."""

import dataclasses
import functools
import hashlib
import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa

from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio._threads import lazy
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import concat_batches
from beam_tfio.columns._schema import select, widest
from beam_tfio.datasets.access._batches import RowStream
from beam_tfio.datasets.access._dataset import Dataset, GivesBatches
from beam_tfio.datasets.access._loader import RowSource
from beam_tfio.datasets.access._order import Order

_ROUND_ROWS = 256


def mix(
    sets: Iterable[tuple[Dataset, float]], *, seed: int = 0, rows: int | None = None
) -> "Mixture":
    """Draws from several datasets by weight. A set that runs out starts its next pass.

    Args:
        sets: Each dataset with its weight. Only the weights' proportions count.
        seed: Decides which set each row of a batch comes from.
        rows: The rows of an epoch. By default, those of all the sets together.
    """
    pairs = list(sets)
    if not pairs:
        raise OptionError("mix takes (dataset, weight) pairs with weights above 0, and got none.")
    for pair in pairs:
        is_pair = isinstance(pair, (tuple, list)) and len(pair) == 2
        if not (is_pair and isinstance(pair[0], Dataset) and _is_weight(pair[1])):
            raise OptionError(
                f"mix takes (dataset, weight) pairs with weights above 0; got {pair!r}."
            )
    check_whole_number("seed", seed, 0)
    if rows is not None:
        check_whole_number("rows", rows, 1)
    sources = [dataset.row_source for dataset, _ in pairs]
    return Mixture(
        _MixedRows(sources, [Fraction(float(weight)) for _, weight in pairs], seed, rows)
    )


def _is_weight(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf


class Mixture(GivesBatches):
    """What `mix` gives. It has the `schema`, `len` and `batches` of a Dataset, and can be pickled."""


@dataclasses.dataclass(eq=False)
class _MixedRows:
    """Each host draws from its own share of each set, in rounds that are shuffled within themselves.

    The draws go on from one epoch to the next. So a large set with a small weight is still seen
    whole, before any of its rows comes twice.
    """

    sources: Sequence[RowSource]
    weights: Sequence[Fraction]
    seed: int
    epoch_rows: int | None

    @lazy
    def schema(self) -> pa.Schema:
        return functools.reduce(widest, (source.schema for source in self.sources))

    @property
    def count(self) -> int:
        return self.epoch_rows or sum(source.count for source in self.sources)

    @property
    def fingerprint(self) -> str:
        parts = [source.fingerprint for source in self.sources], self.weights, self.seed, self.count
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def share_sizes(self, order: Order) -> tuple[int, int, int]:
        size = self.count // order.hosts
        return size, size, size

    def rows(self, columns: tuple[str, ...] | None, order: Order, start: int) -> Iterator[RowBatch]:
        schema = select(self.schema, columns)
        size = self.share_sizes(order)[0]
        earlier_draws = order.epoch * size
        first_round = start - start % _ROUND_ROWS
        drawn = self._drawn_after(earlier_draws + first_round)
        streams = [
            RowStream(_endless(source, schema, order, count))
            for source, count in zip(self.sources, drawn, strict=True)
        ]
        for position in range(first_round, size, _ROUND_ROWS):
            round_end = min(position + _ROUND_ROWS, size)
            drawn_by_end = self._drawn_after(earlier_draws + round_end)
            counts = zip(streams, drawn, drawn_by_end, strict=True)
            rows = concat_batches(
                [one for stream, old, new in counts for one in stream.take(new - old)]
            )
            permutation = order.own_random(self.seed, position).permutation(len(rows))
            yield rows.take(np.asarray(permutation[max(0, start - position) :]))
            drawn = drawn_by_end

    def _drawn_after(self, draws: int) -> list[int]:
        """How many of the first draws go to each set. No count ever falls as the draws go on."""
        counts = []
        for index, weight in enumerate(self.weights):
            counts.append(math.floor(draws * weight / sum(self.weights[index:]) + Fraction(1, 2)))
            draws -= counts[-1]
        return counts


def _endless(source: RowSource, schema: pa.Schema, order: Order, start: int) -> Iterator[RowBatch]:
    """A host's share of a set, pass after pass, from its row `start`."""
    size, least, _ = source.share_sizes(order)
    if not least:
        raise OptionError(
            f"A set of {source.count} rows cannot be shared by {order.hosts} host(s). Leave it out."
        )
    first_pass, start = divmod(start, size)
    # At least one column is read, so that the rows are counted.
    columns = tuple(name for name in schema.names if name in source.schema.names) or None
    for number in itertools.count(first_pass):
        for rows in source.rows(columns, dataclasses.replace(order, epoch=number), start):
            yield rows.cast(schema)
        start = 0
