"""Parses runs of JSON lines into columns. A run is a chunk of text that holds whole rows.

The fast path, `_quick_table`, gives the whole run to pyarrow. It raises _NeedsCloserLook if pyarrow
fails, might misread the run, or would use too much memory. The slow path, `_careful_rows`, then
parses each line with Python's json module, and can report which lines are bad.
"""

import codecs
import decimal
import functools
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from beam_tfio._blocks import LARGE_BYTES, Indices, ListBlock
from beam_tfio._errors import DataError
from beam_tfio.columns._bad_rows import by_column
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._casts import EXACT_IN_FLOAT64
from beam_tfio.columns._schema import spread_fields
from beam_tfio.tables._fitting import BadRow, NumberedRows, rows_that_fit
from beam_tfio.tables._guess import NOTHING, CellKind, ValueSummary
from beam_tfio.tables._json_values import (
    NON_FINITE_WORDS,
    as_written,
    from_written,
    json_column,
    needs_every_digit,
    survey_values,
)
from beam_tfio.tables._row_limits import MAX_NESTING, is_too_deep
from beam_tfio.tables._text import TextChunk, TextFile, decoded

_NAMES = re.compile(rb'"([^"]*+)"\s*+:')
_SAMPLE_LINES = 64
_MOST_CELLS = 1 << 22


class _NeedsCloserLook(Exception):
    pass


class JsonlReader:
    delimiter = None
    first_line = 1

    def __init__(self, file: TextFile) -> None:
        self.file = file

    def body(self, run: TextChunk) -> TextChunk:
        return run._replace(data=run.data.removeprefix(codecs.BOM_UTF8))

    def can_be_joined(self, body: TextChunk) -> bool:
        return True

    def survey(self, run: TextChunk) -> tuple[ValueSummary, list[BadRow]]:
        try:
            table = self._quick_table(run, None)
            columns = {name: table[name].combine_chunks() for name in table.column_names}
            return {name: _survey_array(column) for name, column in columns.items()}, []
        except _NeedsCloserLook:
            objects, _, malformed = self._careful_rows(run)
            return survey_values(objects, are_rows=True) or {}, malformed

    def read(self, run: TextChunk, schema: pa.Schema) -> Iterator[NumberedRows | BadRow]:
        # A wide schema makes many cells per line, so cut the run to limit the size of each batch.
        rows = max(1, _MOST_CELLS // max(sum(1 for _ in spread_fields(schema)), 1))
        if run.data.count(b"\n") <= rows:
            yield from self._read(run, schema)
            return
        ends = np.flatnonzero(np.frombuffer(run.data, np.uint8)[:-1] == ord("\n"))[rows - 1 :: rows]
        for index, (start, stop) in enumerate(itertools.pairwise([0, *(ends + 1), len(run.data)])):
            part = TextChunk(run.data[start:stop], run.line + index * rows, run.offset + start)
            yield from self._read(part, schema)

    def _read(self, run: TextChunk, schema: pa.Schema) -> Iterator[NumberedRows | BadRow]:
        convert = functools.partial(_columns_of, schema=schema)
        written = pa.schema([(field.name, as_written(field.type)) for field in schema])
        try:
            table = self._quick_table(run, written)
            columns = {f.name: from_written(table[f.name].combine_chunks(), f) for f in schema}
        except (_NeedsCloserLook, DataError):
            objects, lines, malformed = self._careful_rows(run, needs_every_digit(schema))
            items = list(rows_that_fit(ListBlock(objects), lines, convert, malformed))
            del objects  # They may be large, and would stay in memory while the rows are used.
            yield from items
        else:
            batch = RowBatch.of(columns, table.num_rows, None, schema)
            yield NumberedRows(batch, np.arange(table.num_rows) + run.line)

    def _quick_table(self, run: TextChunk, schema: pa.Schema | None) -> pa.Table:
        data = self.body(run).data
        if len(data) >= LARGE_BYTES:
            raise _NeedsCloserLook  # pyarrow would hold several copies of a very large value.
        lines = data.count(b"\n") + (not data.endswith(b"\n"))
        are_objects = lines == data.count(b"\n{") + data.startswith(b"{")
        # pyarrow takes a line of `null` for a row, and deep nesting overflows its stack.
        if not are_objects or is_too_deep(data) or _is_sparse(data):
            raise _NeedsCloserLook
        decoded(self.file, run)  # This raises if the text is not valid UTF-8.
        try:
            table = pyarrow.json.read_json(
                pa.py_buffer(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(
                    explicit_schema=schema, unexpected_field_behavior="infer"
                ),
            )
            table.validate()
        except pa.ArrowException:
            raise _NeedsCloserLook from None
        is_as_asked = all(table.schema.field(f.name).type == f.type for f in schema or ())
        if table.num_rows != lines or not is_as_asked:
            raise _NeedsCloserLook
        return table

    def _careful_rows(
        self, run: TextChunk, keeps_digits: bool = False
    ) -> tuple[list[dict[str, Any]], Indices, list[BadRow]]:
        objects = []
        lines = []
        malformed = []
        texts = decoded(self.file, run).split(self.file.newline.decode())
        for line, text in enumerate(texts, run.line):
            if text := text.lstrip("\ufeff").strip():
                try:
                    objects.append(_parse_line(text, keeps_digits))
                    lines.append(line)
                except ValueError as error:
                    malformed.append(BadRow(line, text, str(error)))
        return objects, np.array(lines, np.int64), malformed


def _is_sparse(data: bytes) -> bool:
    """Whether a sample of the rows has few field names in common.

    pyarrow allocates a cell for every row and every name, which would waste memory on such data.
    """
    step = max(len(data) // _SAMPLE_LINES, 1)
    starts = {data.rfind(b"\n", 0, position) + 1 for position in range(0, len(data), step)}
    lines = (data[start : data.find(b"\n", start) + 1 or None] for start in starts)
    names = [set(_NAMES.findall(line)) for line in lines]
    return len(set().union(*names)) > max(_SAMPLE_LINES // 4, 8 * max(map(len, names), default=0))


def _columns_of(rows: ListBlock, schema: pa.Schema) -> RowBatch:
    """Converts the rows to a batch. Absent columns share their null arrays, so they are cheap."""
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    for position, row in enumerate(rows):
        for name, value in row.items():
            found[name][position] = value
    nulls = functools.cache(functools.partial(pa.nulls, len(rows)))

    def column(field: pa.Field) -> pa.Array:
        if field.name not in found:
            return nulls(field.type)
        return json_column(list(map(found[field.name].get, range(len(rows)))), field)

    columns = dict(zip(schema.names, by_column(column, schema), strict=True))
    return RowBatch.of(columns, len(rows), None, schema)


def _parse_line(text: str, keeps_digits: bool) -> dict[str, Any]:
    if text.count("[") + text.count("{") > MAX_NESTING and is_too_deep(text.encode()):
        raise ValueError(f"the JSON is nested deeper than the limit of {MAX_NESTING}")
    number = decimal.Decimal if keeps_digits else _finite
    try:
        row = json.loads(text, object_pairs_hook=_without_repeats, parse_float=number)
    except json.JSONDecodeError as error:
        reason = f"the line is not JSON ({error.msg}, at column {error.colno})"
        if text in ("[", "{") or text.endswith("},"):
            reason += (
                "; it looks like one JSON document, and JSON Lines has a whole object on each line"
            )
        raise ValueError(reason) from None
    if not isinstance(row, dict):
        raise ValueError(
            "the line is not a JSON object, and JSON Lines has one object on each line"
        )
    return row


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"the name {repeated!r} occurs twice in one object")
    return fields


def _finite(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"the number {text[:40]} is beyond the range of float64")
    return value


def _survey_array(array: pa.Array) -> ValueSummary:
    types = pa.types
    data_type = array.type
    if types.is_list(data_type):
        items = array.flatten()
        if types.is_nested(items.type) or pc.not_equal(array.value_lengths(), 2).true_count:
            return [_survey_array(items)]
        return [_survey_array(items[0::2]), _survey_array(items[1::2])]
    if types.is_struct(data_type) and "b64" not in data_type.names:
        return dict(zip(data_type.names, map(_survey_array, array.flatten()), strict=True))
    if array.null_count == len(array):
        return NOTHING
    if types.is_integer(data_type) or types.is_floating(data_type):
        values = array.drop_null().to_numpy()
        # pyarrow makes a float of an integer that is too big, or that lies among floats.
        if ((values >= EXACT_IN_FLOAT64) | (values <= -EXACT_IN_FLOAT64)).any():
            raise _NeedsCloserLook
        return frozenset([CellKind.INT if types.is_integer(data_type) else CellKind.FLOAT])
    if types.is_string(data_type):
        is_word = pc.is_in(array.drop_null(), pa.array(NON_FINITE_WORDS))
        return frozenset([CellKind.TEXT if is_word.false_count else CellKind.NON_FINITE])
    if types.is_struct(data_type):
        raise _NeedsCloserLook
    # What pyarrow took for a date is text.
    return frozenset([CellKind.BOOL if types.is_boolean(data_type) else CellKind.TEXT])
