"""Telling passing storage faults from lasting ones, and waiting out the passing ones."""

import errno
import logging
import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from beam_tfio._errors import AccessDeniedError, BeamTfioError, StorageError
from beam_tfio.storage._location import Location

T = TypeVar("T")
R = TypeVar("R")

PAUSES = (0.1, 0.5, 2.0, 5.0)
_PARALLEL_REQUESTS = 32
_LOG = logging.getLogger("beam_tfio")

_LASTING_TYPES = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
_LASTING_ERRNOS = {
    errno.EDQUOT,
    errno.EFBIG,
    errno.EINVAL,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOSPC,
    errno.EROFS,
}
# By name, because the HTTP clients behind fsspec are optional and share no base class.
_PASSING_CLASS_NAMES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "FSTimeoutError",
    "HTTPClientError",
    "IncompleteRead",
    "IncompleteReadError",
    "ProtocolError",
}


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
        if not _is_passing(error) or self._failures == len(PAUSES):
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


def storage_error(action: str, location: Location, error: Exception) -> StorageError:
    """Our error for a library's. Raise it `from None`: the library's text may hold a secret."""
    denied = isinstance(error, PermissionError) or _http_status(error) in (401, 403)
    if denied:
        remedy = "Check the permissions, and the credentials in the storage options."
    elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free some space, or write somewhere else."
    elif _is_passing(error):
        remedy = "Check that the storage is reachable, and run again."
    else:
        remedy = "Check the URL and the storage options."
    detail = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    detail = location.scrub(f"{type(error).__name__}: {detail}").rstrip(". ")
    error_class = AccessDeniedError if denied else StorageError
    return error_class(f"Cannot {action} {location} ({detail}). {remedy}")


def side_by_side(call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` with many requests in flight. Nothing is still running when it returns or raises."""
    items = list(items)
    if len(items) <= 1:
        return [call(item) for item in items]
    with ThreadPoolExecutor(min(len(items), _PARALLEL_REQUESTS)) as pool:
        return list(pool.map(call, items))


def _http_status(error: Exception) -> int | None:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _is_passing(error: Exception) -> bool:
    if status := _http_status(error):
        return status in (408, 429) or status >= 500
    if isinstance(error, OSError):
        return not isinstance(error, _LASTING_TYPES) and error.errno not in _LASTING_ERRNOS
    return any(base.__name__ in _PASSING_CLASS_NAMES for base in type(error).__mro__)
