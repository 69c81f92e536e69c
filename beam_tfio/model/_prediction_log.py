"""Rows as TensorFlow Serving's PredictionLog records, shaped as tfx-bsl's RunInference shapes them."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from beam_tfio._protos.prediction_log_pb2 import PredictionLog
from beam_tfio.columns._arrays import FlatTensor, as_tensor, flat_tensor, is_bytes
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import TensorSpec
from beam_tfio.model._tensor_logs import Arrays, encode_predict_logs
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._framing import frame

INPUT_PREFIX = "\0"
"""Marks the columns that hold what the model was fed."""


def to_prediction_logs(plan: Plan, rows: RowBatch) -> RecordBlock:
    lone = plan.lone_input
    if lone is None or lone.parsing is None:
        return _predict_logs(plan, rows)
    method = plan.signature.method.rpartition("/")[2]
    names = {spec.name for spec in plan.outputs.specs}
    if method == "classify" and names <= {"classes", "scores"}:
        log_of = _classify_log
    elif method == "regress" and names == {"outputs"}:
        log_of = _regress_log
    else:
        return _predict_logs(plan, rows)
    fed = INPUT_PREFIX + lone.name
    return frame([log_of(_flat(row[fed]), row).SerializeToString() for row in rows])


def _flat(value: object) -> list[Any]:
    values: list[Any] = np.asarray(value, object).reshape(-1).tolist()
    return values


def _classify_log(examples: list[bytes], row: dict[str, Any]) -> PredictionLog:
    log = PredictionLog()
    log.classify_log.request.input.example_list.examples.extend(examples)
    classes = log.classify_log.response.result.classifications.add().classes
    labels = _flat(row.get("classes", []))
    scores = _flat(row.get("scores", []))
    for label, score in itertools.zip_longest(labels, scores):
        classes.add(label=label and label.decode(errors="backslashreplace"), score=score)
    return log


def _regress_log(examples: list[bytes], row: dict[str, Any]) -> PredictionLog:
    log = PredictionLog()
    log.regress_log.request.input.example_list.examples.extend(examples)
    for value in _flat(row["outputs"]):
        log.regress_log.response.result.regressions.add(value=value)
    return log


def _predict_logs(plan: Plan, rows: RowBatch) -> RecordBlock:
    tensors = {name: flat_tensor(column) for name, column in rows.columns.items()}
    if len(rows) > 1 and any(tensor is None for tensor in tensors.values()):
        # The rows' shapes differ, or an optional input was fed for only some.
        return frame(
            [log for i in range(len(rows)) for log in _predict_logs(plan, rows.slice(i, i + 1))]
        )

    def arrays(specs: Iterable[TensorSpec], prefix: str) -> Arrays:
        found: dict[str, np.ndarray | FlatTensor] = {}
        for spec in specs:
            name = prefix + spec.name
            if name not in tensors or rows.columns[name].null_count:
                continue
            column = rows.columns[name]
            tensor = tensors[name]
            if tensor and is_bytes(tensor.values.type):
                found[spec.name] = tensor
            else:
                values = as_tensor(column) if tensor else to_python(column)
                found[spec.name] = np.asarray(values, spec.numpy_dtype if spec.dtype else None)
        return found

    inputs = arrays(plan.signature.inputs, INPUT_PREFIX)
    outputs = arrays(plan.outputs.specs, "")
    return encode_predict_logs(plan.signature.name, inputs, outputs, len(rows))
