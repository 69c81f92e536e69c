"""MapBatches, Where, AddColumns and Select, and tables as elements."""

import datetime
import decimal
import os
import subprocess
import sys
from collections.abc import Iterator

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import beam_tfio as tfio
from tests.support.oracles import example, json_lines, write
from tests.support.running import collect, pipeline, run, workers
from tests.support.tables import as_parquet, parquet_at

PEOPLE = pa.table(
    {
        "id": pa.array([1, 2, 3, 4], "int32"),
        "country": ["DE", "FR", None, "DE"],
        "score": pa.array([0.75, 0.875, 0.625, None], "float32"),
        "user": [{"age": 30 + index, "home": {"zip": f"0{index}"}} for index in range(4)],
    }
)


@pytest.fixture
def people(tmp_path):
    return pipeline() | tfio.ReadFromTable(as_parquet(tmp_path / "people.parquet", PEOPLE))


@pytest.fixture(params=["columns", "dicts"])
def people_in_any_form(request, people):
    return people if request.param == "columns" else people | beam.Map(dict)


def written(rows, tmp_path):
    collect(rows | tfio.WriteToTable(tmp_path / "out", format="parquet"))
    return parquet_at(tmp_path / "out")


def numbers(tmp_path, count, *flags):
    for part in range(2):
        as_parquet(tmp_path / "numbers" / f"{part}.parquet", x=range(part, count, 2))
    return pipeline(*flags) | tfio.ReadFromTable(tmp_path / "numbers")


def test_where_keeps_the_rows_for_which_it_is_true(people_in_any_form):
    rows = people_in_any_form | tfio.Where("score > 0.5 AND country = 'DE' OR user.age = 32")
    assert collect(rows) == PEOPLE.take([0, 2]).to_pylist()


def test_where_leaves_types_alone_even_with_no_rows(people, tmp_path):
    assert written(people | tfio.Where("id < 0"), tmp_path) == PEOPLE.slice(0, 0)


def test_where_compares_every_digit():
    table = pa.table(
        {
            "at": pa.array([1, 2], "timestamp[ns]"),
            "big": pa.array([2**64 - 1, 2**64 - 2], "uint64"),
            "unit price": [decimal.Decimal("0.10"), decimal.Decimal("0.11")],
        }
    )
    for condition in (
        "\"at\" < TIMESTAMP_NS '1970-01-01 00:00:00.000000002'",
        "big = 18446744073709551615",
        '"unit price" = 0.1',
    ):
        assert tfio.Where(condition).apply_to(table) == table.slice(0, 1)


def test_added_columns_can_use_each_other_and_replace(people_in_any_form):
    added = tfio.AddColumns(twice="id * 2", id="twice + user.age", day="DATE '2030-01-02'")
    row = collect(people_in_any_form | added)[0]
    assert row == PEOPLE.to_pylist()[0] | {"id": 32, "twice": 2, "day": datetime.date(2030, 1, 2)}


def test_of_two_columns_that_differ_in_case_the_written_one_counts():
    table = pa.table({"ID": [1, 2], "id": [10, 20], "Tag": ["#1", "columns(*)"]})
    for condition in ("id = 10", "ID = 1", "tag IN ('#1', 'COLUMNS(*)')"):
        assert tfio.Where(condition).apply_to(table) == table.slice(0, 1)
    for condition in ("Id = 1", "id > ID"):
        with pytest.raises(tfio.OptionError, match="differ only in case"):
            tfio.Where(condition).apply_to(table)


@pytest.mark.parametrize("file_format", ["parquet", "tfrecord"])
def test_the_time_between_two_columns_is_a_duration(tmp_path, file_format):
    starts = [datetime.datetime(2020, 1, 1), datetime.datetime(9000, 1, 1, 0, 0, 0, 1), None]
    end = datetime.datetime(2020, 3, 3, 1, 2, 3, 4)
    rows = pipeline() | tfio.ReadFromTable(as_parquet(tmp_path / "in", a=starts, b=[end] * 3))
    sink = (
        tfio.WriteToTable(tmp_path / "out/p", format="parquet")
        if file_format == "parquet"
        else tfio.WriteToExamples(tmp_path / "out/p")
    )
    collect(
        rows
        | tfio.AddColumns(took="b - a", both="[b - a, INTERVAL 1 DAY]")
        | tfio.Where("a IS NOT NULL")
        | sink
    )
    assert [(row["took"], row["both"]) for row in tfio.open_dataset(tmp_path / "out")] == [
        (end - start, [end - start, datetime.timedelta(1)]) for start in starts[:2]
    ]


def test_an_interval_keeps_its_nulls_and_is_refused_if_no_duration_equals_it():
    table = pa.table({"n": [None, 2]})
    added = tfio.AddColumns(wait="to_seconds(n)").apply_to(table)
    assert added["wait"].to_pylist() == [None, datetime.timedelta(seconds=2)]
    with pytest.raises(tfio.DataError, match=r"to_months.*no fixed length"):
        tfio.AddColumns(wait="to_months(n::INTEGER)").apply_to(table)
    with pytest.raises(tfio.DataError, match="292 years"):
        tfio.AddColumns(wait="to_hours(n * 10000000)").apply_to(table)


@pytest.mark.parametrize(
    ("data_type", "text"),
    [
        (pa.duration("ns"), "{x}"),
        (pa.list_(pa.duration("ns")), "{x}[1]"),
        (pa.time64("ns"), "{x}"),
        (pa.timestamp("ns"), "{x}"),
        (pa.timestamp("ns", "Europe/Paris"), "{x}"),
        (pa.timestamp("ns"), "{x} - TIMESTAMP '1970-01-01'"),
        (pa.timestamp("ns"), "{x} + INTERVAL 0 SECOND"),
        (pa.timestamp("ns"), "{x}::TIMESTAMP_NS - TIMESTAMP '1970-01-01'"),
    ],
)
@pytest.mark.parametrize("count", [5_000, 5_001])
def test_an_expression_keeps_nanoseconds_or_refuses(data_type, text, count):
    cells = pa.array([[count] if pa.types.is_list(data_type) else count, None], data_type)
    refusal = ""
    try:
        added = tfio.AddColumns(y=text.format(x="x")).apply_to(pa.table({"x": cells}))["y"]
        assert added[0].value * {"ns": 1, "us": 1000}[added.type.unit] == count
    except tfio.DataError as error:
        refusal = str(error)
    assert not refusal or (count % 1000 and "would lose the nanoseconds of 'x'" in refusal)


def test_nanoseconds_may_be_dropped_on_purpose():
    table = pa.table({"t": pa.array([5_001], pa.timestamp("ns"))})
    added = tfio.AddColumns(later="t::TIMESTAMP + INTERVAL 1 SECOND", year="year(t)").apply_to(
        table
    )
    assert (added["later"][0].value, added["year"][0].as_py()) == (1_000_005, 1970)


def test_the_calendar_is_gregorian_in_any_locale():
    program = (
        "import beam_tfio.columns._expressions as e, beam_tfio.columns._batch as b, pyarrow as pa;"
        "rows = b.RowBatch(pa.record_batch({'t': pa.array([0], pa.timestamp('us', 'UTC'))}));"
        "print(e.Expression('year(t)').evaluate(rows)[0])"
    )
    thai = os.environ | {"LC_ALL": "th_TH.UTF-8", "LANG": "th_TH.UTF-8"}
    assert subprocess.check_output([sys.executable, "-c", program], env=thai).strip() == b"1970"


def test_select_chooses_drops_and_renames_inside_structs(people_in_any_form):
    chosen = tfio.Select(["user", "user.home.zip", "id"], exclude="user.home", rename={"id": "n"})
    row = collect(people_in_any_form | chosen)[0]
    assert list(row.items()) == [("user", {"age": 30}), ("user.home.zip", "00"), ("n", 1)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tfio.Where("score >"), "not an SQL expression"),
        (lambda: tfio.Where("scor > 1"), "scor.*The columns are: id, country"),
        (lambda: tfio.Where("score"), "must be true or false"),
        (lambda: tfio.Where("score > avg(score)"), "sees one row"),
        (lambda: tfio.Where("COLUMNS(*) IS NOT NULL"), "Name each column"),
        (lambda: tfio.Where("score > 0 AND #1 > 1"), "Name each column"),
        (lambda: tfio.AddColumns(n="row_number() OVER ()"), "sees one row"),
        (lambda: tfio.AddColumns(n="unnest([1, 2])"), "unnest"),
        (lambda: tfio.AddColumns(n="(SELECT count(*) FROM 'people.parquet')"), "Cannot evaluate"),
        (lambda: tfio.Select(["user.name"]), "no column 'user.name'.*user.age"),
        (lambda: tfio.Select(exclude=["name"]), "no column 'name'"),
        (lambda: tfio.Select(rename={"id": "score"}), "Two columns would be called 'score'"),
        (lambda: tfio.Split({"a": 1}, by=["name"]), "no column 'name'"),
        (lambda: tfio.MapBatches(len, batch_format="polars"), "arrow, pandas, numpy"),
    ],
)
def test_a_wrong_step_fails_when_the_pipeline_is_built(
    people, make, message, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tfio.BeamTfioError, match=message):
        _ = people | make()


def test_a_value_that_an_expression_fails_on_is_named_or_set_aside(tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\nx\n3\n")
    add = tfio.AddColumns(n="n::INTEGER")
    with pytest.raises(tfio.DataError, match=r"in\.csv at line 3.*'x'"):
        collect(pipeline() | tfio.ReadFromTable(tmp_path / "in.csv") | add)
    rows = pipeline() | tfio.ReadFromTable(tmp_path / "in.csv")
    _, good, (bad,) = run(*rows | add.with_exception_handling())
    assert (good, bad.instance, bad.source.offset) == ([{"n": 1}, {"n": 3}], {"n": "x"}, 3)


def test_keys_stay_with_their_rows():
    pairs = pipeline() | beam.Create([("a", {"x": 1}), ("b", {"x": 2})])
    rows = pairs | tfio.Where("x > 1") | tfio.AddColumns(y="x * 2") | tfio.Select("y")
    assert collect(rows) == [("b", {"y": 4})]


def test_steps_keep_each_row_s_window_and_time():
    timed = (
        pipeline()
        | beam.Create(range(6))
        | beam.Map(lambda n: beam.window.TimestampedValue({"x": n}, 10 * n))
    )
    rows = (
        timed
        | beam.WindowInto(beam.window.FixedWindows(30))
        | tfio.MapBatches(lambda table: table, batch_size=4)
        | tfio.Where("x <> 1")
        | beam.Map(
            lambda row, time=beam.DoFn.TimestampParam, window=beam.DoFn.WindowParam: (
                row["x"],
                int(time),
                int(window.start),
            )
        )
    )
    assert sorted(collect(rows)) == [(n, 10 * n, n // 3 * 30) for n in (0, 2, 3, 4, 5)]


FUNCTIONS = {
    "arrow": lambda table: pa.table({"y": pc.multiply(table["x"], 2)}),
    "pandas": lambda frame: frame.assign(y=frame.x * 2)[["y"]],
    "numpy": lambda arrays: {"y": arrays["x"] * 2},
}


@pytest.mark.parametrize("batch_format", FUNCTIONS)
def test_a_function_gets_each_format(tmp_path, batch_format):
    rows = pipeline() | tfio.ReadFromTable(as_parquet(tmp_path / "in.parquet", x=[2**53 + 1, None]))
    doubled = rows | tfio.MapBatches(FUNCTIONS[batch_format], batch_format=batch_format)
    assert written(doubled, tmp_path) == pa.table({"y": [2**54 + 2, None]})


def test_a_function_may_yield_any_number_of_rows_in_any_format(tmp_path):
    def several(table):
        yield table.slice(0, 0)
        yield pd.DataFrame({"x": [-1, -2]})
        yield {"x": np.array([len(table)])}

    rows = numbers(tmp_path, 5) | tfio.MapBatches(several, batch_size=100)
    assert sorted(row["x"] for row in collect(rows)) == [-2, -1, 5]


def test_batches_have_the_size_asked_for(tmp_path):
    sizes = tfio.MapBatches(lambda table: {"rows": [len(table)]}, batch_size=7)
    assert [row["rows"] for row in collect(numbers(tmp_path, 30) | sizes)] == [7, 7, 7, 7, 2]


def test_vectors_are_two_dimensional_arrays(tmp_path):
    source = as_parquet(tmp_path / "in.parquet", v=[[1.0, 2.0], [3.0, 4.0]])
    outer = tfio.MapBatches(lambda a: {"m": a["v"][:, :, None] * 2}, batch_format="numpy")
    rows = collect(pipeline() | tfio.ReadFromTable(source) | outer)
    assert rows == [{"m": [[2.0], [4.0]]}, {"m": [[6.0], [8.0]]}]


class Stateful:
    built = 0

    def __init__(self):
        type(self).built += 1
        self.identity = f"{os.getpid()} {type(self).built}"

    def __call__(self, table):
        return {"instance": [self.identity] * len(table)}


def test_a_class_is_built_once_for_all_threads_and_batches(tmp_path):
    rows = collect(numbers(tmp_path, 50, *workers(2)) | tfio.MapBatches(Stateful, batch_size=5))
    assert (len(rows), len({row["instance"] for row in rows})) == (50, 1)


def test_a_schema_types_the_result_even_with_no_rows(people, tmp_path):
    nothing = tfio.MapBatches(lambda table: [], schema={"y": "int8"})
    assert written(people | nothing, tmp_path).schema == pa.schema({"y": pa.int8()})


@pytest.mark.parametrize(
    ("function", "schema", "message"),
    [
        (lambda table: None, None, "gave NoneType"),
        (lambda table: table.to_pylist(), None, "'id' must be an array"),
        (lambda table: {"a": [1], "b": [1, 2]}, None, "one length"),
        (lambda table: {"a": [1], "b": [1]}, {"a": "int8"}, "columns a, b, and its schema has a"),
        (lambda table: {"a": [300]}, {"a": "int8"}, "'a' does not fit the type int8"),
    ],
)
def test_a_result_that_is_no_batch_or_does_not_fit_is_refused(people, function, schema, message):
    with pytest.raises(tfio.BeamTfioError, match=message):
        collect(people | tfio.MapBatches(function, schema=schema))


def no_sevens(table):
    if 7 in table["x"].to_pylist():
        raise KeyError("seven")
    return table


def test_the_row_that_a_function_fails_on_is_set_aside(tmp_path):
    mapped = numbers(tmp_path, 20) | tfio.MapBatches(no_sevens).with_exception_handling()
    _, rows, (failure,) = run(*mapped)
    assert sorted(row["x"] for row in rows) == [n for n in range(20) if n != 7]
    assert (failure.instance, failure.reason) == ({"x": 7}, "KeyError: 'seven'")
    assert failure.source == (str(tmp_path / "numbers" / "1.parquet"), 4)


class CountRows(beam.DoFn):
    @beam.DoFn.yields_elements
    def process_batch(self, table: pa.Table) -> Iterator[str]:
        yield f"{len(table)} rows of {table['id'].type}"


def test_a_dofn_can_take_tables_from_each_reader(people, tmp_path):
    assert collect(people | beam.ParDo(CountRows())) == ["4 rows of int64"]
    shard = write(tmp_path / "shard", [example(id=n) for n in range(3)])
    rows = pipeline() | tfio.ReadExamples(shard)
    assert collect(rows | beam.ParDo(CountRows())) == ["3 rows of int64"]


class Ids(beam.DoFn):
    @beam.DoFn.yields_elements
    def process_batch(self, table: pa.Table) -> Iterator[int]:
        yield from table["id"].to_pylist()


def test_a_dofn_gets_its_own_rows_as_tables_beside_and_after_other_steps(tmp_path):
    def negate_in_place(row):
        row["id"] = -row["id"]
        return row

    for start in (1, 3):
        as_parquet(tmp_path / f"{start}.parquet", pa.table({"id": [start, start + 1]}))
    rows = pipeline() | tfio.ReadFromTable(tmp_path / "*.parquet")
    _, first, second, changed = run(
        rows | "First" >> beam.ParDo(Ids()),
        rows | "Second" >> beam.ParDo(Ids()),
        rows | beam.Map(negate_in_place) | "Changed" >> beam.ParDo(Ids()),
    )
    assert sorted(first) == sorted(second) == [1, 2, 3, 4]
    assert sorted(changed) == [-4, -3, -2, -1]


@pytest.mark.parametrize("as_frame", [pa.table, pd.DataFrame, pa.record_batch])
def test_writers_and_predict_take_tables_as_elements(tmp_path, doubler, as_frame):
    def frame(start):
        return as_frame({"x": np.array([start, start + 1], np.float32)})

    frames = pipeline() | beam.Create([0, 2], reshuffle=False) | beam.Map(frame)
    _, predictions, *_ = run(
        frames | tfio.Predict(doubler),
        frames | "Parquet" >> tfio.WriteToTable(tmp_path / "table", format="parquet"),
        frames | "Text" >> tfio.WriteToTable(tmp_path / "text"),
        frames | tfio.WriteToExamples(tmp_path / "shard"),
    )
    expected = pa.table({"x": pa.array(range(4), "float32")})
    assert predictions == [{"y": 2 * n} for n in range(4)]
    assert parquet_at(tmp_path / "table") == expected
    assert json_lines(tmp_path, "text-*") == expected.to_pylist()
    assert collect(pipeline() | tfio.ReadExamples(tmp_path / "shard-*")) == expected.to_pylist()


def test_tables_named_by_a_pcollection_are_read_as_one(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    (tmp_path / "b.jsonl").write_text('{"x": 0.5, "y": "b"}\n')
    patterns = pipeline() | beam.Create([f"{tmp_path}/{name}" for name in ("b*", "none*", "a.csv")])
    rows = patterns | tfio.ReadAllFromTable() | beam.Filter(bool)
    assert written(rows, tmp_path).sort_by("x") == pa.table({"x": [0.5, 1.0], "y": ["b", None]})


@pytest.mark.parametrize("with_source", [False, True])
def test_batches_of_a_given_size_are_filled_across_blocks(tmp_path, with_source):
    path = as_parquet(tmp_path / "in.parquet", id=range(50))
    rows = (
        pipeline()
        | tfio.ReadFromTable(path, with_source=with_source)
        | "Cut" >> tfio.MapBatches(lambda table: table, batch_size=7)
        | tfio.MapBatches(lambda t: t.append_column("n", [[len(t)] * len(t)]), batch_size=20)
    )
    found = collect(rows)
    if with_source:
        assert [row["source_offset"] for row in found] == list(range(1, 51))
    assert [(row["id"], row["n"]) for row in found] == [
        (n, 20 if n < 40 else 10) for n in range(50)
    ]
