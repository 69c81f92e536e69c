"""Shuffle: one order for all rows, which follows from their values and a seed alone."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows

from beam_tfio._blocks import BLOCK_ROWS, Block, Indices, KeyedBlock, Rank
from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio.columns._arrays import binary_parts, filled, joined
from beam_tfio.columns._elements import KEY, keys_apart
from beam_tfio.columns._hashing import Hashes, content_hashes, mixed, row_texts
from beam_tfio.columns._joining import concat, layout_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns.conversion._json_text import json_values
from beam_tfio.examples._rows import in_own_form
from beam_tfio.transforms._gathering import DoFnOutput, GatheringForSink, Stamp, stamped
from beam_tfio.transforms._spilling import grouped, values_in
from beam_tfio.transforms._upstream import in_global_window, unpack, upstream_of
from beam_tfio.transforms.rows._block_step import on_values
from beam_tfio.transforms.runners._capabilities import parallelism

_BUCKET_BYTES = 64 << 20
_PIECE_BYTES = 24 << 20
_GROUPS_PER_WORKER, _LEAST_GROUPS = 4, 64
_SIZES = "sizes"


class Shuffle(beam.PTransform[PCollection, PCollection]):
    """Puts rows or records in a random order, which the sink after it keeps.

    The same elements and seed give the same files, on any runner and with any number of workers.
    The result is in the global window.
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        check_whole_number("A seed", seed)
        self._seed = seed

    def expand(self, elements: PCollection) -> PCollection:
        if not elements.is_bounded:
            raise OptionError("Shuffle needs all of its input, so that must be bounded.")
        upstream = upstream_of(elements)
        groups = max(_LEAST_GROUPS, _GROUPS_PER_WORKER * parallelism(elements.pipeline))
        hash_rows = beam.ParDo(_Hash(groups), upstream.argument()).with_outputs(_SIZES, main="rows")
        hashed, sizes = in_global_window(elements) | "Hash" >> hash_rows
        hashed.element_type, sizes.element_type = _PIECE, int
        total = beam.pvalue.AsSingleton(sizes | "TotalSize" >> beam.CombineGlobally(sum))
        scatter = beam.FlatMap(_scatter, self._seed, total).with_output_types(_PIECE)
        sort = beam.FlatMap(_sort).with_output_types(Block)
        # Equal rows meet here, so that each can get a place of its own.
        placed = grouped(hashed, "GroupEqualRows", int) | "Scatter" >> scatter
        blocks = grouped(placed, "GroupByBucket", int) | "Sort" >> sort
        # Records that are stored in different ways cannot share a block.
        may_differ = upstream.types.are_stored and upstream.found is not None
        is_typed = upstream.types.is_exact or (upstream.is_typed and not may_differ)
        declared = dataclasses.replace(upstream, is_typed=is_typed)
        return unpack(blocks, elements.element_type, lambda: declared)


@dataclasses.dataclass
class _Piece:
    rows: Block
    hashes: Hashes
    buckets: int = 0

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.hashes.nbytes


_PIECE = beam.typehints.Tuple[int, Any]


class _Hash(GatheringForSink):
    def __init__(self, groups: int) -> None:
        self._groups = groups

    def start_bundle(self) -> None:
        super().start_bundle()
        self._pieces = _Joiner()

    def _process_block(self, block: Block, stamp: Stamp, types: KnownTypes) -> Iterator[DoFnOutput]:
        for run in keys_apart(block):
            rows = on_values(run, lambda values: in_own_form(values, types))
            texts = row_texts(rows)
            if isinstance(rows, KeyedBlock):
                texts = joined(texts, filled(json_values(rows.keys, KEY), b""))
            # Unlike a block's size in memory, this does not depend on how the rows were batched.
            size = len(binary_parts(texts)[0])
            hashes = content_hashes(texts)
            yield beam.pvalue.TaggedOutput(_SIZES, stamped(size, stamp))
            yield from self._deal(self._pieces.add(_Piece(rows, hashes)))

    def _finish(self) -> Iterator[DoFnOutput]:
        return self._deal(self._pieces.drain())

    def _deal(self, pieces: list[tuple[Block, Hashes]]) -> Iterator[DoFnOutput]:
        for rows, hashes in pieces:
            groups = hashes % np.uint64(self._groups)
            yield from map(GlobalWindows.windowed_value, _dealt(rows, hashes, groups))


def _dealt(
    rows: Block, hashes: Hashes, keys: Hashes, buckets: int = 0
) -> Iterator[tuple[int, _Piece]]:
    order = np.argsort(keys, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[indices[0]]), _Piece(rows.take(indices), hashes[indices], buckets)


def _scatter(group: Any, seed: int, nbytes: int) -> Iterator[Any]:
    distinct, counts = np.zeros(0, np.uint64), np.zeros(0, np.int64)
    buckets, joiner = 1 + nbytes // _BUCKET_BYTES, _Joiner()
    for rows, hashes in joiner.all_of(values_in(group[1])):
        known, distinct = distinct, np.union1d(distinct, hashes)
        earlier, counts = counts, np.zeros(len(distinct), np.int64)
        counts[np.searchsorted(distinct, known)] = earlier
        which = np.searchsorted(distinct, hashes)
        copies_before = counts[which] + _equals_before(which)
        np.add.at(counts, which, 1)
        places = mixed(mixed(hashes, seed + 1), copies_before.astype(np.uint64))
        # Buckets are ranges, so that their number does not change the order.
        keys = (places >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)
        yield from _dealt(rows, places, keys, buckets)


class _Joiner:
    """Joins small pieces. Each has a fixed cost, which cutting them again would multiply."""

    def __init__(self) -> None:
        self._held: list[_Piece] = []
        self._nbytes = 0

    def add(self, piece: _Piece) -> list[tuple[Block, Hashes]]:
        is_other = bool(self._held) and layout_of(piece.rows) != layout_of(self._held[0].rows)
        full = self.drain() if is_other or self._nbytes >= _PIECE_BYTES else []
        self._held.append(piece)
        self._nbytes += piece.nbytes
        return full

    def drain(self) -> list[tuple[Block, Hashes]]:
        held, self._held, self._nbytes = self._held, [], 0
        return [_together(held)] if held else []

    def all_of(self, pieces: Iterable[_Piece]) -> Iterator[tuple[Block, Hashes]]:
        for piece in pieces:
            yield from self.add(piece)
        yield from self.drain()


def _together(pieces: list[_Piece]) -> tuple[Block, Hashes]:
    rows = concat([piece.rows for piece in pieces])
    return rows, np.concatenate([piece.hashes for piece in pieces])


def _equals_before(values: Indices) -> Indices:
    """For each value, how many before it are equal to it."""
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(values)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


def _sort(group: Any) -> Iterator[Any]:
    bucket, pieces = group[0], list(values_in(group[1]))
    buckets, (rows, places) = pieces[0].buckets, _together(pieces)
    del pieces
    order = np.argsort(places)
    for start in range(0, len(order), BLOCK_ROWS):
        block = rows.take(order[start : start + BLOCK_ROWS])
        ends = [(bucket + end / len(order)) / buckets for end in (start, start + len(block))]
        block.rank = Rank(ends[0], ends[1], starts_shard=start == 0)
        yield block
