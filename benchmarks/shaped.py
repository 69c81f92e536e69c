"""Whole jobs on users' shapes of data. Each run has a new process, so it loads its own kernels."""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf

from benchmarks import shapes
from benchmarks.harness import OURS, SCRIPTS, TFX_PYTHON, Workload, timed_script

# The best of those tried, for the peers.
BATCH = {"wide": 1024, "embeddings": 2048}
CHECKED_ROWS = 300
COPIES = 5


def _run(script, work, arguments, directory):
    python = TFX_PYTHON if script == "peers" and work != "predict" else sys.executable
    arguments = json.dumps(arguments | {"output": str(directory / "out")})
    return timed_script(python, SCRIPTS / f"{script}.py", work, arguments)


def _contenders(work, shape, peer, **arguments):
    arguments["features"] = shapes.FEATURES[shape]
    batched = arguments | {"batch": BATCH.get(shape, 4096)}
    contenders = {
        OURS: functools.partial(_run, "ours", work, batched if work == "decode" else arguments),
        peer: functools.partial(_run, "peers", work, batched),
    }
    if work != "decode":
        threaded = batched | {"threads": 2}
        contenders["the same, in two threads"] = functools.partial(_run, "peers", work, threaded)
    if work == "to_parquet":
        inferring = arguments | {"infers": True}
        contenders[f"{OURS}, inferring types"] = functools.partial(_run, "ours", work, inferring)
    return contenders


def _title(setting, shape, what):
    return f"{setting.rows(shapes.ROWS[shape]):,} {shape} records, {what}"


def _output_files(directory):
    return [str(path) for path in directory.glob("out*") if "manifest" not in path.name]


def values_in_parquet(directory, _):
    """Each column's values in the order of the ids, whatever lists they lie in."""
    return _values_by_id(pq.read_table(_output_files(directory)))


def sampled_values_in_parquet(directory, _):
    """The same for one id in a hundred, as all would not fit in memory. It counts the others."""
    sample, count = [], 0
    for path in _output_files(directory):
        for rows in pq.ParquetFile(path).iter_batches(8192):
            sample.append(rows.filter(rows["id"].to_numpy() % 100 == 0))
            count += len(rows)
    return _values_by_id(pa.Table.from_batches(sample)) | {"count": count}


def _values_by_id(table):
    table = table.flatten()
    order = pc.sort_indices(_leaves(table["id"]))
    return {
        name.rpartition(".")[2]: _leaves(table[name].take(order)) for name in table.column_names
    }


def _leaves(column):
    while pa.types.is_nested(column.type):
        column = pc.list_flatten(column)
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return (column if is_number else column.cast(pa.large_binary())).drop_null()


def _are_close(ours, theirs):
    are_same_rows = all(ours[name] == theirs[name] for name in ours if name != "scores")
    return are_same_rows and np.allclose(ours["scores"], theirs["scores"], 0, 1e-5)


def examples_in_shards(directory, _):
    """The count and size of all records, and a sample as protobuf parses it."""
    (records,) = tf.data.TFRecordDataset(_output_files(directory), "GZIP").batch(1 << 24)
    ids = tf.io.parse_sequence_example(records, {"id": tf.io.FixedLenFeature([], tf.int64)})[0][
        "id"
    ]
    sample = tf.gather(records, np.argsort(ids)[:: max(1, len(ids) // CHECKED_ROWS)]).numpy()
    return sorted(ids.numpy()), [
        _features_of(tf.train.SequenceExample.FromString(r)) for r in sample
    ]


def _features_of(message):
    # tfx-bsl writes a null as a feature with no kind, where we leave it out.
    present = {name: f for name, f in message.context.feature.items() if f.WhichOneof("kind")}
    return present, message.feature_lists


def _size(directory):
    return f"{sum(path.stat().st_size for path in directory.glob('out*')) / 1e6:.1f} MB"


def parquet_of(setting, shape):
    def make(path):
        scratch = setting.empty_directory()
        arguments = {"source": shapes.shards(setting, shape), "features": shapes.FEATURES[shape]}
        _run("ours", "to_parquet", arguments, scratch)
        table = pq.read_table(_output_files(scratch))
        pq.write_table(table, path, row_group_size=-(-len(table) // 8))

    return setting.made(f"shape-{shape}.parquet", make)


def to_parquet(shape, setting):
    contenders = _contenders(
        "to_parquet", shape, "tf.data and tfx-bsl", source=shapes.shards(setting, shape)
    )
    return Workload(
        _title(setting, shape, "gzip to Parquet"), contenders, values_in_parquet, note=_size
    )


def lists_of(setting, shape):
    """Parquet as tfx-bsl's decoder gives it, with a list in every cell."""

    def make(path):
        scratch = setting.empty_directory()
        arguments = {"source": shapes.shards(setting, shape), "features": shapes.FEATURES[shape]}
        _run("peers", "to_parquet", arguments | {"batch": 1024}, scratch)
        table = pq.read_table(_output_files(scratch))
        pq.write_table(table, path, row_group_size=-(-len(table) // 8))

    return setting.made(f"shape-{shape}-lists.parquet", make)


def from_lists(shape, setting):
    return from_parquet(shape, setting, lists_of)


def from_parquet(shape, setting, make_source=parquet_of):
    peer = "protobuf" if shape == "sequences" else "tfx-bsl"
    contenders = _contenders(
        "from_parquet", shape, f"{peer} and TFRecordWriter", source=make_source(setting, shape)
    )
    return Workload(
        _title(setting, shape, "Parquet to gzip"), contenders, examples_in_shards, note=_size
    )


def decode(shape, setting):
    contenders = _contenders("decode", shape, "tfx-bsl", source=shapes.shards(setting, shape))
    # Nothing is written. `to-parquet` checks that these two decoders agree.
    return Workload(_title(setting, shape, "in memory, to Arrow on one core"), contenders, None)


def predict(shape, setting):
    source, model = shapes.shards(setting, shape), shapes.model(setting, shape)
    contenders = _contenders("predict", shape, "tf.data and pyarrow", source=source, model=model)
    title = _title(setting, shape, "scored into Parquet")
    # These are short, and Beam ends a bundle only at its sampler's next tick, up to 0.2 s later.
    return Workload(title, contenders, values_in_parquet, _are_close, _size, repeats=7)


def copies_of_shards(setting, shape):
    files = sorted(Path(shapes.shards(setting, shape)).iterdir())

    def make(directory):
        directory.mkdir()
        for index, file in enumerate(files * COPIES):
            (directory / f"part-{index}.gz").hardlink_to(file)

    return setting.made(f"shape-{shape}-long", make)


def _long_workload(title, contenders):
    """Only the quicker peer runs. The short form of the workload checks that the outputs agree."""
    ours = [name for name in contenders if name.startswith(OURS)][-1]
    chosen = {name: contenders[name] for name in (ours, "the same, in two threads")}
    return Workload(title, chosen, None, repeats=1)


def long_to_parquet(shape, setting):
    source = copies_of_shards(setting, shape)
    contenders = _contenders("to_parquet", shape, "tf.data and tfx-bsl", source=source)
    return _long_workload(_title(setting, shape, f"{COPIES} times over, to Parquet"), contenders)


def long_from_lists(shape, setting):
    def make(path):
        table = pq.read_table(lists_of(setting, shape))
        copies = pa.concat_tables([table] * 2 * COPIES)
        pq.write_table(copies, path, row_group_size=-(-len(table) // 8))

    source = setting.made(f"shape-{shape}-lists-long.parquet", make)
    contenders = _contenders("from_parquet", shape, "tfx-bsl and TFRecordWriter", source=source)
    return _long_workload(_title(setting, shape, f"{2 * COPIES} times over, to gzip"), contenders)


def long_predict(shape, setting):
    """`predict` on copies of its files, so that both sides' start-up counts for less."""
    source = copies_of_shards(setting, shape)
    model = shapes.model(setting, shape)
    contenders = _contenders("predict", shape, "tf.data and pyarrow", source=source, model=model)
    title = _title(setting, shape, f"{COPIES} times over, scored into Parquet")
    return Workload(title, contenders, sampled_values_in_parquet, _are_close, _size)


WORKLOADS = {
    f"{work.__name__.replace('_', '-')}-{shape}": functools.partial(work, shape)
    for works, names in (
        ((to_parquet, from_parquet, decode), ("clicks", "wide", "sequences", "taxi")),
        ((from_lists, long_to_parquet, long_from_lists), ("clicks", "wide", "taxi")),
        ((predict, long_predict), ("taxi", "embeddings", "wide")),
    )
    for work in works
    for shape in names
}
