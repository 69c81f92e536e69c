"""The only module that touches Beam's private parts.

Each is looked up when it is needed. If a later Beam lacks one, the result is a slower path or a
clear error, and never a failed import.
"""

import contextlib
import importlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import PCollection
from apache_beam.runners.runner import PipelineRunner
from apache_beam.transforms.userstate import is_stateful_dofn

from beam_tfio._errors import JobError

_KEEPING_TRANSFORMS = (beam.Flatten, beam.Partition, beam.Reshuffle, beam.WindowInto)


def find(module: str, name: str) -> Any:
    """A name from a module of Beam's, or None if this Beam has no such thing."""
    try:
        return getattr(importlib.import_module(f"apache_beam.{module}"), name, None)
    except ImportError:
        return None


def require(module: str, name: str, purpose: str) -> Any:
    found = find(module, name)
    if found is None:
        raise JobError(
            f"{purpose} needs apache_beam.{module}.{name}, which Beam {beam.__version__} lacks. "
            "Upgrade beam-tfio, or use an earlier Beam."
        )
    return found


class StepBefore(NamedTuple):
    inputs: list[PCollection]
    side_inputs: list[PCollection]
    keeps_elements: bool
    logic: object = None
    """The value for `ForeignStep.logic`."""


def step_before(collection: PCollection) -> StepBefore:
    """What the transform that gives a PCollection takes, and whether it leaves its elements alone."""
    step = collection.producer
    if step is None:
        return StepBefore([], [], keeps_elements=False)
    outer = step
    while outer is not None:
        if type(outer.transform) in _KEEPING_TRANSFORMS:
            logic: object = None if type(outer.transform) is beam.Partition else ()
            return StepBefore(_collections_in(outer.inputs), [], keeps_elements=True, logic=logic)
        outer = outer.parent
    side_inputs = [side.pvalue for side in step.side_inputs]
    transform = step.transform
    logic = None
    if isinstance(transform, beam.ParDo) and not is_stateful_dofn(transform.fn):
        logic = transform.fn, transform.args, transform.kwargs, collection.tag
    return StepBefore(_collections_in(step.inputs), side_inputs, is_filter(transform), logic)


def is_filter(transform: object) -> bool:
    # Filter is a function that wraps its predicate in a FlatMap.
    wrapped = getattr(getattr(getattr(transform, "fn", None), "_fn", None), "__code__", None)
    return getattr(wrapped, "co_qualname", None) == "Filter.<locals>.<lambda>"


def without_label(transform: Any) -> Any:
    """The transform behind `"Label" >> transform`."""
    named = find("transforms.ptransform", "_NamedPTransform")
    return transform.transform if named and isinstance(transform, named) else transform


def has_several_outputs(transform: object) -> bool:
    """Whether it is what `ParDo.with_outputs` gives."""
    return isinstance(transform, find("transforms.core", "_MultiParDo") or ())


def _collections_in(inputs: Sequence[object]) -> list[PCollection]:
    return [one for one in inputs if isinstance(one, beam.pvalue.PCollection)]


def unique_label(pipeline: beam.Pipeline, label: str) -> str:
    return f"{label}{len(pipeline.applied_labels)}"


def hide_rebatching_warning(batch_type: type) -> None:
    """Hides Beam's warning that these batches are rebatched element by element. They are not."""
    warnings.filterwarnings(
        "ignore", f"(?s)Input to operation .* rebatched from type {batch_type!r}"
    )


def teach_bundle_based_runner(explode: Callable[[Any], Iterator[Any]]) -> bool:
    """Adds the method for batches that the bundle-based runner lacks. Returns whether that worked.

    DirectRunner falls back on that runner for some streaming jobs.
    """

    def receive_batch(receiver: Any, batch: Any) -> None:
        for element in batch.as_windowed_values(explode):
            receiver.receive(element)

    tagged = find("runners.direct.transform_evaluator", "_TaggedReceivers")
    receivers = (
        find("runners.direct.bundle_factory", "_Bundle"),
        getattr(tagged, "NullReceiver", None),
    )
    for receiver in filter(None, receivers):
        if "receive_batch" not in vars(receiver):
            receiver.receive_batch = receive_batch
    return all(receivers)


def embedded_runner(worker_command: str | None = None) -> PipelineRunner:
    runner: Callable[..., PipelineRunner] = require(
        "runners.portability.fn_api_runner", "FnApiRunner", "Running a job here"
    )
    if worker_command is None:
        return runner()
    environment = require("transforms.environments", "SubprocessSDKEnvironment", "--workers")
    return runner(default_environment=environment.from_command_string(worker_command))


def run_worker(arguments: list[str]) -> None:
    require("runners.worker.sdk_worker_main", "main", "--workers")(arguments)


def reshuffle_per_key() -> Any:
    per_key = find("transforms.util", "ReshufflePerKey")
    return per_key() if per_key else beam.Reshuffle()


def pipeline_option_parser(**options: Any) -> Any:
    """A parser that knows every pipeline option, or None if Beam does not tell which there are."""
    parser_class = find("options.pipeline_options", "_BeamArgumentParser")
    with contextlib.suppress(AttributeError, TypeError):
        parser = parser_class(**options)
        for group in PipelineOptions.__subclasses__():
            group._add_argparse_args(parser)
        return parser
    return None
