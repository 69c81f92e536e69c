"""A URL with its storage options: what travels to workers in place of a filesystem."""

import copy
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from beam_tfio._errors import OptionError, StorageError
from beam_tfio._extras import missing_extra

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_IMPORT_TOKEN = uuid.uuid4().hex
_LOCAL_PREFIX = re.compile(r"^(file|local)://")
_USER_INFO = re.compile(r"(?<=://)[^/\s]*:[^/\s]*(?=@)")
_HTTP_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?(?:(?!::)[^\s'\"])+")
_SECRET_OPTION = re.compile(r"key|secret|token|pass|credential|auth|connection_string|sas", re.I)
_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcp"),
    "gcs": ("gcsfs", "gcp"),
    "http": ("aiohttp", "http"),
    "https": ("aiohttp", "http"),
}


class Location:
    """One file, directory, prefix or pattern.

    It keeps the user's spelling, so the paths that we return look like the ones that were given.
    A relative path is tied to the directory that was current when the location was made.
    """

    def __init__(self, url: Url, storage_options: StorageOptions = None) -> None:
        if not isinstance(url, (str, os.PathLike)) or url == "":
            raise OptionError(f"Expected a path or URL, got {url!r}.")
        text = os.fspath(url)
        links = text.split("::") if "://" in text else [text]
        # In `simplecache::s3://b/k` the path is in the second link; in `zip://k::s3://b/z`, the first.
        carrier = next((i for i, link in enumerate(links) if "://" in link), 0)
        self._before = "".join(link + "::" for link in links[:carrier])
        self._head = links[carrier]
        self._after = links[carrier + 1 :]
        self._options = dict(storage_options or {})
        self._cwd = os.getcwd()
        self._process = _this_process()
        self._resolved: tuple[Any, str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_resolved": None}

    def __str__(self) -> str:
        """The URL without credentials: the only form for messages, logs and display data."""
        return _hide_url_secrets(self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def url(self) -> str:
        return self._before + "::".join([self._head, *self._after])

    @property
    def absolute_url(self) -> str:
        return self._before + "::".join(map(self._absolute, [self._head, *self._after]))

    @property
    def protocol(self) -> str:
        return self._head.partition("://")[0] if "://" in self._head else "file"

    @property
    def is_local(self) -> bool:
        return self.protocol in ("file", "local") and not self._before and not self._after

    @property
    def is_async(self) -> bool:
        """Whether its filesystem is made for many requests at once, as the object stores' are."""
        return not self.is_local and bool(self.filesystem.async_impl)

    @property
    def is_http(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def extras(self) -> set[str]:
        """Those of the package's extras that opening it needs."""
        return {_EXTRAS[protocol][1] for protocol in self._protocols() if protocol in _EXTRAS}

    @property
    def text(self) -> str:
        """The path as it was written, without its protocol."""
        return self._head.partition("://")[2] if "://" in self._head else self._head

    @property
    def name(self) -> str:
        return self.text.replace(os.sep, "/").rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self.with_text(self.text.removesuffix(self.name))

    def child(self, name: str) -> "Location":
        separator = "" if not self.name else "/"
        return self.with_text(self.text + separator + name)

    def with_text(self, text: str) -> "Location":
        """Another path on the same filesystem."""
        other = copy.copy(self)
        other._head = self._head.removesuffix(self.text) + text
        if self._resolved is not None and text.split("/")[0] == self.text.split("/")[0]:
            filesystem = self._resolved[0]
            other._resolved = filesystem, filesystem._strip_protocol(other._head)
        return other

    def elsewhere(self, url: str) -> "Location":
        """Any other URL. The options go along only to the same protocol."""
        other = Location(url)
        return Location(url, self._options) if other.protocol == self.protocol else other

    @property
    def path(self) -> str:
        """The path as its filesystem spells it."""
        return self._absolute(self._head) if self.is_local else self._resolve()[1]

    @property
    def filesystem(self) -> Any:
        return self._resolve()[0]

    def scrub(self, text: str) -> str:
        """Removes this location's credentials from a message that a library wrote."""
        for secret in _secrets(self._options):
            text = text.replace(secret, "***")
        return _hide_url_secrets(text)

    def _protocols(self) -> list[str]:
        return re.findall(r"(?:^|::)([\w+.-]+)(?=://|::)", self.url)

    def _absolute(self, link: str) -> str:
        if "://" in link and not _LOCAL_PREFIX.match(link):
            return link
        if link != self._head and link.isalpha():
            return link  # A bare protocol name in a chain.
        return os.path.join(self._cwd, os.path.expanduser(_LOCAL_PREFIX.sub("", link)))

    def _resolve(self) -> tuple[Any, str]:
        if self._resolved is None:
            if "memory://" in self.url and self._process != _this_process():
                raise StorageError(
                    f"{self} lives in the memory of the process that built the pipeline, and this "
                    "worker is another process. Use a shared filesystem, or a single worker."
                )
            self._resolved = self._connect()
        return self._resolved

    def _connect(self) -> tuple[Any, str]:
        import fsspec
        from fsspec.asyn import AsyncFileSystem

        protocols = self._protocols()
        # Options under another protocol's name are for another URL of the same job.
        others = set(fsspec.available_protocols()) - set(protocols)
        options = {
            name: value
            for name, value in self._options.items()
            if name not in others or not isinstance(value, dict)
        }
        for protocol in protocols:
            try:
                filesystem_class = fsspec.get_filesystem_class(protocol)
            except ImportError as error:
                if protocol in _EXTRAS:
                    raise missing_extra(f"Opening {self}", *_EXTRAS[protocol]) from None
                raise StorageError(f"Cannot open {self}: {error}.") from None
            except ValueError:
                raise StorageError(
                    f"Cannot open {self}: fsspec knows no protocol {protocol!r}. Check the "
                    "spelling, or install the package that provides it."
                ) from None
            if isinstance(options.get(protocol), dict):
                options[protocol] = dict(options[protocol])  # fsspec changes it in place.
            if issubclass(filesystem_class, AsyncFileSystem):
                options[protocol] = {"use_listings_cache": False} | options.get(protocol, {})
        filesystem, path = fsspec.core.url_to_fs(self.absolute_url, **options)
        return filesystem, path


def _this_process() -> tuple[str, int]:
    return _IMPORT_TOKEN, os.getpid()


def _hide_url_secrets(text: str) -> str:
    return _HTTP_QUERY.sub(r"\1?***", _USER_INFO.sub("***", text))


def _secrets(options: Mapping[str, Any], sensitive: bool = False) -> Iterator[str]:
    for name, value in options.items():
        secret = sensitive or bool(_SECRET_OPTION.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets(value, secret)
        elif secret and isinstance(value, str) and len(value) > 4:
            yield value
