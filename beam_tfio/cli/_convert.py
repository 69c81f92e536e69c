"""`beam-tfio convert`."""

from argparse import Namespace

from beam_tfio.cli._changes import is_up_to_date, show_dry_run
from beam_tfio.cli._jobs import (
    execution_of,
    input_of,
    output_format,
    output_of,
    row_options_of,
)
from beam_tfio.cli._report import report
from beam_tfio.cli._terminal import progress
from beam_tfio.datasets.writing._destination import USUAL_SHARD_BYTES
from beam_tfio.datasets.writing._earlier import refuse_for_earlier_output
from beam_tfio.jobs._convert import ConvertRequest, check_convert, convert_job, run_convert
from beam_tfio.jobs._output import RECORDS
from beam_tfio.jobs.launch._pipeline_options import check_flags
from beam_tfio.jobs.launch._run import describe_empty_job


def convert(arguments: Namespace) -> None:
    check_flags(arguments.pipeline_flags)
    shard_bytes = None if arguments.num_shards else arguments.shard_size or USUAL_SHARD_BYTES
    file_format = output_format(arguments)
    default_codec = "gzip" if file_format == RECORDS else "auto"
    output = output_of(arguments, file_format, default_codec, shard_bytes)
    if not arguments.dry_run:
        output.recover()
    is_shuffled = arguments.shuffle or arguments.seed is not None
    rows = row_options_of(arguments)
    request = ConvertRequest(
        input_of(arguments, rows),
        output,
        rows,
        arguments.split or {},
        tuple(dict.fromkeys(arguments.split_by)),
        arguments.split_seed,
        (arguments.seed or 0) if is_shuffled else None,
        arguments.floats,
        arguments.max_errors,
        tuple(arguments.sequences),
    )
    if output.follows_input:
        request.input.follow(output.target(request.recipe()))
    if is_up_to_date(request.input, output):
        describe_empty_job(execution_of(arguments, None))
        return
    if arguments.dry_run:
        check_convert(request)
        job = convert_job(request, None)
        refuse_for_earlier_output(job.pending, recovers=False)
        show_dry_run(request.input, output, job)
        return
    with progress("Converting", request.input.known_rows) as advance:
        outcome = run_convert(request, execution_of(arguments, advance))
    report(
        outcome,
        request.input,
        output,
        all_rows=request.rows.keeps_all_rows,
        started=arguments.started,
    )
