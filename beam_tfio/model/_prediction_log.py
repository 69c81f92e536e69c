"""Rows as TensorFlow Serving's PredictionLog records, shaped as tfx-bsl's RunInference shapes them."""

import itertools
from typing import Any

import numpy as np

from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.prediction_log_pb2 import PredictionLog
from beam_tfio.examples._columns import Column, ColumnBlock
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import TensorSpec
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._framing import frame

INPUT_PREFIX = "\0"
"""Marks the columns that hold what the model was fed."""

_DTYPES = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}
_SINGLE_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int32": "int_val",
    "int64": "int64_val",
    "bool": "bool_val",
}


def to_prediction_logs(plan: Plan, rows: ColumnBlock) -> RecordBlock:
    lone = plan.lone_input
    takes_examples = lone is not None and lone.parsing is not None
    method = plan.signature.method.rpartition("/")[2] if takes_examples else ""
    names = {spec.name for spec in plan.outputs}
    if method == "classify" and names <= {"classes", "scores"}:
        fill = _fill_classify
    else:
        fill = _fill_regress if method == "regress" and names == {"outputs"} else _fill_predict
    payloads = []
    for index in range(len(rows)):
        log = PredictionLog()
        fill(log, plan, {name: _value(column, index) for name, column in rows.columns.items()})
        payloads.append(log.SerializeToString())
    return frame(payloads)


def _value(column: Column, index: int) -> Any:
    value = column[index]
    return value.as_py() if hasattr(value, "as_py") else value


def _flat(value: Any) -> list[Any]:
    values: list[Any] = np.asarray(value, object).reshape(-1).tolist()
    return values


def _add_example(request: Any, plan: Plan, row: dict[str, Any]) -> None:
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


def _fill_predict(log: PredictionLog, plan: Plan, row: dict[str, Any]) -> None:
    request, response = log.predict_log.request, log.predict_log.response
    request.model_spec.signature_name = plan.signature.name
    for spec in plan.signature.inputs:
        if INPUT_PREFIX + spec.name in row:
            _set_tensor(request.inputs[spec.name], spec, row[INPUT_PREFIX + spec.name])
    for spec in plan.outputs:
        _set_tensor(response.outputs[spec.name], spec, row[spec.name])


def _set_tensor(tensor: tensor_pb2.Tensor, spec: TensorSpec, value: Any) -> None:
    """A batch of one."""
    values = np.asarray(
        [value], spec.numpy_dtype if spec.dtype else object if isinstance(value, bytes) else None
    )
    name = spec.dtype or ("string" if values.dtype == object else values.dtype.name)
    tensor.dtype = getattr(tensor_pb2, f"DT_{_DTYPES.get(name, name.upper())}")
    for size in values.shape:
        tensor.tensor_shape.dim.add(size=size)
    if values.dtype == object:
        tensor.string_val.extend(_flat(values))
    elif values.size == 1 and name in _SINGLE_VALUE_FIELDS:
        # As tf.make_tensor_proto does; code written for tfx-bsl often reads these fields.
        getattr(tensor, _SINGLE_VALUE_FIELDS[name]).append(values.item())
    else:
        tensor.tensor_content = values.tobytes()
