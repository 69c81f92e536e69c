"""Matches each input file in a ledger with the same file in the current listing, if any.

The listing arrives in slices, because a table of a million files beside the ledger's own would take
too much memory. Only the listed files that the ledger lacks are kept, because one of them may be a
recorded file that has moved.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from beam_tfio.datasets.ledger._recognition import Marks, Moves, find_moves
from beam_tfio.datasets.ledger._scope import InputScope

Mask = NDArray[np.bool_]
NUMBER = "number"
"""The name of the column that holds each file's position in the whole listing."""


class Matching:
    """The result of the match. Each array has an item for each row of the ledger's `inputs`."""

    def __init__(
        self,
        inputs: pa.Table,
        listed: Iterable[pa.Table],
        marks_of: Marks,
        scope: InputScope,
        *,
        takes_copies: bool,
    ) -> None:
        self.inputs = inputs
        """The ledger's inputs, with the URLs and versions of moved files brought up to date."""
        self.positions = np.full(len(inputs), -1)
        """Each file's position in the whole listing, or -1 if it is not listed."""
        self.has_same_version = np.zeros(len(inputs), bool)
        self.has_same_path_in_rows = np.zeros(len(inputs), bool)
        """Whether a job would put the same keys, label and `source_file` in its rows."""
        self.listed_files = 0
        self.moves = Moves()
        unmatched = []
        for files in listed:
            numbers = np.arange(self.listed_files, self.listed_files + len(files))
            self.listed_files += len(files)
            if len(inputs):
                unmatched.append(self._pair_with(files.append_column(NUMBER, [numbers])))
        if unmatched and (self.positions < 0).any():
            new = pa.concat_tables(unmatched)
            earlier = inputs.filter(self.positions < 0)
            self.moves = find_moves(earlier, new, marks_of, scope, takes_copies=takes_copies)
            if self.moves.urls:
                self.inputs = self.moves.applied_to(inputs)
                self._pair_with(new)

    def _pair_with(self, files: pa.Table) -> pa.Table:
        """Records the matches with these listed files, and returns the files that had no match."""
        found = pc.index_in(self.inputs["url"], files["url"].combine_chunks())
        is_paired = as_mask(found.is_valid())
        indices = np.asarray(found.drop_null())
        before = self.inputs.select(["size", "version", "place", "source"]).filter(is_paired)
        now = files.take(indices)

        def is_equal(name: str, if_unknown: object) -> Mask:
            return as_mask(pc.coalesce(pc.equal(before[name], now[name]), if_unknown))

        def are_both_unknown(name: str) -> pa.ChunkedArray:
            return pc.and_(before[name].is_null(), now[name].is_null())

        has_same_size = is_equal("size", are_both_unknown("size"))
        has_same_version = is_equal("version", are_both_unknown("version"))
        self.positions[is_paired] = np.asarray(now[NUMBER])
        self.has_same_version[is_paired] = has_same_size & has_same_version
        self.has_same_path_in_rows[is_paired] = is_equal("place", True) & is_equal("source", True)
        is_unmatched = np.ones(len(files), bool)
        is_unmatched[indices] = False
        return files.filter(is_unmatched)


def as_mask(column: pa.ChunkedArray) -> Mask:
    return np.array(column, bool)
