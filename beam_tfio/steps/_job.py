"""A whole job, as a value: the sets that it writes in one commit, and all that leads to them."""

from dataclasses import dataclass
from importlib.metadata import version

import orjson

from beam_tfio._threads import lazy
from beam_tfio.datasets._scan import Scan
from beam_tfio.datasets.ledger._entries import models_in
from beam_tfio.datasets.ledger._target import APPEND, SYNC, Recipe
from beam_tfio.datasets.writing._destination import Destination
from beam_tfio.datasets.writing._planning import PendingJob, PendingSet
from beam_tfio.steps._checks import Budget
from beam_tfio.steps._columns import Where
from beam_tfio.steps._graph import Node, Stream, nodes_behind
from beam_tfio.steps._recipe import recipe_of_nodes
from beam_tfio.steps._running import Duties
from beam_tfio.steps._step import Step, TypesShownBy
from beam_tfio.steps._tracing import TraceFiles
from beam_tfio.steps._writing import EncodeShards, PrepareRows
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_names import ShardNames


@dataclass(frozen=True, eq=False)
class Write:
    """One set of shards, and the rows that go into it."""

    pending: PendingSet
    given: Stream
    encoder: Step | None
    rows: Stream
    """The encoder's output. It is the same stream as `given` if there is no encoder."""
    prepared: Stream
    encoded: Stream
    label: str

    @property
    def destination(self) -> Destination:
        return self.pending.destination


@dataclass(frozen=True, eq=False)
class Job:
    writes: tuple[Write, ...]
    other_ends: tuple[Stream, ...] = ()
    """Streams that are not written but must still run, such as failures that have a limit."""
    replaces: tuple[ShardNames, ...] = ()
    """Earlier sets that the commit removes, if they have our manifest."""
    prefix: Location | None = None
    """A command's --output. This job may replace anything that earlier jobs wrote there."""
    recipe: Recipe | None = None
    """By default it is taken from the steps."""

    @property
    def nodes(self) -> list[Node]:
        """Each comes after those that feed it."""
        return nodes_behind([*(write.encoded for write in self.writes), *self.other_ends])

    @property
    def steps(self) -> list[Step]:
        return [node.operation for node in self.nodes if isinstance(node.operation, Step)]

    @property
    def destinations(self) -> list[Destination]:
        return [write.destination for write in self.writes]

    @property
    def scan_nodes(self) -> list[Node]:
        """The nodes of the scans whose rows are written."""
        nodes = nodes_behind(write.rows for write in self.writes)
        return [node for node in nodes if isinstance(node.operation, Scan)]

    @lazy
    def pending(self) -> PendingJob:
        sets = [write.pending for write in self.writes]
        scans = [node.operation for node in self.scan_nodes if isinstance(node.operation, Scan)]
        recipe = self.recipe or self._recipe_of_steps()
        return PendingJob(sets, self.replaces, scans, recipe, self.prefix)

    @lazy
    def traces(self) -> tuple[list[Stream], list[Stream]]:
        """Side branches that record, for the ledger, which input files the rows came from.

        The first list has a branch after each `Where` that all writes share, unless the job joins
        streams. The second has a branch before each sink that writes partitions.
        """
        writes = self._writes_of_rows
        if not writes or not self.pending.has_ledger or not self.scan_nodes:
            return [], []
        paths = [nodes_behind([write.given]) for write in writes]
        has_joins = any(len(node.inputs) > 1 for path in paths for node in path)
        filters = [
            node.stream.then(TraceFiles(), label=f"TraceFilter{index}")
            for index, node in enumerate(paths[0])
            if isinstance(node.operation, Where)
            and not has_joins
            and all(node in path for path in paths)
        ]
        sinks = [
            write.given.then(TraceFiles(by), label=f"{write.label}TracePartitions")
            for write in writes
            if (by := write.destination.partition_by)
        ]
        return filters, sinks

    @property
    def _writes_of_rows(self) -> list[Write]:
        """The writes other than those of optional sets, such as a set of failures."""
        return [write for write in self.writes if not write.pending.is_optional]

    def _recipe_of_steps(self) -> Recipe:
        writes = self._writes_of_rows
        nodes = nodes_behind(write.given for write in writes)
        storing = [
            (write.given.output, write.encoder, write.destination.content, write.destination.format)
            for write in writes
        ]
        is_compared = any(
            one.if_exists in (APPEND, SYNC) or (one.partition_by and one.manifest)
            for one in self.destinations
        )
        models = models_in(write.pending.made_by for write in writes)
        return recipe_of_nodes(nodes, storing, models, is_compared=is_compared)


def write(
    rows: Stream,
    destination: Destination,
    *,
    encoder: Step | None = None,
    budget: Budget | None = None,
    is_optional: bool = False,
    label: str = "",
) -> Write:
    """Adds the steps that bring rows to a destination. They all share the budget."""
    unencoded = rows
    # Only the last step counts good rows, so that the shared budget sees each row once.
    early_duties = Duties(budget, counts_good_rows=False)
    if encoder:
        rows = rows.node_for(encoder, early_duties, f"{label}Encode").stream
    given = rows.description
    destination = destination.settled_for(given.types)
    are_found_later = given.awaits_survey or given.shown_by is not TypesShownBy.NOTHING
    has_schema = bool(destination.manifest) and destination.content.has_schema(
        given.types, are_found_later=are_found_later
    )
    prepare = PrepareRows(destination, has_schema=has_schema)
    prepared = rows.node_for(prepare, early_duties, f"{label}Prepare").stream
    encoded = prepared.then(EncodeShards(destination), budget, f"{label}EncodeShards")
    made_by = _provenance_of(rows) if destination.manifest else None
    pending = PendingSet(destination, has_schema, given.shares, made_by, is_optional)
    return Write(pending, unencoded, encoder, rows, prepared, encoded, label)


def _provenance_of(rows: Stream) -> bytes | None:
    """The models and inputs behind the rows, as JSON. None if no model has had a part."""
    operations = [node.operation for node in nodes_behind([rows])]
    models = [model for one in operations if isinstance(one, Step) for model in one.models()]
    if not models:
        return None
    patterns = [str(one.patterns) for one in operations if isinstance(one, Scan) and one.patterns]
    inputs = list(dict.fromkeys(patterns))
    return orjson.dumps({"beam_tfio": version("beam-tfio"), "models": models, "inputs": inputs})
