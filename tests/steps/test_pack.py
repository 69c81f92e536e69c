import itertools
import random

import apache_beam as beam
import pyarrow as pa
import pytest

import beam_tfio as tfio
from tests.support.manual import ROOT, run_examples
from tests.support.running import collect, convert, pipeline, rows_at, workers
from tests.support.tables import as_parquet

LENGTH = 16


def documents():
    """Each token says which list it is from, and where in that it stands."""
    chance = random.Random(0)
    return [[1000 * n + i for i in range(chance.choice([0, 1, 5, 16, 40]))] for n in range(1, 300)]


def packed(tmp_path, lists, *flags, between=None):
    source = as_parquet(tmp_path / "in.parquet", tokens=lists, other=range(len(lists)))
    rows = pipeline(*flags) | tfio.ReadFromTable(source)
    rows = (rows | between if between else rows) | tfio.Pack("tokens", LENGTH, pad=-1)
    collect(rows | tfio.WriteToExamples(tmp_path / "out/p"))
    return rows_at(tmp_path / "out")


@pytest.mark.parametrize("bucket_bytes", [1 << 20, 5000])
def test_no_token_is_dropped_and_the_rows_are_the_same_for_any_workers(
    tmp_path, monkeypatch, bucket_bytes
):
    monkeypatch.setattr("beam_tfio.steps._shuffle._BUCKET_BYTES", bucket_bytes)
    monkeypatch.setattr("beam_tfio.steps._pack.BLOCK_BYTES", 100)
    lists = [*documents(), None]
    rows = packed(tmp_path, lists)
    tokens = [token for row in rows for token in row["tokens"] if token >= 0]
    rebuilt = [list(some) for _, some in itertools.groupby(tokens, lambda token: token // 1000)]
    assert sorted(rebuilt) == list(filter(None, lists)) != rebuilt
    for row in rows:
        owners = list(dict.fromkeys(token // 1000 for token in row["tokens"]))
        expected = [owners.index(token // 1000) + 1 if token >= 0 else 0 for token in row["tokens"]]
        assert (list(row), len(expected), row["segment_ids"]) == (
            ["tokens", "segment_ids"],
            LENGTH,
            expected,
        )
    assert sum(-1 in row["tokens"] for row in rows) <= 1 + 40_000 // bucket_bytes
    assert packed(tmp_path, lists[::-1], *workers(3)) == rows
    assert packed(tmp_path, lists, between=beam.Map(dict)) == rows


def test_the_flag_packs_columns_together_in_their_own_types(tmp_path):
    tokens = pa.array([[5, 6, 7]], pa.list_(pa.uint16()))
    source = as_parquet(tmp_path / "in.parquet", tokens=tokens, weight=[[1.0, 0.5, 1.0]])
    assert (
        convert(source, tmp_path / "out/p", "--pack=tokens,weight=2", "--format=parquet").status
        == 0
    )
    assert rows_at(tmp_path / "out") == [
        {"tokens": [5, 6], "weight": [1.0, 0.5], "segment_ids": [1, 1]},
        {"tokens": [7, 0], "weight": [1.0, 0.0], "segment_ids": [1, 0]},
    ]
    assert tfio.open_dataset(tmp_path / "out").schema.field("tokens").type.value_type == pa.uint16()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pack=tokens"], "takes COLUMN=LENGTH"),
        (["--pack=token=4"], "token"),
        (["--pack=text=4"], "lists of numbers"),
        (["--pack=gaps=4"], "holds a null"),
        (["--pack=tokens,short=4"], "lengths differ"),
        (["--pack=tokens=4", "--resume"], "cannot be resumed"),
    ],
)
def test_what_cannot_be_packed_is_refused(tmp_path, flags, message):
    source = as_parquet(
        tmp_path / "in.parquet", tokens=[[1, 2]], short=[[1]], gaps=[[1, None]], text=["a"]
    )
    ran = convert(source, tmp_path / "out/p", *flags)
    assert (ran.status != 0, message in ran.err) == (True, True)


def test_yaml_packs_too(tmp_path):
    source = as_parquet(tmp_path / "in.parquet", tokens=[[5, 6, 7]])
    run_examples(f"""```yaml
pipeline:
  type: chain
  transforms:
    - {{type: TfioReadFromTable, config: {{path: {source}}}}}
    - {{type: TfioPack, config: {{columns: tokens, length: 4}}}}
    - {{type: TfioWriteToTable, config: {{path: {tmp_path}/out/p}}}}
providers:
  - include: {ROOT}/transforms/beam_tfio.yaml
```""")
    assert rows_at(tmp_path / "out") == [{"tokens": [5, 6, 7, 0], "segment_ids": [1, 1, 1, 0]}]
