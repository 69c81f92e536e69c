"""From a model's outputs to the columns of its rows: chosen, named, unwrapped and ranked."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa

from beam_tfio._errors import ModelError, OptionError
from beam_tfio.columns._arrays import as_tensor, is_list, tensor_array
from beam_tfio.columns._schema import leaf_type
from beam_tfio.model._options import ModelOptions, columns_by_output, listed
from beam_tfio.model._signature import DENSE, Signature, TensorSpec
from beam_tfio.model.loading._locate import ModelFiles
from beam_tfio.model.tracing._flow import Flow
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all

T = TypeVar("T")

_USUAL_SCORES = ("probabilities", "scores")
_CLASSES = "top_classes"
_SCORES = "top_scores"
_LABELS = "top_labels"


@dataclass(frozen=True)
class Ranking:
    output: str
    count: int
    labels: pa.Array | None

    def columns(self, scores: pa.Array) -> dict[str, pa.Array]:
        matrix = as_tensor(scores)
        if matrix is None or matrix.ndim < 2 or matrix[0].size != matrix.shape[-1]:
            raise self.refusal("is not one list of scores")
        matrix = matrix.reshape(len(matrix), -1)
        self.check_classes(matrix.shape[1])
        # The sort is stable, so the lower class wins a tie, as in tf.math.top_k.
        classes = np.argsort(-matrix, axis=1, kind="stable")[:, : self.count]
        columns = {
            _CLASSES: tensor_array(np.ascontiguousarray(classes, np.int64)),
            _SCORES: tensor_array(np.take_along_axis(matrix, classes, 1)),
        }
        if self.labels is not None:
            columns[_LABELS] = pa.FixedSizeListArray.from_arrays(
                self.labels.take(classes.ravel()), classes.shape[1]
            )
        has_nan = np.isnan(matrix).any(axis=1)
        if has_nan.any():
            # A row with a NaN score has no best class, so its columns become null.
            indices = pa.array(np.arange(len(matrix)), mask=has_nan)
            columns = {name: column.take(indices) for name, column in columns.items()}
        return columns

    def types(self, scores: pa.DataType) -> dict[str, pa.DataType]:
        _, leaf = leaf_type(scores)
        types = {
            _CLASSES: pa.list_(pa.int64()),
            _SCORES: leaf if leaf == pa.null() else pa.list_(leaf),
        }
        return types if self.labels is None else types | {_LABELS: pa.list_(pa.string())}

    @property
    def labels_hash(self) -> str | None:
        if self.labels is None:
            return None
        return hashlib.sha256("\n".join(self.labels.to_pylist()).encode()).hexdigest()[:32]

    def refusal(self, problem: str) -> OptionError:
        return OptionError(
            f"top_k (--top-k) and labels need a score for each class, and the output {self.output!r} "
            f"{problem}. Choose another output with outputs (--outputs), or leave them out."
        )

    def check_flow(self, flow: Flow) -> None:
        if flow.is_ranked or flow.is_flat_list:
            raise self.refusal("has only the scores that the model has chosen")

    def check_classes(self, classes: int | None) -> None:
        if classes == 1:
            raise OptionError(
                f"top_k (--top-k) and labels need a score for each class, and the output {self.output!r} "
                "is one number. For a binary classifier, compare it with your threshold instead: "
                f'--scalars --then-add "class={self.output} > 0.5".'
            )
        if self.labels is not None and classes not in (None, len(self.labels)):
            raise OptionError(
                f"labels (--labels) has {len(self.labels):,} lines, and the output {self.output!r} has "
                f"{classes:,} classes. Give one line for each, with the background class if there is one."
            )


@dataclass(frozen=True)
class Outputs:
    specs: tuple[TensorSpec, ...]
    names: Mapping[str, str]
    """The column for each output."""
    prefix: str
    scalars: bool
    ranking: Ranking | None
    about_model: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that say which model gave each row, with their values."""

    @property
    def are_as_the_model_gives(self) -> bool:
        is_renamed = any(output != name for output, name in self.names.items())
        return not (is_renamed or self.prefix or self.scalars or self.ranking or self.about_model)

    def columns(self, outputs: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        columns = dict(self._arranged(outputs, Ranking.columns, _unwrapped))
        rows = len(outputs[self.specs[0].name])
        for name, text in self.about_model.items():
            columns[name] = pa.repeat(pa.scalar(text, pa.string()), rows)
        return columns

    def fields(self, types: Mapping[str, pa.DataType]) -> list[pa.Field]:
        """The fields of the rows, from the type of each output."""
        arranged = self._arranged(types, Ranking.types, lambda lists: leaf_type(lists)[1])
        about_model = [(name, pa.string()) for name in self.about_model]
        return [pa.field(name, data_type) for name, data_type in (*arranged, *about_model)]

    def _arranged(
        self,
        outputs: Mapping[str, T],
        rank: Callable[[Ranking, T], dict[str, T]],
        unwrap: Callable[[T], T],
    ) -> Iterator[tuple[str, T]]:
        """Yields each column's name with its array, or with its type.

        `columns` and `fields` both use this, so that the rows always match their schema.
        """
        for spec in self.specs:
            one = outputs[spec.name]
            is_bare = self.scalars and spec.layout == DENSE and _may_be_one_value(spec)
            yield self.prefix + self.names[spec.name], unwrap(one) if is_bare else one
        if ranking := self.ranking:
            is_bare = self.scalars and ranking.count == 1
            for name, one in rank(ranking, outputs[ranking.output]).items():
                yield self.prefix + name, unwrap(one) if is_bare else one


def choose_outputs(
    model: str, files: ModelFiles, signature: Signature, options: ModelOptions
) -> Outputs:
    outputs = {spec.name: spec for spec in signature.outputs}
    names = columns_by_output(options["outputs"])
    if names is None:
        # The rest of a training or evaluation signature is losses and metrics, over whole batches.
        is_supervised = signature.method.startswith("tensorflow/supervised")
        predictions = [name for name in outputs if is_supervised and name.startswith("predictions")]
        names = {name: name for name in predictions or outputs}
    if not names or names.keys() - outputs.keys():
        raise ModelError(
            f"Signature {signature.name!r} has no output {listed(names.keys() - outputs.keys())}. "
            f"Choose outputs (--outputs) from: {listed(outputs)}."
        )
    if not all(isinstance(name, str) and name for name in names.values()):
        raise OptionError(f"outputs (--outputs) maps each output to a column's name, got {names}.")
    specs = tuple(outputs[name] for name in names)
    prefix = f"{model}." if model else ""
    about_model = {}
    if options["with_model"]:
        about_model[f"{prefix}model_version"] = files.version
        about_model[f"{prefix}model_fingerprint"] = files.content_hash()
    scalars = bool(options["scalars"])
    return Outputs(specs, names, prefix, scalars, _ranking(specs, options), about_model)


def _may_be_one_value(spec: TensorSpec) -> bool:
    """Whether the output may hold a single value for each row.

    An axis of unknown size stays a list, so that the column's type is the same in every batch.
    """
    return spec.shape is None or spec.shape == (1,) or set(spec.shape[1:]) == {1}


def _unwrapped(column: pa.Array) -> pa.Array:
    values = column
    while is_list(values.type) and getattr(values.type, "list_size", None) == 1:
        values = values.flatten()
    return column if is_list(values.type) else values


def _ranking(specs: tuple[TensorSpec, ...], options: ModelOptions) -> Ranking | None:
    count = options["top_k"]
    labels = options["labels"]
    if count is None and labels is None:
        return None
    floats = [spec for spec in specs if spec.is_float and spec.layout == DENSE]
    able = [spec for spec in floats if spec.shape is None or len(spec.shape) >= 2]
    chosen = able if len(able) == 1 else [spec for spec in able if spec.name in _USUAL_SCORES]
    if len(chosen) != 1:
        raise OptionError(
            "top_k (--top-k) needs exactly one output with a list of scores. Choose it with outputs "
            f"(--outputs) from: {listed(specs)}."
        )
    storage = options["storage_options"]
    lines = None if labels is None else _read_labels(Location(labels, storage))
    ranking = Ranking(chosen[0].name, count or 1, lines)
    shape = chosen[0].shape or (None,)
    if any(size not in (1, None) for size in shape[1:-1]):
        raise ranking.refusal("has several lists of scores for each row")
    ranking.check_classes(shape[-1])
    return ranking


def _read_labels(location: Location) -> pa.Array:
    entry = stat(location)
    if entry is None or entry.is_directory:
        raise OptionError(
            f"There is no file of labels at {location}. Give one with a line for each class."
        )
    try:
        text = read_all(entry).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise OptionError(f"The labels in {location} are not UTF-8. Save them as that.") from None
    return pa.array(text.rstrip("\r\n").splitlines(), pa.string())
