"""`beam-tfio predict`."""

from argparse import Namespace

import pyarrow as pa

from beam_tfio.cli._changes import is_up_to_date, show_dry_run
from beam_tfio.cli._jobs import (
    execution_of,
    input_of,
    output_format,
    output_of,
    row_options_after_model,
    row_options_of,
)
from beam_tfio.cli._model_options import models_of
from beam_tfio.cli._report import report
from beam_tfio.cli._terminal import amount, print_table, progress, say
from beam_tfio.cli._values import storage_options
from beam_tfio.columns._schema import spell_type
from beam_tfio.datasets.writing._earlier import refuse_for_earlier_output
from beam_tfio.jobs._metrics_log import MetricsLog
from beam_tfio.jobs._output import RECORDS
from beam_tfio.jobs._predict import (
    PredictRequest,
    check_predict,
    predict_job,
    run_predict,
    scoring_of,
)
from beam_tfio.jobs.launch._pipeline_options import check_flags
from beam_tfio.jobs.launch._run import describe_empty_job
from beam_tfio.model._plan import Plan
from beam_tfio.model._scoring import Scoring
from beam_tfio.model.feeding._calls import CallShape, output_fields


def predict(arguments: Namespace) -> None:
    check_flags(arguments.pipeline_flags)
    writes_logs = arguments.format == "prediction-log"
    models, model_options = models_of(arguments)
    job_storage = storage_options(arguments, "output")
    output = output_of(arguments, RECORDS if writes_logs else output_format(arguments), "auto")
    if not arguments.dry_run:
        output.recover()
    rows = row_options_of(arguments)
    request = PredictRequest(
        models,
        model_options,
        input_of(arguments, rows),
        output,
        rows,
        row_options_after_model(arguments),
        arguments.max_errors,
        arguments.with_source,
        arguments.redistribute,
        arguments.metrics_logdir and MetricsLog(arguments.metrics_logdir, job_storage),
        arguments.floats,
    )
    scoring = scoring_of(request)
    if output.follows_input:
        request.input.follow(output.target(request.recipe(scoring)))
    if is_up_to_date(request.input, output):
        describe_empty_job(execution_of(arguments, None))
        return
    if arguments.dry_run:
        _dry_run(request, scoring)
        return
    with progress("Predicting", request.input.known_rows) as advance:
        outcome = run_predict(request, scoring, execution_of(arguments, advance))
    all_rows = request.before.keeps_all_rows and request.after.keeps_all_rows
    report(outcome, request.input, output, all_rows=all_rows, started=arguments.started)


def _dry_run(request: PredictRequest, scoring: Scoring) -> None:
    checked = check_predict(request, scoring)
    job = predict_job(request, scoring, checked)
    found = checked.preview
    refuse_for_earlier_output(job.pending, recovers=False)
    show_dry_run(request.input, request.output, job)
    for plan in scoring.plans:
        say()
        _show_plan(plan, found.feeds.get(plan.name, {}))
    if scoring.keep:
        kept = "every field" if scoring.keep.is_everything else ", ".join(scoring.keep.names)
        say(f"kept: {kept}")
    say()
    fitting = found.rows - len(found.problems)
    say(f"{fitting} of the first {amount(found.rows, 'row')} fit the signature.")
    for problem in found.problems:
        say(problem)


def _show_plan(plan: Plan, feeds: dict[str, str]) -> None:
    tags = ",".join(plan.graph.tags)
    outputs = plan.outputs
    signature = plan.signature.name + (f" (tags: {tags})" if tags else "")
    calls = CallShape.of(plan)
    facts = {
        f"model {plan.name}".strip(): str(plan.model.location),
        "signature": signature,
        "rows run": f"{calls.grouping}: {calls.reason}" if calls.reason else calls.grouping,
        "NaN": "is written" if plan.allows_nan else "in an output makes a bad row",
    }
    print_table(None, list(facts.items()))
    say()
    inputs = [(s.name, s.type_text, feeds.get(s.name, "nothing")) for s in plan.signature.inputs]
    print_table(("input", "type", "fed with"), inputs)
    say()
    columns = [
        f.name if f.type == pa.null() else f"{f.name} ({spell_type(f.type)})"
        for f in output_fields(plan)
    ]
    # `columns` lists the model's outputs, then the top-k columns, then the columns about the model.
    fetched = [[spec.name, spec.type_text, columns.pop(0)] for spec in outputs.specs]
    columns = columns[: len(columns) - len(outputs.about_model)]
    if ranking := outputs.ranking:
        fetched += [[ranking.output, f"its top {ranking.count}", column] for column in columns]
    fetched += [
        ["the model", text or "no version", name] for name, text in outputs.about_model.items()
    ]
    print_table(("fetched", "type", "written as"), fetched)
