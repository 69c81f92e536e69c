"""Directories that TensorFlow Datasets has prepared, against what it reads from them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import beam_tfio as tfio
from tests.support.models import picture
from tests.support.oracles import example, write
from tests.support.running import cli, collect, convert, pipeline, rows_at, workers

EPISODES = 6


def features_of(tfds):
    kinds = tfds.features

    def tensor(shape, dtype, **options):
        return kinds.Tensor(shape=shape, dtype=dtype, **options)

    step = {
        "action": tensor((2,), np.float32),
        "is_last": np.bool_,
        "observation": {
            "camera": kinds.Image(encoding_format="jpeg"),
            "depth": tensor((2, 2), np.float64, encoding="zlib"),
            "words": kinds.Sequence(kinds.Text()),
        },
    }
    return kinds.FeaturesDict(
        {
            "id": np.int64,
            "steps": kinds.Dataset(step),
            "label": kinds.ClassLabel(names=["a", "b"]),
            "labels": kinds.Sequence(np.int32),
            "boxes": kinds.Sequence(kinds.BBoxFeature()),
            "pair": kinds.Sequence(tensor((3,), np.uint8), length=2),
            "cube": kinds.Sequence(kinds.Sequence(kinds.Sequence(np.int64))),
            "any_shape": tensor((None, None), np.int16, encoding="bytes"),
            "open": tensor((None, 2), np.float16),
            "hash": np.uint64,
            "sound": kinds.Audio(),
            "both": kinds.Translation(languages=["de", "en"]),
            "many": kinds.TranslationVariableLanguages(languages=["de", "en"]),
        }
    )


def episode(n, tfds):
    chance = np.random.default_rng(n)
    steps = [
        {
            "action": chance.normal(size=2).astype(np.float32),
            "is_last": step == n % 3,
            "observation": {
                "camera": picture(step, 4, 4),
                "depth": chance.normal(size=(2, 2)),
                "words": ["é"] * step,
            },
        }
        for step in range(n % 3 + 1)
    ]
    return {
        "id": n,
        "steps": steps,
        "label": n % 2,
        "labels": [5] * (n % 3),
        "boxes": [tfds.features.BBox(0.0, 0.25, 0.5, 1.0)] * (n % 2),
        "pair": np.full((2, 3), 240 + n, np.uint8),
        "cube": [[[n], []], []][: n % 3],
        "any_shape": np.arange(2 * n, dtype=np.int16).reshape(2, n),
        "open": np.full((n, 2), 0.5, np.float16),
        "hash": np.uint64(2**64 - 1 - n),
        "sound": np.arange(n + 1),
        "both": {"de": "ja", "en": "yes"},
        "many": {"de": ["a", "b"], "en": "c"},
    }


def flattened(value, path=""):
    """What TFDS gives, as a list for each leaf."""
    import tensorflow as tf

    if isinstance(value, tf.data.Dataset):
        steps = [flattened(step, path) for step in value]
        return {name: [step[name] for step in steps] for name in steps[0]}
    if isinstance(value, dict):
        parts = [flattened(inner, f"{path}/{name}".lstrip("/")) for name, inner in value.items()]
        return {name: leaf for part in parts for name, leaf in part.items()}
    if isinstance(value, tf.RaggedTensor):
        return {path: value.to_list()}
    return {path: np.asarray(value.numpy(), object if value.dtype == tf.string else None).tolist()}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The directory, and the rows that TFDS reads from it."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    # Otherwise it asks its own bucket about every dataset.
    gcs_utils._is_gcs_disabled = True

    class Episodes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features_of(tfds))

        def _split_generators(self, _):
            return {"train": self._generate_examples(1), "test": self._generate_examples(0)}

        def _generate_examples(self, first):
            return ((n, episode(n, tfds)) for n in range(first, 2 * EPISODES, 2))

    builder = Episodes(data_dir=str(tmp_path_factory.mktemp("tfds")))
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    decoders = {"steps": {"observation": {"camera": tfds.decode.SkipDecoding()}}}
    reading = tfds.ReadConfig(try_autocache=False)
    rows = [
        flattened(row) | {"split": split}
        for split in ("test", "train")
        for row in builder.as_dataset(split, decoders=decoders, read_config=reading)
    ]
    return Path(builder.data_dir), by_id(rows)


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.fixture
def copied(prepared, tmp_path):
    return shutil.copytree(prepared[0], tmp_path / "in")


def test_every_kind_of_feature_reads_as_tfds_gives_it(prepared, tmp_path):
    directory, expected = prepared
    assert by_id(rows_at(directory)) == expected
    assert by_id(collect(pipeline(*workers(2)) | tfio.ReadExamples(directory))) == expected
    data = tfio.open_dataset(directory)
    assert by_id(data[index] for index in range(len(data))) == expected
    assert (
        convert(directory, tmp_path / "p", "--where=split = 'train'", "--format=parquet").status
        == 0
    )
    assert by_id(rows_at(tmp_path / "p-*")) == [row for row in expected if row["split"] == "train"]
    assert cli("verify", directory).out == f"OK: {2 * EPISODES} sound records in 4 files.\n"


@pytest.mark.parametrize("fault", ["is missing", "has 0 records", "has 1 records"])
def test_a_shard_that_lacks_records_is_an_error(copied, fault):
    shard = next(copied.glob("*train*00001-of*"))
    records = list(tfio.read_records(shard))
    shard.unlink()
    if fault != "is missing":
        write(shard, records[: int(fault[4])])
    for command in "cat", "verify":
        ran = cli(command, copied)
        assert (ran.status, fault in ran.err) == (1, True)


def test_a_shard_of_an_earlier_preparation_is_passed_over(copied, prepared):
    shard = next(copied.glob("*train*00001-of*"))
    shutil.copy(shard, shard.with_name(shard.name.replace("of-00002", "of-00009")))
    assert by_id(rows_at(copied)) == prepared[1]


def old_directory(directory, feature):
    info = {"name": "old", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (directory / "dataset_info.json").write_text(json.dumps(info))
    features = {"type": "t.FeaturesDict", "content": {"a": feature}}
    (directory / "features.json").write_text(json.dumps(features))
    write(directory / "old-train.tfrecord-00000-of-00001", [example(a=[1, 2, 3, 4])])


def test_the_older_form_of_the_features(tmp_path):
    tensor = {"type": "t.Tensor", "content": {"shape": [2], "dtype": "uint8"}}
    old_directory(tmp_path, {"type": "t.Sequence", "content": {"feature": tensor, "length": None}})
    assert rows_at(tmp_path) == [{"a": [[1, 2], [3, 4]], "split": "train"}]
    assert tfio.open_dataset(tmp_path).feature_spec()["a"].shape == [2, 2]


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"type": "mine.Mesh", "content": {}}, "unknown kind Mesh"),
        (
            {"type": "t.Tensor", "content": {"shape": [3], "dtype": "int64"}},
            "do not fill the shape",
        ),
    ],
)
def test_what_the_features_do_not_explain_is_refused(tmp_path, feature, message):
    old_directory(tmp_path, feature)
    with pytest.raises(tfio.DataError, match=message):
        list(tfio.open_dataset(tmp_path))
