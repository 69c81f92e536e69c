"""The manual's worked examples give the right values."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image
from tokenizers import Tokenizer, Truncation, models, pre_tokenizers, processors

import beam_tfio
from tests.events.logs import point, write_log, write_trial
from tests.support.manual import EXAMPLES, ROOT, run_examples, run_section, section_of
from tests.support.models import export, picture, spec
from tests.support.oracles import json_lines
from tests.support.programs import wait_for
from tests.support.stores import free_port

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_pictures_to_labels():
    weights = RANDOM.normal(size=(8 * 8 * 3, 5)).astype(np.float32)

    def classify(x):
        return {"scores": tf.nn.softmax(tf.reshape(x, [-1, 8 * 8 * 3]) @ weights / 10)}

    export("classifier", classify, spec([None, 8, 8, 3]))
    Path("labels.txt").write_text("a\nb\nc\nd\ne\n")
    Path("pets/cat").mkdir(parents=True)
    for index in range(12):
        Path(f"pets/cat/{index}.jpg").write_bytes(picture(index, 10 + 7 * index, 90 - index))
    run_section("scoring.md", "Pictures to labels")
    rows = json_lines(Path("out"), "pets-*")
    assert len(rows) == 12
    for row in rows:
        pixels = tf.io.decode_jpeg(Path("pets", row["label"], row["name"]).read_bytes())
        best = tf.math.top_k(classify(tf.image.resize(pixels, (8, 8)) / 255)["scores"][0], 3)
        assert row["top_labels"] == ["abcde"[index] for index in best.indices]
        np.testing.assert_allclose(row["top_scores"], best.values, 1e-4)


def test_imagenet_s_preprocessing_is_pillow_s():
    def means(x):
        return {"scores": tf.reshape(tf.nn.avg_pool2d(x, 56, 56, "VALID"), [-1, 48])}

    export("resnet", means, spec([None, 224, 224, 3]))
    Path("photos").mkdir()
    colours = RANDOM.integers(0, 256, (6, 8, 3), np.uint8)
    photo = Image.fromarray(colours).resize((640, 480), Image.Resampling.BILINEAR)
    photo.save("photos/a.png")
    run_section("scoring.md", "ImageNet's preprocessing")
    pixels = np.array(photo.resize((341, 256), Image.Resampling.BICUBIC))[16:240, 58:282] / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    (row,) = json_lines(Path("out"), "photos-*")
    np.testing.assert_allclose(row["scores"], means(np.float32([pixels]))["scores"][0], atol=0.002)


def test_a_row_for_each_detected_box():
    def detect(x):
        """Each red pixel is a box. The list is flat, with no axis for the batch."""
        places = tf.where(x[..., 0] > 0)
        return {"boxes": places[:, 1:], "scores": tf.gather_nd(x[..., 0], places)}

    export("detector", detect, spec([None, 4, 4, 3]))
    Path("photos").mkdir()
    spots = {"a": {(0, 1): 255}, "b": {}, "c": {(1, 1): 51, (2, 0): 204, (3, 3): 153}}
    for name, reds in spots.items():
        pixels = np.zeros((4, 4, 3), np.uint8)
        for place, red in reds.items():
            pixels[place] = red, 0, 0
        Image.fromarray(pixels).save(f"photos/{name}.png")
    run_section("scoring.md", "A row for each detected box")
    rows = pq.read_table(*Path("out").glob("boxes-*")).to_pylist()
    assert [(row["name"], row["box"], row["boxes"], round(row["scores"], 5)) for row in rows] == [
        ("a.png", 0, [0, 1], 1),
        ("c.png", 1, [2, 0], 0.8),
        ("c.png", 2, [3, 3], 0.6),
    ]


@pytest.fixture
def _two_models(_in_empty_directory):
    for name, weights in (("champion", [[1.0], [1.0]]), ("challenger", [[1 / 64], [-1.0]])):
        export(name, lambda x, w=weights: {"output_0": x @ tf.constant(w)}, spec([None, 2]))


@pytest.mark.usefixtures("_two_models")
def test_which_is_better_by_country():
    customers = {
        "id": [1, 2, 3, 4, 5],
        "country": ["DE", "DE", "DE", "FR", "FR"],
        "age": [None, 20, 64, 20, 64],
        "income": [0.0, 1.0, None, 0.0, 0.0],
    }
    pq.write_table(pa.table(customers), "customers.parquet")
    Path("labels.csv").write_text("id,churned\n4,true\n2,false\n1,true\n5,true\n")
    found = run_section("scoring.md", "Which is better, by country")["by_country"]
    assert found == [("DE", 3, 2, 0.5, 1), ("FR", 2, 2, 1, 0.5)]


@pytest.mark.usefixtures("_two_models")
def test_a_champion_and_a_challenger():
    table = pa.table(
        {
            "name": ["a", "b", "c"],
            "age": pa.array([None, 20, 64], pa.int16()),
            "income": [0.0, 1.0, None],
        }
    )
    pq.write_table(table, "customers.parquet")
    run_section("scoring.md", "A champion and a challenger")
    scores = {
        "old.score": pa.array([40, 64], pa.float32()),
        "new.score": pa.array([0.625, 1], pa.float32()),
    }
    kept = table.take([0, 2])
    assert pq.read_table(*Path("out").glob("compared-*")) == pa.table(
        dict(zip(kept.column_names, kept.columns, strict=True)) | scores
    )


def test_texts_to_embeddings():
    words = ["?", "[CLS]", "[SEP]", *"abcdefgh"]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        [{"ids": [1]}, {"seq": "A"}, {"ids": [2]}]
    )
    tokenizer.truncation = Truncation(max_length=128)
    tokenizer.save("tokenizer.json")
    vectors = RANDOM.normal(size=(len(words), 4)).astype(np.float32)

    def encode(input_ids, attention_mask):
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        return {
            "embedding": tf.reduce_sum(tf.gather(vectors, input_ids) * mask, 1)
            / tf.reduce_sum(mask, 1)
        }

    export(
        "encoder",
        encode,
        *(spec([None, None], "int32", n) for n in ("input_ids", "attention_mask")),
    )
    lengths = [0, 126, 127, *RANDOM.integers(1, 400, 100)]
    texts = [RANDOM.integers(3, len(words), length) for length in lengths]
    lines = [
        f'{{"id": {n}, "text": "{" ".join(words[i] for i in ids)}"}}\n'
        for n, ids in enumerate(texts)
    ]
    Path("texts.jsonl").write_text("".join(lines))
    run_section("scoring.md", "Texts to embeddings")
    table = pq.read_table(*Path("out").glob("embeddings-*"))
    chunks = {
        (n, number): [1, *chunk, 2]
        for n, ids in enumerate(texts)
        for number, chunk in enumerate(np.split(ids, range(126, len(ids), 126)))
    }
    assert [(row["id"], row["chunk"]) for row in table.to_pylist()] == list(chunks)
    expected = [vectors[ids].mean(0) for ids in chunks.values()]
    np.testing.assert_allclose(table["embedding"].to_pylist(), expected, atol=1e-5)


@pytest.fixture
def training_set(_in_empty_directory):
    """y is 2x + 1. In today's rows, x has moved."""
    x = np.arange(1024) / 1024
    for name, shift in (("data.csv", 0), ("today.csv", 0.5)):
        rows = [f"{i},{value + shift},{2 * value + 1}\n" for i, value in enumerate(x)]
        Path(name).write_text("id,x,y\n" + "".join(rows))
    run_examples((ROOT / "docs/training.md").read_text().partition("\n## ")[0])


@pytest.mark.usefixtures("training_set")
def test_keras_training():
    weight, bias = run_section("training.md", "Keras")["model"].get_weights()
    assert (weight.item(), bias.item()) == pytest.approx((2, 1), abs=0.2)


@pytest.mark.usefixtures("training_set")
def test_a_loader_in_two_processes():
    ((_, code),) = EXAMPLES.findall(
        section_of("training.md", "Any framework, in several processes")
    )
    Path("load.py").write_text(code)
    total = float(subprocess.check_output([sys.executable, "load.py"]))
    assert total == sum(
        2 * row["id"] / 1024 + 1 for row in beam_tfio.open_dataset("out/data-train-*")
    )


@pytest.mark.slow
@pytest.mark.usefixtures("_in_empty_directory")
def test_texts_to_a_jax_model_that_is_killed_and_resumes():
    texts = (f"the text number {n} ends here. " * (1 + n % 5) for n in range(3000))
    Path("texts.jsonl").write_text("".join(json.dumps({"text": one}) + "\n" for one in texts))
    run_section("training.md", "From texts to a JAX cluster")

    def start(checkpoint):
        command = [sys.executable, ROOT / "pipelines/train_jax.py", "out/packed-*", checkpoint]
        command += ["--hosts=2", f"--coordinator=127.0.0.1:{free_port()}"]
        options = {
            "stdout": subprocess.PIPE,
            "text": True,
            "env": os.environ | {"JAX_PLATFORMS": "cpu"},
        }
        return [subprocess.Popen([*command, f"--host={host}"], **options) for host in range(2)]

    def trained(checkpoint):
        hosts = start(checkpoint)
        shown, _ = (host.communicate(timeout=120)[0] for host in hosts)
        assert [host.returncode for host in hosts] == [0, 0]
        return np.load(checkpoint)["table"], shown

    hosts = start("killed.npz")
    try:
        wait_for(Path("killed.npz").exists)
    finally:
        for host in hosts:
            host.kill()
            host.communicate()
    resumed, shown = trained("killed.npz")
    assert "Resuming at epoch 0" in shown
    assert float(shown.split()[-1]) < 1.5
    assert np.array_equal(resumed, trained("whole.npz")[0])


@pytest.mark.usefixtures("training_set")
def test_resuming_mixing_and_random_access():
    names = run_section("training.md", "Epochs, hosts and resuming")
    assert 1 + len(names["rest"]) == names["loader"].batch_count
    assert sum(map(len, run_section("training.md", "Mixing sets")["batches"])) == 1000
    assert [row["id"] for row in run_section("training.md", "Random access")["rows"]] == [7, 3]


@pytest.mark.usefixtures("training_set")
def test_a_query():
    assert run_section("training.md", "Queries")["answer"] == [(512, 2 * 511 / 1024 + 1)]


@pytest.mark.usefixtures("training_set")
def test_a_comparison_finds_the_shifted_column():
    shifts = run_section("training.md", "What is in a set, and what has shifted")["shifts"]
    (name, first), (_, second), *_ = shifts.items()
    assert (name, round(first["difference"], 1), second["difference"] < 0.1) == ("x", 0.5, True)


def test_reading_a_sweep():
    for rate in (1, 2):
        for seed in (0, 1):
            run = Path(f"logs/{rate}-{seed}")
            write_trial(run, {"lr": rate, "seed": seed}, [(0, rate + seed)], "test/accuracy")
            write_log(run, [point("train/loss", 0, 4 * rate + seed)], "loss.tfevents")
    names = run_examples((ROOT / "docs/sweeps.md").read_text())
    assert names["shown"].splitlines()[1].split() == ["2-1", "3", "0", "2", "1"]
    assert names["ranked"].run[0] == "1-0"
    assert names["by_rate"]["mean"].tolist() == [1.5, 2.5]
    assert [row.value for row in names["points"]] == [4, 5, 8, 9]
