"""`beam-tfio inspect --stats`."""

import sys
from argparse import Namespace
from typing import Any

from beam_tfio.cli._datasets import open_files
from beam_tfio.cli._terminal import print_json, print_table, say
from beam_tfio.columns.conversion._json_text import jsonable
from beam_tfio.datasets.access._dataset import Dataset

_HEADINGS = ("nulls", "NaNs", "min", "max", "mean", "std", "length", "histogram", "commonest")
_MAX_CHARACTERS = 20


def inspect_stats(data: Dataset, arguments: Namespace) -> None:
    other = arguments.against and Dataset(
        open_files(Namespace(**vars(arguments) | {"patterns": arguments.against}))
    )
    found = data.stats() if other is None else data.compare(other)
    if arguments.json:
        print_json({"kind": "stats" if other is None else "comparison", "columns": jsonable(found)})
        return
    if other is None:
        say(f"{next((one['rows'] for one in found.values()), 0):,} rows")
        rows = [(name, one["type"], *_cells(one)) for name, one in found.items()]
        print_table(("column", "type", *_HEADINGS), rows)
    else:
        rows = []
        for name, one in found.items():
            rows.append((name, f"~{one['difference']:.2f}", "this", *_cells(one["this"])))
            rows.append(("", "", "other", *_cells(one["other"])))
        print_table(("column", "difference", "set", *_HEADINGS), rows)
    say("~ marks a figure that is approximate.")


def _cells(figures: dict[str, Any] | None) -> list[str]:
    if figures is None:
        return ["absent", *[""] * (len(_HEADINGS) - 1)]
    if not figures["computed"]:
        return [_short(figures["nulls"]), *[""] * (len(_HEADINGS) - 2), "not computed"]
    marks = {
        name: "~" if name in figures["approximate"] else "" for name in ("histogram", "commonest")
    }
    lengths = figures["lengths"]
    histogram = figures["histogram"]
    return [
        *(_short(figures[name]) for name in ("nulls", "nans", "min", "max", "mean", "std")),
        " to ".join(dict.fromkeys(map(_short, (lengths["min"], lengths["max"]))))
        if lengths
        else "",
        marks["histogram"] + _bars(histogram["counts"]) if histogram else "",
        ", ".join(
            f"{_short(value)} ({marks['commonest']}{count:,})"
            for value, count in figures["commonest"][:3]
            if count > 1
        ),
    ]


def _bars(counts: list[int]) -> str:
    levels = "·▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "").lower() else "_.:-=+*#@"
    # The level is rounded up, so that only an empty bucket gets the lowest one.
    return "".join(levels[-(-(len(levels) - 1) * count // max(counts))] for count in counts)


def _short(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if value is None:
        return ""
    text = f"{value:,}" if type(value) is int else str(jsonable(value))
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 3] + "..."
