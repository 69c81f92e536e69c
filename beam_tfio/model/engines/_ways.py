"""One way to run a batch: an engine, and the pieces in which the batch goes through it."""

import contextlib
import functools
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beam_tfio._threads import is_shutting_down
from beam_tfio.model._plan import Plan
from beam_tfio.model.engines._onednn import may_be_slow_on_one_row
from beam_tfio.model.loading._packed_strings import PackedStrings
from beam_tfio.model.loading._tensorflow import Runner, Tensors

SAVED = "tensorflow"
_LOG = logging.getLogger("beam_tfio")


class Call(NamedTuple):
    """The inputs for some rows."""

    feeds: Tensors
    rows: int
    by_row: frozenset[str]
    """The inputs whose first axis is the batch. Empty if the rows have to stay in one call."""

    def part(self, start: int, stop: int) -> "Call":
        return self._changed(
            min(stop, self.rows) - start,
            lambda array: array[start:stop],
            lambda strings: strings.part(start, stop),
        )

    def twice(self) -> "Call":
        return self._changed(
            2 * self.rows, lambda array: np.concatenate([array, array]), PackedStrings.twice
        )

    def _changed(
        self,
        rows: int,
        change_array: Callable[[np.ndarray], np.ndarray],
        change_strings: Callable[[PackedStrings], PackedStrings],
    ) -> "Call":
        feeds = dict(self.feeds)
        for name in self.by_row:
            parts = feeds[name]
            if isinstance(parts, PackedStrings):
                feeds[name] = change_strings(parts)
            else:
                feeds[name] = [change_array(parts[0])]
        return Call(feeds, rows, self.by_row)

    @property
    def work(self) -> int:
        """A measure of the call's size, for comparing timings: its rows plus its input values."""
        parts = [one for one in self.feeds.values() if not isinstance(one, PackedStrings)]
        return self.rows + sum(np.size(one[0]) for one in parts)


class CallResults(NamedTuple):
    tensors: Tensors
    rows_by_engine: Mapping[str, int]
    seconds: float
    """The time that the call's work took, without any wait behind other calls."""


@dataclass(frozen=True, eq=False)
class Way:
    engine: str
    runner: Runner
    piece_rows: int | None = None
    """Small pieces stay in the processor's cache, and each core can have one of its own."""

    def __str__(self) -> str:
        return self.engine + (f" in pieces of {self.piece_rows:,}" if self.piece_rows else "")


class Driver:
    """Runs a plan's calls in any way. The saved graph answers whatever that way cannot."""

    def __init__(self, plan: Plan, saved: Runner, threads: int) -> None:
        self._plan = plan
        self.saved = Way(SAVED, saved)
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, "beam-tfio-engine")

    def run(self, way: Way, call: Call) -> CallResults:
        return (self.start(way, call) or functools.partial(self._run_whole, way, call))()

    def start(self, way: Way, call: Call) -> Callable[[], CallResults] | None:
        """Queues the call's pieces, and returns a function that waits for their joined results.

        Returns None if the call is not to be cut into pieces.
        """
        if not way.piece_rows or not call.by_row or call.rows == 1 or is_shutting_down():
            return None
        size = min(way.piece_rows, -(-call.rows // self.threads))
        pieces = [call.part(start, start + size) for start in range(0, call.rows, size)]
        running = [self._pool.submit(self._run_whole, way, piece) for piece in pieces]

        def finish() -> CallResults:
            wait(running)
            results = [one.result() for one in running]
            return _joined(pieces, results, self.threads) or self._run_whole(self.saved, call)

        return finish

    def _run_whole(self, way: Way, call: Call) -> CallResults:
        started = time.perf_counter()
        engine = way.engine
        tensors = None
        if way.runner is not self.saved.runner:
            try:
                tensors = self._call(way.runner, call)
            except Exception as error:
                # If a row is bad, the saved graph says so in the usual words.
                _LOG.debug("A call goes to the saved graph, and not to %s: %s", engine, error)
        if tensors is None:
            engine = SAVED
            tensors = self._run_as_saved(call)
        return CallResults(tensors, {engine: call.rows}, time.perf_counter() - started)

    def _run_as_saved(self, call: Call) -> Tensors:
        if call.rows == 1 and call.by_row and may_be_slow_on_one_row(self._plan):
            # Running the row twice avoids oneDNN's slow path for one row (see `_onednn.py`). If the
            # model rejects two rows, or does not return two, the row runs alone below.
            with contextlib.suppress(Exception):
                both = self._call(self.saved.runner, call.twice())
                if all(np.shape(parts[0])[:1] == (2,) for parts in both.values()):
                    return {name: [parts[0][:1]] for name, parts in both.items()}
        return self._call(self.saved.runner, call)

    def _call(self, runner: Runner, call: Call) -> Tensors:
        return runner.run(self._plan.signature, call.feeds, self._plan.outputs.specs)


def _joined(pieces: list[Call], results: list[CallResults], threads: int) -> CallResults | None:
    """None if the pieces' outputs do not line up."""
    tensors = {}
    for name, (first,) in results[0].tensors.items():
        arrays = [result.tensors[name][0] for result in results]
        shapes = [(piece.rows, *np.shape(first)[1:]) for piece in pieces]
        if list(map(np.shape, arrays)) != shapes:
            return None
        tensors[name] = [np.concatenate(arrays)]
    rows_by_engine = sum((Counter(one.rows_by_engine) for one in results), Counter[str]())
    seconds = sum(one.seconds for one in results) / min(threads, len(results))
    return CallResults(tensors, rows_by_engine, seconds)
