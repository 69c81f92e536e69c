"""Rows as TensorFlow Serving's PredictionLog records, shaped as tfx-bsl's RunInference shapes them."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from beam_tfio._protos.prediction_log_pb2 import ExamplesRequest, PredictionLog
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
    takes_examples = lone is not None and lone.parsing is not None
    method = plan.signature.method.rpartition("/")[2] if takes_examples else ""
    names = {spec.name for spec in plan.outputs.specs}
    if method == "classify" and names <= {"classes", "scores"}:
        fill = _fill_classify
    elif method == "regress" and names == {"outputs"}:
        fill = _fill_regress
    else:
        return _predict_logs(plan, rows)
    payloads = []
    for row in rows:
        log = PredictionLog()
        fill(log, plan, row)
        payloads.append(log.SerializeToString())
    return frame(payloads)


def _flat(value: object) -> list[Any]:
    values: list[Any] = np.asarray(value, object).reshape(-1).tolist()
    return values


def _add_example(request: ExamplesRequest, plan: Plan, row: dict[str, Any]) -> None:
    assert plan.lone_input is not None
    request.input.example_list.examples.extend(_flat(row[INPUT_PREFIX + plan.lone_input.name]))


def _fill_classify(log: PredictionLog, plan: Plan, row: dict[str, Any]) -> None:
    _add_example(log.classify_log.request, plan, row)
    classes = log.classify_log.response.result.classifications.add().classes
    labels, scores = _flat(row.get("classes", [])), _flat(row.get("scores", []))
    for label, score in itertools.zip_longest(labels, scores):
        classes.add(label=label and label.decode(errors="backslashreplace"), score=score)


def _fill_regress(log: PredictionLog, plan: Plan, row: dict[str, Any]) -> None:
    _add_example(log.regress_log.request, plan, row)
    for value in _flat(row["outputs"]):
        log.regress_log.response.result.regressions.add(value=value)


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
            column, tensor = rows.columns[name], tensors[name]
            if tensor and is_bytes(tensor.values.type):
                found[spec.name] = tensor
            else:
                values = as_tensor(column) if tensor else to_python(column)
                found[spec.name] = np.asarray(values, spec.numpy_dtype if spec.dtype else None)
        return found

    inputs, outputs = arrays(plan.signature.inputs, INPUT_PREFIX), arrays(plan.outputs.specs, "")
    return encode_predict_logs(plan.signature.name, inputs, outputs, len(rows))
