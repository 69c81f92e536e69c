"""What an expert would write with tf.data, tfx-bsl and pyarrow. Prints the seconds after the imports.

With `threads`, each file or row group is a task of its own, with its own output file.
"""

import gc
import glob
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

if sys.argv[1] != "predict":
    from tensorflow_metadata.proto.v0 import schema_pb2
    from tfx_bsl.coders import example_coder, sequence_example_coder

SEQUENCES = "##SEQUENCE##"
ROW_GROUP_BYTES = 32 << 20


def tfx_schema(features):
    schema = schema_pb2.Schema()
    lists = schema_pb2.Feature(name=SEQUENCES, type="STRUCT")
    for name, (kind, depth) in features.items():
        owner = lists.struct_domain if depth == 2 else schema
        owner.feature.add(name=name, type=kind.upper().removesuffix("64"))
    if lists.struct_domain.feature:
        schema.feature.append(lists)
    return schema


def decoder_for(features):
    schema = tfx_schema(features)
    if schema.feature[-1].name == SEQUENCES:
        return sequence_example_coder.SequenceExamplesToRecordBatchDecoder(
            SEQUENCES, schema.SerializeToString()
        )
    return example_coder.ExamplesToRecordBatchDecoder(schema.SerializeToString())


def batches(files, size):
    records = tf.data.TFRecordDataset(files, "GZIP", 1 << 20, min(len(files), 2))
    return records.batch(size)


def in_tasks(work, parts, output, threads):
    groups = [[part] for part in parts] if threads else [parts]
    with ThreadPoolExecutor(threads or 1) as pool:
        list(pool.map(work, groups, [f"{output}-{index}" for index in range(len(groups))]))


def free_pages(path):
    """Linux then stores the file's pages and reuses them, which is quicker than finding new ones."""
    if sys.platform == "linux":
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_parquet(record_batches, path, **options):
    writer, held = None, []
    for batch in record_batches:
        writer = writer or pq.ParquetWriter(path, batch.schema, write_batch_size=16_384, **options)
        held.append(batch)
        if len(held) * batch.get_total_buffer_size() >= ROW_GROUP_BYTES:
            writer.write_table(pa.Table.from_batches(held))
            threading.Thread(target=free_pages, args=[path], daemon=True).start()
            held = []
    if held:
        writer.write_table(pa.Table.from_batches(held))
    writer.close()


def to_parquet(source, output, features, batch, threads=0):
    texts = [f"{name}.list.element" for name, (kind, _) in features.items() if kind != "float"]

    def work(files, path):
        decoder, records = decoder_for(features), batches(files, batch).prefetch(2)
        decoded = (decoder.DecodeBatch(some.tolist()) for some in records.as_numpy_iterator())
        write_parquet(decoded, path, use_dictionary=texts)

    in_tasks(work, sorted(glob.glob(f"{source}/*")), output, threads)


def as_lists(column):
    """The encoder takes only lists, and only large ones."""
    if pa.types.is_large_list(column.type):
        return column
    if pa.types.is_list(column.type):
        is_text = pa.types.is_string(column.type.value_type)
        return column.cast(pa.large_list(pa.large_binary() if is_text else column.type.value_type))
    values = column.cast(pa.large_binary()) if pa.types.is_string(column.type) else column
    is_valid = column.is_valid().to_numpy(zero_copy_only=False)
    offsets = np.concatenate([[0], np.cumsum(is_valid)])
    return pa.LargeListArray.from_arrays(offsets, values.drop_null(), mask=column.is_null())


def sequence_examples(rows):
    """tfx-bsl has no encoder for SequenceExamples."""
    for row in rows.to_pylist():
        message = tf.train.SequenceExample()
        message.context.feature["id"].int64_list.value.append(row["id"])
        lists = message.feature_lists.feature_list
        items, positions = lists["item"].feature, lists["position"].feature
        for item, position in zip(row["item"], row["position"], strict=True):
            items.add().int64_list.value.extend(item)
            positions.add().float_list.value.extend(position)
        yield message.SerializeToString()


def from_parquet(source, output, features, batch, threads=0):
    options = tf.io.TFRecordOptions("GZIP", compression_level=1)

    def work(groups, path):
        encoder = example_coder.RecordBatchToExamplesEncoder()
        with tf.io.TFRecordWriter(path, options) as writer:
            for rows in pq.ParquetFile(source).iter_batches(batch, groups):
                if "position" in features:
                    records = sequence_examples(rows)
                else:
                    records = encoder.encode(
                        pa.record_batch(list(map(as_lists, rows.columns)), rows.schema.names)
                    )
                for record in records:
                    writer.write(record)

    in_tasks(work, list(range(pq.ParquetFile(source).num_row_groups)), output, threads)


def predict(source, output, features, batch, model, threads=0):
    loaded = tf.saved_model.load(model)
    serve = loaded.signatures["serving_default"]
    specs = serve.structured_input_signature[1]

    def parse(records):
        if "examples" in specs:
            return {"examples": records}
        wanted = {name: tf.io.FixedLenFeature(s.shape[1:], s.dtype) for name, s in specs.items()}
        return tf.io.parse_example(records, wanted)

    def scored(files):
        # Inside the dataset, the model runs with no Python between it and the parser.
        for outputs in (
            batches(files, batch)
            .map(lambda r: serve(**parse(r)), 2)
            .prefetch(2)
            .as_numpy_iterator()
        ):
            scores = outputs["scores"]
            lists = pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])
            yield pa.record_batch([outputs["id"], lists], ["id", "scores"])

    def work(files, path):
        write_parquet(scored(files), path, use_dictionary=False, compression="none")

    in_tasks(work, sorted(glob.glob(f"{source}/*")), output, threads)


def decode(source, output, features, batch):
    decoder = decoder_for(features)
    lists = [some.tolist() for some in batches(glob.glob(f"{source}/*"), batch).as_numpy_iterator()]
    started = time.perf_counter()
    assert sum(decoder.DecodeBatch(records).num_rows for records in lists)
    return started


if __name__ == "__main__":
    gc.collect()  # The imports have left a full collection due.
    started = time.perf_counter()
    started = globals()[sys.argv[1]](**json.loads(sys.argv[2])) or started
    print(time.perf_counter() - started)
