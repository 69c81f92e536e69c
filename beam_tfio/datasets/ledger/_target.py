"""What a job means to do to an output, as far as the ledger is concerned."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from beam_tfio.datasets.ledger._entries import LedgerEntry
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import SetName

FAIL = "fail"
REPLACE = "replace"
APPEND = "append"
SYNC = "sync"
NO_FILTER = ""


@dataclass(frozen=True)
class Recipe:
    """How a job turns input files into rows. It does not depend on which files there are."""

    steps: str | None = None
    """A fingerprint of the whole recipe. None if the job cannot be compared with another."""
    filter: str | None = None
    """A fingerprint of the job's filtering: NO_FILTER if it has none, None if that is unknown."""
    models: list[dict[str, Any]] = field(default_factory=list)
    """Each as a manifest's `made_by` has it."""
    has_limit: bool = False
    changes_values: bool = True


@dataclass(frozen=True)
class Target:
    prefix: Location
    if_exists: str = APPEND
    sets: tuple[SetName, ...] = ()
    """The sets that the rows go to. Empty if only the prefix is known, from `unseen_by`."""
    optional_sets: tuple[SetName, ...] = ()
    replaced_sets: tuple[SetName, ...] = ()
    """Sets that the job does not write, and whose earlier shards it replaces."""
    owns_prefix: bool = False
    """True if the job controls every set under the prefix, as a command with --output does."""
    recipe: Recipe = field(default_factory=Recipe)
    allow_new_model: bool = False
    allow_missing_inputs: bool = False

    @property
    def directory(self) -> Location:
        return self.prefix.parent

    @property
    def follows_input(self) -> bool:
        return self.if_exists in (APPEND, SYNC)

    @property
    def named_sets(self) -> tuple[SetName, ...]:
        return (*self.sets, *self.optional_sets, *self.replaced_sets)

    def covered_sets(self, entries: Iterable[LedgerEntry]) -> set[SetName]:
        """The sets that the job adds to or replaces."""
        covered = set(self.named_sets)
        name = self.prefix.name
        may_change_other_sets = self.owns_prefix and self.if_exists != FAIL
        if covered and not may_change_other_sets:
            return covered
        # Add the sets of earlier jobs that wrote to this prefix, and any set that has this prefix.
        for entry in entries:
            if any(job.output == name for job in entry.jobs):
                covered |= entry.sets
            covered |= {one for one in entry.sets if one.prefix == name}
        return covered

    def entries_among(self, entries: Iterable[LedgerEntry]) -> list[LedgerEntry]:
        """The entries that involve the job's sets. A ledger may also hold those of other sets."""
        entries = list(entries)
        covered = self.covered_sets(entries)
        return [entry for entry in entries if entry.sets & covered]
