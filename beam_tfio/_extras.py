"""Importing optional dependencies."""

import importlib.util
from types import ModuleType

from beam_tfio._collector import import_large
from beam_tfio._errors import MissingExtraError


def missing_extra(purpose: str, module: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"{purpose} needs the package {module}, which is not installed. "
        f"Run: pip install 'beam-tfio[{extra}]'"
    )


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    try:
        return import_large(module)
    except ModuleNotFoundError as error:
        # The extra is missing only if the module itself or a parent package was not found.
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise missing_extra(purpose, error.name or module, extra) from None


def require_extra(module: str, *, extra: str, purpose: str) -> None:
    """Fails as `import_extra` would, without the time that the import takes."""
    if importlib.util.find_spec(module) is None:
        raise missing_extra(purpose, module, extra)
