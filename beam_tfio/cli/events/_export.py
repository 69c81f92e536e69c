"""`beam-tfio events export`."""

import dataclasses
import itertools
import json
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError
from beam_tfio.cli._terminal import amount, complain, say
from beam_tfio.cli.events._commands import (
    already_exists,
    analysis_of,
    logs_of,
    output_file_of,
    output_of,
)
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import small_batches_joined
from beam_tfio.events._rows import KIND_OF_ROW, Histogram
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events.analysis._sweep import Columns
from beam_tfio.events.reading._logs import Logs
from beam_tfio.events.writing._media import media_files
from beam_tfio.storage._codecs import Compression, without_codec_extension
from beam_tfio.storage._listing import list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage._writing import write_whole
from beam_tfio.storage.shards._commit import NewSet, by_final_name, commit
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.storage.shards._shard_writer import RollingWriter, ShardLimits
from beam_tfio.tables._formats import TABLE_FORMATS, table_format

# The columns that every exported row starts with.
_WHERE = {"run": pa.string(), "tag": pa.string(), "step": pa.int64(), "wall_time": pa.float64()}
_SCHEMAS = {
    "scalar": pa.schema({**_WHERE, "value": pa.float64()}),
    "histogram": pa.schema(
        {**_WHERE, "left_edge": pa.float64(), "right_edge": pa.float64(), "count": pa.float64()}
    ),
    "text": pa.schema({**_WHERE, "index": pa.int64(), "text": pa.string()}),
}


def export(arguments: Namespace) -> None:
    kind = arguments.kind
    if arguments.restarts != "keep" and kind != "scalar":
        raise OptionError(f"--restarts is for scalars. Leave it out with --kind {kind}.")
    if kind in ("image", "audio"):
        _export_media(arguments)
        return
    output = output_file_of(arguments)
    file_format = arguments.format or format_in_name(output)
    if file_format is None:
        raise OptionError(
            f"Cannot tell the format from the name {output.name!r}. End it in .csv, .tsv, .jsonl "
            "or .parquet, or pass --format."
        )
    if kind == "hparams":
        columns = analysis_of(arguments).hparams(arguments.tags, strict=True)
        write_columns(columns, output, file_format, arguments.raw_csv)
        return
    logs = _logs_to_export(arguments)
    if kind == "scalar":
        blocks = map(_scalar_batch, logs.scalars(arguments.tags, arguments.restarts))
    else:
        blocks = map(_item_batch, logs.blocks(kind, arguments.tags))
    _write_table(
        small_batches_joined(blocks), _SCHEMAS[kind], output, file_format, arguments.raw_csv
    )


def _logs_to_export(arguments: Namespace) -> Logs:
    return dataclasses.replace(logs_of(arguments), refuses_unknown_tags=True)


def format_in_name(output: Location) -> str | None:
    extension = without_codec_extension(output.name).rpartition(".")[2].lower()
    return extension if extension in TABLE_FORMATS else None


def write_columns(columns: Columns, output: Location, file_format: str, raw_csv: bool) -> None:
    def column(values: list[Any]) -> pa.Array:
        types = {type(value) for value in values if value is not None}
        if types in ({float}, {int}, {bool}):
            return pa.array(values)
        # A column has one type, so where runs disagree it is text.
        texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        return pa.array(texts, pa.string())

    batch = pa.record_batch({name: column(values) for name, values in columns.items()})
    _write_table([RowBatch(batch)], batch.schema, output, file_format, raw_csv)


def _scalar_batch(block: ScalarBlock) -> RowBatch:
    runs = pa.repeat(block.run, len(block))
    tags = pa.array(block.tags, pa.string()).take(block.codes)
    columns = [runs, tags, block.steps, block.wall_times, block.values]
    return RowBatch(pa.record_batch(columns, schema=_SCHEMAS["scalar"]))


def _item_batch(block: Block) -> RowBatch:
    """A row for each bucket of a histogram, or for each text of a table of texts."""
    rows = list(block)
    if isinstance(rows[0], Histogram):
        items: list[tuple[Any, ...]] = [
            (row.left_edges, row.right_edges, row.counts) for row in rows
        ]
    else:
        items = [(range(len(row.texts)), row.texts) for row in rows]
    schema = _SCHEMAS[KIND_OF_ROW[type(rows[0])]]
    # Each bucket or text repeats the run, tag, step and wall time of the row that it came from.
    row_of_item = np.repeat(np.arange(len(rows)), [len(lists[0]) for lists in items])
    where = [
        pa.array([getattr(row, name) for row in rows], arrow_type).take(row_of_item)
        for name, arrow_type in _WHERE.items()
    ]
    flat = [list(itertools.chain.from_iterable(lists)) for lists in zip(*items, strict=True)]
    return RowBatch(pa.record_batch([*where, *flat], schema=schema))


def _write_table(
    blocks: Iterable[RowBatch], schema: pa.Schema, output: Location, name: str, raw_csv: bool
) -> None:
    guarded: list[int] = []
    file_format = table_format(name, Compression(), raw_csv=raw_csv, on_guarded=guarded.append)
    names = ShardNames(output, "")
    writer = RollingWriter(names, file_format, ShardLimits())
    try:
        for block in blocks:
            writer.write(file_format.encode(block))
    except BaseException:
        writer.abort()
        raise
    (shard,) = file_format.complete(writer.close(), 1, names, schema)
    commit([NewSet(names, by_final_name(names, [shard]))])
    if cells := sum(guarded):
        complain(
            "warning",
            f"Put an apostrophe before {amount(cells, 'cell')} that a spreadsheet would run as a "
            "formula. --raw-csv leaves such text as it is.",
        )
    say(f"Wrote {amount(shard.records, 'row')} to {output}")


def _export_media(arguments: Namespace) -> None:
    if arguments.format:
        raise OptionError(f"--format is for tables. Leave it out with --kind {arguments.kind}.")
    output = output_of(arguments)
    if not arguments.overwrite and list_directory(output):
        raise already_exists(output)
    written = 0
    for path, content in media_files(
        _logs_to_export(arguments).rows(arguments.kind, arguments.tags)
    ):
        write_whole(output.child(path), [content])
        written += 1
    say(f"Wrote {amount(written, 'file')} to {output}")
