"""What the steps before a transform say about its input.

A block carries its own schema. But a step of the user's gets plain dicts and bytes, and no rows
bring no block. For those cases each of our transforms declares its output, and the next one follows
the pipeline's graph back to that declaration.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows

from beam_tfio._blocks import Block, KeyedBlock
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import layout_of
from beam_tfio.columns._known_types import Certainty, KnownTypes, merged
from beam_tfio.columns._schema import canonical_schema
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.columns._splitting import common_shares
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._manifest import Share
from beam_tfio.transforms.runners._batching import unpacker
from beam_tfio.transforms.runners._internals import step_before, unique_label

TypesLater = Callable[[], PCollection]
"""Gives a PCollection of KnownTypes, to be merged. Its steps are added only if it is called."""


@dataclass(frozen=True)
class Upstream:
    types: KnownTypes = field(default_factory=KnownTypes)
    """The types, as far as they are known when the pipeline is built."""
    found: TypesLater | None = None
    """The types in full, where the pipeline finds them before it reads any element."""
    seen: TypesLater | None = None
    """The types of all blocks that a step gave, where only they can tell. Only a commit waits."""
    is_typed: bool = False
    """Whether the elements arrive in blocks that have their own schema."""
    shares: tuple[Share, ...] = ()

    def after(self, change: Callable[[KnownTypes], KnownTypes]) -> "Upstream":
        """What is known after a step that changes the types in this way."""
        found, seen = (later and _mapped(later, change) for later in (self.found, self.seen))
        return dataclasses.replace(self, types=change(self.types), found=found, seen=seen)

    def past_users_step(self) -> "Upstream":
        """What is known after a step that may have changed the elements in any way."""
        return dataclasses.replace(self, seen=None, is_typed=False).after(_as_guess)

    def argument(self) -> Any:
        """The KnownTypes that a DoFn merges. A side input only if need be, as that prevents fusion."""
        if self.found and not self.is_typed:
            return beam.pvalue.AsList(self.found())
        return [self.types]


class _Unpack(beam.ParDo):
    """The last step of each of our transforms, which holds its declaration."""

    def __init__(self, fn: beam.DoFn, declare: Callable[[], Upstream]) -> None:
        super().__init__(fn)
        self.declare = functools.cache(declare)


def unpack(
    blocks: PCollection,
    element_type: Any,
    declare: Callable[[], Upstream] = Upstream,
    label: str = "Unpack",
) -> PCollection:
    """From blocks as elements to their elements. `declare` is called only if a later step asks."""
    return blocks | label >> _Unpack(unpacker(blocks.pipeline, element_type), declare)


def upstream_of(elements: PCollection) -> Upstream:
    @functools.cache
    def look(collection: PCollection) -> Upstream:
        transform, inputs, keeps_elements = step_before(collection)
        if isinstance(transform, _Unpack):
            return transform.declare()
        before = [look(one) for one in inputs if isinstance(one, beam.pvalue.PCollection)]
        if not before:
            return Upstream()
        upstream = before[0] if len(before) == 1 else _flattened(before, collection.pipeline)
        if keeps_elements:
            return dataclasses.replace(upstream, is_typed=False)
        return upstream.past_users_step()

    return look(elements)


def types_seen_in(blocks: PCollection) -> TypesLater | None:
    """The types of all blocks, later. None for an unbounded input, which has no end to wait for."""

    def seen() -> PCollection:
        label = unique_label(blocks.pipeline, "Types")
        return in_global_window(blocks | label >> beam.ParDo(_TypesOfBlocks()))

    return functools.cache(seen) if blocks.is_bounded else None


def in_global_window(elements: PCollection) -> PCollection:
    if elements.windowing.is_default():
        return elements
    label = unique_label(elements.pipeline, "IntoGlobalWindow")
    return elements | label >> beam.WindowInto(GlobalWindows())


def types_of(block: Block) -> KnownTypes:
    if isinstance(block, KeyedBlock):
        return types_of(block.values)
    if isinstance(block, RecordBlock):
        return KnownTypes.exact(block.schema and unpack_schema(block.schema), are_stored=True)
    return KnownTypes.exact(canonical_schema(block.schema) if isinstance(block, RowBatch) else None)


class _TypesOfBlocks(beam.DoFn):
    def start_bundle(self) -> None:
        self._last: object = self

    def process(self, block: Block) -> Iterator[Any]:
        layout = layout_of(block)
        if layout != self._last:
            self._last = layout
            yield types_of(block)


def _as_guess(types: KnownTypes) -> KnownTypes:
    return types.at_most(Certainty.GUESS)


def _mapped(later: TypesLater, change: Callable[[KnownTypes], KnownTypes]) -> TypesLater:
    def changed() -> PCollection:
        types = later()
        label = unique_label(types.pipeline, "ChangeTypes")
        return types | label >> beam.Map(lambda one: change(one)).with_output_types(Any)

    return functools.cache(changed)


def _flattened(inputs: Sequence[Upstream], pipeline: beam.Pipeline) -> Upstream:
    def together(laters: list[TypesLater | None]) -> TypesLater:
        def flatten() -> PCollection:
            parts = [
                later() if later else pipeline | unique_label(pipeline, "Types") >> _just(one.types)
                for one, later in zip(inputs, laters, strict=True)
            ]
            return parts | unique_label(pipeline, "AllTypes") >> beam.Flatten()

        return functools.cache(flatten)

    found = together([one.found for one in inputs])
    seen = together([one.seen or one.found for one in inputs])
    return Upstream(
        merged(one.types for one in inputs),
        found if any(one.found for one in inputs) else None,
        seen if any(one.seen for one in inputs) else None,
        shares=common_shares([one.shares for one in inputs]),
    )


def _just(types: KnownTypes) -> Any:
    return beam.Create([types], reshuffle=False).with_output_types(Any)
