"""Looking up files and listing directories.

fsspec's caches are bypassed, so each look-up shows the current state. A failed request raises, and
is not mistaken for a missing file. (`probe` is the exception: it takes a denial as "missing".)
"""

import os
import stat as modes
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from beam_tfio._errors import AccessDeniedError
from beam_tfio._threads import map_concurrently
from beam_tfio.storage._location import Location
from beam_tfio.storage._retry import retrying
from beam_tfio.storage.stores._store import Client

_MAX_NAME_BYTES = 255


@dataclass(frozen=True, slots=True)
class Entry:
    location: Location
    size: int | None
    is_directory: bool = False
    version: str | None = None
    """Changes when the content does, on filesystems that tell."""
    transcoded: bool = False
    """The server inflates the object as it sends it, so `size` is not the size of what arrives."""
    is_growing: bool = False
    """It is a log, and a read takes whatever has been appended since it was listed."""
    content: bytes | None = field(default=None, compare=False, repr=False)
    """All of the file, if it has been fetched ahead."""

    @property
    def name(self) -> str:
        return self.location.name


def stat(location: Location) -> Entry | None:
    def look() -> Entry | None:
        try:
            if location.is_local:
                return local_entry(location, os.stat(location.path))
            with location.client() as client:
                return look_up(location, client)
        except (FileNotFoundError, NotADirectoryError) as error:
            _raise_hidden_cause(location, error)
            return None

    return retrying("look up", location, look)


def probe(location: Location) -> Entry | None:
    """`stat`, for a file that may or may not lie beside one that was named."""
    # A signed HTTP URL covers one file, and some servers answer 200 to any name.
    if location.is_http or len(os.fsencode(location.name)) > _MAX_NAME_BYTES:
        return None
    try:
        return stat(location)
    except AccessDeniedError:
        # Without permission to list the bucket, a store answers 403 for a missing file.
        return None


def list_directory(directory: Location) -> list[Entry]:
    """The entries directly inside `directory`, by name; none if there is no such directory."""

    def look() -> list[Entry]:
        try:
            return list(_list_local(directory)) if directory.is_local else _list_remote(directory)
        except (FileNotFoundError, NotADirectoryError) as error:
            _raise_hidden_cause(directory, error)
            return []

    return sorted(retrying("list", directory, look), key=lambda entry: entry.name)


class Listings:
    """Lists each directory once, for a caller that needs one view of several."""

    def __init__(self) -> None:
        self._by_url: dict[str, dict[str, Entry]] = {}

    def __getitem__(self, directory: Location) -> dict[str, Entry]:
        """Its entries, by name."""
        if (url := self._key(directory)) not in self._by_url:
            self.add(directory, list_directory(directory))
        return self._by_url[url]

    def add(self, directory: Location, entries: list[Entry]) -> None:
        self._by_url[self._key(directory)] = {entry.name: entry for entry in entries}

    def fetch(self, directories: Iterable[Location]) -> None:
        """Lists these concurrently, ahead of their use."""
        map_concurrently(self.__getitem__, {self._key(d): d for d in directories}.values())

    def get(self, file: Location) -> Entry | None:
        return self[file.parent].get(file.name)

    @staticmethod
    def _key(directory: Location) -> str:
        return directory.as_directory.absolute_url


def walk(
    root: Location, choose: Callable[[list[str]], Iterable[str]] = list
) -> Iterator[tuple[str, list[Entry]]]:
    """Yields (relative path with a closing slash, entries) for each directory, breadth first.

    `choose` receives the relative paths of the next level, and returns those to enter.
    """
    level: list[tuple[str, Location, frozenset[str]]] = [("", root, frozenset())]
    while level:
        # Threads hide a remote store's latency. On local disk they would only add overhead.
        each = map if root.is_local else map_concurrently
        listings = each(list_directory, [directory for _, directory, _ in level])
        deeper = []
        for (relative, directory, ancestors), entries in zip(level, listings, strict=True):
            if directory.is_local:
                real = os.path.realpath(directory.path)
                if real in ancestors:
                    continue  # A link that leads back up would be walked for ever.
                ancestors |= {real}
            yield relative, entries
            deeper += [
                (f"{relative}{entry.name}/", entry.location, ancestors)
                for entry in entries
                if entry.is_directory
            ]
        chosen = set(choose([relative for relative, _, _ in deeper]))
        level = [folder for folder in deeper if folder[0] in chosen]


def look_up(location: Location, client: Client) -> Entry:
    """One request, for a caller that holds a client."""
    return _remote_entry(location, _uncached(client).info(location.path))


def _uncached(client: Client) -> Client:
    client.invalidate_cache()
    client.dircache.clear()
    return client


def _raise_hidden_cause(location: Location, error: OSError) -> None:
    # fsspec reports every HTTP failure, a 403 or a dead server too, as FileNotFoundError.
    cause = error.__cause__
    if location.is_http and cause and getattr(cause, "status", None) not in (404, 410):
        raise cause


def local_entry(location: Location, status: os.stat_result) -> Entry:
    size = status.st_size if modes.S_ISREG(status.st_mode) else None
    return Entry(location, size, modes.S_ISDIR(status.st_mode), str(status.st_mtime_ns))


def _list_local(directory: Location) -> Iterator[Entry]:
    with os.scandir(directory.path) as found:
        for item in found:
            try:
                yield local_entry(directory.child(item.name), item.stat())
            except FileNotFoundError:
                if item.is_symlink():  # Kept, so that a dangling link fails when it is read.
                    yield Entry(directory.child(item.name), None)


def _remote_entry(location: Location, info: Mapping[str, Any]) -> Entry:
    is_directory = info.get("type") == "directory" or not location.name
    transcoded = info.get("contentEncoding") == "gzip"
    return Entry(location, info.get("size"), is_directory, location.store.version(info), transcoded)


def _list_remote(directory: Location) -> list[Entry]:
    path = directory.path
    with directory.client() as client:
        infos = _uncached(client).ls(path, detail=True)
    entries = []
    for info in infos:
        if info["name"].strip("/") == path.strip("/"):
            continue  # The directory's own marker object, or a file listed as itself.
        location = directory.child(info["name"].rstrip("/").rpartition("/")[2])
        if info.get("islink") or info.get("type") == "link":
            entries.append(stat(location) or Entry(location, None))
        else:
            entries.append(_remote_entry(location, info))
    return entries
