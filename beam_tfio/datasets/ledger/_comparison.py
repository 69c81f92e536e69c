"""Comparing a ledger with an input: what an append adds, and what a sync redoes.

Each of the ledger's input files is in one of these states.

| State | It is |
|---|---|
| same | Listed now, in the version that was read |
| changed | Listed now, in another version |
| pruned | In a partition that the job's condition passes over |
| gone | Not listed, though the job's patterns would select it |
| outside | Not selected by the job's patterns. An earlier job may have read another folder. |

An append reads the files that the ledger lacks, and refuses an input that has changed or is gone.
A sync drops each entry for which a fresh run would give a different result, and reads all of that
entry's files again. Another entry may hold rows of one of those files, and is then dropped too.

The states are masks over the ledger's table of inputs, which may have a million rows.

Two kinds of mask appear here. Most have an item for each row of that table, which is one input file
of one entry. The others have an item for each file in the current listing. `_files_with` and
`_rows_of` convert between the two.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import DataError, OptionError
from beam_tfio.datasets._found_types import FoundTypes, gives_same_rows
from beam_tfio.datasets.ledger._damage import damage_in, refuse_strays
from beam_tfio.datasets.ledger._entries import Ledger, LedgerEntry, named, token_of
from beam_tfio.datasets.ledger._fit import refuse_other_layout, refuse_other_models
from beam_tfio.datasets.ledger._inputs import (
    ALL_ROWS,
    LIMITED,
    NO_ROWS,
    REPLACED,
    is_among,
    of_entries,
)
from beam_tfio.datasets.ledger._matching import Mask, Matching, as_mask
from beam_tfio.datasets.ledger._recognition import Marks, Moves
from beam_tfio.datasets.ledger._scope import InputScope
from beam_tfio.datasets.ledger._target import SYNC, Target
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._shard_names import SetName

_SYNC = "--sync (if_exists='sync')"


@dataclass(frozen=True)
class Changes:
    """What the commit must do to the ledger, beside adding the new rows."""

    sets: tuple[SetName, ...]
    """The target's sets when the comparison was made."""
    token: str
    """A hash of the compared entries, by which the commit detects another job's write."""
    dropped: dict[str, str] = field(default_factory=dict)
    """The id of each entry that goes, with the reason."""
    moves: Moves = field(default_factory=Moves)


class Comparison:
    """Compares a ledger with the listed input. The constructor raises if the job cannot run."""

    def __init__(
        self,
        ledger: Ledger,
        target: Target,
        listed: Iterable[pa.Table],
        marks_of: Marks,
        scope: InputScope,
        listings: Listings,
    ) -> None:
        if scope.tables and target.allow_missing_inputs:
            raise OptionError(
                "allow_missing_inputs (--allow-missing-inputs) cannot be used with a Delta or "
                "Iceberg table. The rows of a file that has left it may be in other files now, and "
                f"would come twice. Use {_SYNC}."
            )
        self._target = target
        self._reads_tables = bool(scope.tables)
        self.entries = target.entries_among(ledger.entries)
        self._covered = target.covered_sets(ledger.entries)
        self._dropped: dict[str, str] = {}
        inputs = of_entries(ledger.inputs, (entry.id for entry in self.entries))
        self._recorded_urls = inputs["url"]
        takes_copies = not target.allow_missing_inputs
        self._find_states(
            Matching(inputs, listed, marks_of, scope, takes_copies=takes_copies), scope
        )
        refuse_strays(self.entries, target, listings)
        damage = list(damage_in(self.entries, ledger.directory, listings))
        if target.if_exists == SYNC:
            # The list is reversed so that each entry's first damage becomes its reason.
            self._drop_outdated({one.entry_id: str(one) for one in reversed(damage)})
        elif damage:
            raise DataError(
                f"Cannot add to {target.prefix}, as it is not whole: {named(damage)}. Restore "
                f"that, or make its rows again with {_SYNC}."
            )
        else:
            refuse_other_layout(self.entries, target)
            self._refuse_what_needs_a_sync()

    @property
    def changes(self) -> Changes:
        dropped = dict(self._dropped)
        return Changes(self._target.sets, token_of(self.entries), dropped, self._moves)

    @property
    def staying(self) -> list[LedgerEntry]:
        return [entry for entry in self.entries if entry.id not in self._dropped]

    def to_read(self) -> Mask:
        """For each listed file, whether the job must read it."""
        is_done = self._is_same & ~self._of(self._dropped)
        if self._target.if_exists != SYNC:
            # An append skips a file if the output has all of its rows, or if the same filter
            # rejected all of them before.
            is_done &= self._holds(ALL_ROWS) | (self._holds(NO_ROWS) & self._has_our_filter())
        return ~self._files_with(is_done)

    def is_new(self) -> Mask:
        """For each listed file, whether the output has never had a row of it."""
        return ~self._files_with(self._is_listed & ~self._holds(NO_ROWS))

    def removed_files(self) -> list[str]:
        """The input files whose rows are dropped and will not be written again."""
        return list(dict.fromkeys(self._urls(self._of(self._dropped) & ~self._is_listed)))

    def earlier_types(self) -> list[FoundTypes]:
        packed = (job.input_found for entry in self.staying for job in entry.jobs)
        return [FoundTypes.unpacked(one) for one in dict.fromkeys(packed) if one]

    @property
    def may_drop_for_types(self) -> bool:
        return self._target.if_exists == SYNC and bool(self.staying)

    def drop_for_types(self, schema: pa.Schema) -> bool:
        """Drops the entries that were read in other types. Returns whether there were any."""
        if not self.may_drop_for_types:
            return False
        jobs = {job for entry in self.staying for job in entry.jobs}
        outdated = {job for job in jobs if not gives_same_rows(job.input_schema, schema)}
        entries = [
            entry.id
            for entry in self.staying
            if entry.id in self._concerned and not outdated.isdisjoint(entry.jobs)
        ]
        self._drop(dict.fromkeys(entries, "the input's types have changed"))
        return bool(entries)

    def refuse_what_cannot_stay(self) -> None:
        """Raises if new rows cannot be added to the existing entries.

        A job that skips files needs to know the inputs of every entry. The entries that stay must
        also have been made by compatible models.
        """
        prefix = self._target.prefix
        if any(entry.files is None for entry in self.entries):
            raise OptionError(
                f"The record of {prefix} does not say which files its rows came from, so new ones "
                "cannot be told. Write the output once more, with --overwrite."
            )
        if self._target.sets and self.to_read().any():
            refuse_other_models(self.staying, self._target)

    def _find_states(self, matching: Matching, scope: InputScope) -> None:
        inputs = matching.inputs
        self._inputs = inputs
        self._moves = matching.moves
        self._listed_files = matching.listed_files
        self._positions = matching.positions
        self._is_listed: Mask = matching.positions >= 0
        self._is_same = matching.has_same_version
        if self._target.if_exists == SYNC:
            self._is_same = self._is_same & matching.has_same_path_in_rows

        # Flag the files that the job's patterns would select, among those that are not listed.
        # Each of them is either pruned or gone.
        is_selected = np.zeros(len(inputs), bool)
        unlisted = inputs["url"].filter(~self._is_listed)
        is_selected[~self._is_listed] = [scope.selects(url.as_py()) for url in unlisted]
        if scope.tables:
            places = inputs["place"].filter(~self._is_listed).to_pylist()
            is_selected[~self._is_listed] |= np.fromiter(map(scope.is_in_whole_table, places), bool)
        pruned = scope.pruned_among(self._urls(is_selected))
        self._is_gone = is_selected & ~as_mask(is_among(inputs["url"], pruned))
        self._is_pruned = is_selected & ~self._is_gone
        self._is_outside = ~self._is_listed & ~is_selected
        # These entries have at least one file that the job's patterns select.
        self._concerned = self._entries_with(~self._is_outside)

    def _refuse_what_needs_a_sync(self) -> None:
        prefix = self._target.prefix
        has_rows = ~self._holds(NO_ROWS)
        if (is_changed := self._is_listed & ~self._is_same & has_rows).any():
            raise DataError(
                f"{named(self._shown(is_changed))} has changed since its rows were written to "
                f"{prefix}. To replace those rows, use {_SYNC}."
            )
        is_missing = self._is_gone & has_rows
        if is_missing.any() and self._reads_tables:
            raise DataError(
                f"{named(self._shown(is_missing))} has left its table, by an update, a delete or a "
                f"compaction, and {prefix} has its rows. To follow the table, use {_SYNC}."
            )
        if is_missing.any() and not self._target.allow_missing_inputs:
            raise DataError(
                f"{named(self._shown(is_missing))} is gone from the input, and {prefix} has its "
                f"rows. If it was rewritten under another name or withdrawn, use {_SYNC}. If it was "
                "only cleared away, pass --allow-missing-inputs (allow_missing_inputs=True)."
            )
        # A REPLACED file is complete after all if another entry holds all of its rows. That happens
        # when the job that overwrote the rows read the same file.
        is_complete_elsewhere = self._rows_of(
            self._files_with(self._is_same & self._holds(ALL_ROWS))
        )
        is_partial = self._holds(LIMITED) | (self._holds(REPLACED) & ~is_complete_elsewhere)
        if (is_partial := is_partial & self._is_listed).any():
            raise DataError(
                f"{prefix} has only some rows of {named(self._shown(is_partial))}, because of a "
                f"limit or a later overwrite. To get each row once, use {_SYNC}."
            )

    def _drop_outdated(self, damaged: dict[str, str]) -> None:
        target = self._target
        reasons: dict[str, str] = {}
        for entry in self.entries:
            is_concerned = entry.id in self._concerned
            if entry.id in damaged:
                reasons[entry.id] = damaged[entry.id]
            elif entry.layout and entry.layout != set(target.sets):
                reasons[entry.id] = "it was written to other sets"
            elif is_concerned and not self._has_our_steps(entry):
                reasons[entry.id] = "it was made with another model, steps or options"
        is_gone = self._is_gone & (not target.allow_missing_inputs)
        is_partial = ~self._is_outside & (self._holds(LIMITED) | self._holds(REPLACED))
        # An entry keeps the first reason that applies to it.
        for mask, fault in (
            (self._is_listed & ~self._is_same, "has changed"),
            (is_gone, "is gone"),
            (self._is_pruned, "is left out now"),
            (is_partial, "is there in part"),
        ):
            for entry_id, url in self._first_of_each_entry(mask).items():
                reasons.setdefault(entry_id, f"{url} {fault}")
        self._drop(reasons)
        if self._dropped or self.to_read().any():
            # An entry with no files and no rows holds only the placeholder shard of an empty set.
            # Drop it: the commit writes another if the set is still empty.
            fillers = [entry.id for entry in self.staying if entry.files == 0 and not entry.rows]
            self._dropped |= dict.fromkeys(fillers, "it is empty")

    def _has_our_steps(self, entry: LedgerEntry) -> bool:
        steps = self._target.recipe.steps
        return steps is not None and all(job.steps == steps for job in entry.jobs)

    def _drop(self, reasons: dict[str, str]) -> None:
        """Drops these entries, and every entry that shares a listed file with a dropped one."""
        while reasons:
            self._dropped |= reasons
            is_dropped = self._of(self._dropped)
            shares_a_file = self._rows_of(self._files_with(is_dropped & self._is_listed))
            others = self._first_of_each_entry(shares_a_file & ~is_dropped)
            reasons = {entry_id: f"{url} is read again" for entry_id, url in others.items()}
        self._refuse_what_cannot_be_redone()

    def _refuse_what_cannot_be_redone(self) -> None:
        target = self._target
        for entry in self.entries:
            if entry.id in self._dropped and (others := entry.layout - self._covered):
                raise DataError(
                    f"Cannot sync {target.prefix} alone, as the job that wrote it put other rows of "
                    f"the same files in {named(sorted(name.pattern for name in others))}. Sync all "
                    "of that job's sets together, or use --overwrite."
                )
        loses_rows = self._of(self._dropped) & ~self._holds(NO_ROWS)
        rewritten = self._of(entry.id for entry in self.entries if entry.is_rewritten)
        for mask, problem in (
            (
                self._is_listed & rewritten,
                "were rewritten in place, and reading it again would bring back what that dropped "
                "or changed. Make the same change in the input, and then use --overwrite",
            ),
            (
                self._is_outside,
                "would be lost, as this job's input does not include it. Add it to the input, or "
                "use --overwrite to keep only this input's rows",
            ),
            (
                self._is_gone & target.allow_missing_inputs,
                "would be lost, as it is gone. Restore it, or leave out --allow-missing-inputs to "
                "remove its rows",
            ),
        ):
            if (mask := mask & loses_rows).any():
                first_entry_id = next(iter(self._first_of_each_entry(mask)))
                reason = self._dropped[first_entry_id]
                raise DataError(
                    f"Cannot sync {target.prefix}. A part must be redone, because {reason}. But the "
                    f"rows of {named(self._shown(mask))} in that part {problem}."
                )

    def _holds(self, rows: str) -> Mask:
        """Flags the ledger rows whose `rows` column has this value, such as ALL_ROWS."""
        return as_mask(pc.equal(self._inputs["rows"], rows))

    def _has_our_filter(self) -> Mask:
        ours = pa.scalar(self._target.recipe.filter, pa.string())
        return as_mask(pc.equal(self._inputs["filter"], ours).fill_null(False))

    def _of(self, entry_ids: Iterable[str]) -> Mask:
        """Flags the ledger rows that belong to these entries."""
        return as_mask(is_among(self._inputs["entry"], entry_ids))

    def _entries_with(self, mask: Mask) -> Collection[str]:
        return set(self._inputs["entry"].filter(mask).unique().to_pylist())

    def _first_of_each_entry(self, mask: Mask) -> dict[str, str]:
        """One URL for each entry that has any of these rows."""
        rows = self._inputs.select(["entry", "url"]).filter(mask)
        firsts = rows.group_by("entry", use_threads=False).aggregate([("url", "first")])
        return dict(zip(firsts["entry"].to_pylist(), firsts["url_first"].to_pylist(), strict=True))

    def _files_with(self, mask: Mask) -> Mask:
        """From a mask over the ledger's rows to one over the listed files."""
        files = np.zeros(self._listed_files, bool)
        files[self._positions[mask]] = True
        return files

    def _rows_of(self, files: Mask) -> Mask:
        """Converts a mask over the listed files to one over the ledger's rows."""
        # A row whose file is not listed has the position -1, which selects the appended False.
        rows: Mask = np.append(files, False)[self._positions]
        return rows

    def _urls(self, mask: Mask) -> list[str]:
        urls: list[str] = self._inputs["url"].filter(mask).to_pylist()
        return urls

    def _shown(self, mask: Mask) -> list[str]:
        pairs = zip(self._urls(mask), self._recorded_urls.filter(mask).to_pylist(), strict=True)
        return [url if url == old else f"{url} (once {old})" for url, old in pairs]
