"""Files of one set that were written at different times, and so state different types."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import beam_tfio as tfio
from tests.support.running import collect, pipeline
from tests.support.tables import as_parquet, parquet_at

NOON = datetime.datetime(2024, 6, 1, 12, tzinfo=datetime.UTC)
OLD_USER = pa.struct({"age": pa.int8(), "tags": pa.list_(pa.int8())})
NEW_USER = pa.struct({"name": pa.string(), "age": pa.int32()})


def two_files(directory, first, second):
    for index, column in enumerate((first, second)):
        as_parquet(directory / f"{index}.parquet", id=[index], x=column)
    return directory


def converted(source, prefix):
    rows = pipeline() | tfio.ReadFromTable(source)
    collect(rows | tfio.WriteToTable(prefix, format="parquet"))
    return parquet_at(prefix).sort_by("id")


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (
            pa.array([[1]], pa.list_(pa.int8())),
            pa.array([[2**40]], pa.large_list(pa.int64())),
            pa.array([[1], [2**40]]),
        ),
        (
            pa.array([{"age": 1, "tags": [2]}], OLD_USER),
            pa.array([{"name": "a", "age": 300}], NEW_USER),
            pa.array(
                [{"age": 1, "tags": [2]}, {"age": 300, "name": "a"}],
                pa.struct({"age": pa.int32(), "tags": pa.list_(pa.int8()), "name": pa.string()}),
            ),
        ),
        (
            pa.array([[{"age": 1}]], pa.list_(OLD_USER)),
            pa.array([[]], pa.list_(pa.null())),
            pa.array([[{"age": 1}], []], pa.list_(OLD_USER)),
        ),
        (
            pa.array([NOON], pa.timestamp("ms", "Europe/Paris")),
            pa.array([NOON], pa.timestamp("us", "Asia/Tokyo")),
            pa.array([NOON, NOON], pa.timestamp("us", "UTC")),
        ),
        (
            pa.array([Decimal("1.5")], pa.decimal128(38, 1)),
            pa.array([Decimal("0.125")], pa.decimal128(38, 3)),
            pa.array([Decimal("1.5"), Decimal("0.125")], pa.decimal128(38, 3)),
        ),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"]), pa.array(["a", "b"])),
    ],
    ids=["lists", "structs", "empty lists", "zones", "decimals", "categories"],
)
def test_the_column_gets_a_type_that_holds_both(tmp_path, first, second, both):
    source = two_files(tmp_path / "in", first, second)
    assert pa.table(tfio.open_dataset(source))["x"].combine_chunks() == both
    assert converted(source, tmp_path / "out")["x"].combine_chunks() == both


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([[2**53 + 1]]), pa.array([[0.5]])),
        (pa.array([{"a": 2**53 + 1}]), pa.array([{"a": 0.5}])),
        (
            pa.array([Decimal(10**37)], pa.decimal128(38)),
            pa.array([Decimal("0.125")], pa.decimal128(38, 3)),
        ),
        (pa.array([[NOON]]), pa.array([[NOON.replace(tzinfo=None)]])),
        (pa.array([{"a": 1}]), pa.array([{"a": "1"}])),
    ],
)
def test_no_value_is_changed_to_fit_the_other_file(tmp_path, first, second):
    with pytest.raises(tfio.DataError, match=r"'x'.*0\.parquet|0\.parquet.*'x'"):
        list(tfio.open_dataset(two_files(tmp_path / "in", first, second)))


@pytest.mark.parametrize(
    ("stored", "stated", "expected", "misfit"),
    [
        ([0.1, 2.5], "decimal(5,2)", [Decimal("0.1"), Decimal("2.5")], 0.125),
        ([Decimal("0.1"), Decimal("2.5")], "float64", [0.1, 2.5], Decimal("0.1234567890123456789")),
    ],
)
def test_floats_and_decimals_convert_only_if_no_digit_is_lost(
    tmp_path, stored, stated, expected, misfit
):
    path = as_parquet(tmp_path / "in.parquet", x=stored)
    assert [row["x"] for row in tfio.open_dataset(path, schema={"x": stated})] == expected
    with pytest.raises(tfio.DataError, match="'x'"):
        list(tfio.open_dataset(as_parquet(path, x=[*stored, misfit]), schema={"x": stated}))
