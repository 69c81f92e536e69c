"""Avro files of generated schemas, against fastavro."""

import datetime
import io
import itertools
from pathlib import Path

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_tfio as tfio
from tests.support.running import rows_at

LONGS = st.integers(-(2**63), 2**63 - 1)
INTS = st.integers(-(2**31), 2**31 - 1)
DOUBLES = st.floats(allow_nan=False)
TEXTS = st.text(max_size=3)
LEAVES = [
    ("boolean", st.booleans()),
    ("int", INTS),
    ("long", LONGS),
    ("float", st.floats(allow_nan=False, width=32)),
    ("double", DOUBLES),
    ("string", TEXTS),
    ("bytes", st.binary(max_size=3)),
    (["int", "double"], INTS | DOUBLES),
    (["null", "int", "long"], st.none() | LONGS),
    ({"type": "int", "logicalType": "date"}, st.dates()),
    ({"type": "long", "logicalType": "time-micros"}, st.times()),
    (
        {"type": "long", "logicalType": "timestamp-micros"},
        st.datetimes(datetime.datetime(1900, 1, 1), timezones=st.just(datetime.UTC)),
    ),
    ({"type": "string", "logicalType": "timestamp-micros"}, TEXTS),
    (
        {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        st.decimals(-1000, 1000, places=2),
    ),
]


def drawn_type(draw, depth, named, numbers):
    """An Avro type, and a strategy for its values. `named` has the types that it may refer to."""
    kinds = ["leaf", "enum", "again", "optional", "array", "map", "record", "record"]
    kind = draw(st.sampled_from(kinds[: None if depth else 3]))
    if kind == "again" and named:
        return draw(st.sampled_from(named))
    if kind in ("leaf", "again"):
        return draw(st.sampled_from(LEAVES))
    # Every named type has the same short name.
    naming = {"name": "Thing", "namespace": f"space{next(numbers)}"}
    if kind in ("enum", "record"):
        if kind == "enum":
            written, values = {"symbols": ["A", "B"]}, st.sampled_from("AB")
        else:
            names = draw(st.lists(st.sampled_from("abc"), min_size=1, unique=True))
            inner = {name: drawn_type(draw, depth - 1, named, numbers) for name in names}
            written = {"fields": [{"name": name, "type": one[0]} for name, one in inner.items()]}
            values = st.fixed_dictionaries({name: one[1] for name, one in inner.items()})
        named.append((f"{naming['namespace']}.Thing", values))
        return {"type": kind} | naming | written, values
    inner, values = drawn_type(draw, depth - 1, named, numbers)
    if kind == "array":
        return {"type": "array", "items": inner}, st.lists(values, max_size=2)
    if kind == "map":
        return {"type": "map", "values": inner}, st.dictionaries(TEXTS, values, max_size=2)
    return (inner, values) if isinstance(inner, list) else (["null", inner], st.none() | values)


@st.composite
def avro_files(draw):
    named, numbers = [], itertools.count()
    columns = {name: drawn_type(draw, 3, named, numbers) for name in "xyz"}
    fields = [{"name": name, "type": one[0]} for name, one in columns.items()]
    rows = st.fixed_dictionaries({name: one[1] for name, one in columns.items()})
    codec = draw(st.sampled_from(["null", "deflate", "snappy", "zstandard"]))
    schema = {"type": "record", "name": "Row", "fields": fields}
    fastavro.writer(file := io.BytesIO(), schema, draw(st.lists(rows, max_size=3)), codec, 1)
    return file.getvalue()


def like(found, expected):
    """We give a map as its pairs."""
    if isinstance(expected, dict):
        found = dict(found)
        return {name: like(value, expected.get(name)) for name, value in found.items()}
    if isinstance(expected, list):
        return [like(*pair) for pair in zip(found, expected, strict=True)]
    return found


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@settings(max_examples=150)
@given(avro_files())
def test_any_schema_reads_as_fastavro_reads_it(content):
    Path("in.avro").write_bytes(content)
    expected = list(fastavro.reader(io.BytesIO(content)))
    assert like(rows_at("in.avro"), expected) == expected


def written(schema, values, **options):
    with open("in.avro", "wb") as file:
        fastavro.writer(file, schema, values, **options)
    return Path("in.avro")


def test_single_values_are_one_column():
    assert rows_at(written("long", [1, 2])) == [{"value": 1}, {"value": 2}]


def test_snappy_s_checksum_is_verified():
    path = written("string", ["pay 100"], codec="snappy")
    path.write_bytes(path.read_bytes().replace(b"pay 100", b"pay 900"))
    with pytest.raises(tfio.DataError, match="differs from its checksum"):
        list(tfio.open_dataset(path))


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (["null", "Row"], None, "'odd' holds itself"),
        (["long", "string"], 1, "'odd' is a union"),
        (["long", "double"], 2**53 + 1, "cannot hold"),
    ],
)
def test_what_a_column_cannot_hold_is_refused(kind, value, message):
    schema = {"type": "record", "name": "Row", "fields": [{"name": "odd", "type": kind}]}
    with pytest.raises(tfio.DataError, match=message):
        list(tfio.open_dataset(written(schema, [{"odd": value}])))
