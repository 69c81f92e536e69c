"""MapBatches."""

import dataclasses
import inspect
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block
from beam_tfio._errors import BeamTfioError, OptionError, check_whole_number
from beam_tfio.columns._bad_rows import failure_of, set_apart
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch, in_batches
from beam_tfio.columns._joining import concat, layout_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema_files import SchemaLike, load_schema
from beam_tfio.columns.conversion._frames import (
    BATCH_FORMATS,
    Frame,
    from_frame,
    import_pandas,
    is_frame,
    to_frame,
)
from beam_tfio.storage._location import StorageOptions
from beam_tfio.transforms._error_budget import Limits, Outcomes, Tolerant, apply_with_limits
from beam_tfio.transforms._gathering import DoFnOutput, Gathering, GatherStep, Stamp, stamped
from beam_tfio.transforms._upstream import Upstream, types_seen_in, unpack, upstream_of

_instances: "weakref.WeakValueDictionary[str, _Instance]" = weakref.WeakValueDictionary()
_building = threading.Lock()


class MapBatches(Tolerant):
    """Calls a function on batches of rows. It returns or yields batches, of any number of rows.

    Args:
        fn: A function; or a class, which is built once in each worker process and then called. It
            may give a pyarrow.Table, a DataFrame or a dict of arrays.
        batch_format: What it gets: `arrow`, a pyarrow.Table; `pandas`; or `numpy`, a dict of arrays.
        batch_size: The rows in each call but the last. By default, the batches as they come.
        schema: All the columns that it gives, and their types. They are cast to these.
        storage_options: For a schema file.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        batch_format: str = "arrow",
        batch_size: int | None = None,
        schema: SchemaLike = None,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        if not callable(fn):
            raise OptionError(f"MapBatches takes a function or a class, got {fn!r}.")
        if batch_format not in BATCH_FORMATS:
            raise OptionError(
                f"batch_format is one of {', '.join(BATCH_FORMATS)}; got {batch_format!r}."
            )
        if batch_size is not None:
            check_whole_number("batch_size", batch_size, 1)
        if batch_format == "pandas":
            import_pandas()
        self._function = _Function(
            fn, batch_format, batch_size, load_schema(schema, storage_options)
        )

    def default_label(self) -> str:
        fn = self._function.fn
        return f"MapBatches({getattr(fn, '__name__', type(fn).__name__)})"

    def apply_to(self, rows: Frame) -> pa.Table:
        """The same step with no pipeline, on a pyarrow.Table or a DataFrame."""
        function, batch = self._function, from_frame(rows)
        instance = self._instance = function.instance()  # A worker in this process reuses it.
        parts = in_batches(batch, function.batch_size or len(batch)) if len(batch) else [batch]
        results = [some for part in parts for some in function.call(instance, part, KnownTypes())]
        return to_frame(as_batch(concat(results)).typed(), "arrow") if results else pa.table({})

    def expand(self, rows: PCollection) -> Any:
        upstream, schema = upstream_of(rows), self._function.schema

        def finish(blocks: PCollection) -> PCollection:
            if schema is None:
                guess = upstream.past_users_step()
                declared = dataclasses.replace(guess, seen=types_seen_in(blocks), is_typed=True)
            else:
                declared = Upstream(KnownTypes.exact(schema), is_typed=True, shares=upstream.shares)
            return unpack(blocks, Any, lambda: declared)

        step = GatherStep(_Map(self._function, self._limits), upstream.argument())
        return apply_with_limits(rows, "Map", step, self._limits, finish)


@dataclass
class _Instance:
    call: Callable[..., Any]


@dataclass(frozen=True)
class _Function:
    fn: Callable[..., Any]
    batch_format: str
    batch_size: int | None
    schema: pa.Schema | None
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def fingerprint(self) -> object:
        return self.fn, self.batch_format, self.batch_size, self.schema

    def instance(self) -> _Instance:
        """The user's callable, which a process's threads share for as long as one of them holds it."""
        with _building:
            instance = _instances.get(self.key)
            if instance is None:
                built = _users_code(self.fn) if inspect.isclass(self.fn) else self.fn
                instance = _instances[self.key] = _Instance(built)
            return instance

    def call(self, instance: _Instance, block: Block, types: KnownTypes) -> Iterator[RowBatch]:
        rows = as_batch(block, types).typed()
        result = _users_code(instance.call, to_frame(rows, self.batch_format))
        frames = iter(result if isinstance(result, (Iterator, list, tuple)) else [result])
        while (frame := _users_code(next, frames, frames)) is not frames:
            if not is_frame(frame) and not isinstance(frame, Mapping):
                raise OptionError(
                    f"The function of MapBatches gave {type(frame).__name__}. It must return or "
                    "yield a pyarrow.Table, a DataFrame or a dict of arrays."
                )
            yield self._checked(from_frame(frame, rows.schema))

    def _checked(self, rows: RowBatch) -> RowBatch:
        if self.schema is None:
            return rows
        if len(rows) and set(rows.columns) != set(self.schema.names):
            raise OptionError(
                f"The function of MapBatches gave the columns {', '.join(rows.columns)}, and its "
                f"schema has {', '.join(self.schema.names)}. Make them agree."
            )
        return rows.cast(self.schema)


def _users_code(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the user's code. The commands show the part of a traceback below this frame."""
    return function(*arguments)


class _Map(Gathering):
    def __init__(self, function: _Function, limits: Limits | None) -> None:
        self._function, self._limits = function, limits
        self._instance: _Instance | None = None

    def start_bundle(self) -> None:
        super().start_bundle()
        self._outcomes = Outcomes(self._limits)
        self._held: tuple[Block, Stamp, KnownTypes] | None = None

    def _process_block(self, block: Block, stamp: Stamp, types: KnownTypes) -> Iterator[DoFnOutput]:
        size = self._function.batch_size
        if size is None:
            yield from self._map(block, stamp, types)
            return
        if self._held and self._held[1] == stamp and layout_of(self._held[0]) == layout_of(block):
            block, self._held = concat([self._held[0], block]), None
        yield from self._finish()
        for part in in_batches(block, size):
            if len(part) == size:
                yield from self._map(part, stamp, types)
            else:
                self._held = part, stamp, types

    def _finish(self) -> Iterable[DoFnOutput]:
        held, self._held = self._held, None
        return self._map(*held) if held else ()

    def _map(self, block: Block, stamp: Stamp, types: KnownTypes) -> Iterator[DoFnOutput]:
        # Not in `setup`: a worker that gets no rows builds nothing.
        instance = self._instance = self._instance or self._function.instance()
        if self._limits is None:
            yield from (stamped(one, stamp) for one in self._function.call(instance, block, types))
            return
        attempts = set_apart(
            lambda some: list(self._function.call(instance, some, types)), block, Exception
        )
        for _, part, result in attempts:
            if isinstance(result, (OptionError, MemoryError)):
                raise result  # No row is to blame.
            if isinstance(result, Exception):
                kind = "" if isinstance(result, BeamTfioError) else f"{type(result).__name__}: "
                yield self._outcomes.bad(failure_of(part, kind + str(result).rstrip(".")), stamp)
            else:
                yield from self._outcomes.good(len(part), stamp)
                yield from (stamped(one, stamp) for one in result)
