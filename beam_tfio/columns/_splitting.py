"""Which set of a split each row belongs to."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices
from beam_tfio.columns._hashing import split_hashes
from beam_tfio.records._manifest import Share


def shares_of(fractions: Iterable[float], by: tuple[str, ...], seed: int) -> list[Share]:
    """Divides the range from 0 to 1 into consecutive shares, one for each fraction."""
    cuts = [0.0, *np.cumsum(list(fractions))[:-1].tolist(), 1.0]
    return [Share(by, seed, *ends) for ends in itertools.pairwise(cuts)]


def choose(texts: pa.Array, shares: Sequence[Share]) -> list[Indices]:
    """The rows of each share. A row's text comes from `row_texts` or `key_texts`."""
    # The top 53 bits of each hash give an exact float in [0, 1).
    places = (split_hashes(texts, shares[0].seed) >> np.uint64(11)) / float(1 << 53)
    return [np.flatnonzero((share.start <= places) & (places < share.stop)) for share in shares]


def unused_seed(first: int, by: tuple[str, ...], earlier: Iterable[Share]) -> int:
    """A seed that no earlier split by these columns has used.

    The rows of one set all have hashes in the same range. Splitting them again with the same seed
    would not give the requested fractions.
    """
    used = {share.seed for share in earlier if share.by == by}
    return next(seed for seed in itertools.count(first, -1) if seed not in used)


def common_shares(inputs: Iterable[Sequence[Share]]) -> tuple[Share, ...]:
    """The shares that still describe the rows when several inputs are read together.

    Shares are grouped by their columns and seed. A group is dropped if some input has no share in
    it, or if its shares cover the whole range from 0 to 1, as all the sets of a split do.
    """
    distinct = set(map(tuple, inputs))
    common: list[Share] = []
    for _, group in itertools.groupby(sorted(set().union(*distinct)), lambda share: share[:2]):
        shares = list(group)
        # The shares cover the range from 0 to `covered_until` without a gap.
        covered_until = 0.0
        for share in shares:
            if share.start <= covered_until:
                covered_until = max(covered_until, share.stop)
        if covered_until < 1 and all(set(shares).intersection(one) for one in distinct):
            common += shares
    return tuple(common)
