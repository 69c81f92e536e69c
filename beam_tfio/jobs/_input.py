"""Where a job reads its records."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam

from beam_tfio._blocks import Block
from beam_tfio.records._damage import Losses, ReadOptions
from beam_tfio.records._find import Finder, InputFile, locations_of
from beam_tfio.records._reader import read_blocks
from beam_tfio.records._spans import is_splittable, whole_span
from beam_tfio.storage._location import StorageOptions
from beam_tfio.transforms._read_records import ReadFromTFRecord
from beam_tfio.transforms._runners import is_on_this_machine, parallelism

# A runner on this machine holds all that it shuffles in memory.
_MAX_LOCAL_SHUFFLE_BYTES = 256 << 20
_MIN_WORTH_SPLITTING_BYTES = 8 << 20


@dataclass(frozen=True)
class RecordInput:
    patterns: Sequence[str]
    options: ReadOptions = field(default_factory=ReadOptions)
    storage_options: StorageOptions = None

    @functools.cached_property
    def files(self) -> list[InputFile]:
        # The pipeline will meet any damage again, and log it then.
        finder = Finder(self.options, quiet=True)
        return finder.find(locations_of(list(self.patterns), self.storage_options))

    @property
    def known_rows(self) -> int | None:
        shards = [file.shard for file in self.files if file.shard]
        return sum(shard.records for shard in shards) if len(shards) == len(self.files) else None

    def first_blocks(self) -> Iterator[Block]:
        for file in self.files:
            yield from read_blocks(file, self.options, Losses(self.options, quiet=True))

    def would_leave_workers_idle(self, pipeline: beam.Pipeline) -> bool:
        """Whether one file that cannot be cut is well over a worker's share, and a shuffle is safe."""
        sizes = [whole_span(file).size for file in self.files]
        if is_on_this_machine(pipeline) and sum(sizes) > _MAX_LOCAL_SHUFFLE_BYTES:
            return False
        share = sum(sizes) / parallelism(pipeline)
        return any(
            size > 1.25 * share and (size < _MIN_WORTH_SPLITTING_BYTES or not is_splittable(file))
            for file, size in zip(self.files, sizes, strict=True)
        )

    def read(
        self, pipeline: beam.Pipeline, *, with_source: bool = False, redistribute: bool = False
    ) -> Any:
        return pipeline | "Read" >> ReadFromTFRecord(
            list(self.patterns),
            compression_type=self.options.codec,
            validate=False,
            on_corrupt=self.options.on_corrupt,
            with_source=with_source,
            redistribute=redistribute,
            max_record_bytes=self.options.max_record_bytes,
            max_corrupt=self.options.max_corrupt,
            storage_options=self.storage_options,
        )
