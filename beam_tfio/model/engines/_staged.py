"""A model whose float arithmetic runs in an engine, and whose other ops stay in TensorFlow."""

from collections.abc import Callable, Sequence

import numpy as np

from beam_tfio._threads import is_shutting_down
from beam_tfio.model._signature import Signature, TensorSpec
from beam_tfio.model.engines._cores import Core, CoreCall, Declined, Port
from beam_tfio.model.engines._cutting import Stage, Unsuited, cut, tensor_name
from beam_tfio.model.engines._flattening import flattened
from beam_tfio.model.loading._packed_strings import graph_feed
from beam_tfio.model.loading._tensorflow import GraphFeed, SavedRunner, Tensors


class CutModel:
    """A model cut into stages, for calls with the same inputs as `sample`. All engines share it."""

    def __init__(
        self,
        saved: SavedRunner,
        signature: Signature,
        sample: Tensors,
        outputs: Sequence[TensorSpec],
    ) -> None:
        graph = saved.graph_of(signature)
        self._signature = graph.signature
        wanted = {spec.name for spec in outputs}
        self._outputs = {
            spec.name: list(map(tensor_name, spec.tensors))
            for spec in graph.signature.outputs
            if spec.name in wanted
        }
        self._input_names = set(sample)
        self._sample = self._feed_of(sample)
        fetched = [tensor for tensors in self._outputs.values() for tensor in tensors]
        flat, self._results = flattened(graph.definition, self._sample, fetched)
        self._stages = cut(flat, self._sample, list(self._results.values()))
        self._graph = graph.adopt(flat)

    @property
    def weights(self) -> int:
        """How many numbers the cores' constants hold, as far as their shapes are known."""
        constants = {name for stage in self._stages if stage.is_core for name in stage.constants}
        return sum(self._graph.tensor(name).shape.num_elements() or 0 for name in constants)

    def engine(self, build: Callable[[Core], CoreCall]) -> "StagedRunner":
        """Builds each core in turn, and runs the sample through it to see the next one's inputs."""
        values = dict(self._sample)
        calls = []
        for stage in self._stages:
            if is_shutting_down():
                raise Unsuited("the program has ended")
            calls.append(build(self._core(stage, values)) if stage.is_core else None)
            if any(later.is_core for later in self._stages[len(calls) :]):
                values |= self._run_stage(stage, calls[-1], values)
        return StagedRunner(self, calls)

    def run(self, calls: Sequence[CoreCall | None], feeds: Tensors) -> Tensors:
        if feeds.keys() != self._input_names:
            raise Declined("it has other inputs")
        values = self._feed_of(feeds)
        for stage, call in zip(self._stages, calls, strict=True):
            values |= self._run_stage(stage, call, values)
        return {
            name: [values[self._results[tensor]] for tensor in tensors]
            for name, tensors in self._outputs.items()
        }

    def _feed_of(self, feeds: Tensors) -> dict[str, np.ndarray]:
        feed = graph_feed(self._signature, feeds)
        return {tensor_name(name): value for name, value in feed.items()}

    def _run_stage(self, stage: Stage, call: CoreCall | None, values: GraphFeed) -> GraphFeed:
        feed = {name: values[name] for name in stage.inputs}
        if call is None:
            return self._graph.call(feed, stage.outputs, stage.checks)
        inputs = list(feed.values())
        _decline_unless_finite(inputs)
        outputs = call(inputs)
        _decline_unless_finite(outputs)
        return dict(zip(stage.outputs, outputs, strict=True))

    def _core(self, stage: Stage, values: GraphFeed) -> Core:
        def port(role: str, index: int, name: str) -> Port:
            tensor = self._graph.tensor(name)
            # An engine needs the rank, which the graph may leave open.
            shape = tensor.shape.with_rank(np.ndim(values[name])) if name in values else None
            sizes = None if shape is None else tuple(shape.as_list())
            dtype = np.dtype(tensor.dtype.as_numpy_dtype)
            return Port(name, f"beam_tfio_{role}_{index}", dtype, sizes)

        return Core(
            stage.nodes,
            [port("input", index, name) for index, name in enumerate(stage.inputs)],
            [port("output", index, name) for index, name in enumerate(stage.outputs)],
            self._graph.call({}, stage.constants),
        )


class StagedRunner:
    def __init__(self, model: CutModel, calls: Sequence[CoreCall | None]) -> None:
        self._model = model
        self._calls = calls

    def run(self, signature: Signature, feeds: Tensors, outputs: Sequence[TensorSpec]) -> Tensors:
        return self._model.run(self._calls, feeds)


def _decline_unless_finite(arrays: Sequence[np.ndarray]) -> None:
    """Leaves calls with NaN or infinity to the saved graph, because engines disagree on those.

    For example, a fused ReLU can turn NaN into 0, which would give a bad row a plausible score.
    """
    for array in arrays:
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise Declined("it has values that are not finite")
