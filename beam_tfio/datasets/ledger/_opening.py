"""Finding an output's ledger."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from beam_tfio._errors import ManifestError
from beam_tfio.datasets.ledger._adoption import adopted
from beam_tfio.datasets.ledger._entries import Ledger
from beam_tfio.datasets.ledger._inputs import INPUTS
from beam_tfio.datasets.ledger._stored import read_ledger
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.storage._listing import Listings
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import ledger_name, prefix_of_ledger


def open_ledger(target: Target, listings: Listings) -> Ledger:
    """Combines the stored and adopted ledgers of the target's sets. A new output's is empty.

    A ledger is named for a prefix of all of its sets. So a job that writes to `data-train` finds the
    ledger of the job that split its rows into `data-train` and `data-eval`.
    """
    parts = list(_stored_parts(target, listings))
    known = {name for part in parts for entry in part.entries for name in entry.sets}
    parts += adopted(target, known, listings)

    def read_inputs() -> pa.Table:
        return pa.concat_tables([INPUTS.empty_table(), *(part.inputs for part in parts)])

    return Ledger(
        target.directory,
        tuple(name for part in parts for name in part.names),
        tuple(entry for part in parts for entry in part.entries),
        next((part.last for part in parts if part.last), None),
        read_inputs,
    )


def location_for(ledger: Ledger, target: Target) -> Location:
    """Where to store the ledger, which may have been combined from several files.

    The shortest of their names is chosen, because its prefix covers the sets of all of them.
    """
    return ledger.directory.child(min([ledger_name(target.prefix.name), *ledger.names], key=len))


def _stored_parts(target: Target, listings: Listings) -> Iterator[Ledger]:
    own = target.prefix.name
    patterns = [own, *(name.pattern for name in target.named_sets)]
    for name, file in listings[target.directory].items():
        prefix = prefix_of_ledger(name)
        if prefix is None or not any(pattern.startswith(prefix) for pattern in patterns):
            continue
        # A damaged ledger is an error only for an append or a sync to its own prefix. Overwriting
        # is the remedy for such damage, so it must still work.
        needs_it = target.follows_input and prefix == own
        with contextlib.nullcontext() if needs_it else contextlib.suppress(ManifestError):
            ledger = read_ledger(file)
            if prefix == own or target.entries_among(ledger.entries):
                yield ledger
