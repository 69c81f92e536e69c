"""How far an event file has been read, and whether it is still the file that was read.

A cursor keeps two *marks*: the first and the last few bytes that were read. If the file still has
those bytes at the same offsets, it is taken to have only grown. Otherwise it has been replaced.

The offsets count decompressed bytes. If the marks match the stored bytes, the file is plain, and
reading can seek to the cursor. A compressed file must be decompressed from its start again.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from beam_tfio.records._block import RecordBlock
from beam_tfio.records._find import InputFile
from beam_tfio.records._spans import Boundary, Span
from beam_tfio.records._stream import peek_codec, whole_stream
from beam_tfio.storage._codecs import PLAIN
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import read_chunks

# Enough for a version event, or for a scalar's wall time and checksum.
_MARK_BYTES = 64


@dataclass
class Cursor:
    next_record: int = 0
    end: Boundary = field(default=Boundary(0, 0))
    """The end of the last sound record."""
    marks: list[tuple[int, bytes]] = field(default_factory=list)
    """The first and last bytes that were read, with their offsets. Appending changes neither."""
    can_seek: bool = False
    finished: tuple[int | None, str | None] | None = None
    """The file's size and version when it was last read to its end."""

    def advance(self, block: RecordBlock) -> None:
        assert block.origin is not None
        start = int(block.bounds[0])
        stop = int(block.bounds[-1])
        offset = block.origin.offset
        size = min(_MARK_BYTES, stop - start)
        self.next_record = block.origin.record + len(block)
        self.end = Boundary(self.next_record, offset + stop - start)
        first = self.marks[0] if self.marks else (offset, block.data[start : start + size])
        self.marks = [first, (self.end.stored - size, block.data[stop - size : stop])]

    def is_current(self, entry: Entry) -> bool:
        return entry.version is not None and self.finished == (entry.size, entry.version)

    def rest_of(self, entry: Entry) -> Span | None:
        """The unread span, or None if the file must be read from its start, as a compressed one must."""
        return Span(self.end.stored, entry.size or 0, self.end) if self.can_seek else None

    def continues_in(self, entry: Entry) -> bool:
        """Whether the file still holds the marks. It also sets `can_seek`, which `rest_of` uses."""
        if not self.marks:
            return True
        self.can_seek = (
            not entry.transcoded
            and (entry.size or 0) >= self.end.stored
            and all(_stored_at(entry, offset, len(mark)) == mark for offset, mark in self.marks)
        )
        if self.can_seek:
            return True
        if (
            entry.size is not None
            and not entry.transcoded
            and peek_codec(InputFile(entry)) == PLAIN
        ):
            return False
        return all(_cut(whole_stream(entry)[1], at, len(mark)) == mark for at, mark in self.marks)


def _stored_at(entry: Entry, offset: int, size: int) -> bytes:
    # The entry's size is cut short, or the read would fetch more than these bytes from the store.
    return b"".join(read_chunks(replace(entry, size=offset + size), offset, offset + size))


def _cut(pieces: Iterable[object], offset: int, size: int) -> bytes:
    """Returns `size` bytes at `offset` of a stream, or fewer if it ends or is damaged before."""
    found = b""
    for piece in pieces:
        if not isinstance(piece, bytes) or len(found) == size:
            break
        found += piece[max(offset, 0) :][: size - len(found)]
        offset -= len(piece)
    return found
