"""A worker process of the embedded runner: Beam's own, tied to the job that started it."""

import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

from beam_tfio._collector import import_large
from beam_tfio._logs import is_not_in_report
from beam_tfio._user_output import only_users_output
from beam_tfio.jobs.launch._channel import Channel
from beam_tfio.storage.shards._interrupts import wait_for_commits

_POLL_SECONDS = 0.1


class _Forward(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__(logging.WARNING)
        self._channel = channel
        self.addFilter(is_not_in_report)

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send("warning", record.getMessage())


def _exit_with_job(channel: Channel, parent: int) -> None:
    # Beam would finish its bundle first, and could go on writing for hours after a failure.
    while channel.is_open and os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    wait_for_commits()
    os._exit(0)


def main() -> None:
    channel = Channel(Path(sys.argv[1]))
    channel.send("worker", os.getpid())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_job, args=(channel, os.getppid()), daemon=True).start()
    logger = logging.getLogger("beam_tfio")
    logger.addHandler(_Forward(channel))
    logger.propagate = False

    # Beam takes seconds to import. It is imported only now, so that the job can stop us meanwhile.
    import_large("apache_beam", freeze=True)
    from beam_tfio.transforms.runners._internals import run_worker

    # Beam sends logs to the runner, which hides them. The user's own must reach stderr too.
    logging.getLogger().addHandler(logging.StreamHandler())
    with open(channel.output_path, "ab") as shown, only_users_output(shown.fileno(), os.dup(2)):
        run_worker(sys.argv)
    channel.send("finished", os.getpid())


if __name__ == "__main__":
    main()
