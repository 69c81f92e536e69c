"""Parquet whose pages of vectors are our own, against three readers and pyarrow's own writer."""

import io

import apache_beam as beam
import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_tfio as tfio
from beam_tfio.tables import _parquet_vectors, _parquet_writer
from beam_tfio.tables._parquet_vectors import VectorWriter
from tests.support.running import pipeline, run

OPTIONS = {"compression": "none", "use_dictionary": ["label"], "write_page_checksum": True}
ODD_ROWS = [None, [], [1.0], [None] * 40, [float("nan")] * 40, [float("-inf"), -0.0] * 20]


def vectors(rows, length, dtype="float32", seed=0):
    values = np.random.default_rng(seed).normal(size=rows * length).astype(dtype)
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * length, values)


def rows_around(column):
    count = len(column)
    labels = [None if row % 3 else "ab" for row in range(count)]
    # The struct's leaf has the same dotted path as the vectors.
    twin = pa.StructArray.from_arrays([vectors(count, 2)], ["v"])
    return pa.table({"id": range(count), "s.v": column, "label": pa.array(labels), "s": twin})


def text_of(table):
    """It tells the two zeros apart, and a NaN equals itself in it."""
    return repr(table.to_pylist())


def read_by_others(path):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return [
        pq.read_table(path, page_checksum_verification=True),
        pa.table(connection.read_parquet(str(path))),
        polars.read_parquet(path).to_arrow(),
    ]


def facts_of(file):
    metadata = pq.read_metadata(file)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    statistics = [(c.num_values, c.statistics and c.statistics.to_dict()) for c in chunks]
    return metadata.num_rows, metadata.metadata, statistics


@settings(max_examples=40)
@given(
    dtype=st.sampled_from(["float32", "float64"]),
    groups=st.lists(
        st.tuples(
            st.lists(st.integers(1, 70), min_size=1, max_size=3),
            st.sampled_from([31, 32, 40, 64, 65, 300]),
            st.lists(st.sampled_from(ODD_ROWS), max_size=1),
        ),
        min_size=1,
        max_size=3,
    ),
    page_bytes=st.sampled_from([1, 5000, 1 << 20]),
)
def test_values_and_statistics_equal_pyarrow_s(tmp_path_factory, dtype, groups, page_bytes):
    tables = []
    for sizes, length, odd in groups:
        chunks = [vectors(size + 1, length, dtype, size)[1:] for size in sizes]
        tables.append(rows_around(pa.chunked_array([*chunks, pa.array(odd, chunks[0].type)])))
    schema = tables[0].schema.with_metadata({"made": "here"})
    path, expected = tmp_path_factory.mktemp("vectors") / "out", io.BytesIO()
    with open(path, "wb") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(_parquet_vectors, "_PAGE_BYTES", page_bytes)
        for writer in (
            VectorWriter(file.write, schema, ["s.v"], **OPTIONS),
            pq.ParquetWriter(expected, schema, **OPTIONS),
        ):
            for table in tables:
                writer.write_table(table)
            writer.close()
    assert facts_of(path) == facts_of(expected)
    assert set(map(text_of, read_by_others(path))) == {text_of(pa.concat_tables(tables))}


def write(tmp_path, tables, **options):
    source = pipeline() | beam.Create([0], reshuffle=False) | beam.FlatMap(lambda _: tables)
    _, (path,) = run(source | tfio.WriteToTable(tmp_path / "out", format="parquet", **options))
    return path


@pytest.mark.parametrize(("codec", "is_ours"), [("auto", True), ("none", True), ("zstd", False)])
def test_a_job_s_vectors_survive_a_column_that_comes_late(tmp_path, monkeypatch, codec, is_ours):
    pages, page = [], _parquet_vectors._page
    monkeypatch.setattr(_parquet_vectors, "_page", lambda *a: pages.append(1) or page(*a))
    monkeypatch.setattr(_parquet_writer, "_ROW_GROUP_BYTES", 1)
    tables = [pa.table({"v": vectors(50, 768, seed=seed)}) for seed in range(3)]
    tables[2] = tables[2].append_column("late", [list(range(50))])
    path = write(tmp_path, tables, compression_type=codec)
    expected = pa.concat_tables(tables, promote_options="default")
    assert set(map(text_of, read_by_others(path))) == {text_of(expected)}
    assert bool(pages) == is_ours


def test_a_flipped_bit_in_a_vector_is_noticed(tmp_path):
    path = write(tmp_path, [pa.table({"v": vectors(100, 768)})])
    with open(path, "r+b") as file:
        file.seek(100_000)
        byte = file.read(1)[0]
        file.seek(100_000)
        file.write(bytes([byte ^ 1]))
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(path, page_checksum_verification=True)


@pytest.mark.parametrize("length", [8, 64])
def test_parquet_with_and_without_our_own_pages_on_every_store(store, length):
    table = pa.table({"id": np.arange(20_000), "vector": vectors(20_000, length)})
    sink = tfio.WriteToTable(
        store.url("t"), format="parquet", shard_name_template="", storage_options=store.options
    )
    run(pipeline() | beam.Create([table]) | sink)
    (name,) = (name for name in store.names() if "manifest" not in name)
    assert pq.read_table(io.BytesIO(store.get(name)), page_checksum_verification=True) == table
