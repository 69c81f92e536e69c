"""Moving and removing files. A source is given up only once its target is known to be whole."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from beam_tfio._errors import StorageError
from beam_tfio._threads import map_concurrently
from beam_tfio.storage._codecs import fast_zlib
from beam_tfio.storage._listing import Entry, Listings, stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_chunks
from beam_tfio.storage._retry import retrying, with_client
from beam_tfio.storage.stores._store import Client

T = TypeVar("T")
Guard = Callable[[], None]
"""Called before each change, which it can forbid by raising."""

_TRIES_IN_A_DIRECTORY = 3


def _allow() -> None:
    pass


class Move(NamedTuple):
    source: Location
    target: Location
    size: int
    crc32: int

    def has_arrived(self) -> bool:
        """Whether the target has the content. Its name proves nothing, as it may be the old file."""
        return self.is_content_of(stat(self.target))

    def is_content_of(self, file: Entry | None) -> bool:
        size = crc32 = 0
        for chunk in read_chunks(file) if file and not file.is_directory else ():
            size = size + len(chunk)
            crc32 = fast_zlib.crc32(chunk, crc32)
        return file is not None and (size, crc32) == (self.size, self.crc32)


def move_all(moves: Sequence[Move], guard: Guard = _allow) -> None:
    """Replaces each target with its source. All are on one store."""

    def move(step: Move) -> None:
        if not _rename_or_copy(step, guard):
            remove(step.source, guard)

    if moves and not moves[0].source.store.moves_are_certain:
        _move_and_confirm(moves, guard)
    else:
        map_concurrently(move, moves)


def remove(location: Location, guard: Guard = _allow) -> None:
    def attempt(client: Client) -> None:
        guard()
        with contextlib.suppress(FileNotFoundError):
            location.store.remove(client, location.path)

    with_client("remove", location, attempt)


def remove_all(locations: Iterable[Location], guard: Guard = _allow) -> None:
    map_concurrently(lambda location: remove(location, guard), locations)


def remove_directory_if_empty(directory: Location) -> None:
    if directory.store.has_directories:
        # Libraries have many ways to say "not empty", and none of them is a fault.
        with directory.client() as client, contextlib.suppress(Exception):
            directory.store.remove_directory(client, directory.path)


def in_directory(file: Location, client: Client, call: Callable[[], T]) -> T:
    """Makes a call that creates `file`, and first its directory if that turns out to be missing."""
    store = file.store
    # Another thread may make the directory meanwhile, and another job's commit may remove it.
    for _ in range(_TRIES_IN_A_DIRECTORY - 1 if store.has_directories else 0):
        with contextlib.suppress(FileNotFoundError):
            return call()
        store.make_directory(client, file.parent.path)
    return call()


def _rename_or_copy(step: Move, guard: Guard) -> bool:
    """Makes one move, and returns whether the source is surely gone."""
    source = step.source
    target = step.target

    def attempt(client: Client) -> bool:
        guard()
        try:
            return in_directory(
                target,
                client,
                lambda: source.store.rename_or_copy(client, source.path, target.path),
            )
        except FileExistsError:
            if source.store.moves_are_certain:
                raise
            return False

    try:
        return with_client("move a finished file to", target, attempt)
    except StorageError:
        # The move may have succeeded, and only its response been lost.
        with contextlib.suppress(StorageError):
            if step.has_arrived():
                return False
        raise


class _State(NamedTuple):
    source: Entry | None
    target: Entry | None


def _move_and_confirm(moves: Sequence[Move], guard: Guard) -> None:
    """Moves files on a store whose moves can report success without replacing the target.

    Such a store may skip a name that is taken, or copy in the background. So we compare each source
    and target before and after, and read the target where that leaves doubt. A move that did not
    arrive is made once more, after its target is removed. The sources are removed last.
    """
    before = _states(moves)

    def unconfirmed(steps: Sequence[Move], now: dict[Move, _State]) -> list[Move]:
        doubtful = [step for step in steps if not _looks_moved(before[step], now[step])]
        arrived = map_concurrently(lambda step: step.is_content_of(now[step].target), doubtful)
        return [
            step for step, has_arrived in zip(doubtful, arrived, strict=True) if not has_arrived
        ]

    def move_again(step: Move) -> None:
        # If the source is gone, the target might be the only copy and must not be removed.
        if after[step].source:
            remove(step.target, guard)
            _rename_or_copy(step, guard)

    def confirm() -> None:
        after.update(_states(stuck))
        for step in unconfirmed(stuck, after):
            raise OSError(f"the store reports success, and {step.target.name} is not the new file")

    map_concurrently(lambda step: _rename_or_copy(step, guard), moves)
    after = _states(moves)
    if stuck := unconfirmed(moves, after):
        map_concurrently(move_again, stuck)
        retrying("move a finished file to", stuck[0].target, confirm)
    remove_all([step.source for step in moves if after[step].source], guard)


def _states(moves: Sequence[Move]) -> dict[Move, _State]:
    look = stat if len(moves) == 1 else Listings().get
    return {step: _State(look(step.source), look(step.target)) for step in moves}


def _looks_moved(before: _State, now: _State) -> bool:
    old = before.target
    new = now.target
    if before.source is None or new is None or new.size != before.source.size:
        return False
    return not now.source or not old or (old.size, old.version) != (new.size, new.version)
