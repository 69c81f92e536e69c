"""The pipeline behind `beam-tfio predict`."""

import logging
from dataclasses import dataclass
from typing import Any

from beam_tfio._blocks import ListBlock
from beam_tfio._errors import DataError, OptionError
from beam_tfio.examples._columns import SOURCE_FILE, SOURCE_OFFSET
from beam_tfio.jobs._input import RecordInput
from beam_tfio.jobs._output import RECORDS, Output
from beam_tfio.jobs._run import Execution, Job, Outcome
from beam_tfio.model._plan import ALWAYS_A_LIST, ModelOptions, Plan
from beam_tfio.model._preview import Preview, preview
from beam_tfio.model._tensorflow import require_tensorflow
from beam_tfio.transforms._examples import EncodeExamples
from beam_tfio.transforms._predict import Predict
from beam_tfio.transforms._runners import cores, is_embedded, parallelism

_PREVIEW_ROWS = 32
_LOG = logging.getLogger("beam_tfio")


@dataclass(frozen=True)
class PredictJob:
    model: str
    model_options: ModelOptions
    input: RecordInput
    output: Output
    max_errors: int = 0
    with_source: bool = False
    redistribute: bool | None = None
    """None decides from the sizes of the files."""


def check_predict(job: PredictJob, plan: Plan) -> Preview:
    """Everything that can be checked without running the model. Writes nothing."""
    columns = {
        *(spec.name for spec in plan.outputs),
        *(k.removesuffix(ALWAYS_A_LIST) for k in plan.keep),
    }
    if job.with_source and (plan.prediction_logs or columns & {SOURCE_FILE, SOURCE_OFFSET}):
        raise OptionError(
            f"--with-source adds the columns {SOURCE_FILE} and {SOURCE_OFFSET}, which this output "
            "has no room for. Leave it out."
        )
    first = next(job.input.first_blocks(), ListBlock([]))
    found = (
        preview(plan, first.slice(0, min(len(first), _PREVIEW_ROWS))) if len(first) else Preview()
    )
    if found.misfit:
        raise DataError(found.misfit)
    if len(found.problems) > job.max_errors:
        all_bad = len(found.problems) == found.rows
        raise DataError(
            found.problems[0] + ("" if all_bad else " To set bad rows aside, use --max-errors.")
        )
    for name in found.absent:
        _LOG.warning("None of the first %d rows has the kept field %r.", found.rows, name)
    job.output.check_is_free()
    return found


def run_predict(job: PredictJob, execution: Execution) -> Outcome:
    with Job(execution) as running:
        pipeline, options = running.pipeline, job.model_options.copy()
        if is_embedded(pipeline) and parallelism(pipeline) > 1 and not options.get("threads"):
            options["threads"] = max(1, cores() // parallelism(pipeline))
        predict = Predict(job.model, **options)
        plan = predict._fn._plan
        check_predict(job, plan)
        if is_embedded(pipeline):
            require_tensorflow()

        redistribute = job.redistribute
        if redistribute is None:
            redistribute = job.input.would_leave_workers_idle(pipeline)
        instances = job.input.read(pipeline, with_source=job.with_source, redistribute=redistribute)
        checks: tuple[Any, ...] = ()
        if job.max_errors:
            # The threshold is for a run in which every row fails, however few there are.
            tolerant = predict.with_exception_handling(
                max_errors=job.max_errors, threshold=1 - 1e-12
            )
            result = instances | "Predict" >> tolerant
            rows, checks = result.rows, result._checks
            job.output.write_failures(result.failures, checks)
        else:
            rows = instances | "Predict" >> predict
        running.show_progress_of(rows)
        if job.output.format == RECORDS and not plan.prediction_logs:
            rows |= "Encode" >> EncodeExamples(flatten=True)
        _ = rows | "Write" >> job.output.sink()._commit_after(*checks)
        outcome = running.run([job.output.names(), job.output.failure_names])
    # Some runners report no counters, and then it is not known that no row failed.
    none_failed = outcome.counters["rows_predicted"] and not outcome.counters["rows_failed"]
    if outcome.is_finished and (none_failed or not job.max_errors):
        job.output.drop_failure_files()
    return outcome
