"""Merging an output's small shards, with no change to any row.

Shards are merged only within one set and one partition. The ledger entries whose shards are merged
become one entry, which a later sync can only redo as a whole. So a group takes only as many entries
as fill a shard, and entries made by different models are never grouped.

The merged shards are first written under temporary names. They are then published under the
commit's lock, unless another job has changed the entries meanwhile.
"""

import contextlib
import dataclasses
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from beam_tfio._errors import DataError, NoMatchError, StorageError
from beam_tfio._threads import map_concurrently
from beam_tfio.datasets.ledger._damage import (
    Place,
    damage_in,
    manifests_at,
    refuse_strays,
)
from beam_tfio.datasets.ledger._entries import (
    Ledger,
    LedgerEntry,
    StoredShard,
    merged_entry,
    named,
    token_of,
)
from beam_tfio.datasets.ledger._inputs import with_entry_ids
from beam_tfio.datasets.ledger._opening import open_ledger
from beam_tfio.datasets.ledger._target import SYNC, Target
from beam_tfio.datasets.writing._manifests import publication_of
from beam_tfio.datasets.writing._merging import merged_shards
from beam_tfio.datasets.writing._planning import NewEntry
from beam_tfio.model._provenance import identity_of
from beam_tfio.records._find import InputFile
from beam_tfio.records._manifest import Manifest
from beam_tfio.storage._listing import Listings
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._commit import Publication, abandon, publish, recover_first
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import DEFAULT_TEMPLATE, SetName, new_run


class Compacted(NamedTuple):
    shards_before: int
    shards_after: int


def compact(prefix: Location, shard_bytes: int) -> Compacted:
    recover_first(prefix, replaces=False)
    target = Target(prefix, SYNC, owns_prefix=True)
    listings = Listings()
    ledger = open_ledger(target, listings)
    entries = target.entries_among(ledger.entries)
    if not entries:
        raise NoMatchError(
            f"No manifest lists shards of {prefix}. Give the prefix that the jobs had as --output."
        )
    if damage := list(damage_in(entries, ledger.directory, listings)):
        raise DataError(
            f"Cannot compact {prefix}, as it is not whole: {named(damage)}. Restore that, or run "
            "its job with --sync."
        )
    refuse_strays(entries, target, listings)

    compaction = _Compaction(ledger, entries, shard_bytes, listings)
    before = sum(len(entry.shards) for entry in entries)
    try:
        fewer = compaction.merge()
        if compaction.has_changes:
            publish(prefix, SYNC, lambda now: compaction.publication(target, now))
    except BaseException:
        with contextlib.suppress(StorageError):
            compaction.clear_up(prefix)
        raise
    return Compacted(before, before - fewer)


class _Compaction:
    def __init__(
        self, ledger: Ledger, entries: Sequence[LedgerEntry], shard_bytes: int, listings: Listings
    ) -> None:
        self._directory = ledger.directory
        self._entries = entries
        self._shard_bytes = shard_bytes
        self._listings = listings
        self._run = new_run()
        places = (shard.place for entry in entries for shard in entry.shards)
        self._manifests: dict[Place, Manifest] = manifests_at(places, self._directory, listings)
        self._new: list[NewEntry] = []
        self._new_ids: dict[str, str] = {}

    @property
    def has_changes(self) -> bool:
        return bool(self._new)

    def merge(self) -> int:
        """Writes the merged shards under temporary names. Returns the drop in the shard count."""
        fewer = 0
        for group in self._groups_of_entries():
            entry = merged_entry(uuid.uuid4().hex[:12], group)
            runs = list(self._runs_in(entry))
            merged = [
                (run, shards)
                for run, shards in zip(runs, map_concurrently(self._merged, runs), strict=True)
                if len(shards) < len(run)
            ]
            if not merged:
                continue
            gone = {shard for run, _ in merged for shard in run}
            arriving: dict[SetName, list[Shard]] = defaultdict(list)
            for run, shards in merged:
                arriving[run[0].set_name] += shards
                fewer += len(run) - len(shards)
            rest = entry.with_shards(shard for shard in entry.shards if shard not in gone)
            self._new.append(NewEntry(rest, dict(arriving)))
            self._new_ids |= {one.id: entry.id for one in group}
        return fewer

    def publication(self, target: Target, listings: Listings) -> Publication | None:
        ledger = open_ledger(target, listings)
        # If the ledger has the new entries already, an earlier attempt has committed them.
        if any(entry.id == self._new[0].entry.id for entry in ledger.entries):
            return None
        if token_of(target.entries_among(ledger.entries)) != token_of(self._entries):
            raise StorageError(
                f"Another job has just written to {target.prefix}, so nothing was merged. Run again."
            )
        others = [entry for entry in ledger.entries if entry.id not in self._new_ids]
        after = ledger.changed(others, with_entry_ids(ledger.inputs, self._new_ids))
        return publication_of(ledger, after, self._new, {}, target, listings)

    def clear_up(self, prefix: Location) -> None:
        names = {name for name, _ in self._manifests}
        sets = [name.in_directory(self._directory, self._run) for name in names]
        if sets:
            abandon(sets, finish=True, prefix=prefix)

    def _is_small(self, shard: StoredShard) -> bool:
        return shard.set_name.template == DEFAULT_TEMPLATE and 2 * shard.size <= self._shard_bytes

    def _groups_of_entries(self) -> Iterator[list[LedgerEntry]]:
        """Groups the entries whose small shards can be merged.

        An entry joins the latest group of the same kind that has small shards in one of the same
        places. It starts a new group if there is none, or if a place would then exceed the shard
        size.
        """
        groups: list[tuple[list[LedgerEntry], Counter[Place]]] = []
        last_at: dict[tuple[object, Place], int] = {}
        for entry in self._entries:
            sizes: Counter[Place] = Counter()
            for shard in entry.shards:
                if self._is_small(shard) and shard.set_name in entry.layout:
                    sizes[shard.place] += shard.size
            models = {repr(identity_of(model)) for job in entry.jobs for model in job.models}
            kind = frozenset(models), entry.layout, entry.is_rewritten, entry.files is None
            index = max((last_at.get((kind, place), -1) for place in sizes), default=-1)
            if index < 0 or max((groups[index][1] + sizes).values(), default=0) > self._shard_bytes:
                index = len(groups)
                groups.append(([], Counter()))
            groups[index][0].append(entry)
            groups[index][1].update(sizes)
            last_at |= {(kind, place): index for place in sizes}
        return (group for group, _ in groups)

    def _runs_in(self, entry: LedgerEntry) -> Iterator[list[StoredShard]]:
        """Yields lists of two or more small shards that share a place and fit in one shard."""
        by_place: dict[Place, list[StoredShard]] = defaultdict(list)
        for shard in filter(self._is_small, entry.shards):
            by_place[shard.place].append(shard)
        for shards in by_place.values():
            run: list[StoredShard] = []
            nbytes = 0
            for shard in shards:
                if nbytes + shard.size > self._shard_bytes:
                    if len(run) > 1:
                        yield run
                    run = []
                    nbytes = 0
                run.append(shard)
                nbytes += shard.size
            if len(run) > 1:
                yield run

    def _merged(self, run: Sequence[StoredShard]) -> list[Shard]:
        name, folder = run[0].place
        manifest = self._manifests[name, folder]
        listed = {shard.name: shard for shard in manifest.shards}
        files = []
        for shard in run:
            entry = self._listings.get(self._directory.child(shard.path))
            assert entry is not None
            files.append(
                InputFile(entry, listed[shard.name], manifest.schema, manifest.file_format)
            )
        names = name.in_directory(self._directory, self._run)
        return [dataclasses.replace(one, folder=folder) for one in merged_shards(files, names)]
