"""Showing what a job would do, or has done, to its earlier output."""

import itertools
from collections.abc import Iterator

from beam_tfio.cli._terminal import amount, print_table, say
from beam_tfio.datasets.ledger._comparison import Comparison
from beam_tfio.datasets.ledger._entries import named
from beam_tfio.datasets.ledger._target import APPEND, REPLACE
from beam_tfio.jobs._input import JobInput
from beam_tfio.jobs._output import OutputOptions
from beam_tfio.steps._graph import nodes_behind
from beam_tfio.steps._job import Job
from beam_tfio.steps._step import Step

_MOST_REASONS = 10


def is_up_to_date(source: JobInput, output: OutputOptions) -> bool:
    """Returns True, and prints a message, if an append or a sync has nothing to do."""
    comparison = source.comparison
    if comparison is None or comparison.to_read().any():
        return False
    changes = comparison.changes
    if changes.dropped or changes.moves.urls:
        return False
    if output.if_exists == APPEND:
        say(f"Nothing to add: {output.prefix} has the rows of every input file.")
    else:
        say(f"Nothing to do: {output.prefix} is in step with its input.")
    return True


def show_dry_run(source: JobInput, output: OutputOptions, job: Job) -> None:
    nodes = nodes_behind([job.writes[0].given])
    steps = [node.operation.name for node in nodes if isinstance(node.operation, Step)]
    sets = ", ".join(str(output.names(part)) for part in output.parts)
    lines = [
        ("input", amount(len(source.files), "file")),
        ("steps", ", ".join(steps) or "none"),
        ("output", f"{sets} (not written: this is a dry run)"),
    ]
    if source.comparison:
        lines += change_lines(source, ("would add", "would redo", "would remove"))
        lines += _reasons(source.comparison)
    elif output.if_exists == REPLACE:
        lines += _replaced(output)
    print_table(None, lines)


def change_lines(source: JobInput, headings: tuple[str, str, str]) -> Iterator[tuple[str, str]]:
    """The input files that are added, redone and removed, each kind under its heading."""
    comparison = source.comparison
    if comparison is None:
        return
    to_read = comparison.to_read()
    is_new = comparison.is_new()
    added, redone = (
        [file.url for file in itertools.compress(source.files, to_read & mask)]
        for mask in (is_new, ~is_new)
    )
    for heading, urls in zip(headings, (added, redone, comparison.removed_files()), strict=True):
        if urls:
            yield heading, f"{amount(len(urls), 'input file')}: {named(urls)}"
    if moved := comparison.changes.moves.urls:
        yield "recognised", f"{amount(len(moved), 'input file')} under a new path"


def _reasons(comparison: Comparison) -> Iterator[tuple[str, str]]:
    dropped = comparison.changes.dropped
    entries = [entry for entry in comparison.entries if entry.id in dropped and entry.files]
    for entry in entries[:_MOST_REASONS]:
        yield f"entry {entry.id}", f"{amount(entry.rows, 'row')} would go, as {dropped[entry.id]}"
    if len(entries) > _MOST_REASONS:
        yield "", f"and {len(entries) - _MOST_REASONS:,} more"


def _replaced(output: OutputOptions) -> Iterator[tuple[str, str]]:
    if entries := output.target().entries_among(output.ledger().entries):
        rows = amount(sum(entry.rows for entry in entries), "earlier row")
        which = "those in the partitions that it writes, or made alike from its input, of "
        yield "would remove", f"{which}{rows}" if output.partition_by else rows
