"""Finding the directories that hold an output's ledger and stopped jobs, given shard patterns."""

import contextlib
from collections.abc import Sequence

from beam_tfio._errors import AccessDeniedError
from beam_tfio._threads import map_concurrently
from beam_tfio.storage._listing import Entry, Listings, probe
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import fixed_part, has_wildcards, partition_root
from beam_tfio.storage.shards._shard_names import prefix_of_ledger


def output_directories(patterns: Sequence[Location], listings: Listings) -> list[Location]:
    def root_of(pattern: Location) -> Location:
        found = None if has_wildcards(pattern.text) else probe(pattern)
        return partition_root(pattern if found and found.is_directory else fixed_part(pattern))

    roots = map_concurrently(root_of, [pattern for pattern in patterns if not pattern.is_http])
    directories = []
    for root in {root.absolute_url: root for root in roots}.values():
        # The credentials may allow reading files but not listing their directory.
        with contextlib.suppress(AccessDeniedError):
            if listings[root]:
                directories.append(root)
    return directories


def ledgers_in(directories: Sequence[Location], listings: Listings) -> list[Entry]:
    files = (file for directory in directories for file in listings[directory].values())
    return [file for file in files if prefix_of_ledger(file.name) is not None]
