"""The options that spare a scoring job its glue, against TensorFlow and numpy."""

import gc
import io
import time

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image

import beam_tfio as tfio
from beam_tfio._options import defaults_of
from beam_tfio.model._choices import CHOICES
from beam_tfio.model._options import ModelOptions
from beam_tfio.model.feeding import _feeds
from beam_tfio.model.loading import _load, _saved_model
from beam_tfio.model.pictures._decoding import decode_images
from tests.support.models import export, export_doubler, picture, spec
from tests.support.oracles import example
from tests.support.running import pipeline, predict, run


@pytest.fixture(scope="module")
def summer(tmp_path_factory):
    def serve(x):
        return {"sum": tf.reduce_sum(x, 1, keepdims=True), "same": x}

    return export(tmp_path_factory.mktemp("summer"), serve, spec([None, 3]))


@pytest.fixture(scope="module")
def scaler(tmp_path_factory):
    specs = spec([None]), spec([], name="k")
    return export(tmp_path_factory.mktemp("scaler"), lambda x, k: {"y": x * k}, *specs)


@pytest.mark.parametrize("as_instance", [dict, example])
def test_columns_as_a_vector_with_gaps_filled_and_all_kept(summer, as_instance):
    rows = [as_instance(a=1.0, b=2, c=3.0), as_instance(a=4.0, b=5)]
    options = {"inputs": {"x": ["c", "a", "b"]}, "outputs": {"sum": "score"}, "scalars": True}
    assert predict(summer, rows, fill={"c": 10}, keep="*", **options) == [
        {"a": 1, "b": 2, "c": 3, "score": 6},
        {"a": 4, "b": 5, "c": None, "score": 19},
    ]
    with pytest.raises(tfio.DataError, match="'c'"):
        predict(summer, rows, **options)


@pytest.mark.parametrize("as_instance", [dict, example])
def test_gaps_and_constants_for_a_model_that_parses(doubler, as_instance):
    rows = [as_instance(id=1, x=1.0), as_instance(id=2)]
    assert predict(doubler, rows, fill={"x": 4}) == [{"y": 2}, {"y": 8}]
    assert predict(doubler, rows, constants={"x": 3}) == [{"y": 6}, {"y": 6}]


def test_a_constant_scalar_leaves_the_rows_in_one_call(scaler, batch_sizes):
    assert predict(scaler, [1, 2], constants={"k": 5}) == [{"y": 5}, {"y": 10}]
    assert batch_sizes == [2]


def test_several_models_share_their_rows_and_the_options_that_they_know(doubler, scaler):
    models = {"old": doubler, "new": {"model": scaler, "outputs": {"y": "score"}}}
    rows = predict(models, [{"id": 1, "x": 2.0}], keep="id", constants={"k": 3})
    assert rows == [{"id": 1, "old.y": 4, "new.score": 6}]
    with pytest.raises(tfio.DataError, match=r"model old: .*x is negative"):
        predict(models, [{"x": -1.0}], constants={"k": 3})


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("tensor", lambda a: tf.io.serialize_tensor(a).numpy()),
        ("raw", np.ndarray.tobytes),
        ("npy", as_npy),
    ],
)
def test_stored_tensors(summer, encoding, encode):
    arrays = np.arange(6, dtype=np.float32).reshape(2, 3)
    rows = predict(summer, [example(x=encode(array)) for array in arrays], decode={"x": encoding})
    assert [row["same"] for row in rows] == arrays.tolist()
    with pytest.raises(tfio.DataError, match="'x'"):
        predict(summer, [{"x": encode(arrays[0])[:-1]}], decode={"x": encoding})


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", None), ("float32", 255), ("float32", 1)])
def test_pictures_of_any_size_reach_the_model_as_tensorflow_resizes_them(tmp_path, dtype, scale):
    model = export(tmp_path, lambda x: {"y": x}, spec([None, 8, 6, 3], dtype))
    files = [picture(1, 20, 30), picture(2, 5, 7, tf.io.encode_png), picture(3, 9, 9, channels=1)]
    for row, file in zip(predict(model, files, image_scale=scale), files, strict=True):
        pixels = tf.image.resize(tf.io.decode_image(file, 3), (8, 6)).numpy()
        np.testing.assert_allclose(
            row["y"], pixels * scale / 255 if scale else pixels.round(), 1e-6
        )
    if scale:
        with pytest.raises(tfio.OptionError, match="image_scale"):
            predict(model, files)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16"])
def test_pictures_keep_their_own_sizes_if_the_model_states_none(tmp_path, dtype):
    model = export(tmp_path, lambda x: {"y": x}, spec([None, None, None, 3], dtype))
    files = [picture(seed, 4 + seed % 3, 9 - seed % 2) for seed in range(12)]
    rows = predict(model, files, image_scale=None if dtype == "uint8" else 255)
    assert [row["y"] for row in rows] == [tf.io.decode_image(f, 3).numpy().tolist() for f in files]


def test_decoding_that_overlaps_is_counted_once_in_the_model_s_time(tmp_path, monkeypatch):
    def slowly(*arguments):
        time.sleep(0.1)
        return decode_images(*arguments)

    monkeypatch.setattr(_feeds, "decode_images", slowly)
    model = export(tmp_path, lambda x: {"y": x}, spec([None, 8, 6, 3], "uint8"))
    files = pipeline() | beam.Create([picture(0, 8, 6)] * 60, reshuffle=False)
    log = tmp_path / "calls"

    def note(rows, seconds):
        with log.open("a") as file:
            print(time.perf_counter(), seconds, file=file)

    run(files | tfio.Predict(model, batch_size=2, on_batch=note))
    ends, seconds = np.loadtxt(log).T
    # A call is reported up to two batches after it ends.
    assert len(ends) == 30
    assert 0 < seconds[3:].sum() <= ends[-1] - ends[0]


def test_each_damaged_picture_of_a_batch_fails_alone(tmp_path):
    model = export(tmp_path, lambda x: {"y": x}, spec([None, 8, 6, 3], "uint8"))
    files = [picture(seed, 8, 6) for seed in range(20)]
    damaged = {0: b"", 7: files[7][:200], 8: b"text", 19: b"\xff\xd8\xff"}
    _, rows, failures = run(
        *pipeline()
        | beam.Create([{"id": i, "x": damaged.get(i, file)} for i, file in enumerate(files)])
        | tfio.Predict(model, keep="id").with_exception_handling()
    )
    assert {failure.instance["id"] for failure in failures} == set(damaged)
    assert all("not a whole JPEG" in failure.reason for failure in failures)
    assert {row["id"]: row["y"] for row in rows} == {
        i: tf.io.decode_image(file, 3).numpy().tolist()
        for i, file in enumerate(files)
        if i not in damaged
    }


@pytest.mark.parametrize("batch_size", [1, 4, None])
def test_padded_rows_come_back_in_order_and_at_their_own_length(tmp_path, batch_size):
    def serve(ids):
        width = tf.fill(tf.shape(ids)[:1], tf.shape(ids)[1])
        return {"sum": tf.reduce_sum(tf.maximum(ids, 0), 1), "steps": 2 * ids, "width": width}

    model = export(tmp_path, serve, spec([None, None], "int32", "ids"))
    rows = [list(range(1 + row * 7 % 20)) for row in range(60)]
    answers = predict(model, rows, pad={"ids": -1}, outputs="sum,steps", batch_size=batch_size)
    assert answers == [{"sum": sum(row), "steps": [2 * n for n in row]} for row in rows]
    # This output shows the padding, so the rows must run alone.
    assert predict(model, rows, pad={"ids": -1}, outputs="width") == [
        {"width": len(r)} for r in rows
    ]


def test_top_k_is_tensorflow_s(tmp_path, summer):
    (tmp_path / "labels").write_bytes("\ufeffcat\r\ndog\r\nbee\r\n".encode())
    scores = [[0.25, 0.5, 0.25], [3, 1, 2]]
    best = tf.math.top_k(scores, 2)
    rows = predict(summer, scores, outputs="same", top_k=2, labels=tmp_path / "labels")
    assert [row["top_classes"] for row in rows] == best.indices.numpy().tolist()
    assert [row["top_scores"] for row in rows] == best.values.numpy().tolist()
    assert [row["top_labels"] for row in rows] == [["dog", "cat"], ["cat", "bee"]]
    (tmp_path / "labels").write_text("cat\ndog\n")
    with pytest.raises(tfio.OptionError, match="has 2 lines"):
        predict(summer, scores, outputs="same", labels=tmp_path / "labels")


def test_predict_table_gives_what_it_took(doubler):
    table = pa.table({"id": pa.array([7, 8], pa.int8()), "x": [0.5, 1.5]})
    expected = table.append_column("y", pa.array([1, 3], pa.float32()))
    assert tfio.predict_table(doubler, table, keep="*") == expected
    assert tfio.predict_table(doubler, table[:0], keep="*") == expected[:0]
    frame = tfio.predict_table(doubler, table.to_pandas().set_axis(["a", "b"]))
    assert isinstance(frame, pd.DataFrame)
    assert frame["y"].to_dict() == {"a": 1, "b": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fill": {"z": 0}}, "names z"),
        ({"constants": {"z": 0}}, "names z"),
        ({"pad": {"z": 0}}, "names z"),
        *[({name: {"x": None}}, "gives x no value") for name in ("fill", "constants", "pad")],
        ({"decode": {"x": "gif"}}, "decode takes"),
        ({"image_size": 8}, "takes images"),
        ({"image_orientation": "stored"}, "takes images"),
        ({"nan": "drop"}, "nan must be one of fail, allow"),
        ({"top_k": 2}, "exactly one output"),
        ({"outputs": {"sum": "a", "same": "a"}}, "Two outputs"),
        ({"outputs": {"sum": "id"}, "keep": "id"}, "kept field id"),
    ],
)
def test_an_option_that_cannot_act_is_refused(summer, options, message):
    with pytest.raises(tfio.OptionError, match=message):
        predict(summer, [], **options)


def test_each_run_starts_from_the_saved_state(tmp_path):
    total = tf.Variable(0.0)

    def serve(x):
        return {"y": tf.cumsum(x) + total.assign_add(tf.reduce_sum(x)) - tf.reduce_sum(x)}

    model = export(tmp_path, serve, spec([None]), variables=[total])
    assert predict(model, [1, 2, 3]) == predict(model, [1, 2, 3]) == [{"y": 1}, {"y": 3}, {"y": 6}]


def test_a_process_holds_only_its_last_few_models(tmp_path):
    gc.collect()
    before = len(_load._SLOTS)
    for factor in range(10):
        assert predict(export_doubler(tmp_path / str(factor), float(factor)), [{"x": 1}]) == [
            {"y": factor}
        ]
    gc.collect()
    assert len(_load._SLOTS) <= max(before, 4)


@pytest.mark.parametrize("error", ["InternalError", "InvalidArgumentError", "UnknownError"])
def test_a_device_that_breaks_is_not_blamed_on_a_row(scaler, monkeypatch, error):
    def broken(*_):
        raise getattr(tf.errors, error)(None, None, "launch failed")

    rows = tfio.local_predict(scaler, range(100_000), constants={"k": 1}, batch_size=8)
    next(rows)
    monkeypatch.setattr(_saved_model.SessionRunner, "run", broken)
    with pytest.raises(tfio.ModelError, match="launch failed"):
        list(rows)


@pytest.mark.parametrize("shape", [[8, 6], [8, 6, 1], [1, 8, 6], [3, 8, 6], [8, 6, 4]])
def test_pictures_get_the_channels_that_the_model_takes(tmp_path, shape):
    model = export(tmp_path, lambda x: {"y": x}, spec([None, *shape]))
    files = [picture(1, 20, 30, tf.io.encode_png), picture(2, 9, 9, channels=1), picture(3, 7, 9)]
    rows = predict(model, files, decode={"x": "image"}, image_scale=255)
    for row, file in zip(rows, files, strict=True):
        pixels = tf.io.decode_image(file, 3)
        if shape[-1] == 4:
            pixels = tf.pad(pixels, [[0, 0], [0, 0], [0, 1]], constant_values=255)
        elif 3 not in shape:
            pixels = tf.image.rgb_to_grayscale(pixels)
        pixels = tf.image.resize(pixels, (8, 6)).numpy()
        expected = pixels.transpose(2, 0, 1) if shape[1:] == [8, 6] else pixels.reshape(shape)
        np.testing.assert_allclose(row["y"], expected, 1e-6)


@pytest.mark.parametrize("wanted", ["RGB", "RGBA"])
def test_every_format_with_or_without_transparency_gives_pillow_s_pixels(tmp_path, wanted):
    model = export(tmp_path, lambda x: {"y": x}, spec([None, None, None, len(wanted)], "uint8"))
    source = Image.fromarray(np.random.default_rng(0).integers(1, 255, (5, 7, 4), np.uint8))
    kinds = {"PNG": "L LA P RGB RGBA", "GIF": "L", "BMP": "L RGB", "WEBP": "RGB RGBA"}
    files = []
    for kind, modes in kinds.items():
        for mode in modes.split():
            files.append(io.BytesIO())
            source.convert(mode).save(files[-1], kind, lossless=True)
    rows = predict(model, [file.getvalue() for file in files])
    assert [row["y"] for row in rows] == [
        np.asarray(Image.open(file).convert(wanted)).tolist() for file in files
    ]
    for damaged in (b"", b"RI", files[-1].getvalue()[:30]):
        with pytest.raises(tfio.DataError, match="the record is not a whole JPEG"):
            predict(model, [damaged])


@pytest.mark.parametrize("dtype", ["string", "bool", "int16", "float16", "bfloat16", "complex64"])
def test_serialized_tensors_of_any_type(tmp_path, dtype):
    def serve(x):
        return {"y": tf.strings.length(x) if dtype == "string" else tf.cast(x, tf.float32)}

    model = export(tmp_path, serve, spec([None, 2], dtype))
    values = [["", "é"], ["\0", "a"]] if dtype == "string" else tf.cast([[0, 1], [1, 1]], dtype)
    cells = [{"x": tf.io.serialize_tensor(row).numpy()} for row in values]
    rows = predict(model, cells, decode={"x": "tensor"})
    assert [row["y"] for row in rows] == serve(values)["y"].numpy().tolist()


def test_a_key_with_a_model_s_name_goes_to_that_model_alone(scaler):
    models = {"old": scaler, "new": scaler}
    for constants in ({"k": 2, "new.k": 3}, {"new.k": 3, "k": 2}, {"old.k": 2, "new.k": 3}):
        assert predict(models, [5.0], constants=constants) == [{"old.y": 10, "new.y": 15}]
    with pytest.raises(tfio.OptionError, match=r"names older\.k, which no model has"):
        predict(models, [5.0], constants={"older.k": 2})


def test_a_gap_is_filled_with_a_value_that_its_column_cannot_hold(scaler):
    table = pa.table({"x": pa.array([1, None], "int8")})
    for value in (0.5, 1000):
        scored = tfio.predict_table(scaler, table, fill={"x": value}, constants={"k": 2}, keep="x")
        assert scored.to_pydict() == {"x": [1, None], "y": [2, 2 * value]}


@pytest.mark.parametrize(("room", "most"), [(50, 50), (16, 32), (2, 8)])
def test_a_batch_of_pictures_grows_only_while_its_pixels_fit(
    tmp_path, room, most, monkeypatch, batch_sizes
):
    monkeypatch.setattr("beam_tfio.model.feeding._batch_size._SHORT_CALL_SECONDS", 1000)

    model = export(tmp_path, lambda x: {"y": x[:, 0, 0]}, spec([None, 128, 128, 3], "uint8"))
    predict(model, [picture(1, 4, 4)] * 400, max_batch_bytes=room * 128 * 128 * 3)
    # The first batches are made before any has shown its size.
    assert max(batch_sizes[4:]) == most


def test_the_command_has_the_defaults_of_python():
    defaults = defaults_of(ModelOptions)
    assert {name: words[0] for name, words in CHOICES.items()}.items() <= defaults.items()
