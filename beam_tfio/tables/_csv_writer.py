"""Rows to CSV and TSV."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._blocks import Block, Indices
from beam_tfio._errors import DataError, StorageError
from beam_tfio.columns._arrays import (
    filled,
    is_bytes,
    is_text,
    joined,
    packed,
    release_unused_memory,
)
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch, fields_of, is_in_columns
from beam_tfio.columns.conversion._json_text import BASE64_START, as_base64, json_cells, json_values
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._listing import Entry
from beam_tfio.storage.shards._shard_file import Shard, ShardFile
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.tables._csv_escapes import (
    GUARDED,
    RAW,
    escape_lone_column,
    formulas_in,
    with_apostrophe,
)
from beam_tfio.tables._csv_reader import CsvReader
from beam_tfio.tables._dialect import own_dialect
from beam_tfio.tables._row_limits import MAX_ROW_BYTES, max_row_bytes, refuse_long_rows
from beam_tfio.tables._text import TextFile
from beam_tfio.tables._widening import ColumnarFormat

DELIMITERS = {"csv": ",", "tsv": "\t"}


class CsvFormat(ColumnarFormat):
    """Its encoded blocks hold each cell's text, not yet quoted."""

    def __init__(
        self,
        name: str,
        compression: Compression,
        *,
        raw: bool,
        on_guarded: Callable[[int], None],
    ) -> None:
        super().__init__(compression)
        self.name = name
        self._raw = raw
        self._on_guarded = on_guarded

    def encode(self, block: Block) -> RowBatch:
        if is_in_columns(block):
            cells = {name: _cell_text(c, name) for name, c in as_batch(block).columns.items()}
        else:
            cells = {name: _python_text(v, name) for name, v in fields_of(block).items()}
        if not cells:
            raise DataError("CSV cannot hold rows that have no columns. Pass a schema.")
        guarded_cells = 0
        for name, text in cells.items():
            cells[name], count = self._guarded(text)
            guarded_cells += count
        encoded = RowBatch.of(cells, len(block))
        # Quoting can at most double a text, so only a large block can hold a row that is too long.
        if 4 * encoded.nbytes > MAX_ROW_BYTES:
            refuse_long_rows(_longest_line_lengths(encoded), has_manifest=self.has_manifest)
        if guarded_cells:
            self._on_guarded(guarded_cells)
        return encoded

    def layout_for(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema([(name, pa.large_string()) for name in schema.names])

    def open_with(self, names: ShardNames, layout: pa.Schema) -> "_CsvShard":
        file = ShardFile(names.new_temporary(), self.compression.for_name(names.pattern))
        header, _ = self._guarded(pa.array(layout.names, pa.large_string()))
        escapes = None
        if self.has_manifest:
            escapes = RAW if self._raw else GUARDED
        return _CsvShard(file, DELIMITERS[self.name], header, escapes)

    def read_back(self, file: Entry, shard: Shard, layout: pa.Schema) -> Iterator[RowBatch]:
        limit = max_row_bytes(has_manifest=self.has_manifest)
        text = TextFile(file, shard.codec, "utf-8", b"\n", limit)
        # Encoded cells include their formula guards, so read the shard as RAW to keep those.
        dialect = own_dialect(text, DELIMITERS[self.name], (), RAW if shard.escapes else None)
        dialect = dataclasses.replace(dialect, names=tuple(layout.names))
        reader = CsvReader(text, dialect, is_ours=True)
        for run in text.runs(dialect.delimiter):
            rows, malformed = reader.cells(run)
            if malformed:
                raise StorageError(
                    f"The temporary file {file.location} is damaged. Run the job again."
                )
            yield rows.batch

    def _guarded(self, text: pa.Array) -> tuple[pa.Array, int]:
        """The cells with a guard before each formula, and the number of those."""
        if self._raw:
            return text, 0
        formulas = formulas_in(text, behind_apostrophes=self.has_manifest)
        return with_apostrophe(text, formulas), formulas.true_count


class _CsvShard:
    def __init__(
        self, file: ShardFile, delimiter: str, header: pa.Array, escapes: str | None
    ) -> None:
        self._file = file
        self._escapes = escapes
        self._delimiter = delimiter
        if len(header):
            line = self._lines([header[index : index + 1] for index in range(len(header))])
            file.write_bytes(line[0].as_py())

    @property
    def size(self) -> int:
        return self._file.size

    def write(self, block: RowBatch) -> None:
        columns = list(block.columns.values())
        if len(columns) == 1:
            # A null alone on its line would be a blank line, which readers skip.
            columns = [
                escape_lone_column(columns[0]) if self._escapes else columns[0].fill_null("")
            ]
        self._file.write(packed(self._lines(columns)))

    def close(self) -> Shard:
        return dataclasses.replace(self._file.close(), escapes=self._escapes)

    def abort(self) -> None:
        self._file.abort()

    def _lines(self, columns: list[pa.Array]) -> pa.Array:
        parts: list[pa.Array | bytes] = []
        for column in columns:
            parts += [filled(self._quoted(column), b""), self._delimiter.encode()]
        return joined(*parts[:-1], b"\n")

    def _quoted(self, text: pa.Array) -> pa.Array:
        needs_quotes = pc.match_substring_regex(text, f'^$|["\r\n{self._delimiter}]')
        cells = text.cast(pa.large_binary())
        if not needs_quotes.true_count:
            return cells
        quoted = joined(b'"', pc.replace_substring(cells, '"', '""'), b'"')
        release_unused_memory(quoted.nbytes)
        return pc.if_else(needs_quotes, quoted, cells) if needs_quotes.false_count else quoted


def _longest_line_lengths(rows: RowBatch) -> Indices:
    """Each row's length if all of its cells were quoted."""
    lengths = np.zeros(len(rows), np.int64)
    for cells in rows.columns.values():
        doubled_quotes = pc.count_substring(cells, '"')
        lengths += pc.add(pc.binary_length(cells), doubled_quotes).fill_null(0).to_numpy()
        lengths += len('"",')
    return lengths


def _cell_text(column: pa.Array, name: str) -> pa.Array:
    """Text as it is; anything else as its JSON, without the quotes around a JSON string."""
    if is_text(column.type):
        return column.cast(pa.large_string())
    if is_bytes(column.type) and pc.starts_with(column, BASE64_START).true_count:
        return _python_text(column.to_pylist(), name)
    return _unquoted(json_cells(column, name))


def _python_text(values: list[Any], name: str) -> pa.Array:
    # Bytes that look like base64 must be written as base64, or they would be decoded when read.
    start = BASE64_START.encode()
    values = [as_base64(v) if type(v) is bytes and v.startswith(start) else v for v in values]
    return _unquoted(json_values(values, name))


def _unquoted(json: pa.Array) -> pa.Array:
    cells = json.cast(pa.large_string())
    quoted = pc.starts_with(cells, '"')
    if not quoted.true_count:
        return cells
    if not pc.match_substring(cells, "\\").true_count:
        return pc.if_else(quoted, pc.utf8_slice_codeunits(cells, 1, -1), cells)
    texts = [orjson.loads(cell) if cell and cell[0] == '"' else cell for cell in cells.to_pylist()]
    return pa.array(texts, pa.large_string())
