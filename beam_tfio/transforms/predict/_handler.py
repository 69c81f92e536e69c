"""SavedModelHandler: the same core, for Beam's RunInference."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from beam_tfio._blocks import ListBlock, estimate_size
from beam_tfio._errors import OptionError
from beam_tfio.model._options import ModelOptions, Models
from beam_tfio.model._scoring import Scoring, make_scoring
from beam_tfio.model.feeding._named_fields import FieldSearch, named_fields
from beam_tfio.model.loading._load import release
from beam_tfio.steps._local_predict import in_blocks
from beam_tfio.steps._loop import LocalStep
from beam_tfio.steps._predict import Predict
from beam_tfio.steps._step import Description
from beam_tfio.transforms._reporting import NAMESPACE


class _Model:
    """The model object that RunInference holds.

    When processes share the model, they reach it through a proxy. So `predict` does all of the work
    for a batch in one call.
    """

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring
        self._fields = FieldSearch(named_fields(scoring))
        self._threads = threading.local()
        self._own_step()  # Loads the model.

    def predict(self, instances: Sequence[Any]) -> tuple[list[Any], str]:
        self._fields.warn_once(ListBlock(list(instances)))
        blocks = self._own_step().run(in_blocks(self._scoring, instances))
        return [row for block in blocks for row in block], self._scoring.urls

    def _own_step(self) -> LocalStep:
        if not hasattr(self._threads, "step"):
            # The input is described as unbounded. A field that one batch lacks is then not an
            # error, which is right because a later batch may have it.
            self._threads.step = LocalStep(Predict(self._scoring), Description(is_bounded=False))
        step: LocalStep = self._threads.step
        return step


class SavedModelHandler(ModelHandler[Any, PredictionResult, Any]):
    """Each PredictionResult has the instance, the row that `Predict` would give, and the model's URL.

    Args:
        max_batch_duration_secs: For streaming: how long Beam may wait to fill a batch.

    The other arguments are `Predict`'s.
    """

    def __init__(
        self,
        model: Models,
        *,
        max_batch_duration_secs: int | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        super().__init__()
        self._options = options
        self._scoring = make_scoring(model, **options)
        self._max_batch_duration_secs = max_batch_duration_secs

    def load_model(self) -> _Model:
        return _Model(self._scoring.for_new_run())

    def run_inference(
        self, batch: Sequence[Any], model: Any, inference_args: dict[str, Any] | None = None
    ) -> Iterable[PredictionResult]:
        rows, model_id = model.predict(list(batch))
        return [
            PredictionResult(instance, row, model_id)
            for instance, row in zip(batch, rows, strict=True)
        ]

    def update_model_path(self, model_path: str | None = None) -> None:
        if not model_path:
            return
        replaced = self._scoring.plans[0]
        if replaced.name:
            raise OptionError(
                "An update names one model, and this handler has them by name. Use a handler for each."
            )
        self._scoring = make_scoring(model_path, **self._options)
        if replaced.model.fingerprint != self._scoring.plans[0].model.fingerprint:
            release(replaced.model)

    def validate_inference_args(self, inference_args: dict[str, Any] | None) -> None:
        if inference_args:
            raise OptionError(
                "SavedModelHandler takes no inference_args. Put them in each instance."
            )

    def batch_elements_kwargs(self) -> dict[str, Any]:
        limits = {
            "max_batch_size": self._scoring.batch_size,
            "max_batch_duration_secs": self._max_batch_duration_secs,
        }
        return {name: value for name, value in limits.items() if value is not None}

    def get_num_bytes(self, batch: Sequence[Any]) -> int:
        return sum(map(estimate_size, batch))

    def get_metrics_namespace(self) -> str:
        return NAMESPACE

    def share_model_across_processes(self) -> bool:
        return any(plan.load_options.is_large for plan in self._scoring.plans)
