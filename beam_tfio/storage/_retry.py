"""Waiting out transient storage faults, and turning the others into our errors."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from beam_tfio._errors import AccessDeniedError, BeamTfioError, StorageError
from beam_tfio.storage._location import Location
from beam_tfio.storage.stores._faults import FaultKind, kind_of_fault
from beam_tfio.storage.stores._store import Client

T = TypeVar("T")

PAUSES = (0.1, 0.5, 2.0, 5.0)
_LOG = logging.getLogger("beam_tfio")


class Attempts:
    """Counts the failures in a row of one operation."""

    def __init__(self, action: str, location: Location) -> None:
        self._action = action
        self._location = location
        self._failures = 0

    def made_progress(self) -> None:
        self._failures = 0

    def wait_or_raise(self, error: Exception) -> None:
        if isinstance(error, BeamTfioError):
            raise error
        if kind_of_fault(error) is not FaultKind.TRANSIENT or self._failures == len(PAUSES):
            raise storage_error(self._action, self._location, error) from None
        _LOG.info("Will try again to %s %s: %s", self._action, self._location, type(error).__name__)
        time.sleep(PAUSES[self._failures] * random.uniform(0.5, 1))
        self._failures += 1


def retrying(action: str, location: Location, call: Callable[[], T]) -> T:
    attempts = Attempts(action, location)
    while True:
        try:
            return call()
        except Exception as error:
            attempts.wait_or_raise(error)


def with_client(action: str, location: Location, call: Callable[[Client], T]) -> T:
    """`retrying`, for a call that takes a client of the location's store."""

    def attempt() -> T:
        with location.client() as client:
            return call(client)

    return retrying(action, location, attempt)


def storage_error(action: str, location: Location, error: Exception) -> StorageError:
    """Our error for a library's. Raise it `from None`: the library's text may hold a secret."""
    kind = kind_of_fault(error)
    detail = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    detail = " ".join(location.scrub(f"{type(error).__name__}: {detail}").split()).rstrip(". ")
    error_class = AccessDeniedError if kind is FaultKind.DENIED else StorageError
    return error_class(f"Cannot {action} {location} ({detail}). {kind.value}")
