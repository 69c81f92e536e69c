"""Keeping values on disk while they cross a shuffle, on the runners that would hold them in memory.

Before the shuffle, `_Spill` appends each key's values to a local file, and emits only a reference
to that file. After the shuffle, `values_in` reads the values back and deletes the file. This needs
workers that share one disk, so on any other runner the values cross the shuffle unchanged.
"""

import atexit
import contextlib
import pickle
import shutil
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PaneInfo, WindowedValue
from filelock import FileLock, Timeout

from beam_tfio._blocks import Rank
from beam_tfio._errors import StorageError
from beam_tfio.transforms._windows import PANE, TIMESTAMP, WINDOW, Time
from beam_tfio.transforms.runners._capabilities import shares_our_disk

BUFFER_BYTES = 32 << 20
_PREFIX = "beam-tfio-spill-"
_OWN: list[tuple[Path, FileLock]] = []


@dataclass
class _Spilled:
    """Some values of one key."""

    content: list[Any] | Path
    rank: Rank | None


def spilled(
    pairs: PCollection, label: str, key_type: type, size_of: Callable[[Any], int] | None = None
) -> PCollection:
    """Replaces the values of bounded `(key, value)` pairs with references to files, if it can.

    Read each new value with `values_in`, and only once, because reading deletes the file.
    """
    if not shares_our_disk(pairs.pipeline):
        return pairs
    step = beam.ParDo(_Spill(_own_directory(), size_of or (lambda value: value.nbytes)))
    return pairs | f"{label}Spill" >> step.with_output_types(beam.typehints.Tuple[key_type, Any])


def grouped(
    pairs: PCollection, label: str, key_type: type, size_of: Callable[[Any], int] | None = None
) -> PCollection:
    return spilled(pairs, label, key_type, size_of) | label >> beam.GroupByKey()


def put_aside(value: object) -> Path:
    """Stores a value for workers that share this machine's disk, so that it stays out of the graph."""
    path = _own_directory() / uuid.uuid4().hex
    path.write_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return path


def fetch_back(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def values_in(parcels: Iterable[Any]) -> Iterator[Any]:
    """Yields the original values behind those that `spilled` or `grouped` gave."""
    for parcel in parcels:
        if not isinstance(parcel, _Spilled):
            yield parcel
        elif isinstance(parcel.content, list):
            yield from parcel.content
        else:
            with open(parcel.content, "rb") as file:
                while file.peek(1):
                    yield pickle.load(file)
            parcel.content.unlink()  # These runners never run a bundle twice.


class _Spill(beam.DoFn):
    def __init__(self, directory: Path, size_of: Callable[[Any], int]) -> None:
        self._directory = directory
        self._size_of = size_of
        self._bytes_passed = 0

    def start_bundle(self) -> None:
        self._held: dict[tuple[Any, Time, Rank | None], list[Any]] = defaultdict(list)
        self._files: dict[tuple[Any, Time, Rank | None], Path] = {}
        self._nbytes = 0

    def process(
        self,
        pair: Any,
        timestamp: Timestamp = TIMESTAMP,
        window: BoundedWindow = WINDOW,
        pane: PaneInfo = PANE,
    ) -> Iterable[Any]:
        key, value = pair
        self._held[key, Time(timestamp, window, pane), getattr(value, "rank", None)].append(value)
        self._nbytes += (size := self._size_of(value))
        self._bytes_passed += size
        if self._nbytes >= BUFFER_BYTES:
            self._store()
        return ()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if 4 * self._bytes_passed >= BUFFER_BYTES:  # A small input never touches the disk.
            self._store()
        contents: list[Any] = [*self._files.items(), *self._held.items()]
        self.start_bundle()
        for (key, time, rank), content in contents:
            yield time.stamp((key, _Spilled(content, rank)))

    def _store(self) -> None:
        """Appends the buffered values to one file for each key.

        The numbers of keys and of calls both grow with the input. With new files in each call, the
        number of files would grow quadratically.
        """
        held = self._held
        self._held = defaultdict(list)
        self._nbytes = 0
        try:
            for key, values in held.items():
                path = self._files.setdefault(key, self._directory / uuid.uuid4().hex)
                with open(path, "ab") as file:
                    for value in values:
                        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise StorageError(
                f"Cannot keep rows in {self._directory}: {error.strerror}. Set TMPDIR to a disk with room "
                "for all of them."
            ) from None


def _own_directory() -> Path:
    """This process's spill directory. Those that killed processes have left are removed."""
    if not _OWN or not _OWN[-1][0].exists():
        for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/in-use"):
            lock = FileLock(other.with_name("lock"), timeout=0)
            with contextlib.suppress(Timeout, OSError), lock:
                shutil.rmtree(other.parent)
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX))
        own_lock = FileLock(directory / "lock", thread_local=False)
        _OWN.append((directory, own_lock))
        own_lock.acquire()
        # Other processes remove a directory that has this marker and a free lock. So the marker is
        # made only once the lock is held.
        (directory / "in-use").touch()
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return _OWN[-1][0]
