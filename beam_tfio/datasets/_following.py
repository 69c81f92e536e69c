"""Choosing the files that an output still needs, for a job that appends or syncs."""

import itertools

import pyarrow as pa

from beam_tfio._threads import map_concurrently
from beam_tfio.datasets._detection import InputListing
from beam_tfio.datasets.ledger._comparison import Comparison
from beam_tfio.datasets.ledger._inputs import listed_input, listed_slices, mark_of
from beam_tfio.datasets.ledger._matching import NUMBER
from beam_tfio.datasets.ledger._opening import open_ledger
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.records._find import InputFile
from beam_tfio.storage._listing import Listings


def compare(listing: InputListing, target: Target) -> Comparison:
    """Compares the input's files with the output's ledger, and raises if the job must be refused.

    A data file is opened only to recognise one that has moved.
    """
    files = listing.files
    listed = listed_slices(listed_input(file, is_tree=listing.is_tree) for file in files)

    def marks_of(some: pa.Table) -> list[str | None]:
        entries = [files[number].entry for number in some[NUMBER].to_pylist()]
        is_local = all(entry.location.is_local for entry in entries)
        return list(map(mark_of, entries)) if is_local else map_concurrently(mark_of, entries)

    listings = Listings()
    ledger = open_ledger(target, listings)
    comparison = Comparison(ledger, target, listed, marks_of, listing.scope, listings)
    comparison.refuse_what_cannot_stay()
    return comparison


def files_to_read(listing: InputListing, comparison: Comparison | None) -> list[InputFile]:
    if comparison is None:
        return listing.files
    return list(itertools.compress(listing.files, comparison.to_read()))
