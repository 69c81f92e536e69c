"""The report that a job closes with."""

from collections.abc import Iterable

import orjson

from beam_tfio.cli._made_by import made_by_lines
from beam_tfio.cli._terminal import amount, byte_size, complain, print_table, say
from beam_tfio.jobs._output import Output, rows_in
from beam_tfio.jobs.launch._run import Outcome
from beam_tfio.records._manifest import manifest_of
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._shard_names import ShardNames

_SURE_TO_FILL_ROWS = 100


def report(
    outcome: Outcome, output: Output, splits: Iterable[str] = (), *, all_rows: bool, started: float
) -> None:
    """Prints a job's closing report.

    `all_rows` says that each row that was read is either written or set aside.
    """
    if not outcome.is_finished:
        say("The job was described, and not run.")
        return
    counters, listings = outcome.counters, Listings()
    sets = {name: output.names(f"-{name}") for name in splits}
    rows = {name: rows_in(names) for name, names in sets.items()}
    places = [
        (name, f"{amount(rows[name], 'row')} in {_place(sets[name], output, listings)}")
        for name in sets
    ]
    rows_out = sum(rows.values()) if sets else rows_in(output.names())
    # An append that has no failures leaves those of the last job as they are.
    failed = (
        rows_in(output.failure_names)
        if counters["rows_failed"] or counters["checkpoints_reused"] or not output.append
        else 0
    )
    read = counters["rows_read"] + counters["records_read"]
    lines = [
        ("rows in", f"{rows_out + failed:,}") if all_rows else ("rows read", f"{read:,}"),
        ("rows out", f"{rows_out:,}"),
        (
            "rows failed",
            f"{failed:,}" + (f", in {output.failure_names.glob(listings)}" if failed else ""),
        ),
    ]
    if rows_out > _SURE_TO_FILL_ROWS and 0 in rows.values():
        complain(
            "warning",
            "A set got no rows. If the input is itself a set of a split by the same key, pass "
            "another --split-seed.",
        )
    if places_lost := counters["corrupt_places"]:
        lines.append(
            (
                "skipped",
                f"{amount(places_lost, 'damaged place')}, {byte_size(counters['corrupt_bytes'])}",
            )
        )
    if reused := counters["checkpoints_reused"]:
        lines.append(("resumed", f"from {amount(reused, 'checkpoint')} of an earlier run"))
    if blank := counters["blank_rows"]:
        lines.append(("blank", f"{amount(blank, 'row')} of empty cells, passed over"))
    if guarded := counters["csv_cells_guarded"]:
        lines.append(
            ("guarded", f"{amount(guarded, 'cell')} that a spreadsheet would run (see --raw-csv)")
        )
    prefix = "floats_narrowed/"
    if narrowed := sorted(
        name.removeprefix(prefix) for name in counters if name.startswith(prefix)
    ):
        lines.append(("narrowed", f"to float32: {', '.join(narrowed)} (see --floats)"))
    seconds = outcome.started - started + outcome.seconds
    lines.append(("time", f"{seconds:.1f} s, {rows_out / seconds:,.0f} rows/s"))
    lines.append(("spent on", _time_split(outcome, started)))
    if (manifest := manifest_of(output.names())) and manifest.made_by:
        lines += made_by_lines(orjson.loads(manifest.made_by))
    print_table(None, [*lines, *(places or [("output", _place(output.names(), output, listings))])])


def _place(names: ShardNames, output: Output, listings: Listings) -> str:
    manifest = manifest_of(names) if output.partition_by else None
    if not manifest or not manifest.partitioning:
        return names.glob(listings)
    written, others = (
        len(manifest.partitioning.written),
        len(manifest.partitioning.records) - len(manifest.partitioning.written),
    )
    glob = names.directory.child(
        "*/" * len(output.partition_by) + names.pattern.replace("SSSSS-of-NNNNN", "[0-9]*")
    )
    return f"{glob} ({amount(written, 'partition')} written" + (
        f"; the other {others:,} left as they were)" if others else ")"
    )


def _time_split(outcome: Outcome, started: float) -> str:
    seconds = {name.removesuffix("_us"): us / 1e6 for name, us in outcome.counters.items()}
    load = seconds.get("model_load", 0)
    # What sets a model up, apart from loading it, is TensorFlow's import.
    parts = {"start-up": outcome.started - started + max(0, seconds.get("model_set_up", 0) - load)}
    parts |= {"model load": load} if "model" in seconds else {}
    parts |= {name: seconds[name] for name in ("reading", "model", "writing") if name in seconds}
    return ", ".join(f"{name} {spent:.1f} s" for name, spent in parts.items())
