"""Counting equal hashes in a stream that may hold hundreds of millions of them."""

from typing import NamedTuple

import numpy as np

from beam_tfio._blocks import Indices
from beam_tfio.columns._hashing import Hashes


class _Run(NamedTuple):
    hashes: Hashes
    """Sorted and distinct."""
    counts: np.ndarray


class CopyCounter:
    """Counts how many times each hash has been seen.

    The counts are kept in sorted runs, and runs of similar size are merged, as in an LSM tree.
    Counting n hashes takes about n log n steps, and about 9 bytes for each distinct hash.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []

    def add(self, hashes: Hashes) -> Indices:
        """For each hash, how many equal ones came before it, here or in earlier calls."""
        order = np.argsort(hashes, kind="stable")
        in_order = hashes[order]
        starts = _starts_of_equals(in_order)
        distinct = in_order[starts]
        counts = np.diff(starts, append=len(hashes))
        earlier = np.zeros(len(distinct), np.int64)
        for run in self._runs:
            found = np.minimum(np.searchsorted(run.hashes, distinct), len(run.hashes) - 1)
            earlier += np.where(run.hashes[found] == distinct, run.counts[found], 0).astype(
                np.int64
            )
        self._push(distinct, counts)
        copies_before = np.empty(len(hashes), np.int64)
        # In sorted order, a hash's index minus the start of its group is the number of equal hashes
        # before it in this call. `earlier` adds those from previous calls.
        copies_before[order] = np.arange(len(hashes)) + np.repeat(earlier - starts, counts)
        return copies_before

    def _push(self, hashes: Hashes, counts: np.ndarray) -> None:
        while self._runs and len(self._runs[-1].hashes) <= 2 * len(hashes):
            last = self._runs.pop()
            hashes = np.concatenate([last.hashes, hashes])
            counts = np.concatenate([last.counts.astype(np.int64), counts])
            # A stable sort merges two sorted halves in linear time.
            order = np.argsort(hashes, kind="stable")
            hashes = hashes[order]
            starts = _starts_of_equals(hashes)
            hashes = hashes[starts]
            counts = np.add.reduceat(counts[order], starts)
        self._runs.append(_Run(hashes, counts.astype(np.min_scalar_type(counts.max()))))


def _starts_of_equals(in_order: Hashes) -> Indices:
    return np.flatnonzero(np.append(True, in_order[1:] != in_order[:-1]))
