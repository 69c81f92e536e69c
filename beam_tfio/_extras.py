"""Importing large and optional dependencies."""

import gc
import importlib
import sys
from types import ModuleType

from beam_tfio._collector import collector_paused
from beam_tfio._errors import MissingExtraError


def missing_extra(purpose: str, module: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"{purpose} needs the package {module}, which is not installed. "
        f"Run: pip install 'beam-tfio[{extra}]'"
    )


def import_large(module: str, *, freeze: bool = False) -> ModuleType:
    """Imports a module with the garbage collector paused.

    `freeze` hides its objects from later collections. Only the process's owner may ask for it.
    """
    if module in sys.modules:
        return importlib.import_module(module)
    with collector_paused():
        imported = importlib.import_module(module)
        if freeze:
            gc.freeze()
    return imported


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    try:
        return import_large(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise missing_extra(purpose, error.name or module, extra) from None
