"""open_dataset, against TensorFlow's parser, numpy, DuckDB and polars."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_tfio as tfio
from tests.support.oracles import flipped
from tests.support.running import cli, collect, pipeline
from tests.support.tables import as_parquet, tables_of_every_type

ROWS = 3000
TABLE = pa.table({"id": range(ROWS), "text": [f"{i % 7:0300}" for i in range(ROWS)]})


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """The same rows in each kind of file."""
    top = tmp_path_factory.mktemp("sets")
    pq.write_table(TABLE, top / "parquet", row_group_size=70)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("beam_tfio.storage.shards._shard_file.SEGMENT_BYTES", 200)
        for name, sink in (
            ("ours", tfio.WriteToExamples),
            ("csv", lambda url: tfio.WriteToTable(url, format="csv", manifest=True)),
        ):
            collect(
                pipeline()
                | tfio.ReadFromTable(top / "parquet")
                | tfio.MapBatches(lambda t: t, batch_size=70)
                | sink(top / name / "p")
            )
    (top / "foreign").write_bytes(next(top.glob("ours/p-*")).read_bytes())
    return top


KINDS = pytest.mark.parametrize("kind", ["ours", "foreign", "parquet", "csv"])


def ids_in(batches):
    return [id for batch in batches for id in batch["id"].to_pylist()]


@KINDS
def test_rows_by_number_and_in_batches(sets, kind):
    data = tfio.open_dataset(sets / kind)
    assert (len(data), data.schema, pa.table(data)) == (ROWS, TABLE.schema, TABLE)
    for index in (2999, 0, 69, 70, 1234, 1235, -1):
        assert data[index] == TABLE.to_pylist()[index]
    with pytest.raises(IndexError):
        data[ROWS]
    for batch_format in ("arrow", "pandas", "numpy"):
        batches = list(data.batches(128, columns=["id"], batch_format=batch_format))
        assert [len(batch["id"]) for batch in batches] == [128] * 23 + [56]
        assert pa.concat_tables(map(pa.table, batches))["id"] == TABLE["id"]


@KINDS
@settings(max_examples=6)
@given(count=st.integers(1, 9), seed=st.none() | st.integers(0, 9))
def test_workers_shares_are_even_disjoint_and_complete(sets, kind, count, seed):
    data = tfio.open_dataset(sets / kind)
    shares = [
        ids_in(data.batches(50, shard=(index, count), shuffle=seed)) for index in range(count)
    ]
    assert sorted(id for share in shares for id in share) == list(range(ROWS))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_a_shuffle_is_seeded_and_draws_from_all_over_the_set(sets, monkeypatch):
    monkeypatch.setattr("beam_tfio.datasets.access._rows.SHUFFLE_BYTES", 200_000)
    data = tfio.open_dataset(sets / "ours")
    first, again, other = (ids_in(data.batches(100, shuffle=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len({id // 750 for id in first[:50]}) == 4


def test_a_row_needs_only_its_own_segment_and_damage_is_an_error(sets, tmp_path):
    for path in (sets / "ours").iterdir():
        content = path.read_bytes()
        (tmp_path / path.name).write_bytes(
            content if "manifest" in path.name else flipped(content, len(content) // 2)
        )
    data = tfio.open_dataset(tmp_path)
    assert (len(data), data[0]["id"], data[-1]["id"]) == (ROWS, 0, ROWS - 1)
    for options in ({}, {"shuffle": 0}, {"shard": (0, 1)}):
        with pytest.raises(tfio.CorruptRecordError):
            list(data.batches(10, **options))
    next(tmp_path.glob("p-*")).unlink()
    with pytest.raises(tfio.ManifestError, match="is missing"):
        tfio.open_dataset(tmp_path)


LOADER = """
import json, multiprocessing, sys
import beam_tfio

def load(data, index, queue):
    batches = data.batches(64, shard=(index, 2), shuffle=0)
    queue.put([row for batch in batches for row in batch["id"].to_pylist()])

if __name__ == "__main__":
    data = beam_tfio.open_dataset(sys.argv[1], storage_options=json.loads(sys.argv[2]))
    data[0]
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        queue = context.Queue()
        for index in range(2):
            context.Process(target=load, args=(data, index, queue)).start()
        print(sorted(queue.get(timeout=60) + queue.get(timeout=60)) == list(range(len(data))))
    print({"apache_beam", "tensorflow"} & sys.modules.keys())
"""


def test_forked_and_spawned_loaders_on_s3_need_neither_beam_nor_tensorflow(sets, s3, tmp_path):
    for path in (sets / "ours").iterdir():
        s3.put(f"data/{path.name}", path.read_bytes())
    (tmp_path / "loader.py").write_text(LOADER)
    command = [sys.executable, tmp_path / "loader.py", s3.url("data"), json.dumps(s3.options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.stdout == "True\nTrue\nset()\n", done.stderr


def test_duckdb_polars_and_pandas_read_it_directly(sets):
    import duckdb
    import pandas as pd
    import polars

    data = tfio.open_dataset(sets / "ours")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    assert connection.sql("SELECT sum(id), count(DISTINCT text) FROM data").fetchall() == [
        (sum(range(ROWS)), 7)
    ]
    assert polars.DataFrame(data)["id"].to_list() == list(range(ROWS))
    assert isinstance(frame := pa.table(data).to_pandas(), pd.DataFrame)
    assert len(frame) == ROWS


_INTEGERS, _FLOATS = st.integers(-(2**63), 2**63 - 1), st.floats(width=32, allow_nan=False)
_FEATURES = {
    "n": _INTEGERS,
    "gaps": st.none() | _FLOATS,
    "pair": st.lists(_FLOATS, min_size=2, max_size=2),
    "words": st.lists(st.binary(max_size=3).map(b"\xff".__add__), max_size=3),
    "steps": st.lists(st.lists(_INTEGERS, max_size=2), max_size=3),
}


@settings(max_examples=12)
@given(st.lists(st.fixed_dictionaries(_FEATURES), max_size=6))
def test_values_equal_those_of_tensorflow_s_parser(tmp_path_factory, drawn):
    import tensorflow as tf

    rows = [
        {"n": 1, "gaps": None, "pair": [1, 2], "words": [], "steps": []},
        {"n": 2, "gaps": 0.5, "pair": [3, 4], "words": [b"\xff"] * 2, "steps": [[1], [2, 3]]},
        *drawn,
    ]
    kinds = {"n": "int64_list", "gaps": "float_list", "pair": "float_list", "words": "bytes_list"}
    records = [
        tf.train.SequenceExample(
            context={
                "feature": {
                    n: {k: {"value": row[n] if isinstance(row[n], list) else [row[n]]}}
                    for n, k in kinds.items()
                    if row[n] is not None
                }
            },
            feature_lists={
                "feature_list": {
                    "steps": {"feature": [{"int64_list": {"value": s}} for s in row["steps"]]}
                }
            },
        ).SerializeToString()
        for row in rows
    ]
    path = tmp_path_factory.mktemp("drawn") / "in"
    with tf.io.TFRecordWriter(str(path)) as writer:
        list(map(writer.write, records))
    data = tfio.open_dataset(path)
    context, steps, _ = tf.io.parse_sequence_example(records, *data.feature_spec())
    (batch,) = data.to_tf_dataset(99)
    for name, parsed in (context | steps).items():
        parsed = (
            tf.RaggedTensor.from_sparse(parsed) if isinstance(parsed, tf.SparseTensor) else parsed
        )
        assert type(batch[name]) is type(parsed)
        assert _listed(batch[name]) == _listed(parsed)
    assert list(data) == rows


def _listed(tensor):
    return tensor.to_list() if hasattr(tensor, "to_list") else tensor.numpy().tolist()


def test_exact_floats_gaps_labels_and_epochs_for_keras(tmp_path):
    source = as_parquet(
        tmp_path / "in.parquet",
        x=[0.1 * i for i in range(50)],
        age=[None, 7] * 25,
        label=[True] * 50,
    )
    assert (
        cli(
            "convert", "--input", source, "--output", tmp_path / "out/p", "--floats", "exact"
        ).status
        == 0
    )
    batches = tfio.open_dataset(tmp_path / "out").to_tf_dataset(
        50, label="label", fill={"age": -1}, shuffle=0
    )
    ((features, labels),), ((later, _),) = batches, batches
    assert (len(batches), labels.numpy().all(), sorted(set(features["age"].numpy()))) == (
        1,
        True,
        [-1, 7],
    )
    assert sorted(features["x"].numpy()) == [0.1 * i for i in range(50)]
    assert list(features["x"].numpy()) != list(later["x"].numpy())
    spec = json.loads(cli("inspect", tmp_path / "out", "--feature-spec", "--json").out)["features"]
    assert (spec["x"]["holds"], spec["age"]["feature"]) == ("the bits of float64", "VarLenFeature")


@settings(max_examples=25)
@given(
    st.lists(st.none() | st.floats(-1e9, 1e9) | st.sampled_from([np.nan, np.inf, 1.0]), max_size=40)
)
def test_statistics_equal_numpy_s(tmp_path_factory, values):
    values = [*values, 2.0, 3.0]
    path = tmp_path_factory.mktemp("stats") / "in.parquet"
    pq.write_table(
        pa.table({"x": values, "list": [[v] * (i % 3) for i, v in enumerate(values)]}),
        path,
        row_group_size=7,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("beam_tfio.columns._joining.BLOCK_ROWS", 1)
        stats = tfio.open_dataset(path).stats()
    found, numbers = stats["x"], np.array([value for value in values if value is not None])
    finite = numbers[np.isfinite(numbers)]
    assert (found["nulls"], found["nans"], found["approximate"]) == (
        values.count(None),
        np.isnan(numbers).sum(),
        [],
    )
    assert (found["min"], found["max"]) == (np.nanmin(numbers), np.nanmax(numbers))
    np.testing.assert_allclose(
        [found["mean"], found["std"]], [finite.mean(), finite.std()], 1e-9, 1e-6
    )
    assert (
        found["histogram"]["counts"]
        == np.histogram(finite, found["histogram"]["edges"])[0].tolist()
    )
    assert (
        found["commonest"][0][1]
        == np.unique(numbers[~np.isnan(numbers)], return_counts=True)[1].max()
    )
    assert stats["list"]["lengths"]["mean"] == pytest.approx(np.mean(np.arange(len(values)) % 3))


@settings(max_examples=2)
@given(tables_of_every_type())
def test_every_type_has_statistics_and_tensors(tmp_path_factory, table):
    path = as_parquet(tmp_path_factory.mktemp("types") / "in.parquet", table)
    for flags in ([], ["--json"], ["--against", path]):
        ran = cli("inspect", path, "--stats", *flags)
        assert (ran.status, ran.err) == (0, "")
    (batch,) = tfio.open_dataset(path).to_tf_dataset(99)
    assert {tensor.shape[0] for tensor in batch.values()} == {len(table)}


def test_times_that_python_cannot_hold_are_compared(tmp_path):
    sets = [
        tfio.open_dataset(as_parquet(tmp_path / name, x=pa.array([2**62, last], "duration[ms]")))
        for name, last in (("a", 2**62), ("b", 0))
    ]
    assert sets[0].compare(sets[1])["x"]["difference"] == 0.5


def test_approximate_figures_are_marked(tmp_path):
    path = as_parquet(
        tmp_path / "in.parquet",
        x=[0 if i % 2 else i for i in range(40_000)],
        text=["\x1b[2J"] * 40_000,
    )
    stats = tfio.open_dataset(path).stats()
    assert (stats["x"]["approximate"], stats["x"]["commonest"][0]) == (
        ["commonest", "histogram"],
        [0, 20_001],
    )
    shown = cli("inspect", path, "--stats").out
    assert ("0 (~20,001)" in shown, "(40,000)" in shown, "\x1b" in shown) == (True, True, False)


def test_cat_chooses_rows_and_columns_of_shards(sets):
    assert (
        cli("cat", sets / "foreign", "--where", "id % 1000 = 5", "--columns", "id", "-n", 2).out
        == '{"id":5}\n{"id":1005}\n'
    )


@KINDS
def test_a_row_of_a_part_that_is_too_large_to_keep(sets, kind, monkeypatch):
    monkeypatch.setattr("beam_tfio.datasets.access._rows._MOST_CACHED_BYTES", 0)
    data, positions = tfio.open_dataset(sets / kind), [ROWS - 1, 0, 69, 70, 1500, 1499]
    assert [data[position]["id"] for position in positions] == positions


def test_fill_reaches_into_lists_and_empty_columns(tmp_path):
    path = as_parquet(tmp_path / "in", ids=[[1, None], [None, 4]], nothing=pa.nulls(2))
    (batch,) = tfio.open_dataset(path).to_tf_dataset(2, fill={"ids": 0, "nothing": 7})
    assert {name: tensor.numpy().tolist() for name, tensor in batch.items()} == {
        "ids": [[1, 0], [0, 4]],
        "nothing": [7, 7],
    }


def compared(tmp_path, first, second):
    sets = [
        tfio.open_dataset(as_parquet(tmp_path / f"{name}.parquet", x=values))
        for name, values in (("first", first), ("second", second))
    ]
    return sets[0].compare(sets[1])["x"]["difference"]


@pytest.mark.parametrize(
    "data_type", [pa.timestamp("ms"), pa.timestamp("ns", "UTC"), pa.duration("us"), pa.time64("us")]
)
def test_sets_whose_times_do_not_overlap_differ_wholly(tmp_path, data_type):
    early, late = (pa.array(range(start, start + 3000), data_type) for start in (0, 10**6))
    assert compared(tmp_path, early, late) == pytest.approx(1)
    assert compared(tmp_path, early, early) == pytest.approx(0)


def test_sets_whose_lists_have_other_lengths_differ_wholly(tmp_path):
    assert compared(tmp_path, [[7]] * 100, [[7] * 50] * 100) == pytest.approx(1)


def test_a_column_of_a_rare_type_does_not_stop_the_figures_of_the_others(tmp_path):
    table = pa.table({"gap": pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "n": [41]})
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    ran = cli("inspect", tmp_path / "in.arrow", "--stats")
    assert ran.status == 0
    assert "not computed" in ran.out
    assert "41" in ran.out


def test_the_commonest_numbers_are_found_among_many_that_come_once(tmp_path):
    values = np.random.default_rng(0).normal(size=60_000)
    values[::100], values[1::1000] = 1.5, -2.0
    pq.write_table(pa.table({"x": values}), tmp_path / "t.parquet", row_group_size=5000)
    figures = tfio.open_dataset(tmp_path / "t.parquet").stats()["x"]
    assert figures["commonest"] == [[1.5, 600], [-2.0, 60]]
    assert "commonest" in figures["approximate"]
