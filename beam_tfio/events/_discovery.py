"""Finding the runs under logdirs, and naming them as TensorBoard does."""

import contextlib
import fnmatch
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from beam_tfio._errors import NoMatchError
from beam_tfio._threads import map_concurrently
from beam_tfio.records._framing import starts_with_header
from beam_tfio.records._stream import read_head
from beam_tfio.storage._codecs import PLAIN, recognise
from beam_tfio.storage._listing import Entry, list_directory, stat, walk
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import has_wildcards
from beam_tfio.storage.shards._commit_plan import CommitEndedError, plan_family, refuse_if_concerned

ROOT_RUN = "."
COMMIT_PREFIX = "events"
"""In a logdir, names the commit that covers all of its runs."""
# Matches the names of record files, but not a checkpoint's shards (`.data-00000-of-00001`), which
# lie in many logdirs.
_RECORD_FILE = re.compile(r"(?<!\.data)-\d+-of-\d+|\.tfrecord", re.I)
_MAX_DIRECTORIES_TO_GUESS = 200
# Matches the side files of macOS and Hadoop, and unfinished copies by rsync, gsutil and browsers.
_NEVER_A_LOG = re.compile(r"^\._|^\.events\.out\.|\.(crc|gstmp|_COPYING_|crdownload|part|partial)$")
# Matches likely checksum and metadata files. An event file's name may end in a host name, which can
# look the same, so the content decides.
_MAYBE_A_SIDECAR = re.compile(
    r"^\.|:Zone\.Identifier$|\.(md5|sha\d+(sum)?|dvc|json|txt|csv|ya?ml|lock|meta(data)?|etag|aria2"
    r"|asc|sig|sagemaker-upload\w+)$"
)

_Path = tuple[str, ...]


@dataclass(frozen=True)
class Run:
    name: str
    directory: Location
    files: tuple[Entry, ...]
    """In name order, which is the order of writing."""


def is_event_file(entry: Entry) -> bool:
    if entry.is_directory or "tfevents" not in entry.name or _NEVER_A_LOG.search(entry.name):
        return False
    if not _MAYBE_A_SIDECAR.search(entry.name):
        return True
    head = read_head(replace(entry, is_growing=True))
    return starts_with_header(head) or recognise(head) != PLAIN


def find_runs(logdirs: Sequence[Location], *, allow_empty: bool = False) -> list[Run]:
    """Returns the runs, sorted by name.

    With several logdirs, a run's name is its path below their deepest common directory.
    """
    roots: list[_Path] = []
    directories: dict[_Path, dict[str, Entry]] = {}
    for logdir, (root, files) in zip(logdirs, map_concurrently(_search, logdirs), strict=True):
        if not files and not allow_empty:
            raise no_events(logdir)
        roots.append(_path_of(root))
        for file in files:
            directories.setdefault(_path_of(file.location.parent), {})[file.name] = file
    shared = _shared_depth(roots)
    runs = []
    for path, by_name in directories.items():
        ordered = tuple(by_name[name] for name in sorted(by_name))
        # A directory's name need not be valid text, and a run's must be.
        name = "/".join(path[shared:]).encode(errors="backslashreplace").decode() or ROOT_RUN
        runs.append(Run(name, _without_slash(ordered[0].location.parent), ordered))
    return sorted(runs, key=lambda run: run.name)


def no_events(logdir: Location) -> NoMatchError:
    return NoMatchError(
        f"No event files in {logdir}. Give the directory that you would give to TensorBoard: at "
        "some depth it holds files with 'tfevents' in their names."
    )


def holds_events(locations: Sequence[Location]) -> bool:
    """A quick guess at whether these are logdirs rather than record files."""
    return all(map(_looks_like_logdir, locations))


def identity(directory: Location) -> object:
    """A value that is equal for all paths to one directory, through links too."""
    return os.path.realpath(directory.path) if directory.is_local else _path_of(directory)


def _looks_like_logdir(location: Location) -> bool:
    if location.is_http:
        return "tfevents" in location.name
    matched = _expand(location)[1]
    listings = itertools.chain(
        [matched],
        (entries for top in matched if top.is_directory for _, entries in walk(top.location)),
    )
    for entries in itertools.islice(listings, _MAX_DIRECTORIES_TO_GUESS):
        if any(map(is_event_file, entries)):
            return True
        if any(not entry.is_directory and _RECORD_FILE.search(entry.name) for entry in entries):
            return False
    return False


def _search(logdir: Location) -> tuple[Location, list[Entry]]:
    root, matched = _expand(logdir)
    # A file that is named outright is read whatever it is called.
    files = [
        entry
        for entry in matched
        if is_event_file(entry) or (not entry.is_directory and entry.location is logdir)
    ]
    for top in matched:
        if top.is_directory:
            for _, entries in walk(top.location):
                files += filter(is_event_file, entries)
                for plan in (e for e in entries if plan_family(e.name) == COMMIT_PREFIX):
                    with contextlib.suppress(CommitEndedError):  # Each file is whole.
                        refuse_if_concerned(plan, lambda name: "tfevents" in name)
    return root, files


def _expand(logdir: Location) -> tuple[Location, list[Entry]]:
    """The directory that run names start from, and what the logdir or its wildcards name."""
    if entry := stat(logdir):
        return logdir if entry.is_directory else logdir.parent, [entry]
    segments = logdir.text.rstrip("/").split("/")
    fixed = next((i for i, segment in enumerate(segments) if has_wildcards(segment)), None)
    if fixed is None or logdir.is_http:
        return logdir, []
    root = logdir.with_text("".join(segment + "/" for segment in segments[:fixed]))
    return root, list(_matching(Entry(root, None, is_directory=True), segments[fixed:]))


def _matching(entry: Entry, segments: list[str]) -> Iterator[Entry]:
    if not segments or segments == ["**"]:
        yield entry
    elif entry.is_directory and segments[0] == "**":
        for relative, _ in walk(entry.location):
            below = entry.location.child(relative) if relative else entry.location
            yield from _matching(Entry(below, None, is_directory=True), segments[1:])
    elif entry.is_directory:
        listing = list_directory(entry.location)
        exact = [child for child in listing if child.name == segments[0]]
        for child in exact or listing:
            if exact or fnmatch.fnmatchcase(child.name, segments[0]):
                yield from _matching(child, segments[1:])


def _path_of(directory: Location) -> _Path:
    """Its filesystem, then its segments: equal for two spellings of one directory."""
    if directory.is_local:
        return ("file", *filter(None, os.path.abspath(directory.path).split(os.sep)))
    # The displayed URL is used, since its parts can become a run's name. A chained URL such as
    # `zip://logs::s3://bucket/a.zip` is reversed, so that the archive comes before its content.
    links = [link for link in reversed(str(directory).split("::")) if not link.isalpha()]
    return tuple(part for link in links for part in re.split(r"://|/", link) if part)


def _shared_depth(paths: list[_Path]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))


def _without_slash(directory: Location) -> Location:
    text = directory.text
    if directory.is_local and not text:
        return directory.with_text(".")
    return directory.with_text(text.rstrip("/") or text)
