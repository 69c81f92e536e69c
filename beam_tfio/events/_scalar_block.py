"""Scalars of one run, as columns."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from beam_tfio._blocks import Block, Indices
from beam_tfio.events._rows import Scalar


@dataclass(eq=False)
class ScalarBlock(Block):
    run: str
    tags: Sequence[str]
    """The run's tags so far. A later block's list starts with an earlier one's."""
    codes: Indices
    """Each point's place in `tags`."""
    steps: Indices
    wall_times: NDArray[np.float64]
    values: NDArray[np.float64]

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """Joins one or more blocks from one decoder."""
        if len(blocks) == 1:
            return blocks[0]
        tags = max((block.tags for block in blocks), key=len)
        columns = zip(*(block.columns for block in blocks), strict=True)
        return cls(blocks[-1].run, tags, *map(np.concatenate, columns))

    @property
    def columns(self) -> tuple[np.ndarray, ...]:
        return self.codes, self.steps, self.wall_times, self.values

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[Scalar]:
        codes, *rest = (column.tolist() for column in self.columns)
        return map(Scalar, itertools.repeat(self.run), map(self.tags.__getitem__, codes), *rest)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.run, self.tags, *(column[start:stop] for column in self.columns))

    def take(self, indices: Indices) -> Self:
        return type(self)(self.run, self.tags, *(column[indices] for column in self.columns))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns)

    def by_tag(self) -> Iterator[tuple[str, Indices]]:
        """Each tag that has points here, and their indices in order."""
        if len(self) and self.codes.min() == self.codes.max():
            yield self.tags[self.codes[0]], np.arange(len(self))
            return
        order = np.argsort(self.codes, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(self.codes[order])) + 1):
            if len(indices):
                yield self.tags[self.codes[indices[0]]], indices

    def last_at_each_step(self) -> Self:
        """The last point at each step, in step order. The block must hold only one tag."""
        _, from_the_end = np.unique(self.steps[::-1], return_index=True)
        return self.take(len(self) - 1 - from_the_end)

    def without_superseded(self) -> Self:
        """Keeps a point if every later point of its tag has a larger step."""
        survives = np.ones(len(self), bool)
        for _, indices in self.by_tag():
            steps = self.steps[indices]
            # For each point, this is the smallest step among that point and all later ones.
            least_from_here = np.minimum.accumulate(steps[::-1])[::-1]
            survives[indices[:-1]] = steps[:-1] < least_from_here[1:]
        return self.take(np.flatnonzero(survives))
