"""Detects how a CSV file was saved, from its first rows.

`sniff` parses a sample with each candidate delimiter, and picks the one that gives the most regular
table. It skips any title lines, takes the next row as the header, and infers the decimal mark from
the rows below. If the header or the decimal mark is ambiguous, it raises an error that names the
option to pass.

Our own shards need no detection, and use `own_dialect`.
"""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import DataError
from beam_tfio.tables._cells import grouped_pattern
from beam_tfio.tables._csv_escapes import GUARDED, unguarded
from beam_tfio.tables._options import TableOptions
from beam_tfio.tables._row_limits import MAX_LISTED_ROW_BYTES
from beam_tfio.tables._text import TextFile, decoded

_DELIMITERS = ",\t;|"
_SAMPLE_ROWS = 1000
_MAX_TITLE_ROWS = 20
_NUMBER_LIKE = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_MORE_THAN_DIGITS = re.compile(r"(?![+-]?\d+\Z)\D*\d")
# A comma, or a point that may set thousands apart and cannot be the decimal mark.
_HINT_OF_COMMAS = re.compile(r",|\.\d{3}[^\d\n]")
_PLAIN_FRACTION = re.compile(r"^ *[+-]?\d*\.\d+(?:[eE][+-]?\d+)?(?<![1-9]\.\d{3}) *$", re.M)
_QUOTED_COMMA = re.compile(rb'"[-+ ]?[\d.]+,\d')
_BARE_COMMA = re.compile(rb",\d")
_MARKED_NUMBER = {
    mark: re.compile(rf"[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?|{grouped_pattern(mark)}")
    for mark in ".,"
}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: tuple[str, ...]
    first_line: int
    """The first line after the header."""
    unnamed: frozenset[str] = frozenset()
    """Names that we made up. Such a column is dropped if it is empty."""
    decimal: str | None = "."
    """None if the first rows do not show it. A point is then assumed, and `1,250` refused."""
    has_padding: bool = False
    """A space follows each delimiter."""
    quotes_all: bool = False
    """Then `""` is an empty cell, not an empty text."""
    title_lines: int = 0
    escapes: str | None = None
    """For a shard of ours, what its manifest says of the apostrophes in it."""


class ParsedRow(NamedTuple):
    line: int
    cells: list[str] | None
    """None if the quoting is broken."""
    text: str


def parse_rows(
    text: str, newline: bytes, delimiter: str, line: int, *, padded: bool = False
) -> Iterator[ParsedRow]:
    """Parses with Python's csv module, which is slower than pyarrow but gives line numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LISTED_ROW_BYTES))
    lines = io.StringIO(text, newline=newline.decode()).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            cells: list[str] | None = next(reader)
        except csv.Error:
            cells = None
        yield ParsedRow(line + start, cells, "".join(lines[start : reader.line_num]))


def sniff(file: TextFile, options: TableOptions, likely_delimiter: str) -> Dialect:
    run = next(file.runs(None, is_peek=True), None)
    text = decoded(file, run).removeprefix("\ufeff") if run else ""
    *skipped, text = text.split(file.newline.decode(), options.skip_lines or 0)
    if len(skipped) < (options.skip_lines or 0):
        text = ""
    line = len(skipped) + 1
    delimiter = options.delimiter
    if stated := re.match(r'"?sep=(.)"?\r?[\r\n]', text):  # Excel's own hint.
        text = text[stated.end() :]
        line = line + 1
        delimiter = delimiter or stated[1]

    @functools.cache
    def sample(candidate: str) -> list[ParsedRow]:
        rows = parse_rows(text, file.newline, candidate, line, padded=True)
        filled = (row for row in rows if row.cells is None or any(map(str.strip, row.cells)))
        return list(itertools.islice(filled, _SAMPLE_ROWS))

    def fit(candidate: str) -> tuple[float, ...]:
        """Scores a delimiter. The items of the tuple are in order of importance."""
        rows = _without_titles(everything := sample(candidate), options)
        widths = [len(row.cells or ()) for row in rows] or [0]
        is_regular = widths.count(widths[0]) >= 0.9 * len(widths)
        has_no_title = len(rows) == len(everything)
        return widths[0] > 1, is_regular, has_no_title, widths[0], candidate == likely_delimiter

    # Shortcut: if the text has only one candidate and it gives several columns, no other can win.
    present = [candidate for candidate in _DELIMITERS if candidate in text]
    if not delimiter and len(present) == 1 and fit(present[0])[0]:
        delimiter = present[0]
    delimiter = delimiter or max(_DELIMITERS, key=fit)
    rows = _without_titles(everything := sample(delimiter), options)
    if not rows:
        # The file has no rows, so put the first line of data beyond any real line.
        return Dialect(delimiter, (), first_line=1 << 62)
    header = rows[0]
    place = f"{file.entry.location}, line {rows[0].line}"
    if header.cells is None:
        raise DataError(
            f"{place}: a quote in the header is not closed, or has text after it. Mend it."
        )
    has_header = options.header is not False
    width = len(header.cells)
    first_body_row = 1 if has_header else 0
    body = [row.cells for row in rows[first_body_row:] if row.cells and len(row.cells) == width]
    if options.header is None and (body or len(rows) == 1):
        _refuse_if_data(place, header.cells, body)
    given = [cell.strip() if has_header else "" for cell in header.cells]
    names = tuple(name or f"column_{index + 1}" for index, name in enumerate(given))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"{place}: the column names {', '.join(map(repr, repeated))} occur more than once. Rename them."
        )
    gaps = width - 1
    return Dialect(
        delimiter,
        names,
        header.line + (max(1, header.text.count(file.newline.decode())) if has_header else 0),
        unnamed=frozenset(names) - set(given) if has_header else frozenset(),
        decimal=options.decimal or _decimal_mark(file, names, body),
        has_padding=gaps > 0 and header.text.count(delimiter + " ") >= gaps and delimiter != " ",
        quotes_all=header.text.count('"') >= 2 * width,
        title_lines=len(everything) - len(rows),
    )


def own_dialect(
    file: TextFile, delimiter: str, listed: Collection[str], escapes: str | None
) -> Dialect:
    """The dialect of a shard that we wrote. `listed` has the column names in its manifest."""
    run = next(file.runs(delimiter, is_peek=True), None)
    header = next(parse_rows(decoded(file, run) if run else "", file.newline, delimiter, 1), None)
    if header is None or header.cells is None:
        return sniff(file, TableOptions(delimiter=delimiter), delimiter)  # It is empty, or damaged.
    names = header.cells
    if escapes == GUARDED:
        names = unguarded(pa.array(names, pa.string())).to_pylist()
    elif escapes is None:
        # Release 0.1 did not record its guards. Only the schema shows that a name has one.
        guarded_names = {f"'{name}": name for name in set(listed) - set(names)}
        names = [guarded_names.get(name, name) for name in names]
    return Dialect(delimiter, tuple(names), first_line=1 + header.text.count("\n"), escapes=escapes)


def _without_titles(rows: list[ParsedRow], options: TableOptions) -> list[ParsedRow]:
    """Drops titles: comments, and lines with one cell of text above a wider table."""
    if options.skip_lines is not None or options.header is False:
        return rows
    widths = Counter(len(row.cells or ()) for row in rows[-_MAX_TITLE_ROWS:])
    width = max(widths, key=lambda size: (widths[size], size), default=0)
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        # A row with broken quoting gets stand-in cells, so that it is never taken for a title.
        cells = row.cells or ["", "broken"]
        is_comment = cells[0].startswith("#") and len(cells) != width
        if not is_comment and (width < 2 or any(map(str.strip, cells[1:]))):
            return rows[index:] if len(cells) == width else rows
    return rows


def _refuse_if_data(place: str, header: list[str], body: list[list[str]]) -> None:
    """Raises if the header looks like data: it has numbers above the numeric columns."""

    def is_numeric(cells: list[str]) -> bool:
        filled = [cell.strip() for cell in cells if cell.strip()]
        return bool(filled) and all(map(_NUMBER_LIKE.fullmatch, filled))

    if not any(is_numeric([cell]) for cell in header):
        return
    columns = zip(header, *(body or [header]), strict=True)
    if is_numeric([name for name, *cells in columns if is_numeric(cells)]):
        raise DataError(
            f"{place} looks like a row of data, not a header: it holds numbers. Say which it is, "
            "with header=False (--no-header) or header=True (--header)."
        )


def _decimal_mark(file: TextFile, names: tuple[str, ...], body: list[list[str]]) -> str | None:
    """The file's decimal mark, if its numbers show it.

    Columns whose numbers can be read only one way decide for those that can be read both ways.
    """
    text = "\n".join(itertools.chain.from_iterable(body))
    if not _HINT_OF_COMMAS.search(text):
        return "." if _PLAIN_FRACTION.search(text) else None
    decided: dict[str, str] = {}
    doubtful = None
    for name, column in zip(names, zip(*body, strict=True), strict=False):
        cells = {cell.strip().replace("\u2212", "-") for cell in column}
        marked = sorted(filter(_MORE_THAN_DIGITS.match, cells))
        fits = [mark for mark in ".," if all(map(_MARKED_NUMBER[mark].fullmatch, marked))]
        if len(fits) == 1:
            decided.setdefault(fits[0], name)
        elif fits and (with_comma := [cell for cell in marked if "," in cell]):
            doubtful = doubtful or _either_way(with_comma[0], name)
    if len(decided) == 1:
        return next(iter(decided))
    if decided:
        points = decided["."]
        commas = decided[","]
        doubtful = f"column {points!r} has decimal points, and {commas!r} decimal commas"
    if doubtful:
        raise _ask_for_mark(file, doubtful)
    return "." if _PLAIN_FRACTION.search(text) else None


def has_number_with_comma(rows: bytes, delimiter: str) -> bool:
    """Whether a number may hold a comma. It is quick, and True in doubt."""
    return bool((_QUOTED_COMMA if delimiter == "," else _BARE_COMMA).search(rows))


def may_have_other_decimal(dialect: Dialect, rows: bytes) -> bool:
    if dialect.decimal == ",":
        return bool(re.search(rb"\.\d", rows))
    has_comma = has_number_with_comma(rows, dialect.delimiter)
    return has_comma or bool(re.search(rb"\.\d{3}\.\d{3}", rows))


def refuse_doubtful_numbers(file: TextFile, name: str, cells: pa.Array) -> None:
    """Refuses numbers such as `1,250`, in a file whose first rows did not show the decimal mark."""
    doubtful = cells.filter(pc.match_substring_regex(cells, r"^\s*\pP?\+?[1-9]\d{0,2},\d{3}\s*$"))
    if len(doubtful):
        raise _ask_for_mark(file, _either_way(doubtful[0].as_py(), name))


def _either_way(cell: str, name: str) -> str:
    return f"{cell!r} in column {name!r} is either a fraction or a thousand"


def _ask_for_mark(file: TextFile, doubt: str) -> DataError:
    return DataError(
        f"{file.entry.location}: {doubt}. Name the decimal mark: decimal='.' or decimal=',' "
        "(--decimal). What does not fit it stays text."
    )
