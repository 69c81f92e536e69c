"""Running steps in a plain loop, with no Beam: for `apply_to`, local prediction and resumable tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio.columns._elements import Gatherer, as_batch
from beam_tfio.columns._joining import concat
from beam_tfio.columns.conversion._frames import Frame, from_frame, to_frame
from beam_tfio.steps._checks import Findings, combined, judge_names, names_to_watch
from beam_tfio.steps._graph import Node, Stream
from beam_tfio.steps._running import FINDINGS, Duties, Output, StepRunner
from beam_tfio.steps._step import MAIN, Context, Description, Step, Workers


class Loop:
    """Passes each block through a graph of steps, on all of its branches."""

    def __init__(self, nodes: Sequence[Node], kept: Iterable[Stream], workers: Workers) -> None:
        """`nodes` must be in topological order. `finish` returns the `kept` streams' values."""
        self._consumers: dict[Stream, list[Node]] = defaultdict(list)
        for node in nodes:
            for stream in node.inputs:
                self._consumers[stream].append(node)
        self._runners = {
            node: StepRunner(node.operation.for_workers(workers), node.duties)
            for node in nodes
            if isinstance(node.operation, Step)
        }
        self._gatherers = {node: Gatherer() for node in self._runners}
        self._kept: dict[Stream, list[Any]] = {stream: [] for stream in kept}

    def pass_on(self, node: Node, outputs: Iterable[Output]) -> None:
        for output in outputs:
            self._send(Stream(node, output.name), output.value)

    def finish(self) -> dict[Stream, list[Any]]:
        """Flushes every step, and returns the `kept` streams' values since the last call."""
        for node, runner in self._runners.items():
            self._process(node, self._gatherers[node].drain())
            self.pass_on(node, runner.finish())
        collected = self._kept
        self._kept = {stream: [] for stream in collected}
        return collected

    def stop(self) -> None:
        for runner in self._runners.values():
            runner.stop()

    def _send(self, stream: Stream, value: Any) -> None:
        if stream in self._kept:
            self._kept[stream].append(value)
        if isinstance(value, Block) and not len(value):
            return
        for node in self._consumers.get(stream, ()):
            if node in self._runners:
                self._process(node, self._gatherers[node].add(value))
            else:
                self._send(node.stream, value)

    def _process(self, node: Node, blocks: Iterable[Block]) -> None:
        for block in blocks:
            context = Context(node.inputs[0].description.types)
            self.pass_on(node, self._runners[node].process(block, context))


class LocalStep:
    """One step with no pipeline. It starts at once, and can be run on several inputs in turn."""

    def __init__(self, step: Step, given: Description = Description()) -> None:  # noqa: B008
        self._watched = names_to_watch(step.named_columns(), given)
        self._runner = StepRunner(step.fitted_to(given), Duties(watched_names=self._watched))
        self._runner.start()
        self._types_its_output = step.gives_typed_blocks(Description())

    def run(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The step's output. After the last block, it raises if an option named a missing column."""
        findings: list[Findings] = []
        for output in self._outputs(blocks):
            if output.name == FINDINGS:
                findings.append(output.value)
            elif output.name == MAIN:
                yield output.value
        judge_names(self._watched, combined(findings))

    def apply_to(self, rows: Frame) -> pa.Table:
        results = list(self.run([from_frame(rows)]))
        if not results:
            return pa.table({})
        together = as_batch(concat(results))
        return to_frame(together.typed() if self._types_its_output else together, "arrow")

    def _outputs(self, blocks: Iterable[Block]) -> Iterator[Output]:
        try:
            for block in blocks:
                yield from self._runner.process(block, Context())
            yield from self._runner.finish()
        except BaseException:
            self._runner.stop()  # The rows that it holds must not join those of the next input.
            raise
