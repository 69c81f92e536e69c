"""The same pipelines with Beam's transforms and with ours."""

import os

import apache_beam as beam
import pytest
from apache_beam.io import fileio, tfrecordio
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.metrics.metric import Lineage
from apache_beam.options.value_provider import RuntimeValueProvider, StaticValueProvider
from apache_beam.transforms.display import DisplayData

import beam_tfio as tfio
from tests.support.oracles import numbered, write
from tests.support.running import collect, counter, pipeline, run, workers

RECORDS = numbered(20)


def written_by(library, directory, monkeypatch, records, arguments):
    directory.mkdir()
    monkeypatch.chdir(directory)
    paths = collect(pipeline() | beam.Create(records) | library.WriteToTFRecord(*arguments))
    files = sorted(str(p.relative_to(directory)) for p in directory.rglob("*") if p.is_file())
    return sorted(paths), files


BYTES = beam.coders.BytesCoder()
CODECS = [
    getattr(CompressionTypes, name)
    for name in ("GZIP", "DEFLATE", "ZSTD", "BZIP2", "LZMA", "UNCOMPRESSED")
]


@pytest.mark.parametrize(
    ("records", "arguments"),
    [
        (RECORDS, ("out/data",)),
        ([], ("out/data",)),
        ([], ("out/data", BYTES, ".gz", 3)),
        (RECORDS[:2], ("./data", BYTES, ".tfrecord", 5)),
        (RECORDS, ("out/data", BYTES, ".bz2", 4, "")),
        (RECORDS, ("out/part", BYTES, "", 2, "_SS.NNN")),
        (RECORDS, ("out/data", BYTES, "", 2, "-W-S")),
        (
            RECORDS,
            (StaticValueProvider(str, "out/data"), BYTES, StaticValueProvider(str, ".gz"), 2),
        ),
        (["a", "é"], ("out/data", beam.coders.StrUtf8Coder())),
        ([{"a": 1}, None], ("out/data", beam.coders.PickleCoder(), ".deflate")),
        *((RECORDS, ("out/data", BYTES, "", 2, None, codec)) for codec in CODECS),
    ],
)
def test_the_same_names_paths_and_records(tmp_path, monkeypatch, records, arguments):
    theirs = written_by(tfrecordio, tmp_path / "beam", monkeypatch, records, arguments)
    assert written_by(tfio, tmp_path / "ours", monkeypatch, records, arguments) == theirs
    reading = (
        arguments[1] if len(arguments) > 1 else BYTES,
        arguments[5] if len(arguments) > 5 else "auto",
    )
    for library, directory in ((tfrecordio, "ours"), (tfio, "beam")):
        pattern = os.path.join(tmp_path, directory, os.path.dirname(theirs[1][0]), "*")
        found = collect(pipeline() | library.ReadFromTFRecord(pattern, *reading))
        assert sorted(found, key=repr) == sorted(records, key=repr)


@pytest.mark.parametrize("with_filename", [False, True])
@pytest.mark.parametrize("as_metadata", [False, True])
def test_read_all(tmp_path, monkeypatch, with_filename, as_metadata):
    monkeypatch.chdir(tmp_path)
    write("in/a-1", RECORDS[:5])
    write("in/a-2.gz", RECORDS[5:9], "gzip")
    write("in/b", RECORDS[9:])

    def read(library):
        patterns = pipeline() | beam.Create(
            ["in/a-*", str(tmp_path / "in/b"), "in/none-*", "in/a-1"]
        )
        patterns = patterns | fileio.MatchAll() if as_metadata else patterns
        return sorted(collect(patterns | library.ReadAllFromTFRecord(with_filename=with_filename)))

    assert read(tfio) == read(tfrecordio)
    assert len(read(tfio)) == 25


@pytest.mark.parametrize("library", [tfio, tfrecordio], ids=lambda library: library.__name__)
def test_a_pattern_that_matches_nothing_fails_early_or_late(tmp_path, library):
    with pytest.raises(OSError, match="none-"):
        library.ReadFromTFRecord(f"{tmp_path}/none-*")
    source = library.ReadFromTFRecord(f"{tmp_path}/late-*", validate=False)
    write(tmp_path / "late-1", RECORDS)
    assert sorted(collect(pipeline() | source)) == RECORDS


def test_values_that_are_known_only_when_the_job_runs(tmp_path):
    write(tmp_path / "in", RECORDS)
    RuntimeValueProvider.set_runtime_options(None)
    source, prefix, suffix = (
        RuntimeValueProvider(name, str, value)
        for name, value in {"i": f"{tmp_path}/in", "o": f"{tmp_path}/out", "s": ".gz"}.items()
    )
    paths = collect(
        pipeline()
        | tfio.ReadFromTFRecord(source)
        | tfio.WriteToTFRecord(prefix, file_name_suffix=suffix)
    )
    assert paths == [f"{tmp_path}/out-00000-of-00001.gz"]
    assert sorted(collect(pipeline() | tfrecordio.ReadFromTFRecord(paths[0]))) == RECORDS


def test_lineage_and_counters(tmp_path):
    source = write(tmp_path / "in", RECORDS)

    def copy(library):
        paths = (
            pipeline(*workers(1))
            | library.ReadFromTFRecord(source)
            | library.WriteToTFRecord(f"{tmp_path}/out")
        )
        return run(paths)[0]

    ours, theirs = copy(tfio), copy(tfrecordio)
    for side in (Lineage.SOURCE, Lineage.SINK):
        assert Lineage.query(ours.metrics(), side) == Lineage.query(theirs.metrics(), side) != set()
    expected = {"records": 20, "bytes": os.path.getsize(source)}
    for name, value in expected.items():
        assert counter(ours, f"{name}_read") == counter(ours, f"{name}_written") == value
    assert counter(ours, "files_read") == counter(ours, "shards_written") == 1


def test_display_data_holds_no_credential():
    options = {"storage_options": {"secret": "hunter2"}}
    url = "ftp://user:hunter2@127.0.0.1/data"
    for transform in (
        tfio.ReadFromTFRecord(url, validate=False, **options),
        tfio.WriteToTFRecord(url, **options),
    ):
        shown = {item.key: item.value for item in DisplayData.create_from(transform).items}
        assert "127.0.0.1/data" in shown["file_pattern"]
        assert "hunter2" not in str(shown)
