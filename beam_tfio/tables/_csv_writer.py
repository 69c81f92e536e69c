"""Rows to CSV and TSV."""

from collections.abc import Callable, Iterator
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import filled, is_bytes, is_text, joined, packed
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch, fields_of, is_in_columns
from beam_tfio.columns.conversion._json_text import BASE64_START, as_base64, json_cells, json_values
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._decompress import decompress
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import ChunkStream, read_chunks
from beam_tfio.storage.shards._shard_file import Shard, ShardFile
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.tables._widening import ColumnarFormat

DELIMITERS = {"csv": ",", "tsv": "\t"}
_FORMULA = r"^[\t\r\n]*[=+\-@]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$|^-Infinity$"
_READ_BACK_BYTES = 64 << 20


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
        return RowBatch.of({name: self._guarded(text) for name, text in cells.items()}, len(block))

    def layout_for(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema([(name, pa.large_string()) for name in schema.names])

    def open_with(self, names: ShardNames, layout: pa.Schema) -> "_CsvShard":
        file = ShardFile(names.new_temporary(), self.compression.for_name(names.pattern))
        header = self._guarded(pa.array(layout.names, pa.large_string()), count=False)
        return _CsvShard(file, DELIMITERS[self.name], header)

    def read_back(self, file: Entry, shard: Shard, layout: pa.Schema) -> Iterator[RowBatch]:
        reader = pyarrow.csv.open_csv(
            ChunkStream(decompress(read_chunks(file), shard.codec)),
            pyarrow.csv.ReadOptions(
                column_names=layout.names, skip_rows_after_names=1, block_size=_READ_BACK_BYTES
            ),
            pyarrow.csv.ParseOptions(delimiter=DELIMITERS[self.name], newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=layout,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        yield from map(RowBatch, reader)

    def _guarded(self, text: pa.Array, count: bool = True) -> pa.Array:
        """Puts an apostrophe before a formula, so that a spreadsheet shows it and does not run it."""
        if self._raw:
            return text
        suspects = pc.match_substring_regex(text, _FORMULA)
        if not suspects.true_count:
            return text
        formulas = pc.and_not(suspects, pc.match_substring_regex(text, _NUMBER))
        if count:
            self._on_guarded(formulas.true_count)
        return pc.if_else(formulas, pc.utf8_replace_slice(text, 0, 0, "'"), text)


class _CsvShard:
    def __init__(self, file: ShardFile, delimiter: str, header: pa.Array) -> None:
        self._file = file
        self._delimiter = delimiter
        if len(header):
            line = self._lines([header[index : index + 1] for index in range(len(header))])
            file.write_bytes(line[0].as_py())

    @property
    def size(self) -> int:
        return self._file.size

    def write(self, block: RowBatch) -> None:
        self._file.write(packed(self._lines(list(block.columns.values()))))

    def close(self) -> Shard:
        return self._file.close()

    def abort(self) -> None:
        self._file.abort()

    def _lines(self, columns: list[pa.Array]) -> pa.Array:
        # A null alone on its line would be a blank line, which readers skip.
        null = b'""' if len(columns) == 1 else b""
        parts: list[pa.Array | bytes] = []
        for column in columns:
            parts += [filled(self._quoted(column), null), self._delimiter.encode()]
        return joined(*parts[:-1], b"\n")

    def _quoted(self, text: pa.Array) -> pa.Array:
        needs_quotes = pc.match_substring_regex(text, f'^$|["\r\n{self._delimiter}]')
        cells = text.cast(pa.large_binary())
        if not needs_quotes.true_count:
            return cells
        return pc.if_else(
            needs_quotes, joined(b'"', pc.replace_substring(cells, '"', '""'), b'"'), cells
        )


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
