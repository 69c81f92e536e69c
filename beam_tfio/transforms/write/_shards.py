"""From a sink's encoded blocks to its temporary shards.

Without `num_shards`, each bundle writes shards of its own. With it, each block is divided among the
shards, the pieces are grouped by shard, and each group is written as one shard.
"""

import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block
from beam_tfio._grouping import Grouper
from beam_tfio.datasets.writing._destination import Destination
from beam_tfio.steps._job import Write
from beam_tfio.steps._writing import WriteShards, Writing
from beam_tfio.transforms._graph import BeamGraph
from beam_tfio.transforms._reporting import display_items
from beam_tfio.transforms._spilling import grouped, values_in
from beam_tfio.transforms._windows import NO_TIME
from beam_tfio.transforms.runners._capabilities import shares_our_disk
from beam_tfio.transforms.write._parking import Parked, park

_PARKED_BYTES = 32 << 20


def write_shards(graph: BeamGraph, write: Write) -> PCollection:
    """Gives a WrittenShard for each temporary file."""
    destination = write.destination
    label = f"{write.label}WriteShards"
    if not destination.num_shards:
        return graph.output(write.encoded.then(WriteShards(destination), label=label))
    deal = beam.ParDo(_DealBlocks(destination.num_shards)).with_output_types(tuple[int, Block])
    dealt = graph.output(write.encoded) | f"{write.label}Deal" >> deal
    if not shares_our_disk(graph.pipeline):
        park_shuffled = beam.ParDo(_ParkShuffled(destination)).with_output_types(tuple[int, Any])
        dealt |= f"{write.label}ParkShuffled" >> park_shuffled
    groups = grouped(dealt, f"{write.label}GroupByShard", int)
    return groups | label >> beam.ParDo(_WriteGroups(destination))


class _ParkShuffled(beam.DoFn):
    """A shard's blocks reach its writer in any order, and shuffled rows must keep theirs.

    A shard may fit neither in a worker's memory nor on its disk. So runs of blocks wait in the
    output's store, and the writer sorts only their references. The commit sweeps them up.
    """

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    def start_bundle(self) -> None:
        self._held = Grouper(_PARKED_BYTES, belong_together=_continues)

    def process(self, pair: Any) -> Iterable[Any]:
        if pair[1].rank is None:
            return [pair]
        return map(self._parked, self._held.add(pair, pair[1].nbytes))

    def finish_bundle(self) -> Iterator[Any]:
        return (NO_TIME.stamp(self._parked(run)) for run in self._held.drain())

    def _parked(self, run: list[tuple[int, Block]]) -> tuple[int, Parked]:
        blocks = [block for _, block in run]
        return run[0][0], park(blocks, self._destination.names(), blocks[0].rank)


def _continues(last: Any, new: Any) -> bool:
    """Whether two `(shard, block)` pairs are for one shard, with no block due between them."""
    last_shard, last_block = last
    new_shard, new_block = new
    before = last_block.rank
    after = new_block.rank
    return bool(last_shard == new_shard and after.start in (before.start, before.stop))


class _WriteGroups(beam.DoFn):
    """Writes the blocks of each key to a shard of their own."""

    _writing: Writing | None = None

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    def display_data(self) -> dict[str, object]:
        return display_items(self._destination.shown())

    def start_bundle(self) -> None:
        self.teardown()
        self._writing = Writing(self._destination)

    def process(self, group: Any) -> None:
        assert self._writing is not None
        blocks = iter(group[1])
        first = next(blocks)
        blocks = itertools.chain([first], blocks)
        in_order = sorted(blocks, key=lambda block: block.rank or ()) if first.rank else blocks
        for value in values_in(in_order):
            is_parked = isinstance(value, Parked)
            for block in value.fetch(self._destination.names()) if is_parked else [value]:
                self._writing.write(block)
        self._writing.end_run(group[0])

    def finish_bundle(self) -> Iterator[Any]:
        assert self._writing is not None
        for result in self._writing.finish():
            yield from map(NO_TIME.stamp, result.values)

    def teardown(self) -> None:
        if self._writing is not None:
            self._writing.stop()


class _DealBlocks(beam.DoFn):
    """Deals each block out evenly to the shards. Shuffled rows go to them in their order."""

    def __init__(self, shards: int) -> None:
        self._shards = shards

    def start_bundle(self) -> None:
        self._next = random.randrange(self._shards)
        self._parts = itertools.count()

    def process(self, block: Block) -> Iterator[Any]:
        rows = len(block)
        rank = block.rank
        if not rows:
            return
        if rank:
            # Each row's place in the shuffled order, as a fraction from 0 to 1, decides its shard.
            places = rank.start + (rank.stop - rank.start) * (np.arange(rows) + 0.5) / rows
            shards, sizes = np.unique((places * self._shards).astype(int), return_counts=True)
        else:
            # Every shard gets an equal part. The spare rows go round-robin, from `self._next` on.
            turns = np.arange(min(self._shards, rows))
            spare = rows % self._shards
            shards = (self._next + turns) % self._shards
            sizes = rows // self._shards + (turns < spare)
            self._next = (self._next + spare) % self._shards
        ends = np.cumsum(sizes).tolist()
        for shard, start, stop in zip(shards.tolist(), [0, *ends], ends, strict=False):
            piece = block.slice(start, stop)
            piece.rank = rank and rank._replace(part=next(self._parts))
            yield shard, piece
