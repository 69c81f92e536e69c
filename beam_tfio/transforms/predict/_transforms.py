"""Predict and LocalPredictDoFn."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, Unpack

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.model._options import ModelOptions, Models
from beam_tfio.model._predictor import GIVE_UP_AFTER
from beam_tfio.model._scoring import make_scoring
from beam_tfio.model.feeding._named_fields import FieldSearch, named_fields
from beam_tfio.steps import _predict
from beam_tfio.steps._checks import Budget
from beam_tfio.steps._graph import Stream
from beam_tfio.steps._running import Duties, Output
from beam_tfio.transforms._run_step import RunStep
from beam_tfio.transforms._transform import StepTransform
from beam_tfio.transforms.runners._sharing import one_for_each_machine


class LocalPredictDoFn(RunStep):
    """Runs a model in the worker's own process, and yields a dict for each instance.

    It takes the arguments of `Predict`, which is quicker, as its rows stay in columns for the sink.
    """

    def __init__(self, model: Models, **options: Unpack[ModelOptions]) -> None:
        scoring = make_scoring(model, **options).for_workers(None, one_for_each_machine)
        super().__init__(_predict.Predict(scoring), Duties(), KnownTypes())
        self._fields = FieldSearch(named_fields(scoring))

    def _process_blocks(self, blocks: Iterable[Block]) -> Iterator[Any]:
        for block in blocks:
            self._fields.warn_once(block)
            yield from super()._process_blocks([block])

    def _for_beam(self, outputs: Iterable[Output]) -> Iterator[Any]:
        for _, rows, context in outputs:
            yield from map(context.time.stamp, rows)


class Predict(StepTransform):
    """Runs a model over a PCollection, and gives a dict for each instance.

    The model's version and signature are settled, and the options checked, right here. Each worker
    process loads the model once.

    Args:
        model: A SavedModel directory, a directory of numbered versions, or a Keras file. A dict of
            them by name runs all over one read; an entry may be a dict of `model` and its own options.
        signature: By default `serving_default`, or the only one.
        tags: By default `serve`, or the only set.
        batch_size: The most rows in a call. By default it grows while that makes rows quicker.
        max_batch_bytes: The most input bytes in a call.
        keep: Input fields to copy to each row, or `*` for all.
        outputs: The outputs to fetch, by default all. A dict also gives each a new name.
        scalars: An output with one value for each row gives that value, and not a list.
        with_model: Adds `model_version` and `model_fingerprint` to each row.
        top_k: Adds `top_classes` and `top_scores`, for this many of the highest scores.
        labels: A file with a line for each class. Adds `top_labels`.
        nan: `fail` makes a row with NaN in an output a bad row; `allow` keeps it.
        inputs: Maps the model's input names to your field names, or to lists of them for a vector.
        fill: A value for each field whose gaps are to be filled.
        constants: A value for each input that is the same for all rows.
        decode: For each input whose field holds bytes: `image`, `tensor`, `raw` or `npy`.
        image_size: The height and width to resize to, if the signature has none.
        image_scale: For an image input of floats, the value of white: 255 or 1.
        image_fit: For a picture of another shape: `stretch`, `crop` its centre, or `pad` it.
        image_crop: With `crop`, the share of the shorter side that is kept.
        image_mean: Subtracted after `image_scale`. One value, or one for each channel.
        image_std: Divided by, after `image_mean`. One value, or one for each channel.
        image_resample: `bilinear`, `nearest`, `bicubic` or `area`.
        image_antialias: Smooths a picture that shrinks, as Pillow does.
        image_orientation: `exif` turns photos upright; `stored` leaves them.
        pad: A value for each input whose rows are padded to the longest in their call.
        feed: `auto`; `raw` feeds records as they are; `fields` takes inputs from their features.
        batched: False if the inputs have no batch axis.
        prediction_logs: Gives serialized PredictionLog messages in place of dicts.
        imports: Modules or .so files that provide the model's ops or Keras classes.
        custom_objects: For Keras models.
        allow_code: Lets a Keras file run the Python code stored in it.
        threads: The model's threads in each worker process.
        large_model: Loads one copy for each machine, which its worker processes share.
        engine: `auto` takes the quickest way that gives the saved graph's answers. `tensorflow`
            runs the graph as it was saved, and `openvino` demands that engine.
        precision: `float32`, or `bfloat16`, which is quicker and changes the answers.
        on_batch: Called in the worker with the rows and seconds of each call of the model.
        storage_options: Passed to fsspec.
    """

    step: _predict.Predict

    def __init__(
        self,
        model: Models,
        *,
        on_batch: Callable[[int, float], None] | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        super().__init__()
        self.step = _predict.Predict(make_scoring(model, **options), on_batch)

    def add_to(self, given: Stream, side_inputs: tuple[Stream, ...] = ()) -> Any:
        # A model that changes its variables starts from its saved state in each pipeline.
        fresh = self._changed(step=self.step.with_scoring(self.step.scoring.for_new_run()))
        return StepTransform.add_to(fresh, given)

    def with_exception_handling(
        self,
        *,
        threshold: float = 1.0,
        max_errors: int | None = None,
        give_up_after: int = GIVE_UP_AFTER,
    ) -> Self:
        """Makes the result `(rows, failures)`, with a `Failure` for each row that is bad.

        The sinks that this step feeds commit only if the limits hold.

        Args:
            threshold: The job fails if a greater fraction of a window's rows fails.
            max_errors: The job fails if a greater number does.
            give_up_after: The job fails if a worker's first rows, this many, all fail.
        """
        if give_up_after < 1:
            raise OptionError(f"give_up_after must be at least 1, got {give_up_after!r}.")
        step = _predict.Predict(self.step.scoring, self.step.on_batch, give_up_after)
        return self._changed(_budget=Budget(threshold, max_errors), step=step)
