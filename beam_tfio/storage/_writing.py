"""Creating single files."""

import contextlib
import math
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from beam_tfio._errors import StorageError
from beam_tfio._threads import is_shutting_down
from beam_tfio.storage._codecs import fast_zlib
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all
from beam_tfio.storage._retry import retrying, storage_error, with_client
from beam_tfio.storage.shards._moving import Move, in_directory, move_all
from beam_tfio.storage.stores._store import Client

_SYNC_STEP_BYTES = 16 << 20


class NewFile:
    """A file being written. Give it a temporary name: some filesystems publish on any close."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.size = self.crc32 = 0
        self._is_open = True
        self._next_sync: float = _SYNC_STEP_BYTES
        self._syncing: Future[None] | None = None
        self._stream = retrying("create", location, self._open)

    def write(self, data: bytes | memoryview) -> None:
        self._call(self._stream.write, data)
        self.size += len(data)
        if self.size >= self._next_sync:
            self._sync_behind()
        self.crc32 = fast_zlib.crc32(data, self.crc32)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def close(self) -> None:
        self._await_sync()
        self._call(self.location.store.make_durable, self._stream)
        self._call(self._stream.close)
        self._is_open = False
        self._loan.end()

    def move_to(self, target: Location) -> None:
        """Gives the file its final name. Call it after `close`."""
        move_all([Move(self.location, target, self.size, self.crc32)])

    def abort(self) -> None:
        """Leaves nothing behind, as far as the filesystem still answers."""
        location = self.location
        if self._is_open:
            self._is_open = False
            with contextlib.suppress(Exception):
                self._await_sync()
            with contextlib.suppress(Exception):
                location.store.abort(self._stream)
            self._loan.end()
        with contextlib.suppress(Exception), location.client() as client:
            location.store.remove(client, location.path)

    def _sync_behind(self) -> None:
        """Syncs a large file while it grows, so that little is left to wait for when it closes."""
        sync = self.location.store.early_sync(self._stream)
        if sync is None:
            self._next_sync = math.inf
            return
        if is_shutting_down() or (self._syncing and not self._syncing.done()):
            return
        self._await_sync()
        self._next_sync = self.size + _SYNC_STEP_BYTES
        thread = ThreadPoolExecutor(1, "beam-tfio-sync")
        self._syncing = thread.submit(sync)
        thread.shutdown(wait=False)

    def _await_sync(self) -> None:
        # The operating system reports a write error to only one fsync, and later ones succeed. So
        # the result of each background sync must be checked.
        if self._syncing:
            self._call(self._syncing.result)

    def _open(self) -> IO[bytes]:
        self._loan = self.location.client()
        try:
            return _open_new(self.location, self._loan.client)
        except BaseException as error:
            self._loan.note(error)
            self._loan.end()
            raise

    def _call(self, method: Callable[..., object], *arguments: object) -> None:
        # Not retried: how much of a failed write arrived is unknown. The bundle runs again instead.
        try:
            method(*arguments)
        except BaseException as error:
            self._loan.note(error)
            if isinstance(error, Exception):
                raise storage_error("write", self.location, error) from None
            raise


def hidden_sibling(location: Location) -> Location:
    return location.parent.child(f".beam-tfio-{uuid.uuid4().hex}")


def write_whole(location: Location, chunks: Iterable[bytes], via: Location | None = None) -> None:
    """Makes `location` hold these chunks, or leaves it as it was."""
    file = NewFile(via or hidden_sibling(location))
    try:
        for chunk in chunks:
            file.write(chunk)
        file.close()
        file.move_to(location)
    except BaseException:
        file.abort()
        raise


def put(location: Location, content: bytes) -> None:
    """Writes a small file in place, where a reader may see it half written."""

    def attempt(client: Client) -> None:
        with _open_new(location, client) as stream:
            stream.write(content)
            location.store.make_durable(stream)

    with_client("write", location, attempt)


def create(location: Location, content: bytes, via: Location) -> bool:
    """Writes a whole file through the temporary file `via`, unless the name is taken.

    Returns False if a file with other content is already there. A store with no exclusive create
    cannot detect that, and overwrites the file as `write_whole` does.
    """

    def attempt(client: Client) -> bool:
        store = location.store
        return in_directory(
            via, client, lambda: store.create(client, location.path, content, via.path)
        )

    try:
        is_written = with_client("write", location, attempt)
    except StorageError:
        if (there := stat(location)) is None:
            raise
        # Our write may have succeeded and only its response been lost. The content tells.
        return read_all(there) == content
    if not is_written:
        write_whole(location, [content], via)
    return True


def _open_new(location: Location, client: Client) -> IO[bytes]:
    return in_directory(location, client, lambda: location.store.open(client, location.path, "wb"))
