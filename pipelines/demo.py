"""From a data set to predictions: write shards, train a model, predict, and measure.

The data is the UCI handwritten digits set (Alpaydin and Kaynak, 1998), which scikit-learn ships.

    python pipelines/demo.py out/demo
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from sklearn.datasets import load_digits

import beam_tfio

HELD_OUT_EVERY = 5


def write_shards(directory: Path) -> None:
    digits = load_digits()
    rows = [
        {"id": index, "pixels": pixels.tolist(), "label": int(label)}
        for index, (pixels, label) in enumerate(zip(digits.data, digits.target, strict=True))
    ]
    with beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline:
        parts = (
            pipeline
            | beam.Create(rows)
            | beam.Partition(lambda row, _: int(row["id"] % HELD_OUT_EVERY == 0), 2)
        )
        for name, part in zip(("train", "eval"), parts, strict=True):
            _ = (
                part
                | f"Encode {name}" >> beam_tfio.EncodeExamples()
                | f"Write {name}"
                >> beam_tfio.WriteToTFRecord(
                    directory / f"digits-{name}", file_name_suffix=".tfrecord.gz", num_shards=2
                )
            )


def train(directory: Path) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    features = {
        "pixels": tf.io.FixedLenFeature([64], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    files = sorted(map(str, directory.glob("digits-train-*")))
    data = tf.io.parse_example(list(tf.data.TFRecordDataset(files, "GZIP")), features)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((64,)),
            layers.Rescaling(1 / 16),
            layers.Dense(64, "relu"),
            layers.Dense(10, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    model.fit(data["pixels"], data["label"], epochs=20, verbose=0)

    def serve(pixels):
        scores = model(pixels)
        return {"digit": tf.argmax(scores, 1), "confidence": tf.reduce_max(scores, 1)}

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve, [tf.TensorSpec([None, 64], tf.float32, "pixels")])
    archive.write_out(str(directory / "model"), verbose=False)


def run_command(*arguments: object) -> None:
    words = list(map(str, arguments))
    print(f"\n$ beam-tfio {shlex.join(words)}", flush=True)
    subprocess.run([sys.executable, "-m", "beam_tfio", *words], check=True)


def show_accuracy(directory: Path) -> None:
    lines = [
        line for path in directory.glob("predictions-*") for line in path.read_text().splitlines()
    ]
    rows = list(map(json.loads, lines))
    right = sum(row["digit"] == row["label"] for row in rows)
    print("", *lines[:3], "", sep="\n")
    print(f"Accuracy on held-out rows: {right / len(rows):.1%} ({right} of {len(rows)})")


def main(directory: Path) -> None:
    print(f"Writing gzip shards to {directory}", flush=True)
    write_shards(directory)
    print("Training a small model on them", flush=True)
    train(directory)
    run_command(
        *("predict", "--model", directory / "model", "--input", directory / "digits-eval-*"),
        *("--output", directory / "predictions", "--keep", "id,label", "--overwrite"),
    )
    show_accuracy(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
