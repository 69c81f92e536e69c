"""Records reach a model that parses them byte for byte, though they are fed as one string."""

import pytest
import tensorflow as tf
import tensorflow.compat.v1 as v1
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import beam_tfio as tfio
from beam_tfio.model.loading._saved_model import SessionRunner
from tests.support.models import export, export_v1, spec
from tests.support.oracles import example, write
from tests.support.running import collect, pipeline

TEXTS = [None, b"ends in zeros\0\0", b"\xff\xfe", None, "é".encode() * 70_000, b"", None]
RECORDS = [b"" if text is None else example(text=text) for text in TEXTS]
EXPECTED = [
    {"record": record, "text": b"absent" if text is None else text}
    for record, text in zip(RECORDS, TEXTS, strict=True)
]


def serve(records):
    parsed = tf.io.parse_example(records, {"text": tf.io.FixedLenFeature([], tf.string, "absent")})
    return {"record": records, "text": parsed["text"]}


def signatures_of(records, outputs):
    definition = v1.saved_model.predict_signature_def({"records": records}, outputs)
    definition.inputs["records"].tensor_shape.dim[0].size = -1
    return {"serving_default": definition}


# TensorFlow would fold the last two into constants, if it did not know that they are fed.
GRAPH_INPUTS = {
    "placeholder": lambda: v1.placeholder(tf.string, [None]),
    "default": lambda: v1.placeholder_with_default([b""], [None]),
    "computed": lambda: tf.identity(v1.placeholder_with_default([b""], [None])),
}


@pytest.fixture(params=[*GRAPH_INPUTS, "session", "function"])
def model(request, tmp_path, monkeypatch):
    if make := GRAPH_INPUTS.get(request.param):
        return export_v1(tmp_path / "model", lambda: signatures_of(x := make(), serve(x)))
    if request.param == "function":
        monkeypatch.setattr(SessionRunner, "has_all_variables", lambda _: False)
        monkeypatch.delattr(SessionRunner, "run")
    return export(tmp_path / "model", serve, spec([None], "string", "records"))


@pytest.mark.parametrize("batch_size", [1, 3, None])
def test_empty_binary_and_long_records_from_a_list_and_from_files(model, tmp_path, batch_size):
    for index, some in enumerate([RECORDS[:2], RECORDS[2:]]):
        write(tmp_path / f"data-{index}", some)
    rows = pipeline() | tfio.ReadFromTFRecord(tmp_path / "data-*")
    assert collect(rows | tfio.Predict(model, batch_size=batch_size)) == EXPECTED
    assert list(tfio.local_predict(model, RECORDS, batch_size=batch_size)) == EXPECTED


def test_the_records_may_be_the_only_output(model):
    rows = tfio.local_predict(model, RECORDS, outputs="record")
    assert [row["record"] for row in rows] == RECORDS


def test_a_prediction_log_holds_the_record_that_was_fed(model):
    logs = map(PredictionLog.FromString, tfio.local_predict(model, RECORDS, prediction_logs=True))
    assert [log.predict_log.request.inputs["records"].string_val[0] for log in logs] == RECORDS


def test_a_graph_that_takes_fewer_records_than_its_signature_says_gets_no_more(tmp_path):
    def build():
        records = v1.placeholder(tf.string, [1])
        lengths = tf.strings.length(v1.placeholder_with_default(serve(records)["text"], [None]))
        return signatures_of(records, {"shorter_by": tf.reduce_max(lengths) - lengths})

    rows = tfio.local_predict(export_v1(tmp_path / "model", build), RECORDS)
    assert list(rows) == [{"shorter_by": 0}] * len(RECORDS)
