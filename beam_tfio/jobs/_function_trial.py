"""Trying the functions of `--map` on a few rows, in a process of their own.

A function may keep state anywhere: in its instance, its module, or a module that it imports. Only
another process keeps all of that from the job. It also turns a crash into an error message.

The command sends `(reference, table)` on the child's stdin, and gets a table or an error back on its
stdout. Both are pickled.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from typing import Self

import pyarrow as pa

from beam_tfio._errors import BeamTfioError, FunctionError
from beam_tfio.jobs.launch._failure import function_error
from beam_tfio.steps._loop import LocalStep
from beam_tfio.steps._map_batches import MapBatches

_MOST_SHOWN_BYTES = 16 << 10


class FunctionCrashError(FunctionError):
    """The function ended its process, so no budget for bad rows can make up for it."""


class FunctionTrial:
    """Runs the functions in one child process, just as they will share a worker in the job.

    The process starts when the first function is tried.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._output.close()

    def apply(self, reference: str, rows: pa.Table) -> pa.Table:
        process = self._process or self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            # A slice would be pickled with the whole buffer behind it.
            pickle.dump((reference, rows.take(pa.array(range(len(rows))))), process.stdin)
            process.stdin.flush()
            result = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise self._crash(reference, process.wait()) from None
        if isinstance(result, FunctionError):
            raise FunctionError(self._with_output(str(result)))
        if isinstance(result, BaseException):
            raise result
        return result

    def _start(self) -> "subprocess.Popen[bytes]":
        # The job will print the same again, so this output is shown only if the trial fails.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-X", "faulthandler", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        return self._process

    def _crash(self, reference: str, status: int) -> BaseException:
        if status == -signal.SIGINT:
            return KeyboardInterrupt()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return FunctionCrashError(
            self._with_output(f"Your function {reference} ended its process ({cause}). Mend it.")
        )

    def _with_output(self, message: str) -> str:
        """Returns the message, with the function's output inserted below its first line."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _MOST_SHOWN_BYTES))
        printed = self._output.read().decode(errors="backslashreplace").splitlines()
        summary, *traceback = message.split("\n")
        return "\n".join([summary, *printed, *traceback])


def _result_of(reference: str, rows: pa.Table) -> pa.Table | BaseException:
    try:
        return LocalStep(MapBatches.from_flag(reference)).apply_to(rows)
    except KeyboardInterrupt:
        return KeyboardInterrupt()
    except Exception as error:
        ours = function_error(error) or error
        if isinstance(ours, BeamTfioError):
            return type(ours)(str(ours))
        return FunctionError(f"The result of {reference} is not usable ({error!r}). Mend it.")


def _serve() -> None:
    # The function may read stdin or print, which would corrupt the pickles. So the protocol moves
    # to copies of the two descriptors, stdin becomes empty, and stdout goes to stderr.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        while requests.peek(1):
            pickle.dump(_result_of(*pickle.load(requests)), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
