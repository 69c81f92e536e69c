"""Each way of saving with each kind of tensor: a row gets what TensorFlow gives that row alone."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import beam_tfio as tfio
from tests.support.models import export, export_v1, v1_signature

WIDTH = 3
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(17, WIDTH)).astype(np.float32)
UNEVEN = [RANDOM.normal(size=(1 + row % 3, WIDTH)).astype(np.float32) for row in range(17)]
WEIGHTS = np.array([1.5, -2, 0.25], np.float32)


class Kind(NamedTuple):
    shape: list | None
    function: Callable
    rows: object = VECTORS
    is_batched: bool = True
    output_is_batched: bool = True


KINDS = {
    "known": Kind([None, WIDTH], lambda x, w: x * w),
    "partly known": Kind([None, None, WIDTH], lambda x, w: tf.reduce_sum(x * w, 1), UNEVEN),
    "open width": Kind([None, None], lambda x, w: tf.cumsum(x, 1) * w[0]),
    "unknown rank": Kind(None, lambda x, w: x * w),
    "unknown rank, summed over all": Kind(None, lambda x, w: x * w / tf.reduce_sum(tf.abs(x))),
    "unknown rank, used as a scalar": Kind(None, lambda x, w: x * w, VECTORS[:, 0], False, False),
    "scalar": Kind([], lambda x, w: x * w[0], VECTORS[:, 0], False, False),
    "one value for each row": Kind([None], lambda x, w: x * w[0], VECTORS[:, 0]),
    "squeezed": Kind(
        [None, WIDTH], lambda x, w: tf.squeeze(tf.matmul(x, w[:, None])), output_is_batched=False
    ),
    "batch axis last": Kind(
        [None, None], lambda x, w: tf.transpose(x) * w[0], output_is_batched=False
    ),
    "fixed batch": Kind([1, WIDTH], lambda x, w: x * w),
}


def by_session(path, kind):
    v1 = tf.compat.v1

    def build():
        x, weights = (
            v1.placeholder(tf.float32, kind.shape),
            v1.Variable(WEIGHTS, use_resource=False),
        )
        define = v1.saved_model.predict_signature_def
        return {"serving_default": define({"x": x}, {"y": kind.function(x, weights)})}

    export_v1(path, build)


def by_module(path, kind):
    weights, spec = tf.Variable(WEIGHTS), tf.TensorSpec(kind.shape, name="x")
    export(path, lambda x: {"y": kind.function(x, weights)}, spec, variables=[weights])


def by_keras(library, is_exported):
    def save(path, kind):
        class Model(library.Model):
            def __init__(self):
                super().__init__()
                self.w = self.add_weight(name="w", shape=[WIDTH])
                self.w.assign(WEIGHTS)

            def call(self, x):
                return {"y": kind.function(x, tf.convert_to_tensor(self.w))}

        model, spec = Model(), tf.TensorSpec(kind.shape, name="x")
        model(tf.constant(as_fed(kind, kind.rows[0])))
        if is_exported:
            archive = library.export.ExportArchive()
            archive.track(model)
            archive.add_endpoint("serve", model.call, [spec])
            archive.write_out(str(path))
        else:
            serve = tf.function(lambda x: model.call(x), input_signature=[spec], autograph=False)
            tf.saved_model.save(model, str(path), signatures=serve)

    return save


WAYS = {
    "TF1 session": by_session,
    "tf.Module": by_module,
    "Keras 2 export": by_keras(tf_keras, True),
    "Keras 2 save": by_keras(tf_keras, False),
    "Keras 3 export": by_keras(keras, True),
    "Keras 3 save": by_keras(keras, False),
}


def as_fed(kind, row):
    return np.asarray(row)[None] if kind.is_batched else np.asarray(row)


def assert_rows_get_their_own_answer(path, rows, expected):
    for batch_size in (1, 2, WIDTH, 7, None):
        answers = list(tfio.local_predict(path, rows, batch_size=batch_size))
        for answer, wanted in zip(answers, expected, strict=True):
            (value,) = answer.values()
            assert np.shape(value) == np.shape(wanted), batch_size
            np.testing.assert_allclose(value, wanted, 1e-5, 1e-6, err_msg=str(batch_size))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("save", WAYS.values(), ids=WAYS)
def test_each_row_gets_tensorflow_s_answer_for_it_alone(tmp_path, save, kind):
    save(tmp_path / "model", kind)
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    serve = loaded.signatures["serving_default"]
    alone = [serve(x=tf.constant(as_fed(kind, row)))["y"].numpy() for row in kind.rows]
    expected = [answer[0] if kind.output_is_batched else answer for answer in alone]
    rows = [{"x": row.tolist()} for row in kind.rows]
    assert_rows_get_their_own_answer(tmp_path / "model", rows, expected)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["Keras 3", "Keras 2"])
@pytest.mark.parametrize("is_exported", [True, False])
def test_a_stock_keras_model_with_dropout_and_normalization(tmp_path, library, is_exported):
    layers = library.layers
    model = library.Sequential(
        [library.Input([WIDTH]), layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.5)]
    )
    expected = model.predict(VECTORS, verbose=0)
    model.export(str(tmp_path)) if is_exported else tf.saved_model.save(model, str(tmp_path))
    assert_rows_get_their_own_answer(tmp_path, list(VECTORS), expected)


def test_an_input_with_a_default_in_some_rows(tmp_path):
    v1 = tf.compat.v1

    def build():
        x, k = v1.placeholder(tf.float32, [None, WIDTH]), v1.placeholder_with_default(10.0, [])
        return v1_signature({"x": x, "k": k}, {"y": x * k})

    factors = [None, 2.0, None, 3.0, 3.0, None, None]
    rows = [{"x": x} | ({"k": k} if k else {}) for x, k in zip(VECTORS, factors, strict=False)]
    expected = [row["x"] * row.get("k", 10) for row in rows]
    assert_rows_get_their_own_answer(export_v1(tmp_path, build), rows, expected)


def test_a_function_from_jax(tmp_path):
    import jax
    from jax.experimental import jax2tf

    function = jax2tf.convert(
        lambda x: jax.nn.softmax(x * WEIGHTS), polymorphic_shapes=["b, _"], with_gradient=False
    )
    export(tmp_path, lambda x: {"y": function(x)}, tf.TensorSpec([None, WIDTH], name="x"))
    assert_rows_get_their_own_answer(
        tmp_path, list(VECTORS), tf.nn.softmax(VECTORS * WEIGHTS).numpy()
    )
