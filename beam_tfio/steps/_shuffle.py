"""Shuffle: one order for all rows, which follows from their values and a seed alone.

Each row gets a place, which is a random 64-bit number, and the rows are sorted by their places. A
bucket is a range of places that fits in memory. It takes two groupings, which the runner makes:

1. The running form hashes each row, and takes a place from the hash. It deals the rows out to groups,
   which are wide ranges of places. Equal rows so meet in one group.
2. `scatter` gives each further copy of a row a new place, and deals a group's rows out to buckets.
3. `Shuffle.sort` puts one bucket in order.

Dealing splits a block into one piece for each destination, and each piece has a fixed cost. A group
overlaps only some of the buckets, so step 2 makes few pieces even for a large input. Duplicate rows
are the exception, because their new places can be in any bucket. So when there are more buckets
than groups, duplicates take a detour: they go first to the group that covers their new place, and
`to_buckets` deals them out from there.
"""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from beam_tfio._blocks import BLOCK_ROWS, Block, Indices, KeyedBlock, Rank
from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio._grouping import Grouper, in_groups
from beam_tfio.columns._arrays import binary_parts, filled, joined
from beam_tfio.columns._copy_counter import CopyCounter
from beam_tfio.columns._elements import KEY, keys_apart, on_values
from beam_tfio.columns._hashing import Hashes, content_hashes, mixed, row_texts
from beam_tfio.columns._joining import concat, layout_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns.conversion._json_text import json_values
from beam_tfio.examples._rows import in_own_form
from beam_tfio.steps._step import Context, Description, Result, RunningStep, Step, Workers

SIZES = "sizes"
_BUCKET_BYTES = 64 << 20
_PIECE_BYTES = 24 << 20
_GROUPS_PER_WORKER = 4
_LEAST_GROUPS = 64
_MOST_GROUPS = 1024


class Shuffle(Step):
    """Puts rows or records in a random order, which the sink after it keeps.

    The same elements and seed give the same files, on any runner and with any number of workers.
    The result is in the global window.
    """

    can_set_rows_aside = False
    keeps_elements = True
    needs_all_rows = True
    ignores_time = True

    def __init__(self, seed: int = 0) -> None:
        check_whole_number("A seed", seed)
        self.seed = seed
        self.groups = _LEAST_GROUPS
        """The number of groups in the first grouping."""

    def for_workers(self, workers: Workers) -> Step:
        tuned = copy.copy(self)
        wanted = _GROUPS_PER_WORKER * workers.parallelism
        tuned.groups = min(max(wanted, _LEAST_GROUPS), _MOST_GROUPS)
        return tuned

    def fitted_to(self, given: Description) -> Step:
        if not given.is_bounded:
            raise OptionError("Shuffle needs all of its input, so that must be bounded.")
        return self

    def gives_typed_blocks(self, given: Description) -> bool:
        # Records that are stored in different ways cannot share a block.
        may_differ = given.types.are_stored and given.awaits_survey
        return given.types.is_exact or (given.is_typed and not may_differ)

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return _Hashing(self)

    def rows_to_hash(self, block: Block, types: KnownTypes) -> Block:
        return on_values(block, lambda values: in_own_form(values, types))

    def sort(self, bucket: int, all_pieces: Iterable["Piece"]) -> Iterator[Block]:
        """Puts one bucket in order."""
        pieces = list(all_pieces)
        buckets = pieces[0].buckets
        rows, places = _together(pieces)
        del pieces
        fraction_before = 0.0
        for block, fraction_after in self.blocks_of(rows, np.argsort(places)):
            # A rank is the block's range in the whole output, on a scale from 0 to 1.
            start = (bucket + fraction_before) / buckets
            stop = (bucket + fraction_after) / buckets
            block.rank = Rank(start, stop, starts_shard=fraction_before == 0)
            fraction_before = fraction_after
            yield block

    def blocks_of(self, rows: Block, order: Indices) -> Iterator[tuple[Block, float]]:
        """Yields each output block of a bucket, with the fraction of the bucket output so far."""
        for start in range(0, len(order), BLOCK_ROWS):
            block = rows.take(order[start : start + BLOCK_ROWS])
            yield block, (start + len(block)) / len(order)


@dataclasses.dataclass
class Piece:
    rows: Block
    hashes: Hashes
    """A hash of each row's content and the seed. After `scatter`, each row's place instead."""
    buckets: int = 0

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.hashes.nbytes

    def take(self, indices: Indices) -> "Piece":
        return Piece(self.rows.take(indices), self.hashes[indices], self.buckets)


class _Hashing(RunningStep):
    """Gives `(group, piece)` pairs, and the size of each block as the output SIZES."""

    def __init__(self, step: Shuffle) -> None:
        self._step = step
        # Small blocks are joined before they are dealt out, or each would become many tiny pieces.
        self._held = Grouper(_PIECE_BYTES, belong_together=_are_alike)
        self._context = Context()

    def process(self, block: Block, context: Context) -> Iterator[Result]:
        self._context = context
        for run in keys_apart(block):
            rows = self._step.rows_to_hash(run, context.types)
            texts = row_texts(rows)
            if isinstance(rows, KeyedBlock):
                texts = joined(texts, filled(json_values(rows.keys, KEY), b""))
            # Unlike a block's size in memory, this does not depend on how the rows were batched.
            text_bytes = len(binary_parts(texts)[0])
            yield Result(context, [text_bytes], output=SIZES)
            piece = Piece(rows, mixed(content_hashes(texts), self._step.seed + 1))
            yield from self._deal(self._held.add(piece, piece.nbytes))

    def finish(self) -> Iterator[Result]:
        return self._deal(self._held.drain())

    def _deal(self, groups: list[list[Piece]]) -> Iterator[Result]:
        for rows, hashes in map(_together, groups):
            # These are the places that `scatter` will give to the first copy of each row.
            places = mixed(hashes, 0)
            for pair in _dealt(Piece(rows, hashes), self._step.groups, places):
                yield Result(self._context, [pair])


class RoutedPiece(NamedTuple):
    key: int
    piece: Piece
    is_detour: bool
    """If True, `key` is a group and the piece goes on to `to_buckets`. Otherwise it is a bucket."""


def scatter(pieces: Iterable[Piece], groups: int, total_bytes: int) -> Iterator[RoutedPiece]:
    """Gives each row of one group its final place, and deals the rows out to buckets."""
    buckets = 1 + total_bytes // _BUCKET_BYTES
    counter = CopyCounter()
    for rows, hashes in _in_large_pieces(pieces):
        copies_before = counter.add(hashes)
        places = mixed(hashes, copies_before.astype(np.uint64))
        piece = Piece(rows, places, buckets)
        if buckets > groups and copies_before.any():
            copies = piece.take(np.flatnonzero(copies_before))
            yield from (RoutedPiece(*pair, is_detour=True) for pair in _dealt(copies, groups))
            piece = piece.take(np.flatnonzero(copies_before == 0))
        yield from (RoutedPiece(*pair, is_detour=False) for pair in _dealt(piece, buckets))


def to_buckets(pieces: Iterable[Piece], total_bytes: int) -> Iterator[tuple[int, Piece]]:
    """Ends the detour: deals the duplicate rows that were sent to one group out to buckets."""
    buckets = 1 + total_bytes // _BUCKET_BYTES
    for rows, places in _in_large_pieces(pieces):
        yield from _dealt(Piece(rows, places, buckets), buckets)


def _are_alike(first: Piece, second: Piece) -> bool:
    return layout_of(first.rows) == layout_of(second.rows)


def _dealt(piece: Piece, ranges: int, places: Hashes | None = None) -> Iterator[tuple[int, Piece]]:
    """Splits a piece among equal ranges of places, and yields `(range index, its rows)`.

    The ranges are contiguous, so their number does not affect the final order of the rows.
    """
    places = piece.hashes if places is None else places
    # This is about `places * ranges / 2**64`. Using only the top 32 bits avoids an overflow.
    keys = (places >> np.uint64(32)) * np.uint64(ranges) >> np.uint64(32)
    order = np.argsort(keys, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        if len(indices):
            yield int(keys[indices[0]]), piece.take(indices)


def _in_large_pieces(pieces: Iterable[Piece]) -> Iterator[tuple[Block, Hashes]]:
    groups = in_groups(pieces, lambda one: one.nbytes, _PIECE_BYTES, belong_together=_are_alike)
    return map(_together, groups)


def _together(pieces: list[Piece]) -> tuple[Block, Hashes]:
    rows = concat([piece.rows for piece in pieces])
    return rows, np.concatenate([piece.hashes for piece in pieces])
