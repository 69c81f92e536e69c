"""What a filesystem holds right now. Nothing is cached, and no error passes for "not there"."""

import os
import stat as modes
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from beam_tfio.storage._location import Location
from beam_tfio.storage._retry import retrying, side_by_side

_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "Last-Modified", "CRC", "created")


@dataclass(frozen=True)
class Entry:
    location: Location
    size: int | None
    is_directory: bool = False
    version: str | None = None
    """Changes when the content does, on filesystems that tell."""
    transcoded: bool = False
    """The server inflates the object as it sends it, so `size` is not the size of what arrives."""
    content: bytes | None = field(default=None, compare=False, repr=False)
    """All of it, if it has been fetched ahead."""

    @property
    def name(self) -> str:
        return self.location.name


def stat(location: Location) -> Entry | None:
    def look() -> Entry | None:
        try:
            if location.is_local:
                return _local_entry(location, os.stat(location.path))
            return _remote_entry(location, _uncached(location).info(location.path))
        except (FileNotFoundError, NotADirectoryError) as error:
            _raise_hidden_cause(location, error)
            return None

    return retrying("look up", location, look)


def list_directory(directory: Location) -> list[Entry]:
    """The entries directly inside `directory`, by name; none if there is no such directory."""

    def look() -> list[Entry]:
        try:
            return list(_list_local(directory) if directory.is_local else _list_remote(directory))
        except (FileNotFoundError, NotADirectoryError) as error:
            _raise_hidden_cause(directory, error)
            return []

    return sorted(retrying("list", directory, look), key=lambda entry: entry.name)


def walk(root: Location) -> Iterator[tuple[str, list[Entry]]]:
    """Each directory from `root` down: its relative path with a closing slash, and its entries."""
    level: list[tuple[str, Location, frozenset[str]]] = [("", root, frozenset())]
    while level:
        # On local disk, threads would cost more than they hide.
        each = map if root.is_local else side_by_side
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
        level = deeper


def _uncached(location: Location) -> Any:
    filesystem = location.filesystem
    filesystem.invalidate_cache()
    filesystem.dircache.clear()
    return filesystem


def _raise_hidden_cause(location: Location, error: OSError) -> None:
    # fsspec reports every HTTP failure, a 403 or a dead server too, as FileNotFoundError.
    cause = error.__cause__
    if location.is_http and cause and getattr(cause, "status", None) not in (404, 410):
        raise cause


def _local_entry(location: Location, status: os.stat_result) -> Entry:
    size = status.st_size if modes.S_ISREG(status.st_mode) else None
    return Entry(location, size, modes.S_ISDIR(status.st_mode), str(status.st_mtime_ns))


def _list_local(directory: Location) -> Iterator[Entry]:
    with os.scandir(directory.path) as found:
        for item in found:
            try:
                yield _local_entry(directory.child(item.name), item.stat())
            except FileNotFoundError:
                if item.is_symlink():  # Kept, so that a dangling link fails when it is read.
                    yield Entry(directory.child(item.name), None)


def _remote_entry(location: Location, info: Mapping[str, Any]) -> Entry:
    is_directory = info.get("type") == "directory" or not location.name
    version = next((str(info[name]) for name in _VERSION_FIELDS if info.get(name)), None)
    transcoded = info.get("contentEncoding") == "gzip"
    return Entry(location, info.get("size"), is_directory, version, transcoded)


def _list_remote(directory: Location) -> Iterator[Entry]:
    filesystem = _uncached(directory)
    path = directory.path
    for info in filesystem.ls(path, detail=True):
        if info["name"].strip("/") == path.strip("/"):
            continue  # The directory's own marker object, or a file listed as itself.
        location = directory.child(info["name"].rstrip("/").rpartition("/")[2])
        if info.get("islink") or info.get("type") == "link":
            yield stat(location) or Entry(location, None)
        else:
            yield _remote_entry(location, info)
