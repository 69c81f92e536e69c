"""Reading one event file, which may still be growing."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from google.protobuf.message import DecodeError

from beam_tfio._blocks import Indices
from beam_tfio._errors import StorageError
from beam_tfio._protos.event_pb2 import Event
from beam_tfio.events.reading._cursor import Cursor
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._damage import Losses, ReadOptions, describe
from beam_tfio.records._decoder import Damage, Fault
from beam_tfio.records._find import InputFile
from beam_tfio.records._reader import read_blocks
from beam_tfio.storage._codecs import PLAIN
from beam_tfio.storage._listing import Entry, stat

_MAX_REREADS = 5
_LOG = logging.getLogger("beam_tfio")


def _ignore(name: str, amount: int) -> None:
    pass


@dataclass(frozen=True)
class EventReadOptions:
    """How files are read, and who is told what was met."""

    options: ReadOptions = field(default_factory=ReadOptions)
    count: Callable[[str, int], None] = _ignore
    expects_tails: bool = False
    """Whether to keep quiet about a half-written record, as a reader that will come back does."""


class FileReplacedError(StorageError):
    """The file no longer starts with what its cursor has passed."""


class EventFile(Losses):
    """Reads one event file. A half-written last record is normal in a log, so it is only counted."""

    def __init__(
        self, entry: Entry, reading: EventReadOptions, cursor: Cursor | None = None
    ) -> None:
        super().__init__(reading.options, self._count_loss)
        self._entry = replace(entry, is_growing=True)
        self._reading = reading
        self._cursor = cursor or Cursor()

    def blocks(self) -> Iterator[RecordBlock]:
        """Yields the records after the cursor. The cursor advances before each block is yielded."""
        if self._cursor.is_current(self._entry):
            return
        if not self._cursor.marks:
            self._reading.count("files_read", 1)
        for rereads in itertools.count():
            try:
                yield from self._unseen_blocks()
            except FileReplacedError:
                raise
            except StorageError:
                # On an object store a writer appends by replacing the object, which breaks a read.
                now = stat(self._entry.location) if rereads < _MAX_REREADS else None
                if now is None or (now.size or 0) <= (self._entry.size or math.inf):
                    raise
                self._entry = replace(now, is_growing=True)
            else:
                self._cursor.finished = self._entry.size, self._entry.version
                return

    def _unseen_blocks(self) -> Iterator[RecordBlock]:
        cursor = self._cursor
        if not cursor.continues_in(self._entry):
            raise FileReplacedError(f"{self._entry.location} was replaced while it was being read.")
        rest = cursor.rest_of(self._entry)
        if rest is not None and not rest.size:
            return
        for whole in read_blocks(InputFile(self._entry), self._reading.options, self, rest):
            assert whole.origin is not None
            seen = max(0, cursor.next_record - whole.origin.record)
            if seen < len(whole):
                block = whole.slice(seen, len(whole))
                cursor.advance(block)
                self._reading.count("records_read", len(block))
                self._reading.count("bytes_read", block.nbytes)
                yield block

    def events(self) -> Iterator[Event]:
        for block in self.blocks():
            yield from self.events_in(block)

    def events_in(self, block: RecordBlock) -> Iterator[Event]:
        for _, event in self.parsed(block, np.arange(len(block))):
            yield event

    def parsed(self, block: RecordBlock, indices: Indices) -> Iterator[tuple[int, Event]]:
        """The events at those places, each with its place."""
        spans = indices.tolist(), block.starts[indices].tolist(), block.ends[indices].tolist()
        for index, start, end in zip(*spans, strict=True):
            try:
                event = Event.FromString(block.data[start:end])
            except DecodeError:
                self.reject(block, index, "the record is not an Event")
            else:
                yield index, event

    def reject(self, block: RecordBlock, index: int, reason: str) -> None:
        """Reports a record whose checksums are right and whose content is not."""
        origin = block.origin_of(index)
        assert origin is not None
        size = int(block.bounds[index + 1] - block.bounds[index])
        super().report(Damage(origin, Fault.CORRUPT, reason, size), PLAIN)

    def report(self, damage: Damage, codec: str, bytes_left: int = 0) -> None:
        if damage.fault is Fault.TRUNCATED:
            if self._reading.expects_tails:
                return
            self._reading.count("unfinished_tails", 1)
            _LOG.warning(
                "%s. Read the events before it; its writer is still at work, or was stopped.",
                describe(damage, codec),
            )
        elif damage.origin.record >= self._cursor.next_record:
            # Damage before the cursor was reported by an earlier read, and is not reported again.
            self._cursor.next_record = damage.origin.record + 1
            super().report(damage, codec, bytes_left)

    def _count_loss(self, nbytes: int) -> None:
        self._reading.count("corrupt_places", 1)
        self._reading.count("corrupt_bytes", nbytes)
