"""`beam-tfio inspect`, for a logdir."""

import collections
from argparse import Namespace
from typing import Any

from beam_tfio.cli._reading import read_options
from beam_tfio.cli._terminal import amount, byte_size, print_json, print_table, say
from beam_tfio.events._discovery import find_runs
from beam_tfio.events.reading._event_file import EventReadOptions
from beam_tfio.events.reading._logs import Logs, Series
from beam_tfio.storage._location import Location

_MAX_RUNS_SHOWN = 12


def inspect_events(locations: list[Location], arguments: Namespace) -> None:
    counts: collections.Counter[str] = collections.Counter()
    reading = EventReadOptions(
        read_options(arguments), lambda name, more: counts.update({name: more})
    )
    runs = find_runs(locations)
    series = [] if arguments.no_count else Logs(runs, reading).series()
    files = [file for run in runs for file in run.files]
    counted = {
        "events": counts["records_read"],
        "unfinished_tails": counts["unfinished_tails"],
        "corrupt_places": counts["corrupt_places"],
        "tags": _by_tag(series),
    }
    document: dict[str, Any] = {
        "kind": "events",
        "runs": [run.name for run in runs],
        "files": len(files),
        "bytes": sum(file.size or 0 for file in files),
        **(dict.fromkeys(counted) if arguments.no_count else counted),
    }
    if arguments.json:
        print_json(document)
    else:
        _print(document)


def _by_tag(found: list[Series]) -> list[dict[str, Any]]:
    groups = collections.defaultdict(list)
    for series in found:
        groups[series.tag, series.kind].append(series)
    return [
        {
            "tag": tag,
            "kind": kind,
            "runs": len(group),
            "count": sum(series.count for series in group),
            "last_step": max(series.last_step for series in group),
        }
        for (tag, kind), group in sorted(groups.items())
    ]


def _print(document: dict[str, Any]) -> None:
    runs = document["runs"]
    facts = [amount(len(runs), "run"), amount(document["files"], "file")]
    if document["events"] is not None:
        facts.append(amount(document["events"], "event"))
    facts.append(byte_size(document["bytes"]))
    if tails := document["unfinished_tails"]:
        facts.append(amount(tails, "unfinished tail"))
    if places := document["corrupt_places"]:
        facts.append(amount(places, "damaged place"))
    say(f"TensorBoard logs: {', '.join(facts)}")
    more = len(runs) - _MAX_RUNS_SHOWN
    say(f"Runs: {', '.join(runs[:_MAX_RUNS_SHOWN])}" + (f" and {more:,} more" if more > 0 else ""))
    if document["tags"]:
        say()
        rows = [
            [tag["tag"], tag["kind"], *(f"{tag[key]:,}" for key in ("runs", "count", "last_step"))]
            for tag in document["tags"]
        ]
        print_table(("tag", "kind", "runs", "count", "last step"), rows, right=(2, 3, 4))
