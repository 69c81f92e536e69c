"""One operation on batches: what it is, and the form in which it runs.

A `Step` is a value. It says what its output will be like, and it holds nothing that changes. Its
`start` gives a `RunningStep`, which takes blocks and gives `Result`s. Whatever runs it supplies the
rest: gathering single elements, windows, and the count of bad rows.

Most steps only turn one block into another. Those subclass `BlockStep`, or `ColumnStep`.
"""

import dataclasses
import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from beam_tfio._blocks import Block, Indices, Rank
from beam_tfio.columns._bad_rows import bad_row, failure_of, reason_of, set_apart
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch, keys_apart, on_values
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.examples._name_search import NameSearch
from beam_tfio.model.loading._load import OneForEachMachine
from beam_tfio.records._block import Failure
from beam_tfio.records._manifest import Share

MAIN = "rows"
"""The name of a step's output, if it has only one."""

UNREPEATABLE = object()
"""Stands for a condition that may choose other rows each time, as one on today's date does."""

Attempts = Iterable[tuple[Indices, Block, Block | Exception]]
"""(positions in a block, the rows at those positions, their output or error), for each part."""


class TypesShownBy(enum.Enum):
    """Where a commit can learn the types that are not known before the job runs."""

    NOTHING = enum.auto()
    """The types are known already, or nothing will report them."""
    OWN_BLOCKS = enum.auto()
    """The step reports the types of its output blocks while it runs."""
    INPUT = enum.auto()
    """The types are derived from those that an earlier step reports."""


@dataclass(frozen=True)
class Description:
    """What is known of some elements before the job runs."""

    types: KnownTypes = field(default_factory=KnownTypes)
    is_typed: bool = False
    """Whether they arrive in blocks that have their own schema, and not as plain dicts or bytes."""
    awaits_survey: bool = False
    """Whether the workers work out the types in a pass that ends before any element arrives."""
    shown_by: TypesShownBy = TypesShownBy.NOTHING
    shares: tuple[Share, ...] = ()
    """The splits and samples that they have been through."""
    is_bounded: bool = True
    is_windowed: bool = False


@dataclass(frozen=True)
class Context:
    """What comes with a block. Blocks may be joined only if their contexts are equal."""

    types: KnownTypes = field(default_factory=KnownTypes, compare=False)
    """The types of elements that come as plain dicts or bytes."""
    side_inputs: Mapping[str, Any] = field(default_factory=dict, compare=False)
    time: Any = None
    """The runner's timestamp and window, for example. A step passes this on without reading it."""
    rank: Rank | None = None


class Result(NamedTuple):
    """What some rows of one context have become."""

    context: Context
    values: Sequence[Any] = ()
    """The output values. Most steps give blocks, but some give pairs or written shards."""
    good_rows: int = 0
    """The number of input rows that did not fail. The number of output rows may differ."""
    failures: Sequence[Failure] = ()
    output: str = MAIN
    engines: frozenset[str] = frozenset()
    """The inference engines that have run the step's models so far."""


class NamedColumns(NamedTuple):
    """Columns that an option names, and that some row must therefore have."""

    option: str
    names: Sequence[str]
    search: type[NameSearch] = NameSearch
    advice: str = ""
    """A sentence for the error, if one is missing."""


class Workers(NamedTuple):
    """What is known about the workers that will run a step."""

    parallelism: int = 1
    """About how many bundles will run at once."""
    cores_each: int | None = None
    """One process's share of its machine's cores, if it has to share them."""
    share: OneForEachMachine | None = None
    """A function that shares one object, such as a model, among a machine's processes."""


class RunningStep(ABC):
    """One thread's copy of a step. It may hold rows back until `finish`, and then take more."""

    @abstractmethod
    def process(self, block: Block, context: Context) -> Iterable[Result]: ...

    def finish(self) -> Iterable[Result]:
        return ()

    def stop(self) -> None:  # noqa: B027
        """Lets go of threads and files. Any rows that it holds are given up."""


class Step(ABC):
    can_set_rows_aside: ClassVar[bool] = True
    keeps_elements: ClassVar[bool] = False
    """Whether it only chooses or orders its elements, and changes none."""
    keeps_keys: ClassVar[bool] = True
    keeps_row_count: ClassVar[bool] = True
    needs_all_rows: ClassVar[bool] = False
    """If True, `start` gives only the step's first stage. The runner adds the stages that need
    all of the rows, such as a shuffle.
    """
    ignores_time: ClassVar[bool] = False
    """Whether its results lose their timestamps and windows, as a sink's do."""
    gives_blocks: ClassVar[bool] = True
    runs_models: ClassVar[bool] = False
    extras: tuple[str, ...] = ()
    """The package's extras that the workers need for it."""

    @classmethod
    def from_flag(cls, text: str) -> "Step":
        """The step that a command's flag stands for. By default the text is its one argument."""
        make: Callable[[str], Step] = cls
        return make(text)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def label(self) -> str:
        """Its name in a pipeline."""
        return self.name

    @property
    def outputs(self) -> Sequence[str]:
        return (MAIN,)

    def arrange(self, outputs: Sequence[Any]) -> Any:
        """Turns a list with a value for each output into the transform's result, such as a dict."""
        return outputs[0]

    @property
    def value_type(self) -> Any:
        """The Python type of each element that it gives, apart from any key."""
        return Any

    @abstractmethod
    def start(self, *, is_tolerant: bool) -> RunningStep:
        """With `is_tolerant`, a bad row becomes a failure. Otherwise it raises."""

    def prelude(self, given: Description) -> "Step | None":
        """A step to insert before this one, if the given input needs it."""
        return None

    def fitted_to(self, given: Description) -> "Step":
        """Returns the step to run on this input. Override it if defaults depend on the input."""
        return self

    def for_workers(self, workers: Workers) -> "Step":
        """Returns the step tuned for these workers. Tuning never changes its output."""
        return self

    def output_types(self, types: KnownTypes) -> KnownTypes:
        """The types of its output. Raises if it cannot take such input."""
        return types if self.keeps_elements else types.as_hint()

    def gives_typed_blocks(self, given: Description) -> bool:
        """Whether its output blocks carry their own schema.

        Typed input stays typed. By default, plain dicts become typed only if their types are known
        exactly and the step does more than choose or order them.
        """
        return given.is_typed or (given.types.is_exact and not self.keeps_elements)

    def describe(self, given: Description, output: str) -> Description:
        types = self.output_types(given.types)
        is_typed = self.gives_typed_blocks(given)
        if types.is_exact:
            shown_by = TypesShownBy.NOTHING
        elif is_typed and given.is_bounded and not self.keeps_elements:
            shown_by = TypesShownBy.OWN_BLOCKS
        elif given.shown_by is TypesShownBy.NOTHING:
            shown_by = TypesShownBy.NOTHING
        else:
            shown_by = TypesShownBy.INPUT
        return dataclasses.replace(
            given,
            types=types,
            is_typed=is_typed,
            awaits_survey=given.awaits_survey and not types.is_exact,
            shown_by=shown_by,
            is_windowed=given.is_windowed and not self.ignores_time,
        )

    def named_columns(self) -> Sequence[NamedColumns]:
        return ()

    def columns_used(self, present: Sequence[str]) -> Collection[str]:
        """Those of the present columns that it looks at. The others need not be read for it."""
        return present

    def columns_added(self) -> Collection[str]:
        return ()

    def models(self) -> list[dict[str, Any]]:
        """What a manifest says of each model that it runs."""
        return []

    def identity(self) -> object:
        """The values that determine its output, to fingerprint. None if it affects no output."""
        return type(self), vars(self)

    def condition(self) -> object:
        """For a filter, the values that determine which rows it drops. None for other steps."""
        return None

    def shown(self) -> dict[str, object]:
        """The step's display data, which a runner's console shows."""
        return {}


class BlockStep(Step):
    """A step that turns each block into one other. Rows that it fails on are found by halving."""

    verb: ClassVar[str]
    """For the message "Cannot VERB a row"."""

    @abstractmethod
    def apply(self, block: Block, types: KnownTypes) -> Block: ...

    def attempts(self, function: Callable[[Block], Block], block: Block) -> Attempts:
        return set_apart(function, block)

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return _RunningBlockStep(self, is_tolerant)


class ColumnStep(BlockStep):
    """A step on columns. Its output's types are found by applying it to an empty batch."""

    verb = "evaluate"

    @abstractmethod
    def change(self, rows: RowBatch) -> RowBatch: ...

    def apply(self, block: Block, types: KnownTypes) -> Block:
        return on_values(block, lambda rows: self.change(as_batch(rows, types, keep_exact=True)))

    def output_types(self, types: KnownTypes) -> KnownTypes:
        return types.after(lambda schema: self.change(RowBatch.empty(schema)).schema)


class _RunningBlockStep(RunningStep):
    def __init__(self, step: BlockStep, is_tolerant: bool) -> None:
        self._step = step
        self._is_tolerant = is_tolerant

    def process(self, block: Block, context: Context) -> Iterator[Result]:
        step = self._step
        for run in keys_apart(block):
            attempts = step.attempts(lambda rows: step.apply(rows, context.types), run)
            for _, part, outcome in attempts:
                yield result_of(part, outcome, context, step.verb, is_tolerant=self._is_tolerant)


def result_of(
    part: Block, outcome: Block | Exception, context: Context, verb: str, *, is_tolerant: bool
) -> Result:
    """Builds the Result for the input rows `part`.

    `outcome` is their output block. If it is an error instead, `part` is the row that caused it.
    """
    if isinstance(outcome, Block):
        return Result(context, [outcome], good_rows=len(part))
    if not len(part):
        raise outcome  # The block is empty, so its columns caused the error.
    if not is_tolerant:
        raise bad_row(verb, part, reason_of(outcome))
    return Result(context, failures=[failure_of(part, reason_of(outcome))])
