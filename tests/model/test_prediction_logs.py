import pickle

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import beam_tfio as tfio
from tests.support.models import export, spec
from tests.support.running import collect, pipeline

SAMPLES = {
    "float32": [0.0, -1.5, np.inf],
    "float64": [1e-300, 0.0, 2.0],
    "float16": [0.5, 0.0, -2.0],
    "int32": [-1, 0, 2**31 - 1],
    "int64": [-(2**63), 0, 300],
    "uint8": [255, 0, 1],
    "bool": [True, False, True],
    "string": [b"", b"\xff" * 200, b"a"],
}


def tensors_in(payload):
    log = PredictionLog.FromString(payload).predict_log
    assert log.request.model_spec.signature_name == "serving_default"
    return log.request.inputs["x"], log.response.outputs


@pytest.mark.parametrize("dtype", SAMPLES)
def test_every_type_and_shape_is_what_tensorflow_would_store(tmp_path, dtype):
    def serve(x):
        return {"one": x[:, 0], "square": tf.stack([x, x], 1), "none": x[:, :0]}

    model = export(tmp_path, serve, spec([None, 2], dtype))
    rows = [{"x": [first, SAMPLES[dtype][0]]} for first in SAMPLES[dtype]]
    for row, payload in zip(
        rows, tfio.local_predict(model, rows, prediction_logs=True), strict=True
    ):
        fed, outputs = tensors_in(payload)
        x = tf.constant([row["x"]], dtype)
        for tensor, expected in [(fed, x), *((outputs[name], y) for name, y in serve(x).items())]:
            found = tf.make_ndarray(tensor)
            assert (tensor.dtype, found.shape) == (expected.dtype.as_datatype_enum, expected.shape)
            assert found.tolist() == expected.numpy().tolist()
        if dtype not in ("float16", "uint8"):
            assert (
                outputs["one"].SerializeToString()
                == tf.make_tensor_proto(x[:, 0]).SerializeToString()
            )


def test_rows_of_different_shapes_each_keep_their_own(tmp_path):
    model = export(tmp_path, lambda x: {"y": x * 2}, spec([None, None]))
    rows = [{"x": [1.0]}, {"x": [1.0, 2.0]}, {"x": [3.0]}]
    logs = map(tensors_in, tfio.local_predict(model, rows, prediction_logs=True))
    assert [tf.make_ndarray(outputs["y"]).tolist() for _, outputs in logs] == [
        [[2]],
        [[2, 4]],
        [[6]],
    ]


# An array that has been pickled has a dtype of its own, which numpy does not call built in.
@pytest.mark.parametrize(
    ("dtype", "value"), [("int64", 2**40 + 1), ("float64", 0.1), ("string", b"a")]
)
def test_a_value_that_was_pickled_is_logged_as_it_was_fed(tmp_path, dtype, value):
    specs = spec([None, 1], dtype), spec([], dtype, "k")
    model = export(tmp_path, lambda x, k: {"y": tf.fill(tf.shape(x), k)}, *specs)
    row = pickle.loads(
        pickle.dumps({"x": np.array([value], object if dtype == "string" else dtype)})
    )
    predict = tfio.Predict(model, constants={"k": value}, prediction_logs=True)
    (payload,) = collect(pipeline() | beam.Create([row]) | predict)
    fed = PredictionLog.FromString(payload).predict_log.request.inputs
    assert [tf.make_ndarray(fed[name]).item() for name in "xk"] == [value, value]
