"""From a sink's encoded blocks to its temporary shards."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block
from beam_tfio.datasets.writing._destination import Destination
from beam_tfio.steps._job import Write
from beam_tfio.steps._writing import WriteShards, Writing
from beam_tfio.transforms._graph import BeamGraph
from beam_tfio.transforms._reporting import display_items
from beam_tfio.transforms._spilling import grouped, values_in
from beam_tfio.transforms._windows import NO_TIME


def write_shards(graph: BeamGraph, write: Write) -> PCollection:
    """Gives a WrittenShard for each temporary file."""
    destination = write.destination
    label = f"{write.label}WriteShards"
    if not destination.num_shards:
        return graph.output(write.encoded.then(WriteShards(destination), label=label))
    deal = beam.ParDo(_DealBlocks(destination.num_shards)).with_output_types(tuple[int, Block])
    dealt = graph.output(write.encoded) | f"{write.label}Deal" >> deal
    groups = grouped(dealt, f"{write.label}GroupByShard", int)
    return groups | label >> beam.ParDo(_WriteGroups(destination))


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
        for block in values_in(in_order):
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
            places = rank.start + (rank.stop - rank.start) * (np.arange(rows) + 0.5) / rows
            shards, sizes = np.unique((places * self._shards).astype(int), return_counts=True)
        else:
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
