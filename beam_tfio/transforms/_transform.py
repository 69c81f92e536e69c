"""The base of our transforms. Each only adds a scan, a step or a destination to the job so far."""

import copy
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, ParamSpec, Self

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSideInput, PCollection

from beam_tfio._errors import OptionError
from beam_tfio.columns.conversion._frames import Frame
from beam_tfio.steps._checks import Budget
from beam_tfio.steps._graph import Stream, failures_of
from beam_tfio.steps._loop import LocalStep
from beam_tfio.steps._running import Duties
from beam_tfio.steps._step import Step
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._reporting import display_items

P = ParamSpec("P")


class RowsAndFailures(NamedTuple):
    rows: Any
    """The good rows, or for a sink, the paths that it wrote."""
    failures: Any


class JobTransform(beam.PTransform[Any, Any]):
    @abstractmethod
    def add_to(self, given: Any) -> Any:
        """Does to streams what `expand` does to PCollections. A source is given None."""

    def expand(self, given: Any) -> Any:
        first = given[0] if isinstance(given, tuple) else given
        graph = graph_of(first.pipeline)
        streams = each_of(given, beam.pvalue.PCollection, graph.stream_of)
        result = self.add_to(None if isinstance(given, beam.pvalue.PBegin) else streams)
        return each_of(result, Stream, graph.elements)


class TransformWithFailures(JobTransform):
    """A transform that can set bad rows aside."""

    _budget: Budget | None = None

    def with_exception_handling(
        self, *, threshold: float = 1.0, max_errors: int | None = None
    ) -> Self:
        """Makes the result `(rows, failures)`, with a `Failure` for each row that is bad.

        The sinks that this step feeds commit only if the limits hold.

        Args:
            threshold: The job fails if a greater fraction of a window's rows fails.
            max_errors: The job fails if a greater number does.
        """
        return self._changed(_budget=Budget(threshold, max_errors))

    def _new_budget(self) -> Budget | None:
        """Each use of the transform has a budget of its own."""
        return self._budget and dataclasses.replace(self._budget)

    def _changed(self, **attributes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other


class StepTransform(TransformWithFailures):
    """Applies one step."""

    step: Step
    side_views: Mapping[str, AsSideInput] = MappingProxyType({})
    """The side inputs among the step's arguments."""
    _local: LocalStep | None = None

    def default_label(self) -> str:
        return self.step.label if hasattr(self, "step") else super().default_label()

    def with_exception_handling(
        self, *, threshold: float = 1.0, max_errors: int | None = None
    ) -> Self:
        if not self.step.can_set_rows_aside:
            raise OptionError(f"{self.step.name} has no bad rows to set aside.")
        return super().with_exception_handling(threshold=threshold, max_errors=max_errors)

    def apply_to(self, rows: Frame) -> pa.Table:
        """Runs the step with no pipeline, on a pyarrow.Table or a DataFrame. Gives a Table.

        Limit, Pack, Shuffle and Split run only in a pipeline.
        A class of MapBatches is built once for all such calls. A pipeline never gets that instance.
        """
        if self.step.needs_all_rows or len(self.step.outputs) > 1:
            raise OptionError(f"{self.step.name} runs only in a pipeline.")
        if self.side_views:
            raise OptionError("A side input needs a pipeline. Give apply_to the value itself.")
        if self._local is None:
            self._local = LocalStep(self.step)
        return self._local.apply_to(rows)

    def expand(self, given: PCollection) -> Any:
        graph = graph_of(given.pipeline)
        side_inputs = tuple(graph.stream_of(view.pvalue) for view in self.side_views.values())
        result = self.add_to(graph.stream_of(given), side_inputs)
        each_of(result, Stream, lambda stream: graph.add([stream], self.side_views))
        return each_of(result, Stream, graph.elements)

    def add_to(self, given: Stream, side_inputs: tuple[Stream, ...] = ()) -> Any:
        node = given.node_for(self.step, Duties(self._new_budget()), "Apply", side_inputs)
        streams = [Stream(node, output) for output in self.step.outputs]
        return with_failures(self.step.arrange(streams), streams[0])

    def display_data(self) -> dict[str, object]:
        return display_items(self.step.shown())


def transform_of(step_class: Callable[P, Step]) -> Callable[P, StepTransform]:
    """The public transform for a step. It has the step's name, arguments and docstring."""

    make: Any = step_class

    @functools.wraps(make.__init__)
    def construct(self: StepTransform, /, *arguments: Any, **options: Any) -> None:
        StepTransform.__init__(self)
        self.side_views = {
            name: value for name, value in options.items() if isinstance(value, AsSideInput)
        }
        # The step gets None for each side input. The real value arrives in each block's Context.
        self.step = make(*arguments, **options | dict.fromkeys(self.side_views))

    members = {"__init__": construct, "__doc__": step_class.__doc__, "__module__": "beam_tfio"}
    return type(step_class.__name__, (StepTransform,), members)


def with_failures(result: Any, last: Stream) -> Any:
    """The result, and its failures too if the node of `last` sets any aside."""
    if last.node.duties.budget is None:
        return result
    return RowsAndFailures(result, failures_of([last]))


def each_of(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Changes each item of that kind in a transform's input or result, which may be a dict or tuple."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: each_of(item, kind, change) for key, item in value.items()}
    if isinstance(value, RowsAndFailures):
        return RowsAndFailures(*(each_of(item, kind, change) for item in value))
    if isinstance(value, (list, tuple)):
        return tuple(each_of(item, kind, change) for item in value)
    return value
