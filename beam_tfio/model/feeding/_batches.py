"""Cutting and joining blocks into batches, without forgetting where each row came from."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from beam_tfio._blocks import Block, Indices, KeyedBlock, bounds_of
from beam_tfio.columns._bad_rows import sources_of
from beam_tfio.columns._elements import keys_apart
from beam_tfio.columns._joining import joined_sources, layout_of
from beam_tfio.model.feeding._instances import Instances, instances_of
from beam_tfio.records._block import SourceBlock


class Part(NamedTuple):
    block: Block
    stamp: Any
    """The caller's own label, such as a window. It comes back with the part's results."""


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
        (block, stamp), start = self._parts[index], position - int(self._bounds[index])
        return Part(block.slice(start, start + 1), stamp)

    def sources(self) -> SourceBlock | None:
        return joined_sources([sources_of(part.block) for part in self._parts])

    def hand_back(self, rows: Block, positions: Indices) -> Iterator[Part]:
        """`rows`, which are those at `positions`, with their keys and stamps again."""
        cuts = np.searchsorted(positions, self._bounds).tolist()

        def run_of(index: int) -> tuple[object, int]:
            part = self._parts[index]
            return part.stamp, index if isinstance(part.block, KeyedBlock) else -1

        for (stamp, _), run in itertools.groupby(range(len(self._parts)), run_of):
            members = list(run)
            start, stop = cuts[members[0]], cuts[members[-1] + 1]
            if start == stop:
                continue
            piece, block = rows.slice(start, stop), self._parts[members[0]].block
            if isinstance(block, KeyedBlock):
                keys = block.keys.take(positions[start:stop] - self._bounds[members[0]])
                piece = KeyedBlock(keys, piece)
            yield Part(piece, stamp)


class Batcher:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._parts: deque[tuple[Part, int]] = deque()
        self._rows = 0
        self._nbytes = 0

    def __len__(self) -> int:
        return self._rows

    def add(self, block: Block, stamp: object = None) -> None:
        for piece in keys_apart(block):
            if len(piece):
                self._parts.append((Part(piece, stamp), piece.nbytes))
                self._rows += len(piece)
                self._nbytes += self._parts[-1][1]

    def is_full(self, max_rows: int) -> bool:
        return self._rows >= max_rows or self._nbytes >= self._max_bytes

    def take(self, max_rows: int) -> Batch:
        parts: list[Part] = []
        rows, room = max_rows, self._max_bytes
        while self._parts and rows:
            (block, stamp), nbytes = self._parts[0]
            fitting = len(block) if nbytes <= room else block.count_within(max(room, 0))
            count = min(rows, fitting if parts else max(fitting, 1))
            if not count or (parts and layout_of(block) != layout_of(parts[0].block)):
                break
            self._parts.popleft()
            if count < len(block):
                rest, block = block.slice(count, len(block)), block.slice(0, count)
                rest_bytes = rest.nbytes
                self._parts.appendleft((Part(rest, stamp), rest_bytes))
                nbytes -= rest_bytes
            parts.append(Part(block, stamp))
            rows, room = rows - count, room - nbytes
            self._rows -= count
            self._nbytes -= nbytes
        return Batch(parts)
