"""CSV, TSV and JSON Lines. A span counts stored bytes, and its anchor counts the lines before it.

Each file has a `_Form`: its compression, encoding and dialect. Detecting a dialect is slow, so a
file that starts with the same header as the input's first file reuses that file's form.

Text is parsed in runs of whole rows. The runs of small files with the same form are joined and
parsed together, and each line is then mapped back to its own file and line number.
"""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from beam_tfio._blocks import BLOCK_BYTES, LARGE_BYTES, Indices, block_bytes_for, bounds_of
from beam_tfio._errors import DataError
from beam_tfio._grouping import Grouper
from beam_tfio._logs import IN_REPORT
from beam_tfio._threads import lazy, map_ahead
from beam_tfio.columns._arrays import is_utf8
from beam_tfio.columns._known_types import manifest_schemas
from beam_tfio.datasets._data_file import (
    END,
    DataFile,
    Fragment,
    Item,
    Request,
    bad_row_error,
    failure_at,
    located,
    spans_from,
)
from beam_tfio.datasets._detection import format_by_name
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._partitions import partition_of
from beam_tfio.datasets._registry import TABLES, table_by_magic
from beam_tfio.records._block import Source, SourceBlock
from beam_tfio.records._find import InputFile
from beam_tfio.records._framing import starts_with_header
from beam_tfio.records._spans import Boundary, Span
from beam_tfio.storage._listed_file import check_unchanged
from beam_tfio.storage._prefetch import is_small, read_small
from beam_tfio.tables._csv_reader import CsvReader
from beam_tfio.tables._csv_writer import DELIMITERS
from beam_tfio.tables._dialect import Dialect, may_have_other_decimal, own_dialect, sniff
from beam_tfio.tables._fitting import BadRow, NumberedRows
from beam_tfio.tables._guess import ValueSummary
from beam_tfio.tables._jsonl_reader import JsonlReader
from beam_tfio.tables._row_limits import max_row_bytes
from beam_tfio.tables._text import TextChunk, TextFile, open_text, start_of

_SURVEY_THREADS = 3
_WIDE_ENCODINGS = ("utf-16", "utf-32")
_NOT_TABLES = {
    b"PK\x03\x04": "a zip archive or an .xlsx workbook",
    b"\xd0\xcf\x11\xe0": "an .xls workbook",
}
_LOG = logging.getLogger("beam_tfio")


class _Form(NamedTuple):
    """How a file was saved."""

    codec: str
    encoding: str
    newline: bytes
    dialect: Dialect | None
    """None for JSON Lines."""
    header: bytes
    """The bytes before the first row. A file that starts with them may reuse this form."""
    is_ours: bool


class TextTable(DataFile):
    _settled: _Form | None = None
    """The form of the input's first file."""

    @classmethod
    def of_all(cls, files: Sequence[InputFile], options: InputOptions) -> list[Self]:
        tables = super().of_all(files, options)
        settled = next((table.form for table in tables if table.input.entry.size != 0), None)
        for table in tables:
            table._settled = settled  # noqa: SLF001
        return tables

    @lazy
    def form(self) -> _Form:
        file = self.fetched().input
        settled = self._settled
        encoding = self.options.text.encoding or ("utf-8" if file.shard else None)
        text, head = open_text(file.entry, encoding, has_manifest=bool(file.shard))
        if settled and self._is_like(settled, head):
            return settled if text.codec == settled.codec else settled._replace(codec=text.codec)
        if not self._is_our_csv:  # A CSV file that we wrote may hold a NUL in a cell.
            _refuse_binary(file, head, text.encoding)
        asked = self.options.format
        name = asked if asked in TABLES else format_by_name(file.entry.name)
        is_json = re.match(r'\ufeff?\s*\[?\s*\{\s*"', start_of(head[:200], text.encoding))
        dialect = None
        header = b""
        if name != "jsonl" and (name or not is_json):
            dialect = self._sniffed(text, name)
            lines = head.split(text.newline, min(dialect.first_line - 1, len(head)))
            header = head.removesuffix(lines[-1]) if len(lines) == dialect.first_line else b""
        return _Form(text.codec, text.encoding, text.newline, dialect, header, bool(file.shard))

    @property
    def names(self) -> Sequence[str] | None:
        return self.form.dialect.names if self.form.dialect else None

    def reader(self) -> CsvReader | JsonlReader:
        form = self.form
        limit = max_row_bytes(has_manifest=form.is_ours)
        text = TextFile(self.input.entry, form.codec, form.encoding, form.newline, limit)
        if form.dialect:
            return CsvReader(text, form.dialect, is_ours=form.is_ours)
        return JsonlReader(text)

    def cut(self, nbytes: int) -> list[Span]:
        starts = [Boundary(0, 0)]
        is_large = (self.input.entry.size or 0) > nbytes * 3 // 2
        if is_large and (reader := self.reader()).file.is_splittable:
            # Scan from the start, as that is the only way to number the lines and to tell which
            # line breaks are inside quotes.
            for run in reader.file.runs(reader.delimiter):
                if run.offset >= starts[-1].stored + nbytes:
                    starts.append(Boundary(run.line - 1, run.offset))
        return spans_from(starts)

    def fetched(self) -> Self:
        """This file with its content, if it is small. Even a local one, as its start is read often."""
        entry = self.input.entry
        if entry.content is None and entry.location.is_local and is_small(entry):
            return self._with_entry(dataclasses.replace(entry, content=read_small(entry)))
        return super().fetched()

    @classmethod
    def read(cls, fragments: Iterable[Fragment], request: Request) -> Iterator[Item]:
        schema = request.schema
        assert schema is not None
        blank_rows = _BlankRows()
        try:
            for lines in _joined(_lines(fragments, len(schema), request.is_quiet)):
                rows = blank_rows.noted(lines.reader.read(lines.run, schema), lines.sources)
                yield from located(rows, lines.sources)
        finally:
            if not request.is_quiet:
                blank_rows.warn()

    @classmethod
    def survey(cls, fragments: Iterable[Fragment], options: InputOptions) -> Iterator[ValueSummary]:
        def survey(lines: _Lines) -> ValueSummary:
            seen, malformed = lines.reader.survey(lines.run)
            # Fail during the survey, so that the user need not wait for a second pass.
            if not options.is_tolerant:
                for line, text, reason in malformed:
                    raise bad_row_error(failure_at(lines.sources(np.array([line])), text, reason))
            return seen

        runs = _joined(_lines(fragments, 0, is_quiet=True))
        return map_ahead(
            survey, runs, _SURVEY_THREADS, lambda one: len(one.run.data) >= LARGE_BYTES
        )

    @property
    def _is_our_csv(self) -> bool:
        return bool(self.input.shard) and self.input.file_format in DELIMITERS

    @property
    def _escapes(self) -> str | None:
        return self.input.shard.escapes if self.input.shard else None

    def _is_like(self, settled: _Form, head: bytes) -> bool:
        """Whether this file, which starts with `head`, can reuse the first file's form."""
        if not (settled.dialect and settled.header and head.startswith(settled.header)):
            return False
        if settled.is_ours != bool(self.input.shard) or settled.dialect.escapes != self._escapes:
            return False
        if settled.is_ours or self.options.text.decimal:
            return True
        is_wide = settled.encoding.startswith(_WIDE_ENCODINGS)
        return not is_wide and not may_have_other_decimal(settled.dialect, head)

    def _sniffed(self, text: TextFile, name: str | None) -> Dialect:
        file = self.input
        options = self.options.text
        likely = DELIMITERS.get(name or "", ",")
        if self._is_our_csv:
            listed = [name for schema, _ in manifest_schemas([file]) for name in schema.names]
            return own_dialect(text, DELIMITERS[str(file.file_format)], listed, self._escapes)
        dialect = sniff(text, options, likely)
        names = tuple(self.options.given.names)
        # With no header, the schema names the columns, if it has one name for each.
        names = tuple(name for name in names if name not in partition_of(file.folder))
        names_each = len(names) == len(dialect.names) and set(names).isdisjoint(dialect.names)
        is_named = options.header is False and names_each
        return dataclasses.replace(dialect, names=names) if is_named else dialect


class _BlankRows:
    """Counts the rows of empty cells that a read passes over, for one warning at its end."""

    def __init__(self) -> None:
        self._count = 0
        self._first: Source | None = None

    def noted(
        self, items: Iterable[NumberedRows | BadRow], sources: Callable[[Indices], SourceBlock]
    ) -> Iterator[NumberedRows | BadRow]:
        for item in items:
            if isinstance(item, NumberedRows) and item.blank:
                self._first = self._first or next(iter(sources(np.array(item.blank[:1]))))
                self._count += len(item.blank)
            yield item

    def warn(self) -> None:
        if self._first:
            _LOG.warning(
                "Passed over %d row(s) of empty cells. The first is in %s, line %d.",
                self._count,
                *self._first,
                extra=IN_REPORT,
            )


class _Lines(NamedTuple):
    """A run of rows, from one file or from several."""

    reader: CsvReader | JsonlReader
    form: _Form
    run: TextChunk
    url: str
    """The first file's."""
    sources: Callable[[Indices], SourceBlock]
    """Gives the file and the line in it, for each of some lines of the run."""


def _lines(fragments: Iterable[Fragment], columns: int, is_quiet: bool) -> Iterator[_Lines]:
    for file, span, most_rows in fragments:
        assert isinstance(file, TextTable)
        reader = file.reader()
        url = file.input.url
        dialect = file.form.dialect
        if span != file.whole():
            check_unchanged(file.input.entry)
        if dialect and dialect.title_lines and not span.start and not is_quiet:
            _LOG.warning("%s: passed over %d line(s) above the header.", url, dialect.title_lines)
        stop = None if span.stop == END else span.stop
        size = block_bytes_for(len(file.names or ()) or columns)
        sources = functools.partial(SourceBlock.in_file, url, unit="line")
        first_line = span.anchor.record + 1
        for run in reader.file.runs(reader.delimiter, span.start, stop, first_line, size):
            if run.line > most_rows:
                break
            yield _Lines(reader, file.form, run, url, sources)


def _joined(pieces: Iterable[_Lines]) -> Iterator[_Lines]:
    """Joins the runs of small files, since parsing a run has a fixed cost for each column."""
    small: Grouper[tuple[_Lines, TextChunk]] = Grouper(
        BLOCK_BYTES, belong_together=lambda last, new: last[0].form == new[0].form
    )
    for piece in pieces:
        body = piece.reader.body(piece.run) if 2 * len(piece.run.data) < BLOCK_BYTES else None
        if body is not None and is_utf8(body.data) and piece.reader.can_be_joined(body):
            yield from map(_together, small.add((piece, body), len(body.data)))
        else:
            yield from map(_together, small.drain())
            yield piece
    yield from map(_together, small.drain())


def _together(held: list[tuple[_Lines, TextChunk]]) -> _Lines:
    """Joins the rows of several small runs into one run that still knows each line's source."""
    first = held[0][0]
    newline = held[0][0].form.newline
    if len(held) == 1:
        return first
    texts = [
        body.data if body.data.endswith(newline) or not body.data else body.data + newline
        for _, body in held
    ]
    # `starts` has each piece's first line number in the joined run. Adding a piece's shift to such
    # a number gives the line number in its own file.
    starts = first.reader.first_line + bounds_of(np.array([t.count(newline) for t in texts[:-1]]))
    urls = np.array([piece.url for piece, _ in held], object)
    shifts = np.array([body.line for _, body in held]) - starts

    def sources(lines: Indices) -> SourceBlock:
        owners = np.searchsorted(starts, lines, "right") - 1
        return SourceBlock(urls[owners], lines + shifts[owners], "line")

    run = TextChunk(b"".join(texts), first.reader.first_line, 0)
    return first._replace(run=run, sources=sources)


def _refuse_binary(file: InputFile, head: bytes, encoding: str) -> None:
    if name := table_by_magic(head):
        raise DataError(
            f"The input mixes {name.title()} and text files, such as {file.url}. Read them apart, "
            "or narrow the pattern."
        )
    found = next((what for magic, what in _NOT_TABLES.items() if head.startswith(magic)), None)
    if starts_with_header(head):
        found = "a TFRecord file"
    elif not found and b"\0" in head[:1024] and not encoding.startswith(_WIDE_ENCODINGS):
        found = "binary data (it holds NUL bytes)"
    if found:
        raise DataError(
            f"{file.url} is {found}, not CSV, TSV, JSON Lines, Parquet, Avro or Arrow. Narrow the pattern, "
            "or save it in one of those formats."
        )
