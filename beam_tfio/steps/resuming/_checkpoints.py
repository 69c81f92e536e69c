"""What a resumable job stores beside its temporary shards. docs/resuming.md describes the formats."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from beam_tfio._threads import map_concurrently
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.datasets.ledger._lineage import Lineage
from beam_tfio.records._block import Failure, Source
from beam_tfio.steps._checks import Findings
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._job_records import read_record, write_record
from beam_tfio.storage.shards._shard_file import Segment, Shard, TemporaryIndex
from beam_tfio.storage.shards._shard_names import ShardNames


class Position(NamedTuple):
    """How far a task has got: a group of fragments, and the rows and failures read from it.

    Rows and failures are counted separately. Each kind comes in a fixed order, but how the two
    interleave can depend on the batching.
    """

    group: int = 0
    rows: int = 0
    failures: int = 0


class Checkpoint(NamedTuple):
    start: Position
    stop: Position
    shards: list[list[Shard]]
    """What this range of the task wrote, for each of the job's sets."""
    findings: list[Findings]
    """For each of the job's steps that reports any."""
    lineage: Lineage


class Checkpoints:
    """A checkpoint is named for where it starts, so a task finds its own with no listing.

    Two attempts at a task may run at once and overwrite each other's checkpoints. That is safe,
    because each checkpoint is valid by itself, and `chain` uses one only if it starts exactly where
    the previous one stopped.
    """

    def __init__(self, sets: Sequence[ShardNames]) -> None:
        self._run = sets[0].run
        self._directories = [names.temporary_directory for names in sets]

    def save(self, task: str, checkpoint: Checkpoint) -> None:
        # The round trip turns named tuples, schemas and bytes into plain JSON values.
        document = orjson.loads(orjson.dumps(checkpoint._asdict(), _as_json))
        write_record(self._location(task, checkpoint.start), document)

    def chain(self, task: str) -> list[Checkpoint]:
        """The checkpoints from a task's start, as far as they reach."""
        chain = []
        position = Position()
        while checkpoint := self._starting_at(task, position):
            chain.append(checkpoint)
            position = checkpoint.stop
        return chain

    def _starting_at(self, task: str, start: Position) -> Checkpoint | None:
        entry = stat(self._location(task, start))
        document = read_record(entry) if entry else None
        if document is None:
            return None
        checkpoint = _parsed(document)
        shards = [
            directory.child(shard.name)
            for directory, some in zip(self._directories, checkpoint.shards, strict=True)
            for shard in some
        ]
        all_shards_exist = all(map_concurrently(stat, shards))
        return checkpoint if all_shards_exist else None

    def _location(self, task: str, start: Position) -> Location:
        position = ".".join(map(str, start))
        return self._directories[0].child(f"{self._run}-{task}-{position}.json")


def _as_json(value: Any) -> object:
    """For orjson, which knows dataclasses, lists and plain values."""
    if isinstance(value, pa.Schema):
        value = value.serialize().to_pybytes()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else list(value)


def _parsed(document: Any) -> Checkpoint:
    return Checkpoint(
        Position(*document["start"]),
        Position(*document["stop"]),
        [list(map(_parsed_shard, shards)) for shards in document["shards"]],
        list(map(_parsed_findings, document["findings"])),
        Lineage(*document["lineage"]),
    )


def _parsed_shard(fields: Any) -> Shard:
    for name in ("tail", "layout", "key_schema"):
        fields[name] = fields[name] and base64.b64decode(fields[name])
    fields["segments"] = tuple(map(Segment._make, fields["segments"]))
    fields["index"] = fields["index"] and TemporaryIndex(*fields["index"])
    return Shard(**fields)


def _parsed_findings(fields: Any) -> Findings:
    good_rows, failures, example, names, types, engines = fields
    if example:
        _, source, reason = example
        example = Failure(None, source and Source(*source), reason)
    if types:
        types["schema"] = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(types["schema"])))
        types = KnownTypes(**types)
    names = None if names is None else tuple(names)
    return Findings(good_rows, failures, example, names, types, tuple(engines))
