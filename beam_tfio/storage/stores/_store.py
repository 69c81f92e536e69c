"""What is assumed of a filesystem of which nothing is known."""

import datetime
import shutil
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from beam_tfio._threads import CONCURRENT_REQUESTS

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Client: TypeAlias = "AbstractFileSystem"
"""An fsspec filesystem. The name is quoted so that work on local files never imports fsspec."""

_VERSION_FIELDS = ("ETag", "etag", "mtime", "modificationTime", "Last-Modified", "CRC", "created")


class Store:
    """How a kind of filesystem is used. Subclasses override what differs.

    The methods take a client, and paths as it spells them.

    Paths are literal, so only fsspec's single-file calls are used: the bulk ones expand globs.
    """

    has_directories = True
    """False where a path is only a key, and `makedirs` would create a misspelt bucket."""
    shares_client = False
    """Whether threads may use one client at once. An async filesystem always allows that."""
    connections = CONCURRENT_REQUESTS
    """How many clients a process opens before its threads wait for each other."""
    logins = CONCURRENT_REQUESTS
    """How many clients may be connecting at once."""
    moves_are_certain = False
    """Whether a move that returns has replaced its target. If not, it is checked."""
    has_whole_files = False
    """Whether a file appears only once it is whole, and each write gives it a reliable version."""
    fetches_ranges = False
    """Whether `fetch` takes the place of the filesystem's own file objects."""

    def with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def url_to_connect(self, url: str) -> str:
        return url

    def server(self, filesystem: Client, url: str) -> object:
        """A value that is equal for URLs on one server."""
        return filesystem._get_kwargs_from_urls(url)

    def path(self, filesystem: Client, url: str) -> str:
        path: str = filesystem._strip_protocol(url)
        return path

    def version(self, info: Mapping[str, Any]) -> str | None:
        """A text that changes when the content does, from a listing or a look-up."""
        value = next((info[name] for name in _VERSION_FIELDS if info.get(name)), None)
        if isinstance(value, datetime.datetime):
            value = value.timestamp()  # Some filesystems list a number and look up a datetime.
        return None if value is None else str(value)

    def checksum_in(self, version: str | None) -> str | None:
        """The part of a version that stands for the content alone, and so survives a move."""
        return None

    def fetch(self, client: Client, path: str, start: int, stop: int, version: str | None) -> bytes:
        """One ranged request, which asks for this version if the store can."""
        content: bytes = client.cat_file(path, start=start, end=stop)
        return content

    def vouches_for(self, content: bytes, version: str | None) -> bool:
        """Whether what `fetch` gave is surely of that version. If not, the file is looked up."""
        return False

    def open(self, client: Client, path: str, mode: str, **options: object) -> IO[bytes]:
        stream: IO[bytes] = client.open(path, mode, **options)
        return stream

    def make_durable(self, stream: IO[bytes]) -> None:
        """Called before a new file is closed."""

    def early_sync(self, stream: IO[bytes]) -> Callable[[], None] | None:
        """Returns a function that syncs the bytes written so far, for another thread to call.

        Returns None if syncing before the file is closed would not help on this store.
        """
        return None

    def sync_directory(self, path: str) -> None:
        """Makes the changes to a directory so far outlast a power cut."""

    def create(self, client: Client, path: str, content: bytes, scratch: str) -> bool:
        """Writes a whole file in one step, or raises FileExistsError if the name is taken.

        Returns False, and does nothing, if the store has no exclusive create.
        """
        return False

    def rename_or_copy(self, client: Client, source: str, target: str) -> bool:
        """Moves a file, and returns whether it renamed. After a copy the source is still there."""
        from fsspec import AbstractFileSystem

        # A filesystem with its own `mv` renames in place. The inherited one is a globbing copy.
        if not client.async_impl and type(client).mv is not AbstractFileSystem.mv:
            client.mv(source, target)
            return True
        try:
            client.cp_file(source, target)
        except NotImplementedError:
            with client.open(source, "rb") as original:
                copy = client.open(target, "wb")
                try:
                    shutil.copyfileobj(original, copy)
                except BaseException:
                    self.abort(copy)
                    raise
                copy.close()
        return False

    def abort(self, stream: IO[bytes]) -> None:
        """Closes a new file, without publishing it if it is an upload."""
        from fsspec.spec import AbstractBufferedFile

        if isinstance(stream, AbstractBufferedFile):
            stream.closed = True  # Or garbage collection would finish the upload.
            stream.discard()
        else:
            stream.close()

    def remove(self, client: Client, path: str) -> None:
        client.rm_file(path)

    def make_directory(self, client: Client, path: str) -> None:
        client.makedirs(path, exist_ok=True)

    def remove_directory(self, client: Client, path: str) -> None:
        """Fails if it is not empty."""
        client.rmdir(path)

    def disconnect(self, client: Client) -> None:
        """Called for a client that will not be used again."""
