"""The commands and their arguments. Imports nothing heavy."""

import argparse
from typing import Any, NoReturn

from beam_tfio.cli import _values
from beam_tfio.cli._flags import Commands
from beam_tfio.cli._predict_arguments import add_predict
from beam_tfio.cli._secrets import without_secrets
from beam_tfio.cli._shared_arguments import (
    PATTERN_HELP,
    add_command,
    add_job,
    add_model_loading,
    add_reading,
    add_table_reading,
)
from beam_tfio.cli.events._arguments import add_events


class _StoreOne(argparse.Action):
    """Stores a flag's value, and notices a second value, which argparse would take in silence.

    `namespace.given` maps each such flag on the command line to its first value.
    `namespace.overridden` holds the flags that got a different value later. `main` warns of them.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        flag: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("given", {})
        if given.setdefault(flag, values) != values and flag:
            if flag == "--load-files":
                parser.error("--load-files takes one column. To load a second, run another job")
            namespace.overridden = {*getattr(namespace, "overridden", ()), flag}
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=formatter, allow_abbrev=False, **options)
        self.register("action", None, _StoreOne)

    def error(self, message: str) -> NoReturn:
        """Exits with one line, like every other error. With no command, it lists them."""
        if message.endswith("required: COMMAND"):
            self.exit(2, self.format_help())
        self.exit(2, f"beam-tfio: error: {without_secrets(message)}. See {self.prog} --help.\n")


class _Version(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, *unused: object, **also_unused: object
    ) -> None:
        from importlib.metadata import version

        print(f"beam-tfio {version('beam-tfio')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="beam-tfio",
        description="TFRecord files and SavedModel predictions, on any filesystem and any Beam runner.",
        epilog="example:\n  beam-tfio predict --model model --input 'data/*.gz' --output out/scores",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    add_predict(commands)
    _add_convert(commands)
    _add_record_tools(commands)
    _add_compact(commands)
    _add_recover(commands)
    add_events(commands)
    return parser


def idle_flags(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    """Returns (flag, reason) for each given flag that has no effect, because of other flags."""
    given = getattr(arguments, "given", {})
    if "--record-bytes" in given:
        idle = {"--input-format": "with --record-bytes"}
    else:
        idle = {f"--{name}-bytes": "without --record-bytes" for name in ("header", "footer", "hop")}
    if given.get("--on-corrupt") != "skip":
        idle["--max-corrupt"] = "without --on-corrupt skip"
    is_format_by_name = getattr(arguments, "single_file", False) and "--format" not in given
    if (
        getattr(arguments, "format", None) not in ("tfrecord", "array-record")
        and not is_format_by_name
    ):
        idle["--floats"] = "without --format tfrecord"
    return [(flag, reason) for flag, reason in idle.items() if flag in given]


def _add_convert(commands: Commands) -> None:
    flags = add_command(
        commands,
        "convert",
        "_convert:convert",
        "turn tables and files into shards, and back",
        "convert --input data.csv --output out/data --split train=0.8,eval=0.2",
        runs_pipeline=True,
    )
    writing = add_job(
        flags, ("tfrecord", "array-record", "jsonl", "csv", "tsv", "parquet"), "gzip for tfrecord"
    )
    sizes = writing.exclusive_group()
    sizes.value("--shard-size", "SIZE", "as stored (default: 128MiB)", _values.size)
    sizes.positive("--num-shards", "exactly N files for each split")
    writing.comma_list("--columns", "a,b", "write only these")
    writing.comma_list("--sequences", "a,b", "store these lists as a SequenceExample's steps")
    writing.value(
        "--vocabulary", "FILE", "add a folder's label_id, by this list of labels; written if absent"
    )
    writing.value("--split", "NAME=F,...", "by a stable hash of each row", _values.fractions)
    writing.comma_list("--split-by", "a,b", "hash only these columns")
    writing.count("--split-seed", "gives other sets, or another sample")
    writing.value("--sample", "FRACTION", "keep about this share of the rows", _values.fraction)
    writing.switch("--shuffle", "write the rows in a random order")
    writing.count("--seed", "for --shuffle (default: 0)")
    fixed = flags.group("records of one length")
    fixed.positive("--record-bytes", "read the input as such records")
    fixed.count("--header-bytes", "each file's header", 0)
    fixed.count("--footer-bytes", "each file's footer", 0)
    fixed.count("--hop-bytes", "from one record's start to the next", 0)


def _add_compact(commands: Commands) -> None:
    flags = add_command(
        commands,
        "compact",
        "_compact:compact_output",
        "merge the small shards of an output",
        "compact out/data",
    )
    flags.value("prefix", "PREFIX", "the --output of the jobs that wrote it")
    flags.value("--shard-size", "SIZE", "as stored (default: 128MiB)", _values.size)


def _add_recover(commands: Commands) -> None:
    flags = add_command(
        commands,
        "recover",
        "_recover:recover_output",
        "finish a commit that was interrupted",
        "recover out/data",
    )
    flags.value("prefix", "PREFIX", "the job's --output, or its directory")
    flags.switch("--discard", "remove what a stopped --resume job has kept")


def _add_record_tools(commands: Commands) -> None:
    inspect = add_command(
        commands,
        "inspect",
        "inspecting._inspect:inspect",
        "describe records, a table, a logdir or a model",
        "inspect 'data/train-*'",
    )
    inspect.value("patterns", "URL", f"a model; a logdir; or {PATTERN_HELP}", nargs="+")
    inspect.switch("--json", "print JSON")
    inspect.positive(
        "--sample", "the records, or with --no-count the rows, to describe (default: 10000)", 10_000
    )
    inspect.switch("--no-count", "read only a sample, and do not count")
    inspect.switch("--feature-spec", "print features for tf.io.parse_example, from all records")
    inspect.switch("--stats", "each column's nulls, range, mean and histogram")
    inspect.value("--against", "OTHER", "compare those with another set's", action="append")
    add_reading(inspect)
    add_model_loading(inspect)
    add_table_reading(inspect)

    cat = add_command(
        commands,
        "cat",
        "inspecting._cat:cat",
        "print records or rows as JSON lines",
        "cat 'data/train-*' -n 3",
    )
    cat.value("patterns", "PATTERN", PATTERN_HELP, nargs="+")
    cat.count("-n", "stop after N records")
    cat.repeated("--where", "CONDITION", "only the rows for which this SQL is true")
    cat.comma_list("--columns", "a,b", "only these")
    add_reading(cat)
    add_table_reading(cat)

    for name, summary in (
        ("verify", "check every checksum, and the manifest"),
        ("index", "write a manifest for shards made elsewhere"),
    ):
        flags = add_command(
            commands, name, f"inspecting._verify:{name}", summary, f"{name} 'data/train-*'"
        )
        flags.value("patterns", "PATTERN", PATTERN_HELP, nargs="+")
        add_reading(flags, can_skip=False)
