"""Which files a path inside a table may name.

Whoever writes a table's cells must not get to choose where our credentials go, or what is copied
from the machine that reads it. So a cell reaches only the table's own store and host, and the roots
that the user has listed.
"""

import os
import posixpath
import re
from collections.abc import Sequence
from urllib.parse import unquote

from beam_tfio.storage._location import Location

_IN_A_ZIP_ARCHIVE = re.compile(r"zip://([^:]*)::(.+)", re.S)


class AllowedRoots:
    def __init__(self, directory: Location, roots: Sequence[Location]) -> None:
        """`directory` holds the table. A relative path starts from there."""
        self._directory = directory
        self._roots = [directory.share_options_with(root) for root in roots]

    def locate(self, path: str) -> Location | None:
        """The file that a cell names, or None if that is out of reach."""
        if member := _IN_A_ZIP_ARCHIVE.fullmatch(path):
            archive = self.locate(member[2])
            return archive and archive.zip_member(member[1])
        is_url = "://" in path
        if "::" in path and (is_url or not self._directory.is_local):
            return None  # fsspec would follow the chain, to wherever its last link leads.
        if not is_url and not os.path.isabs(path):
            return _without_dot_segments(self._directory.child(path))
        named = Location(path)
        if own := _on_the_server_of(self._directory, named):
            return own
        for root in self._roots:
            file = _on_the_server_of(root, named)
            if file and _is_below(root, file):
                return file
        return None


def _on_the_server_of(known: Location, named: Location) -> Location | None:
    """The named file with the options and the login of `known`, if both are on one server."""
    if not known.is_on_the_server_of(named):
        return None
    if named.is_local:
        return known.with_text(named.text)
    _, slash, path = named.text.partition("/")
    return _without_dot_segments(known.with_text(known.authority + slash + path))


def _without_dot_segments(file: Location) -> Location:
    """Resolves `..` here, so that a client or a server cannot resolve it into another bucket."""
    if file.is_local or file.is_in_archive:
        return file
    path, query = _path_and_query(file)
    if {".", ".."}.isdisjoint(path.split("/")):
        return file
    return file.with_text(file.authority + posixpath.normpath(path) + query)


def _is_below(root: Location, file: Location) -> bool:
    if root.is_local:
        root_path = os.path.realpath(root.path)
        return os.path.commonpath([root_path, os.path.realpath(file.path)]) == root_path
    root_path, _ = _path_and_query(root)
    path, _ = _path_and_query(file)
    # A web server may decode an escaped `..` and then follow it.
    if file.is_http and ".." in re.split(r"[/\\]", unquote(path)):
        return False
    return f"{path}/".startswith(f"{root_path.rstrip('/')}/")


def _path_and_query(file: Location) -> tuple[str, str]:
    rest = file.text.removeprefix(file.authority)
    if not file.is_http:
        return rest, ""
    path, mark, query = rest.partition("?")
    return path, mark + query
