"""The commands and their arguments. Imports nothing heavy."""

import argparse
from typing import Any

from beam_tfio.cli import _values

_PATTERN_HELP = "a file, directory, glob or name@N, on any fsspec filesystem"
_CODECS = ("none", "gzip", "zlib", "zstd", "bzip2", "xz")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **also_unused: Any) -> None:
        from importlib.metadata import version

        print(f"beam-tfio {version('beam-tfio')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="beam-tfio",
        description="TFRecord files and SavedModel predictions, on any filesystem and any Beam runner.",
        epilog="example:\n  beam-tfio predict --model model --input 'data/*.gz' --output out/scores",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_predict(commands)
    _add_record_tools(commands)
    return parser


def _command(
    commands: Any,
    name: str,
    handler: str,
    summary: str,
    example: str,
    *,
    runs_pipeline: bool = False,
) -> argparse.ArgumentParser:
    note = "Any Beam pipeline option, such as --runner, is passed on.\n\n" if runs_pipeline else ""
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"{note}example:\n  beam-tfio {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(handler=handler, runs_pipeline=runs_pipeline)
    _add_storage_option(parser, "", "an fsspec option, such as anon=true or s3.endpoint_url=URL")
    parser.add_argument("--verbose", action="store_true", help="show Beam's and TensorFlow's logs")
    return parser


def _add_storage_option(parser: Any, role: str, description: str) -> None:
    parser.add_argument(
        f"--{role}storage-option",
        action="append",
        default=[],
        type=_values.pair,
        metavar="K=V",
        help=description,
    )


def _add_reading(parser: Any, *, can_skip: bool = True) -> None:
    if can_skip:
        parser.add_argument(
            "--on-corrupt",
            choices=("fail", "skip"),
            default="fail",
            help="skip logs and counts damaged records, and reads on (default: fail)",
        )
        parser.add_argument(
            "--max-corrupt",
            type=_values.count,
            default=100,
            metavar="N",
            help="with skip, the most damaged places in one file (default: 100)",
        )
    parser.add_argument(
        "--max-record-bytes",
        type=_values.size,
        default=1 << 30,
        metavar="SIZE",
        help="refuse longer records (default: 1GiB)",
    )


def _add_job(parser: argparse.ArgumentParser, formats: tuple[str, ...], default_codec: str) -> Any:
    """The arguments that jobs share. Returns the group for the output's."""
    reading = parser.add_argument_group("input")
    reading.add_argument(
        "--input", required=True, nargs="+", action="extend", metavar="PATTERN", help=_PATTERN_HELP
    )
    _add_reading(reading)
    _add_storage_option(reading, "input-", "an fsspec option for the input alone")

    writing = parser.add_argument_group("output")
    writing.add_argument(
        "--output", required=True, metavar="PREFIX", help="writes PREFIX-00000-of-0000N.ext"
    )
    writing.add_argument(
        "--format", choices=formats, default=formats[0], help=f"default: {formats[0]}"
    )
    writing.add_argument(
        "--compression", choices=_CODECS, type=str.lower, help=f"default: {default_codec}"
    )
    writing.add_argument("--overwrite", action="store_true", help="replace earlier output")
    writing.add_argument(
        "--max-errors",
        type=_values.count,
        default=0,
        metavar="N",
        help="set up to N bad rows aside, in PREFIX.failures-* (default: 0)",
    )
    writing.add_argument(
        "--raw-csv", action="store_true", help="do not guard text that a spreadsheet would run"
    )
    _add_storage_option(writing, "output-", "an fsspec option for the output alone")
    parser.add_argument(
        "--workers", type=_values.positive, metavar="N", help="worker processes (default: 1)"
    )
    return writing


def _add_model_loading(parser: Any) -> None:
    parser.add_argument(
        "--imports",
        default="",
        metavar="a,b",
        help="modules or .so files with the model's ops or classes",
    )
    parser.add_argument(
        "--allow-code",
        action="store_true",
        help="let a Keras file run the Python code stored in it",
    )


def _add_predict(commands: Any) -> None:
    parser = _command(
        commands,
        "predict",
        "_predict:predict",
        "run a model over records",
        "predict --model export/ --input 'data/eval-*' --output out/scores --keep id",
        runs_pipeline=True,
    )
    model = parser.add_argument_group("model")
    model.add_argument(
        "--model",
        required=True,
        metavar="URL",
        help="a SavedModel, a directory of numbered versions, or a .keras or .h5 file",
    )
    model.add_argument("--signature", metavar="S", help="default: serving_default, or the only one")
    model.add_argument("--tags", metavar="a,b", help="default: serve, or the only set")
    model.add_argument(
        "--inputs",
        type=_values.mapping,
        metavar="INPUT=FIELD,...",
        help="the field for each input whose name differs",
    )
    model.add_argument(
        "--feed",
        choices=("auto", "raw", "fields"),
        default="auto",
        help="give a string input the records as they are, or a feature of them",
    )
    model.add_argument("--no-batched", action="store_true", help="the inputs have no batch axis")
    model.add_argument(
        "--batch-size",
        type=_values.positive,
        metavar="N",
        help="default: grows while calls stay short",
    )
    model.add_argument(
        "--threads", type=_values.positive, metavar="N", help="TensorFlow's threads in each worker"
    )
    _add_model_loading(model)
    _add_storage_option(model, "model-", "an fsspec option for the model alone")

    writing = _add_job(
        parser, ("jsonl", "csv", "tsv", "parquet", "tfrecord", "prediction-log"), "none"
    )
    writing.add_argument(
        "--keep", default="", metavar="a,b", help="input fields to copy to each row"
    )
    writing.add_argument(
        "--outputs", metavar="a,b", help="the model's outputs to write (default: all)"
    )
    writing.add_argument(
        "--with-source", action="store_true", help="add each row's source_file and source_offset"
    )
    writing.add_argument("--num-shards", type=_values.positive, metavar="N", help="exactly N files")
    parser.add_argument(
        "--redistribute",
        action=argparse.BooleanOptionalAction,
        help="shuffle records out to all workers (default: when some would be idle)",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="show how records would be fed, and write nothing"
    )


def _add_record_tools(commands: Any) -> None:
    inspect = _command(
        commands,
        "inspect",
        "_inspect:inspect",
        "describe records or a model",
        "inspect 'data/train-*'",
    )
    inspect.add_argument("patterns", nargs="+", metavar="URL", help=f"a model; or {_PATTERN_HELP}")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.add_argument(
        "--sample",
        type=_values.positive,
        default=10_000,
        metavar="N",
        help="describe features from this many records (default: 10000)",
    )
    inspect.add_argument(
        "--no-count", action="store_true", help="do not read all files to count records"
    )
    _add_reading(inspect)
    _add_model_loading(inspect)

    cat = _command(
        commands, "cat", "_cat:cat", "print records as JSON lines", "cat 'data/train-*' -n 3"
    )
    cat.add_argument("patterns", nargs="+", metavar="PATTERN", help=_PATTERN_HELP)
    cat.add_argument("-n", type=_values.count, metavar="N", help="stop after N records")
    _add_reading(cat)

    for name, summary in (
        ("verify", "check every checksum, and the manifest"),
        ("index", "write a manifest for shards made elsewhere"),
    ):
        parser = _command(commands, name, f"_verify:{name}", summary, f"{name} 'data/train-*'")
        parser.add_argument("patterns", nargs="+", metavar="PATTERN", help=_PATTERN_HELP)
        _add_reading(parser, can_skip=False)
