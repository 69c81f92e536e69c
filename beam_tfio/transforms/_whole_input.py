"""The steps that need all of their rows. Each one's running form is followed by Beam's shuffles."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block, is_large_block
from beam_tfio.steps._examples import InferTypes
from beam_tfio.steps._limit import Limit, first_rows
from beam_tfio.steps._pack import Pack
from beam_tfio.steps._redistribute import Redistribute
from beam_tfio.steps._running import FINDINGS
from beam_tfio.steps._shuffle import SIZES, Shuffle, scatter, to_buckets
from beam_tfio.steps._step import MAIN, Step
from beam_tfio.transforms._spilling import grouped, spilled, values_in
from beam_tfio.transforms.runners._capabilities import shares_our_disk
from beam_tfio.transforms.runners._internals import reshuffle_per_key

Outputs = dict[str, PCollection]
RunFirstPart = Callable[[Mapping[str, Any]], Outputs]
"""Applies the step's running form. It takes the element type of each output."""

_KEYED = beam.typehints.Tuple[int, Any]
_DETOUR = "detour"


def apply_whole_input(step: Step, run: RunFirstPart) -> Outputs:
    return _BY_STEP[type(step)](step, run)


class ShuffleByKey(beam.PTransform[PCollection, PCollection]):
    """A shuffle that always happens. In a batch job, Flink drops a Reshuffle that follows another."""

    def __init__(self, element_type: Any = Any) -> None:
        super().__init__()
        self._element_type = element_type

    def expand(self, elements: PCollection) -> PCollection:
        keyed = beam.typehints.Tuple[int, self._element_type]
        return (
            elements
            | beam.Map(_with_random_key).with_output_types(keyed)
            | reshuffle_per_key().with_output_types(keyed)
            | beam.Values().with_output_types(self._element_type)
        )


def _with_random_key(element: Any) -> Any:
    return random.getrandbits(31), element


def _shuffle(step: Shuffle, run: RunFirstPart) -> Outputs:
    hashed = run({MAIN: _KEYED, SIZES: int})
    total = beam.pvalue.AsSingleton(hashed[SIZES] | "TotalSize" >> beam.CombineGlobally(sum))
    place = beam.FlatMap(_scatter_group, step.groups, total).with_output_types(_KEYED)
    groups = grouped(hashed[MAIN], "GroupEqualRows", int)
    scattered = groups | "Scatter" >> place.with_outputs(_DETOUR, main=MAIN)
    scattered[_DETOUR].element_type = _KEYED
    deal_copies = beam.FlatMap(_deal_copies, total).with_output_types(_KEYED)
    copies = grouped(scattered[_DETOUR], "GroupCopies", int) | "DealCopies" >> deal_copies
    # The embedded runner holds all of a Flatten's input in memory, so the rows are spilled first.
    branches = spilled(scattered[MAIN], "FirstRows", int), spilled(copies, "Copies", int)
    buckets = branches | "Placed" >> beam.Flatten() | "GroupByBucket" >> beam.GroupByKey()
    in_order = beam.FlatMap(_sort_group, step).with_output_types(Block)
    return {MAIN: buckets | "Sort" >> in_order}


def _scatter_group(group: Any, groups: int, total_bytes: int) -> Any:
    for key, piece, is_detour in scatter(values_in(group[1]), groups, total_bytes):
        yield beam.pvalue.TaggedOutput(_DETOUR, (key, piece)) if is_detour else (key, piece)


def _deal_copies(group: Any, total_bytes: int) -> Any:
    return to_buckets(values_in(group[1]), total_bytes)


def _sort_group(group: Any, step: Any) -> Any:
    return step.sort(group[0], values_in(group[1]))


def _limit(step: Limit, run: RunFirstPart) -> Outputs:
    of_each_bundle = run({MAIN: beam.typehints.Tuple[int, Block]})[MAIN]
    of_all = beam.FlatMap(lambda group, count: first_rows(group[1], count), step.count)
    together = of_each_bundle | "Together" >> beam.GroupByKey()
    return {MAIN: together | "First" >> of_all.with_output_types(Block)}


def _redistribute(step: Redistribute, run: RunFirstPart) -> Outputs:
    pieces = run({MAIN: Block})[MAIN]
    if not pieces.is_bounded:
        # A streaming runner may refuse to shuffle a large element, so large pieces skip the
        # shuffle. They are rare: only a very large row makes one.
        by_size = beam.Partition(_one_if_large, 2)  # type: ignore[arg-type]
        usual, large = pieces | "BySize" >> by_size
        return {MAIN: (usual | ShuffleByKey(Block), large) | "Together" >> beam.Flatten()}
    if not shares_our_disk(pieces.pipeline):
        return {MAIN: pieces | ShuffleByKey(Block)}
    on_disk = spilled(pieces | beam.Map(_with_random_key), "Hold", int) | beam.Values()
    load = beam.FlatMap(lambda one: values_in([one])).with_output_types(Block)
    return {MAIN: on_disk | ShuffleByKey() | "Load" >> load}


def _one_if_large(piece: Any, partitions: int) -> int:
    return int(is_large_block(piece))


def _infer_types(step: InferTypes, run: RunFirstPart) -> Outputs:
    outputs = run({MAIN: Block})
    held = spilled(outputs[MAIN] | "Key" >> beam.Map(lambda batch: (0, batch)), "Hold", int)
    # The side input makes the rows wait until every block has shown its types.
    all_seen = beam.pvalue.AsIter(outputs[FINDINGS])
    load = beam.FlatMap(lambda pair, _: values_in([pair[1]]), all_seen).with_output_types(Block)
    return outputs | {MAIN: held | "Load" >> load}


_BY_STEP: dict[type[Step], Callable[[Any, RunFirstPart], Outputs]] = {
    Shuffle: _shuffle,
    Pack: _shuffle,
    Limit: _limit,
    Redistribute: _redistribute,
    InferTypes: _infer_types,
}
