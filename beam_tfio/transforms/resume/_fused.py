"""Running a graph of DoFns inside one DoFn.

A checkpoint must know that every row read so far has reached a shard, on every branch. No runner
promises that of separate steps. Here a checkpoint is simply the end of a bundle.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError
from beam_tfio.transforms.runners._batching import gives_blocks_as_batches
from beam_tfio.transforms.runners._internals import Primitive

Producer = tuple[str, str | None]
"""The label of the step that gives a PCollection, and its output's tag."""
_ANY_TIME = GlobalWindows.windowed_value(None)
_PARAMETERS = {
    "TimestampParam": _ANY_TIME.timestamp,
    "WindowParam": _ANY_TIME.windows[0],
    "PaneInfoParam": _ANY_TIME.pane_info,
}


class FusedStep:
    def __init__(self, primitive: Primitive) -> None:
        transform, self.label = primitive.transform, primitive.label
        is_plain = type(transform) is not beam.WindowInto and isinstance(transform, beam.ParDo)
        if not (is_plain or isinstance(transform, beam.Flatten)) or primitive.has_side_inputs:
            raise self._refusal("it needs all of the rows at once, or a side input")
        self.fn: Any = transform.fn if is_plain else None
        self.args: tuple[Any, ...] = transform.args if is_plain else ()
        self.kwargs: dict[str, Any] = dict(transform.kwargs) if is_plain else {}
        batch_method = getattr(type(self.fn), "process_batch", beam.DoFn.process_batch)
        self.takes_blocks = batch_method.__annotations__.get("block") is Block
        for name, parameter in _parameters_of(self.fn).items():
            wanted = getattr(parameter.default, "param_id", "")
            if wanted and wanted not in _PARAMETERS:
                raise self._refusal(f"it asks for {wanted}")
            self.kwargs |= {name: _PARAMETERS[wanted]} if wanted else {}
        if self.fn and getattr(self.fn.process, "__func__", None) is beam.DoFn.process:
            raise self._refusal("it takes only batches; use MapBatches")

    def _refusal(self, reason: str) -> OptionError:
        return OptionError(
            f"The step {self.label} cannot be resumed: {reason}. Move it to a job of its own."
        )


def _parameters_of(fn: beam.DoFn | None) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(fn.process).parameters if fn else {}
    except ValueError:
        return {}  # A builtin has no signature.


class FusedSteps:
    def __init__(self, primitives: Sequence[Primitive], collected: Sequence[Producer]) -> None:
        """The first step is the source."""
        primitives = [one for one in primitives if not isinstance(one.transform, beam.Impulse)]
        self.steps = list(map(FusedStep, primitives))
        self._consumers: dict[Producer, list[FusedStep]] = defaultdict(list)
        for primitive, step in zip(primitives, self.steps, strict=True):
            for producer in primitive.inputs:
                self._consumers[producer].append(step)
        self._collected: dict[Producer, list[Any]] = {producer: [] for producer in collected}

    def call_all(self, method: str) -> None:
        for step in self.steps:
            if step.fn:
                getattr(step.fn, method)()

    def feed(self, item: Any) -> None:
        self._process(self.steps[0], item, is_batch=False)

    def finish_bundle(self) -> dict[Producer, list[Any]]:
        """Gives what has been collected since the last call."""
        for step in self.steps:
            self._pass_on(step, step.fn and step.fn.finish_bundle())
        collected, self._collected = self._collected, {producer: [] for producer in self._collected}
        return collected

    def _process(self, step: FusedStep, value: Any, *, is_batch: bool) -> None:
        if step.fn is None:
            self._emit((step.label, None), value, is_batch=is_batch)
        elif is_batch and step.takes_blocks:
            self._pass_on(step, step.fn.process_batch(value, *step.args, **step.kwargs))
        else:
            for element in value if is_batch else [value]:
                self._pass_on(step, step.fn.process(element, *step.args, **step.kwargs))

    def _pass_on(self, step: FusedStep, outputs: Iterable[Any] | None) -> None:
        for output in outputs or ():
            is_tagged = isinstance(output, beam.pvalue.TaggedOutput)
            tag, value = (output.tag, output.value) if is_tagged else (None, output)
            value = value.value if isinstance(value, WindowedValue) else value
            self._emit((step.label, tag), value, is_batch=gives_blocks_as_batches(step.fn))

    def _emit(self, producer: Producer, value: Any, *, is_batch: bool) -> None:
        if producer in self._collected:
            self._collected[producer].append(value)
        for step in self._consumers.get(producer, ()):
            self._process(step, value, is_batch=is_batch)
