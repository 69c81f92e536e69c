"""Which rows one host gets in an epoch, and in what order. It is all arithmetic on counts of rows.

So every host can work out its own share, and a loader can start at any row with no reading.

1. With a shuffle, the set is cut into 64 strata of consecutive rows. Each host gets one range of
   each stratum, chosen at random. A share is then a fair sample even of a sorted set, and a host
   of a large set still reads little beyond its own rows.
2. The parts of files that those ranges touch are put in a random order. A part is the least that
   can be read alone.
3. Twelve parts are open at a time, and give a chunk of rows each in turn. So files that cannot be cut
   into small parts are mixed too.
4. Consecutive chunks fill a window, whose rows are permuted in memory.
"""

import bisect
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beam_tfio._grouping import in_groups

_STRATA = 64
_PARTS_AT_ONCE = 12
_CHUNKS_IN_A_WINDOW = 48


@dataclass(frozen=True)
class Order:
    seed: int | None = None
    """None keeps the order of the files."""
    epoch: int = 0
    host: int = 0
    hosts: int = 1
    repetition: int = 0
    """Gives another order of the same share."""

    def share_size(self, rows: int) -> int:
        return rows * (self.host + 1) // self.hosts - rows * self.host // self.hosts

    def own_random(self, *purpose: int) -> np.random.Generator:
        """A random generator for this host alone. Each `purpose` gives an independent sequence."""
        return np.random.default_rng(
            [self.seed or 0, self.epoch, self.host, self.repetition, *purpose]
        )


class RowRange(NamedTuple):
    """Some of a host's rows in one part. The numbers count only that host's rows of the part."""

    part: int
    start: int
    stop: int


def share_of(order: Order, part_ends: Sequence[int]) -> dict[int, list[range]]:
    """A host's rows, as ranges within each part. `part_ends` are the running counts, from 0."""
    share = defaultdict(list)
    for rows in _ranges_of(order, part_ends[-1]):
        start = rows.start
        while start < rows.stop:
            part = bisect.bisect_right(part_ends, start) - 1
            stop = min(rows.stop, part_ends[part + 1])
            share[part].append(range(start - part_ends[part], stop - part_ends[part]))
            start = stop
    return share


def _ranges_of(order: Order, rows: int) -> list[range]:
    """A host's rows, as ranges of row numbers in the whole dataset."""
    bounds = [rows * host // order.hosts for host in range(order.hosts + 1)]
    if order.seed is None or order.hosts == 1:
        return [range(bounds[order.host], bounds[order.host + 1])]
    # All hosts must draw the same numbers here.
    random = np.random.default_rng([order.seed, order.epoch])
    share_sizes = np.diff(bounds)
    ranges = []
    start = 0
    for stratum in range(_STRATA):
        sizes = share_sizes * (stratum + 1) // _STRATA - share_sizes * stratum // _STRATA
        # The hosts take their ranges of this stratum in a random order. `turns` has each one's
        # rank.
        turns = random.permutation(order.hosts)
        first = start + int(sizes[turns < turns[order.host]].sum())
        ranges.append(range(first, first + int(sizes[order.host])))
        start += int(sizes.sum())
    return ranges


def windows_of(order: Order, sizes: dict[int, int], window_rows: int) -> Iterator[list[RowRange]]:
    """Yields the chunks of each shuffle window. `sizes` counts the host's rows in each part."""
    parts = order.own_random(1).permutation(list(sizes)).tolist()
    chunks = _in_turns(iter(parts), sizes, max(1, window_rows // _CHUNKS_IN_A_WINDOW))
    return in_groups(chunks, lambda chunk: chunk.stop - chunk.start, window_rows)


def _in_turns(parts: Iterator[int], sizes: dict[int, int], chunk_rows: int) -> Iterator[RowRange]:
    """Takes chunks from the open parts in rotation, and opens a new part whenever one ends."""
    waiting = deque((part, 0) for part in itertools.islice(parts, _PARTS_AT_ONCE))
    while waiting:
        part, start = waiting.popleft()
        stop = min(start + chunk_rows, sizes[part])
        yield RowRange(part, start, stop)
        if stop < sizes[part]:
            waiting.append((part, stop))
        else:
            waiting.extend((new, 0) for new in itertools.islice(parts, 1))


def after_first(count: int, ranges: Sequence[range]) -> list[range]:
    """The ranges without their first `count` rows."""
    rest = []
    for rows in ranges:
        if count < len(rows):
            rest.append(rows[count:])
        count = max(0, count - len(rows))
    return rest
