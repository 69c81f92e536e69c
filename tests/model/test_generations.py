"""Each kind of export, against TensorFlow or Keras called directly."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import beam_tfio as tfio
from tests.support.models import export, export_v1, spec
from tests.support.oracles import example
from tests.support.running import predict

v1 = tf.compat.v1
X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def assert_close(rows, expected):
    assert list(rows[0]) == sorted(expected) or list(rows[0]) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(
            [row[name] for row in rows], np.asarray(values), rtol=1e-5, atol=1e-6
        )


def vocabulary_lookup(tmp_path, words):
    (tmp_path / "words.txt").write_text("zero\none\ntwo\n")
    path = tf.constant(str(tmp_path / "words.txt"))
    v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, path)
    initializer = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
    return v1.lookup.StaticHashTable(initializer, -1).lookup(words)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("has_init_op", [True, False])
def test_tf1_with_assets_tables_and_several_meta_graphs(tmp_path, as_text, has_init_op):
    with v1.Graph().as_default(), v1.Session() as session:
        words, scale = (
            v1.placeholder(tf.string, [None]),
            v1.Variable(10, dtype=tf.int64, use_resource=False),
        )
        ids = vocabulary_lookup(tmp_path, words)
        session.run(scale.initializer)
        options = {
            "assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            "main_op": v1.tables_initializer() if has_init_op else None,
        }
        define = v1.saved_model.predict_signature_def
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session, ["train"], {"t": define({"w": words}, {"id": ids})}, **options
        )
        v1.get_default_graph().clear_collection("saved_model_main_op")
        builder.add_meta_graph(
            ["serve", "gpu"], {"g": define({"w": words}, {"id": -ids})}, **options
        )
        v1.get_default_graph().clear_collection("saved_model_main_op")
        builder.add_meta_graph(
            ["serve"], {"s": define({"w": words}, {"id": ids * scale})}, **options
        )
        builder.save(as_text=as_text)
    (tmp_path / "words.txt").unlink()
    model = tmp_path / "model"
    assert predict(model, ["two", "what"]) == [{"id": 20}, {"id": -10}]
    assert predict(model, ["two"], tags="train") == [{"id": 2}]
    assert predict(model, ["two"], tags=["gpu", "serve"]) == [{"id": -2}]
    assert tf.executing_eagerly()


@pytest.mark.parametrize("parser", ["ParseExample", "ParseExampleV2"])
def test_tf1_classify_and_regress(tmp_path, parser):
    def build():
        records = v1.placeholder(tf.string, [None])
        if parser == "ParseExample":
            x = tf.raw_ops.ParseExample(
                serialized=records,
                names=[],
                sparse_keys=[],
                dense_keys=["x"],
                dense_defaults=[tf.zeros([0])],
                sparse_types=[],
                dense_shapes=[[1]],
            ).dense_values[0]
        else:
            x = v1.parse_example(records, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"]
        classes = tf.tile([["no", "yes"]], [tf.shape(x)[0], 1])
        return {
            "classify": v1.saved_model.classification_signature_def(
                records, classes, tf.concat([1 - x, x], 1)
            ),
            "regress": v1.saved_model.regression_signature_def(records, x * 2),
        }

    model = export_v1(tmp_path, build)
    assert predict(model, [example(x=0.25)], signature="classify") == [
        {"classes": [b"no", b"yes"], "scores": [0.75, 0.25]}
    ]
    assert predict(model, [{"x": 4}], signature="regress") == [{"outputs": [8.0]}]
    with pytest.raises(tfio.ModelError, match="from: classify, regress"):
        predict(model, [])


@pytest.mark.parametrize(
    "container", ["SavedModel", "bundle", "bundle with the first checkpoint format"]
)
def test_early_cloud_ml_exports(tmp_path, container):
    model = tmp_path / "model"
    with v1.Graph().as_default(), v1.Session() as session:
        records = v1.placeholder(tf.string, [None])
        features = {
            "key": tf.io.FixedLenFeature([], tf.string),
            "x": tf.io.FixedLenFeature([], tf.float32),
        }
        parsed = v1.parse_example(records, features)
        score = parsed["x"] * v1.Variable(3.0, use_resource=False)
        v1.add_to_collection("inputs", json.dumps({"examples_bytes": records.name}))
        v1.add_to_collection(
            "outputs", json.dumps({"key": parsed["key"].name, "score": score.name})
        )
        session.run(v1.global_variables_initializer())
        if container == "SavedModel":
            builder = v1.saved_model.Builder(str(model))
            builder.add_meta_graph_and_variables(session, ["serve"])
            builder.save()
        else:
            model.mkdir()
            is_old = container != "bundle"
            v1.train.Saver(sharded=is_old, write_version=1 if is_old else 2).save(
                session, str(model / "export")
            )
    rows = predict(model, [example(key=b"a", x=2.0), {"key": "b", "x": 1}])
    assert rows == [{"key": b"a", "score": 6.0}, {"key": b"b", "score": 3.0}]


@pytest.mark.parametrize("skip_saver", [False, True])
def test_tf2_module_with_an_asset_a_table_and_a_captured_constant(tmp_path, skip_saver):
    (tmp_path / "words.txt").write_text("zero\none\ntwo\n")
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    offset, scale = tf.constant(list(range(100, 400)), tf.int64), tf.Variable(2, dtype=tf.int64)

    def serve(word):
        return {"id": table.lookup(word) * scale + offset[0]}

    model = export(
        tmp_path / "model",
        serve,
        spec([None], "string", "word"),
        variables=[table, scale],
        experimental_skip_saver=skip_saver,
    )
    (tmp_path / "words.txt").unlink()
    assert predict(model, ["two", "what"]) == [{"id": 104}, {"id": 98}]


def trained(library):
    model = library.Sequential(
        [
            library.Input((3,), name="x"),
            library.layers.Dense(4),
            library.layers.Dropout(0.5),
            library.layers.Dense(2, name="y"),
        ]
    )
    model.compile("adam", "mse")
    model.fit(X, X[:, :2], verbose=0)
    return model


@pytest.mark.parametrize(
    ("library", "name"),
    [
        (keras, "export"),
        (keras, "m.keras"),
        (keras, "m.h5"),
        (tf_keras, "saved"),
        (tf_keras, "m.keras"),
        (tf_keras, "m.h5"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_keras_with_optimizer_slots(tmp_path, library, name):
    model, path = trained(library), str(tmp_path / name)
    model.export(path, verbose=False) if name == "export" else model.save(path)
    for instances in (X, [{"x": x} for x in X], [example(x=x.tolist()) for x in X]):
        (values,) = zip(*(row.values() for row in predict(path, instances)), strict=True)
        np.testing.assert_allclose(values, model(X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=lambda library: library.__name__)
def test_nested_keras_inputs_and_outputs(tmp_path, library):
    a, b, c = (library.Input((3,), name=name) for name in "abc")
    total = library.layers.Add()([a, b, c])
    first, second = library.layers.Dense(1)(total), library.layers.Dense(2)(a)
    model = library.Model({"a": a, "pair": [b, c]}, {"first": first, "more": {"second": second}})
    model.save(tmp_path / "m.keras")
    expected = model({"a": X, "pair": [2 * X, 3 * X]})
    rows = predict(tmp_path / "m.keras", [{"a": x, "pair": [2 * x, 3 * x]} for x in X])
    assert_close(rows, {"first": expected["first"], "more/second": expected["more"]["second"]})


def test_keras_with_a_ragged_input_and_listed_outputs(tmp_path):
    ids = tf_keras.Input((None,), dtype="int64", ragged=True, name="ids")
    pooled = tf_keras.layers.GlobalAveragePooling1D(name="pooled")(
        tf_keras.layers.Embedding(9, 2)(ids)
    )
    model = tf_keras.Model(ids, [pooled, tf_keras.layers.Dense(1, name="score")(pooled)])
    expected = dict(
        zip(["pooled", "score"], model(tf.ragged.constant([[1, 2], [3]], tf.int64)), strict=True)
    )
    for name in ("m.h5", "saved"):
        model.save(tmp_path / name)
        assert_close(predict(tmp_path / name, [[1, 2], [3]]), expected)


class Scale(tf_keras.layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight("factor", [], initializer="random_normal")

    def call(self, inputs):
        return inputs * self.factor


@pytest.mark.parametrize("graph", ["none", "training only", "serving"])
def test_early_keras_exports(tmp_path, graph):
    model = tf_keras.Sequential(
        [tf_keras.Input((3,), name="x"), tf_keras.layers.Dense(2), Scale(name="y")]
    )
    path = tmp_path / "model"
    if graph == "serving":
        model.save(path)
    elif graph == "training only":
        export_v1(path, dict, tags=["train"])
    (path / "assets").mkdir(parents=True, exist_ok=True)
    (path / "assets" / "saved_model.json").write_text(model.to_json())
    if graph == "serving":
        assert_close(predict(path, X), {"y": model(X)})
    else:
        model.save_weights(str(path / "variables" / "variables"))
        with pytest.raises(tfio.ModelError, match=r"Scale.*custom_objects"):
            predict(path, X)
    assert_close(predict(path, X, custom_objects={"Scale": Scale}), {"y": model(X)})


def test_a_layer_that_is_defined_again_is_loaded_again(tmp_path):
    """As when a notebook's cell is edited and run once more."""

    def layer_with(factor):
        class Times(keras.layers.Layer):
            def call(self, x):
                return factor * x

        return Times

    keras.Sequential([keras.Input((3,)), layer_with(1)(name="y")]).save(tmp_path / "m.keras")
    for factor in (2, 3):
        rows = predict(tmp_path / "m.keras", X, custom_objects={"Times": layer_with(factor)})
        assert_close(rows, {"y": factor * X})


def test_an_early_keras_export_whose_weights_do_not_match_is_refused(tmp_path):
    small = tf_keras.Sequential([tf_keras.Input((3,)), tf_keras.layers.Dense(3)])
    large = tf_keras.Sequential(
        [tf_keras.Input((3,)), tf_keras.layers.Dense(3), tf_keras.layers.Dense(1)]
    )
    small.save_weights(str(tmp_path / "variables" / "variables"))
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / "saved_model.json").write_text(large.to_json())
    with pytest.raises(tfio.ModelError, match="Cannot load the model"):
        predict(tmp_path, X)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=lambda library: library.__name__)
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_stored_code_runs_only_on_request(tmp_path, library, name):
    mark = tmp_path / "ran"
    function = eval(f"lambda x: (open({str(mark)!r}, 'w').close(), x * 2)[1]")
    layer = library.layers.Lambda(function, output_shape=(3,), name="y")
    library.Sequential([library.Input((3,)), layer]).save(tmp_path / name)
    mark.unlink(missing_ok=True)
    with pytest.raises(tfio.ModelError, match=r"Lambda.*allow_code"):
        predict(tmp_path / name, X)
    assert not mark.exists()
    assert [next(iter(row.values())) for row in predict(tmp_path / name, X, allow_code=True)] == (
        2 * X
    ).tolist()
    assert mark.exists()
    with pytest.raises(tfio.ModelError, match="allow_code"):
        predict(tmp_path / name, X)


def test_a_keras_file_cannot_import_a_module_of_its_choosing(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\nclass Thing: ..."
    )
    monkeypatch.syspath_prepend(tmp_path)
    layer = {"module": "planted", "class_name": "Thing", "config": {}, "registered_name": "Thing"}
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps(layer))
    with pytest.raises(tfio.ModelError, match="planted"):
        predict(tmp_path / "m.keras", X)
    assert not (tmp_path / "ran").exists()


def test_weights_alone_are_not_a_model(tmp_path):
    trained(keras).save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(tfio.ModelError, match="weights but no model"):
        predict(tmp_path / "m.weights.h5", X)


def test_a_keras_file_on_s3(tmp_path, s3):
    model = trained(keras)
    model.save(tmp_path / "m.keras")
    url = s3.put("m.keras", (tmp_path / "m.keras").read_bytes())
    assert_close(predict(url, X, storage_options=s3.options), {"y": model(X)})
