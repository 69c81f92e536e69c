"""From a command's leftover flags to a Beam pipeline."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.runner import PipelineRunner

from beam_tfio._errors import OptionError
from beam_tfio._extras import import_extra
from beam_tfio.transforms.runners._internals import embedded_runner, pipeline_option_parser

_HAS_JOB_SERVER = re.compile("flink|spark|portable", re.I)


def check_flags(flags: Sequence[str]) -> list[str]:
    """Refuses unknown flags, and returns those that only the runner's job server can judge.

    Beam only warns of a flag that it does not know, and takes any prefix of one that it does.
    """
    parser = pipeline_option_parser(allow_abbrev=False, add_help=False, conflict_handler="resolve")
    if parser is None:
        return []
    parser.error = _wrong_option
    known, unknown = parser.parse_known_args(flags)
    if unknown and not _HAS_JOB_SERVER.search(known.runner or ""):
        raise _unknown_option(unknown[0])
    return [flag.partition("=")[0] for flag in unknown if flag.startswith("--")]


def make_pipeline(flags: Sequence[str], workers: int | None, channel: Path) -> beam.Pipeline:
    undecided = check_flags(flags)
    options = pipeline_options.PipelineOptions(list(flags))
    runner_name = options.view_as(pipeline_options.StandardOptions).runner
    direct = options.view_as(pipeline_options.DirectOptions)
    setup = options.view_as(pipeline_options.SetupOptions)
    if setup.setup_file:  # Beam fails on a name with no directory.
        setup.setup_file = os.path.abspath(setup.setup_file)
    if workers:
        direct.direct_num_workers = workers
        options.view_as(pipeline_options.WorkerOptions).num_workers = workers
        options.view_as(pipeline_options.FlinkRunnerOptions).parallelism = workers
    if "dataflow" in (runner_name or "").lower():
        import_extra("google.cloud.storage", extra="gcp", purpose="Running on Dataflow")
    if runner_name is None:
        return beam.Pipeline(_embedded_runner(direct.direct_num_workers, channel), options)
    if workers and workers > 1 and direct.direct_running_mode == "in_memory":
        direct.direct_running_mode = "multi_processing"
    try:
        pipeline = beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise OptionError(" ".join(str(error).split())) from None
    if undecided:
        _check_before_submitting(pipeline.runner, undecided)
    return pipeline


def _wrong_option(message: str) -> NoReturn:
    raise OptionError(f"Wrong pipeline option: {message}.")


def _unknown_option(flag: str) -> OptionError:
    name = flag.partition("=")[0]
    return OptionError(
        f"{name} is neither an option of this command nor a Beam pipeline option. See --help."
    )


def _check_before_submitting(runner: Any, flags: list[str]) -> None:
    """Checks the flags once the pipeline runs, since Beam may start the job server only then."""
    connect = runner.create_job_service_handle

    def check_and_connect(service: Any, options: pipeline_options.PipelineOptions) -> Any:
        request = beam_job_api_pb2.DescribePipelineOptionsRequest()
        known = {f"--{option.name}" for option in service.DescribePipelineOptions(request).options}
        for flag in flags:
            # A server that describes none, as for an uber jar, passes every flag on.
            if known and flag not in known:
                raise _unknown_option(flag)
        return connect(service, options)

    runner.create_job_service_handle = check_and_connect


def _embedded_runner(workers: int, channel: Path) -> PipelineRunner:
    if workers == 1:
        return embedded_runner()
    command = [sys.executable, "-m", "beam_tfio.jobs._worker_main", str(channel)]
    line = f"exec {shlex.join(command)}" if os.name == "posix" else subprocess.list2cmdline(command)
    return embedded_runner(line)
