"""Which files a job's patterns would select, whether or not they are there."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from beam_tfio._errors import AccessDeniedError
from beam_tfio._threads import lazy
from beam_tfio.datasets._partitions import key_schema, ruled_out
from beam_tfio.datasets.layouts._snapshots import TableVersion, place_prefix
from beam_tfio.datasets.ledger._inputs import stored_url
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import fixed_part, name_expression

# These match the rest of a file's path, after a directory that a pattern names. A tree includes
# files at any depth. A directory includes its own files, and any below a `key=value` subfolder.
_BELOW_A_TREE = re.compile("/.+", re.S)
_BELOW_A_DIRECTORY = re.compile("/(?:[^/]+=[^/]*/(?:[^/]+/)*)?[^/]+")


@dataclass(frozen=True)
class InputScope:
    patterns: Sequence[Location] = ()
    is_tree: bool = False
    prune: str | None = None
    tables: Sequence[TableVersion] = ()
    pruned_urls: Collection[str] = ()
    """The files that the job has listed and passed over, as far as that is known."""

    @classmethod
    def of_all(cls, scopes: Sequence["InputScope"]) -> "InputScope":
        """For a job with several readers. What one of them prunes, another may read."""
        if len(scopes) == 1:
            return scopes[0]
        patterns = [pattern for scope in scopes for pattern in scope.patterns]
        return cls(patterns, is_tree=any(scope.is_tree for scope in scopes))

    def selects(self, url: str) -> bool:
        # A shell may have expanded a glob to thousands of names, so those are looked up in a set.
        head, archive = _without_archive(url)
        if (head, archive) in self._named or self._globs.fullmatch(url):
            return True
        below = _BELOW_A_TREE if self.is_tree or self.tables else _BELOW_A_DIRECTORY
        directory = head
        while "/" in directory:
            directory = directory.rpartition("/")[0]
            if (directory, archive) in self._named and below.fullmatch(head, len(directory)):
                return True
        return False

    def is_in_whole_table(self, place: str | None) -> bool:
        """Whether a file is or was part of a Delta or Iceberg table that the job reads whole.

        A table's files may be stored anywhere, so this uses the recorded `place` and not the URL.
        """
        return (place or "").startswith(
            tuple(place_prefix(one) for one in self.tables if one.is_whole)
        )

    def pruned_among(self, urls: Iterable[str]) -> set[str]:
        """The files that the job's condition passes over."""
        if self.tables:
            return set(filter(self.pruned_urls.__contains__, urls))
        if self.prune is None:
            return set()
        folders = {url: url.rpartition("/")[0] + "/" for url in urls}
        distinct = set(folders.values())
        pruned = ruled_out(distinct, self.prune, key_schema(distinct, {}))
        return {
            url for url, folder in folders.items() if folder in pruned or url in self.pruned_urls
        }

    def is_gone(self, url: str) -> bool:
        """Whether a file or folder no longer exists.

        A remote URL is checked only if one of the job's patterns is on the same server, so that a
        ledger cannot direct requests elsewhere. A remote URL that cannot be checked counts as gone,
        provided that the job has any patterns.
        """
        location = Location(url)
        if location.is_local:
            return stat(location) is None
        for pattern in self.patterns:
            if pattern.reaches_server_of(location):
                with contextlib.suppress(AccessDeniedError):
                    return stat(pattern.share_options_with(location)) is None
        return bool(self.patterns)

    @lazy
    def _named(self) -> set[tuple[str, str]]:
        return {_without_archive(stored_url(pattern)) for pattern in self.patterns}

    @lazy
    def _globs(self) -> re.Pattern[str]:
        expressions = []
        for pattern in self.patterns:
            root = fixed_part(pattern)
            if names := name_expression(pattern.text.rstrip("/").removeprefix(root.text)):
                head, archive = _without_archive(stored_url(root))
                expressions.append(f"{re.escape(head)}//?{names}{re.escape(archive)}")
        # "(?!)" never matches, which is right when no pattern is a glob.
        return re.compile("|".join(expressions) or "(?!)", re.S)


def _without_archive(url: str) -> tuple[str, str]:
    """Splits a URL into the file's path and the archive that holds it, if any.

    `zip://a.csv::s3://b/z.zip` gives `zip://a.csv` and `::s3://b/z.zip`.
    """
    head, separator, archive = url.partition("::")
    if "://" not in head:  # In a local path, "::" is part of a name.
        return url.rstrip("/"), ""
    return head.rstrip("/"), separator + archive
