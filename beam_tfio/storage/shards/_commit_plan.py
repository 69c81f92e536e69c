"""A commit's plan, as stored beside the output. docs/commit.md describes the format."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from beam_tfio._errors import (
    StorageError,
    UnfinishedCommitError,
    check_format_version,
)
from beam_tfio.storage._listing import Entry, stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all
from beam_tfio.storage.shards._moving import Move
from beam_tfio.storage.shards._shard_names import family_of, run_of

FORMAT = "beam-tfio-commit"
VERSION = 1
_PLAN_NAME = re.compile(r"\.beam-tfio-commit-([a-z]*)\.json")


class CommitEndedError(StorageError):
    """A plan was gone by the time it was read, so the listing that showed it is out of date."""


@dataclass(frozen=True)
class CommitPlan:
    prefix: Location
    sets: list[str]
    """The patterns of the sets that it changes."""
    old_manifests: list[Location]
    shards: list[Move]
    old_shards: list[Location]
    """The earlier shards that no move replaces."""
    manifests: list[Move]
    old_versions: dict[str, str | None] | None = None
    """By final name, the version of each file that a shard replaces. Version 0.1 did not note them."""

    @property
    def location(self) -> Location:
        return plan_location(self.prefix)

    @property
    def remedy(self) -> str:
        return f"`beam-tfio recover {shlex.quote(str(self.prefix))}`"

    @property
    def moves(self) -> list[Move]:
        return [*self.shards, *self.manifests]

    @property
    def runs(self) -> set[str]:
        """The runs whose temporary files it moves."""
        return {run_of(step.source) for step in self.moves}

    def shows_arrival(self, step: Move, target: Entry | None) -> bool:
        """Whether a listing is enough to show that a shard was moved, with no need to download it.

        While the plan exists, only its moves write to the final names. So a target that has the
        expected size, and a version other than the old file's, is the new shard.
        """
        if self.old_versions is None or target is None or not step.target.store.has_whole_files:
            return False
        # "" means that there was no old file, and None that the old file's version is unknown.
        old_version = self.old_versions.get(relative_name(step.target, self.prefix), "")
        if old_version is None or target.version is None:
            return False
        return target.size == step.size and target.version != old_version

    def to_json(self) -> bytes:
        def name(file: Location) -> str:
            return relative_name(file, self.prefix)

        def moves(steps: list[Move]) -> list[list[object]]:
            return [[name(s.source), name(s.target), s.size, s.crc32] for s in steps]

        document = {
            "format": FORMAT,
            "version": VERSION,
            "prefix": self.prefix.name,
            "sets": self.sets,
            "old_manifests": list(map(name, self.old_manifests)),
            "shards": moves(self.shards),
            "old_shards": list(map(name, self.old_shards)),
            "manifests": moves(self.manifests),
            "old_versions": self.old_versions,
        }
        # Not orjson, which refuses a file name that is not valid text.
        return json.dumps(document).encode() + b"\n"


def plan_location(prefix: Location) -> Location:
    return prefix.parent.child(f".beam-tfio-commit-{family_of(prefix.name)}.json")


def plan_family(name: str) -> str | None:
    """The family whose plan has this name; None for any other file."""
    found = _PLAN_NAME.fullmatch(name)
    return found[1] if found else None


def relative_name(file: Location, prefix: Location) -> str:
    return file.text.removeprefix(prefix.parent.text)


def read_plan(entry: Entry) -> CommitPlan:
    try:
        content = read_all(entry)
    except StorageError:
        now = stat(entry.location)
        if now is None or (now.size, now.version) != (entry.size, entry.version):
            raise CommitEndedError(
                f"Jobs keep committing in {entry.location.parent}. Run again when they are done."
            ) from None
        raise
    try:
        return _parse(json.loads(content), entry.location)
    except (ValueError, TypeError, LookupError, RecursionError):
        raise StorageError(
            f"{entry.location} is the plan of an unfinished commit, and is damaged. Delete it, and "
            "write that output again: its shards may be a mix of old and new."
        ) from None


def refuse_if_concerned(entry: Entry, selects: Callable[[str], bool]) -> None:
    """Refuses a read of files that a plan changes. `selects` says which names are read."""
    plan = read_plan(entry)
    changed = [*(step.target for step in plan.shards), *plan.old_shards]
    if any(selects(relative_name(file, plan.prefix)) for file in changed):
        raise UnfinishedCommitError(
            f"The commit of {plan.prefix} is unfinished, so its files may be a mix of old and new. "
            f"Wait for its job, or if that was stopped, run {plan.remedy}."
        )


def _parse(document: Any, location: Location) -> CommitPlan:
    def file(name: str) -> Location:
        # A plan says what to delete, so it must not reach out of its directory.
        if re.search(r"^[/\\]|(^|[/\\])\.\.([/\\]|$)", name):
            raise ValueError(name)
        return location.parent.child(name)

    def moves(rows: list[tuple[str, str, int, int]]) -> list[Move]:
        return [Move(file(old), file(new), int(size), int(crc)) for old, new, size, crc in rows]

    if document["format"] != FORMAT:
        raise ValueError(document["format"])
    described = f"{location}, the plan of an unfinished commit,"
    check_format_version(described, document["version"], VERSION)
    plan = CommitPlan(
        file(document["prefix"]),
        list(document["sets"]),
        list(map(file, document["old_manifests"])),
        moves(document["shards"]),
        list(map(file, document["old_shards"])),
        moves(document["manifests"]),
        None if document.get("old_versions") is None else dict(document["old_versions"]),
    )
    if plan.location.url != location.url:
        raise ValueError(document["prefix"])
    return plan
