import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pytest

from tests.support.lakes import Delta, by_id
from tests.support.models import export, spec
from tests.support.oracles import COMPRESS, example, framed, json_lines
from tests.support.programs import wait_for
from tests.support.running import cli, cli_process, rows_at

ROWS = 6000


@pytest.fixture
def slow_model(tmp_path):
    """Takes 2 ms for each row, however fast the machine is."""
    import tensorflow as tf

    def serve(x):
        until = tf.timestamp() + tf.cast(tf.size(x), tf.float64) / 500
        waited = tf.while_loop(
            lambda now: now < until, lambda _: [tf.timestamp()], [tf.timestamp()]
        )
        with tf.control_dependencies(waited):
            return {"y": x * 2}

    return export(tmp_path / "slow", serve, spec([None], "int64"))


def has_written_rows(worker):
    """Whether the process holds a temporary shard open."""
    with contextlib.suppress(psutil.Error):
        return any(".beam-tfio-" in file.path for file in psutil.Process(worker).open_files())
    return False


def test_a_killed_worker_loses_no_row_and_repeats_none(s3, flink, slow_model, tmp_path):
    for part in range(4):
        records = [example(x=i) for i in range(part, ROWS, 4)]
        s3.put(f"in/{part}.gz", COMPRESS["gzip"](framed(records)))
    arguments = ["--model", s3.upload(slow_model, "model"), "--input", s3.url("in"), "--keep=x"]
    arguments += ["--output", tmp_path / "out" / "p"]
    earlier = flink.workers()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(cli_process, "predict", *arguments, *s3.flags, *flink.flags)
        victim = wait_for(lambda: next(filter(has_written_rows, flink.workers() - earlier), None))
        before_the_kill = flink.workers()
        os.kill(victim, signal.SIGKILL)
    assert (job.result().status, job.result().err) == (0, "")
    assert flink.workers() > before_the_kill
    rows = json_lines(tmp_path / "out", "p-*")
    assert sorted((row["x"], row["y"]) for row in rows) == [(i, 2 * i) for i in range(ROWS)]
    assert not list((tmp_path / "out").glob(".beam-tfio-*"))


def test_flink_runner_starts_its_own_job_server(s3, flink):
    source = s3.put("in.csv", b"id\n1\n2\n")
    arguments = ["--input", source, "--output", s3.url("out"), "--format=jsonl", "--num-shards=1"]
    arguments.append("--max_bundle_size=500")  # Known only to the job server.
    ran = cli_process("convert", *arguments, *s3.flags, *flink.flink_runner_flags)
    assert (ran.status, ran.err) == (0, "")
    assert sorted(s3.get("out-00000-of-00001.jsonl").split()) == [b'{"id":1}', b'{"id":2}']


def test_an_option_that_flink_does_not_know_is_refused(s3, flink):
    arguments = ["--input", s3.put("in.csv", b"id\n1\n"), "--output", s3.url("out")]
    jobs = flink.ask("jobs")["jobs"]
    ran = cli("convert", *arguments, *s3.flags, *flink.flags, "--number_of_retries=2")
    assert (ran.status, "--number_of_retries is neither" in ran.err) == (2, True)
    assert len(flink.ask("jobs")["jobs"]) == len(jobs)


def test_a_delta_table_is_read_from_s3(s3, flink, tmp_path):
    table = Delta(tmp_path / "t", pa.table({"id": range(30), "zip": ["01234", "5"] * 15}), ["zip"])
    table.delete(3, 9)
    arguments = ["--input", s3.upload(table.path, "t"), "--output", s3.url("out/p")]
    ran = cli_process("convert", *arguments, "--format=parquet", *s3.flags, *flink.flags)
    assert (ran.status, ran.err) == (0, "")
    assert by_id(rows_at(s3.url("out"), storage_options=s3.options)) == table.rows()
