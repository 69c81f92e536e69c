"""Building each engine for a model, and comparing its answers with the saved graph's."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from beam_tfio._threads import lazy
from beam_tfio.model._plan import Plan
from beam_tfio.model.checking._closeness import FLOAT32_ROUNDING, are_rows_close
from beam_tfio.model.engines._cores import Core, CoreCall
from beam_tfio.model.engines._cutting import Unsuited
from beam_tfio.model.engines._frozen import compiled_by_xla, frozen
from beam_tfio.model.engines._openvino import in_openvino, require_openvino
from beam_tfio.model.engines._staged import CutModel
from beam_tfio.model.engines._ways import SAVED, Call, Driver, Way
from beam_tfio.model.loading._tensorflow import SavedRunner, Tensors
from beam_tfio.model.tracing._flow import Mark

OPENVINO = "openvino"
BFLOAT16 = "openvino-bfloat16"
FROZEN = "tensorflow-frozen"
XLA = "tensorflow-xla"

# The time that a piece of a batch should take on one core. A shorter call spends much of its time
# on reading the weights.
_PIECE_SECONDS = 0.04
_LEAST_PIECE_ROWS = 2
_LARGER_PIECES = 4
_COMPARED_SECONDS = 0.5
# With fewer weights, a row's matrix products take about a microsecond, which is less than reading
# the row takes. An engine would gain nothing.
_LEAST_WEIGHTS = 50_000
# An engine holds copies of the weights, and more while it is built. TensorFlow's engines make about
# ten copies, so their limits are lower.
_MOST_WEIGHTS = {OPENVINO: 128 << 20, FROZEN: 16 << 20, XLA: 16 << 20}


class AnsweredBatch(NamedTuple):
    """A real batch, which the saved graph has answered."""

    call: Call
    answers: Tensors
    seconds: float


class Challengers:
    def __init__(
        self, plan: Plan, saved: SavedRunner, driver: Driver, sample: AnsweredBatch
    ) -> None:
        self._plan = plan
        self._saved = saved
        self._driver = driver
        self._sample = sample

    def ways_of(self, engine: str) -> list[Way]:
        """The ways to run that engine that are worth timing. Raises if it cannot be used."""
        if engine == SAVED:
            if not self._sample.call.by_row:
                raise Unsuited("its batches cannot be cut into pieces")
            return [Way(SAVED, self._saved, rows) for rows in self._piece_sizes]
        if engine in (OPENVINO, BFLOAT16):
            require_openvino()
        self._check_size(engine)
        runner = self._model.engine(self._builder_for(engine))
        sizes = self._piece_sizes[-1:] if engine == XLA else self._piece_sizes
        ways = [Way(engine, runner, rows) for rows in sizes] or [Way(engine, runner)]
        self._compare(ways[0])
        return ways

    @lazy
    def _piece_sizes(self) -> list[int]:
        call = self._sample.call
        threads = self._driver.threads
        if not call.by_row:
            return []
        rows = _PIECE_SECONDS * call.rows / (self._sample.seconds * threads)
        size = max(_LEAST_PIECE_ROWS, 1 << max(0, round(math.log2(rows))))
        return [size, _LARGER_PIECES * size] if size * threads < call.rows else [size]

    @lazy
    def _model(self) -> CutModel:
        plan = self._plan
        call = self._sample.call
        few = call.part(0, self._piece_sizes[0]) if call.by_row else call
        return CutModel(self._saved, plan.signature, few.feeds, plan.outputs.specs)

    def _check_size(self, engine: str) -> None:
        weights = self._model.weights
        if self._plan.needs_openvino:
            return
        if weights < _LEAST_WEIGHTS and Mark.REUSED_WEIGHTS not in self._plan.marks:
            raise Unsuited("its arithmetic is too small to gain by it")
        if weights > _MOST_WEIGHTS[engine]:
            raise Unsuited(f"copies of its {weights:,} weights would take too much memory")

    def _builder_for(self, engine: str) -> Callable[[Core], CoreCall]:
        threads = self._driver.threads
        if engine == FROZEN:
            return functools.partial(frozen, threads=threads)
        if engine == XLA:
            return compiled_by_xla
        streams = threads if self._piece_sizes else 1
        precision = "bfloat16" if engine == BFLOAT16 else "float32"
        return functools.partial(in_openvino, threads=threads, streams=streams, precision=precision)

    def _compare(self, way: Way) -> None:
        call, answers, seconds = self._sample
        if way.piece_rows:
            pieces = max(1, int(call.rows * _COMPARED_SECONDS / seconds) // way.piece_rows)
            call = call.part(0, pieces * way.piece_rows)
            answers = {name: [parts[0][: call.rows]] for name, parts in answers.items()}
        found = self._driver.run(way, call)
        if way.engine not in found.rows_by_engine:
            # The driver caught the engine's error and fell back to the saved graph. Calling the
            # engine directly raises that error.
            way.runner.run(self._plan.signature, call.feeds, self._plan.outputs.specs)
            raise Unsuited("it did not take the first rows")
        if way.engine == BFLOAT16:
            return  # It is meant to differ. The checks measure by how much.
        for name, expected in answers.items():
            pairs = zip(expected, found.tensors[name], strict=True)
            if not all(are_rows_close(*pair, FLOAT32_ROUNDING) for pair in pairs):
                raise Unsuited(f"its output {name!r} differs from the saved graph's")
