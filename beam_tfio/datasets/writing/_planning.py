"""Turns a job's temporary shards into a Delivery, which `_publishing.py` then commits.

A PendingJob describes the outputs before any row is written. Afterwards, `plan_delivery` gives the
shards of each set the same columns, adds any empty shards, and makes a ledger entry for each
part of the input.
"""

import dataclasses
import datetime
import itertools
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

import orjson
import pyarrow as pa

from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema_files import pack_schema
from beam_tfio.datasets._found_types import pack_input_schema
from beam_tfio.datasets._scan import Scan, ScanReport
from beam_tfio.datasets.layouts._snapshots import TableVersion
from beam_tfio.datasets.ledger._comparison import Changes
from beam_tfio.datasets.ledger._entries import JobRecord, LedgerEntry, SetRecord
from beam_tfio.datasets.ledger._inputs import (
    ALL_ROWS,
    LIMITED,
    ListedInput,
    entry_inputs,
    listed_table,
    packed,
    with_column,
)
from beam_tfio.datasets.ledger._lineage import Lineage, with_lineage
from beam_tfio.datasets.ledger._target import APPEND, SYNC, Recipe, Target
from beam_tfio.datasets.writing._destination import Destination
from beam_tfio.records._manifest import Share
from beam_tfio.records._writer import RecordFormat
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._commit import common_prefix
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import SetName, ShardNames


class PendingSet(NamedTuple):
    """What is known of a set before its rows are written."""

    destination: Destination
    has_schema: bool
    shares: tuple[Share, ...]
    made_by: bytes | None
    is_optional: bool = False
    """With no rows it gets no files, where other sets get an empty shard."""

    def record(self, schema: pa.Schema | None = None) -> SetRecord:
        return SetRecord(
            self.destination.names().set_name,
            self.destination.format.name,
            None if schema is None else pack_schema(schema),
            self.shares,
            self.made_by,
            self.is_optional,
        )


@dataclass(frozen=True)
class PendingJob:
    """All that a job's commit needs to know. It holds no step, so it is small to send to a worker."""

    sets: Sequence[PendingSet]
    replaces: Sequence[ShardNames]
    scans: Sequence[Scan]
    recipe: Recipe
    prefix: Location | None = None
    """A command's --output."""
    fingerprint: str | None = None
    """For a job that can be resumed."""

    @property
    def destinations(self) -> list[Destination]:
        return [one.destination for one in self.sets]

    @property
    def if_exists(self) -> str:
        return self.sets[0].destination.if_exists

    @property
    def has_ledger(self) -> bool:
        return any(destination.manifest for destination in self.destinations)

    def with_engines(self, engines: Sequence[str]) -> "PendingJob":
        """A copy whose manifests name what ran the models. Each worker has chosen that itself."""

        def completed(one: PendingSet) -> PendingSet:
            if not one.made_by:
                return one
            document = orjson.loads(one.made_by) | {"engines": engines}
            return one._replace(made_by=orjson.dumps(document))

        return dataclasses.replace(self, sets=list(map(completed, self.sets)))

    def with_tables(self, tables: Sequence[TableVersion]) -> "PendingJob":
        """A copy whose manifests name the version of each Delta or Iceberg table that was read."""
        if not tables:
            return self
        read = [{"format": one.format, "url": one.url, "version": one.version} for one in tables]

        def completed(one: PendingSet) -> PendingSet:
            document = orjson.loads(one.made_by or b"{}")
            document |= {"beam_tfio": version("beam-tfio"), "tables": read}
            return one._replace(made_by=orjson.dumps(document))

        return dataclasses.replace(self, sets=list(map(completed, self.sets)))

    def commit_prefix(self) -> Location:
        own = [destination.names() for destination in self.destinations]
        return self.prefix or common_prefix([*own, *self.replaces])

    def target(self) -> Target:
        def names_of(sets: Iterable[PendingSet]) -> tuple[SetName, ...]:
            return tuple(one.destination.names().set_name for one in sets)

        listed = [one for one in self.sets if one.destination.manifest]
        unlisted = [one for one in self.sets if not one.destination.manifest]
        directory = self.destinations[0].names().directory
        prefixes = [name.prefix for name in names_of(self.sets)]
        return Target(
            prefix=self.prefix or directory.child(_common_words(prefixes)),
            if_exists=self.if_exists,
            sets=names_of(one for one in listed if not one.is_optional),
            optional_sets=names_of(one for one in listed if one.is_optional),
            replaced_sets=(*names_of(unlisted), *(names.set_name for names in self.replaces)),
            owns_prefix=self.prefix is not None,
            recipe=self.recipe,
            allow_new_model=any(one.allow_new_model for one in self.destinations),
            allow_missing_inputs=any(one.allow_missing_inputs for one in self.destinations),
        )


class WrittenPart(NamedTuple):
    """Some input files, and the shards that hold all of their rows and no others."""

    shards: Sequence[Sequence[Shard]]
    """For each of the job's sets, in their final order."""
    read: Iterable[ListedInput]
    lineage: Lineage


class NewEntry(NamedTuple):
    entry: LedgerEntry
    """It has no shards yet, as they get their names under the commit's lock."""
    shards: dict[SetName, list[Shard]]


@dataclass(frozen=True)
class Delivery:
    id: str
    """A retried commit looks for this id in the ledger, to see whether it has already run."""
    job: JobRecord
    entries: list[NewEntry]
    inputs: bytes
    """The entries' input files, as a packed table."""
    changes: list[Changes]
    columns: list[pa.Schema | None]
    """For each set, the columns of a shard that has no rows."""
    tables: list[TableVersion]


def plan_delivery(
    pending: PendingJob,
    parts: Sequence[WrittenPart],
    types: Sequence[KnownTypes],
    reports: Iterable[ScanReport],
) -> Delivery:
    """`types` has the types of each set's rows."""
    reports = list(reports)
    delivery_id = uuid.uuid4().hex[:12]
    time = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    tables_read = [table for report in reports for table in report.tables]
    job = _job_record(pending.with_tables(tables_read), types, reports)
    columns = [
        _stored(one, one.destination.content.columns(known))
        for one, known in zip(pending.sets, types, strict=True)
    ]
    by_set = {
        one.destination.names().set_name: _completed(one, [p.shards[i] for p in parts], columns[i])
        for i, one in enumerate(pending.sets)
    }
    entries = []
    tables = []
    for index, part in enumerate(parts):
        entry_id = f"{delivery_id}.{index}" if len(parts) > 1 else delivery_id
        shards = {name: some[index] for name, some in by_set.items()}
        inputs = _inputs_of(pending, part, entry_id)
        files = len(inputs) if pending.scans else None
        entries.append(NewEntry(LedgerEntry(entry_id, time, (job,), (), files), shards))
        tables.append(inputs)
    changes = [report.changes for report in reports if report.changes]
    all_inputs = packed(pa.concat_tables(tables))
    return Delivery(delivery_id, job, entries, all_inputs, changes, columns, tables_read)


def _job_record(
    pending: PendingJob, types: Sequence[KnownTypes], reports: Sequence[ScanReport]
) -> JobRecord:
    sets = tuple(
        one.record(_stored(one, one.destination.content.schema(known) if one.has_schema else None))
        for one, known in zip(pending.sets, types, strict=True)
        if one.destination.manifest
    )
    # The input's types are recorded for later jobs only if there is one reader and one schema.
    typed = [report for report in reports if report.schema is not None]
    input_schema = found = None
    if len(pending.scans) == 1 and len(typed) == 1:
        input_schema = pack_input_schema(typed[0].schema)
        found = typed[0].found
    return JobRecord(pending.target().prefix.name, sets, pending.recipe.steps, input_schema, found)


def _completed(
    pending: PendingSet, parts: Sequence[Sequence[Shard]], columns: pa.Schema | None
) -> list[list[Shard]]:
    """Returns each part's shards, rewritten where needed so that all have the same columns.

    If the set needs more shards, empty ones are added to the last part.
    """
    destination = pending.destination
    shards = [shard for part in parts for shard in part]
    min_shards = max(destination.num_shards, 1)
    may_have_none = pending.is_optional or destination.if_exists in (APPEND, SYNC)
    if destination.partition_by or (may_have_none and not shards):
        min_shards = 0
    final_shards = destination.format.complete(shards, min_shards, destination.names(), columns)
    # A rewritten shard has lost its folder and key schema, so copy them from the original.
    remaining = iter(map(_in_folder_of, final_shards, shards))
    completed = [[next(remaining) for _ in part] for part in parts]
    completed[-1] += final_shards[len(shards) :]
    return completed


def _in_folder_of(shard: Shard, original: Shard) -> Shard:
    return dataclasses.replace(shard, folder=original.folder, key_schema=original.key_schema)


def _inputs_of(pending: PendingJob, part: WrittenPart, entry_id: str) -> pa.Table:
    recipe = pending.recipe
    # A file that was read in several pieces is reported once for each, so remove duplicates.
    listed = listed_table({one.url: one for one in part.read}.values()).sort_by("url")
    inputs = entry_inputs(
        listed, entry_id, LIMITED if recipe.has_limit else ALL_ROWS, recipe.filter
    )
    written = {shard.folder for shards in part.shards for shard in shards} - {""}
    inputs = with_lineage(inputs, part.lineage, written)
    if any(scan.key for scan in pending.scans):
        return inputs
    return with_column(inputs, "source", pa.nulls(len(inputs), pa.string()))


def _stored(pending: PendingSet, schema: pa.Schema | None) -> pa.Schema | None:
    """A table's files leave out the columns that its folders' names hold."""
    destination = pending.destination
    if schema is None or isinstance(destination.format, RecordFormat):
        return schema
    return pa.schema(field for field in schema if field.name not in destination.partition_by)


def _common_words(prefixes: Sequence[str]) -> str:
    """`data` for `data-train` and `data-test`."""
    if len(set(prefixes)) == 1:
        return prefixes[0]
    words = [re.findall("[-._]*[^-._]+", prefix) for prefix in prefixes]
    alike = itertools.takewhile(lambda some: len(set(some)) == 1, zip(*words, strict=False))
    return "".join(some[0] for some in alike)
