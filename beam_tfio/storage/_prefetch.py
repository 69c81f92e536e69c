"""Fetching small remote files before their turn, so that each does not cost a round trip."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from beam_tfio._grouping import in_groups
from beam_tfio._threads import map_ahead, map_concurrently
from beam_tfio.storage._listed_file import open_file
from beam_tfio.storage._listing import Entry, local_entry
from beam_tfio.storage._reading import read_all, read_chunks

T = TypeVar("T")
R = TypeVar("R")

SMALL_FILE_BYTES = 4 << 20
_FILES_AHEAD = 10
_MAX_GROUP_FILES = 1000
_MAX_GROUP_BYTES = 64 << 20
_GROUPS_PER_WORKER = 4


def with_content(file: Entry) -> Entry:
    """Fetches a small remote file. A fault is left for the real read to retry or report."""
    location = file.location
    if location.is_local or location.is_http or file.transcoded or not is_small(file):
        return file
    if file.content is not None:
        return file
    with contextlib.suppress(Exception), open_file(file) as stream:
        content = stream.read((file.size or 0) + 1)
        if len(content) == file.size:
            return dataclasses.replace(file, content=content)
    return file


def read_small(file: Entry) -> bytes:
    """`read_all`, for one of many files. On local disk it makes the fewest system calls."""
    if file.location.is_local and is_small(file):
        with contextlib.suppress(OSError), open(file.location.path, "rb", buffering=0) as stream:
            content = stream.read((file.size or 0) + 1)
            now = local_entry(file.location, os.fstat(stream.fileno()))
            if now == file and len(content) == file.size:
                return content
    return read_all(with_content(file))


def read_ranges(file: Entry, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
    """Many small ranges of one file. A fault on local disk is left for the usual read to report."""
    if file.location.is_local and hasattr(os, "pread"):
        with contextlib.suppress(OSError), open(file.location.path, "rb", buffering=0) as stream:
            descriptor = stream.fileno()
            pairs = zip(starts, stops, strict=True)
            found = [os.pread(descriptor, stop - start, start) for start, stop in pairs]
            if local_entry(file.location, os.fstat(descriptor)) == file:
                return found
    return map_concurrently(
        lambda ends: b"".join(read_chunks(file, *ends)), zip(starts, stops, strict=True)
    )


def is_small(file: Entry) -> bool:
    return file.size is not None and file.size <= SMALL_FILE_BYTES


def for_each_file(
    call: Callable[[T], R], items: Sequence[T], file_of: Callable[[T], Entry]
) -> list[R]:
    """Maps `call` over the items: in threads if any file is remote, to hide the latency."""
    return list(map(call, items)) if _are_local(items, file_of) else map_concurrently(call, items)


def _are_local(items: Sequence[T], file_of: Callable[[T], Entry]) -> bool:
    return all(file_of(item).location.is_local for item in items)


def fetching_ahead(
    call: Callable[[T], R], items: Sequence[T], file_of: Callable[[T], Entry]
) -> Iterator[R]:
    """Lazily maps `call` over the items. If any file is remote, threads run a few calls ahead."""
    return map(call, items) if _are_local(items, file_of) else map_ahead(call, items, _FILES_AHEAD)


def small_ones_together(
    items: Sequence[T], file_of: Callable[[T], Entry], workers: int
) -> Iterator[list[T]]:
    """Runs of items, each one unit of work. An item whose file is not small is alone in its run."""
    wanted_groups = 1 if workers == 1 else _GROUPS_PER_WORKER * workers
    files_per_group = min(_MAX_GROUP_FILES, max(1, len(items) // wanted_groups))
    for are_small, run in itertools.groupby(items, lambda item: is_small(file_of(item))):
        count = files_per_group if are_small else 1
        yield from in_groups(run, lambda one: file_of(one).size or 0, _MAX_GROUP_BYTES, count)
