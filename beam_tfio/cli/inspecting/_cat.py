"""`beam-tfio cat`."""

import contextlib
import itertools
import json
import sys
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import orjson

from beam_tfio._blocks import Block, is_large_block
from beam_tfio._errors import BeamTfioError
from beam_tfio._kernels import without_compiling
from beam_tfio._threads import map_ahead
from beam_tfio.cli._datasets import open_files
from beam_tfio.cli._terminal import byte_size, say, tell
from beam_tfio.cli.inspecting._record_lines import lines_of_records, lines_of_rows
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch, in_batches
from beam_tfio.columns._expressions import Expression, all_of
from beam_tfio.columns._selection import Selection
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._reader import read_blocks

_BATCH_ROWS = 256
_MANY_ROWS = 10_000
_THREADS = 2
_QUICKLY_READ_BYTES = 16 << 20
_EDGE_ITEMS = 3
_MAX_ITEMS = 8
_MAX_CHARACTERS = 60


def cat(arguments: Namespace) -> None:
    for_a_person = sys.stdout.isatty()
    # For a few lines, compiling the kernels would take longer than decoding without them.
    expects_few_rows = for_a_person or (arguments.n or _MANY_ROWS) < _MANY_ROWS
    with without_compiling() if expects_few_rows else contextlib.nullcontext():
        blocks = _first(arguments.n, _blocks(arguments))
        if not for_a_person:
            _print_all(blocks)
            return
        for batch in (batch for block in blocks for batch in in_batches(block, _BATCH_ROWS)):
            for line in _lines_of(batch).splitlines():
                say(shortened(json.loads(line)))


def _print_all(blocks: Iterator[Block]) -> None:
    errors: list[BeamTfioError] = []

    def until_an_error() -> Iterator[Block]:
        """Defers a read error, so that the blocks that were read ahead of it are still printed."""
        try:
            yield from blocks
        except BeamTfioError as error:
            errors.append(error)

    sys.stdout.buffer.writelines(map_ahead(_lines_of, until_an_error(), _THREADS, is_large_block))
    if errors:
        raise errors[0]


def _blocks(arguments: Namespace) -> Iterator[Block]:
    files = open_files(arguments, prune=all_of(arguments.where))
    needs_rows = arguments.where or arguments.columns or arguments.schema
    if files.reader.holds_records and not (needs_rows or files.partition_schema.names):
        return (
            block for file in files.inputs for block in read_blocks(file, files.options.records)
        )
    return _rows(files, arguments)


def _first(count: int | None, blocks: Iterator[Block]) -> Iterator[Block]:
    """It reads no block beyond those that hold the first `count` rows."""
    if count is None:
        yield from blocks
        return
    while count and (block := next(blocks, None)) is not None:
        yield block.slice(0, min(count, len(block)))
        count -= min(count, len(block))


def _lines_of(block: Block) -> bytes:
    if isinstance(block, RecordBlock):
        return lines_of_records(block)
    return lines_of_rows(as_batch(block))


def _rows(files: FileSet, arguments: Namespace) -> Iterator[Block]:
    is_large = files.nbytes > _QUICKLY_READ_BYTES and files.stated_schema() is None
    if is_large and arguments.n is not None and not arguments.where:
        # Only the first rows are printed, so the types are inferred from the start of the input.
        offsets = itertools.accumulate((file.entry.size or 0 for file in files.inputs), initial=0)
        count = sum(offset < _QUICKLY_READ_BYTES // 4 for offset in offsets)
        sample = [one._replace(most_rows=arguments.n + 100) for one in files.fragments()[:count]]
        schema = files.sample_schema(sample)
    else:
        if is_large:
            tell("note", f"Reading all {byte_size(files.nbytes)} once first, to find the types.")
        schema = files.schema()
    condition = files.options.prune and Expression(files.options.prune)
    selection = Selection(tuple(arguments.columns) or None, (), {})
    # The empty batch comes first, so that a wrong column name fails even if there are no rows.
    for rows in itertools.chain([RowBatch.empty(schema)], files.blocks(schema, is_quiet=False)):
        assert isinstance(rows, RowBatch)
        kept = rows.take(np.flatnonzero(condition.mask(rows))) if condition else rows
        yield selection.apply(kept)


def shortened(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{shortened(k)}: {shortened(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        if len(value) <= _MAX_ITEMS:
            return f"[{' '.join(map(shortened, value))}]"
        return f"{shortened(value[:_EDGE_ITEMS])[:-1]} ... {shortened(value[-_EDGE_ITEMS:])[1:]}"
    if isinstance(value, str) and len(value) > _MAX_CHARACTERS:
        return f"{shortened(value[:_MAX_CHARACTERS])}... ({len(value):,} characters)"
    return orjson.dumps(value).decode()
