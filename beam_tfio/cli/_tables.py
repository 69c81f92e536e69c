"""Tables, for the commands that only look: `inspect` and `cat`."""

from argparse import Namespace
from collections.abc import Iterator

import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio.cli._terminal import byte_size, print_json, print_table, say
from beam_tfio.cli._values import storage_options
from beam_tfio.examples._columns import as_columns
from beam_tfio.examples._schema import load_schema, schema_to_json, spell_type
from beam_tfio.records._block import Failure
from beam_tfio.records._find import InputFile
from beam_tfio.tables._options import TableOptions
from beam_tfio.tables._table_file import bad_row_error
from beam_tfio.tables._table_set import TableSet, read_parts


def table_options(arguments: Namespace, file_format: str | None = None) -> TableOptions:
    return TableOptions(
        file_format,
        arguments.encoding,
        arguments.delimiter,
        arguments.decimal,
        arguments.header,
        arguments.skip_lines,
    )


def read_table(files: list[InputFile], arguments: Namespace) -> tuple[pa.Schema, Iterator[Block]]:
    given = arguments.schema and load_schema(arguments.schema, storage_options(arguments))
    tables = TableSet(files, table_options(arguments), given, None)
    schema = tables.schema(tolerant=False)

    def blocks() -> Iterator[Block]:
        for item in read_parts(tables.parts(1), schema, with_source=False, path_column=None):
            if isinstance(item, Failure):
                raise bad_row_error(item)
            if isinstance(item, Block):
                yield item

    return schema, blocks()


def inspect_table(files: list[InputFile], arguments: Namespace) -> None:
    schema, blocks = read_table(files, arguments)
    rows, nulls = 0, dict.fromkeys(schema.names, 0)
    for block in blocks:
        rows += len(block)
        for name, column in as_columns(block).columns.items():
            nulls[name] += column.null_count
    nbytes = sum(file.entry.size or 0 for file in files)
    if arguments.json:
        totals = {"kind": "table", "files": len(files), "rows": rows, "bytes": nbytes}
        print_json(totals | {"schema": schema_to_json(schema), "nulls": nulls})
        return
    print_table(
        None, [("files", f"{len(files):,}"), ("rows", f"{rows:,}"), ("size", byte_size(nbytes))]
    )
    say()
    columns = [(field.name, spell_type(field.type), f"{nulls[field.name]:,}") for field in schema]
    print_table(("column", "type", "nulls"), columns, right=(2,))
