"""Avoiding garbage collections that would find nothing to free.

Each full collection walks all of Beam's and TensorFlow's objects. Two things set off many of them:
importing those libraries, and rows that wait in a block. docs/benchmarks.md has what each costs.
"""

import gc
import importlib
import sys
from types import ModuleType

_THRESHOLD = 200_000


def import_large(module: str, *, freeze: bool = False) -> ModuleType:
    """Imports a module with the collector paused.

    `freeze` hides its objects from later collections. Only the process's owner may ask for it.
    """
    if module in sys.modules or not gc.isenabled():
        return importlib.import_module(module)
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        if freeze:
            gc.freeze()
        gc.enable()


class FewerCollections:
    """Makes the collector run less often, while single elements are gathered."""

    def __init__(self) -> None:
        self._usual_thresholds: tuple[int, ...] = ()

    def start(self) -> None:
        """Raises the threshold, unless it is 0 (no collections) or is already at least as high."""
        if 0 < gc.get_threshold()[0] < _THRESHOLD:
            self._usual_thresholds = gc.get_threshold()
            gc.set_threshold(_THRESHOLD)

    def stop(self) -> None:
        if self._usual_thresholds:
            gc.set_threshold(*self._usual_thresholds)
            self._usual_thresholds = ()
