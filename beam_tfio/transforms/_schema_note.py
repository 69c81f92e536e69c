"""What one of our transforms knows of its output's columns, for the next one to use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

_ATTRIBUTE = "_beam_tfio_schema_note"


@dataclass(frozen=True)
class SchemaNote:
    """That there is a note means that every block has the same types, even if they are not named."""

    known: Callable[[], pa.Schema | None] = lambda: None
    """Asked only by a transform that needs it, as it may have to read manifests."""
    inferred: Any = None
    """A PCollection of the one schema, where the pipeline itself works it out."""


def with_note(elements: Any, note: SchemaNote) -> Any:
    setattr(elements, _ATTRIBUTE, note)
    return elements


def note_of(elements: Any) -> SchemaNote | None:
    return getattr(elements, _ATTRIBUTE, None)
