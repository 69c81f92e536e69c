"""Scoring with no glue: a folder of pictures, padded text, and two models over one read."""

import functools
import glob
import os

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import beam_tfio
from benchmarks import inputs, shapes
from benchmarks.harness import OURS, Workload, pipeline
from benchmarks.prediction import close, forget_models
from benchmarks.steps import as_lists, as_matrix

SIDE = 128
TEXT_BATCH = 32


def pictures_of_mixed_sizes(directory, count):
    chance = np.random.default_rng(0)
    for index in range(count):
        size = chance.integers(200, 640, 2)
        pixels = tf.image.resize(
            chance.uniform(0, 225, (12, 12, 3)), size
        ) + tf.random.stateless_uniform([*size, 3], [index, 0], maxval=30)
        tf.io.write_file(
            f"{directory}/{index % 10}/{index}.jpg",
            tf.io.encode_jpeg(tf.cast(pixels, tf.uint8), quality=85),
        )


def picture_model(path):
    module = inputs.with_weights((3, 3, 3, 16), (3, 3, 16, 32), (3, 3, 32, 64), (64, 10))

    def serve(pixels):
        for kernel in module.weights[:-1]:
            pixels = tf.nn.relu(tf.nn.conv2d(pixels, kernel, 2, "SAME"))
        return {"scores": tf.nn.softmax(tf.reduce_mean(pixels, [1, 2]) @ module.weights[-1])}

    inputs.export(path, module, serve, tf.TensorSpec([None, SIDE, SIDE, 3], name="pixels"))


def with_ours(source, model, directory, name="out", file_format="parquet", **options):
    forget_models()
    with pipeline() as p:
        rows = p | source | beam_tfio.Predict(model, **options)
        _ = rows | beam_tfio.WriteToTable(directory / name, format=file_format)


def pictures_with_tf_data(model, folder, threads, directory):
    loaded = tf.saved_model.load(model)

    def decode(path):
        pixels = tf.io.decode_jpeg(tf.io.read_file(path), 3)
        return path, tf.image.resize(pixels, (SIDE, SIDE)) / 255

    files = tf.data.Dataset.from_tensor_slices(glob.glob(f"{folder}/*/*.jpg"))
    batches = files.map(decode, threads, deterministic=False).batch(32).prefetch(tf.data.AUTOTUNE)
    with open(directory / "out", "wb") as file:
        for paths, pixels in batches:
            scores = loaded.signatures["serving_default"](pixels=pixels)["scores"].numpy().tolist()
            for path, row in zip(paths.numpy(), scores, strict=True):
                file.write(
                    orjson.dumps({"name": path.decode().rpartition("/")[2], "scores": row}) + b"\n"
                )


def scores_by_name(directory, _):
    rows = [
        orjson.loads(line)
        for path in directory.glob("out*")
        for line in path.read_bytes().splitlines()
    ]
    return np.array([row["scores"] for row in sorted(rows, key=lambda row: row["name"])])


def pictures(setting):
    count, model = setting.rows(3000), setting.made("picture-model", picture_model)
    folder = setting.made("pictures", lambda path: pictures_of_mixed_sizes(path, count))
    script = functools.partial(pictures_with_tf_data, model, folder)
    contenders = {
        OURS: lambda out: with_ours(
            beam_tfio.ReadFromFolders(folder),
            model,
            out,
            "out",
            "jsonl",
            keep="name",
            image_scale=1,
        ),
        "tf.data script": functools.partial(script, tf.data.AUTOTUNE),
        # AUTOTUNE sometimes stays at one thread.
        "the same, a thread for each core": functools.partial(script, os.cpu_count()),
    }
    return Workload(f"{count:,} JPEGs of mixed sizes in folders", contenders, scores_by_name, close)


def text_model(path):
    """One layer of self-attention, which passes over padding."""
    module = inputs.with_weights((1000, 128), (128, 384), (128, 512), (512, 128))

    def serve(ids):
        table, attention, up, down = module.weights
        mask, x = tf.cast(ids > 0, tf.float32), tf.gather(table, ids)
        queries, keys, values = tf.split(x @ attention, 3, -1)
        x += (
            tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) - 1e9 * (1 - mask[:, None]))
            @ values
        )
        x += tf.nn.relu(x @ up) @ down
        return {"scores": tf.reduce_sum(x * mask[..., None], 1) / tf.reduce_sum(mask, 1, True)}

    inputs.export(path, module, serve, tf.TensorSpec([None, None], tf.int32, "ids"))


def token_lists(path, count):
    chance = np.random.default_rng(0)
    ids = [chance.integers(1, 1000, length, np.int32) for length in chance.integers(5, 301, count)]
    pq.write_table(pa.table({"id": np.arange(count), "ids": ids}), path)


def padded_to_the_longest(model, data, directory):
    loaded, table, scores = tf.saved_model.load(model), pq.read_table(data), []
    for batch in table.to_batches(TEXT_BATCH):
        lists = batch["ids"]
        ids = tf.RaggedTensor.from_row_lengths(
            lists.flatten().to_numpy(), lists.value_lengths().to_numpy(), validate=False
        )
        scores.append(loaded.signatures["serving_default"](ids=ids.to_tensor())["scores"])
    pq.write_table(
        pa.table({"id": table["id"], "scores": as_lists(np.concatenate(scores))}), directory / "out"
    )


def scores_in_parquet(directory, _):
    tables = [pq.read_table(path).sort_by("id") for path in sorted(directory.glob("out*"))]
    return np.hstack(
        [as_matrix(t[name]) for t in tables for name in t.column_names if "scores" in name]
    )


def pad(setting):
    count, model = setting.rows(6000), setting.made("text-model", text_model)
    data = setting.made("tokens.parquet", lambda path: token_lists(path, count))
    contenders = {
        OURS: lambda out: with_ours(
            beam_tfio.ReadFromTable(data), model, out, keep="id", pad={"ids": 0}
        ),
        "each batch padded to its longest": lambda out: padded_to_the_longest(model, data, out),
    }
    return Workload(f"{count:,} lists of 5 to 300 tokens", contenders, scores_in_parquet, close)


def two_models(setting):
    data, model = shapes.shards(setting, "wide"), shapes.model(setting, "wide")
    other = setting.made("model-wide-2", shapes.wide_model)
    options = {"keep": "id", "outputs": "scores"}

    def two_jobs(directory):
        for name, url in (("out-a", model), ("out-b", other)):
            with_ours(beam_tfio.ReadFromTFRecord(data), url, directory, name, **options)

    contenders = {
        "one pass": lambda out: with_ours(
            beam_tfio.ReadFromTFRecord(data), {"a": model, "b": other}, out, **options
        ),
        "two jobs": two_jobs,
    }
    return Workload(
        f"{setting.rows(shapes.ROWS['wide']):,} wide records, two models",
        contenders,
        scores_in_parquet,
        close,
    )


WORKLOADS = {"pictures": pictures, "pad": pad, "two-models": two_models}
