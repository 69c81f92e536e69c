"""Checks a ledger against the manifests and the listed shards. No shard is opened."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from beam_tfio._errors import ManifestError, OutputExistsError
from beam_tfio._threads import map_concurrently
from beam_tfio.datasets.ledger._entries import LedgerEntry, StoredShard, named
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.records._manifest import Manifest, read_manifest
from beam_tfio.storage._listing import Listings
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import SetName, ShardNames

Place = tuple[SetName, str]
"""A set, and one of its folders."""

MISSING = "is missing"
CHANGED = "has changed"
UNLISTED = "is in no manifest"


class DamagedShard(NamedTuple):
    entry_id: str
    location: Location
    fault: str
    is_in_manifest: bool
    """True if a manifest also lists the shard, so that every reader notices the damage."""

    def __str__(self) -> str:
        return f"{self.location} {self.fault}"


def names_at(place: Place, directory: Location) -> ShardNames:
    set_name, folder = place
    return set_name.in_directory(directory).in_folder(folder)


def manifests_at(
    places: Iterable[Place], directory: Location, listings: Listings
) -> dict[Place, Manifest]:
    """Those of the places' manifests that are there and can be read."""

    def read(place: Place) -> Manifest | None:
        location = names_at(place, directory).manifest
        with contextlib.suppress(ManifestError):
            if file := location and listings.get(location):
                return read_manifest(file)
        return None

    places = list(dict.fromkeys(places))
    listings.fetch(directory.child(folder) if folder else directory for _, folder in places)
    manifests = zip(places, map_concurrently(read, places), strict=True)
    return {place: manifest for place, manifest in manifests if manifest}


def damage_in(
    entries: Collection[LedgerEntry], directory: Location, listings: Listings
) -> Iterator[DamagedShard]:
    shards = [(entry.id, shard) for entry in entries for shard in entry.shards]
    top_folders = [(shard.set_name, "") for _, shard in shards]
    manifests = manifests_at(
        [*(shard.place for _, shard in shards), *top_folders], directory, listings
    )
    listed = {
        StoredShard(*place, shard.name, shard.records, shard.size)
        for place, manifest in manifests.items()
        for shard in manifest.shards
    }
    for entry_id, shard in shards:
        location = directory.child(shard.path)
        file = listings.get(location)
        if file is None:
            yield DamagedShard(entry_id, location, MISSING, shard in listed)
        elif file.size != shard.size:
            yield DamagedShard(entry_id, location, CHANGED, shard in listed)
        elif shard not in listed or (shard.set_name, "") not in manifests:
            yield DamagedShard(entry_id, location, UNLISTED, is_in_manifest=False)


def refuse_strays(
    entries: Collection[LedgerEntry], target: Target, listings: Listings, more: Iterable[Place] = ()
) -> None:
    """Raises if a file is named like a shard, but no entry lists it.

    The search covers the top folders of the target's sets, the places of the entries' shards, and
    the places in `more`.
    """
    shards = [shard for entry in entries for shard in entry.shards]
    paths = {shard.path for shard in shards}
    top_folders = [(name, "") for name in (*target.sets, *target.optional_sets)]
    places = dict.fromkeys([*top_folders, *(shard.place for shard in shards), *more])
    listings.fetch(names_at(place, target.directory).directory for place in places)
    strays = [
        file.location
        for set_name, folder in places
        for name, file in names_at((set_name, folder), target.directory).existing(listings).items()
        if folder + name not in paths
    ]
    if strays:
        raise OutputExistsError(
            f"Nothing can be added to {target.prefix}, as it has no manifest or ledger that lists "
            f"{named(strays)}. Move that away, write to another prefix, or write all of it again "
            "with --overwrite."
        )
