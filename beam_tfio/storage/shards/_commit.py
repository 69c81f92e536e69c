"""The one commit that all sinks share: from temporary files to whole sets under final names.

A commit holds the lock (see `_lock.py`) throughout, and has these steps:

1. It finishes the plan of any earlier commit that was interrupted.
2. It checks that its temporary files are whole, and stores its own plan beside the output.
3. It removes the old manifests, moves the new shards into place, removes the old shards that are
   left, and moves the new manifests into place. Record indexes are treated as manifests.
4. It removes the plan, and then the temporary files that are left.

While the plan exists, any job that holds the lock can repeat step 3 from any point, with the same
result. Our readers refuse the files that a stored plan changes.
"""

import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from beam_tfio._errors import LostShardError, OptionError, OutputExistsError, StorageError
from beam_tfio._threads import map_concurrently
from beam_tfio.storage._codecs import fast_zlib
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._listing import Listings, list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage._writing import create, put, write_whole
from beam_tfio.storage.shards._commit_plan import (
    CommitPlan,
    plan_family,
    plan_location,
    read_plan,
    relative_name,
)
from beam_tfio.storage.shards._lock import Lock, claim_family, with_lock
from beam_tfio.storage.shards._moving import (
    Move,
    move_all,
    remove,
    remove_all,
    remove_directory_if_empty,
)
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import ShardNames, family_of, index_name, run_of

_LOG = logging.getLogger("beam_tfio")


@dataclass(frozen=True)
class NewSet:
    """What a set of names is to hold. With no shards, the old set is removed."""

    names: ShardNames
    shards: dict[str, Shard]
    """The shards by their final names."""
    manifest: bytes | None = None
    needs_manifest: bool = False
    """Old shards are left alone unless a manifest shows that they are an earlier output."""
    keeps: frozenset[str] = frozenset()
    """The names of the old shards that stay."""

    @property
    def moves(self) -> list[Move]:
        return [move_for(self.names, shard, name) for name, shard in self.shards.items()]

    def index_moves(self, waiting: Collection[str]) -> Iterator[Move]:
        """The moves of the record indexes, for the shards whose final URLs are in `waiting`."""
        for name, shard in self.shards.items():
            final = self.names.directory.child(name)
            if shard.index and final.url in waiting:
                source = self.names.temporary_directory.child(shard.index.name)
                yield Move(source, _index_beside(final), shard.index.size, shard.index.crc32)


def _index_beside(shard: Location) -> Location:
    return shard.parent.child(index_name(shard.name))


@dataclass(frozen=True)
class Publication:
    """All that one commit changes."""

    sets: Sequence[NewSet]
    ledger: tuple[Location, bytes] | None = None
    old_ledgers: Sequence[Location] = ()
    """The ledgers that the commit removes."""


def by_final_name(names: ShardNames, shards: Sequence[Shard], first: int = 0) -> dict[str, Shard]:
    return {
        names.name(index, first + len(shards)): shard for index, shard in enumerate(shards, first)
    }


def move_for(names: ShardNames, shard: Shard, final_name: str) -> Move:
    source = names.temporary_directory.child(shard.name)
    target = names.directory.child(final_name)
    return Move(source, target, shard.size, shard.crc32)


def check_if_exists(if_exists: str) -> None:
    if if_exists not in ("replace", "fail", "append", "sync"):
        raise OptionError(
            f"if_exists must be 'replace', 'fail', 'append' or 'sync', got {if_exists!r}."
        )


def output_exists(location: object) -> OutputExistsError:
    return OutputExistsError(
        f"{location} already exists. Write to another prefix, or replace it with "
        "if_exists='replace' (--overwrite on the command line)."
    )


def refuse_existing(sets: Iterable[ShardNames], listings: Listings) -> None:
    for names in sets:
        for entry in names.existing(listings).values():
            raise output_exists(entry.location)
        if (
            names.manifest
            and any(map(is_partition, listings[names.directory]))
            and listings.get(names.manifest)
        ):
            raise output_exists(names.manifest)


def common_prefix(sets: Sequence[ShardNames]) -> Location:
    """The longest prefix of some sets in one directory."""
    name = os.path.commonprefix([names.prefix.name for names in sets])  # noqa: RUF071
    return sets[0].directory.child(name.rstrip("-._") or name)


def commit(
    sets: Sequence[NewSet], if_exists: str = "replace", prefix: Location | None = None
) -> list[Location]:
    """Replaces all of the sets or none, and returns the final files.

    `prefix` is needed if they lie in several directories, which must be at or below its own.
    """
    prefix = prefix or common_prefix([new.names for new in sets])
    publish(prefix, if_exists, lambda _: Publication(sets))
    return [step.target for new in sets for step in new.moves]


def publish(
    prefix: Location, if_exists: str, decide: Callable[[Listings], Publication | None]
) -> None:
    """Commits the publication that `decide` returns.

    `decide` is called under the lock, so no other job changes what it reads. It returns None if an
    earlier attempt has already done the work.
    """
    with_lock(prefix, lambda lock: _commit(decide, if_exists, prefix, lock))


def recover(prefix: Location) -> CommitPlan | None:
    """Finishes the interrupted commit of this prefix's family, if there is one."""

    def finish(lock: Lock) -> CommitPlan | None:
        if plan := _stored_plan(prefix, lock):
            _finish(plan, lock)
            _sweep([step.source.parent for step in plan.moves], Listings(), lock, plan.runs)
        return plan

    # Taking the lock writes a file, so we first check that there is something to recover.
    if family_of(prefix.name) not in busy_families(prefix.parent):
        return None
    return with_lock(prefix, finish)


def recover_first(prefix: Location, *, replaces: bool) -> None:
    """Finishes any interrupted commit, before a job writes to the prefix."""
    try:
        if plan := recover(prefix):
            _LOG.warning("Finished the interrupted commit of %s.", plan.prefix)
    except LostShardError:
        # A job that replaces the output can go on, since its commit may supersede the broken plan.
        if not replaces:
            raise


def busy_families(directory: Location) -> set[str]:
    """The families that have a plan or a claim in the directory."""
    names = [entry.name for entry in list_directory(directory)]
    found = (family(name) for name in names for family in (plan_family, claim_family))
    return {family for family in found if family is not None}


def abandon(
    sets: Sequence[ShardNames],
    *,
    finish: bool,
    prefix: Location | None = None,
    keeps_files: bool = False,
) -> CommitPlan | None:
    """Clears up after a job that has stopped. Returns its plan, if that is left unfinished.

    Once the plan is stored, its temporary files are the only copy, and stay. With `finish`, the
    plan is carried out.
    """
    prefix = prefix or common_prefix(sets)
    runs = {names.run for names in sets}
    directories = [names.temporary_directory for names in sets]

    def clear_up(lock: Lock) -> CommitPlan | None:
        plan = _stored_plan(prefix, lock)
        if plan and plan.runs & runs:
            if not finish:
                return plan
            _finish(plan, lock)
            _LOG.warning("Finished the commit of %s first, so the new output is whole.", prefix)
        if not keeps_files or (plan and plan.runs & runs):
            _sweep(directories, Listings(), lock, runs)
        return None

    listings = Listings()
    has_files = any(listings.get(file) for file in [plan_location(prefix), *directories])
    return with_lock(prefix, clear_up) if has_files else None


def _commit(
    decide: Callable[[Listings], Publication | None], if_exists: str, prefix: Location, lock: Lock
) -> None:
    listings = lock.listings
    lost: LostShardError | None = None
    made: set[tuple[str, str]] = set()
    if earlier := _stored_plan(prefix, lock):
        try:
            _finish(earlier, lock)
            made = {(step.source.url, step.target.url) for step in earlier.shards}
        except LostShardError as error:
            if if_exists != "replace":
                raise
            lost = error
        listings = Listings()
    publication = decide(listings)
    sets = publication.sets if publication else []
    # An earlier plan that has lost a shard can never be finished. This commit may supersede it only
    # if it rewrites every set that the plan changes.
    if earlier and lost and not set(earlier.sets) <= {_pattern(new.names, prefix) for new in sets}:
        raise lost
    if publication is None:
        if earlier:
            _sweep([step.source.parent for step in earlier.moves], listings, lock, earlier.runs)
        return
    names = next((new for new in sets if new.shards or new.manifest), sets[0]).names
    plan = _make_plan(publication, if_exists, prefix, listings, made)
    if publication.ledger:
        plan.manifests.append(_staged(names, *publication.ledger))
    lock.check()
    _store(plan, names, supersedes=lost is not None)
    _apply(plan, plan.shards, plan.manifests, lock)

    # The commit is complete, so a failure to clean up is only worth a warning.
    try:
        is_shared = any(new.names.are_random for new in sets)
        used = [
            new.names.temporary_directory
            for new in sets
            if new.shards or new.manifest or listings.get(new.names.temporary_directory)
        ]
        # Several runs can share a prefix with random names, and their files must then be kept.
        runs = {new.names.run for new in sets} if is_shared else None
        moved = {step.source.url for step in plan.moves}
        _sweep([*used, names.temporary_directory], listings, lock, runs, moved)
    except StorageError as error:
        _LOG.warning("Some temporary files are left for the next commit to remove. %s", error)


def _make_plan(
    publication: Publication,
    if_exists: str,
    prefix: Location,
    listings: Listings,
    made: set[tuple[str, str]],
) -> CommitPlan:
    """Plans a commit, and changes nothing: if a shard is lost, the earlier output must stay whole.

    `made` has the source and target of each move that is known to be done.
    """
    sets = publication.sets
    listings.fetch(new.names.directory for new in sets)
    moves = [step for new in sets for step in new.moves]
    unmade = [step for step in moves if (step.source.url, step.target.url) not in made]
    waiting = _waiting(unmade, listings, _lost_before_commit)
    replaced = filter(None, (listings.get(step.target) for step in waiting))
    old_versions = {relative_name(entry.location, prefix): entry.version for entry in replaced}
    plan = CommitPlan(prefix, [], list(publication.old_ledgers), waiting, [], [], old_versions)
    # What is in place already is this commit's own work, from an earlier try.
    in_place = {step.target.url for step in moves} - {step.target.url for step in waiting}
    for new in sets:
        names = new.names
        has_manifest = names.manifest is not None and listings.get(names.manifest) is not None
        there = names.existing(listings) if has_manifest or not new.needs_manifest else {}
        old = {name: entry for name, entry in there.items() if name not in new.keeps}
        if if_exists == "fail":
            for entry in old.values():
                if entry.location.url not in in_place:
                    raise output_exists(entry.location)
        if old or new.shards:
            plan.sets.append(_pattern(names, prefix))
        plan.old_shards.extend(old[name].location for name in old if name not in new.shards)
        replaced_shards = (
            entry.location for entry in old.values() if entry.location.url not in in_place
        )
        plan.old_manifests.extend(filter(listings.get, map(_index_beside, replaced_shards)))
        # If the commit only adds shards, the old manifest stays valid until it is replaced.
        is_still_true = new.keeps and new.manifest and not old
        if names.manifest is not None and has_manifest and not is_still_true:
            plan.old_manifests.append(names.manifest)
    targets = {step.target.url for step in waiting}
    indexes = [step for new in sets for step in new.index_moves(targets)]
    plan.manifests.extend(_waiting(indexes, listings, _lost_before_commit))
    plan.manifests.extend(filter(None, map_concurrently(_staged_manifest, sets)))
    return plan


def _staged_manifest(new: NewSet) -> Move | None:
    if new.names.manifest is None or new.manifest is None:
        return None
    return _staged(new.names, new.names.manifest, new.manifest)


def _staged(names: ShardNames, target: Location, content: bytes) -> Move:
    put(source := names.new_temporary(), content)
    return Move(source, target, len(content), fast_zlib.crc32(content))


def _store(plan: CommitPlan, names: ShardNames, *, supersedes: bool) -> None:
    content = plan.to_json()
    via = names.new_temporary()
    try:
        if supersedes:
            write_whole(plan.location, [content], via)
        elif not create(plan.location, content, via):
            raise StorageError(f"Another job is committing to {plan.prefix}.")
    except StorageError as error:
        raise type(error)(
            f"{error} The earlier output is untouched. If readers refuse it, run {plan.remedy}."
        ) from None


def _finish(plan: CommitPlan, lock: Lock) -> None:
    def lost(step: Move) -> LostShardError:
        return LostShardError(
            f"The commit of {plan.prefix} cannot be finished: {step.source} is gone, and "
            f"{step.target} is not the new file. Restore it and run {plan.remedy}, or run the "
            f"same job again with --overwrite. To keep the mix of old and new, delete {plan.location}."
        )

    listings = Listings()
    listings.fetch(file.parent for step in plan.shards for file in (step.source, step.target))
    unproven = [
        step
        for step in plan.shards
        if listings.get(step.source) or not plan.shows_arrival(step, listings.get(step.target))
    ]
    shards = _waiting(unproven, listings, lost)
    _apply(plan, shards, _waiting(plan.manifests, listings, lost), lock)


def _apply(plan: CommitPlan, shards: list[Move], manifests: list[Move], lock: Lock) -> None:
    """Carries out a plan. `shards` and `manifests` are its moves that are still to be made."""
    store = plan.prefix.store
    directory = plan.prefix.parent.path
    # An interrupted attempt may have moved some new manifests into place. Those must stay.
    renewed = {step.target.url for step in plan.manifests}
    renewed -= {step.target.url for step in manifests}
    try:
        store.sync_directory(directory)
        # The old manifests go first. Other tools do not look for our plan, and must never find a
        # manifest beside a mix of old and new shards.
        remove_all([file for file in plan.old_manifests if file.url not in renewed], lock.check)
        move_all(shards, lock.check)
        remove_all(plan.old_shards, lock.check)
        move_all(manifests, lock.check)
        store.sync_directory(directory)
        remove(plan.location, lock.check)
    except StorageError as error:
        raise type(error)(f"{error} {unfinished_note(plan)}") from None
    _remove_emptied_partitions(plan)


def _remove_emptied_partitions(plan: CommitPlan) -> None:
    """Removes the folders that the commit emptied, which other tools would count as partitions."""
    filled = {step.target.parent.url for step in plan.moves}
    emptied = {file.parent.url: file.parent for file in (*plan.old_shards, *plan.old_manifests)}
    for url in emptied.keys() - filled:
        folder = emptied[url].with_text(emptied[url].text.rstrip("/"))
        while is_partition(folder.name) and len(folder.text) > len(plan.prefix.parent.text):
            remove_directory_if_empty(folder)
            folder = folder.with_text(folder.parent.text.rstrip("/"))


def unfinished_note(plan: CommitPlan) -> str:
    return f"The commit is unfinished, and no row is lost: {plan.remedy} finishes it."


def _stored_plan(prefix: Location, lock: Lock) -> CommitPlan | None:
    entry = lock.listings.get(plan_location(prefix))
    return read_plan(entry) if entry else None


def _waiting(
    moves: Sequence[Move], listings: Listings, lost: Callable[[Move], LostShardError]
) -> list[Move]:
    """Returns the moves that are still to be made: those whose source exists and is whole.

    Any other move must already have reached its target. If it has not, `lost(move)` is raised.
    """

    def is_waiting(step: Move) -> bool:
        source = listings.get(step.source)
        # Some stores, such as those that encrypt, list a size that is not the content's. So if the
        # size differs, we compare the content.
        if source and (source.size == step.size or step.is_content_of(source)):
            return True
        if not step.has_arrived():
            raise lost(step)
        return False

    listings.fetch(step.source.parent for step in moves)
    return list(itertools.compress(moves, map_concurrently(is_waiting, moves)))


def _lost_before_commit(step: Move) -> LostShardError:
    return LostShardError(
        f"The temporary file for {step.target} is gone or cut short, so nothing was committed. "
        "Check that all workers see the same storage and that no other job has just written to "
        "this prefix, and run again."
    )


def _pattern(names: ShardNames, prefix: Location) -> str:
    return relative_name(names.directory.child(names.pattern), prefix)


def _sweep(
    directories: Iterable[Location],
    listings: Listings,
    lock: Lock,
    runs: Collection[str] | None,
    moved: Collection[str] = (),
) -> None:
    """Removes the temporary files of these runs; with None, of every run."""
    for directory in {directory.url: directory for directory in directories}.values():
        files = [e.location for e in listings[directory].values() if e.location.url not in moved]
        remove_all([file for file in files if runs is None or run_of(file) in runs], lock.check)
        remove_directory_if_empty(directory)


def discard(prefix: Location, directories: Sequence[Location]) -> None:
    """Removes all temporary files in these directories, once no commit needs them."""

    def sweep(lock: Lock) -> None:
        if plan := _stored_plan(prefix, lock):
            _finish(plan, lock)
        _sweep(directories, Listings(), lock, None)

    with_lock(prefix, sweep)
