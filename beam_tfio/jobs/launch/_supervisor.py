"""Following a job on this machine: its progress messages, and whether its workers are alive."""

import functools
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar

from beam_tfio._errors import JobError
from beam_tfio.jobs.launch._channel import Channel

T = TypeVar("T")

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 10
_WORKER_WATCHER = "run_worker"
"""The name of the thread in which Beam waits for a worker process, and raises if it fails."""
_LOG = logging.getLogger("beam_tfio")


class Supervisor:
    def __init__(
        self, on_other_message: Callable[[str, Any], None], on_output: Callable[[str], None] | None
    ) -> None:
        self._on_other_message = on_other_message
        self._on_output = on_output
        self._scratch = tempfile.TemporaryDirectory(prefix="beam-tfio-job-")
        self.channel = Channel(Path(self._scratch.name, "channel"))
        self.channel.path.touch()
        self.channel.output_path.touch()
        self._output = open(self.channel.output_path, errors="backslashreplace")  # noqa: SIM115
        self._started: set[int] = set()
        self._finished: set[int] = set()
        self._has_lost_a_worker = False
        self._handlers: dict[str, Callable[[Any], None]] = {
            "worker": self._started.add,
            "finished": self._finished.add,
            "warning": lambda message: _LOG.warning("%s", message),
        }

    def run(self, job: Callable[[], T], *, in_background: bool) -> T:
        """Runs the job while following its messages and its workers.

        One of the two runs in the calling thread, and the other in a background thread. Beam waits
        for ever on a worker process that has died, so a job with worker processes runs in the
        background, and the calling thread raises the error. A job in this process must run in the
        calling thread, or Ctrl-C would not stop it.
        """
        outcome: Future[T] = Future()

        def work() -> None:
            try:
                outcome.set_result(job())
            except BaseException as error:
                outcome.set_exception(error)

        follow = functools.partial(self._follow, outcome)
        foreground, background = (follow, work) if in_background else (work, follow)
        thread = threading.Thread(target=background, daemon=True)
        other_hook = threading.excepthook

        def on_thread_error(failure: threading.ExceptHookArgs) -> None:
            # If a worker dies before it has sent its process id, this error is the only sign.
            if getattr(failure.thread, "name", None) == _WORKER_WATCHER:
                self._has_lost_a_worker = True
            other_hook(failure)

        threading.excepthook = on_thread_error
        thread.start()
        try:
            foreground()
            thread.join()
            return outcome.result()
        finally:
            threading.excepthook = other_hook
            self._stop_workers()

    def close(self) -> None:
        self._output.close()
        self._scratch.cleanup()

    def _follow(self, outcome: Future[T]) -> None:
        is_last_round = False
        while not is_last_round:
            is_last_round = bool(wait([outcome], _POLL_SECONDS).done)
            # Look for ended workers before reading the messages. A worker that ended normally has
            # sent "finished" by then, and so is not mistaken for one that died.
            gone = {worker for worker in self._started if _is_gone(worker)}
            for kind, value in self.channel.receive():
                self._handlers.get(kind, functools.partial(self._on_other_message, kind))(value)
            if (printed := self._output.read()) and self._on_output:
                self._on_output(printed)
            if (self._has_lost_a_worker or gone - self._finished) and not outcome.done():
                raise JobError(
                    "A worker process died, perhaps for lack of memory. Use fewer --workers or a "
                    "smaller --batch-size, or run again with --verbose to see why."
                )

    def _stop_workers(self) -> None:
        self.channel.path.unlink()  # The workers' signal to exit.
        deadline = time.monotonic() + _EXIT_SECONDS
        watched = self._started if os.name == "posix" else ()
        while not all(map(_is_gone, watched)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 5)


def _is_gone(process: int) -> bool:
    if os.name != "posix":
        return False  # On Windows, signal 0 would end the process.
    try:
        os.kill(process, 0)
    except OSError:
        return True
    return False
