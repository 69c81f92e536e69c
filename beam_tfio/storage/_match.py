"""Turning an input (a file, a directory, a glob or `name@N`) into files.

A plain name costs one look-up. A glob is matched one path segment at a time, by listing each
directory that it can reach. The result is one `Matches` for each directory.

Matching also refuses files that an unfinished commit is changing. Such a commit has a plan file
beside its output. We either see the plan in a listing or, where nothing was listed, look it up by
name. If a plan disappears before we have read it, the listing is stale and matching starts again.
"""

import contextlib
import dataclasses
import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from beam_tfio._errors import AccessDeniedError, NoMatchError, StorageError
from beam_tfio._threads import map_concurrently
from beam_tfio.storage._data_names import DELTA_LOG, is_data, is_data_folder, is_partition
from beam_tfio.storage._listing import Entry, list_directory, probe, stat, walk
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._commit_plan import (
    CommitEndedError,
    plan_family,
    plan_location,
    refuse_if_concerned,
)
from beam_tfio.storage.shards._shard_names import family_of

_MAGIC = re.compile(r"[*?]|\[.+\]")
_SHARD_NOTATION = re.compile(r"(.+)@(\d+|\*)(\D.*)?")
_MAX_MATCHES = 3


@dataclass(frozen=True)
class Matches:
    """The files that an input selects from one directory."""

    directory: Location
    files: list[Entry]
    selects: Callable[[str], bool]
    """Whether a file of this name would have been selected, had it been there."""
    listing: list[Entry] | None = None
    """Everything in the directory, if it had to be listed."""
    folder: str = ""
    """The path from the input's directory, or from a glob's fixed part, with a closing slash."""

    def without(self, is_unwanted: Callable[[str], object]) -> "Matches":
        """The same matches, less the files whose names are unwanted."""
        return dataclasses.replace(
            self,
            files=[entry for entry in self.files if not is_unwanted(entry.name)],
            selects=lambda name: self.selects(name) and not is_unwanted(name),
        )


def match(pattern: Location) -> list[Matches]:
    return match_all([pattern])[0]


def match_all(patterns: Sequence[Location], probed: set[str] | None = None) -> list[list[Matches]]:
    """The matches of each pattern. Files whose commit is unfinished are refused.

    `probed` caches the URLs of commit plans that were looked up and not found. Several calls can
    share one set, so that they do not repeat those look-ups.
    """
    for _ in range(_MAX_MATCHES - 1):
        with contextlib.suppress(CommitEndedError):
            return _match_all(patterns, set() if probed is None else probed)
    return _match_all(patterns, set())


def _match_all(patterns: Sequence[Location], probed: set[str]) -> list[list[Matches]]:
    found = map_concurrently(_match, patterns)
    # A named file's directory is not listed, so we look up its commit plan by name. We do that
    # after all of the matching, to catch a commit that began between the look-ups of two files.
    # `named` maps each plan's URL to its location and the matched paths that it might change.
    named: dict[str, tuple[Location, set[str]]] = {}
    for pattern, groups in zip(patterns, found, strict=True):
        for root, name in _unlisted_roots(pattern, groups):
            plan = plan_location(root.child(name.rpartition("/")[2]))
            named.setdefault(plan.absolute_url, (plan, set()))[1].add(name)

    def check(url: str) -> None:
        location, matched_paths = named[url]
        if plan := probe(location):
            refuse_if_concerned(plan, matched_paths.__contains__)
        else:
            probed.add(url)

    map_concurrently(check, named.keys() - probed)
    return found


def _unlisted_roots(pattern: Location, groups: list[Matches]) -> Iterator[tuple[Location, str]]:
    """Each directory that may hold the plan of a file's commit, with the file's path from there."""
    if all(group.listing is None for group in groups):
        yield pattern.parent, pattern.name
    top = groups[0].directory.as_directory if groups else pattern.parent
    if (root := partition_root(top)).text != top.text:
        for entry in (entry for group in groups for entry in group.files):
            yield root, entry.location.text.removeprefix(root.text)


def _match(pattern: Location) -> list[Matches]:
    """A pattern's matches. A name that exists is taken literally, even with `*` or brackets."""
    # In an HTTP URL, `?` starts the query.
    is_glob = (
        "*" in pattern.text.partition("?")[0] if pattern.is_http else has_wildcards(pattern.text)
    )
    if not is_glob and (entry := stat(pattern)):
        if entry.is_directory:
            return _below(pattern, _match_directory(pattern))
        return [Matches(pattern.parent, [entry], pattern.name.__eq__)]
    if not is_glob and not _SHARD_NOTATION.fullmatch(pattern.name):
        return []
    segments = pattern.text.rstrip("/").split("/")
    fixed = _fixed_segments(segments)
    root = fixed_part(pattern)
    try:
        return _below(root, _descend(root, segments[fixed:]))
    except AccessDeniedError:
        # Somebody who may get but not list can still name a file such as `run[1]/data`.
        if (entry := probe(pattern)) and not entry.is_directory:
            return [Matches(pattern.parent, [entry], pattern.name.__eq__)]
        raise


def fixed_part(pattern: Location) -> Location:
    """A glob's last directory before any wildcard."""
    segments = pattern.text.rstrip("/").split("/")
    fixed = segments[: _fixed_segments(segments)]
    return pattern.with_text("".join(f"{segment}/" for segment in fixed))


def _fixed_segments(segments: list[str]) -> int:
    return next((i for i, name in enumerate(segments) if has_wildcards(name)), len(segments) - 1)


def no_match(pattern: Location) -> NoMatchError:
    shards = pattern.with_text(pattern.text + "-*")
    with contextlib.suppress(StorageError):
        if not pattern.is_http and any(group.files for group in match(shards)):
            return NoMatchError(
                f"No files match {pattern}. For the shards of that name, use '{shards}'."
            )
    return NoMatchError(
        f"No files match {pattern}. Give a file, a directory that holds the files, a glob such as "
        "'data/train-*', or name@N."
    )


def has_wildcards(text: str) -> bool:
    return bool(_MAGIC.search(text))


def partition_root(directory: Location) -> Location:
    """The directory above any `key=value` folders that this one ends in."""
    directory = directory.as_directory
    while is_partition((above := directory.with_text(directory.text[:-1])).name):
        directory = above.parent
    return directory


def _match_directory(root: Location) -> Iterator[Matches]:
    """Its files, and those below its `key=value` folders."""
    top: list[Entry] = []

    def entered(paths: list[str]) -> list[str]:
        if any(entry.name == DELTA_LOG for entry in top):
            return []  # The log says which files count, and where they are.
        # Each path ends in a slash, so its last folder is the second part from the end.
        return [
            p for p in paths if is_partition(p.split("/")[0]) and is_data_folder(p.split("/")[-2])
        ]

    folders = walk(root, entered)
    top += next(folders)[1]
    yield _select(root, top, is_data)
    for relative, listing in sorted(folders, key=lambda found: found[0]):
        yield _select(root.child(relative), listing, is_data)


def folder_below(root: Location, directory: Location) -> str:
    """The path from one directory to another, with a closing slash."""
    return directory.as_directory.text.removeprefix(root.as_directory.text)


def _below(root: Location, groups: Iterable[Matches]) -> list[Matches]:
    return [dataclasses.replace(one, folder=folder_below(root, one.directory)) for one in groups]


def _select(directory: Location, listing: list[Entry], selects: Callable[[str], bool]) -> Matches:
    files = [entry for entry in listing if not entry.is_directory and selects(entry.name)]
    _refuse_unfinished(listing, files, selects)
    return Matches(directory, files, selects, listing)


def _refuse_unfinished(
    listing: list[Entry], selected: list[Entry], selects: Callable[[str], bool]
) -> None:
    for entry in listing:
        family = plan_family(entry.name)
        if family is not None and (not selected or family in {family_of(e.name) for e in selected}):
            # A shard name template can contain folders. `selects` only judges names in this
            # directory, so it is given the first part of each path.
            refuse_if_concerned(entry, lambda name: selects(name.partition("/")[0]))


def _glob_selector(glob: str) -> Callable[[str], bool]:
    matches = re.compile(fnmatch.translate(glob)).match
    if glob.startswith("."):
        return lambda name: bool(matches(name))
    return lambda name: bool(matches(name)) and is_data(name)


def _descend(directory: Location, segments: list[str], literal: bool = True) -> Iterator[Matches]:
    """Matches the remaining `segments` of a glob below `directory`.

    An entry that is named exactly like a segment wins over the segment's wildcards. `literal` is
    True while every segment so far has matched in that way. Only then does a last segment that
    names a directory select the files inside it.
    """
    segment = segments[0]
    rest = segments[1:]
    if rest and not has_wildcards(segment):
        yield from _descend(directory.child(segment), rest, literal)
        return
    if "**" in segment:
        yield from _match_at_any_depth(directory, "/".join(segments))
        return
    listing = list_directory(directory)
    exact = [entry for entry in listing if entry.name == segment]
    if rest:
        selects = _glob_selector(segment)
        folders = [e for e in listing if e.is_directory and selects(e.name)]
        below = exact or [e for e in folders if segment[0] == "." or is_data_folder(e.name)]
        # The shards inside partitions can belong to any family. An empty selection makes
        # `_refuse_unfinished` read every plan in this directory.
        has_partitions = any(is_partition(e.name) for e in below)
        _refuse_unfinished(listing, [] if has_partitions else below, selects)
        yield Matches(directory, [], lambda name: False, listing)
        for found in map_concurrently(
            lambda entry: list(_descend(entry.location, rest, literal and bool(exact))), below
        ):
            yield from found
    elif exact and exact[0].is_directory and literal:
        yield from _match_directory(exact[0].location)
    elif exact:
        yield _select(directory, listing, segment.__eq__)
    elif notation := _SHARD_NOTATION.fullmatch(segment):
        yield _match_shards(directory, listing, *notation.groups(""))
    else:
        yield _select(directory, listing, _glob_selector(segment))


def name_expression(glob: str) -> str | None:
    """A regular expression for the paths that a glob or `name@N` stands for. None for a plain name."""
    if notation := _SHARD_NOTATION.fullmatch(glob):
        return _shard_expression(*notation.groups(""))
    return _glob_expression(glob) if has_wildcards(glob) else None


def _glob_expression(glob: str) -> str:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    # The split puts wildcards at the odd indices. `[:-2]` drops the end anchor that fnmatch adds.
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^/]+?\])", glob)
    return "".join(
        wildcards.get(part) or (fnmatch.translate(part)[:-2] if i % 2 else re.escape(part))
        for i, part in enumerate(parts)
    )


def _shard_expression(base: str, count: str, suffix: str) -> str:
    total = r"\d{5,}" if count == "*" else f"{int(count):05d}"
    return rf"{re.escape(base)}-\d{{5,}}-of-({total}){re.escape(suffix)}"


def _match_at_any_depth(root: Location, glob: str) -> Iterator[Matches]:
    matches = re.compile(_glob_expression(glob), re.S).fullmatch

    def selector(relative: str) -> Callable[[str], bool]:
        return lambda name: is_data(name) and bool(matches(relative + name))

    folders = walk(root, lambda paths: [p for p in paths if is_data_folder(p.split("/")[-2])])
    for relative, listing in sorted(folders, key=lambda found: found[0]):
        for plan in (entry for entry in listing if plan_family(entry.name) is not None):
            refuse_if_concerned(plan, selector(relative))
        yield _select(root.child(relative) if relative else root, listing, selector(relative))


def _match_shards(
    directory: Location, listing: list[Entry], base: str, count: str, suffix: str
) -> Matches:
    shard = re.compile(_shard_expression(base, count, suffix)).fullmatch
    found = _select(directory, listing, lambda name: bool(shard(name)))
    names = {entry.name for entry in found.files}
    for promised in {int(parsed[1]) for parsed in map(shard, names) if parsed}:
        for index in range(promised):
            if (name := f"{base}-{index:05d}-of-{promised:05d}{suffix}") not in names:
                raise NoMatchError(
                    f"{directory.child(name)} is missing from the set {base}@{count}{suffix}. "
                    "Restore it, or use a glob to read the shards that are there."
                )
    return found
