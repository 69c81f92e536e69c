"""URLs that a template is given only when it runs."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from beam_tfio.storage._location import Location, Url


@runtime_checkable
class Deferred(Protocol):
    """What we need of Beam's ValueProvider."""

    def is_accessible(self) -> bool: ...

    def get(self) -> Any: ...


RuntimeUrl = Url | Deferred
RuntimePatterns = RuntimeUrl | Sequence[Url]


def settled(value: Any) -> Any:
    """Unwraps a StaticValueProvider. Any other value is returned unchanged."""
    return value.get() if type(value).__name__ == "StaticValueProvider" else value


def shown(value: Location | Deferred) -> str:
    """The text for display data. A runtime parameter's default is left out: it may be a secret."""
    if isinstance(value, Location):
        return str(value)
    return f"<{getattr(value, 'option_name', 'runtime value')}>"
