"""Commits a delivery: decides which of the earlier output stays, and adds the new shards.

Everything is decided under the commit's lock, from the ledger as it is at that moment. An append or
a sync goes through `_after_following`, which applies the result of comparing the ledger with the
input. Any other job goes through `_after_overwriting`, which removes what the new rows replace.
`publication_of` then turns the result into changes to files.
"""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import DataError, StorageError
from beam_tfio.datasets._partitions import partition_of
from beam_tfio.datasets.ledger._comparison import Changes, Comparison
from beam_tfio.datasets.ledger._damage import refuse_strays
from beam_tfio.datasets.ledger._entries import LastCommit, Ledger, named, token_of
from beam_tfio.datasets.ledger._fit import refuse_misfit, refuse_other_models
from beam_tfio.datasets.ledger._in_place import find_rewrite, heir_of, reads_unrecorded_output
from beam_tfio.datasets.ledger._inputs import is_among, of_entries, unpacked, with_entry_ids
from beam_tfio.datasets.ledger._opening import open_ledger
from beam_tfio.datasets.ledger._overwriting import Overwrite, without_overwritten
from beam_tfio.datasets.ledger._recognition import find_moves, marks_in
from beam_tfio.datasets.ledger._scope import InputScope
from beam_tfio.datasets.ledger._target import REPLACE, SYNC
from beam_tfio.datasets.writing._earlier import refuse_other_partitioning
from beam_tfio.datasets.writing._manifests import OwnSet, publication_of
from beam_tfio.datasets.writing._planning import Delivery, NewEntry, PendingJob
from beam_tfio.storage._listing import Listings
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._commit import Publication, publish
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import SetName


def commit_delivery(pending: PendingJob, delivery: Delivery) -> list[Location]:
    """Gives the files that the job has published."""
    publishing = _Publishing(pending, delivery)
    publish(pending.commit_prefix(), pending.if_exists, publishing.decide)
    return publishing.files


class _Publishing:
    def __init__(self, pending: PendingJob, delivery: Delivery) -> None:
        self._pending = pending
        self._delivery = delivery
        self._target = pending.target()
        self.files: list[Location] = []

    def decide(self, listings: Listings) -> Publication | None:
        delivery = self._delivery
        before = open_ledger(self._target, listings)
        own = [entry for entry in before.entries if entry.id.startswith(delivery.id)]
        # An earlier attempt may have committed this delivery already.
        if own or (before.last and before.last.id == delivery.id):
            self.files = [before.directory.child(s.path) for entry in own for s in entry.shards]
            return None
        for destination in self._pending.destinations:
            refuse_other_partitioning(destination, listings)

        new = delivery.entries
        new_inputs = unpacked(delivery.inputs)
        # If the rows did not come from one of our readers, their input files are unknown. A sync
        # must then replace the whole output.
        can_follow = self._pending.scans or self._target.if_exists != SYNC
        if self._target.follows_input and can_follow:
            staying = self._after_following(before, new_inputs, listings)
        else:
            staying, new, new_inputs = self._after_overwriting(before, new_inputs)
        if self._target.follows_input:
            new = self._with_empty_shards(staying, new)
        after = staying.changed(staying.entries, pa.concat_tables([staying.inputs, new_inputs]))
        after = dataclasses.replace(after, last=self._last_commit())
        publication = publication_of(before, after, new, self._own_sets(), self._target, listings)
        self.files = [step.target for one in publication.sets for step in one.moves]
        return publication

    def _after_following(self, ledger: Ledger, read: pa.Table, listings: Listings) -> Ledger:
        """Returns the part of the ledger that stays after an append or a sync."""
        target = self._target
        delivery = self._delivery
        all_changes = [one for one in delivery.changes if one.sets == target.sets]
        token = token_of(target.entries_among(ledger.entries))
        if any(changes.token != token for changes in all_changes):
            raise StorageError(
                f"Another job has just written to {target.prefix}, so nothing was added. Run again."
            )
        if len(all_changes) < len(self._pending.scans):
            all_changes.append(self._compared_now(ledger, read, listings))
        inputs = ledger.inputs
        for changes in all_changes:
            inputs = changes.moves.applied_to(inputs)
        dropped = {entry_id for changes in all_changes for entry_id in changes.dropped}
        entries = [entry for entry in ledger.entries if entry.id not in dropped]

        shards = [pair for new in delivery.entries for pair in _each_shard(new)]
        places = [(name, shard.folder) for name, shard in shards]
        refuse_strays(target.entries_among(ledger.entries), target, listings, places)
        if shards:
            neighbours = target.entries_among(entries)
            refuse_other_models(neighbours, target)
            refuse_misfit(neighbours, delivery.job, target)
        return ledger.changed(entries, of_entries(inputs, (entry.id for entry in entries)))

    def _compared_now(self, ledger: Ledger, read: pa.Table, listings: Listings) -> Changes:
        """Compares the ledger with the files that were read, at commit time.

        This is for a reader that made no comparison with this output, and so skipped no file for
        it.
        """
        target = self._target
        if target.if_exists == SYNC:
            # The job has made new rows from every file that it read. With `steps=None` no entry
            # matches the recipe, so the comparison drops all entries that came from those files.
            recipe = dataclasses.replace(target.recipe, steps=None)
            target = dataclasses.replace(target, recipe=recipe)
        scans = [scan for scan in self._pending.scans if not scan.options.unseen_by]
        scope = InputScope.of_all([scan.scope() for scan in scans])
        scope = dataclasses.replace(scope, tables=self._delivery.tables)

        comparison = Comparison(ledger, target, [read], marks_in, scope, listings)
        if target.if_exists == SYNC:
            comparison.refuse_what_cannot_stay()
        if twice := read["url"].filter(~comparison.to_read()).to_pylist():
            raise DataError(
                f"{target.prefix} has the rows of {named(twice)} already. Give the source that "
                "prefix as unseen_by."
            )
        return comparison.changes

    def _with_empty_shards(self, staying: Ledger, new: list[NewEntry]) -> list[NewEntry]:
        """A set with no rows has one empty shard, so that its glob still matches."""
        filled = {shard.set_name for entry in staying.entries for shard in entry.shards}
        filled |= {name for one in new for name, _ in _each_shard(one)}
        shards = dict(new[-1].shards)
        for one, columns in zip(self._pending.sets, self._delivery.columns, strict=True):
            destination = one.destination
            names = destination.names()
            if not (names.set_name in filled or one.is_optional or destination.partition_by):
                shards[names.set_name] = destination.format.complete([], 1, names, columns)
        return [*new[:-1], new[-1]._replace(shards=shards)]

    def _after_overwriting(
        self, ledger: Ledger, read: pa.Table
    ) -> tuple[Ledger, list[NewEntry], pa.Table]:
        """Returns the ledger that stays, the new entries, and the new entries' inputs.

        If the job rewrites its own output, the new entries become one that inherits the old inputs.
        """
        target = self._target
        new = self._delivery.entries
        shards = [pair for one in new for pair in _each_shard(one)]
        partitions = None
        has_partitions = any(one.partition_by for one in self._pending.destinations)
        if has_partitions and target.if_exists != SYNC:
            partitions = {shard.folder for _, shard in shards} - {""}
            # An earlier release escaped more characters in folder names. Compare the decoded
            # values, so that a partition is also replaced under its old name.
            values = {tuple(partition_of(folder).items()) for folder in partitions}
            earlier = {shard.folder for entry in ledger.entries for shard in entry.shards}
            partitions |= {one for one in earlier if tuple(partition_of(one).items()) in values}
        overwrite = Overwrite(target, target.covered_sets(ledger.entries), read, partitions)
        scopes = [scan.scope() for scan in self._pending.scans]
        may_rewrite = target.if_exists == REPLACE and target.sets
        rewrite = find_rewrite(ledger, overwrite, scopes) if may_rewrite else None
        if rewrite is None:
            if may_rewrite and reads_unrecorded_output(overwrite):
                new = [
                    one._replace(entry=dataclasses.replace(one.entry, files=None)) for one in new
                ]
            if partitions is not None and target.entries_among(ledger.entries):
                # The old rows of the files just read must be removed, even if the ledger recorded
                # those files under other paths.
                scope = InputScope.of_all(scopes)
                moves = find_moves(ledger.inputs, read, marks_in, scope, takes_copies=True)
                ledger = ledger.changed(ledger.entries, moves.applied_to(ledger.inputs))
            return without_overwritten(ledger, overwrite), new, read

        rows = sum(shard.records for name, shard in shards if name in target.sets)
        heir, inherited = heir_of(ledger, rewrite, overwrite, new[0].entry, rows)
        other_inputs = read.filter(pc.invert(is_among(read["url"], rewrite.shards)))
        other_inputs = with_entry_ids(other_inputs, {one.entry.id: heir.id for one in new})
        if heir.files is not None:
            heir = dataclasses.replace(heir, files=heir.files + len(other_inputs))
        others = [entry for entry in ledger.entries if entry not in rewrite.sources]
        rest = ledger.changed(others, of_entries(ledger.inputs, (entry.id for entry in others)))
        together = {name: [s for one in new for s in one.shards[name]] for name in new[0].shards}
        return (
            without_overwritten(rest, overwrite._replace(read=other_inputs)),
            [NewEntry(heir, together)],
            pa.concat_tables([inherited, other_inputs]),
        )

    def _own_sets(self) -> dict[SetName, OwnSet]:
        own = {}
        for one in self._pending.sets:
            names = one.destination.names()
            record = self._delivery.job.record_of(names.set_name)
            own[names.set_name] = OwnSet(names, record, one.destination.partition_by)
        return own

    def _last_commit(self) -> LastCommit:
        rows: dict[str, int] = {}
        for one in self._delivery.entries:
            for name, shard in _each_shard(one):
                rows[name.pattern] = rows.get(name.pattern, 0) + shard.records
        run = self._pending.destinations[0].run
        return LastCommit(self._delivery.id, run, self._pending.fingerprint, rows)


def _each_shard(entry: NewEntry) -> Sequence[tuple[SetName, Shard]]:
    return [(name, shard) for name, shards in entry.shards.items() for shard in shards]
