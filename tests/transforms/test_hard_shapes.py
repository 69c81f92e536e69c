"""Wide, sparse, bloated and partly bad input: the right rows, in blocks of a sound size."""

import copy
import json
import pickle

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_tfio as tfio
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema_files import load_schema
from beam_tfio.tables import _guess
from tests.support.models import export, spec
from tests.support.oracles import example, unframed, write
from tests.support.running import cli, collect, distribution, pipeline, run
from tests.support.tables import as_parquet


def sizes(rows):
    return collect(rows | tfio.MapBatches(lambda t: {"rows": [len(t)], "bytes": [t.nbytes]}))


def test_wide_records_in_joined_blocks_keep_their_order_and_name_each_bad_record(tmp_path):
    filler = {f"feature_{i}": float(i) for i in range(200)}
    records = [b"\xff" if i % 97 == 5 else example(id=i, **filler) for i in range(1500)]
    read = tfio.ReadExamples(write(tmp_path / "in", records), with_source=True)
    _, rows, failures = run(*pipeline() | read.with_exception_handling())
    offsets = [sum(len(record) + 16 for record in records[:i]) for i in range(len(records))]
    assert [(source.offset, row) for source, row in rows] == [
        (offsets[i], {"id": i, **filler}) for i in range(1500) if i % 97 != 5
    ]
    assert [failure.source.offset for failure in failures] == offsets[5::97]


def test_rows_after_a_bad_record_still_know_where_they_were_read(tmp_path, doubler):
    records = [example(x=1.0), b"\xff", example(x=1.0), example(x=-1.0)]
    rows, _ = (
        pipeline() | tfio.ReadExamples(write(tmp_path / "in", records)).with_exception_handling()
    )
    _, failures = rows | tfio.Predict(doubler).with_exception_handling()
    assert [f.source.offset for f in collect(failures)] == [sum(len(r) + 16 for r in records[:3])]


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_bad_cells_in_several_columns_leave_the_good_rows_in_one_block(tmp_path, name):
    rows = [
        {"n": f"x{i}" if i % 20 == 3 else i, "day": f"no{i}" if i % 9 == 4 else "2020-01-02"}
        for i in range(1000)
    ]
    lines = ["n,day", *(f"{row['n']},{row['day']}" for row in rows)]
    (tmp_path / name).write_text("\n".join(lines if name == "in.csv" else map(json.dumps, rows)))
    read = tfio.ReadFromTable(tmp_path / name, schema={"n": "int64", "day": "date"})
    _, good, failures = run(*pipeline() | read.with_exception_handling())
    bad = [i for i in range(1000) if i % 20 == 3 or i % 9 == 4]
    assert [row["n"] for row in good] == sorted(set(range(1000)) - set(bad))
    assert sorted(f.source.offset - 1 - (name == "in.csv") for f in failures) == bad
    assert all(
        ("'n'" in f.reason) == (type(f.instance["n"]) is str and "x" in f.instance["n"])
        for f in failures
    )
    with pytest.raises(Exception, match=f"line {4 + (name == 'in.csv')}: column 'n'"):
        collect(pipeline() | read)


@pytest.mark.parametrize("bad", [None, 0.5])
def test_cells_that_a_model_cannot_take_cost_no_calls_of_it(tmp_path, bad):
    model = export(tmp_path / "model", lambda x: {"y": 2 * x}, spec([None], "int64"))
    table = as_parquet(
        tmp_path / "in.parquet", x=[bad if i % 20 == 0 else float(i) for i in range(2000)]
    )
    predict = tfio.Predict(model, batch_size=1000).with_exception_handling()
    result, rows, failures = run(*pipeline() | tfio.ReadFromTable(table) | predict)
    assert rows == [{"y": 2 * i} for i in range(2000) if i % 20]
    assert (len(failures), distribution(result, "batch_latency_us").count) == (100, 2)


def test_a_value_that_parquet_stores_once_is_not_read_for_all_rows_at_once(tmp_path):
    repeated = pa.DictionaryArray.from_arrays([0] * 400, [b"x" * 10**6])
    pq.write_table(pa.table({"b": repeated}), tmp_path / "in.parquet", store_schema=False)
    blocks = sizes(pipeline() | tfio.ReadFromTable(tmp_path / "in.parquet"))
    assert sum(block["rows"] for block in blocks) == 400
    assert max(block["bytes"] for block in blocks) < 70e6
    assert len(blocks) < 100


def test_a_model_s_batches_are_bounded_by_what_it_gives(tmp_path):
    import tensorflow as tf

    model = export(tmp_path, lambda x: {"y": tf.tile(x[:, None], [1, 8192])}, spec([None]))
    blocks = sizes(pipeline() | beam.Create(range(3000), reshuffle=False) | tfio.Predict(model))
    assert sum(block["rows"] for block in blocks) == 3000
    assert max(block["bytes"] for block in blocks) < 20e6


def sparse_lines(path, rows):
    path.write_text(
        "".join(json.dumps({f"a{i}": i, "s": {f"k{i}": "x"}}) + "\n" for i in range(rows))
    )
    return path


def test_json_rows_with_names_of_their_own(tmp_path):
    assert (
        cli(
            "convert",
            "--input",
            sparse_lines(tmp_path / "in.jsonl", 300),
            "--output",
            tmp_path / "out",
            "--compression",
            "none",
        ).status
        == 0
    )
    (shard,) = tmp_path.glob("out-*")
    assert list(map(tfio.Example.FromString, unframed(shard.read_bytes()))) == [
        tfio.Example.FromString(example(**{f"a{i}": i, f"s.k{i}": b"x"})) for i in range(300)
    ]


def test_too_many_names_are_refused_unless_some_are_chosen(tmp_path):
    source = sparse_lines(tmp_path / "in.jsonl", _guess.MAX_JSON_NAMES // 2 + 1)
    arguments = "convert", "--input", source, "--output", tmp_path / "out"
    assert "50,002 different names, which is over the limit" in cli(*arguments).err
    assert cli(*arguments, "--columns", "a7").status == 0


def test_parquet_gets_dictionaries_and_compression_where_they_pay(tmp_path):
    rows = [{"few": [i % 3], "noise": [i**0.5], "s": {"word": "a"}} for i in range(500)]
    collect(pipeline() | beam.Create(rows) | tfio.WriteToTable(tmp_path / "out", format="parquet"))
    (path,) = tmp_path.glob("out-*")
    group = pq.read_metadata(path).row_group(0)
    assert [(c.has_dictionary_page, c.compression) for c in map(group.column, range(3))] == [
        (True, "SNAPPY"),
        (False, "UNCOMPRESSED"),
        (True, "SNAPPY"),
    ]
    assert pq.read_table(path).to_pylist() == rows


def test_a_wide_schema_travels_small_and_comes_back_with_its_notes():
    schema = load_schema(
        {
            "version": 2,
            "columns": {f"c{i}": ["float64", "float32[2, 3]"][i % 2] for i in range(5000)},
            "exact_floats": ["c0"],
        }
    )
    types = KnownTypes.exact(schema)
    assert len(pickle.dumps(types)) < len(pickle.dumps(schema)) / 4
    for other in (pickle.loads(pickle.dumps(types)), copy.copy(types)):
        assert other.schema.equals(schema, check_metadata=True)
        assert other.is_exact
