"""The steps of a sink: rows get their types, are encoded, and are written to temporary shards."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from beam_tfio._blocks import Block, Rank
from beam_tfio._metrics import count, timed, timing
from beam_tfio.columns._elements import in_usual_sizes
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.datasets._partition_writer import partitioned
from beam_tfio.datasets._registry import ARRAY_RECORD
from beam_tfio.datasets.writing._destination import Destination
from beam_tfio.steps._examples import StoringStep
from beam_tfio.steps._step import (
    Attempts,
    Context,
    Description,
    NamedColumns,
    Result,
    RunningStep,
    Step,
    TypesShownBy,
)
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_writer import BackgroundWriter, RollingWriter


class PrepareRows(StoringStep):
    """Gives the rows the types in which they will be stored."""

    verb = "write"
    ignores_time = True

    def __init__(self, destination: Destination, *, has_schema: bool = False) -> None:
        self._destination = destination
        self._has_schema = has_schema
        self.extras = (ARRAY_RECORD,) if destination.format.name == ARRAY_RECORD else ()

    def named_columns(self) -> Sequence[NamedColumns]:
        stated = self._destination.content.stated
        return [
            NamedColumns("schema", [] if stated is None else stated.names),
            NamedColumns("partition_by", self._destination.partition_by),
        ]

    def describe(self, given: Description, output: str) -> Description:
        shown_by = TypesShownBy.OWN_BLOCKS if self._has_schema else TypesShownBy.NOTHING
        return Description(is_typed=True, shown_by=shown_by, is_bounded=given.is_bounded)

    def apply(self, block: Block, types: KnownTypes) -> Block:
        has_manifest = bool(self._destination.manifest)
        return self._destination.content.prepare(block, types, has_manifest=has_manifest)

    def identity(self) -> object:
        return self._destination.identity()


class EncodeShards(StoringStep):
    """Puts blocks in the form that the destination's writer takes."""

    verb = "write"
    ignores_time = True

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    def describe(self, given: Description, output: str) -> Description:
        return Description(is_typed=True, is_bounded=given.is_bounded)

    def attempts(self, function: Callable[[Block], Block], block: Block) -> Attempts:
        # With num_shards, a shuffled row's shard is computed from the block's rank and the row's
        # position in the block. Each part would inherit the whole rank, so the block is not split.
        parts = [block] if self._destination.num_shards else in_usual_sizes(block)
        for part in parts:
            yield from timed("writing_us", super().attempts(function, part))

    def apply(self, block: Block, types: KnownTypes) -> Block:
        destination = self._destination
        if destination.partition_by:
            return partitioned(block, destination.format, destination.partition_by)
        return destination.format.encode(block)

    def identity(self) -> object:
        return self._destination.identity()


class WrittenShard(NamedTuple):
    order: tuple[float, int, int]
    """Sorting by this gives the shards their final numbers."""
    shard: Shard


class WriteShards(Step):
    """Takes encoded blocks, and gives a WrittenShard for each temporary file."""

    can_set_rows_aside = False
    gives_blocks = False
    ignores_time = True

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    def describe(self, given: Description, output: str) -> Description:
        return Description()

    def shown(self) -> dict[str, object]:
        return self._destination.shown()

    def start(self, *, is_tolerant: bool) -> "Writing":
        return Writing(self._destination)


class Writing(RunningStep):
    """Writes a bundle with one writer, so that one shard's upload does not hold up the next.

    A run is a series of shards whose rows are consecutive in the output. For shuffled rows, a new
    run starts when a block's rank does not continue the previous block's, or asks for a new shard.
    """

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._open_writer: BackgroundWriter | None = None
        self._orders: list[float] = []
        """For each shard that has ended, the sort key of its run."""
        self._run_start = 0.0
        self._last_rank: Rank | None = None
        self._context = Context()

    def process(self, block: Block, context: Context) -> Iterable[Result]:
        self._context = context
        rank = block.rank
        if rank and rank != self._last_rank and not self._follows_last(rank):
            self.end_run(self._run_start)
            self._run_start = rank.start
        self._last_rank = rank
        self.write(block)
        return ()

    def write(self, block: Block) -> None:
        with timing("writing_us"):
            self._writer.write(block)

    def end_run(self, order: float) -> None:
        """Ends the current run. `order` is its shards' sort key for the final numbering."""
        with timing("writing_us"):
            self._writer.end_run()
        shards_in_run = self._writer.shards_ended - len(self._orders)
        self._orders += [order] * shards_in_run

    def finish(self) -> Iterable[Result]:
        self.end_run(self._run_start)
        # The time is part of the sort key, so that shards of different bundles are not interleaved.
        now = time.time_ns()
        written = [
            WrittenShard((self._orders[index], now, index), shard)
            for index, shard in enumerate(closed_shards(self._writer))
        ]
        self._open_writer = None
        self._orders = []
        self._run_start = 0.0
        self._last_rank = None
        return [Result(self._context, written)]

    def stop(self) -> None:
        if self._open_writer:
            self._open_writer.abort()

    @property
    def _writer(self) -> BackgroundWriter:
        if self._open_writer is None:
            self._open_writer = self._destination.new_writer()
        return self._open_writer

    def _follows_last(self, rank: Rank) -> bool:
        last = self._last_rank
        return last is not None and not rank.starts_shard and rank.start == last.stop


def closed_shards(writer: RollingWriter) -> list[Shard]:
    with timing("writing_us"):
        shards = writer.close()
    count("records_written", sum(shard.records for shard in shards))
    count("bytes_written", sum(shard.size for shard in shards))
    return shards
