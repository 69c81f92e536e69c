"""The job behind `beam-tfio predict`."""

import contextlib
import functools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import apache_beam as beam

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError, OptionError
from beam_tfio._threads import cores
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import SOURCE_FILE, SOURCE_OFFSET
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema import canonical_schema
from beam_tfio.columns.conversion._frames import from_frame
from beam_tfio.datasets.ledger._target import Recipe
from beam_tfio.examples._floats import FloatStorage
from beam_tfio.jobs._builder import JobBuilder
from beam_tfio.jobs._input import JobInput
from beam_tfio.jobs._metrics_log import MetricsLog
from beam_tfio.jobs._output import OutputOptions, rows_written
from beam_tfio.jobs._row_steps import DryRun, RowOptions
from beam_tfio.jobs.launch._channel import Channel
from beam_tfio.jobs.launch._run import Execution, JobResult, Launch
from beam_tfio.jobs.launch._shipping import prepare_workers
from beam_tfio.model._options import ModelOptions, Models, names_in
from beam_tfio.model._scoring import Scoring, make_scoring
from beam_tfio.model.engines._openvino import require_openvino
from beam_tfio.model.feeding._named_fields import check_named_fields
from beam_tfio.model.feeding._preview import Preview, preview
from beam_tfio.model.feeding._row_types import prediction_types, types_for_text
from beam_tfio.model.loading._tensorflow import require_tensorflow
from beam_tfio.steps._columns import Select
from beam_tfio.steps._examples import EncodeExamples
from beam_tfio.steps._job import Job
from beam_tfio.steps._predict import Predict
from beam_tfio.steps._recipe import recipe_of_steps
from beam_tfio.steps._redistribute import Redistribute
from beam_tfio.steps._step import Step
from beam_tfio.transforms.runners._capabilities import (
    is_embedded,
    is_on_this_machine,
    parallelism,
)

_PREVIEW_ROWS = 32
_SOURCE_COLUMNS = (SOURCE_FILE, SOURCE_OFFSET)
_LOG = logging.getLogger("beam_tfio")


@dataclass(frozen=True)
class PredictRequest:
    """What the user has asked for."""

    model: Models
    model_options: ModelOptions
    input: JobInput
    output: OutputOptions
    before: RowOptions
    after: RowOptions
    """The steps before the model, and after it."""
    max_errors: int = 0
    with_source: bool = False
    redistribute: bool | None = None
    """None decides from the sizes of the files."""
    metrics_log: MetricsLog | None = None
    floats: str | None = None

    def recipe(self, scoring: Scoring) -> Recipe:
        steps = [*self.before.all_steps, Predict(scoring), *self.after.all_steps]
        options = self.input.options, self.with_source, self.floats, self.output.raw_csv
        return recipe_of_steps(steps, options, scoring.provenance)


class CheckedRequest(NamedTuple):
    """The result of `check_predict`: how to read, and the steps before and after the model."""

    preview: Preview
    reads_rows: bool
    before: Sequence[Step]
    after: Sequence[Step]


def scoring_of(request: PredictRequest) -> Scoring:
    """Reads the models' descriptions."""
    options = request.model_options.copy()
    kept = names_in(options.get("keep"))
    if request.with_source and request.before.has_function:
        # After a --map function, the source columns are ordinary columns, and so must be kept.
        options["keep"] = [*_SOURCE_COLUMNS, *kept]
    scoring = make_scoring(request.model, **options)
    is_taken = not {*scoring.output_columns, *kept}.isdisjoint(_SOURCE_COLUMNS)
    if request.with_source and (scoring.prediction_logs or is_taken):
        raise OptionError(
            f"--with-source adds the columns {SOURCE_FILE} and {SOURCE_OFFSET}, which this output "
            "has no room for. Leave it out."
        )
    return scoring


def check_predict(request: PredictRequest, scoring: Scoring) -> CheckedRequest:
    """Everything that can be checked without running the model. Writes nothing."""
    source = request.input
    options = request.before
    is_raw = any(plan.feed == "raw" for plan in scoring.plans)
    if request.after.needs_columns and scoring.prediction_logs:
        raise OptionError("A PredictionLog has no columns. Leave out the --then options.")
    if options.needs_columns and source.holds_records and is_raw:
        raise OptionError("--feed raw needs the records as they are. Leave out the row options.")
    unread = source.narrow_for(options)
    old_names = {new: old for old, new in options.rename.items()}
    source.read_text_as({old_names.get(n, n): t for n, t in types_for_text(scoring).items()})
    # Records are read as rows if the job needs columns from the folders' names. With `--keep *`, so
    # are records with no manifest, because that gives each feature one type in all records.
    is_unlisted = source.holds_records and not all(file.schema for file in source.files)
    used = set(scoring.keep.names)
    for plan in scoring.plans:
        used.update(*map(plan.fields_for, plan.signature.names_taken or ()))
    outside = source.outside_columns
    needs_rows = (outside or is_unlisted) if scoring.keep.is_everything else outside & used
    as_rows = options.needs_columns or not source.holds_records or bool(needs_rows and not is_raw)
    before: Sequence[Step] = []
    first: Block | None
    if options.needs_columns:
        trial = DryRun(source.first_rows(with_values=True), tolerant=request.max_errors > 0)
        before = trial.ordered(options.steps) + trial.run(options.selection(unread))
        first = None if trial.rows is None else from_frame(trial.rows)
    else:
        first = source.first_block(as_rows=as_rows)
    found = preview(scoring, first.slice(0, min(len(first), _PREVIEW_ROWS))) if first else Preview()
    if found.misfit:
        raise DataError(found.misfit)
    if len(found.problems) > request.max_errors:
        all_bad = len(found.problems) == found.rows
        raise DataError(
            found.problems[0] + ("" if all_bad else " To set bad rows aside, use --max-errors.")
        )
    request.output.check(source.files, keeps_rows=False)
    known = KnownTypes() if options.needs_columns else KnownTypes.of_records(source.files)
    if isinstance(first, RowBatch):
        known = KnownTypes.exact(canonical_schema(first.schema))
    has_all_columns = not options.has_function and not source.leaves_types_to_workers
    if known.is_exact and has_all_columns:
        check_named_fields(scoring, known.schema)
    else:
        for name in sorted(set(found.absent) - set(_SOURCE_COLUMNS)):
            _LOG.warning("None of the first %d rows has the kept field %r.", found.rows, name)
    predictions = prediction_types(scoring, known if scoring.keep.is_everything else KnownTypes())
    rows = predictions.schema.empty_table() if predictions.is_known else None
    trial = DryRun(rows, tolerant=True)
    after = trial.ordered(request.after.steps) + trial.run(request.after.selection())
    trial.run([Select(request.output.partition_by)])
    return CheckedRequest(found, as_rows, [*before, *options.thinning()], after)


def run_predict(request: PredictRequest, scoring: Scoring, execution: Execution) -> JobResult:
    log = request.metrics_log
    output = request.output
    with Launch(execution, log.on_message if log else None) as launch:
        pipeline = launch.pipeline
        _prepare_workers(request, pipeline, scoring)
        interval = output.checkpoint_interval
        request.input.leaves_types_to_workers = not is_on_this_machine(pipeline) and not interval
        checked = check_predict(request, scoring)
        if is_on_this_machine(pipeline):
            require_tensorflow()
            if any(plan.needs_openvino for plan in scoring.plans):
                require_openvino()
        if is_embedded(pipeline) and parallelism(pipeline) > 1:
            scoring = scoring.for_workers(max(1, cores() // parallelism(pipeline)))
        redistribute = request.redistribute
        if redistribute is None:
            redistribute = not interval and request.input.would_leave_workers_idle(pipeline)
        job = predict_job(request, scoring, checked, launch.channel, redistribute=redistribute)
        with log or contextlib.nullcontext():
            outcome = launch.run(job, output.location, interval)
            if outcome.is_finished and log:
                rows_in = rows_written(output)
                log.finish(outcome, rows_in(output.names()), rows_in(output.failure_names))
    return outcome


def predict_job(
    request: PredictRequest,
    scoring: Scoring,
    checked: CheckedRequest,
    channel: Channel | None = None,
    *,
    redistribute: bool = False,
) -> Job:
    scan = request.input.scan(
        as_rows=checked.reads_rows,
        limit=request.before.rows_to_read(request.max_errors),
        with_source=request.with_source,
    )
    on_batch = None
    if channel and request.metrics_log:
        on_batch = functools.partial(_send_latency, channel)
    builder = JobBuilder(request.output, request.max_errors, channel)
    instances = builder.read(scan)
    if redistribute:
        instances = builder.then(instances, [Redistribute()])
    predictions = builder.then(instances, [*checked.before, Predict(scoring, on_batch)])
    builder.show_progress_of(predictions)
    rows = builder.then(predictions, checked.after)
    encoder = None
    if request.output.holds_records and not scoring.prediction_logs:
        encoder = EncodeExamples(floats=_float_storage(request, scoring), flatten=True)
    return builder.job({"": rows}, encoder, request.recipe(scoring))


def _float_storage(request: PredictRequest, scoring: Scoring) -> FloatStorage:
    """By default, kept columns are stored exactly, because they are often ids or amounts."""
    if request.floats:
        return FloatStorage(request.floats)

    def as_written(names: Iterable[str]) -> frozenset[str]:
        return frozenset(request.after.rename.get(name, name) for name in names)

    if scoring.keep.is_everything:
        computed = [*scoring.output_columns, *request.after.columns_added]
        return FloatStorage(exact_except=as_written(computed))
    return FloatStorage(exact_columns=as_written(scoring.keep.names))


def _send_latency(channel: Channel, rows: int, seconds: float) -> None:
    channel.send("latency", seconds)


def _prepare_workers(request: PredictRequest, pipeline: beam.Pipeline, scoring: Scoring) -> None:
    models = [plan.model for plan in scoring.plans]
    extras = [*scoring.extras, *request.before.extras, *request.after.extras, *request.input.extras]
    extras += request.output.extras
    data = [*request.input.places_read, request.output.names().directory]
    prepare_workers(pipeline, data, [model.location for model in models], extras)
