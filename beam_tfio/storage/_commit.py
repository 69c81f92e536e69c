"""The one commit that all sinks share: from temporary files to a whole set under final names.

A plan is fixed before the first move. Every step can then run again, from any point, with the
same result.
"""

import contextlib
from typing import NamedTuple

from beam_tfio._errors import OptionError, OutputExistsError, StorageError
from beam_tfio.storage._listing import list_directory, stat
from beam_tfio.storage._retry import side_by_side
from beam_tfio.storage._shard_file import Shard
from beam_tfio.storage._shard_names import ShardNames
from beam_tfio.storage._writing import move, remove, remove_directory_if_empty, write_whole


class Move(NamedTuple):
    shard: Shard
    final_name: str


def check_if_exists(if_exists: str) -> None:
    if if_exists not in ("replace", "fail"):
        raise OptionError(f"if_exists must be 'replace' or 'fail', got {if_exists!r}.")


def output_exists(location: object) -> OutputExistsError:
    return OutputExistsError(
        f"{location} already exists. Write to another prefix, or replace it with "
        "if_exists='replace' (--overwrite on the command line)."
    )


def refuse_existing(names: ShardNames) -> None:
    for entry in names.existing().values():
        raise output_exists(entry.location)


def plan(names: ShardNames, shards: list[Shard]) -> list[Move]:
    return [Move(shard, names.name(index, len(shards))) for index, shard in enumerate(shards)]


def commit(names: ShardNames, moves: list[Move], manifest: bytes | None = None) -> list[str]:
    """Replaces the set that `names` describes, and returns the final URLs."""
    waiting = {entry.name for entry in list_directory(names.temporary_directory)}
    pending = [step for step in moves if step.shard.name in waiting]
    # Before anything is touched: if a shard is lost, the earlier output must stay whole.
    side_by_side(
        lambda step: _confirm_moved(names, step),
        [step for step in moves if step.shard.name not in waiting],
    )
    if names.manifest is not None:
        remove(names.manifest)  # It must never vouch for a mix of old shards and new.
    side_by_side(lambda step: _move(names, step), pending)

    final_names = {step.final_name for step in moves}
    stale = [entry.location for name, entry in names.existing().items() if name not in final_names]
    side_by_side(remove, stale)
    if manifest is not None and names.manifest is not None:
        write_whole(names.manifest, manifest, via=names.new_temporary())
    discard_temporaries(names)
    return [names.directory.child(step.final_name).url for step in moves]


def commit_one(names: ShardNames, step: Move, if_exists: str = "replace") -> str:
    """Publishes one shard and leaves every other file alone, for output that never ends."""
    final = names.directory.child(step.final_name)
    if if_exists == "fail" and (there := stat(final)) and not step.shard.is_content_of(there):
        raise output_exists(final)
    _move(names, step)
    return final.url


def remove_set(names: ShardNames) -> None:
    if shards := [entry.location for entry in names.existing().values()]:
        if names.manifest is not None:
            remove(names.manifest)
        side_by_side(remove, shards)


def discard_temporaries(names: ShardNames) -> None:
    leftovers = list_directory(names.temporary_directory)
    side_by_side(remove, [entry.location for entry in leftovers])
    remove_directory_if_empty(names.temporary_directory)


def _move(names: ShardNames, step: Move) -> None:
    source = names.temporary_directory.child(step.shard.name)
    try:
        move(source, names.directory.child(step.final_name))
    except StorageError:
        # The move may have happened all the same: in an earlier try, or with its answer lost.
        with contextlib.suppress(StorageError):
            _confirm_moved(names, step)
            return
        raise


def _confirm_moved(names: ShardNames, step: Move) -> None:
    # That the final name exists proves nothing: it may be the earlier output's shard.
    final = names.directory.child(step.final_name)
    there = stat(final)
    if there is None or not step.shard.is_content_of(there):
        raise StorageError(
            f"The temporary file for {final} is gone, so the output cannot be completed. Check that "
            "all workers see the same storage and that no other job writes to this prefix, and "
            "run again."
        )
