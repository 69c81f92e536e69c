"""`beam-tfio verify` and `beam-tfio index`."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterable, Sequence

from beam_tfio._errors import CorruptRecordError
from beam_tfio.cli._reading import patterns, read_options
from beam_tfio.cli._terminal import amount, complain, say
from beam_tfio.datasets.layouts._tfds import ShardCounter, check_count
from beam_tfio.records._damage import Losses
from beam_tfio.records._find import Finder, fetched_ahead
from beam_tfio.records._index import write_manifests
from beam_tfio.records._manifest import Manifest
from beam_tfio.records._reader import read_blocks
from beam_tfio.records._writer import RecordFormat
from beam_tfio.storage._listing import Entry, Listings
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import partition_root
from beam_tfio.storage._output_directories import ledgers_in, output_directories
from beam_tfio.storage.shards._job_records import stopped_jobs


def verify(arguments: Namespace) -> int:
    # Skipping logs each fault and goes on, so one run shows them all.
    options = dataclasses.replace(read_options(arguments), on_corrupt="skip")
    # Each fault adds an item: the bytes lost, or 0. Only the number of items is used.
    faults: list[int] = []
    locations = patterns(arguments)
    listings = Listings()
    directories = output_directories(locations, listings)
    _tell_of_stopped_jobs(directories)
    for fault in _ledger_faults(ledgers_in(directories, listings), locations, listings):
        complain("warning", fault)
        faults.append(0)
    finder = Finder(options, faults.append, with_failures=True)
    of_tfds = ShardCounter()
    files = finder.with_tails_checked(finder.match(locations, None, of_tfds.match))
    records = 0
    for file in fetched_ahead(files):
        try:
            if file.file_format in (None, RecordFormat.name):
                losses = Losses(options, faults.append)
                count = sum(map(len, read_blocks(file, options, losses)))
                check_count(file, count, of_tfds.records.get(file.url, count), losses)
                records += count
            elif file.shard and file.shard.is_content_of(file.entry):
                records += file.shard.records
            elif file.shard:
                raise CorruptRecordError(f"{file.url} differs from its manifest. Restore the file.")
        except CorruptRecordError as error:
            complain("warning", str(error))
            faults.append(0)
    checked = f"{amount(records, 'sound record')} in {amount(len(files), 'file')}"
    if faults:
        complain("error", f"{amount(len(faults), 'fault')}, and {checked}.")
        return 1
    unlisted = sum(file.shard is None and file.url not in of_tfds.records for file in files)
    say(f"OK: {checked}.")
    if unlisted:
        say(
            f"No manifest lists {amount(unlisted, 'file')}, so a missing shard, or a plain file cut "
            "between records, would not show. `beam-tfio index` writes one."
        )
    return 0


def _ledger_faults(
    ledgers: Sequence[Entry], locations: Sequence[Location], listings: Listings
) -> Iterable[str]:
    if not ledgers:
        return ()
    # Imported only now, since pyarrow takes longer to load than a small file takes to check.
    from beam_tfio.datasets.ledger._auditing import ledger_faults

    return ledger_faults(ledgers, locations, listings)


def _tell_of_stopped_jobs(directories: Sequence[Location]) -> None:
    for directory in directories:
        for prefix in dict.fromkeys(job["prefix"] for job in stopped_jobs(directory)):
            say(
                f"A job that writes to {directory.child(prefix)} has stopped, or is still running. "
                "It can be resumed: run the same command again."
            )


def index(arguments: Namespace) -> None:
    indexed = write_manifests(patterns(arguments), read_options(arguments))
    _update_ledgers(indexed)
    for location, manifest in indexed:
        records = sum(shard.records for shard in manifest.shards)
        say(f"{location}: {amount(len(manifest.shards), 'file')}, {amount(records, 'record')}")


def _update_ledgers(indexed: Sequence[tuple[Location, Manifest]]) -> None:
    # One output can have thousands of manifests, so each directory and ledger is read only once.
    by_root: dict[str, tuple[Location, list[tuple[Location, Manifest]]]] = {}
    for location, manifest in indexed:
        root = partition_root(location.parent)
        _, manifests = by_root.setdefault(root.url, (root, []))
        manifests.append((location, manifest))
    for root, manifests in by_root.values():
        for ledger in ledgers_in([root], Listings()):
            # Imported only now, for the same reason as in `_ledger_faults`.
            from beam_tfio.datasets.ledger._auditing import accept_indexed

            accept_indexed(ledger, manifests)
