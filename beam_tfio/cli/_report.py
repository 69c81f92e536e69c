"""The report that a job closes with."""

from collections.abc import Mapping

from beam_tfio.cli._changes import change_lines
from beam_tfio.cli._made_by import made_by_lines, makers_of
from beam_tfio.cli._terminal import amount, byte_size, complain, print_table, say
from beam_tfio.jobs._input import JobInput
from beam_tfio.jobs._output import OutputOptions, rows_written
from beam_tfio.jobs.launch._run import Distribution, JobResult
from beam_tfio.records._manifest import manifest_of
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._shard_names import ShardNames

# With more rows than this, an empty split is unlikely to be chance, and so gets a warning.
_SURE_TO_FILL_ROWS = 100


def report(
    outcome: JobResult, source: JobInput, output: OutputOptions, *, all_rows: bool, started: float
) -> None:
    """Prints a job's closing report.

    `all_rows` says that each row that was read is either written or set aside.
    """
    if not outcome.is_finished:
        say("The job was described, and not run.")
        return
    counters = outcome.counters
    listings = Listings()
    has_splits = output.parts != ("",)
    sets = {part[1:] or "output": output.names(part) for part in output.parts}
    rows_written_to = rows_written(output)
    rows = {name: rows_written_to(names) for name, names in sets.items()}
    rows_out = sum(rows.values())
    if rows_out > _SURE_TO_FILL_ROWS and 0 in rows.values():
        complain(
            "warning",
            "A set got no rows. If the input is itself a set of a split by the same key, pass "
            "another --split-seed.",
        )
    failed = rows_written_to(output.failure_names)
    read = counters["rows_read"] + counters["records_read"]
    facts = {"rows in": f"{rows_out + failed:,}"} if all_rows else {"rows read": f"{read:,}"}
    facts["rows out"] = f"{rows_out:,}"
    facts["rows failed"] = (
        f"{failed:,}, in {output.failure_names.glob(listings)}" if failed else "0"
    )
    facts |= change_lines(source, ("added", "redone", "removed"))
    if lost := counters["corrupt_places"]:
        facts["skipped"] = (
            f"{amount(lost, 'damaged place')}, {byte_size(counters['corrupt_bytes'])}"
        )
    if reused := counters["checkpoints_reused"]:
        facts["resumed"] = f"from {amount(reused, 'checkpoint')} of an earlier run"
    if blank := counters["blank_rows"]:
        facts["blank"] = f"{amount(blank, 'row')} of empty cells, passed over"
    if guarded := counters["csv_cells_guarded"]:
        facts["guarded"] = f"{amount(guarded, 'cell')} that a spreadsheet would run (see --raw-csv)"
    if filled := _by_name(counters, "cells_filled"):
        facts["filled"] = ", ".join(f"{amount(n, 'cell')} of {name}" for name, n in filled.items())
    if narrowed := _by_name(counters, "floats_narrowed"):
        facts["narrowed"] = f"to float32: {', '.join(narrowed)} (see --floats)"
    if engines := _by_name(counters, "engine_rows"):
        facts["scored by"] = ", ".join(
            f"{name} ({amount(n, 'row')})" for name, n in engines.items()
        )
    if errors := outcome.distributions.get("bfloat16_error_ppm"):
        facts["bfloat16"] = _precision_loss(errors, counters)
    seconds = outcome.started - started + outcome.seconds
    rate = rows_out / seconds
    decimals = 1 if rate < 10 else 0
    facts["time"] = f"{seconds:.1f} s, {rate:,.{decimals}f} rows/s"
    facts["spent on"] = _time_split(outcome, started)
    manifest = manifest_of(output.names())
    makers = makers_of([manifest] if manifest else [])
    lines = [*facts.items(), *made_by_lines(makers, with_engines=False)]
    for name, names in sets.items():
        place = _place(names, output, listings)
        lines.append((name, f"{amount(rows[name], 'row')} in {place}" if has_splits else place))
    print_table(None, lines)


def _precision_loss(errors: Distribution, counters: Mapping[str, int]) -> str:
    text = (
        f"in {amount(errors.values, 'row')} compared with float32, the error is {errors.mean / 1e6:.2%} "
        f"of a row's largest value on average, and at most {errors.greatest / 1e6:.2%}"
    )
    if ranked := counters["bfloat16_rows_ranked"]:
        text += (
            f"; the top class changed in {counters['bfloat16_top_classes_changed'] / ranked:.1%}"
        )
    return text


def _by_name(counters: Mapping[str, int], kind: str) -> dict[str, int]:
    """The counters that are called `kind/NAME`."""
    names = sorted(name for name in counters if name.startswith(f"{kind}/"))
    return {name.removeprefix(f"{kind}/"): counters[name] for name in names}


def _place(names: ShardNames, output: OutputOptions, listings: Listings) -> str:
    manifest = manifest_of(names) if output.partition_by else None
    if not manifest or not manifest.partitioning:
        return names.glob(listings)
    written = len(manifest.partitioning.written)
    others = len(manifest.partitioning.records) - written
    pattern = names.pattern.replace("SSSSS-of-NNNNN", "[0-9]*")
    glob = names.directory.child("*/" * len(output.partition_by) + pattern)
    kept = f"; the other {others:,} left as they were" if others else ""
    return f"{glob} ({amount(written, 'partition')} written{kept})"


def _time_split(outcome: JobResult, started: float) -> str:
    seconds = {name.removesuffix("_us"): us / 1e6 for name, us in outcome.counters.items()}
    load = seconds.get("model_load", 0)
    # A model's set-up time is its load time plus TensorFlow's import, which counts as start-up.
    import_seconds = max(0, seconds.get("model_set_up", 0) - load)
    parts = {"start-up": outcome.started - started + import_seconds}
    if "model" in seconds:
        parts["model load"] = load
    for name in ("reading", "model", "checks", "writing"):
        if name in seconds:
            parts[name] = seconds[name]
    return ", ".join(f"{name} {spent:.1f} s" for name, spent in parts.items())
