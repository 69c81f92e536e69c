"""Leaving values among a sink's temporary files, so that only a small reference crosses a shuffle."""

import hashlib
import pickle
from typing import Any, NamedTuple

from beam_tfio._blocks import Rank
from beam_tfio._errors import StorageError
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import read_all
from beam_tfio.storage._writing import put
from beam_tfio.storage.shards._shard_names import ShardNames


class Parked(NamedTuple):
    name: str
    size: int
    sha256: bytes
    rank: Rank | None = None

    def fetch(self, names: ShardNames) -> Any:
        """The file stays, for a retry to find."""
        location = names.temporary_directory.child(self.name)
        content = read_all(Entry(location, self.size))
        # Unpickling runs code, and others may be able to write to the output's store.
        if hashlib.sha256(content).digest() != self.sha256:
            raise StorageError(f"The temporary file {location} has changed. Run the job again.")
        return pickle.loads(content)


def park(value: object, names: ShardNames, rank: Rank | None = None) -> Parked:
    content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    location = names.new_temporary()
    put(location, content)
    return Parked(location.name, len(content), hashlib.sha256(content).digest(), rank)
