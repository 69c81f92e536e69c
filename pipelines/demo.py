"""From a CSV file to predictions: convert, train, plot, predict, and measure.

The data is the UCI handwritten digits set (Alpaydin and Kaynak, 1998), which scikit-learn ships.

    python pipelines/demo.py out/demo
"""

import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from sklearn.datasets import load_digits

import beam_tfio

PIXELS = [f"pixel_{index}" for index in range(64)]


def write_csv(path: Path) -> None:
    digits = load_digits()
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "label", *PIXELS])
        for index, (label, pixels) in enumerate(zip(digits.target, digits.data, strict=True)):
            writer.writerow([index, label, *pixels.astype(int)])


def train(directory: Path) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import keras
    import tensorflow as tf

    def load(split):
        data = beam_tfio.open_dataset(directory / f"digits-{split}-*")
        batches = data.to_tf_dataset(32, columns=PIXELS, label="label", shuffle=0)
        return batches.map(lambda row, label: (as_vector(row), label))

    def as_vector(row):
        return tf.cast(tf.stack([row[name] for name in PIXELS], 1), tf.float32) / 16

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")]
    )
    model.compile(
        keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    history = model.fit(
        load("train"), validation_data=load("eval"), epochs=20, shuffle=False, verbose=0
    ).history

    shutil.rmtree(directory / "logs", ignore_errors=True)
    for run, prefix in (("train", ""), ("eval", "val_")):
        with beam_tfio.EventWriter(directory / "logs" / run) as log:
            for tag in ("loss", "accuracy"):
                for epoch, value in enumerate(history[prefix + tag], 1):
                    log.add_scalar(tag, value, epoch)

    def serve(row):
        scores = model(as_vector(row))
        return {"digit": tf.argmax(scores, 1), "confidence": tf.reduce_max(scores, 1)}

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serve", serve, [{name: tf.TensorSpec([None], tf.int64, name) for name in PIXELS}]
    )
    archive.write_out(str(directory / "model"), verbose=False)


def run_command(directory: Path, command: str) -> None:
    print(f"\n$ beam-tfio {command}", flush=True)
    subprocess.run(
        [sys.executable, "-m", "beam_tfio", *shlex.split(command)], cwd=directory, check=True
    )


def show_accuracy(directory: Path) -> None:
    lines = [
        line for path in directory.glob("predictions-*") for line in path.read_text().splitlines()
    ]
    rows = list(map(json.loads, lines))
    right = sum(row["digit"] == row["label"] for row in rows)
    print("", *lines[:3], "", sep="\n")
    print(f"Accuracy on held-out rows: {right / len(rows):.1%} ({right} of {len(rows)})")


def main(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    print(f"Working in {directory}")
    write_csv(directory / "digits.csv")
    run_command(
        directory,
        "convert --input digits.csv --output digits --split train=0.8,eval=0.2 --overwrite",
    )
    print("\nTraining a small model on digits-train-*", flush=True)
    train(directory)
    (directory / "curves.png").unlink(missing_ok=True)
    run_command(directory, "events plot logs --output curves.png")
    run_command(
        directory,
        "predict --model model --input 'digits-eval-*' --output predictions --keep id,label --overwrite",
    )
    show_accuracy(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
