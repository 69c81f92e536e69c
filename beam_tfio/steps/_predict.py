"""The step that runs models."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from beam_tfio._blocks import Block
from beam_tfio._metrics import count, observe, timing
from beam_tfio.columns._elements import keys_apart, on_values
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.model._model_step import Tally
from beam_tfio.model._options import listed
from beam_tfio.model._predictor import GIVE_UP_AFTER, Predictor, Results
from beam_tfio.model._provenance import identity_of
from beam_tfio.model._scoring import Scoring
from beam_tfio.model.feeding._named_fields import FieldSearch, fields_by_option
from beam_tfio.model.feeding._row_types import prediction_types, with_known_types
from beam_tfio.steps._step import (
    Context,
    Description,
    NamedColumns,
    Result,
    RunningStep,
    Step,
    Workers,
)


class Predict(Step):
    runs_models = True

    def __init__(
        self,
        scoring: Scoring,
        on_batch: Callable[[int, float], None] | None = None,
        give_up_after: int = GIVE_UP_AFTER,
    ) -> None:
        self.scoring = scoring
        self.on_batch = on_batch
        self.give_up_after = give_up_after
        self.extras = scoring.extras

    @property
    def value_type(self) -> Any:
        return bytes if self.scoring.prediction_logs else Any

    def for_workers(self, workers: Workers) -> Step:
        return self.with_scoring(self.scoring.for_workers(workers.cores_each, workers.share))

    def named_columns(self) -> Sequence[NamedColumns]:
        return [
            NamedColumns(named.option, named.fields, FieldSearch, named.advice)
            for named in fields_by_option(self.scoring)
        ]

    def output_types(self, types: KnownTypes) -> KnownTypes:
        if self.scoring.prediction_logs:
            return KnownTypes()
        return prediction_types(self.scoring, types)

    def gives_typed_blocks(self, given: Description) -> bool:
        """A model's outputs have fixed types. Kept fields have them only if the input's are known."""
        if self.scoring.prediction_logs:
            return False
        return not self.scoring.keep or super().gives_typed_blocks(given)

    def models(self) -> list[dict[str, Any]]:
        return self.scoring.provenance

    def identity(self) -> object:
        # `models()` is written for a manifest, so it omits class labels and hides values that look
        # like secrets. Those affect the output, so they are added here.
        unshown = [(p.outputs, p.fill, p.constants, p.pad) for p in self.scoring.plans]
        # Users set batch_size=1 for a model whose result for one row depends on the other rows in
        # the batch. That changes the output, so results from larger batches must not be reused.
        runs_rows_alone = self.scoring.batch_size == 1
        return list(map(identity_of, self.models())), unshown, runs_rows_alone

    def shown(self) -> dict[str, object]:
        signatures = listed(plan.signature.name for plan in self.scoring.plans)
        return {"model": self.scoring.urls, "signature": signatures}

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return _Predicting(self, is_tolerant)

    def with_scoring(self, scoring: Scoring) -> Step:
        other = copy.copy(self)
        other.scoring = scoring
        return other


class _Predicting(RunningStep):
    def __init__(self, step: Predict, is_tolerant: bool) -> None:
        self._step = step
        self._engines: set[str] = set()
        with timing("model_set_up_us"):
            self._predictor = Predictor(
                step.scoring,
                tolerant=is_tolerant,
                give_up_after=step.give_up_after,
                on_load=_count_load,
            )

    def process(self, block: Block, context: Context) -> Iterator[Result]:
        keeps_all = self._step.scoring.keep.is_everything

        def typed(instances: Block) -> Block:
            return with_known_types(instances, context.types, keeps_all=keeps_all)

        for run in keys_apart(block):
            yield from self._results(self._predictor.add(on_values(run, typed), context))

    def finish(self) -> Iterator[Result]:
        return self._results(self._predictor.flush())

    def stop(self) -> None:
        self._predictor.stop()

    def _results(self, batches: Iterable[Results]) -> Iterator[Result]:
        for batch in batches:
            for tally in batch.tallies:
                self._report(tally)
                self._engines.update(tally.rows_by_engine)
            for block, context in batch.rows:
                count("rows_predicted", len(block))
                yield Result(context, [block], len(block), engines=frozenset(self._engines))
            for context, failure in batch.failures:
                yield Result(context, failures=[failure])

    def _report(self, tally: Tally) -> None:
        for rows, seconds in tally.calls:
            count("model_us", round(seconds * 1e6))
            observe("batch_size", rows)
            observe("batch_latency_us", seconds * 1e6)
            if self._step.on_batch:
                self._step.on_batch(rows, seconds)
        for field, cells in (+tally.cells_filled).items():  # Unary plus drops the zero counts.
            count(f"cells_filled/{field}", cells)
        if tally.check_seconds:
            count("checks_us", round(tally.check_seconds * 1e6))
        for engine, rows in tally.rows_by_engine.items():
            count(f"engine_rows/{engine}", rows)
        loss = tally.precision_loss
        for error in loss.errors:
            observe("bfloat16_error_ppm", error * 1e6)
        if loss.ranked_rows:
            count("bfloat16_rows_ranked", loss.ranked_rows)
            count("bfloat16_top_classes_changed", loss.top_classes_changed)


def _count_load(seconds: float) -> None:
    count("model_loads")
    count("model_load_us", round(seconds * 1e6))
    observe("model_load_ms", seconds * 1e3)
