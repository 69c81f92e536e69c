"""A text file as runs of whole rows: decompressed, decoded, and with their line numbers.

A *run* is a chunk of text that ends at the end of a row, so that it can be parsed alone.
`TextFile.runs` buffers the text, cuts it after the last complete row, and carries the rest over. In
CSV a line break inside quotes does not end a row, so finding the cut means matching the quotes.
"""

import codecs
import functools
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beam_tfio._errors import DataError
from beam_tfio.storage._codecs import PLAIN
from beam_tfio.storage._decompress import StreamError, decompress, sniffed
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import in_blocks, peek_chunks, read_chunks
from beam_tfio.tables._row_limits import max_row_bytes

# Below this size a regex is faster than numpy, whose calls also let other threads take the GIL.
_LEAST_NUMPY_BYTES = 16 << 10
_FIRST_BREAK = re.compile(r'(?:"[^"]*+"|[^\r\n])*+(\r*\n|\r)')
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class TextChunk(NamedTuple):
    data: bytes
    """UTF-8, unless the file is not what it was taken for."""
    line: int
    offset: int


@dataclass(frozen=True)
class TextFile:
    entry: Entry
    codec: str
    encoding: str
    newline: bytes
    max_row_bytes: int

    @property
    def is_splittable(self) -> bool:
        """Whether offsets in the text are offsets in the file."""
        return self.codec == PLAIN and self.encoding == "utf-8" and not self.entry.transcoded

    def runs(
        self,
        delimiter: str | None,
        start: int = 0,
        stop: int | None = None,
        line: int = 1,
        size: int | None = None,
        *,
        is_peek: bool = False,
    ) -> Iterator[TextChunk]:
        """Yields the text in runs of whole rows.

        If `delimiter` is given, the text is CSV, and a line break inside quotes does not end a row.
        """
        # One buffer is used, because a list of a very long row's chunks would take memory that is
        # never reused.
        held = io.BytesIO()
        held_bytes = searched_bytes = 0
        stored = peek_chunks(self.entry) if is_peek else read_chunks(self.entry, start, stop)
        try:
            chunks = in_blocks(decompress(stored, self.codec), size)
            if self.encoding != "utf-8":
                chunks = map(str.encode, codecs.iterdecode(chunks, self.encoding))
            for chunk in chunks:
                held_bytes += held.write(chunk)
                # Searching all of a long row again for each chunk would take quadratic time.
                if held_bytes < 2 * searched_bytes and held_bytes <= self.max_row_bytes:
                    continue
                text = held.getvalue()
                cut = _end_of_last_row(text, self.newline, delimiter)
                held_bytes = searched_bytes = len(text) - cut
                run = TextChunk(text[:cut], line, start)
                if cut:
                    held = io.BytesIO()
                    held.write(memoryview(text)[cut:])
                del text  # It may be large, and would stay in memory while the run is parsed.
                if cut:
                    yield run
                    line += run.data.count(self.newline)
                    start += cut
                if held_bytes > self.max_row_bytes:
                    raise DataError(
                        f"{self.entry.location}, line {line}: the row is over the limit of "
                        f"{self.max_row_bytes >> 20:,} MiB. Look there for a quote that is never closed."
                    )
        except StreamError as error:
            raise damaged(self.entry, error) from None
        except UnicodeError:
            raise not_encoded(self, line) from None
        rest = held.getvalue().removesuffix(b"\x1a")  # DOS marks the end of a file.
        held.close()
        if rest:
            yield TextChunk(rest, line, start)


def open_text(
    entry: Entry, encoding: str | None, *, has_manifest: bool = False
) -> tuple[TextFile, bytes]:
    """The file, and its first bytes after decompression."""
    try:
        codec, blocks = sniffed(peek_chunks(entry))
        head = next(blocks, b"")
    except StreamError as error:
        raise damaged(entry, error) from None
    encoding = codecs.lookup(encoding or _encoding_of(head)).name.removesuffix("-sig")
    first_break = _FIRST_BREAK.match(start_of(head, encoding))
    newline = b"\r" if first_break and first_break[1] == "\r" else b"\n"
    return TextFile(entry, codec, encoding, newline, max_row_bytes(has_manifest=has_manifest)), head


def start_of(head: bytes, encoding: str) -> str:
    """Only for a look at how a file begins. The bytes may end in the middle of a character."""
    return head[: 1 << 16].decode(encoding, "backslashreplace")


def damaged(entry: Entry, error: StreamError) -> DataError:
    return DataError(f"{entry.location} cannot be read: {error}. Copy or write the file again.")


def not_encoded(file: TextFile, line: int) -> DataError:
    return DataError(
        f"{file.entry.location}, from line {line}: the text is not {file.encoding.upper()}. Name its "
        "encoding: for Excel's plain CSV in Western languages, encoding='cp1252' (--encoding cp1252)."
    )


def decoded(file: TextFile, run: TextChunk) -> str:
    try:
        return run.data.decode()
    except UnicodeDecodeError as error:
        raise not_encoded(file, run.line + run.data.count(file.newline, 0, error.start)) from None


def _encoding_of(head: bytes) -> str:
    for mark, encoding in _BOMS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 with no mark: in mostly ASCII text, every other byte is zero.
    even = head[0:200:2]
    odd = head[1:200:2]
    if odd.count(0) > len(odd) / 2 and not even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 and not odd.count(0) else "utf-8"


def is_well_quoted(data: bytes, delimiter: str) -> bool:
    """Whether every quoted cell is closed, right at its end."""
    return (len(data) >= _LEAST_NUMPY_BYTES and _has_only_paired_quotes(data, delimiter)) or bool(
        _quoting_pattern(delimiter, strict=True).fullmatch(data)
    )


def _has_only_paired_quotes(data: bytes | memoryview, delimiter: str) -> bool:
    """A fast test that every quote opens or closes a cell, or is doubled.

    False is not conclusive: the slower `_quoting_pattern` also allows a quote inside an unquoted
    cell.
    """
    text = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(text == ord('"'))
    may_touch = np.zeros(256, np.bool_)
    may_touch[list(f'{delimiter}\r\n"'.encode())] = True
    # At either end of the text, a quote is its own neighbour.
    neighbours = text.take(np.append(quotes[0::2] - 1, quotes[1::2] + 1), mode="clip")
    return len(quotes) % 2 == 0 and bool(may_touch.take(neighbours).all())


@functools.cache
def _quoting_pattern(delimiter: str, *, strict: bool) -> re.Pattern[bytes]:
    """A regex that matches up to the first quoted cell that is not closed.

    With `strict`, a closing quote must also be followed by a delimiter, a line break or the end.
    """
    edges = re.escape(delimiter) + r"\r\n"
    closed = rf'(?<![^{edges}])"[^"]*+(?:""[^"]*+)*+"' + (rf"(?![^{edges}])" if strict else "")
    return re.compile(rf'[^"]*+(?:(?:{closed}|(?<=[^{edges}])")[^"]*+)*+'.encode())


def _end_of_last_row(data: bytes, newline: bytes, delimiter: str | None) -> int:
    """The offset just past the last complete row, or 0 if there is none."""
    cut = data.rfind(newline) + 1
    if delimiter is None or b'"' not in data or not cut:
        return cut
    if cut >= _LEAST_NUMPY_BYTES and _has_only_paired_quotes(memoryview(data)[:cut], delimiter):
        return cut
    pattern = _quoting_pattern(delimiter, strict=False)
    first = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    text = data[first:]
    cut = max(0, cut - first)
    while cut:
        found = pattern.match(text, 0, cut)
        assert found is not None
        if found.end() == cut:
            return cut + first
        cut = text.rfind(newline, 0, found.end()) + 1
    return 0
