"""Loops over bytes, written in plain Python and compiled by numba once there is enough work.

Loading numba takes most of a second, and the first compile in an installation takes several. So a
process does its first work on the plain path, and a small job never waits. The plain path also runs
if a kernel cannot be compiled or loaded.
"""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec

from beam_tfio._kernels._compiler import compile_kernel

P = ParamSpec("P")

_SECONDS_BEFORE_COMPILING = 0.3
_LOG = logging.getLogger("beam_tfio")

# The estimated time that this process has spent, or expects to spend, on the plain path.
_plain_seconds = 0.0
_blocks_expected = 1
_has_failed = False
_machine_code: dict[Callable[..., None], Callable[..., None]] = {}
_compiling = threading.Lock()


def is_worth_compiling(plain_seconds: float, *kernels: Callable[..., None]) -> bool:
    """Whether to run these kernels, in place of a plain path that would take so long.

    The answer is yes once the plain work so far and to come outweighs the cost of getting them.
    """
    global _plain_seconds
    expected = _plain_seconds + plain_seconds * _blocks_expected
    if expected < _SECONDS_BEFORE_COMPILING:
        _plain_seconds += plain_seconds
        return False
    _plain_seconds = expected
    return all(map(_is_available, kernels))


def compiled(kernel: Callable[P, None]) -> Callable[P, None]:
    """The kernel as machine code, which checks every index and releases the GIL."""
    if kernel not in _machine_code:
        with _compiling:
            if kernel not in _machine_code:
                _machine_code[kernel] = compile_kernel(kernel)
    return _machine_code[kernel]


def expect_blocks(count: int) -> None:
    """A reader says how large its file is, so that the first block's work stands for all of it."""
    global _blocks_expected
    _blocks_expected = max(count, 1)


@contextlib.contextmanager
def without_compiling() -> Iterator[None]:
    """Turns compiling off for a while, for a command whose reader waits for its first lines."""
    global _plain_seconds
    before = _plain_seconds
    _plain_seconds = -math.inf
    try:
        yield
    finally:
        _plain_seconds = before


def _is_available(kernel: Callable[..., None]) -> bool:
    global _has_failed
    if _has_failed:
        return False
    try:
        compiled(kernel)
    except Exception as error:  # numba, LLVM and a damaged cache each have errors of their own.
        _has_failed = True
        _LOG.warning(
            "Records will be read and written slowly, because numba could not compile or load %s "
            "(%s: %s). If its cache is damaged, delete the .nbi and .nbc files in __pycache__.",
            kernel.__name__,
            type(error).__name__,
            str(error).partition("\n")[0],
        )
    return not _has_failed
