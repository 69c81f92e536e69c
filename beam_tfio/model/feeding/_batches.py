"""A batch for the model, which remembers where each of its rows came from."""

import itertools
from collections.abc import Iterator

import numpy as np

from beam_tfio._blocks import Block, Indices, KeyedBlock, bounds_of
from beam_tfio.columns._bad_rows import sources_of
from beam_tfio.columns._batcher import Part
from beam_tfio.columns._joining import joined_sources
from beam_tfio.model.feeding._instances import Instances, instances_of
from beam_tfio.records._block import SourceBlock


class Batch:
    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts
        self._bounds = bounds_of(np.array([len(part.block) for part in parts]))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def instances(self) -> Instances:
        blocks = [part.block for part in self._parts]
        return instances_of([b.values if isinstance(b, KeyedBlock) else b for b in blocks])

    def element(self, position: int) -> Part:
        """The element at that position, in a block of its own."""
        index = int(np.searchsorted(self._bounds, position, side="right")) - 1
        block, stamp = self._parts[index]
        start = position - int(self._bounds[index])
        return Part(block.slice(start, start + 1), stamp)

    def sources(self) -> SourceBlock | None:
        return joined_sources([sources_of(part.block) for part in self._parts])

    def hand_back(self, rows: Block, positions: Indices) -> Iterator[Part]:
        """Splits the output rows by the parts that they came from, and restores keys and stamps.

        `positions` has each output row's position in this batch. Neighbouring parts with the same
        stamp are yielded as one, unless they have keys.
        """
        cuts = np.searchsorted(positions, self._bounds).tolist()

        def run_of(index: int) -> tuple[object, int]:
            part = self._parts[index]
            return part.stamp, index if isinstance(part.block, KeyedBlock) else -1

        for (stamp, _), run in itertools.groupby(range(len(self._parts)), run_of):
            members = list(run)
            start = cuts[members[0]]
            stop = cuts[members[-1] + 1]
            if start == stop:
                continue
            piece = rows.slice(start, stop)
            block = self._parts[members[0]].block
            if isinstance(block, KeyedBlock):
                keys = block.keys.take(positions[start:stop] - self._bounds[members[0]])
                piece = KeyedBlock(keys, piece)
            yield Part(piece, stamp)
