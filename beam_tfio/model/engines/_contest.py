"""Finding the quickest way to run a model that gives the saved graph's answers.

Which way is quickest depends on the model and on the processor, so each worker measures it:

1. The saved graph runs the first batches. A short job ends here, and has waited for nothing.
2. A thread builds the next engine (`_challengers.py`), and compares its answers on a real batch with
   the saved graph's. An engine gets only the float arithmetic (`_cutting.py`).
3. The job's own batches take turns between that engine and the quickest way so far. So the timing
   wastes no work.
4. Unless the engine has won clearly, the next one is built. Building takes seconds of a core, so
   each further engine waits until the job has run for much longer than the builds so far.

The checks in `checking/` go on comparing some rows with the saved graph to the end of the job.
"""

import logging
import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from beam_tfio._errors import MissingExtraError, ModelError
from beam_tfio._threads import cores, is_shutting_down
from beam_tfio.model._plan import Plan
from beam_tfio.model.engines._challengers import (
    BFLOAT16,
    FROZEN,
    OPENVINO,
    XLA,
    AnsweredBatch,
    Challengers,
)
from beam_tfio.model.engines._openvino import has_bfloat16
from beam_tfio.model.engines._ways import SAVED, Call, CallResults, Driver, Way
from beam_tfio.model.loading._tensorflow import SavedRunner, summary_of, tensorflow

WARM_UP_SECONDS = 1.0
_LEAST_TURNS = 2
TIMED_SECONDS = 0.5
# Timings vary by this much, and a tie goes to the way that is in use.
_LEAST_GAIN = 1.03
_CLEAR_GAIN = 1.15
# Building further engines takes at most this share of a job's time.
BUILDING_SHARE = 0.03
_LOG = logging.getLogger("beam_tfio")


class _Timing(NamedTuple):
    seconds: float
    work: int


class Contest:
    """All threads of a process that run the same outputs of a model share one."""

    def __init__(self, plan: Plan, saved: SavedRunner) -> None:
        self._plan = plan
        self._saved = saved
        self._driver = Driver(plan, saved, plan.load_options.threads or cores())
        self._lock = threading.Lock()
        self._best = self._driver.saved
        self._untried = deque(self._engines_to_try())
        self._required = self._untried[0] if self._untried and plan.needs_openvino else None
        self._challengers: Challengers | None = None
        self._building: Future[list[Way]] | None = None
        self._rivals: list[Way] = []
        """The ways that now take turns."""
        self._timings: dict[Way, list[_Timing]] = defaultdict(list)
        """The timings of the current round. Older ones are dropped, as a machine's speed drifts."""
        self._gain = 1.0
        """How many times as quick as the saved graph the best way is."""
        self._warm_up_seconds = 0.0
        self._calls = 0
        self._usual_rows = 0
        self._next_build = 0.0
        """When the next engine may be built, by `time.monotonic`."""

    def run(self, call: Call) -> CallResults:
        with self._lock:
            if self._required:
                self._start_required(self._required, call)
            way = min(self._rivals, key=lambda one: len(self._timings[one]), default=self._best)
        started = time.perf_counter()
        results = self._driver.run(way, call)
        seconds = time.perf_counter() - started
        with self._lock:
            self._observe(way, AnsweredBatch(call, results.tensors, seconds))
        return results

    def start(self, call: Call) -> Callable[[], CallResults] | None:
        """While nothing is being timed, a batch may start early, so no core idles between batches."""
        with self._lock:
            if self._required or self._rivals or self._building or self._is_build_due():
                return None
            way = self._best
        return self._driver.start(way, call)

    def run_as_saved(self, call: Call) -> CallResults:
        return self._driver.run(self._driver.saved, call)

    def give_up(self) -> None:
        """An engine has given a wrong answer, so later jobs of this process keep to the saved graph."""
        with self._lock:
            self._best = self._driver.saved
            self._rivals = []
            self._building = None
            self._untried.clear()
            self._timings.clear()
            # A job that demands the engine gets a new one, which is compared again.
            if self._plan.engine == OPENVINO:
                self._required = OPENVINO

    def _engines_to_try(self) -> list[str]:
        plan = self._plan
        if plan.precision == "bfloat16":
            if has_bfloat16():
                return [BFLOAT16]
            _LOG.warning("This processor has no bfloat16, so the model runs in float32.")
        if plan.needs_openvino:
            return [OPENVINO]
        if plan.engine == SAVED:
            return []
        has_gpu = bool(tensorflow().config.get_visible_devices("GPU"))
        if reason := "it has a GPU" if has_gpu else plan.reason_to_run_as_saved:
            _LOG.info("%s runs as it was saved: %s.", plan.model.location, reason)
            return []
        return [OPENVINO, FROZEN, SAVED, XLA] if plan.may_use_an_engine else [SAVED]

    def _start_required(self, engine: str, call: Call) -> None:
        """The user has asked for this engine, so the first batch waits for it."""
        # The first call also sets the graph up, and so says nothing of its speed.
        for _ in range(2):
            started = time.perf_counter()
            answers = self.run_as_saved(call).tensors
        sample = AnsweredBatch(call, answers, time.perf_counter() - started)
        try:
            ways = Challengers(self._plan, self._saved, self._driver, sample).ways_of(engine)
        except MissingExtraError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self._plan.model.location} cannot run in OpenVINO: {summary_of(error)}. Leave "
                "out engine (--engine) and precision (--precision)."
            ) from error
        self._best = ways[0]
        self._rivals = ways
        self._usual_rows = call.rows
        self._required = None
        self._untried.clear()

    def _observe(self, way: Way, sample: AnsweredBatch) -> None:
        self._calls += 1
        self._usual_rows = max(sample.call.rows, self._usual_rows // 2)
        # A smaller call than usual is the end of a bundle or a search for a bad row, and its time
        # is not typical.
        if sample.call.rows < self._usual_rows:
            return
        # Most of a first call can be the set-up of the graph, unless the model is a slow one.
        if self._calls == 1 and sample.seconds < WARM_UP_SECONDS:
            return
        if self._building:
            # Nothing is timed meanwhile, since building takes a core.
            if self._building.done():
                self._take_challengers(self._building)
        elif way in self._rivals:
            self._timings[way].append(_Timing(sample.seconds, sample.call.work))
            if all(map(self._is_timed, self._rivals)):
                self._choose_among_rivals()
        elif self._untried and not self._challengers:
            self._warm_up_seconds += sample.seconds
            if self._warm_up_seconds >= WARM_UP_SECONDS:
                self._challengers = Challengers(self._plan, self._saved, self._driver, sample)
        if not self._untried:
            self._challengers = None
        elif self._challengers and not (self._building or self._rivals) and self._is_build_due():
            self._build_next(self._challengers)

    def _is_build_due(self) -> bool:
        if not self._untried or is_shutting_down():
            return False
        # Trying SAVED means running the saved graph on pieces of batches, which needs no build.
        return self._untried[0] == SAVED or time.monotonic() >= self._next_build

    def _build_next(self, challengers: Challengers) -> None:
        engine = self._untried[0]

        def build() -> list[Way]:
            started = time.monotonic()
            try:
                return challengers.ways_of(engine)
            finally:
                pause = (time.monotonic() - started) / BUILDING_SHARE
                self._next_build = max(self._next_build, started + pause)

        builder = ThreadPoolExecutor(1, "beam-tfio-build")
        self._building = builder.submit(build)
        builder.shutdown(wait=False)

    def _take_challengers(self, building: Future[list[Way]]) -> None:
        engine = self._untried.popleft()
        self._building = None
        try:
            self._rivals = [*building.result(), self._best]
        except Exception as error:
            self._explain(engine, summary_of(error))

    def _is_timed(self, way: Way) -> bool:
        timings = self._timings[way]
        return len(timings) >= _LEAST_TURNS and sum(t.seconds for t in timings) >= TIMED_SECONDS

    def _cost_of(self, way: Way) -> float:
        # The lower median passes over a first call, in which the engine sets itself up.
        return statistics.median_low(one.seconds / one.work for one in self._timings[way])

    def _choose_among_rivals(self) -> None:
        quickest = min(self._rivals, key=self._cost_of)
        engine = self._rivals[0].engine
        gain = self._cost_of(self._best) / self._cost_of(quickest)
        if gain > _LEAST_GAIN:
            _LOG.info(
                "Going on with %s, which is %.2f times as quick as %s.", quickest, gain, self._best
            )
            self._best = quickest
            self._gain *= gain
        elif not self._plan.needs_openvino:
            self._explain(engine, f"it is no quicker than {self._best}")
        # The others are forgotten, which frees their copies of the weights.
        self._rivals = []
        self._timings.clear()
        while self._untried and self._gain > _CLEAR_GAIN:
            self._explain(self._untried.popleft(), f"{self._best.engine} has won clearly")

    def _explain(self, engine: str, reason: str) -> None:
        name = "pieces of batches" if engine == SAVED else engine
        _LOG.info("Not using %s for %s: %s.", name, self._plan.model.location, reason)
