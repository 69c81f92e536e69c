"""One object for all of a machine's worker processes."""

from collections.abc import Callable
from typing import Any


def one_for_each_machine(make: Callable[[], object], name: str) -> Any:
    """The first process that asks for this name makes the object. The others get a proxy for it."""
    # Importing this module patches Python's multiprocessing, so only a job that shares does that.
    from apache_beam.utils.multi_process_shared import MultiProcessShared

    return MultiProcessShared(make, name).acquire()
