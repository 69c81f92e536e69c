"""What must hold on a cluster: no work or memory in one place, and nothing that stays on the launcher."""

import collections
import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import beam_tfio as tfio
from beam_tfio.cli._arguments import build_parser
from beam_tfio.columns._copy_counter import CopyCounter
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._options import InputOptions
from beam_tfio.model.loading._download import local_path
from beam_tfio.model.loading._locate import locate
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards import _commit, _moving
from beam_tfio.transforms.read._tasks import Task
from beam_tfio.transforms.runners._internals import pipeline_option_parser
from beam_tfio.transforms.write import _parking
from tests.support.oracles import example, framed, write
from tests.support.running import cli, collect, convert, pipeline, rows_at
from tests.support.shards import stage, write_set
from tests.support.tables import as_parquet
from tests.transforms.test_windowed_writes import contents, stream

ROOT = Path(__file__).parents[2]


class Cluster(FnApiRunner):
    """By its name, the package takes it for a runner whose workers are elsewhere."""


def on_cluster():
    return beam.Pipeline(Cluster(), PipelineOptions([]))


def hints_by_step(proto):
    environments = proto.components.environments
    return {
        step.unique_name: dict(environments[step.environment_id].resource_hints)
        for step in proto.components.transforms.values()
        if step.spec.urn == "beam:transform:pardo:v1"
    }


def staged(dataflow):
    return beam_runner_api_pb2.Pipeline.FromString((dataflow.staging / "pipeline.pb").read_bytes())


@pytest.mark.parametrize("file_format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("resumes", [False, True])
def test_a_worker_checks_the_table_shard_that_it_reads(tmp_path, file_format, resumes):
    source = as_parquet(tmp_path / "in.parquet", text=["aaaa", "bbbb"])
    flags = f"--format={file_format}", "--compression=none"
    assert convert(source, tmp_path / "ours/p", *flags).status == 0
    (shard,) = tmp_path.glob("ours/p-*")
    shard.write_bytes(shard.read_bytes().replace(b"bbbb", b"cccc"))
    steps = tfio.ReadFromTable(tmp_path / "ours") | tfio.WriteToTable(tmp_path / "out/p")
    paths = on_cluster() | (tfio.Resumable(steps) if resumes else steps)
    with pytest.raises(Exception, match="differs from its manifest"):
        collect(paths)
    assert not list(tmp_path.glob("out/p*"))


def test_a_large_part_of_a_table_can_be_divided(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_tfio.transforms.read._tasks._FRAGMENT_BYTES", 8000)
    table = pa.table({"x": np.random.default_rng(0).random(16_000)})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=1000, use_dictionary=False)
    files = FileSet.matching([Location(tmp_path)], InputOptions())
    parts = Task((0,), files.fragments(), part_bytes=40_000).cut()
    assert [(part.span.start, part.span.stop) for part in parts] == [(0, 4)] * 4
    rows = [
        row for part in parts for rows in files.blocks(table.schema, part.fragments) for row in rows
    ]
    assert rows == table.to_pylist()


def test_copies_are_counted_as_a_dict_counts_them():
    chance = np.random.default_rng(0)
    counter = CopyCounter()
    seen = collections.Counter()
    for size in [1, 700, 3, 900, 50, 50, 2000, 1]:
        hashes = (chance.zipf(1.3, size) % 999).astype(np.uint64) << np.uint64(54)
        expected = []
        for one in hashes.tolist():
            expected.append(seen[one])
            seen[one] += 1
        assert counter.add(hashes).tolist() == expected


def test_a_shuffle_gives_the_same_shards_on_a_cluster_and_in_many_buckets(tmp_path, monkeypatch):
    source = write(tmp_path / "in", [b"%d" % (n % 700) for n in range(2000)])

    def shards(start, name):
        sink = tfio.WriteToTFRecord(tmp_path / name / "p", num_shards=3)
        paths = collect(start | tfio.ReadFromTFRecord(source) | tfio.Shuffle(5) | sink)
        assert sorted(map(str, (tmp_path / name).iterdir())) == sorted(paths)
        return [list(tfio.read_records(path)) for path in sorted(paths)]

    order = [record for shard in shards(pipeline(), "here") for record in shard]
    assert order[:6] == [b"330", b"384", b"238", b"216", b"113", b"483"]  # As in version 0.1.
    # There are then more buckets than groups, so copies take their detour.
    monkeypatch.setattr("beam_tfio.steps._shuffle._BUCKET_BYTES", 10)
    in_buckets = shards(pipeline(), "buckets")
    assert [record for shard in in_buckets for record in shard] == order
    fetch = _parking.Parked.fetch
    fetched = []
    monkeypatch.setattr(_parking.Parked, "fetch", lambda *a: fetched.append(1) or fetch(*a))
    assert shards(on_cluster(), "cluster") == in_buckets
    assert fetched


def test_a_parked_file_that_was_changed_is_not_unpickled(tmp_path):
    names = stage(str(tmp_path / "p"), []).names
    parked = _parking.park("abc", names)
    Path(names.temporary_directory.path, parked.name).write_bytes(pickle.dumps("xyz", 5))
    with pytest.raises(tfio.StorageError, match="has changed"):
        parked.fetch(names)


def test_a_large_row_of_a_stream_goes_around_the_shuffle(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_tfio.transforms.write._windowed._MOST_ELEMENT_BYTES", 100)
    sink = tfio.WriteToTFRecord(tmp_path / "p", triggering_frequency=10)
    collect(stream((b"a", 1), (b"b" * 200, 2)) | sink)
    assert list(contents(tmp_path).values()) == [[b"a", b"b" * 200]]
    assert len(list(tmp_path.glob(".beam-tfio-????????????????/*"))) == 1


@pytest.mark.parametrize("resumes", [False, True])
def test_a_local_vocabulary_travels_with_the_job(tmp_path, resumes):
    for label in "cat", "dog":
        write(tmp_path / "in" / label / "1.jpg", [])
    vocabulary = tmp_path / "labels.txt"
    vocabulary.write_text("dog\ncat\n")
    steps = tfio.ReadFromFolders(tmp_path / "in", vocabulary=vocabulary)
    steps |= tfio.WriteToTable(tmp_path / "out/p")
    paths = on_cluster() | (tfio.Resumable(steps) if resumes else steps)
    vocabulary.unlink()
    collect(paths)
    assert {row["label"]: row["label_id"] for row in rows_at(tmp_path / "out")} == {
        "dog": 0,
        "cat": 1,
    }


def test_a_template_with_nothing_to_do_still_leaves_a_job(s3, dataflow):
    job = s3.put("in.csv", b"id\n1\n"), s3.url("out/p"), "--append", *s3.flags
    assert convert(*job).status == 0
    assert "Nothing to add" in convert(*job, *dataflow.template_flags).out
    assert (dataflow.staging / "job.json").exists()
    assert not any("Write" in step for step in hints_by_step(staged(dataflow)))


@pytest.mark.parametrize("resumes", [False, True])
def test_a_command_s_labels_and_hints_reach_dataflow(s3, dataflow, doubler, resumes):
    flags = [f"--model={s3.upload(doubler, 'model')}", f"--output={s3.url('p')}", *s3.flags]
    flags += [f"--input={s3.put('in', framed([example(x=1.0)]))}", *["--resume"] * resumes]
    flags += ["--labels=team=ml", "--model-resource-hint=min_ram=30GB"]
    assert (
        cli("predict", *flags, "--resource_hints=cpu_count=4", *dataflow.template_flags).status == 0
    )
    assert json.loads((dataflow.staging / "job.json").read_text())["labels"] == {"team": "ml"}
    hints = hints_by_step(staged(dataflow))
    assert all(b"4" in some.values() for some in hints.values())
    with_memory = [step for step, some in hints.items() if b"30000000000" in some.values()]
    (step,) = with_memory
    assert step == "Run" if resumes else "Predict/Run" in step


def test_no_other_flag_of_ours_hides_one_of_beam_s():
    commands = build_parser()._subparsers._group_actions[0].choices
    ours = {
        flag for name in ("predict", "convert") for flag in commands[name]._option_string_actions
    }
    theirs = pipeline_option_parser(
        add_help=False, conflict_handler="resolve"
    )._option_string_actions
    assert ours & set(theirs) == {"--labels"}


@pytest.mark.parametrize("resumes", [False, True])
def test_hints_on_our_transforms_reach_their_steps(tmp_path, doubler, resumes):
    predict = tfio.Predict(doubler).with_resource_hints(accelerator="type:nvidia-l4;count:1")
    steps = tfio.ReadFromTFRecord(write(tmp_path / "in", [example(x=1.0)]))
    steps = steps | predict | tfio.WriteToTable(tmp_path / "out/p")
    paths = pipeline() | (tfio.Resumable(steps) if resumes else steps)
    hinted = [step for step, some in hints_by_step(paths.pipeline.to_runner_api()).items() if some]
    assert any("/Run" in step for step in hinted)
    assert all(("Resumable/Run" if resumes else "/Predict/") in step for step in hinted)
    collect(paths)
    assert rows_at(tmp_path / "out") == [{"y": 2.0}]


def test_a_mount_with_no_rename_is_committed_to_by_copying(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOSYS, "Function not implemented")

    source = as_parquet(tmp_path / "in.parquet", id=[1, 2])
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "link", refuse)
    for _ in range(2):
        assert convert(source, tmp_path / "out/p", "--overwrite").status == 0
    assert rows_at(tmp_path / "out") == [{"id": 1}, {"id": 2}]
    assert not list(tmp_path.glob("out/.*"))


@pytest.mark.parametrize("loses_a_shard", [False, True])
def test_a_retried_commit_downloads_no_moved_shard(s3, monkeypatch, loses_a_shard):
    write_set(s3.url("p"), [[b"old"]] * 3, options=s3.options)
    new = [stage(s3.url("p"), [[b"new"]] * 3, options=s3.options)]

    def stop_after_two(moves, guard):
        _moving.move_all(moves[:2], guard)
        if loses_a_shard:
            _moving.remove(moves[2].source)
        raise tfio.StorageError("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(_commit, "move_all", stop_after_two)
        with pytest.raises(tfio.StorageError, match="Stopped"):
            _commit.commit(new)
    downloads = []
    read = _moving.read_chunks
    monkeypatch.setattr(_moving, "read_chunks", lambda file: downloads.append(file) or read(file))
    if loses_a_shard:
        # The old shard has the new one's name and size, and must not pass for it.
        with pytest.raises(tfio.StorageError, match="is gone"):
            _commit.commit(new)
    else:
        _commit.commit(new)
        assert list(tfio.read_records(s3.url("p-*"), storage_options=s3.options)) == [b"new"] * 3
        assert downloads == []


def with_free_disk(monkeypatch, free):
    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=free()))


def test_partitions_are_written_early_when_the_disk_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_tfio.datasets._partition_writer.HELD_BYTES", 1)
    source = as_parquet(tmp_path / "in.parquet", id=range(20_000), key=[0, 1] * 10_000)
    counts = []
    for free in 1 << 40, 1000:
        with_free_disk(monkeypatch, lambda free=free: free)
        assert convert(source, tmp_path / f"{free}/p", "--partition-by=key").status == 0
        assert len(rows_at(tmp_path / str(free))) == 20_000
        counts.append(len(list(tmp_path.glob(f"{free}/key=0/p-*"))))
    assert counts[0] == 1 < counts[1]


def test_the_model_cache_gives_up_old_models_for_room(s3, doubler, tmp_path, monkeypatch):
    monkeypatch.setenv("BEAM_TFIO_MODEL_CACHE", str(tmp_path))
    for name in "old", "recent", "not-ours":
        (tmp_path / name).mkdir()
        if name != "not-ours":
            (tmp_path / f"{name}.lock").touch()
        if name != "recent":
            os.utime(tmp_path / name, (1, 1))
    model, _ = locate(Location(s3.upload(doubler, "model"), s3.options))
    with_free_disk(monkeypatch, lambda: 10)
    with pytest.raises(tfio.ModelError, match="larger disk"):
        local_path(model)
    assert sorted(path.name for path in tmp_path.glob("*/")) == ["not-ours", "recent"]


@pytest.mark.slow
def test_after_the_image_s_build_a_job_compiles_nothing(tmp_path):
    # A copy, because the build changes the times of the sources.
    unbuilt = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "beam_tfio", tmp_path / "beam_tfio", ignore=unbuilt)
    image = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": str(tmp_path)}

    def caches_after(*arguments):
        subprocess.run([sys.executable, *arguments], env=image, cwd=tmp_path, check=True)
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}

    built = caches_after(ROOT / "dataflow/compile_kernels.py")
    as_parquet(tmp_path / "in.parquet", id=range(500_000))
    job = "-m", "beam_tfio", "convert", "--input=in.parquet", "--output=out/p"
    assert len(built) >= 8
    assert caches_after(*job) == built
