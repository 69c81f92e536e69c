"""The write that all sinks share, for bounded input: temporary shards, a plan, then the commit."""

import dataclasses
import random
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.options.value_provider import ValueProvider
from apache_beam.transforms.display import DisplayDataItem
from apache_beam.transforms.window import GlobalWindows

from beam_tfio._blocks import Block, ElementBuffer
from beam_tfio._errors import OptionError
from beam_tfio.records._manifest import Manifest
from beam_tfio.storage._commit import Move, check_if_exists, commit, plan, refuse_existing
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.storage._retry import side_by_side
from beam_tfio.storage._shard_file import Shard
from beam_tfio.storage._shard_names import DEFAULT_TEMPLATE, ShardNames, check_template
from beam_tfio.storage._shard_writer import RollingWriter, ShardFormat, ShardLimits
from beam_tfio.transforms._reporting import count, report_sink, settled, shown


class Destination:
    """Where and how a sink writes."""

    def __init__(
        self,
        file_format: ShardFormat,
        prefix: Any,
        suffix: Any,
        template: str | None,
        *,
        num_shards: int,
        limits: ShardLimits,
        manifest: bool,
        if_exists: str,
        storage_options: StorageOptions,
    ) -> None:
        check_template(template or "")
        check_if_exists(if_exists)
        if not isinstance(num_shards, int) or num_shards < 0:
            raise OptionError(f"num_shards must be a whole number from 0 up, got {num_shards!r}.")
        self.num_shards = 1 if template == "" else num_shards
        if self.num_shards and limits:
            raise OptionError(
                "A fixed number of shards and a limit on their size contradict each other. Give "
                "one or the other."
            )
        prefix, self._suffix = settled(prefix), settled(suffix)
        if not isinstance(self._suffix, (str, ValueProvider)):
            raise OptionError(f"file_name_suffix must be text, got {suffix!r}.")
        self._prefix = (
            prefix if isinstance(prefix, ValueProvider) else Location(prefix, storage_options)
        )
        self._storage_options = storage_options
        self.template = DEFAULT_TEMPLATE if template is None else template
        self.format = file_format
        self.limits = limits
        self.manifest = manifest
        self.if_exists = if_exists
        if not self.is_deferred:
            file_format.compression.for_name(self.names().pattern)
            if manifest and self.names().manifest is None:
                raise OptionError(
                    f"A manifest needs all shards in one directory, and the template {template!r} "
                    "spreads them over several. Change the template, or pass manifest=False."
                )

    @property
    def is_deferred(self) -> bool:
        return isinstance(self._prefix, ValueProvider) or isinstance(self._suffix, ValueProvider)

    def names(self) -> ShardNames:
        prefix, suffix = self._prefix, self._suffix
        if isinstance(prefix, ValueProvider):
            prefix = Location(prefix.get(), self._storage_options)
        return ShardNames(
            prefix, self.template, suffix if isinstance(suffix, str) else suffix.get()
        )

    def writer(self) -> RollingWriter:
        return RollingWriter(self.names(), self.format, self.limits)

    def display_data(self) -> dict[str, Any]:
        suffix = self._suffix if isinstance(self._suffix, str) else shown(self._suffix)
        return {
            "file_pattern": DisplayDataItem(
                shown(self._prefix) + self.template + suffix, label="File Pattern"
            ),
            "format": DisplayDataItem(self.format.name, label="Format"),
            "compression": DisplayDataItem(self.format.compression.codec, label="Compression Type"),
            "shards": DisplayDataItem(self.num_shards, label="Number of Shards").drop_if_default(0),
        }


def write_bounded(elements: Any, destination: Destination, after: Iterable[Any] = ()) -> Any:
    """Nothing is committed until every PCollection in `after` is complete."""
    if destination.if_exists == "fail" and not destination.is_deferred:
        refuse_existing(destination.names())
    if not elements.windowing.is_default():
        elements |= "IntoGlobalWindow" >> beam.WindowInto(GlobalWindows())
    if destination.num_shards:
        shards = (
            elements
            | "Deal" >> beam.ParDo(_Deal(destination)).with_output_types(tuple[int, Block])
            | "GroupByShard" >> beam.GroupByKey()
            | "WriteShards" >> beam.FlatMap(_write_group, destination)
        )
    else:
        shards = elements | "WriteShards" >> beam.ParDo(_WriteBundles(destination))
    waits = [beam.pvalue.AsList(collection) for collection in after]
    return (
        elements.pipeline
        | "Once" >> beam.Impulse()
        | "Plan" >> beam.Map(_plan, destination, beam.pvalue.AsIter(shards), *waits)
        # A retried commit must see the very same plan, so it is put behind a checkpoint.
        | "Checkpoint" >> beam.Reshuffle()
        | "Commit" >> beam.FlatMap(_commit, destination).with_output_types(str)
    )


def finished(writer: RollingWriter, *, even_if_empty: bool = False) -> list[Shard]:
    shards = writer.close(even_if_empty=even_if_empty)
    count("records_written", sum(shard.records for shard in shards))
    count("bytes_written", sum(shard.size for shard in shards))
    return shards


class _Encoding(beam.DoFn):
    """Encodes what arrives, a block at a time, for a sink in the global window."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    @abstractmethod
    def _accept(self, encoded: Block) -> Iterable[Any]: ...

    def start_bundle(self) -> None:
        self._buffer = ElementBuffer()

    def process(self, element: Any) -> Iterable[Any]:
        return self._drain() if self._buffer.add(element) else ()

    @beam.DoFn.yields_elements
    def process_batch(self, block: Block) -> Iterable[Any]:
        return [*self._drain(), *self._accept(self._destination.format.encode(block))]

    def finish_bundle(self) -> Iterable[Any]:
        return list(map(GlobalWindows.windowed_value, self._drain()))

    def _drain(self) -> Iterable[Any]:
        if not self._buffer:
            return ()
        return self._accept(self._destination.format.encode(self._buffer.take()))


class _WriteBundles(_Encoding):
    _writer: RollingWriter | None = None

    def start_bundle(self) -> None:
        super().start_bundle()
        self.teardown()
        self._writer = self._destination.writer()

    def _accept(self, encoded: Block) -> Iterable[Any]:
        assert self._writer is not None
        self._writer.write(encoded)
        return ()

    def finish_bundle(self) -> Iterable[Any]:
        assert self._writer is not None
        self._drain()
        # The time goes along, so that one bundle's shards keep their order in the final names.
        stamp = time.time_ns()
        return [
            GlobalWindows.windowed_value(((stamp, index), shard))
            for index, shard in enumerate(finished(self._writer))
        ]

    def teardown(self) -> None:
        if self._writer is not None:
            self._writer.abort()


class _Deal(_Encoding):
    """Deals each block out evenly to the shards."""

    def start_bundle(self) -> None:
        super().start_bundle()
        self._next = random.randrange(self._destination.num_shards)

    def _accept(self, encoded: Block) -> Iterator[Any]:
        shards = self._destination.num_shards
        each, spare = divmod(len(encoded), shards)
        start = 0
        for turn in range(min(shards, len(encoded))):
            stop = start + each + (turn < spare)
            yield (self._next + turn) % shards, encoded.slice(start, stop)
            start = stop
        self._next = (self._next + spare) % shards


def _write_group(group: Any, destination: Destination) -> Iterator[Any]:
    key, blocks = group
    writer = destination.writer()
    for block in blocks:
        writer.write(block)
    for shard in finished(writer):
        yield (key, 0), shard


@dataclass(frozen=True)
class _Plan:
    moves: list[Move]


def _plan(_: bytes, destination: Destination, written: Iterable[Any], *waited_for: Any) -> _Plan:
    names = destination.names()
    shards = [shard for _, shard in sorted(written, key=lambda item: item[0])]
    if destination.if_exists == "fail":
        refuse_existing(names)
    missing = max(destination.num_shards, 1) - len(shards)
    for padding in side_by_side(
        lambda _: destination.writer().close(even_if_empty=True), range(missing)
    ):
        shards += padding
    return _Plan(plan(names, destination.format.reconcile(shards, names)))


def _commit(planned: _Plan, destination: Destination) -> list[str]:
    names, moves = destination.names(), planned.moves
    manifest = None
    if destination.manifest:
        shards = [
            dataclasses.replace(step.shard, name=step.final_name.rpartition("/")[2])
            for step in moves
        ]
        manifest = Manifest(
            destination.format.name, tuple(shards), destination.format.manifest_schema
        ).to_json()
    urls = commit(names, moves, manifest)
    count("shards_written", len(urls))
    for step in moves:
        report_sink(names.directory.child(step.final_name))
    return urls
