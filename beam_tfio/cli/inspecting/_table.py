"""`beam-tfio inspect`, for a table."""

import itertools
from argparse import Namespace
from collections.abc import Iterator

from beam_tfio._blocks import Block
from beam_tfio.cli._made_by import made_by_lines, makers_of
from beam_tfio.cli._reading import first_rows
from beam_tfio.cli._terminal import amount, byte_size, print_json, print_table, say
from beam_tfio.cli.inspecting._entries import entries_of, print_entries
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._schema import spell_field
from beam_tfio.columns._schema_files import schema_to_json
from beam_tfio.datasets._file_set import FileSet


def inspect_table(tables: FileSet, arguments: Namespace) -> None:
    files = tables.inputs
    if arguments.no_count:
        sample = tables.sample(arguments.sample)
        schema = tables.sample_schema(sample)
        starts = (first_rows(int(one.most_rows), tables.blocks(schema, [one])) for one in sample)
        blocks: Iterator[Block] = itertools.chain.from_iterable(starts)
    else:
        schema = tables.schema()
        blocks = tables.blocks(schema, is_quiet=False)
    rows = 0
    nulls = dict.fromkeys(schema.names, 0)
    for block in blocks:
        assert isinstance(block, RowBatch)
        rows += len(block)
        for name, column in block.columns.items():
            nulls[name] += column.null_count
    total = None if arguments.no_count else rows
    if arguments.json:
        totals = {
            "kind": "table",
            "files": len(files),
            "rows": total,
            "bytes": tables.nbytes,
            "made_by": makers_of(files),
            "entries": entries_of(arguments),
        }
        print_json(totals | {"sampled": rows, "schema": schema_to_json(schema), "nulls": nulls})
        return
    counted = "not counted" if total is None else f"{total:,}"
    facts = [("files", f"{len(files):,}"), ("rows", counted), ("size", byte_size(tables.nbytes))]
    print_table(None, [*facts, *made_by_lines(makers_of(files))])
    print_entries(entries_of(arguments))
    say()
    if total is None:
        say(f"From a sample of {amount(rows, 'row')}; the rest may need wider types.")
    columns = [(field.name, spell_field(field), f"{nulls[field.name]:,}") for field in schema]
    print_table(("column", "type", "nulls"), columns, right=(2,))
