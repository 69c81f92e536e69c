"""Running a job's nodes on Beam, and knowing which stream each PCollection is.

Each pipeline has one BeamGraph. Our transforms ask it for the stream of their input, add steps to
that, and ask it for the PCollections of the new streams. A PCollection that one of ours gave is
known. For any other, `stream_of` looks back through the user's own steps until it meets ours.

Column types that are known only once the job runs are called late types. They travel as side
inputs, and are of two kinds. "Found" types come from a survey, which ends before the first row
arrives, so any step can wait for them. "Shown" types come from the blocks as they pass, so only a
commit can wait for them.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block
from beam_tfio.datasets._scan import Scan
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.steps._checks import combined, judge_names
from beam_tfio.steps._examples import InferTypes
from beam_tfio.steps._graph import ForeignStep, Join, JoinFailures, Node, Stream, nodes_behind
from beam_tfio.steps._running import FINDINGS
from beam_tfio.steps._step import MAIN, Step, TypesShownBy
from beam_tfio.transforms._job_checks import JobChecks, total_of
from beam_tfio.transforms._run_step import (
    LATE_TYPES,
    SIDE_INPUT_PREFIX,
    apply_with_outputs,
    dofn_for,
)
from beam_tfio.transforms._whole_input import Outputs, apply_whole_input
from beam_tfio.transforms._windows import in_global_window
from beam_tfio.transforms.read._expanding import (
    SURVEY_REPORT,
    element_type_of,
    expand_scan,
    types_found_by,
)
from beam_tfio.transforms.read._matching import REPORTS, Match
from beam_tfio.transforms.runners._batching import unpack
from beam_tfio.transforms.runners._capabilities import workers_of
from beam_tfio.transforms.runners._internals import step_before, unique_label


def graph_of(pipeline: beam.Pipeline) -> "BeamGraph":
    # The graph is stored on the pipeline. It refers back to the pipeline through its PCollections,
    # so even a weak dictionary of graphs would keep every pipeline alive.
    if "_beam_tfio_graph" not in vars(pipeline):
        vars(pipeline)["_beam_tfio_graph"] = BeamGraph(pipeline)
    graph: BeamGraph = vars(pipeline)["_beam_tfio_graph"]
    return graph


class BeamGraph:
    def __init__(self, pipeline: beam.Pipeline) -> None:
        self.pipeline = pipeline
        self.checks = JobChecks()
        self.model_hints: Mapping[str, bytes] = {}
        """The resource hints that a command gives to the steps that run models."""
        self._outputs: dict[Node, Outputs] = {}
        """What each node's Beam steps give. Rows are still in blocks there."""
        self._elements: dict[Stream, PCollection] = {}
        """The streams that users can see, as PCollections of single elements."""
        self._streams: dict[PCollection, Stream] = {}
        self._late_types: dict[tuple[Stream, bool], PCollection] = {}
        self._unclaimed_matches: dict[Node, Match] = {}

    def stream_of(self, collection: PCollection) -> Stream:
        waiting = [collection]
        while waiting:
            if waiting[-1] in self._streams:
                waiting.pop()
                continue
            before = step_before(waiting[-1])
            unknown = [
                one for one in (*before.inputs, *before.side_inputs) if one not in self._streams
            ]
            if unknown:
                waiting += unknown
                continue
            current = waiting.pop()
            node = Node(
                ForeignStep(
                    before.keeps_elements,
                    current.is_bounded,
                    not current.windowing.is_default(),
                    before.logic,
                ),
                tuple(self._streams[one] for one in before.inputs),
                side_inputs=tuple(self._streams[one] for one in before.side_inputs),
            )
            # Fill the cache now. Doing it later would recurse through the whole chain of steps,
            # which can overflow the stack.
            _ = node.descriptions
            self._outputs[node] = {MAIN: current}
            self._show(node.stream, current)
        return self._streams[collection]

    def add(self, streams: Iterable[Stream], side_inputs: Mapping[str, Any] | None = None) -> None:
        """Adds the Beam steps that these streams still lack. `side_inputs` are for their own nodes."""
        for node in nodes_behind(streams):
            if node not in self._outputs:
                self.note(node, self._expand(node, side_inputs if node.side_inputs else None))

    def note(self, node: Node, outputs: Outputs) -> None:
        """Records a node's output PCollections, and adds the check of its column names."""
        self._outputs[node] = outputs
        if watched := node.duties.watched_names:
            names = total_of(in_global_window(outputs[FINDINGS]), combined)
            self.checks.add([node], names, functools.partial(judge_names, watched))

    def output(self, stream: Stream) -> PCollection:
        """The stream in the form that our own DoFns take: blocks, single elements or both."""
        self.add([stream])
        return self._elements.get(stream) or self._outputs[stream.node][stream.output]

    def elements(self, stream: Stream) -> PCollection:
        """The stream as a PCollection that any Beam step can take."""
        if stream not in self._elements:
            collection = self.output(stream)
            if not isinstance(stream.node.operation, Join):
                label = "Unpack" + stream.output.removeprefix(MAIN)
                collection = unpack(collection, self._element_type(stream), label)
            self._show(stream, collection)
        return self._elements[stream]

    def follow(self, scan: Node, target: Target) -> bool:
        """Has a scan read only what a sink needs. Returns False if another sink came first.

        The scan's Beam steps are built before the sink is known. But Beam pickles a DoFn for the
        workers only when the pipeline runs, so it can still be told.
        """
        match = self._unclaimed_matches.pop(scan, None)
        if match:
            match.follow(target)
        return match is not None

    def reports_of(self, scan: Node) -> tuple[PCollection, PCollection | None]:
        """A scan's reports, and the outcome of its survey if it has one."""
        return self._outputs[scan][REPORTS], self._outputs[scan].get(SURVEY_REPORT)

    def types_found(self, stream: Stream) -> PCollection | None:
        """KnownTypes to be merged, if the workers find them before the stream's first element."""
        if not stream.description.awaits_survey:
            return None
        return self._late(stream, is_shown=False)

    def types_shown(self, stream: Stream) -> PCollection | None:
        """KnownTypes to be merged, if they are learnt from the blocks as those pass.

        They are complete only after the last block, so only a commit can wait for them.
        """
        if stream.description.shown_by is TypesShownBy.NOTHING:
            return None
        return self._late(stream, is_shown=True)

    @property
    def extras(self) -> set[str]:
        """The package's extras that the readers and steps so far need on the workers."""
        operations = [node.operation for node in self._outputs]
        return {
            extra for one in operations if isinstance(one, (Scan, Step)) for extra in one.extras
        }

    def engines_behind(self, streams: Iterable[Stream]) -> list[PCollection]:
        """For each step upstream that runs models, the names of the engines that ran them."""
        nodes = [node for node in nodes_behind(streams) if node.duties.notes_engines]
        findings = [self._outputs[node][FINDINGS] for node in nodes]
        return [self._step(some, beam.FlatMap(lambda one: one.engines)) for some in findings]

    def _show(self, stream: Stream, collection: PCollection) -> None:
        self._elements[stream] = collection
        self._streams[collection] = stream

    def _expand(self, node: Node, side_inputs: Mapping[str, Any] | None) -> Outputs:
        operation = node.operation
        inputs = tuple(map(self.output, node.inputs))
        if isinstance(operation, Scan):
            on_match = functools.partial(self._unclaimed_matches.__setitem__, node)
            expand = functools.partial(expand_scan, operation, node.duties, on_match)
        elif isinstance(operation, Step):
            given = self._side_inputs_of(node, side_inputs or {})
            expand = functools.partial(_expand_step, node, operation, given)
        else:
            return self._expand_join(node, inputs)
        start = inputs[0] if inputs else self.pipeline
        composite = _Composite(expand)
        if isinstance(operation, Step) and operation.runs_models:
            composite.get_resource_hints().update(self.model_hints)
        outputs: Outputs = start | node.label >> composite
        return outputs

    def _side_inputs_of(self, node: Node, own: Mapping[str, Any]) -> dict[str, Any]:
        given = {SIDE_INPUT_PREFIX + name: view for name, view in own.items()}
        (rows,) = node.inputs
        # Typed blocks carry their own schema, so they skip this side input, which would keep the
        # runner from fusing the steps around it.
        late_types = None if rows.description.is_typed else self.types_found(rows)
        if late_types:
            given[LATE_TYPES] = beam.pvalue.AsList(late_types)
        return given

    def _expand_join(self, node: Node, inputs: Sequence[PCollection]) -> Outputs:
        together = _flattened(inputs, f"{node.label}/Together")
        if not isinstance(node.operation, JoinFailures):
            return {MAIN: together}
        findings = [self._outputs[stream.node][FINDINGS] for stream in node.inputs]
        verdict = self.checks.add_budget(node, _flattened(findings, f"{node.label}/Findings"))
        if verdict is None:
            return {MAIN: together}
        # Whatever waits for the failures then waits for the verdict too.
        wait = beam.Map(lambda failure, _: failure, beam.pvalue.AsList(verdict))
        return {MAIN: together | f"{node.label}/WithinLimits" >> wait.with_output_types(Any)}

    def _element_type(self, stream: Stream) -> Any:
        if stream in self._elements:
            return self._elements[stream].element_type
        operation = stream.node.operation
        if isinstance(operation, Scan):
            return element_type_of(operation)
        assert isinstance(operation, Step)
        given = self._element_type(stream.node.inputs[0])
        if operation.keeps_elements:
            return given
        value = operation.value_type
        pair: Any = getattr(given, "tuple_types", ())
        if not operation.keeps_keys:
            return value
        return beam.typehints.Tuple[pair[0], value] if len(pair) == 2 else Any

    def _late(self, stream: Stream, *, is_shown: bool) -> PCollection:
        """The stream's late types. The Beam steps that compute them are added on the first call."""
        if (stream, is_shown) not in self._late_types:
            self.add([stream])
            node = stream.node
            has_own = is_shown and stream.description.shown_by is TypesShownBy.OWN_BLOCKS
            if has_own or isinstance(node.operation, InferTypes):
                types = self._step(self._outputs[node][FINDINGS], beam.FlatMap(_types_in))
            elif isinstance(node.operation, Scan):
                types = self._step(*types_found_by(node.operation, self._outputs[node]))
            else:
                parts = [self._best_types(one, is_shown=is_shown) for one in node.inputs]
                together = _flattened(parts, unique_label(self.pipeline, "AllTypes"))
                types = self._step(together, beam.Map(_types_after, node.operation))
            self._late_types[stream, is_shown] = types
        return self._late_types[stream, is_shown]

    def _best_types(self, stream: Stream, *, is_shown: bool) -> PCollection:
        late = (self.types_shown(stream) if is_shown else None) or self.types_found(stream)
        if late:
            return late
        known = beam.Create([stream.description.types], reshuffle=False).with_output_types(Any)
        return self.pipeline | unique_label(self.pipeline, "Types") >> known

    def _step(self, collection: PCollection, step: beam.ParDo) -> PCollection:
        label = unique_label(self.pipeline, "Types")
        return in_global_window(collection | label >> step.with_output_types(Any))


class _Composite(beam.PTransform[Any, Any]):
    """Keeps one node's Beam steps together, under the node's label."""

    def __init__(self, expand: Callable[[Any], Outputs]) -> None:
        super().__init__()
        self._expand = expand

    def expand(self, inputs: Any) -> Any:
        return self._expand(inputs)


def _expand_step(
    node: Node, step: Step, given: Mapping[str, Any], elements: PCollection
) -> Outputs:
    if step.ignores_time:
        elements = in_global_window(elements)
    types = node.inputs[0].description.types
    step = step.for_workers(workers_of(elements.pipeline))
    run_step = dofn_for(step, node.duties, types, elements)
    run = functools.partial(
        apply_with_outputs, elements, beam.ParDo(run_step, **given), node.duties
    )
    if step.needs_all_rows:
        return apply_whole_input(step, run)
    return run(dict.fromkeys(step.outputs, Block if step.gives_blocks else Any))


def _flattened(parts: Sequence[PCollection], label: str) -> PCollection:
    if len(parts) == 1:
        return parts[0]
    # A sink's failures have left their windows, and Flatten needs one kind of window.
    differ = any(part.windowing != parts[0].windowing for part in parts)
    if differ and all(part.is_bounded for part in parts):
        parts = list(map(in_global_window, parts))
    return tuple(parts) | label >> beam.Flatten()


def _types_in(findings: Any) -> Any:
    return [] if findings.types is None else [findings.types]


def _types_after(types: Any, operation: Any) -> Any:
    if isinstance(operation, Step):
        return operation.output_types(types)
    is_changed = isinstance(operation, ForeignStep) and not operation.keeps_elements
    return types.as_hint() if is_changed else types
