"""Entries for sets that have a manifest and no ledger.

Version 0.1 kept a list of inputs in each manifest, and `beam-tfio index` keeps none. The next commit
to such a set stores these entries in a ledger.
"""

import contextlib
import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from beam_tfio._errors import ManifestError
from beam_tfio._threads import map_concurrently
from beam_tfio.columns._schema_files import schema_from_json
from beam_tfio.datasets._found_types import FoundTypes
from beam_tfio.datasets.ledger._entries import (
    JobRecord,
    Ledger,
    LedgerEntry,
    SetRecord,
    StoredShard,
)
from beam_tfio.datasets.ledger._inputs import ALL_ROWS, ListedInput, entry_inputs, listed_table
from beam_tfio.datasets.ledger._target import FAIL, Target
from beam_tfio.records._find import FAILURES_PART
from beam_tfio.records._manifest import Manifest, manifest_of, read_manifest
from beam_tfio.storage._listing import Listings
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import SetName, manifest_name, set_of_manifest


class _Found(NamedTuple):
    name: SetName
    manifest: Manifest

    @property
    def history(self) -> dict[str, Any]:
        return self.manifest.history or {}


def adopted(target: Target, known: Collection[SetName], listings: Listings) -> list[Ledger]:
    """A ledger of one entry for each group of the target's sets that have the same inputs."""
    found = list(_manifests_of(target, known, listings))
    failures = [one for one in found if _holds_failures(one.name, target)]
    by_inputs: dict[bytes, list[_Found]] = defaultdict(list)
    for one in found:
        if not _holds_failures(one.name, target):
            by_inputs[orjson.dumps(one.history.get("inputs"))].append(one)
    groups = [_of_the_target(same_inputs, target) for same_inputs in by_inputs.values()]
    groups = [group for group in groups if group]
    # The sets of failures join the first group.
    if failures:
        groups = [(groups[0] if groups else []) + failures, *groups[1:]]
    return [_ledger_of(group, target) for group in groups]


def _holds_failures(name: SetName, target: Target) -> bool:
    return name in target.optional_sets or name.prefix.endswith(FAILURES_PART)


def _manifests_of(
    target: Target, known: Collection[SetName], listings: Listings
) -> Iterator[_Found]:
    """Reads the manifests that may belong to the target, except those of the `known` sets."""
    listing = listings[target.directory]
    names = dict.fromkeys(target.named_sets)
    prefix = target.prefix.name
    # Search the listing if the job may change sets that it does not name, or if it names none.
    may_change_other_sets = target.owns_prefix and target.if_exists != FAIL
    if may_change_other_sets or not names:
        for name in filter(None, map(set_of_manifest, listing)):
            is_split = target.owns_prefix and name.prefix.startswith(f"{prefix}-")
            if is_split or name.prefix in (prefix, prefix + FAILURES_PART):
                names[name] = None
    for name in names:
        file = listing.get(manifest_name(name.pattern))
        if file and name not in known:
            # A damaged manifest is an error only if the job appends to that set or syncs it.
            needs_it = target.follows_input and name in target.sets
            with contextlib.nullcontext() if needs_it else contextlib.suppress(ManifestError):
                yield _Found(name, read_manifest(file))


def _of_the_target(group: list[_Found], target: Target) -> list[_Found]:
    """Keeps the sets in the group that belong to the target.

    The name does not settle it: `data-small` may be a split of `data`, or another job's output.
    Such sets belong to the target only if they were split in the same way and their shares add up
    to 1.
    """
    own = [
        one
        for one in group
        if one.name in target.named_sets or one.name.prefix == target.prefix.name
    ]
    splits = [one for one in group if one.name.prefix != target.prefix.name and one.manifest.shares]
    shares = [one.manifest.shares[-1] for one in splits]
    is_one_split = len({(share.by, share.seed) for share in shares}) == 1
    if is_one_split and math.isclose(sum(s.stop - s.start for s in shares), 1, abs_tol=1e-6):
        return own + [one for one in splits if one not in own]
    return own


def _ledger_of(group: list[_Found], target: Target) -> Ledger:
    first = group[0]
    shards = tuple(shard for one in group for shard in _shards_of(one, target.directory))
    entry_id = hashlib.sha256(repr((first.name, shards)).encode()).hexdigest()[:12]
    sets = tuple(
        SetRecord(
            name,
            manifest.file_format,
            manifest.schema,
            manifest.shares,
            manifest.made_by,
            _holds_failures(name, target),
        )
        for name, manifest in group
    )
    history = {"inputs": []} if sets[0].is_optional else first.history
    try:
        inputs = history.get("inputs")
        listed = listed_table(
            ListedInput(url, size, version, None, None) for url, size, version in inputs or ()
        )
        schema = history.get("input_schema")
        packed_types = (
            schema and FoundTypes.of_schema(schema_from_json(schema, "the manifest")).packed()
        )
    except (TypeError, ValueError, pa.ArrowException):
        # Treat a malformed history as a missing one.
        inputs = None
        listed = listed_table([])
        schema = None
        packed_types = None
    job = JobRecord(
        output=target.prefix.name,
        sets=sets,
        input_schema=schema and orjson.dumps(schema),
        input_found=packed_types,
    )
    entry = LedgerEntry(entry_id, None, (job,), shards, None if inputs is None else len(listed))
    table = entry_inputs(listed, entry_id, ALL_ROWS, None)
    return Ledger(target.directory, (), (entry,), None, lambda: table)


def _shards_of(found: _Found, directory: Location) -> Iterator[StoredShard]:
    names = found.name.in_directory(directory)
    partitioning = found.manifest.partitioning
    folders = list(partitioning.records) if partitioning else []
    below = map_concurrently(lambda folder: manifest_of(names.in_folder(folder)), folders)
    for folder, manifest in [("", found.manifest), *zip(folders, below, strict=True)]:
        if manifest is None and partitioning:
            # The partition is gone. Record a placeholder shard for it, which the check for damage
            # will then report as missing.
            yield StoredShard(found.name, folder, names.name(0, 1), partitioning.records[folder], 0)
        for shard in manifest.shards if manifest else ():
            yield StoredShard(found.name, folder, shard.name, shard.records, shard.size)
