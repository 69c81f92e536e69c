"""The commands and their arguments. Imports nothing heavy."""

import argparse
from typing import Any

from beam_tfio.cli import _values
from beam_tfio.cli._shared_arguments import (
    PATTERN_HELP,
    add_command,
    add_job,
    add_model_loading,
    add_reading,
    add_storage_option,
)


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


def _add_predict(commands: Any) -> None:
    parser = add_command(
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
    add_model_loading(model)
    add_storage_option(model, "model-", "an fsspec option for the model alone")

    writing = add_job(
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
    inspect = add_command(
        commands,
        "inspect",
        "_inspect:inspect",
        "describe records or a model",
        "inspect 'data/train-*'",
    )
    inspect.add_argument("patterns", nargs="+", metavar="URL", help=f"a model; or {PATTERN_HELP}")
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
    add_reading(inspect)
    add_model_loading(inspect)

    cat = add_command(
        commands, "cat", "_cat:cat", "print records as JSON lines", "cat 'data/train-*' -n 3"
    )
    cat.add_argument("patterns", nargs="+", metavar="PATTERN", help=PATTERN_HELP)
    cat.add_argument("-n", type=_values.count, metavar="N", help="stop after N records")
    add_reading(cat)

    for name, summary in (
        ("verify", "check every checksum, and the manifest"),
        ("index", "write a manifest for shards made elsewhere"),
    ):
        parser = add_command(commands, name, f"_verify:{name}", summary, f"{name} 'data/train-*'")
        parser.add_argument("patterns", nargs="+", metavar="PATTERN", help=PATTERN_HELP)
        add_reading(parser, can_skip=False)
