"""The arguments of `beam-tfio events`."""

import argparse
from collections.abc import Iterable

from beam_tfio.cli import _values
from beam_tfio.cli._shared_arguments import (
    Commands,
    Flags,
    add_command,
    add_reading,
    add_storage_option,
)

_KINDS = ("scalar", "histogram", "image", "audio", "text", "tensor", "hparams")


def add_events(commands: Commands) -> None:
    parser = commands.add_parser(
        "events",
        help="list, follow, rank, plot, export or copy TensorBoard logs",
        description="List, follow, rank, plot, export or copy TensorBoard logs.",
        epilog="example:\n  beam-tfio events list logs",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    actions = parser.add_subparsers(required=True, metavar="ACTION", title="actions")
    for add in (
        _add_list,
        _add_follow,
        _add_best,
        _add_aggregate,
        _add_plot,
        _add_export,
        _add_copy,
    ):
        add(actions)


def _add_list(actions: Commands) -> None:
    parser = _add_action(
        actions,
        "list",
        "events._commands:list_events",
        "show each run's tags, counts and last values",
        "",
    )
    _add_names(parser, "kind", "only these kinds: %(choices)s", choices=_KINDS)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_follow(actions: Commands) -> None:
    parser = _add_action(
        actions,
        "follow",
        "events._commands:follow_events",
        "print scalars as they are written",
        " --tag loss",
    )
    parser.add_argument(
        "--poll-interval",
        type=_values.seconds,
        default=2.0,
        metavar="SECONDS",
        help="between two looks (default: 2)",
    )
    parser.add_argument(
        "--idle-timeout",
        type=_values.seconds,
        metavar="SECONDS",
        help="end when nothing has been written for this long",
    )
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each point")


def _add_best(actions: Commands) -> None:
    parser = _add_action(
        actions,
        "best",
        "events._sweep:best",
        "rank trials by one tag, with their hyperparameters",
        " --tag val_loss --mode min",
    )
    parser.add_argument("--mode", choices=("max", "min"), default="max", help="default: max")
    parser.add_argument("-n", "--limit", type=_values.positive, metavar="N", help="the first N")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _add_restarts(parser)


def _add_aggregate(actions: Commands) -> None:
    parser = _add_action(
        actions,
        "aggregate",
        "events._sweep:aggregate",
        "write the mean and spread over trials, as runs or as a table",
        " --tag val_loss --group-by lr --output means",
    )
    _add_output(
        parser, "URL", "a table if it ends in .csv, .tsv, .jsonl or .parquet; else a logdir"
    )
    _add_group_by(parser, "trials alike in these hyperparameters form a group (default: one group)")
    parser.add_argument(
        "--interpolate", action="store_true", help="for trials that log at different steps"
    )
    _add_raw_csv(parser)
    _add_restarts(parser)


def _add_export(actions: Commands) -> None:
    parser = _add_action(
        actions,
        "export",
        "events._export:export",
        "write scalars, hparams, histograms or text as a table, or images or audio as files",
        " --output scalars.csv",
    )
    _add_output(parser, "URL", "a file for a table, a directory for images and audio")
    parser.add_argument(
        "--kind",
        choices=("scalar", "hparams", "histogram", "text", "image", "audio"),
        type=_kind,
        default="scalar",
        help="default: scalar",
    )
    parser.add_argument(
        "--format",
        choices=("csv", "tsv", "jsonl", "parquet"),
        help="default: from the output's extension",
    )
    _add_raw_csv(parser)
    _add_restarts(parser)


def _add_plot(actions: Commands) -> None:
    parser = _add_action(
        actions,
        "plot",
        "events._commands:plot_events",
        "draw scalars: a panel for each tag, a line for each run",
        " --tag loss --smoothing 0.8 --output loss.png",
    )
    _add_output(parser, "FILE", "ends in .png, .svg or .pdf")
    parser.add_argument(
        "--x-axis",
        choices=("step", "time", "relative"),
        default="step",
        help="time is UTC; relative is seconds into each run (default: step)",
    )
    parser.add_argument(
        "--smoothing", type=float, default=0.0, metavar="S", help="from 0 to below 1 (default: 0)"
    )
    parser.add_argument("--log-y", action="store_true", help="a logarithmic scale for the values")
    parser.add_argument("--title", metavar="TEXT", help="shown above the panels")
    _add_group_by(parser, "draw trials alike in these hyperparameters as a mean line in a band")
    _add_restarts(parser)


def _add_copy(actions: Commands) -> None:
    parser = _add_action(
        actions,
        "copy",
        "events._commands:copy",
        "filter, merge, thin out or compress logs into a new logdir",
        " --kind scalar --max-points 500 --output small-logs",
    )
    _add_output(parser, "LOGDIR", "gets one file for each run")
    _add_names(parser, "kind", "only these kinds: %(choices)s", choices=_KINDS)
    thinning = parser.add_mutually_exclusive_group()
    thinning.add_argument(
        "--max-points",
        type=_values.positive,
        metavar="N",
        help="keep at most N values of each tag, its first, last, lowest and highest among them",
    )
    thinning.add_argument(
        "--every",
        type=_values.positive,
        default=1,
        metavar="N",
        help="keep each tag's first value, every Nth after it, and its last",
    )
    parser.add_argument("--as-run", metavar="NAME", help="merge all runs into this one, by step")
    parser.add_argument(
        "--compression",
        choices=("none", "gzip", "zlib", "zstd", "bzip2", "xz"),
        type=str.lower,
        default="none",
        help="for archives: TensorBoard cannot read compressed files (default: none)",
    )


def _add_action(
    actions: Commands, name: str, handler: str, summary: str, example: str
) -> argparse.ArgumentParser:
    parser = add_command(actions, name, handler, summary, f"events {name} logs{example}")
    parser.add_argument(
        "patterns",
        nargs="+",
        metavar="LOGDIR",
        help="a logdir, an event file or a pattern, on any fsspec filesystem",
    )
    _add_names(parser, "run", "only this run; * and ? are wildcards; may be repeated")
    _add_names(parser, "tag", "only this tag; * and ? are wildcards; may be repeated")
    add_reading(parser)
    return parser


def _add_names(
    parser: Flags, name: str, description: str, choices: Iterable[str] | None = None
) -> None:
    parser.add_argument(
        f"--{name}",
        dest=f"{name}s",
        action="append",
        choices=choices,
        type=_kind if choices else str,
        metavar=name.upper(),
        help=description,
    )


def _add_output(parser: Flags, metavar: str, description: str) -> None:
    parser.add_argument("--output", required=True, metavar=metavar, help=description)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output")
    add_storage_option(parser, "output-", "an fsspec option for the output alone")


def _add_group_by(parser: Flags, description: str) -> None:
    parser.add_argument(
        "--group-by", type=_values.names, action="extend", metavar="HPARAMS", help=description
    )


def _add_raw_csv(parser: Flags) -> None:
    parser.add_argument(
        "--raw-csv", action="store_true", help="do not guard text that a spreadsheet would run"
    )


def _add_restarts(parser: Flags) -> None:
    parser.add_argument(
        "--restarts",
        choices=("keep", "resolve"),
        default="keep",
        help="resolve drops the scalars that a restart superseded (default: keep)",
    )


def _kind(text: str) -> str:
    """The kind in the singular. People type the plural, as on TensorBoard's tabs."""
    return text[:-1] if text.endswith("s") and text[:-1] in _KINDS else text
