"""What is left of a ledger once a job has overwritten its output.

A job without partitions replaces its sets completely. A job with partitions replaces the partitions
that it writes. It also removes the rows that earlier jobs made from the files it has just read, if
they used the same filter or this job has none. Such files are called *remade* here.

An entry that loses only some of its shards stays in the ledger. Its files that lost rows are marked
REPLACED.
"""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import DataError
from beam_tfio.datasets.ledger._entries import Ledger, LedgerEntry, StoredShard, named
from beam_tfio.datasets.ledger._inputs import (
    ALL_ROWS,
    INPUTS,
    NO_ROWS,
    REPLACED,
    is_among,
    of_entries,
    with_column,
)
from beam_tfio.datasets.ledger._target import NO_FILTER, Target
from beam_tfio.storage.shards._shard_names import DEFAULT_TEMPLATE, SetName


class Overwrite(NamedTuple):
    target: Target
    covered: Collection[SetName]
    """The sets that the job replaces."""
    read: pa.Table
    """The files that it has read."""
    partitions: Collection[str] | None
    """The folders that it has rows for. None if its output has no partitions."""


def without_overwritten(ledger: Ledger, overwrite: Overwrite) -> Ledger:
    affected = _affected_ids(ledger, overwrite)
    others = [entry.id for entry in ledger.entries if entry.id not in affected]
    # Where nothing stays, the old list of inputs is not even read.
    tables = [of_entries(ledger.inputs, others) if others else INPUTS.empty_table()]
    entries = []
    for entry in ledger.entries:
        if entry.id not in affected:
            entries.append(entry)
            continue
        has_partitions = overwrite.partitions is not None and any(s.folder for s in entry.shards)
        change = _without_partitions if has_partitions else _without_sets
        rest, inputs = change(ledger, entry, overwrite)
        if rest.shards:
            files = None if entry.files is None else len(inputs)
            entries.append(dataclasses.replace(rest, files=files))
            tables.append(inputs)
    return ledger.changed(entries, pa.concat_tables(tables))


def _affected_ids(ledger: Ledger, overwrite: Overwrite) -> set[str]:
    concerned = [entry for entry in ledger.entries if not entry.sets.isdisjoint(overwrite.covered)]
    if overwrite.partitions is None or not concerned:
        return {entry.id for entry in concerned}
    remade = ledger.inputs["entry"].filter(_is_made_again(ledger.inputs, overwrite))
    with_remade_files = set(remade.unique().to_pylist())
    return {
        entry.id
        for entry in concerned
        if entry.id in with_remade_files
        or any(_is_written_over(shard, entry, overwrite) for shard in entry.shards)
    }


def _is_made_again(inputs: pa.Table, overwrite: Overwrite) -> pa.ChunkedArray:
    """Flags the recorded files that the job has read again, with the same filter or with none."""
    is_read = pc.is_in(inputs["url"], overwrite.read["url"].combine_chunks())
    ours = overwrite.target.recipe.filter
    if ours == NO_FILTER:
        return is_read
    has_our_filter = pc.equal(inputs["filter"], pa.scalar(ours, pa.string())).fill_null(False)
    return pc.and_(is_read, has_our_filter)


def _is_written_over(shard: StoredShard, entry: LedgerEntry, overwrite: Overwrite) -> bool:
    if shard.set_name not in overwrite.covered:
        return False
    if shard.folder:
        return shard.folder in (overwrite.partitions or ())
    # The shard is in the top folder. Rows there are replaced. Failures are kept for the partitions
    # that stay, but only with the default template, in which new shards can continue the numbering.
    return shard.set_name in entry.layout or shard.set_name.template != DEFAULT_TEMPLATE


def _without_sets(
    ledger: Ledger, entry: LedgerEntry, overwrite: Overwrite
) -> tuple[LedgerEntry, pa.Table]:
    rest = dataclasses.replace(
        entry,
        jobs=tuple(job.without(overwrite.covered) for job in entry.jobs),
        shards=tuple(shard for shard in entry.shards if shard.set_name not in overwrite.covered),
    )
    if not rest.layout:
        return rest, INPUTS.empty_table()
    inputs = of_entries(ledger.inputs, [entry.id])
    has_lost_rows = rest.layout != entry.layout
    return rest, _marked_as_replaced(inputs, np.full(len(inputs), has_lost_rows))


def _without_partitions(
    ledger: Ledger, entry: LedgerEntry, overwrite: Overwrite
) -> tuple[LedgerEntry, pa.Table]:
    inputs = of_entries(ledger.inputs, [entry.id])
    with_rows = inputs.filter(pc.not_equal(inputs["rows"], NO_ROWS))
    is_remade = _is_made_again(with_rows, overwrite)
    if entry.files and pc.all(is_remade).as_py():
        return _without_sets(ledger, entry, overwrite)
    shards = [shard for shard in entry.shards if not _is_written_over(shard, entry, overwrite)]
    remade = with_rows.filter(is_remade)
    others = with_rows.filter(pc.invert(is_remade))
    stale = _stale_partitions(remade, others, {shard.folder for shard in shards} - {""}, overwrite)
    rest = entry.with_shards(
        shard
        for shard in shards
        if shard.folder not in stale or shard.set_name not in overwrite.covered
    )
    if not any(shard.set_name in entry.layout for shard in rest.shards):
        return _without_sets(ledger, entry, overwrite)
    if rest.shards == entry.shards:
        return entry, inputs

    partitions = inputs["partitions"].combine_chunks()
    lost = {shard.folder for shard in set(entry.shards) - set(rest.shards)}
    staying = {shard.folder for shard in rest.shards}
    # A file is taken to have lost rows if its partitions are unknown, if one of them lost a shard,
    # or if the top folder ("") did. It leaves the entry only if none of its partitions stays.
    is_unknown = np.array(partitions.is_null(), bool)
    has_lost_some = is_unknown | _holds_any(partitions, lost) | ("" in lost)
    has_some_left = is_unknown | _holds_any(partitions, staying) | ~has_lost_some
    return rest, _marked_as_replaced(inputs, has_lost_some).filter(has_some_left)


def _stale_partitions(
    remade: pa.Table, others: pa.Table, unwritten: set[str], overwrite: Overwrite
) -> set[str]:
    """The unwritten partitions that hold old rows of the files which the job has read again."""
    if remade["partitions"].null_count or others["partitions"].null_count:
        # The ledger does not say which partitions each file's rows went to. An unchanged file goes
        # to the same partitions as before, but a changed one may have old rows in any other.
        unchanged = remade.select(["url", "version"]).join(
            overwrite.read.select(["url", "version"]), ["url", "version"], join_type="left semi"
        )
        is_changed = pc.invert(is_among(remade["url"], unchanged["url"].to_pylist()))
        inseparable = remade.filter(pc.and_(is_changed, remade["version"].is_valid()))
        stale = set()
        mixed = unwritten
    else:
        stale = unwritten & _partitions_of(remade)
        mixed = stale & _partitions_of(others)
        inseparable = remade.filter(_holds_any(remade["partitions"].combine_chunks(), mixed))
    if len(inseparable) and mixed:
        raise DataError(
            f"Cannot overwrite {overwrite.target.prefix}: old rows of "
            f"{named(inseparable['url'].to_pylist())} may lie among those of other files in "
            f"{named(sorted(mixed))}, which this job does not write. Give the job all of the input, "
            "with --sync to redo only what has changed. To replace only some partitions, choose "
            "them with --where."
        )
    return stale


def _partitions_of(inputs: pa.Table) -> set[str]:
    return set(pc.list_flatten(inputs["partitions"]).unique().to_pylist())


def _holds_any(lists: pa.Array, folders: Collection[str]) -> np.ndarray:
    """Flags the lists that contain any of the folders."""
    owners = pc.list_parent_indices(lists).filter(is_among(pc.list_flatten(lists), folders))
    return np.bincount(np.asarray(owners), minlength=len(lists)) > 0


def _marked_as_replaced(inputs: pa.Table, has_lost_rows: np.ndarray) -> pa.Table:
    is_marked = pc.and_(pc.equal(inputs["rows"], ALL_ROWS), pa.array(has_lost_rows, pa.bool_()))
    return with_column(inputs, "rows", pc.if_else(is_marked, REPLACED, inputs["rows"]))
