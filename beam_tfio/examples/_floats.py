"""How 64-bit floats are stored in an Example, whose own floats have 32 bits."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_tfio._errors import ColumnError, OptionError
from beam_tfio.columns._casts import EXACT_IN_FLOAT64
from beam_tfio.columns._schema import exact, for_each_schema, has_float64
from beam_tfio.examples._features import Narrowed

NARROW = "narrow"
EXACT = "exact"
_EXACT_IN_FLOAT32 = 1 << 24


@dataclass(frozen=True)
class FloatStorage:
    stated: str | None = None
    """The user's choice for all columns. Without one, the other fields decide."""
    exact_columns: frozenset[str] = frozenset()
    exact_except: frozenset[str] | None = None
    """If it is set, all columns but these are exact."""

    @classmethod
    def of(cls, floats: "str | FloatStorage | None") -> "FloatStorage":
        if isinstance(floats, FloatStorage):
            return floats
        if floats not in (None, NARROW, EXACT):
            raise OptionError(f"floats must be 'narrow' or 'exact', got {floats!r}.")
        return cls(floats)

    def marked(self, schema: pa.Schema) -> pa.Schema:
        """The schema, with a note on each column that is to be stored bit for bit."""
        if self.stated == NARROW or self == FloatStorage():
            return schema
        return _marking(self)(schema)

    def refuse_changed_whole_numbers(self, narrowed: Narrowed) -> None:
        """Raises ColumnError if narrowing changed a whole number, unless the user chose `floats`.

        A large whole number is probably an id or a count of seconds, which is useless once rounded.
        """
        if self.stated:
            return
        for name, floats in narrowed.items():
            sizes = np.abs(floats)
            large = floats[(sizes > _EXACT_IN_FLOAT32) & (sizes < EXACT_IN_FLOAT64)]
            if len(whole := large[large == np.trunc(large)]):
                raise ColumnError(
                    f"Column {name!r} holds {int(whole[0])}, which an Example's 32-bit float would "
                    f"change to {int(np.float32(whole[0]))}. Give the column the type int64 in a "
                    "schema, keep every digit with floats='exact' (--floats exact), or accept the "
                    "change with floats='narrow' (--floats narrow)."
                )

    def is_exact(self, name: str) -> bool:
        if self.exact_except is not None:
            return name not in self.exact_except
        return self.stated == EXACT or name in self.exact_columns


@functools.lru_cache(16)
def _marking(floats: FloatStorage) -> Callable[[pa.Schema], pa.Schema]:
    """The function behind `marked`. It remembers its results, since each block needs one."""

    @for_each_schema
    def mark(schema: pa.Schema) -> pa.Schema:
        return pa.schema(
            exact(field) if floats.is_exact(field.name) and has_float64(field) else field
            for field in schema
        )

    return mark
