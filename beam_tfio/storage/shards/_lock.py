"""The lock that lets one job at a time change a family of sets.

A job writes a claim under a name of its own, then lists the directory. It holds the lock if no other
claim is there. Of two jobs, the later to write sees the other's claim, so both never hold it. Since no
name is shared, removing a dead job's claim cannot remove a live one's.
"""

import contextlib
import functools
import hashlib
import logging
import os
import random
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from beam_tfio._errors import BeamTfioError, StorageError
from beam_tfio.storage._listing import Entry, Listings, list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage._writing import put
from beam_tfio.storage.shards._interrupts import uninterrupted
from beam_tfio.storage.shards._moving import remove
from beam_tfio.storage.shards._shard_names import family_of

T = TypeVar("T")

LEASE_SECONDS = 30.0
"""A claim that has not changed for this long is a dead job's."""
POLL_SECONDS = (0.02, 1.0)
_RENEWALS_IN_A_LEASE = 6
_MAX_LAPSES = 5
_QUIET_SECONDS = 3
_CLAIM = ".beam-tfio-lock-"
_LOG = logging.getLogger("beam_tfio")
_held_here: set[str] = set()


class _LapsedError(BeamTfioError):
    pass


class Lock:
    listings: Listings
    """Starts with the directory as it was when the lock was taken."""

    def __init__(self, prefix: Location) -> None:
        self._prefix = prefix
        self._claim_start = f"{_CLAIM}{family_of(prefix.name)}-"
        # The time comes first, so that the job which has waited longest goes first.
        self._rank = f"{self._claim_start}{time.time_ns():016x}"
        self._claim = self._new_claim()
        self._valid_until = 0.0
        self._renewer: threading.Thread | None = None
        self._withdrawn = threading.Event()

    def check(self) -> None:
        """Raises if the lock may have lapsed. Call it before each change.

        We trust a claim for only half of the lease, so that requests under way have time to finish.
        """
        # The wall clock, since the monotonic one stands still while the machine sleeps.
        if time.time() >= self._valid_until:
            raise _LapsedError

    def acquire(self) -> None:
        started = time.monotonic()
        pause, longest = POLL_SECONDS
        has_warned = False
        unchanged_since: dict[object, float] = {}
        rivals: list[str] = []
        while True:
            # Giving way to an older claim is what keeps two jobs from waiting for each other.
            if any(name < self._claim.name for name in rivals):
                self.release()
            elif self._renewer is None:
                self._announce()
            asked_at = time.monotonic()
            listing = list_directory(self._prefix.parent)
            rivals = []
            for entry in filter(self._is_rival, listing):
                state = entry.name, entry.size, entry.version
                since = unchanged_since.setdefault(state, time.monotonic())
                if asked_at - since > LEASE_SECONDS or _is_known_dead(entry.name):
                    with contextlib.suppress(StorageError):  # It may be another user's file.
                        remove(entry.location)
                else:
                    rivals.append(entry.name)
            if not rivals and self._renewer:
                self.listings = Listings()
                self.listings.add(self._prefix.parent, listing)
                return
            if rivals and not has_warned and asked_at - started > _QUIET_SECONDS:
                has_warned = True
                _LOG.warning(
                    "Waiting for another job's commit beside %s. If that job is dead, this takes "
                    "%d seconds.",
                    self._prefix,
                    LEASE_SECONDS,
                )
            time.sleep(pause * random.uniform(0.5, 1) if rivals else 0)
            pause = min(2 * pause, longest)

    def release(self) -> None:
        if self._claim.name not in _held_here:
            return
        try:
            self._withdrawn.set()
            if self._renewer:
                self._renewer.join()
            self._renewer = None
            self._valid_until = 0.0
            # A claim that cannot be removed is no longer renewed, so rivals will treat it as dead.
            with contextlib.suppress(StorageError):
                remove(self._claim)
        finally:
            _held_here.discard(self._claim.name)

    def _is_rival(self, entry: Entry) -> bool:
        return entry.name.startswith(self._claim_start) and entry.name != self._claim.name

    def _new_claim(self) -> Location:
        owner = f"{uuid.uuid4().hex[:8]}-{_machine()}-{os.getpid()}"
        return self._prefix.parent.child(f"{self._rank}-{owner}")

    def _announce(self) -> None:
        # A new name each time: a rival may be about to remove the last one, as a dead job's.
        self._claim = self._new_claim()
        _held_here.add(self._claim.name)
        valid_until = time.time() + LEASE_SECONDS / 2
        put(self._claim, b"")
        self._valid_until = valid_until
        self._withdrawn.clear()
        renewer = threading.Thread(target=self._renew, name="beam-tfio-lock", daemon=True)
        renewer.start()
        self._renewer = renewer

    def _renew(self) -> None:
        """Keeps the claim alive. Each renewal adds a byte, so that rivals need no common clock."""
        renewals = 0
        while not self._withdrawn.wait(LEASE_SECONDS / _RENEWALS_IN_A_LEASE):
            renewals += 1
            valid_until = time.time() + LEASE_SECONDS / 2
            try:
                self.check()
                with contextlib.suppress(StorageError):
                    put(self._claim, b"." * renewals)
                    # If the claim lapsed during the write, a rival may have held the lock
                    # meanwhile, so the claim must not be extended.
                    self.check()
                    self._valid_until = valid_until
            except _LapsedError:
                return


def with_lock(prefix: Location, action: Callable[[Lock], T]) -> T:
    """Waits for the lock, and acts. An action that loses the lock starts again."""
    for _ in range(_MAX_LAPSES):
        lock = Lock(prefix)
        try:
            lock.acquire()
            with uninterrupted(prefix):
                try:
                    return action(lock)
                finally:
                    lock.release()
        except _LapsedError:
            _LOG.info("The lock on %s has lapsed, and will be taken again.", prefix)
        finally:
            lock.release()
    raise StorageError(
        f"Cannot keep the lock on {prefix}: the storage does not take its renewals in time. Check "
        "that the storage is reachable and has room, and run again."
    )


def claim_family(name: str) -> str | None:
    """The family that a file of this name claims; None for any other file."""
    return name.removeprefix(_CLAIM).partition("-")[0] if name.startswith(_CLAIM) else None


@functools.cache
def _machine() -> str:
    """An id for this machine and PID namespace. Off Linux, each process gets a random one."""
    try:
        facts = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink(
            "/proc/self/ns/pid"
        )
    except OSError:
        return uuid.uuid4().hex[:16]
    return hashlib.sha256((os.uname().nodename + facts).encode()).hexdigest()[:16]


def _is_known_dead(claim: str) -> bool:
    """Whether the claim is from a process on this machine that has ended or given it up.

    Such a claim can be removed at once, so a rerun need not wait for the lease to expire.
    """
    *_, machine, process = claim.split("-")
    if machine != _machine() or not process.isdecimal():
        return False
    if int(process) == os.getpid():
        return claim not in _held_here
    try:
        os.kill(int(process), 0)
        # A zombie (state Z) still accepts signals, although it has ended.
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)
