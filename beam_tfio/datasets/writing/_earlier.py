"""Checks the existing output before a job starts, so that a conflict wastes no work."""

import contextlib

from beam_tfio._errors import ManifestError, OptionError
from beam_tfio.datasets.ledger._damage import refuse_strays
from beam_tfio.datasets.ledger._entries import JobRecord
from beam_tfio.datasets.ledger._fit import (
    refuse_misfit,
    refuse_other_format,
    refuse_other_layout,
    refuse_other_models,
)
from beam_tfio.datasets.ledger._opening import open_ledger
from beam_tfio.datasets.ledger._target import APPEND, FAIL, REPLACE, SYNC, Target
from beam_tfio.datasets.writing._destination import Destination
from beam_tfio.datasets.writing._planning import PendingJob
from beam_tfio.records._manifest import read_manifest
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._commit import recover_first, refuse_existing


def refuse_for_earlier_output(pending: PendingJob, *, recovers: bool = True) -> None:
    """Raises if the job conflicts with the existing output.

    The commit checks again, because another job may write meanwhile. With `recovers`, an
    interrupted commit is finished first. Otherwise nothing is written.
    """
    destinations = pending.destinations
    if any(destination.is_deferred for destination in destinations):
        return
    if_exists = pending.if_exists
    if recovers and if_exists != REPLACE:
        recover_first(pending.commit_prefix(), replaces=False)
    listings = Listings()
    if if_exists == FAIL:
        refuse_existing([destination.names() for destination in destinations], listings)
    for destination in destinations:
        refuse_other_partitioning(destination, listings)
    target = pending.target()
    if if_exists == FAIL or (if_exists == REPLACE and not target.owns_prefix):
        return
    entries = target.entries_among(open_ledger(target, listings).entries)
    if if_exists in (APPEND, SYNC):
        refuse_strays(entries, target, listings)
    if if_exists == APPEND:
        refuse_other_layout(entries, target)
        refuse_other_models(entries, target)
        records = tuple(one.record() for one in pending.sets)
        refuse_misfit(entries, JobRecord("", records), target, compares_types=False)
    else:
        refuse_other_format(entries, target, destinations[0].format.name)


def refuse_other_partitioning(destination: Destination, listings: Listings) -> None:
    adds = destination.if_exists in (APPEND, SYNC)
    if not adds and not destination.partition_by:
        return
    names = destination.names()
    # A damaged manifest is ignored here. A sync or an overwrite repairs it, and an append reports
    # it elsewhere.
    with contextlib.suppress(ManifestError):
        if not (file := names.manifest and listings.get(names.manifest)):
            return
        partitioning = read_manifest(file).partitioning
        keys = tuple(partitioning.schema["columns"]) if partitioning else ()
        if keys != destination.partition_by and (keys or adds):
            raise OptionError(
                f"{names.prefix} is partitioned by {', '.join(keys) or 'nothing'}. Partition the new "
                "rows in the same way, or write to another directory."
            )


def target_to_follow(pending: PendingJob, unseen_by: Target) -> Target | None:
    """The job's own target, if that is the output which a reader's `unseen_by` names."""
    is_deferred = any(destination.is_deferred for destination in pending.destinations)
    if pending.if_exists in (APPEND, SYNC) and not is_deferred:
        target = pending.target()
        names = {target.prefix.name, *(name.prefix for name in target.sets)}
        is_beside = (
            target.directory.as_directory.identity == unseen_by.directory.as_directory.identity
        )
        may_follow = pending.if_exists == APPEND or len(pending.scans) == 1
        if is_beside and unseen_by.prefix.name in names and may_follow:
            return target
    if pending.if_exists == SYNC:
        raise cannot_sync(unseen_by)
    return None


def cannot_sync(unseen_by: Target) -> OptionError:
    return OptionError(
        f"With if_exists='sync', unseen_by ({unseen_by.prefix}) must be the sink's own prefix, and "
        "the job must have one reader and one sink. Join several sinks with WriteTogether, or "
        "leave out unseen_by to make every row again."
    )
