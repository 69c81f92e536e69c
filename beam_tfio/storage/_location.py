"""A URL with its storage options: what travels to workers in place of a filesystem.

A `Location` is a path plus a `_Root`, which holds the rest of the URL and the options. Locations
that are derived from one another share a root. The root connects on first use, and keeps its
connections out of its pickle, so each process makes its own.

fsspec can chain URLs with `::`, as in `zip://member::s3://bucket/archive.zip`. Each part of such a
chain is called a link here. The path comes from the first link that has `://`.
"""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from beam_tfio._errors import OptionError, StorageError
from beam_tfio._extras import missing_extra
from beam_tfio.storage._clients import Clients, Loan, pool_for
from beam_tfio.storage._secrets import hide_url_secrets, secrets_in
from beam_tfio.storage.stores._http import for_one_origin
from beam_tfio.storage.stores._registry import BUCKET_PROTOCOLS, EXTRAS, LOCAL_DISK, store_for
from beam_tfio.storage.stores._store import Client, Store

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_IMPORT_TOKEN = uuid.uuid4().hex
_LOCAL_PREFIX = re.compile(r"^(file|local)://")
_OTHER_SPELLINGS = {
    "local": "file",
    "s3a": "s3",
    "gcs": "gs",
    "abfs": "az",
    "abfss": "az",
    "ssh": "sftp",
}


class _Connection(NamedTuple):
    store: Store
    clients: Clients
    filesystem_class: type[Client]
    """The filesystem that holds the path, which in a chained URL is one of several."""
    process: int
    """The process that made it. A forked child must not use its parent's sockets and threads."""


@dataclass(frozen=True)
class _Root:
    """All of a URL but its path. The files of a listing share one, which keeps them small."""

    before: str
    """The links before the one that holds the path, such as `simplecache::`."""
    scheme: str
    """The protocol with `://`, or an empty string if the user wrote none."""
    after: tuple[str, ...]
    """The links after the one that holds the path, such as the URL of an archive."""
    protocol: str
    is_local: bool
    options: dict[str, Any]
    cwd: str
    process: tuple[str, int]
    connections: dict[str, _Connection] = field(default_factory=dict)
    """By host."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"connections": {}}


class Location:
    """One file, directory, prefix or pattern.

    It keeps the user's spelling, so the paths that we return look like the ones that were given.
    A relative path is tied to the directory that was current when the location was made.
    """

    __slots__ = ("_root", "text")
    _root: _Root
    text: str
    """The path as it was written, without its protocol."""

    def __init__(self, url: Url, storage_options: StorageOptions = None) -> None:
        if not isinstance(url, (str, os.PathLike)) or url == "":
            raise OptionError(f"Expected a path or URL, got {url!r}.")
        text = os.fspath(url)
        links = text.split("::") if "://" in text else [text]
        # In `simplecache::s3://b/k` the path is in the second link; in `zip://k::s3://b/z`, the first.
        carrier = next((i for i, link in enumerate(links) if "://" in link), 0)
        head, mark, path = links[carrier].partition("://")
        protocol = head if mark else "file"
        root = _Root(
            before="".join(link + "::" for link in links[:carrier]),
            scheme=head + mark if mark else "",
            after=tuple(links[carrier + 1 :]),
            protocol=protocol,
            is_local=protocol in ("file", "local") and len(links) == 1,
            options=dict(storage_options or {}),
            cwd=os.getcwd(),
            process=_this_process(),
        )
        self.__setstate__((root, path if mark else head))

    def __getstate__(self) -> tuple[_Root, str]:
        return self._root, self.text

    def __setstate__(self, state: tuple[_Root, str]) -> None:
        self._root, self.text = state

    @property
    def name(self) -> str:
        """The last part of the path. It is computed each time, to keep large listings small."""
        return self.text.replace(os.sep, "/").rpartition("/")[2]

    def __str__(self) -> str:
        """The URL without credentials: the only form for messages, logs and display data."""
        return hide_url_secrets(self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def protocol(self) -> str:
        return self._root.protocol

    @property
    def is_local(self) -> bool:
        return self._root.is_local

    @property
    def is_http(self) -> bool:
        return self._root.protocol in ("http", "https")

    @property
    def _head(self) -> str:
        """The link that holds the path, without the rest of the chain."""
        return self._root.scheme + self.text

    @property
    def url(self) -> str:
        return self._root.before + "::".join([self._head, *self._root.after])

    @property
    def absolute_url(self) -> str:
        if self.is_local:
            return self.path
        return self._root.before + "::".join(map(self._absolute, [self._head, *self._root.after]))

    @property
    def extras(self) -> set[str]:
        """The package's extras that opening it needs."""
        return {EXTRAS[protocol][1] for protocol in self._protocols() if protocol in EXTRAS}

    @property
    def parent(self) -> Location:
        return self.with_text(self.text.removesuffix(self.name))

    @property
    def as_directory(self) -> Location:
        """The same path with a closing slash, so that the paths below it start with it."""
        return self.child("")

    def child(self, name: str) -> Location:
        separator = "" if not self.name else "/"
        return self.with_text(self.text + separator + name)

    def with_text(self, text: str) -> Location:
        """Another path on the same filesystem."""
        other = object.__new__(Location)
        other.__setstate__((self._root, text))
        return other

    @property
    def authority(self) -> str:
        """The host or bucket of a remote URL, with any login and port."""
        return self.text.partition("/")[0]

    @property
    def is_in_archive(self) -> bool:
        return bool(self._root.after)

    def is_on_the_server_of(self, other: Location) -> bool:
        """Whether both have one store and host. The other may leave out this one's login."""
        if self.is_in_archive or other.is_in_archive or self._store_name != other._store_name:
            return False
        if other.is_local:
            return True
        own = {self.authority.lower()}
        if self.protocol not in BUCKET_PROTOCOLS:  # On Azure, the part before @ is the container.
            own.add(self.authority.rpartition("@")[2].lower())
        return other.authority.lower() in own

    def reaches_server_of(self, other: Location) -> bool:
        """Whether the other lies on the server that this one's options were given for."""
        # Options choose the endpoint of a bucket, so all of a store's buckets are on one server.
        are_buckets = (
            self.protocol in BUCKET_PROTOCOLS
            and self._store_name == other._store_name
            and self.authority.partition("@")[2] == other.authority.partition("@")[2]
        )
        return are_buckets or self.is_on_the_server_of(other)

    def share_options_with(self, other: Location) -> Location:
        """The other location, with those of this one's options that were given for its server."""
        # Local disk takes no options. So if this location is local, its options were meant for the
        # other one.
        if self.is_local or self.reaches_server_of(other):
            options = self._root.options
        else:
            for_other_protocols = set(other._protocols()) - set(self._protocols())
            options = {k: v for k, v in self._root.options.items() if k in for_other_protocols}
        shared = object.__new__(Location)
        shared.__setstate__((replace(other._root, options=options, connections={}), other.text))
        return shared

    def zip_member(self, name: str) -> Location:
        """A file inside this zip archive."""
        options = self._root.options
        if not self.is_local and self.protocol not in options:
            options = {self.protocol: options}
        return Location(f"zip://{name}::{self.absolute_url}", {} if self.is_local else options)

    @property
    def _store_name(self) -> str:
        return _OTHER_SPELLINGS.get(self.protocol, self.protocol)

    @property
    def path(self) -> str:
        """The path as its filesystem spells it."""
        if self.is_local:
            return self._local_path(self.text)
        store, _, filesystem_class, _ = self._connected()
        return store.path(filesystem_class, self._absolute(self._head))

    @property
    def store(self) -> Store:
        return LOCAL_DISK if self.is_local else self._connected().store

    @property
    def identity(self) -> object:
        """A value that is equal for all spellings of one file, through links too."""
        if self.is_local:
            return os.path.realpath(self.path)
        host = self.authority.rpartition("@")[2]
        return self._connected().filesystem_class, host, self.path, *self._root.after

    def client(self) -> Loan:
        """Lends its fsspec filesystem, which no other thread uses meanwhile unless that is safe."""
        return Loan(None if self.is_local else self._connected().clients)

    def scrub(self, text: str) -> str:
        """Removes this location's credentials from a message that a library wrote."""
        for secret in secrets_in(self._root.options):
            text = text.replace(secret, "***")
        return hide_url_secrets(text)

    def _protocols(self) -> list[str]:
        return re.findall(r"(?:^|::)([\w+.-]+)(?=://|::)", self.url)

    def _absolute(self, link: str) -> str:
        if "://" in link and not _LOCAL_PREFIX.match(link):
            return link
        if link != self._head and link.isalpha():
            return link  # A bare protocol name in a chain.
        return self._local_path(_LOCAL_PREFIX.sub("", link))

    def _local_path(self, text: str) -> str:
        if text.startswith(os.sep):
            return text
        return os.path.join(self._root.cwd, os.path.expanduser(text))

    def _connected(self) -> _Connection:
        connections = self._root.connections
        host = self.authority
        if host not in connections or connections[host].process != os.getpid():
            if "memory://" in self.url and self._root.process != _this_process():
                raise StorageError(
                    f"{self} lives in the memory of the process that built the pipeline, and this "
                    "worker is another process. Use a shared filesystem, or a single worker."
                )
            connections[host] = self._connect()
        return connections[host]

    def _connect(self) -> _Connection:
        import fsspec

        classes = {protocol: self._filesystem_class(protocol) for protocol in self._protocols()}
        outer = next(iter(classes))
        store = store_for(classes[outer], self.protocol)
        # Options under another protocol's name are for another URL of the same job.
        others = set(fsspec.available_protocols()) - set(classes)
        options = {
            name: value
            for name, value in self._root.options.items()
            if name not in others or not isinstance(value, dict)
        }
        by_protocol = {
            protocol: {"use_listings_cache": False} if filesystem_class.async_impl else {}
            for protocol, filesystem_class in classes.items()
        }
        for protocol, filesystem_class in classes.items():
            if isinstance(options.get(protocol), dict):
                by_protocol[protocol] |= options.pop(protocol)
            if not store_for(filesystem_class, protocol).shares_client:
                # fsspec's cache could return one instance twice, and two threads would share it.
                by_protocol[protocol]["skip_instance_cache"] = True
        by_protocol[outer] = store.with_defaults(by_protocol[outer] | options)
        for link in [self._head, *self._root.after]:
            if (protocol := link.partition("://")[0]) in ("http", "https"):
                by_protocol[protocol] = for_one_origin(by_protocol[protocol], link)
        url = store.url_to_connect(self.absolute_url)

        def connect() -> Client:
            # fsspec changes the dicts in place.
            return fsspec.core.url_to_fs(url, **{p: dict(o) for p, o in by_protocol.items()})[0]

        if store.shares_client or len(classes) > 1 or not classes[outer].cachable:
            clients = Clients(store, connect)
        else:
            server = fsspec.utils.tokenize(store.server(classes[outer], url), by_protocol)
            clients = pool_for((classes[outer], server), store, connect)
        return _Connection(store, clients, classes.get(self.protocol, classes[outer]), os.getpid())

    def _filesystem_class(self, protocol: str) -> Any:
        import fsspec

        try:
            return fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            if protocol in EXTRAS:
                raise missing_extra(f"Opening {self}", *EXTRAS[protocol]) from None
            raise StorageError(f"Cannot open {self}: {error}.") from None
        except ValueError:
            raise StorageError(
                f"Cannot open {self}: fsspec knows no protocol {protocol!r}. Check the "
                "spelling, or install the package that provides it."
            ) from None


def _this_process() -> tuple[str, int]:
    return _IMPORT_TOKEN, os.getpid()
