"""What a resumable job stores beside its temporary shards. docs/resuming.md describes the formats."""

import base64
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from beam_tfio._threads import map_concurrently
from beam_tfio.columns._known_types import Certainty, KnownTypes
from beam_tfio.records._block import Failure, Source
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._job_records import read_record, write_record
from beam_tfio.storage.shards._shard_file import Segment, Shard
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.transforms._error_budget import Tally


class Position(NamedTuple):
    """A place in a task. Good rows and bad ones each come in a fixed order, however batched."""

    group: int = 0
    rows: int = 0
    failures: int = 0


class Checkpoint(NamedTuple):
    start: Position
    stop: Position
    outputs: list[list[Any]]
    """For each collected PCollection, what this range of the task gave: shards, types or tallies."""


class Checkpoints:
    def __init__(self, sets: Sequence[ShardNames]) -> None:
        self._names, self._directories = sets[0], [names.temporary_directory for names in sets]

    def save(self, task: str, checkpoint: Checkpoint) -> None:
        outputs = [list(map(_to_json, values)) for values in checkpoint.outputs]
        name = f"{self._names.run}-{task}-{uuid.uuid4().hex}.json"
        ends = {"start": list(checkpoint.start), "stop": list(checkpoint.stop)}
        write_record(self._directories[0].child(name), ends | {"outputs": outputs})

    def longest_chain(self, task: str) -> list[Checkpoint]:
        """The checkpoints that reach furthest into a task.

        Attempts at a task may overlap, so only checkpoints that follow each other exactly count.
        """
        listings, start = Listings(), f"{self._names.run}-{task}-"
        entries = [e for e in listings[self._directories[0]].values() if e.name.startswith(start)]
        chains: dict[Position, list[Checkpoint]] = {Position(): []}
        found = map(_parsed, filter(None, map_concurrently(read_record, entries)))
        for checkpoint in sorted(found, key=lambda one: one.start):
            is_whole = all(
                any(shard.name in listings[directory] for directory in self._directories)
                for shard in _shards_in(checkpoint)
            )
            if checkpoint.start in chains and is_whole:
                chains.setdefault(checkpoint.stop, [*chains[checkpoint.start], checkpoint])
        return chains[max(chains)]


def _shards_in(checkpoint: Checkpoint) -> Iterator[Shard]:
    return (value for values in checkpoint.outputs for value in values if isinstance(value, Shard))


def _parsed(document: Any) -> Checkpoint:
    outputs = [list(map(_from_json, values)) for values in document["outputs"]]
    return Checkpoint(Position(*document["start"]), Position(*document["stop"]), outputs)


def _to_json(value: Shard | KnownTypes | Tally) -> object:
    def plain(item: Any) -> object:
        item = item.serialize().to_pybytes() if isinstance(item, pa.Schema) else item
        return base64.b64encode(item).decode() if isinstance(item, bytes) else list(item)

    kind = {Shard: "shard", KnownTypes: "types", Tally: "tally"}[type(value)]
    return orjson.loads(orjson.dumps({kind: value}, plain))


def _from_json(document: Any) -> Shard | KnownTypes | Tally:
    ((kind, value),) = document.items()
    if kind == "tally":
        rows, failures, example = value
        failure = example and Failure(None, example[1] and Source(*example[1]), example[2])
        return Tally(rows, failures, failure)
    if kind == "types":
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(value["schema"])))
        return KnownTypes(**value | {"schema": schema, "certainty": Certainty(value["certainty"])})
    packed = {
        name: value[name] and base64.b64decode(value[name])
        for name in ("tail", "layout", "key_schema")
    }
    return Shard(**value | packed | {"segments": tuple(map(Segment._make, value["segments"]))})
