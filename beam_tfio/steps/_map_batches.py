"""MapBatches: a user's function on batches of rows."""

import copy
import inspect
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from beam_tfio._blocks import Block
from beam_tfio._errors import BeamTfioError, FunctionError, OptionError, check_whole_number
from beam_tfio._user_output import showing_output
from beam_tfio.columns._bad_rows import failure_of, reason_of, set_apart
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._batcher import Batcher
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._joining import concat, layout_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema_files import SchemaLike, load_schema
from beam_tfio.columns.conversion._frames import (
    BATCH_FORMATS,
    from_frame,
    import_pandas,
    is_frame,
    to_frame,
)
from beam_tfio.steps._step import Context, Description, Result, RunningStep, Step
from beam_tfio.steps._user_functions import load_function
from beam_tfio.storage._location import StorageOptions

_END = object()


class MapBatches(Step):
    """Calls a function on batches of rows. It returns or yields batches, of any number of rows.

    Args:
        fn: A function; or a class, which is built once in each worker process and then called. It
            may give a pyarrow.Table, a DataFrame or a dict of arrays. A class may also have a
            method `finish`, which gives its last batches before each bundle ends. Each thread then
            has an instance of its own.
        batch_format: What it gets: `arrow`, a pyarrow.Table; `pandas`; or `numpy`, a dict of arrays.
        batch_size: The rows in each call but the last. By default, the batches as they come.
        schema: All the columns that it gives, and their types. They are cast to these.
        storage_options: For a schema file.
        arguments: Any other keyword is passed to each call. It may be a side input, as in `beam.Map`.
    """

    keeps_keys = False
    keeps_row_count = False

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        batch_format: str = "arrow",
        batch_size: int | None = None,
        schema: SchemaLike = None,
        storage_options: StorageOptions = None,
        **arguments: Any,
    ) -> None:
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
        _refuse_unknown_arguments(fn, arguments)
        self.fn = fn
        self.batch_format = batch_format
        self.batch_size = batch_size
        self.schema = load_schema(schema, storage_options)
        self.arguments = arguments
        self.reference: str | None = None
        """The `module:name` that a command was given."""
        self.instance_key = ""
        """The key under which threads share the user's instance. Each job gets a new key."""

    @classmethod
    def from_flag(cls, text: str) -> "MapBatches":
        step = cls(load_function(text))
        step.reference = text
        return step

    @property
    def label(self) -> str:
        return f"MapBatches({getattr(self.fn, '__name__', type(self.fn).__name__)})"

    def fitted_to(self, given: Description) -> Step:
        fitted = copy.copy(self)
        fitted.instance_key = uuid.uuid4().hex
        return fitted

    def output_types(self, types: KnownTypes) -> KnownTypes:
        return types.as_hint() if self.schema is None else KnownTypes.exact(self.schema)

    def gives_typed_blocks(self, given: Description) -> bool:
        return True

    def identity(self) -> object:
        return self.fn, self.batch_format, self.batch_size, self.schema, self.arguments

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return _Calling(self, is_tolerant)


class _Instance:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.call: Callable[..., Any] = _users_code(fn) if inspect.isclass(fn) else fn
        self.finish: Callable[[], Any] | None = getattr(self.call, "finish", None)


_shared: "weakref.WeakValueDictionary[str, _Instance]" = weakref.WeakValueDictionary()
_building = threading.Lock()


def _instance_for(step: MapBatches) -> _Instance:
    """Returns the instance that this process's threads share.

    An instance with a `finish` method may buffer a bundle's rows, so it is not shared.
    """
    with _building:
        instance = _shared.get(step.instance_key) or _Instance(step.fn)
        if instance.finish is None:
            _shared[step.instance_key] = instance
    return instance


class _Calling(RunningStep):
    def __init__(self, step: MapBatches, is_tolerant: bool) -> None:
        self._step = step
        self._is_tolerant = is_tolerant
        self._instance = _instance_for(step)
        self._held = Batcher(sys.maxsize)
        self._context: Context | None = None
        self._layout: object = None

    def process(self, block: Block, context: Context) -> Iterator[Result]:
        # Rows that are held back must come out with their own timestamp and window.
        if self._context and context != self._context:
            yield from self.finish()
        elif layout_of(block) != self._layout:
            yield from self._map_held(min_rows=1)
        self._context = context
        self._layout = layout_of(block)
        if self._step.batch_size is None or not len(block):
            yield from self._map(block, context)
        else:
            self._held.add(block)
            yield from self._map_held(min_rows=self._step.batch_size)

    def finish(self) -> Iterator[Result]:
        yield from self._map_held(min_rows=1)
        context = self._context
        self._context = None
        if context and self._instance.finish:
            last = _users_code(self._instance.finish)
            if last is not None:
                yield from (Result(context, [rows]) for rows in self._batches_in(last, None))

    def _map_held(self, min_rows: int) -> Iterator[Result]:
        while len(self._held) >= min_rows:
            assert self._step.batch_size
            assert self._context
            parts = self._held.take(self._step.batch_size)
            yield from self._map(concat([part.block for part in parts]), self._context)

    def _map(self, block: Block, context: Context) -> Iterator[Result]:
        # Bad rows are found by calling the function again on parts of the batch. An instance with
        # a `finish` method is not retried: it may buffer rows, and would get the good ones twice.
        if not self._is_tolerant or self._instance.finish:
            yield from (Result(context, [rows]) for rows in self._call(block, context))
            return
        attempts = set_apart(lambda some: list(self._call(some, context)), block, Exception)
        for _, part, result in attempts:
            if isinstance(result, (OptionError, FunctionError, MemoryError)):
                raise result  # No row is to blame.
            if not isinstance(result, Exception):
                yield Result(context, result, good_rows=len(part))
                continue
            prefix = "" if isinstance(result, BeamTfioError) else f"{type(result).__name__}: "
            yield Result(context, failures=[failure_of(part, prefix + reason_of(result))])

    def _call(self, block: Block, context: Context) -> Iterator[RowBatch]:
        rows = as_batch(block, context.types).typed()
        frame = to_frame(rows, self._step.batch_format)
        arguments = {**self._step.arguments, **context.side_inputs}
        result = _users_code(self._instance.call, frame, **arguments)
        if result is None and self._instance.finish:
            return iter(())
        return self._batches_in(result, rows)

    def _batches_in(self, result: Any, given: RowBatch | None) -> Iterator[RowBatch]:
        frames = iter(result if isinstance(result, (Iterator, list, tuple)) else [result])
        while (frame := _users_code(next, frames, _END)) is not _END:
            if not is_frame(frame) and not isinstance(frame, Mapping):
                raise OptionError(
                    f"The function of MapBatches gave {type(frame).__name__}. It must return or "
                    "yield a pyarrow.Table, a DataFrame or a dict of arrays."
                )
            yield self._as_stated(from_frame(frame, None if given is None else given.schema))

    def _as_stated(self, rows: RowBatch) -> RowBatch:
        schema = self._step.schema
        if schema is None:
            return rows
        if len(rows) and set(rows.columns) != set(schema.names):
            raise OptionError(
                f"The function of MapBatches gave the columns {', '.join(rows.columns)}, and its "
                f"schema has {', '.join(schema.names)}. Make them agree."
            )
        return rows.cast(schema)


def _refuse_unknown_arguments(fn: Callable[..., Any], names: Iterable[str]) -> None:
    """Raises for a keyword that the user's function does not accept.

    A misspelt MapBatches option would otherwise go to the function, and fail only on a worker.
    """
    for name in names:
        called = fn.__call__ if inspect.isclass(fn) else fn
        try:
            inspect.signature(called).bind_partial(**{name: None})
        except TypeError:
            raise OptionError(
                f"MapBatches has no option {name!r}, and its function has no such argument."
            ) from None


def _users_code(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls the user's code. The commands show the part of a traceback below this frame."""
    with showing_output():
        try:
            return function(*arguments, **keywords)
        except SystemExit as error:
            # With a status of 0, the job would seem to have succeeded and yet write nothing.
            raise FunctionError(
                f"Your function called sys.exit({error.code!r}), which would stop the job half way. "
                "Raise an exception in its place."
            ) from None
