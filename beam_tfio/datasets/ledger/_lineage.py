"""Tracks which input files had rows that passed the filters, and which partitions those reached.

This works only while rows still carry the name of their source file.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio.datasets.ledger._inputs import NO_ROWS, is_among, with_column

Trace = dict[str, list[str]] | None
"""Maps each file whose rows passed one point of a job to the partitions that they go to.

None if any row at that point had no source file.
"""


class Lineage(NamedTuple):
    after_filters: Sequence[Trace] = ()
    """One for each filter that all rows go through."""
    at_sinks: Sequence[Trace] = ()
    """One for each set that has partitions."""


def merged_traces(traces: Iterable[Trace]) -> Trace:
    folders: dict[str, set[str]] = {}
    for trace in traces:
        if trace is None:
            return None
        for source, some in trace.items():
            folders.setdefault(source, set()).update(some)
    return {source: sorted(some) for source, some in folders.items()}


def merged_lineages(lineages: Sequence[Lineage]) -> Lineage:
    """Combines the lineages of several ranges of one job's input, trace by trace."""
    after_filters = zip(*(one.after_filters for one in lineages), strict=True)
    at_sinks = zip(*(one.at_sinks for one in lineages), strict=True)
    return Lineage(list(map(merged_traces, after_filters)), list(map(merged_traces, at_sinks)))


def with_lineage(inputs: pa.Table, lineage: Lineage, written: set[str]) -> pa.Table:
    """Fills in `rows` and `partitions`. `written` has the folders that the entry has shards in."""
    for trace in lineage.after_filters:
        if trace is not None:
            has_passed = is_among(inputs["source"], trace)
            inputs = with_column(inputs, "rows", pc.if_else(has_passed, inputs["rows"], NO_ROWS))
    reached = merged_traces(lineage.at_sinks) if lineage.at_sinks else None
    if reached is None:
        return inputs
    # Storing a partition key can change its text, and the trace then names folders that do not
    # exist. So the trace is used only if it names exactly the folders that were written.
    traced_folders = {folder for folders in reached.values() for folder in folders}
    if traced_folders == written:
        partitions = [reached.get(source, []) for source in inputs["source"].to_pylist()]
        inputs = with_column(inputs, "partitions", partitions)
    return inputs
