"""Works out which files a commit changes, from the ledger before and after it.

`publication_of` takes three steps. It gives the new shards their final names, numbered after the
shards that stay. It builds a manifest for each place (one folder of a set) that changes. Then it
serialises the new ledger. Nothing is written here: the result is a Publication for the commit to
carry out.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import orjson
import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._schema import widest
from beam_tfio.columns._schema_files import pack_schema, schema_to_json, unpack_schema
from beam_tfio.datasets.ledger._damage import Place, manifests_at
from beam_tfio.datasets.ledger._entries import (
    Ledger,
    LedgerEntry,
    SetRecord,
    StoredShard,
    models_in,
)
from beam_tfio.datasets.ledger._inputs import of_entries
from beam_tfio.datasets.ledger._opening import location_for
from beam_tfio.datasets.ledger._stored import ledger_content
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.datasets.writing._planning import NewEntry
from beam_tfio.records._manifest import Manifest, Partitioning
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._commit import NewSet, Publication, by_final_name
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import SetName, ShardNames


class OwnSet(NamedTuple):
    """A set that the job writes."""

    names: ShardNames
    record: SetRecord | None
    """None if it gets no manifest, and so no place in the ledger."""
    partition_by: tuple[str, ...]


def publication_of(
    before: Ledger,
    after: Ledger,
    new: Sequence[NewEntry],
    own: Mapping[SetName, OwnSet],
    target: Target,
    listings: Listings,
) -> Publication:
    """Returns the changes that turn the output of `before` into that of `after` plus `new`.

    `after.entries` has only the entries that stay, but `after.inputs` includes the new entries'
    files.
    """
    staying = [*after.entries, *(one.entry for one in new)]
    files = _Files(before.entries, staying, own, target)
    added = [entry for entry in files.name_shards(new) if entry.shards or entry.files]
    entries = [*after.entries, *(entry for entry in added if entry.sets)]
    sets = files.new_sets(entries, listings)
    old = [before.directory.child(name) for name in before.names]
    if not entries and not target.sets:
        return Publication(sets, old_ledgers=old)
    location = location_for(before, target)
    inputs = of_entries(after.inputs, (entry.id for entry in entries))
    content = ledger_content(after.changed(entries, inputs))
    return Publication(sets, (location, content), [one for one in old if one.name != location.name])


class _Files:
    def __init__(
        self,
        before: Sequence[LedgerEntry],
        staying: Sequence[LedgerEntry],
        own: Mapping[SetName, OwnSet],
        target: Target,
    ) -> None:
        self._own = own
        self._target = target
        kept = {shard for entry in staying for shard in entry.shards}
        self._kept: dict[Place, set[str]] = defaultdict(set)
        for shard in kept:
            self._kept[shard.place].add(shard.name)
        lost = (shard for entry in before for shard in entry.shards if shard not in kept)
        self._places_with_losses = list(dict.fromkeys(shard.place for shard in lost))
        self._arriving: dict[Place, dict[str, Shard]] = {}

    def name_shards(self, new: Sequence[NewEntry]) -> list[LedgerEntry]:
        """Gives the new entries, each with its shards under their final names."""
        by_place: dict[Place, list[tuple[int, Shard]]] = defaultdict(list)
        for index, one in enumerate(new):
            for name, shards in one.shards.items():
                for shard in shards:
                    by_place[name, shard.folder].append((index, shard))
        stored = [list(one.entry.shards) for one in new]
        for place, pairs in by_place.items():
            # Empty shards get the last numbers.
            pairs.sort(key=lambda pair: not pair[1].records)
            names = self._names_at(place)
            first = names.next_number(self._kept[place])
            self._arriving[place] = by_final_name(names, [shard for _, shard in pairs], first)
            if self._has_manifest(place[0]):
                for (index, shard), final in zip(pairs, self._arriving[place], strict=True):
                    stored[index].append(StoredShard(*place, final, shard.records, shard.size))
        return [one.entry.with_shards(some) for one, some in zip(new, stored, strict=True)]

    def new_sets(self, entries: Sequence[LedgerEntry], listings: Listings) -> list[NewSet]:
        places = self._changed_places()
        by_place: dict[Place, dict[str, LedgerEntry]] = defaultdict(dict)
        for entry in entries:
            for place in {(name, "") for name in entry.sets} | {s.place for s in entry.shards}:
                by_place[place][entry.id] = entry
        # An old manifest is needed where shards are kept, and in the top folder of a set that still
        # has entries, because that one describes the partitions.
        needed = [p for p in places if self._kept[p] or (by_place[p] and not p[1])]
        old = manifests_at(needed, self._target.directory, listings)
        sets = []
        for place in places:
            manifest = self._manifest_at(place, list(by_place[place].values()), old.get(place))
            is_foreign = place[0] not in self._own and place not in self._places_with_losses
            sets.append(
                NewSet(
                    self._names_at(place),
                    self._arriving.get(place, {}),
                    manifest.to_json() if manifest else None,
                    needs_manifest=is_foreign,
                    keeps=frozenset(self._kept[place]),
                )
            )
        return sets

    def _changed_places(self) -> list[Place]:
        """The places that the commit updates. Each set's top folder precedes its partitions."""
        target = self._target
        places = [*self._arriving, *self._places_with_losses]
        sets = list(target.sets) if target.follows_input else [*self._own, *target.replaced_sets]
        sets += [name for name, _ in places]
        order = {name: index for index, name in enumerate(dict.fromkeys([*self._own, *sets]))}
        distinct = dict.fromkeys([*((name, "") for name in sets), *places])
        return sorted(distinct, key=lambda place: (order[place[0]], place[1] != ""))

    def _manifest_at(
        self, place: Place, entries: Sequence[LedgerEntry], old: Manifest | None
    ) -> Manifest | None:
        name, folder = place
        own = self._own.get(name)
        records = _records_of(name, entries)
        if not records and not folder and own and own.record and not own.record.is_optional:
            records = [own.record]
        if not records or not self._has_manifest(name):
            return None
        kept = [shard for shard in (old.shards if old else ()) if shard.name in self._kept[place]]
        arriving = self._arriving.get(place, {})
        added = [dataclasses.replace(shard, name=final) for final, shard in arriving.items()]
        return Manifest(
            file_format=records[-1].file_format,
            shards=(*kept, *added),
            schema=_schema_of(records),
            shares=records[-1].shares,
            made_by=_made_by(record.made_by for record in records),
            partitioning=None if folder else self._partitioning(name, entries, old),
        )

    def _partitioning(
        self, name: SetName, entries: Iterable[LedgerEntry], old: Manifest | None
    ) -> Partitioning | None:
        records: dict[str, int] = defaultdict(int)
        for shard in (shard for entry in entries for shard in entry.shards):
            if shard.set_name == name and shard.folder:
                records[shard.folder] += shard.records
        written = {place: new for place, new in self._arriving.items() if place[0] == name}
        own = self._own.get(name)
        earlier = old and old.partitioning
        if not (own.partition_by if own else earlier):
            return None
        schemas = {shard.key_schema for new in written.values() for shard in new.values()}
        if earlier and any(kept for (one, _), kept in self._kept.items() if one == name):
            schemas.add(orjson.dumps(earlier.schema))
        keys = own.partition_by if own else earlier.schema["columns"] if earlier else ()
        untyped = pa.schema((key, pa.null()) for key in keys)
        schema = functools.reduce(
            widest, map(unpack_schema, sorted(filter(None, schemas))), untyped
        )
        folders = tuple(sorted(folder for _, folder in written))
        return Partitioning(schema_to_json(schema), dict(records), folders)

    def _has_manifest(self, name: SetName) -> bool:
        return name not in self._own or self._own[name].record is not None

    def _names_at(self, place: Place) -> ShardNames:
        name, folder = place
        own = self._own.get(name)
        return (own.names if own else name.in_directory(self._target.directory)).in_folder(folder)


def _records_of(name: SetName, entries: Sequence[LedgerEntry]) -> list[SetRecord]:
    """The SetRecords that the entries' jobs have for a set.

    Entries with no rows in the set are ignored, unless no entry has any.
    """
    with_rows = [e for e in entries if any(s.records and s.set_name == name for s in e.shards)]
    jobs = dict.fromkeys(job for entry in with_rows or entries for job in entry.jobs)
    return [record for job in jobs if (record := job.record_of(name))]


def _schema_of(records: Sequence[SetRecord]) -> bytes | None:
    """One schema for the rows of several jobs."""
    packed = list(dict.fromkeys(record.schema for record in records))
    if len(packed) == 1:
        return packed[0]
    if None in packed:
        return None
    try:
        return pack_schema(functools.reduce(widest, map(unpack_schema, packed)))
    except DataError:
        # Types can conflict only after some partitions were overwritten. Each partition's manifest
        # has its own types, so the latest schema will do here.
        return records[-1].schema


def _made_by(makers: Iterable[bytes | None]) -> bytes | None:
    """Combines the `made_by` documents of several jobs into one."""
    distinct = [one for one in dict.fromkeys(makers) if one]
    if len(distinct) <= 1:
        return distinct[0] if distinct else None
    documents = list(map(orjson.loads, distinct))
    inputs = dict.fromkeys(one for document in documents for one in document.get("inputs", ()))
    engines = sorted({one for document in documents for one in document.get("engines", ())})
    together = {"models": models_in(distinct), "inputs": list(inputs), "engines": engines}
    return orjson.dumps(documents[-1] | together)
