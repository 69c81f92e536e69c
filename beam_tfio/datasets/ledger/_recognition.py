"""Recognising input files that are now reached by another path: a link, a move or a new mount.

Mistaking a new file for a recorded one would lose its rows. Mistaking a recorded file for a new one
would duplicate them. So a listed file counts as a recorded one only on one of these grounds:

- Its folder is the same folder that held the recorded file, reached through a link.
- It has the recorded file's size and mark, and either the old path is gone or both paths lead to
  the same file.
- Other files in its folder show that the whole folder has moved.

Whether the file has also changed is a separate question, which its version answers.
"""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio.datasets.ledger._inputs import (
    LISTED,
    WHOLE_CHECKSUM,
    ListedInput,
    is_among,
    replaced,
    with_column,
)
from beam_tfio.datasets.ledger._scope import InputScope

# One small file that two folders have in common does not show that the folder has moved.
_LEAST_SHARE_OF_A_MOVED_FOLDER = 0.1

Marks = Callable[[pa.Table], Sequence[str | None]]
"""Gives the marks of some listed files. That may read the start of each."""


@dataclass(frozen=True)
class Moves:
    urls: dict[str, str] = field(default_factory=dict)
    """Each moved file's new URL, by its old one."""
    versions: dict[str, str] = field(default_factory=dict)
    """Each moved file's new version, by its old URL, if the store's checksum identified it."""

    def applied_to(self, inputs: pa.Table) -> pa.Table:
        old = inputs["url"]
        inputs = with_column(inputs, "version", replaced(inputs["version"], old, self.versions))
        return with_column(inputs, "url", replaced(old, old, self.urls))


def marks_in(files: pa.Table) -> Sequence[str | None]:
    """For files that have been read, and so have their marks already."""
    marks: list[str | None] = files["mark"].to_pylist()
    return marks


def find_moves(
    recorded: pa.Table, listed: pa.Table, marks_of: Marks, scope: InputScope, *, takes_copies: bool
) -> Moves:
    """Matches the recorded files that are not listed with the listed ones that are not recorded.

    With `takes_copies`, a copy also counts as a move, although its version differs. The original
    must be gone, and its path must be outside the job's patterns. A copy that has the store's
    checksum as its mark does not need `takes_copies`.
    """
    moves = Moves()
    if not len(recorded) or not len(listed):
        return moves
    earlier = _not_among(recorded, listed)
    new = _not_among(listed, recorded)
    # First, match the folders that are reached through a link.
    for old_root, new_root in _linked_folders(earlier, new):
        _move_folder(moves, earlier, old_root, new_root)
    earlier = earlier.filter(pc.invert(is_among(earlier["url"], moves.urls)))
    new = new.filter(pc.invert(is_among(new["url"], moves.urls.values())))

    # Second, match single files, and count the bytes that moved between each pair of folders.
    moved_bytes: Counter[tuple[str, str]] = Counter()
    for old, now in _same_files(earlier, new, marks_of, scope, takes_copies):
        moves.urls[old.url] = now.url
        if now.version and (now.mark or "").startswith(WHOLE_CHECKSUM):
            moves.versions[old.url] = now.version
        if _name_of(old.url) == _name_of(now.url):
            moved_bytes[_folder_of(old.url), _folder_of(now.url)] += old.size or 0

    # Third, if a folder is gone and enough of its bytes moved to one place, treat all of its files
    # as moved there.
    by_roots: Counter[tuple[str, str]] = Counter()
    for (old_folder, new_folder), nbytes in moved_bytes.items():
        if scope.is_gone(old_folder):
            by_roots[_roots_of(old_folder, new_folder, lambda old, _: scope.is_gone(old))] += nbytes
    for (old_root, new_root), nbytes in by_roots.most_common():
        all_bytes = pc.sum(_below(earlier, old_root)["size"]).as_py() or 0
        if nbytes >= _LEAST_SHARE_OF_A_MOVED_FOLDER * all_bytes:
            _move_folder(moves, earlier, old_root, new_root)
    return moves


def _not_among(files: pa.Table, others: pa.Table) -> pa.Table:
    is_there = pc.is_in(files["url"], others["url"].combine_chunks())
    return files.filter(pc.invert(is_there))


def _linked_folders(earlier: pa.Table, new: pa.Table) -> set[tuple[str, str]]:
    """Returns (old path, new path) for each local folder that is now reached by another path."""
    by_identity = {_identity(folder): folder for folder in _folders_in(new)}
    by_identity.pop(None, None)
    roots: set[tuple[str, str]] = set()
    if not by_identity:
        return roots
    for old_folder in _folders_in(earlier):
        new_folder = by_identity.get(_identity(old_folder))
        if new_folder is not None and new_folder != old_folder:
            roots.add(_roots_of(old_folder, new_folder, _are_one_file))
    return roots


def _same_files(
    earlier: pa.Table, new: pa.Table, marks_of: Marks, scope: InputScope, takes_copies: bool
) -> Iterator[tuple[ListedInput, ListedInput]]:
    """Yields (recorded file, listed file) for each pair that is the same file.

    Three keys are tried in turn to find candidates, and `is_same` confirms each candidate. A file
    is paired at most once.
    """
    new = new.filter(pc.is_in(new["size"], earlier["size"].drop_null().unique()))
    new = with_column(new, "mark", marks_of(new))
    has_mark = pc.is_in(earlier["mark"], new["mark"].drop_null().unique())
    has_version = pc.is_in(earlier["version"], new["version"].drop_null().unique())
    candidates = earlier.filter(pc.or_(has_mark, has_version))
    old_files = {one.url: one for one in _rows_in(candidates)}
    new_files = {one.url: one for one in _rows_in(new)}

    def by_name_and_version(file: ListedInput) -> object:
        return file.version and (_name_of(file.url), file.size, file.version)

    def by_mark_and_version(file: ListedInput) -> object:
        """Matches renamed files. A store's checksum is not used: any copy of a file shares it."""
        is_own = file.mark and not file.mark.startswith(WHOLE_CHECKSUM)
        return is_own and file.version and (file.mark, file.size, file.version)

    def by_name_and_mark(file: ListedInput) -> object:
        return file.mark and (_name_of(file.url), file.size, file.mark)

    def is_same(old: ListedInput, now: ListedInput) -> bool:
        # Version 0.1 recorded neither a mark nor a place.
        if old.mark not in (None, now.mark) or old.place not in (None, now.place):
            return False
        if old.version != now.version and not (now.mark or "").startswith(WHOLE_CHECKSUM):
            # The version differs, so this is at best a copy. If the job's patterns select the old
            # path, no match is needed: the comparison sees one file gone and one new.
            return takes_copies and not scope.selects(old.url) and scope.is_gone(old.url)
        return _are_one_file(old.url, now.url) or scope.is_gone(old.url)

    for key_of in (by_name_and_version, by_mark_and_version, by_name_and_mark):
        by_key = defaultdict(list)
        for old in old_files.values():
            if key := key_of(old):
                by_key[key].append(old)
        for now in list(new_files.values()):
            alike = by_key.get(key_of(now) or (), [])
            if found := next((old for old in alike if is_same(old, now)), None):
                alike.remove(found)
                yield old_files.pop(found.url), new_files.pop(now.url)


def _roots_of(old: str, new: str, are_alike: Callable[[str, str], bool]) -> tuple[str, str]:
    """Climbs from both folders while their names match and their parents satisfy `are_alike`."""
    # `[:-1]` removes a folder's closing slash. An empty name means that the root has been reached.
    while _name_of(old[:-1]) == _name_of(new[:-1]) != "":
        above = _folder_of(old[:-1]), _folder_of(new[:-1])
        if above[0].endswith("://") or not are_alike(*above):
            break
        old, new = above
    return old, new


def _move_folder(moves: Moves, earlier: pa.Table, old_root: str, new_root: str) -> None:
    for url in _below(earlier, old_root)["url"].to_pylist():
        moves.urls.setdefault(url, new_root + url.removeprefix(old_root))


def _below(files: pa.Table, folder: str) -> pa.Table:
    return files.select(["url", "size"]).filter(pc.starts_with(files["url"], folder))


def _folders_in(files: pa.Table) -> list[str]:
    folders: list[str] = pc.replace_substring_regex(files["url"], "[^/]+$", "").unique().to_pylist()
    return folders


def _rows_in(files: pa.Table) -> Iterator[ListedInput]:
    columns = (files[name].to_pylist() for name in LISTED.names)
    return map(ListedInput._make, zip(*columns, strict=True))


def _identity(url: str) -> tuple[int, int] | None:
    """A value that is equal for all paths to one local file or folder."""
    if "://" not in url:
        with contextlib.suppress(OSError):
            status = os.stat(url)
            # Some network filesystems give no file a number.
            return (status.st_dev, status.st_ino) if status.st_ino else None
    return None


def _are_one_file(first: str, second: str) -> bool:
    identity = _identity(first)
    return identity is not None and identity == _identity(second)


def _folder_of(url: str) -> str:
    return url.rpartition("/")[0] + "/"


def _name_of(url: str) -> str:
    return url.rpartition("/")[2]
