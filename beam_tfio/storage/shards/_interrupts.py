"""Making Ctrl-C, and the end of the program, wait for a commit."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator

# Exit hooks run in reverse order. Importing this registers the thread pools' hook before ours, so
# the pools still work while we wait for commits.
from concurrent.futures import thread  # noqa: F401
from types import FrameType

_LOG = logging.getLogger("beam_tfio")
_changed = threading.Condition()
_running: list[int] = []
"""The process id of each running commit. A forked child must not wait for its parent's commits."""


@contextlib.contextmanager
def uninterrupted(output: object) -> Iterator[None]:
    """A first Ctrl-C takes effect once the block has ended, and a second at once."""
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if is_main else None
    held: list[tuple[int, FrameType | None]] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if held and callable(handler):
            handler(number, frame)
        held.append((number, frame))
        _LOG.warning("Finishing the changes to %s first. Ctrl-C again stops at once.", output)

    with _changed:
        _running.append(os.getpid())
    try:
        if callable(handler):
            signal.signal(signal.SIGINT, hold)
        yield
    finally:
        if callable(handler):
            signal.signal(signal.SIGINT, handler)
        with _changed:
            _running.remove(os.getpid())
            _changed.notify_all()
    if held and callable(handler):
        handler(*held[0])


def wait_for_commits() -> None:
    with _changed:
        _changed.wait_for(lambda: os.getpid() not in _running)


# Beam's worker threads are daemons. Unlike `atexit`, this hook runs while thread pools still work.
with contextlib.suppress(RuntimeError):
    threading._register_atexit(wait_for_commits)  # type: ignore[attr-defined]  # noqa: SLF001
