"""Split and Sample: choosing rows by a stable hash."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError
from beam_tfio._options import column_names
from beam_tfio.columns._elements import as_batch, keys_apart, values_of
from beam_tfio.columns._hashing import key_texts, row_texts
from beam_tfio.columns._selection import column_at
from beam_tfio.columns._splitting import choose, shares_of, unused_seed
from beam_tfio.examples._rows import in_own_form, key_features
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._manifest import Share
from beam_tfio.steps._step import (
    Context,
    Description,
    NamedColumns,
    Result,
    RunningStep,
    Step,
)

T = TypeVar("T")

# These seeds are negative, so they cannot collide with a user's seed, which is at least 0.
_SPLIT_SEED = -1
_SAMPLE_SEED = -(1 << 32)


class _ByHash(Step, RunningStep):
    """Sends each row to the output whose share holds the row's hash."""

    can_set_rows_aside = False
    keeps_elements = True
    keeps_row_count = False

    _by: tuple[str, ...] = ()
    _shares: Sequence[Share] = ()
    """One for each output. They depend on the splits that the input has been through."""

    def named_columns(self) -> Sequence[NamedColumns]:
        return [NamedColumns("by", self._by)]

    def describe(self, given: Description, output: str) -> Description:
        share = self._shares[self.outputs.index(output)]
        others = [one for one in given.shares if (one.by, one.seed) != (share.by, share.seed)]
        return dataclasses.replace(super().describe(given, output), shares=(*others, share))

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return self

    def process(self, block: Block, context: Context) -> Iterator[Result]:
        for run in keys_apart(block):
            texts = self._texts(in_own_form(values_of(run), context.types))
            for output, chosen in zip(self.outputs, choose(texts, self._shares), strict=True):
                yield Result(context, [run.take(chosen)], output=output)

    def _with_shares(self, shares: Sequence[Share]) -> Step:
        fitted = copy.copy(self)
        fitted._shares = shares  # noqa: SLF001
        return fitted

    def _texts(self, values: Block) -> pa.Array:
        if not self._by:
            return row_texts(values)
        if isinstance(values, RecordBlock):
            return key_texts(key_features(values, self._by), self._by, len(values))
        rows = as_batch(values, keep_exact=True)
        return key_texts({name: column_at(rows, name) for name in self._by}, self._by, len(values))


class Split(_ByHash):
    """Gives a dict with a PCollection for each name. A row's set follows from a hash of its values.

    Args:
        fractions: Each set's name and share, such as `{"train": 0.8, "eval": 0.2}`.
        by: Hashes only these columns or features, so that rows which share them stay together.
        seed: Gives other sets. By default a set that is split again gets a new seed by itself.
    """

    def __init__(
        self, fractions: Mapping[str, float], *, by: Iterable[str] = (), seed: int | None = None
    ) -> None:
        shares = list(fractions.values()) if isinstance(fractions, Mapping) else []
        is_sound = all(isinstance(share, (int, float)) and share > 0 for share in shares)
        if not is_sound or not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise OptionError(
                "Split takes names with fractions that add up to 1, such as "
                f"{{'train': 0.8, 'eval': 0.2}}; got {fractions!r}."
            )
        self._fractions = dict(fractions)
        self._by = column_names(by) or ()
        self._seed = _checked_seed(seed)

    @property
    def outputs(self) -> Sequence[str]:
        # The outputs are numbered, because a user's name could clash with "failures" or "findings".
        return [f"set{number}" for number in range(len(self._fractions))]

    def arrange(self, outputs: Sequence[T]) -> dict[str, T]:
        return dict(zip(self._fractions, outputs, strict=True))

    def fitted_to(self, given: Description) -> Step:
        seed = self._seed
        if seed is None:
            seed = unused_seed(_SPLIT_SEED, self._by, given.shares)
        return self._with_shares(shares_of(self._fractions.values(), self._by, seed))


class Sample(_ByHash):
    """Keeps about this fraction of the rows, the same ones on every run. Equal rows go together."""

    def __init__(self, fraction: float, *, seed: int | None = None) -> None:
        if not isinstance(fraction, (int, float)) or not 0 < fraction <= 1:
            raise OptionError(f"A sample is a fraction above 0 and up to 1, got {fraction!r}.")
        self._fraction = float(fraction)
        self._seed = _checked_seed(seed)

    def condition(self) -> object:
        return self.identity()

    def fitted_to(self, given: Description) -> Step:
        # `unused_seed` counts down from its first seed. So the default and each of the user's seeds
        # start at their own multiple of _SAMPLE_SEED, far from each other and from Split's seeds.
        multiple = 1 if self._seed is None else 2 + self._seed
        seed = unused_seed(_SAMPLE_SEED * multiple, (), given.shares)
        return self._with_shares([Share((), seed, 0.0, self._fraction)])


def _checked_seed(seed: int | None) -> int | None:
    if seed is not None and (not isinstance(seed, int) or not 0 <= seed < 1 << 30):
        raise OptionError(f"A seed is a whole number from 0 to 2^30 - 1, got {seed!r}.")
    return seed
