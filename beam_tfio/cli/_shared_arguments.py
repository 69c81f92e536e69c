"""The arguments that several commands have, so that they are alike in all."""

import functools
from argparse import BooleanOptionalAction

from beam_tfio.cli import _values
from beam_tfio.cli._flags import Commands, Flags, add_parser
from beam_tfio.cli._step_flags import STEP_FLAGS
from beam_tfio.datasets._registry import ARRAY_RECORD, FOLDERS, RECORDS, TABLES

PATTERN_HELP = "a file, directory, glob or name@N, on any fsspec filesystem"
CODECS = ("none", "gzip", "zlib", "zstd", "bzip2", "xz")


def add_command(
    commands: Commands,
    name: str,
    handler: str,
    summary: str,
    example: str,
    *,
    runs_pipeline: bool = False,
) -> Flags:
    note = "Any Beam pipeline option, such as --runner, is passed on.\n\n" if runs_pipeline else ""
    parser = add_parser(commands, name, summary, example, note)
    parser.set_defaults(handler=handler, runs_pipeline=runs_pipeline)
    flags = Flags(parser)
    description = "an fsspec option, such as anon=true or s3.endpoint_url=URL"
    flags.repeated("--storage-option", "K=V", description, _values.pair)
    flags.switch("--verbose", "show all logs, ours and the libraries'")
    return flags


def add_storage_option(flags: Flags, role: str) -> None:
    description = f"an fsspec option for the {role} alone"
    flags.repeated(f"--{role}-storage-option", "K=V", description, _values.pair)


def add_raw_csv(flags: Flags) -> None:
    flags.switch("--raw-csv", "do not guard text that a spreadsheet would run")


def add_reading(flags: Flags, *, can_skip: bool = True) -> None:
    if can_skip:
        flags.choice(
            "--on-corrupt",
            ("fail", "skip"),
            "skip logs and counts damaged records, and reads on (default: fail)",
        )
        flags.count(
            "--max-corrupt", "with skip, the most damaged places in one file (default: 100)", 100
        )
    flags.value(
        "--max-record-bytes",
        "SIZE",
        "refuse longer records (default: 1GiB)",
        _values.size,
        default=1 << 30,
    )


def add_job(flags: Flags, formats: tuple[str, ...], default_codec: str) -> Flags:
    """The arguments that jobs share. Returns the group for the output's."""
    reading = flags.group("input")
    reading.value("--input", "PATTERN", PATTERN_HELP, required=True, nargs="+", action="extend")
    reading.add(
        "--input-format",
        choices=(RECORDS, ARRAY_RECORD, *TABLES, FOLDERS),
        help="default: from the files",
    )
    add_reading(reading)
    tables = add_table_reading(flags)
    tables.value("--load-files", "COLUMN", "add the file at each path, as content_bytes")
    tables.repeated(
        "--load-files-from", "ROOT", "let those paths lie below ROOT, outside the table's own store"
    )
    reading.switch(
        "--image-sizes", "add each picture's height and width, and check that it is whole"
    )
    add_storage_option(reading, "input")

    rows = flags.group("rows (steps run in the order given, and may be repeated)")
    add_steps(rows, "", "")
    rows.count("--limit", "keep the first N rows")
    rows.comma_list("--exclude", "a,b", "leave these columns out")
    rows.comma_list("--rename", "A=B,...", "call column A B", _values.pairs)

    writing = flags.group("output")
    writing.value("--output", "PREFIX", "writes PREFIX-00000-of-0000N.ext", required=True)
    writing.choice("--format", formats, f"default: {formats[0]}")
    writing.add("--compression", choices=CODECS, type=str.lower, help=f"default: {default_codec}")
    writing.switch("--single-file", "write one file, at exactly the path of --output")
    writing.switch("--overwrite", "replace earlier output")
    writing.switch("--append", "add the rows of the input files that are new")
    writing.switch("--sync", "make the output follow its input, and redo only what has changed")
    writing.switch("--allow-missing-inputs", "keep the rows of input files that were cleared away")
    writing.comma_list("--partition-by", "a,b", "write into a=VALUE/b=VALUE folders")
    writing.switch("--resume", "record progress, and go on from that of a stopped run")
    writing.seconds("--checkpoint-interval", "for --resume (default: 60)")
    writing.count(
        "--max-errors", "set up to N bad rows aside, in PREFIX.failures-* (default: 0)", 0
    )
    writing.add(
        "--floats",
        choices=("narrow", "exact"),
        help="store 64-bit floats in Examples as float32, or bit for bit in an int64",
    )
    add_raw_csv(writing)
    add_storage_option(writing, "output")
    flags.switch("--dry-run", "check the job and show what it would do, but write nothing")
    flags.positive("--workers", "worker processes (default: 1)")
    return writing


def add_steps(flags: Flags, prefix: str, when: str) -> None:
    dest = f"{prefix}steps".replace("-", "_")
    for name, flag in STEP_FLAGS.items():
        parse = functools.partial(_values.step, name)
        flags.repeated(f"--{prefix}{name}", flag.metavar, flag.help + when, parse, dest=dest)


def add_table_reading(flags: Flags) -> Flags:
    tables = flags.group("tables (by default, each is found from the file)")
    tables.value("--schema", "FILE", "JSON with the types of some or all columns")
    tables.value("--encoding", "E", "such as cp1252")
    tables.value("--delimiter", "C", "one character, or tab", _values.delimiter)
    tables.value("--decimal", "MARK", ". or ,", choices=(".", ","))
    tables.add(
        "--header", action=BooleanOptionalAction, help="whether the first row names the columns"
    )
    tables.count("--skip-lines", "lines above the header")
    tables.count(
        "--table-version", "a Delta version or an Iceberg snapshot id (default: the newest)"
    )
    tables.switch("--no-partitioning", "take no columns from key=value folders")
    return tables


def add_model_loading(flags: Flags) -> None:
    flags.comma_list("--imports", "a,b", "modules or .so files with the model's ops or classes")
    flags.switch("--allow-code", "let a Keras file run the Python code stored in it")
