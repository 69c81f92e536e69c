"""Copying runs into a new logdir: filtered, thinned out, merged or compressed."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from beam_tfio._blocks import Indices
from beam_tfio._protos.event_pb2 import Event
from beam_tfio.events._rows import ROW_TYPES
from beam_tfio.events._selection import EventFilter, refuse_unmatched
from beam_tfio.events._values import TagMetadata, kind_of, own_metadata, tag_of
from beam_tfio.events.reading._event_file import EventFile
from beam_tfio.events.reading._logs import Logs
from beam_tfio.events.reading._scalar_scan import Template, confirm, scan
from beam_tfio.events.writing._ordering import in_step_order
from beam_tfio.events.writing._output import EventOutput, described
from beam_tfio.events.writing._thinning import at_most, every_nth
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._framing import frame
from beam_tfio.storage.shards._shard_file import Shard


def copy_events(
    logs: Logs,
    output: EventOutput,
    selection: EventFilter,
    *,
    every: int = 1,
    max_points: int | None = None,
    as_run: str | None = None,
    overwrite: bool = False,
) -> list[Shard]:
    """Each run's files become one, in the same order. `as_run` merges all runs, by step."""
    groups = {run.name: [run] for run in logs.runs} if as_run is None else {as_run: [*logs.runs]}
    known: set[str] = set()
    found: set[str] = set()

    def write(name: str) -> Shard:
        metadata = TagMetadata()
        selector = _Selector(selection, metadata, known, found)
        files = (EventFile(entry, logs.reading) for run in groups[name] for entry in run.files)
        if as_run is None and every == 1 and max_points is None:
            blocks = (selector.records_of(block, file) for file in files for block in file.blocks())
            return output.write_records(name, filter(len, blocks))
        events: Iterable[Event] = itertools.chain.from_iterable(file.events() for file in files)
        events = filter(selector.keeps, events)
        if as_run is not None:
            events = in_step_order(events, metadata)
        if every > 1:
            events = every_nth(events, every)
        if max_points is not None:
            events = at_most(events, max_points, metadata)
        return output.write(name, described(events, metadata))

    def check_tags() -> None:
        refuse_unmatched(selection.tag, found, known, "tag")

    return output.write_all(groups, write, logs.runs, overwrite, before_commit=check_tags)


class _Selector(NamedTuple):
    selection: EventFilter
    metadata: TagMetadata
    known: set[str]
    """The tags that it has met."""
    found: set[str]
    """Those that it has kept."""

    def keeps(self, event: Event) -> bool:
        """Removes the event's unselected values, and returns whether to keep the event.

        If any tag or kind filter is set, events with no values, such as graphs, are dropped too.
        """
        selection = self.selection
        values = event.summary.value
        kinds = [kind_of(self.metadata.of(value)) for value in values]
        if selection.takes_all_values:
            return not event.HasField("file_version")
        for index in reversed(range(len(values))):
            self.known.add(tag := tag_of(values[index]))
            if kinds[index] in selection.kinds and selection.tag(tag):
                self.found.add(tag)
            else:
                del values[index]
        return bool(values)

    def records_of(self, block: RecordBlock, file: EventFile) -> RecordBlock:
        """Returns the selected records. Only those that lose some values are serialized again.

        Of the scalar events that share a template, the first is parsed and decides for the rest.
        """
        judged_by = self._first_alike(block)
        is_kept = np.zeros(len(block), bool)
        changed = {}
        for index, event in file.parsed(block, np.flatnonzero(judged_by == np.arange(len(block)))):
            values_before = len(event.summary.value)
            is_kept[index] = self.keeps(event)
            if is_kept[index] and len(event.summary.value) < values_before:
                changed[index] = event.SerializeToString()
        kept = np.flatnonzero(is_kept[judged_by])
        if changed:
            payloads = list(block)
            return frame([changed.get(index, payloads[index]) for index in kept.tolist()])
        return block if len(kept) == len(block) else block.take(kept)

    def _first_alike(self, block: RecordBlock) -> Indices:
        """Returns, for each record, the index of the record that decides whether it is kept.

        That is the first one that differs from it only in time, step and value, or else itself.
        """
        firsts = np.arange(len(block))
        if scanned := scan(block):
            are_alike = np.array(list(map(self._has_one_verdict, scanned.templates)))
            codes = scanned.template_codes
            first_of_code = scanned.indices[np.unique(codes, return_index=True)[1]]
            firsts[scanned.indices] = np.where(
                are_alike[codes], first_of_code[codes], scanned.indices
            )
        return firsts

    def _has_one_verdict(self, template: Template) -> bool:
        """Whether the events with this template are sure to be all kept or all dropped."""
        value = confirm(template)
        # The kind of a value with no metadata depends on the events before it.
        takes_all_kinds = len(self.selection.kinds) == len(ROW_TYPES)
        return value is not None and (takes_all_kinds or own_metadata(value) is not None)
