"""Rows from Beam's BigQuery source, and rows for its sink. Nothing is sent to BigQuery."""

import datetime
import decimal
import io
import json
import math
import runpy
import sys
from pathlib import Path

import apache_beam as beam
import fastavro
import pyarrow as pa
import pytest
from apache_beam.io.gcp.bigquery_tools import RowAsDictJsonCoder
from google.cloud import bigquery
from google.cloud.bigquery import _helpers

import beam_tfio as tfio
from tests.support.models import export, spec
from tests.support.oracles import json_lines
from tests.support.running import collect, pipeline, rows_at, run
from tests.support.tables import as_parquet

MOMENT = datetime.datetime(2026, 1, 2, 3, 4, 5, 6, datetime.UTC)


def exported_rows():
    """ReadFromBigQuery exports a table as Avro, and gives what fastavro reads from that."""
    owner = [{"name": "name", "type": ["null", "string"]}]
    owner.append({"name": "tags", "type": {"type": "array", "items": "string"}})
    pet = {"type": "record", "name": "pet", "fields": [{"name": "age", "type": ["null", "long"]}]}
    columns = {
        "id": "long",
        "x": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "day": {"type": "int", "logicalType": "date"},
        "time": {"type": "long", "logicalType": "time-micros"},
        "blob": "bytes",
        "owner": {"type": "record", "name": "owner", "fields": owner},
    }
    fields = [{"name": name, "type": ["null", kind]} for name, kind in columns.items()]
    fields.append({"name": "pets", "type": {"type": "array", "items": pet}})
    full = {
        "id": (1 << 62) + 1,
        "x": decimal.Decimal("1.25"),
        "at": MOMENT,
        "day": MOMENT.date(),
        "time": MOMENT.time(),
        "blob": b"\xff\0",
        "owner": {"name": "Zoë", "tags": ["a", "b"]},
        "pets": [{"age": 3}, {"age": None}],
    }
    empty = dict.fromkeys(full) | {
        "id": 2,
        "x": decimal.Decimal("12345678901234567890.5"),
        "pets": [],
    }
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "Root", "fields": fields}, [empty, full])
    file.seek(0)
    return list(fastavro.reader(file))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def serve(x):
        return {"score": x * 2, "grid": x[:, None, None] * [[1.0, 0.0]]}

    return export(tmp_path_factory.mktemp("model"), serve, spec([None]))


def test_its_rows_pass_through_predict_and_our_sinks_unchanged(model, tmp_path):
    given = exported_rows()
    rows = pipeline() | beam.Create(given) | tfio.Predict(model, keep="*", outputs="score")
    parquet = rows | tfio.WriteToTable(tmp_path / "parquet/p", format="parquet")
    jsonl = rows | "Lines" >> tfio.WriteToTable(tmp_path / "jsonl/p")
    _, scored, _, _ = run(rows, parquet, jsonl)
    for found in scored, rows_at(tmp_path / "parquet"):
        found = sorted(found, key=lambda row: row["id"])
        assert [row.pop("score") for row in found] == pytest.approx([2.469135780e19, 2.5])
        assert found == given
    lines = sorted(json_lines(tmp_path / "jsonl", "p-*"), key=lambda row: row["id"])
    assert [decimal.Decimal(row["x"]) for row in lines] == [row["x"] for row in given]


def as_loaded(rows):
    """What Beam's sink would send, checked against the schema by Google's own client."""
    described = tfio.bigquery_schema(rows)
    fields = [bigquery.SchemaField.from_api_repr(field) for field in described["fields"]]
    sent = [json.loads(RowAsDictJsonCoder().encode(row)) for row in collect(rows)]
    for row in sent:
        assert _helpers._record_field_to_json(fields, row).keys() <= {one.name for one in fields}
    return {one.name: (one.field_type, one.mode) for one in fields}, sent


def test_the_schema_comes_from_the_models(model):
    predict = tfio.Predict({"new": model}, keep="id")
    rows = pipeline() | beam.Create(exported_rows()[1:]) | predict
    with pytest.raises(tfio.OptionError, match="type of 'id' is not known"):
        rows | "Unknown" >> tfio.ToBigQueryRows()
    assert as_loaded(rows | tfio.ToBigQueryRows({"id": "int64"})) == (
        {
            "id": ("INTEGER", "NULLABLE"),
            "new_grid": ("RECORD", "REPEATED"),
            "new_score": ("FLOAT", "NULLABLE"),
        },
        [{"id": str((1 << 62) + 1), "new_grid": [{"values": [1.25, 0.0]}], "new_score": 2.5}],
    )


def test_each_type_has_the_spelling_that_bigquery_loads(tmp_path):
    columns = {
        "at": (pa.array([MOMENT], pa.timestamp("ns", "UTC")), "TIMESTAMP", MOMENT.isoformat()),
        "local": ([MOMENT.replace(tzinfo=None)], "DATETIME", "2026-01-02T03:04:05.000006"),
        "day": ([MOMENT.date()], "DATE", "2026-01-02"),
        "price": ([decimal.Decimal("0.00000001")], "NUMERIC", "0.00000001"),
        "fine": ([decimal.Decimal("1e-12")], "BIGNUMERIC", "0.000000000001"),
        "hash": (pa.array([(1 << 64) - 1], pa.uint64()), "NUMERIC", str((1 << 64) - 1)),
        "blob": ([b"\xff"], "BYTES", "/w=="),
        "odd": ([[math.nan, -math.inf]], "FLOAT", ["NaN", "-Infinity"]),
        "counts": (
            pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
            "RECORD",
            [{"key": "a", "value": 1}],
        ),
    }
    source = as_parquet(tmp_path / "in.parquet", **{name: one[0] for name, one in columns.items()})
    types, (row,) = as_loaded(pipeline() | tfio.ReadFromTable(source) | tfio.ToBigQueryRows())
    assert {name: (types[name][0], row[name]) for name in row} == {
        name: one[1:] for name, one in columns.items()
    }


def test_a_row_that_bigquery_would_change_is_a_bad_row(tmp_path):
    times = pa.array([1000, 1001, 1000], pa.timestamp("ns"))
    source = as_parquet(tmp_path / "in.parquet", at=times, ids=[[1], [2], [None]])
    convert = tfio.ToBigQueryRows().with_exception_handling()
    _, rows, failures = run(*(pipeline() | tfio.ReadFromTable(source) | convert))
    assert rows == [{"at": "1970-01-01T00:00:00.000001", "ids": [1]}]
    assert sorted(failure.source.offset for failure in failures) == [2, 3]


def test_the_pipeline_to_copy_builds_a_dataflow_job(model, dataflow, monkeypatch):
    arguments = [
        "some-project:data.users",
        model,
        "some-project:data.scores",
        "--gcs-location=gs://bucket/tmp",
    ]
    monkeypatch.setattr(sys, "argv", ["", *arguments, *dataflow.template_flags])
    runpy.run_path(Path(__file__).parents[2] / "pipelines/bigquery_predict.py")["main"]()
    job = (dataflow.staging / "pipeline.pb").read_bytes()
    assert all(name in job for name in (b"ReadFromBigQuery", b"Predict/", b"WriteToBigQuery"))
    assert (dataflow.requests, len(list(dataflow.staging.glob("*.whl")))) == ([], 1)
