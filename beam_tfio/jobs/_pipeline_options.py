"""From a command's leftover flags to a Beam pipeline."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from beam_tfio._errors import OptionError


class _Parser(pipeline_options._BeamArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"Wrong pipeline option: {message}.")


def check_flags(flags: Sequence[str]) -> None:
    """Beam only warns of a flag that it does not know, and takes any prefix of one that it does."""
    parser = _Parser(allow_abbrev=False, add_help=False, conflict_handler="resolve")
    for group in pipeline_options.PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    if unknown := parser.parse_known_args(flags)[1]:
        name = unknown[0].partition("=")[0]
        raise OptionError(
            f"{name} is neither an option of this command nor a Beam pipeline option. See --help."
        )


def make_pipeline(flags: Sequence[str], workers: int | None, channel: Path) -> beam.Pipeline:
    check_flags(flags)
    options = pipeline_options.PipelineOptions(list(flags))
    runner_name = options.view_as(pipeline_options.StandardOptions).runner
    direct = options.view_as(pipeline_options.DirectOptions)
    if workers:
        direct.direct_num_workers = workers
        options.view_as(pipeline_options.WorkerOptions).num_workers = workers
        options.view_as(pipeline_options.FlinkRunnerOptions).parallelism = workers
    if runner_name is None:
        return beam.Pipeline(_embedded_runner(direct.direct_num_workers, channel), options)
    if workers and workers > 1 and direct.direct_running_mode == "in_memory":
        direct.direct_running_mode = "multi_processing"
    try:
        return beam.Pipeline(options=options)
    except ValueError as error:
        raise OptionError(" ".join(str(error).split())) from None


def _embedded_runner(workers: int, channel: Path) -> FnApiRunner:
    if workers == 1:
        return FnApiRunner()
    command = [sys.executable, "-m", "beam_tfio.jobs._worker_main", str(channel)]
    line = f"exec {shlex.join(command)}" if os.name == "posix" else subprocess.list2cmdline(command)
    return FnApiRunner(default_environment=SubprocessSDKEnvironment.from_command_string(line))
