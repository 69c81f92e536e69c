"""Parses runs of CSV rows into columns. A run is a chunk of text that holds whole rows.

A run is first split into text cells. The fast path, `_quick_cells`, uses pyarrow, and returns None
if pyarrow fails or might misread the run. The slow path, `_careful_cells`, then uses Python's csv
module, and can report which rows are malformed. `survey` infers kinds of value from the cells, and
`read` converts them to a schema's types.
"""

import functools
import re
from codecs import BOM_UTF8
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beam_tfio._blocks import Indices
from beam_tfio.columns._arrays import is_number, release_unused_memory
from beam_tfio.columns._bad_rows import by_column, naming_bad_cells
from beam_tfio.columns._batch import RowBatch
from beam_tfio.tables._cells import cell_values, survey_cells
from beam_tfio.tables._csv_escapes import GUARDED, unescape_lone_column, unguarded
from beam_tfio.tables._dialect import (
    Dialect,
    has_number_with_comma,
    parse_rows,
    refuse_doubtful_numbers,
)
from beam_tfio.tables._fitting import BadRow, NumberedRows, rows_that_fit
from beam_tfio.tables._guess import CellKind, ValueSummary
from beam_tfio.tables._text import TextChunk, TextFile, decoded, is_well_quoted

_BLANK_LINE = re.compile(rb"^[\r\n]|\n[\r\n]|\r\r")


class CsvReader:
    def __init__(self, file: TextFile, dialect: Dialect, *, is_ours: bool) -> None:
        self.file = file
        self.delimiter = dialect.delimiter
        self.dialect = dialect
        self.first_line = dialect.first_line
        self._decimal = dialect.decimal or "."
        self._is_ours = is_ours

    def survey(self, run: TextChunk) -> tuple[ValueSummary, list[BadRow]]:
        rows, malformed = self.cells(run)
        columns = rows.batch.columns
        seen = {name: survey_cells(cells, self.dialect.decimal) for name, cells in columns.items()}
        unnamed = {name: seen[name] | {CellKind.UNNAMED} for name in self.dialect.unnamed}
        return seen | unnamed, malformed

    def can_be_joined(self, body: TextChunk) -> bool:
        """Whether the text gives the same rows and errors if it is joined to another file's."""
        is_closed = b'"' not in body.data or is_well_quoted(body.data, self.delimiter)
        return is_closed and not self._has_doubt(body)

    def read(self, run: TextChunk, schema: pa.Schema) -> Iterator[NumberedRows | BadRow]:
        def convert(cells: RowBatch) -> RowBatch:
            nulls = pa.nulls(len(cells), pa.string())

            def values_of(field: pa.Field) -> pa.Array:
                parse = functools.partial(cell_values, field=field, decimal=self._decimal)
                return naming_bad_cells(parse, cells.columns.get(field.name, nulls))

            columns = dict(zip(schema.names, by_column(values_of, schema), strict=True))
            return RowBatch.of(columns, len(cells), None, schema)

        rows, malformed = self.cells(run)
        for field in schema if self._has_doubt(run) else ():
            is_numeric = is_number(field.type) or pa.types.is_decimal(field.type)
            if is_numeric and field.name in rows.batch.columns:
                refuse_doubtful_numbers(self.file, field.name, rows.batch.columns[field.name])
        release_unused_memory(len(run.data))
        # As a list, so that the cells' text does not stay in memory while the rows are used.
        return iter(list(rows_that_fit(rows.batch, rows.lines, convert, malformed, rows.blank)))

    def cells(self, run: TextChunk) -> tuple[NumberedRows, list[BadRow]]:
        """The run's rows as text, and those that are malformed."""
        body = self.body(run)
        quick = self._quick_cells(body)
        rows, malformed = (quick, []) if quick else self._careful_cells(body)
        if self.dialect.escapes:
            rows = rows._replace(batch=self._unescaped(rows.batch))
        return self._without_blanks(rows), malformed

    def _unescaped(self, rows: RowBatch) -> RowBatch:
        columns = dict(rows.columns)
        if len(columns) == 1:
            columns = {name: unescape_lone_column(cells) for name, cells in columns.items()}
        if self.dialect.escapes == GUARDED:
            columns = {name: unguarded(cells) for name, cells in columns.items()}
        return RowBatch.of(columns, len(rows))

    def _has_doubt(self, run: TextChunk) -> bool:
        """Whether the decimal mark is unknown and the run may have a number such as `1,250`."""
        return self.dialect.decimal is None and has_number_with_comma(run.data, self.delimiter)

    def body(self, run: TextChunk) -> TextChunk:
        """The run without the header and what is above it."""
        data = run.data
        skipped = self.first_line - run.line
        if skipped <= 0:
            return run._replace(data=data.removeprefix(BOM_UTF8)) if run.line == 1 else run
        pieces = data.split(self.file.newline, skipped)
        return TextChunk(pieces[-1] if len(pieces) > skipped else b"", self.first_line, run.offset)

    def _quick_cells(self, body: TextChunk) -> NumberedRows | None:
        dialect = self.dialect
        data = body.data
        line = body.line
        has_quotes = b'"' in data
        # pyarrow would take a first cell's U+FEFF for a byte order mark, and drop it.
        if not data or dialect.has_padding or data.startswith(BOM_UTF8):
            return None
        if has_quotes and not is_well_quoted(data, dialect.delimiter):
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=dialect.names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter, newlines_in_values=has_quotes
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(dialect.names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=dialect.quotes_all,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = {name: table[name].combine_chunks() for name in dialect.names}
        is_like_header = (pc.ends_with(cells, name).true_count for name, cells in columns.items())
        if not self._is_ours and all(is_like_header):
            # Perhaps the header again, as when files are joined end to end.
            return None
        starts = _row_starts(data, self.file.newline, table.num_rows)
        if len(starts) != table.num_rows:
            return None
        if (
            len(columns) == 1
            and len(starts) < data.count(self.file.newline)
            and _BLANK_LINE.search(data)
        ):
            return None  # With one column a blank line is a row of empty cells, which is counted.
        return NumberedRows(RowBatch.of(columns, len(starts)), line + starts)

    def _careful_cells(self, body: TextChunk) -> tuple[NumberedRows, list[BadRow]]:
        dialect = self.dialect
        names = list(self.dialect.names)
        good = []
        lines = []
        malformed = []
        blank_lines = []
        text = decoded(self.file, body)
        for line, cells, source in parse_rows(
            text, self.file.newline, dialect.delimiter, body.line, padded=dialect.has_padding
        ):
            if not source.strip() and (len(cells or ()) != len(names) or not cells):
                blank_lines.append(line)
                continue
            if cells is None:
                reason = "a quote is not closed, or has text after it"
            elif len(cells) != len(names):
                reason = f"the row has {len(cells)} cells, and the header has {len(names)}"
                if line == dialect.first_line:
                    reason += " (if the line above is a title, see --skip-lines)"
            elif self._repeats_header(cells):
                reason = "the header is repeated"
            else:
                good.append(self._with_nulls(cells, source))
                lines.append(line)
                continue
            malformed.append(BadRow(line, source.rstrip("\r\n"), reason))
        columns = {
            name: pa.array([row[i] for row in good], pa.string()) for i, name in enumerate(names)
        }
        blank_rows = blank_lines if len(names) == 1 else []
        rows = RowBatch.of(columns, len(good))
        return NumberedRows(rows, np.array(lines, np.int64), blank_rows), malformed

    def _repeats_header(self, cells: list[str]) -> bool:
        """In a shard of ours, or with one column, such a row is data like any other."""
        if self._is_ours or len(cells) < 2:
            return False
        return tuple(cell.lstrip("\ufeff") for cell in cells) == self.dialect.names

    def _with_nulls(self, cells: list[str], source: str) -> list[str | None]:
        """Makes empty cells null. The csv module does not tell them from `""`, so the text is walked."""
        if self.dialect.quotes_all or '""' not in source:
            return [cell or None for cell in cells]
        values: list[str | None] = []
        for cell in cells:
            source = source.lstrip(" ") if self.dialect.has_padding else source
            is_quoted = source.startswith('"')
            values.append(cell if cell or is_quoted else None)
            # Skip the cell and its delimiter, and any enclosing or doubled quotes.
            source = source[len(cell) + 1 + (2 + cell.count('"') if is_quoted else 0) :]
        return values

    def _without_blanks(self, rows: NumberedRows) -> NumberedRows:
        columns = rows.batch.columns.values()
        if self._is_ours or len(columns) < 2 or not all(c.null_count for c in columns):
            return rows
        is_filled = np.any([cells.is_valid().to_numpy(False) for cells in columns], axis=0)
        kept = np.flatnonzero(is_filled)
        blank = rows.lines[~is_filled].tolist()
        return NumberedRows(rows.batch.take(kept), rows.lines[kept], blank)


def _row_starts(data: bytes, newline: bytes, rows: int) -> Indices:
    """The line, from 0, on which each row starts. Blank lines and line breaks in quotes start none."""
    if rows == data.count(newline) + (not data.endswith(newline)):
        return np.arange(rows)
    text = np.frombuffer(data, np.uint8)
    starts = np.append(0, np.flatnonzero(text[:-1] == newline[-1]) + 1)
    is_quoted = np.searchsorted(np.flatnonzero(text == ord('"')), starts) % 2 == 1
    return np.flatnonzero(~is_quoted & ~np.isin(text[starts], list(b"\r\n")))
