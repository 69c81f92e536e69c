"""Finds, checks and updates the ledgers that list some shards, for the command line."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from beam_tfio._errors import ManifestError
from beam_tfio.datasets.ledger._damage import UNLISTED, Place, damage_in, manifests_at
from beam_tfio.datasets.ledger._entries import Ledger, LedgerEntry, StoredShard
from beam_tfio.datasets.ledger._inputs import stored_url
from beam_tfio.datasets.ledger._scope import InputScope
from beam_tfio.datasets.ledger._stored import ledger_content, read_ledger
from beam_tfio.records._manifest import Manifest
from beam_tfio.storage._listing import Entry, Listings
from beam_tfio.storage._location import Location
from beam_tfio.storage._output_directories import ledgers_in, output_directories
from beam_tfio.storage._writing import write_whole
from beam_tfio.storage.shards._lock import Lock, with_lock
from beam_tfio.storage.shards._shard_names import SetName, manifest_name, prefix_of_ledger


def entries_behind(patterns: Sequence[Location]) -> Iterator[LedgerEntry]:
    """The entries that have a shard which the patterns select."""
    listings = Listings()
    scope = InputScope(patterns)
    for file in ledgers_in(output_directories(patterns, listings), listings):
        entries: Sequence[LedgerEntry] = ()
        # A damaged ledger is skipped, because the rows can be described without their history.
        with contextlib.suppress(ManifestError):
            entries = read_ledger(file).entries
        for entry in entries:
            if any(_is_selected(shard, file.location.parent, scope) for shard in entry.shards):
                yield entry


def ledger_faults(
    ledgers: Sequence[Entry], patterns: Sequence[Location], listings: Listings
) -> Iterator[str]:
    """Yields a message for each difference between the selected shards and their ledger.

    Damage that a shard's manifest also reveals is left out, because every reader reports that.
    """
    scope = InputScope(patterns)
    for file in ledgers:
        directory = file.location.parent
        try:
            ledger = read_ledger(file)
            _ = ledger.inputs  # Reading them checks their checksums.
        except ManifestError as error:
            yield str(error)
            continue
        entries = [
            entry.with_shards(s for s in entry.shards if _is_selected(s, directory, scope))
            for entry in ledger.entries
        ]
        for damage in damage_in(entries, directory, listings):
            # UNLISTED is not a fault here: deleting a manifest leaves the shards intact.
            if not damage.is_in_manifest and damage.fault != UNLISTED:
                yield f"{damage}, and {file.location} lists it. Run its job with --sync."
        recorded = {shard.path for entry in ledger.entries for shard in entry.shards}
        places = (shard.place for entry in entries for shard in entry.shards)
        for (name, folder), manifest in manifests_at(places, directory, listings).items():
            for shard in _stored_shards(name, folder, manifest):
                if shard.path not in recorded and _is_selected(shard, directory, scope):
                    yield f"{directory.child(shard.path)} is in its manifest, and not in {file.location}."


def accept_indexed(file: Entry, indexed: Sequence[tuple[Location, Manifest]]) -> None:
    """Updates the ledger in `file` to match the manifests that were rebuilt at those locations.

    This is for shards that the user changed on purpose. Each entry whose shards differ is marked as
    rewritten, so that a sync does not undo the change.
    """
    root = file.location.parent
    prefix = prefix_of_ledger(file.name) or ""

    def update(lock: Lock) -> None:
        ledger = read_ledger(lock.listings[root][file.name])
        sets = {manifest_name(one.pattern): one for entry in ledger.entries for one in entry.sets}
        manifests = {
            (sets[location.name], location.parent.text.removeprefix(root.text)): manifest
            for location, manifest in indexed
            if location.name in sets
        }
        changed = _with_shards_of(ledger, manifests)
        if changed.entries != ledger.entries:
            write_whole(file.location, [ledger_content(changed)])

    if any(location.name.startswith(f"_{prefix}") for location, _ in indexed):
        with_lock(root.child(prefix), update)


def _with_shards_of(ledger: Ledger, manifests: Mapping[Place, Manifest]) -> Ledger:
    """Returns the ledger with its shards at each of those places updated to match the manifest."""
    unclaimed = {
        shard.path: shard
        for place, manifest in manifests.items()
        for shard in _stored_shards(*place, manifest)
    }
    shards_by_entry = []
    for entry in ledger.entries:
        # A shard at such a place is swapped for the manifest's, or dropped if the manifest lacks it.
        updated = (unclaimed.pop(s.path, None) if s.place in manifests else s for s in entry.shards)
        shards_by_entry.append(list(filter(None, updated)))
    # The remaining shards are in no entry, and their inputs are unknown. Each is added to the last
    # entry of its set.
    last_entry = {name: index for index, entry in enumerate(ledger.entries) for name in entry.sets}
    for shard in unclaimed.values():
        shards_by_entry[last_entry[shard.set_name]].append(shard)
    entries = list(map(_rewritten, ledger.entries, shards_by_entry))
    return ledger.changed(entries, ledger.inputs)


def _rewritten(entry: LedgerEntry, shards: Sequence[StoredShard]) -> LedgerEntry:
    if tuple(shards) == entry.shards:
        return entry
    return dataclasses.replace(entry, shards=tuple(shards), is_rewritten=True)


def _stored_shards(name: SetName, folder: str, manifest: Manifest) -> list[StoredShard]:
    return [StoredShard(name, folder, one.name, one.records, one.size) for one in manifest.shards]


def _is_selected(shard: StoredShard, directory: Location, scope: InputScope) -> bool:
    return scope.selects(stored_url(directory.child(shard.path)))
