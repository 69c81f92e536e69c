"""A job that reads its own output, and so rewrites it in place.

The entries whose shards the job has read are merged into its new entry, called the *heir*. The heir
inherits their input files, so those still count as done. If the job has dropped or changed rows,
the heir has `is_rewritten` set, and a sync refuses to redo it.
"""

import dataclasses
import functools
import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import OptionError
from beam_tfio.datasets.ledger._entries import (
    JobRecord,
    Ledger,
    LedgerEntry,
    StoredShard,
    merged_entry,
    named,
)
from beam_tfio.datasets.ledger._inputs import (
    is_among,
    of_entries,
    stored_url,
    with_column,
    with_entry_ids,
)
from beam_tfio.datasets.ledger._overwriting import Overwrite
from beam_tfio.datasets.ledger._scope import InputScope
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import SetName


class Rewrite(NamedTuple):
    shards: dict[str, StoredShard]
    """The output's own shards that the job was given, by the URLs under which it saw them."""
    sources: list[LedgerEntry]
    """The entries that hold them."""


def find_rewrite(
    ledger: Ledger, overwrite: Overwrite, scopes: Sequence[InputScope]
) -> Rewrite | None:
    """None unless the job's input includes shards that it replaces."""
    own = [
        shard
        for entry in ledger.entries
        for shard in entry.shards
        if shard.set_name in entry.layout and shard.set_name in overwrite.covered
    ]
    if not own:
        return None
    url_of = functools.partial(_url_of, ledger.directory)
    by_real_path = {_real_path(url_of(shard)): shard for shard in own}
    urls = overwrite.read["url"]
    # Resolving links is slow, so first narrow the inputs down by file name.
    names = pc.replace_substring_regex(urls, "^.*/", "")
    candidates = urls.filter(is_among(names, {shard.name for shard in own})).to_pylist()
    shards = {
        url: by_real_path[path] for url in candidates if (path := _real_path(url)) in by_real_path
    }

    was_any_read = bool(shards)

    # A shard that the job skipped because of a condition or a limit is part of its input too. Look
    # for it under the ledger's directory, and under each path by which a shard was read.
    roots = {url.removesuffix(shard.path) for url, shard in shards.items()}
    for shard in set(own).difference(shards.values()):
        for url in (url_of(shard), *(root + shard.path for root in roots)):
            if any(scope.selects(url) for scope in scopes):
                shards[url] = shard
    pruned = sorted(url for scope in scopes for url in scope.pruned_among(shards))
    if not was_any_read and not pruned:
        return None
    if pruned and overwrite.target.recipe.changes_values:
        raise OptionError(
            f"This job rewrites {overwrite.target.prefix} in place, and its condition leaves out "
            f"whole partitions, with {named(pruned)}. To change only the others, name their folders "
            "as the input. To remove these, use the condition in a job with no other steps."
        )
    given = set(shards.values())
    sources = [entry for entry in ledger.entries if not given.isdisjoint(entry.shards)]
    return Rewrite(shards, sources)


def reads_unrecorded_output(overwrite: Overwrite) -> bool:
    """Whether the job has read a file that is named like a shard of one of its own sets.

    This goes by paths alone, so it detects the rewrite of shards that have no manifest or ledger,
    and whose inputs are therefore unknown.
    """
    directory = overwrite.target.directory
    top = _real_path(stored_url(directory.as_directory)).rstrip("/")
    urls = overwrite.read["url"]
    for name in overwrite.target.sets:
        with_prefix = urls.filter(pc.match_substring(urls, f"/{name.prefix}")).to_pylist()
        names = name.in_directory(directory)
        for url in (url for url in with_prefix if names.has_name(url.rpartition("/")[2])):
            folders = _real_path(url).removeprefix(f"{top}/").split("/")[:-1]
            if all(map(is_partition, folders)):
                return True
    return False


def heir_of(
    ledger: Ledger, rewrite: Rewrite, overwrite: Overwrite, new: LedgerEntry, new_rows: int
) -> tuple[LedgerEntry, pa.Table]:
    """Returns the job's entry, without its new shards, and the inputs that it inherits."""
    (job,) = new.jobs
    old = merged_entry(new.id, rewrite.sources)
    given = set(rewrite.shards.values())

    def is_replaced(shard: StoredShard) -> bool:
        if shard.set_name not in old.layout or shard.set_name not in overwrite.covered:
            return False
        if overwrite.partitions is None or not shard.folder:
            return True
        return shard in given or shard.folder in overwrite.partitions

    rest = old.with_shards(shard for shard in old.shards if not is_replaced(shard))
    replaced_sets = old.layout.intersection(overwrite.covered) - {s.set_name for s in rest.shards}
    changes_values = overwrite.target.recipe.changes_values
    has_same_rows = rest.rows + new_rows == old.rows and not changes_values
    jobs = [_after_rewrite(one, job, replaced_sets) for one in old.jobs]
    if job.models:
        # The rewriting job is recorded too, so that the entry names the models that it ran.
        jobs.append(job)
    heir = dataclasses.replace(
        rest,
        time=new.time,
        jobs=tuple(dict.fromkeys(jobs)),
        is_rewritten=old.is_rewritten or not has_same_rows,
    )
    inputs = of_entries(ledger.inputs, (entry.id for entry in rewrite.sources))
    inputs = with_entry_ids(inputs, {entry.id: new.id for entry in rewrite.sources})
    if not has_same_rows or replaced_sets - job.layout:  # Rows may have gone to other partitions.
        unknown = pa.nulls(len(inputs), inputs["partitions"].type)
        inputs = with_column(inputs, "partitions", unknown)
    return heir, inputs


def _after_rewrite(old: JobRecord, new: JobRecord, replaced: Collection[SetName]) -> JobRecord:
    """The old job's record, with the sets and types that its rows have now."""
    rest = old.without([*replaced, *(record.name for record in new.sets)])
    made_by = next((one.made_by for one in old.sets if one.made_by), None)
    sets = (record._replace(made_by=made_by) for record in new.sets)
    return dataclasses.replace(rest, sets=(*rest.sets, *sets))


def _url_of(directory: Location, shard: StoredShard) -> str:
    return stored_url(directory.child(shard.path))


def _real_path(url: str) -> str:
    return url if "://" in url else os.path.realpath(url)
