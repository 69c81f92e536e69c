"""What a ledger holds, as plain values."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from beam_tfio._threads import lazy
from beam_tfio.model._provenance import identity_of
from beam_tfio.records._manifest import Share
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import SetName

_MOST_NAMED = 3


class SetRecord(NamedTuple):
    """One of the sets that a job wrote."""

    name: SetName
    file_format: str
    schema: bytes | None = None
    shares: tuple[Share, ...] = ()
    made_by: bytes | None = None
    is_optional: bool = False
    """True for a set of failures, which has files only if there are any."""


@dataclass(frozen=True)
class JobRecord:
    """How an entry's rows were made. Repeated runs of one job normally have equal records."""

    output: str
    """The last part of the job's prefix."""
    sets: tuple[SetRecord, ...]
    steps: str | None = None
    """A fingerprint of how the job turned input files into rows, or None if it has none."""
    input_schema: bytes | None = None
    """The types in which the input was read."""
    input_found: bytes | None = None
    """The types inferred from this job's own input files, as packed FoundTypes."""

    @property
    def layout(self) -> frozenset[SetName]:
        """The sets that its rows went to."""
        return frozenset(one.name for one in self.sets if not one.is_optional)

    @property
    def models(self) -> list[dict[str, Any]]:
        return models_in(one.made_by for one in self.sets if not one.is_optional)

    def record_of(self, name: SetName) -> SetRecord | None:
        return next((one for one in self.sets if one.name == name), None)

    def without(self, names: Collection[SetName]) -> "JobRecord":
        sets = tuple(one for one in self.sets if one.name not in names)
        return dataclasses.replace(self, sets=sets)


class StoredShard(NamedTuple):
    set_name: SetName
    folder: str
    """The partition's path with a closing slash, or empty."""
    name: str
    records: int
    size: int

    @property
    def path(self) -> str:
        return self.folder + self.name

    @property
    def place(self) -> tuple[SetName, str]:
        """The shards of one place share a manifest."""
        return self.set_name, self.folder


@dataclass(frozen=True)
class LedgerEntry:
    id: str
    time: str | None
    jobs: tuple[JobRecord, ...]
    """There are several once entries have been merged."""
    shards: tuple[StoredShard, ...]
    files: int | None
    """The number of input files. None if the rows did not come from files, or it is unknown."""
    is_rewritten: bool = False
    """Whether rows were dropped or changed afterwards, so that its inputs would give other rows."""

    @lazy
    def layout(self) -> frozenset[SetName]:
        """The sets that the entry's rows went to. Sets of failures are not included."""
        return frozenset().union(*(job.layout for job in self.jobs))

    @lazy
    def sets(self) -> frozenset[SetName]:
        """The layout, plus any other set in which the entry has shards, such as its failures."""
        return self.layout | {shard.set_name for shard in self.shards}

    @property
    def rows(self) -> int:
        return sum(shard.records for shard in self.shards if shard.set_name in self.layout)

    @property
    def failures(self) -> int:
        return sum(shard.records for shard in self.shards) - self.rows

    def with_shards(self, shards: Iterable[StoredShard]) -> "LedgerEntry":
        return dataclasses.replace(self, shards=tuple(shards))


class LastCommit(NamedTuple):
    id: str
    run: str
    job: str | None
    """The fingerprint of a job that could be resumed."""
    rows: dict[str, int]
    """What it added to each set, by the set's pattern."""


@dataclass(frozen=True)
class Ledger:
    directory: Location
    names: tuple[str, ...]
    """The stored files that it was read from."""
    entries: tuple[LedgerEntry, ...]
    last: LastCommit | None
    read_inputs: Callable[[], pa.Table]

    @lazy
    def inputs(self) -> pa.Table:
        """A row for each input file of each entry. It may be long, so it is read only if needed."""
        return self.read_inputs()

    def changed(self, entries: Iterable[LedgerEntry], inputs: pa.Table) -> "Ledger":
        return dataclasses.replace(self, entries=tuple(entries), read_inputs=lambda: inputs)


def merged_entry(entry_id: str, entries: Collection[LedgerEntry]) -> LedgerEntry:
    """One entry for several, whose rows are about to be mixed."""
    counts = [entry.files for entry in entries]
    return LedgerEntry(
        id=entry_id,
        time=max((entry.time for entry in entries if entry.time), default=None),
        jobs=tuple(dict.fromkeys(job for entry in entries for job in entry.jobs)),
        shards=tuple(shard for entry in entries for shard in entry.shards),
        files=None if None in counts else sum(filter(None, counts)),
        is_rewritten=any(entry.is_rewritten for entry in entries),
    )


def models_in(makers: Iterable[bytes | None]) -> list[dict[str, Any]]:
    """The different models that some `made_by` documents name."""
    documents = [orjson.loads(one) for one in dict.fromkeys(makers) if one]
    models = (model for document in documents for model in document.get("models", ()))
    return list({repr(identity_of(model)): model for model in models}.values())


def token_of(entries: Iterable[LedgerEntry]) -> str:
    """A text that changes when another job changes these entries."""
    facts = [(entry.id, len(entry.shards)) for entry in entries]
    return hashlib.sha256(orjson.dumps(facts)).hexdigest()


def named(urls: Iterable[object]) -> str:
    """The first few files, for a message."""
    distinct = list(dict.fromkeys(map(str, urls)))
    others = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {others:,} more" if others > 0 else "")
