"""One job on one of `benchmarks/networks.py`'s models. Prints its seconds after TensorFlow's import."""

import collections
import glob
import json
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TRIAL_SECONDS = 2


def with_ours(model, source, output, options, without_openvino=False):
    if without_openvino:
        sys.modules["openvino"] = None
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from beam_tfio import Predict, ReadFromTFRecord, WriteToTable

    started = time.perf_counter()
    pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
    rows = pipeline | ReadFromTFRecord(source) | Predict(model, keep="id", **options)
    _ = rows | WriteToTable(output, format="parquet")
    metrics = pipeline.run().metrics().query()
    counters = collections.Counter()
    for one in metrics["counters"]:
        counters[one.key.metric.name] += one.result
    # We import TensorFlow while the model is set up, as only then is it known whether oneDNN helps.
    importing = (counters["model_set_up_us"] - counters["model_load_us"]) / 1e6
    engines = {name[12:]: n for name, n in counters.items() if name.startswith("engine_rows/")}
    share = counters["checks_us"] / counters["model_us"]
    return started + importing, {"rows by engine": engines, "checks": f"{share:.1%}"}


def _scored_batches(tf, serve, source, batch):
    """The ids and scores. Inside the dataset, the model runs with no Python around it."""
    specs = serve.structured_input_signature[1]
    wanted = {"id": tf.io.FixedLenFeature([], tf.int64)}
    for name, spec in specs.items():
        if name == "image":
            wanted[name] = tf.io.FixedLenFeature([], tf.string)
        elif name != "examples":
            dtype = tf.int64 if spec.dtype.is_integer else spec.dtype
            wanted[name] = tf.io.FixedLenFeature(spec.shape[1:], dtype)

    def with_pixels(record):
        row = tf.io.parse_single_example(record, wanted)
        pixels = tf.image.resize(tf.io.decode_jpeg(row["image"], 3), specs["image"].shape[1:3])
        return row | {"image": pixels / 255}

    def parsed(records):
        return tf.io.parse_example(records, wanted) | {"examples": records}

    def scored(rows):
        inputs = {name: tf.cast(rows[name], spec.dtype) for name, spec in specs.items()}
        return rows["id"], serve(**inputs)["scores"]

    records = tf.data.TFRecordDataset(sorted(glob.glob(f"{source}/*")), buffer_size=1 << 20)
    if "image" in specs:
        batches = records.map(with_pixels, 2).batch(batch)
    else:
        batches = records.batch(batch).map(parsed, 2)
    return batches.map(scored, 2).prefetch(2).as_numpy_iterator()


def with_tf_data(model, source, output, batch):
    import tensorflow as tf

    started = time.perf_counter()
    loaded = tf.saved_model.load(model)
    ids, scores = zip(
        *_scored_batches(tf, loaded.signatures["serving_default"], source, batch), strict=True
    )
    scores = np.concatenate(scores)
    lists = pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])
    table = pa.table({"id": np.concatenate(ids), "scores": lists})
    pq.write_table(table, output, use_dictionary=False, compression="none")
    return started, {}


def try_batch_sizes(model, source, sizes):
    """The peer's rows a second at each size, once it is under way."""
    import tensorflow as tf

    loaded, rates = tf.saved_model.load(model), {}
    for size in sizes:
        batches = _scored_batches(tf, loaded.signatures["serving_default"], source, size)
        # Batches end in pairs, since two run at once.
        pairs = zip(batches, batches, strict=False)
        next(pairs)
        started, rows = time.perf_counter(), 0
        while time.perf_counter() - started < TRIAL_SECONDS and next(pairs, None):
            rows += 2 * size
        rates[size] = rows / (time.perf_counter() - started)
        del batches, pairs
    return started, rates


def peak_mib():
    """Linux keeps `getrusage`'s figure across exec, so that would be the parent's."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) >> 10 for line in status if line.startswith("VmHWM"))


if __name__ == "__main__":
    started, facts = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "peak": peak_mib(), "facts": facts}))
