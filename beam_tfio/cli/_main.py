"""Dispatching to a command, and turning how it ends into a message and an exit status."""

import io
import os
import sys
import time
from collections.abc import Sequence

from beam_tfio._collector import import_large
from beam_tfio._errors import BeamTfioError, FunctionError, OptionError
from beam_tfio.cli._arguments import build_parser, idle_flags
from beam_tfio.cli._secrets import note_secrets

_FAULT = 1
_WRONG_USAGE = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    note_secrets(sys.argv[1:] if argv is None else argv)
    parser = build_parser()
    arguments, leftover = parser.parse_known_args(argv)
    if leftover and not arguments.runs_pipeline:
        parser.error(f"unrecognized arguments: {' '.join(leftover)}")
    arguments.pipeline_flags = [*leftover, *getattr(arguments, "passed_on", ())]
    arguments.started = time.perf_counter()

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that is not UTF-8.

    # Imported late, like the commands themselves, so that --help is quick.
    from beam_tfio.cli._terminal import complain, own_messages_only

    with own_messages_only(
        arguments.verbose, has_report=arguments.runs_pipeline, until_exit=argv is None
    ):
        for flag in sorted(getattr(arguments, "overridden", ())):
            complain("warning", f"{flag} takes one value, so only its last one counts.")
        for flag, reason in idle_flags(arguments):
            complain("warning", f"{flag} has no effect {reason}.")
        try:
            module, _, function = arguments.handler.partition(":")
            command = import_large(f"beam_tfio.cli.{module}", freeze=argv is None)
            status = getattr(command, function)(arguments)
            sys.stdout.flush()
            return int(status or 0)
        except BeamTfioError as error:
            # A FunctionError's later lines hold the output and traceback of the user's function.
            message, *trace = (
                str(error).split("\n") if isinstance(error, FunctionError) else [str(error)]
            )
            complain("error", message, trace)
            return _WRONG_USAGE if isinstance(error, OptionError) else _FAULT
        except KeyboardInterrupt:
            complain("error", "Interrupted.")
            return _INTERRUPTED
        except BrokenPipeError:
            # A program such as `head` has closed the pipe, which is no error. Point stdout at the
            # null device, or Python would fail again when it flushes stdout at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
