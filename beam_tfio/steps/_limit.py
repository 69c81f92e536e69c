"""Limit."""

from collections.abc import Iterable, Iterator

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio.columns._bad_rows import sources_of
from beam_tfio.steps._step import Context, Description, Result, RunningStep, Step


class Limit(Step):
    """Keeps `count` elements: the first by file name and place, where they still know those.

    After a Shuffle they are the first of its order. One worker holds them all.
    """

    can_set_rows_aside = False
    keeps_elements = True
    keeps_row_count = False
    needs_all_rows = True
    ignores_time = True

    def __init__(self, count: int) -> None:
        check_whole_number("A limit", count)
        self.count = count

    def fitted_to(self, given: Description) -> Step:
        if not given.is_bounded:
            raise OptionError("Limit needs all of its input, so that must be bounded.")
        return self

    def condition(self) -> object:
        return self.identity()

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return _FirstOfBundle(self.count)


class _FirstOfBundle(RunningStep):
    """Keeps a bundle's first `count` rows, and gives them as `(0, block)` pairs.

    The shared key brings all bundles' blocks together, where the runner calls `first_rows` again.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._held: list[Block] = []
        self._context = Context()

    def process(self, block: Block, context: Context) -> Iterable[Result]:
        self._held.append(block)
        self._context = context
        if sum(map(len, self._held)) > 2 * self._count:
            self._held = list(first_rows(self._held, self._count))
        return ()

    def finish(self) -> Iterable[Result]:
        pairs = [(0, block) for block in first_rows(self._held, self._count)]
        self._held = []
        return [Result(self._context, pairs)]


def first_rows(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    for block in sorted(blocks, key=_place):
        if count <= 0:
            return
        head = block.slice(0, min(count, len(block)))
        head.rank = block.rank
        yield head
        count -= len(head)


def _place(block: Block) -> tuple[float, str, int]:
    """A block's sort key: its position in a shuffle, or else its first row's file and offset."""
    sources = None if block.rank else sources_of(block.slice(0, 1))
    file, offset = next(iter(sources)) if sources else ("", 0)
    return block.rank.start if block.rank else 0, file, offset
