import csv
import datetime
import decimal
import io
import json
import math

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_tfio as tfio
from beam_tfio.columns._schema_files import load_schema
from beam_tfio.datasets._file_set import FileSet, cut
from beam_tfio.datasets._options import InputOptions
from beam_tfio.storage._location import Location
from beam_tfio.tables._options import TableOptions
from tests.support.faulty import Hook
from tests.support.oracles import COMPRESS, framed
from tests.support.running import collect, counter, pipeline, run, workers

CLEAN = 'id,name,price\n1,Zoë,1234.5\n2,"Smith, John",0.25\n3,"two\nlines ""quoted""",\n'
ROWS = [
    {"id": 1, "name": "Zoë", "price": 1234.5},
    {"id": 2, "name": "Smith, John", "price": 0.25},
    {"id": 3, "name": 'two\nlines "quoted"', "price": None},
]


def read(path, content=None, schema=None, part_bytes=1 << 30, **options):
    """With no pipeline. Bad rows are raised."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    files = FileSet.matching(
        [Location(path)],
        InputOptions(
            format=options.pop("format", "table"),
            schema=load_schema(schema),
            text=TableOptions(**options),
        ),
    )
    parts = [part for whole in files.fragments() for part in cut(whole, part_bytes)]
    return [
        row
        for part in parts
        for block in files.blocks(files.schema(), [part], is_quiet=False)
        for row in block
    ]


def column(tmp_path, *cells, **options):
    text = "id;x\n" + "".join(f"{index};{cell}\n" for index, cell in enumerate(cells))
    return [row["x"] for row in read(tmp_path / "t.csv", text, **options)]


def saved(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([ROWS[0], *(row.values() for row in ROWS)])
    return text.getvalue()


WAYS_OF_SAVING = {
    "clean": CLEAN,
    "crlf": saved(),
    "cr": saved(lineterminator="\r"),
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "bom": "\ufeff" + CLEAN,
    "bom and all quoted": "\ufeff" + saved(quoting=csv.QUOTE_ALL),
    "utf-16": saved(delimiter="\t").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "no last line break": CLEAN[:-1],
    "dos end mark": CLEAN + "\x1a",
    "blank lines": "\n" + CLEAN.replace("5\n", "5\n\n") + "\n \n",
    "rows of empty cells": CLEAN.replace("5\n", "5\n,,\n"),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "comment": "# exported today, by hand\n" + CLEAN,
    "excel's hint": "sep=;\r\n" + saved(delimiter=";"),
    "decimal commas": saved(delimiter=";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "european thousands": saved(delimiter=";").replace(".", ",").replace("1234", "1.234"),
    "a space after each comma": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "an empty last column": saved().replace("\r\n", ",\r\n"),
    "NA for missing": CLEAN.replace(",\n", ",NA\n"),
    **{codec: compress(CLEAN.encode()) for codec, compress in COMPRESS.items()},
}


@pytest.mark.parametrize("way", WAYS_OF_SAVING)
@pytest.mark.parametrize("name", ["t.csv", "no-extension"])
def test_ordinary_ways_of_saving_give_the_clean_result(tmp_path, way, name):
    assert repr(read(tmp_path / name, WAYS_OF_SAVING[way])) == repr(ROWS)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (
            CLEAN.encode("cp1252"),
            "from line 2: the text is not UTF-8.*cp1252",
            {"encoding": "cp1252"},
        ),
        ("Sales, 2024\n" + CLEAN, "skip-lines", {"skip_lines": 1}),
        (
            CLEAN.partition("\n")[2],
            "line 1 looks like a row of data",
            {"header": False, "schema": {"id": "int64", "name": "string", "price": "float64"}},
        ),
    ],
    ids=["windows-1252", "a title with a comma", "no header"],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path, content, message, options):
    with pytest.raises(tfio.DataError, match=message):
        read(tmp_path / "t.csv", content)
    assert read(tmp_path / "t.csv", **options) == ROWS


def test_a_comma_that_could_be_either_mark(tmp_path):
    with pytest.raises(tfio.DataError, match=r"'1,234' in column 'x'.*--decimal"):
        column(tmp_path, "1,234", "5")
    assert column(tmp_path, "1,234", "5", decimal=",") == [1.234, 5]
    assert column(tmp_path, "1,234", "5", decimal=".") == [1234, 5]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["00123", "7"], ["00123", "7"]),
        (["+4915112345", "7"], ["+4915112345", "7"]),
        (["9223372036854775808", "7"], ["9223372036854775808", "7"]),
        (["9007199254740993", ""], [9007199254740993, None]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["1", "2.5", "-1e3", " 4 "], [1.0, 2.5, -1000.0, 4.0]),
        (["1", "1e999"], ["1", "1e999"]),
        (["1", "-inf"], [1.0, -math.inf]),
        (["0x10", "1"], ["0x10", "1"]),
        (["Namibia", "NA", "null", " x ", '""', ""], ["Namibia", "NA", "null", " x ", "", None]),
        (["NA", "null"], ["NA", "null"]),
        (["NA", "3"], [None, 3]),
        (["TRUE", "false", ""], [True, False, None]),
        (["true", "1"], ["true", "1"]),
        (["2024-01-02", "01/02/2024"], ["2024-01-02", "01/02/2024"]),
        (['5" disk', "x"], ['5" disk', "x"]),
    ],
    ids=str,
)
def test_inferred_types_never_change_a_value(tmp_path, cells, values):
    assert repr(column(tmp_path, *cells)) == repr(values)


@pytest.mark.parametrize(
    ("cells", "stray"),
    [
        (["1", "2", "Total"], "Total"),
        (["kg", "1", "2"], "kg"),
        (["$1.5", "$2"], "$1.5"),
        (["3", "(4)"], "(4)"),
        (["00123", "7"], None),
        (["a", "b", "3"], None),
        (["2024-01-02"], None),
    ],
    ids=str,
)
def test_numbers_that_end_up_as_text_are_pointed_out(tmp_path, caplog, cells, stray):
    assert column(tmp_path, *cells) == cells
    assert (
        f"Column 'x' is read as text, because of cells such as {stray!r}" in caplog.text
        if stray
        else not caplog.text
    )


def test_a_schema_types_some_columns_and_refuses_to_change_a_value(tmp_path):
    assert column(tmp_path, "00123", "3.0", schema={"x": "int32"}) == [123, 3]
    assert column(tmp_path, "7", schema={"x": "string"}) == ["7"]
    assert column(tmp_path, "2024-01-02", "", schema={"x": "date"}) == [
        datetime.date(2024, 1, 2),
        None,
    ]
    assert column(tmp_path, "1,10", schema={"x": "decimal(5, 2)"}) == [decimal.Decimal("1.10")]
    assert column(tmp_path, '"[1, 2]"', schema={"x": "list<int64>"}) == [[1, 2]]
    for cell, name in [
        ("1.5", "int64"),
        ("300", "int8"),
        ("1e300", "float32"),
        ("1e999", "float64"),
        ("soon", "date"),
    ]:
        with pytest.raises(tfio.DataError, match=r"t\.csv, line 3: column 'x'"):
            column(tmp_path, "", cell, schema={"x": name})
    with pytest.raises(tfio.DataError, match="no column 'y', which schema names"):
        column(tmp_path, "1", schema={"y": "int64"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CLEAN + "4,short\n", "line 6: the row has 2 cells, and the header has 3"),
        ("t.csv", CLEAN + '4,"open,1\n5,b,2\n', "line 6: a quote is not closed"),
        (
            "t.csv",
            CLEAN + '4,"swallows,1\n5,"the next line,2\n',
            "line 6: a quote is not closed, or has text after it",
        ),
        ("t.csv", CLEAN + CLEAN, "line 6: the header is repeated"),
        ("t.csv", "a,b,a\nx,y,z\n", "line 1: the column names 'a' occur more than once"),
        ("t.csv.gz", COMPRESS["gzip"](CLEAN.encode())[:-4], "stops before its end"),
        ("t.csv", b"PK\x03\x04 and so on", "an .xlsx workbook"),
        ("t.csv", framed([b"x"]), "is a TFRecord file"),
        ("t.parquet", b"PAR1 cut short", "is damaged, or is not Parquet"),
        ("t.jsonl", '{"a": 1}\n\n{"a": \n', "line 3: the line is not JSON"),
        ("t.jsonl", '{"a": 1}\nnull\n', "line 2: the line is not a JSON object"),
        ("t.jsonl", '{"a": 1} {"a": 2}\n', "line 1: the line is not JSON"),
        ("t.jsonl", '{"a": 1, "a": 2}\n', "line 1: the name 'a' occurs twice"),
        ("t.jsonl", '{"a": 1e999}\n', "line 1: the number 1e999 is beyond"),
        ("t.jsonl", '{"a": 1}\n{"a": "one"}\n', "'a' mixes integers and text"),
        (
            "t.jsonl",
            '{"a": 9007199254740993}\n{"a": 0.5}\n',
            "'a' mixes fractions and integers that a float",
        ),
        ("t.json", '[\n{"a": 1},\n{"a": 2}\n]\n', "looks like one JSON document"),
        (
            "t.jsonl",
            '{"s": "' + "]" * 99_999 + '", "a": ' + "[" * 99_999 + "]" * 99_999 + "}\n",
            "deeper than the limit of 32",
        ),
        ("t.jsonl", '{"}":\n' * 99_999 + "{}" + "}" * 99_999, "line 1: the line is not JSON"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_is_named_with_its_file_and_line(tmp_path, name, content, message):
    with pytest.raises(tfio.DataError, match=message):
        read(tmp_path / name, content)


def test_a_row_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_tfio.tables._row_limits.MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(tfio.DataError, match="line 2: the row is over the limit of 1 MiB"):
        read(tmp_path / "t.csv", 'a,b\nx,"' + "text\n" * 600_000, header=True)


def test_jsonl_values(tmp_path):
    rows = [
        {
            "day": "2024-01-02",
            "x": 1,
            "f": "NaN",
            "raw": "text",
            "big": 2**63,
            "list": [],
            "user": {"age": 1},
        },
        {
            "x": 2.5,
            "f": 1.5,
            "raw": {"b64": "/w=="},
            "big": 1,
            "list": [0, 1],
            "user": None,
            "late": True,
        },
    ]
    expected = [
        {
            "day": "2024-01-02",
            "x": 1.0,
            "f": math.nan,
            "raw": b"text",
            "big": str(2**63),
            "list": [],
            "user": {"age": 1},
            "late": None,
        },
        {
            "day": None,
            "x": 2.5,
            "f": 1.5,
            "raw": b"\xff",
            "big": "1",
            "list": [0, 1],
            "user": None,
            "late": True,
        },
    ]
    text = "\n".join(map(json.dumps, rows))
    for content in (text, "\ufeff" + text.replace("\n", "\r\n\r\n"), text.encode("utf-16")):
        assert repr(read(tmp_path / "t", content)) == repr(expected)
    assert read(tmp_path / "t", '{"day": "2024-01-02 10:00:00"}\n') == [
        {"day": "2024-01-02 10:00:00"}
    ]


texts = st.text(st.sampled_from('ab ,;"\n\r\té'), max_size=6).map("t{}".format)


@settings(max_examples=120)
@given(
    st.lists(
        st.tuples(texts, st.none() | st.integers(-(2**63), 2**63 - 1)), min_size=1, max_size=25
    ),
    st.integers(8, 60),
    st.booleans(),
)
def test_any_cut_into_runs_and_parts_gives_each_row_once(tmp_path_factory, cells, step, is_json):
    rows = [{"text": text, "n": number} for text, number in cells]
    text = io.StringIO()
    if is_json:
        text.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        csv.writer(text).writerows([("text", "n"), *cells])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("beam_tfio.storage._reading.BLOCK_BYTES", step)
        path = tmp_path_factory.mktemp("cuts") / ("t.jsonl" if is_json else "t.csv")
        assert read(path, text.getvalue(), part_bytes=step, delimiter=",") == rows


@pytest.mark.parametrize("name", ["csv", "jsonl", "parquet"])
def test_a_column_that_turns_fractional_late_has_one_type_in_a_pipeline(store, name):
    whole, late = [{"id": i, "x": i} for i in range(300)], [{"x": 0.5, "id": 300, "more": "m"}]
    for file, rows in (("a", whole), ("b", late)):
        content = io.BytesIO()
        if name == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), content, row_group_size=100)
        else:
            lines = (
                map(json.dumps, rows)
                if name == "jsonl"
                else [",".join(map(str, r)) for r in (rows[0], *map(dict.values, rows))]
            )
            content.write("\n".join(lines).encode())
        store.put(f"t/{file}.{name}", content.getvalue())
    found = collect(
        pipeline(*workers(2)) | tfio.ReadFromTable(store.url("t"), storage_options=store.options)
    )
    expected = [{"id": i, "x": float(i), "more": None} for i in range(300)] + [
        {"id": 300, "x": 0.5, "more": "m"}
    ]
    assert repr(sorted(found, key=lambda row: row["id"])) == repr(expected)


@pytest.mark.parametrize("name", ["csv", "parquet"])
def test_two_workers_share_one_big_table_and_know_their_lines(tmp_path, name):
    table = pa.table({"id": range(60_000), "text": [f"{i}\n" + "x" * 60 for i in range(60_000)]})
    path = tmp_path / f"t.{name}"
    pq.write_table(
        table, path, row_group_size=5000
    ) if name == "parquet" else pyarrow.csv.write_csv(table, path)
    rows = pipeline(*workers(2)) | tfio.ReadFromTable(path, columns=["id"], with_source=True)
    paths = collect(rows | tfio.WriteToTable(tmp_path / "out" / "o", format="parquet"))
    found = pq.read_table(paths).sort_by("id")
    assert found["id"].to_pylist() == list(range(60_000))
    assert found["source_offset"].to_pylist() == [
        2 + 2 * i if name == "csv" else 1 + i for i in range(60_000)
    ]
    files = FileSet.matching([Location(path)], InputOptions())
    assert len(cut(files.fragments()[0], files.part_bytes(2))) > 2


def test_bad_rows_can_be_set_aside(tmp_path):
    (tmp_path / "t.csv").write_text("id,x\n1,1\n2\n3,three\n,\n4,4\n")
    source = tfio.ReadFromTable(tmp_path, schema={"x": "int64"})
    result, rows, failures = run(*(pipeline() | source.with_exception_handling()))
    assert rows == [{"id": 1, "x": 1}, {"id": 4, "x": 4}]
    assert [(f.instance, f.source.offset) for f in failures] == [
        ("2", 3),
        ({"id": "3", "x": "three"}, 4),
    ]
    assert counter(result, "blank_rows") == 1
    with pytest.raises(tfio.DataError, match=r"t\.csv, line 3"):
        collect(pipeline() | source)


def test_parquet_reads_are_retried_and_a_dead_store_is_not_called_damage(faulty):
    content = io.BytesIO()
    pq.write_table(pa.table({"a": [1, 2]}), content)
    url, reads = faulty.put("t.parquet", content.getvalue()), []

    def drop(call, path, every=2):
        if call == "read" and (reads.append(path) or len(reads) % every):
            raise ConnectionResetError

    Hook.before = staticmethod(drop)
    assert collect(pipeline() | tfio.ReadFromTable(url)) == [{"a": 1}, {"a": 2}]
    Hook.before = staticmethod(lambda call, path: drop(call, path, 10**9))
    with pytest.raises(tfio.StorageError):
        tfio.ReadFromTable(url)


def test_json_lines_with_many_columns_are_read_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_tfio.tables._jsonl_reader._MOST_CELLS", 6)
    rows = [{"a": n, "b": str(n)} for n in range(10)]
    lines = [json.dumps(row) + "\n" for row in rows]
    for text in ("".join(lines), "".join(lines[:9]), "".join(lines).rstrip()):
        assert read(tmp_path / "t.jsonl", text) == rows[: text.count("{")]
    with pytest.raises(tfio.DataError, match="line 8"):
        read(tmp_path / "t.jsonl", "".join(lines).replace("7,", "7.5,"), {"a": "int64"})


def test_pairs_in_some_json_lines_and_longer_lists_in_others(tmp_path):
    rows = [{"x": [[1, 2]]}, {"x": [[0.5, 4, 5]]}]
    for number, row in enumerate(rows):
        # The blank line keeps the file from Arrow's parser.
        (tmp_path / f"{number}.jsonl").write_text(f"\n{json.dumps(row)}\n")
    assert list(tfio.open_dataset(tmp_path)) == rows
