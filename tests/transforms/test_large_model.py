"""One copy of a model for all of a machine's worker processes."""

import re

import apache_beam as beam
import pytest

import beam_tfio as tfio
from tests.support.oracles import example, json_lines, write
from tests.support.running import cli_process, collect, counter, pipeline, run, workers


def shards(directory):
    for part in range(6):
        write(directory / f"{part}", [example(id=n, x=float(n)) for n in range(part, 60, 6)])
    write(directory / "bad", [example(id=-1, x=-1.0)])
    return directory


@pytest.mark.slow
def test_three_processes_load_one_copy_and_bad_rows_are_still_found(tmp_path, doubler):
    records = pipeline(*workers(3, "multi_processing")) | tfio.ReadFromTFRecord(shards(tmp_path))
    predict = tfio.Predict(doubler, keep="id", large_model=True).with_exception_handling()
    rows, failures = records | predict
    processes = rows | beam.Map(lambda _: __import__("os").getpid())
    result, rows, failures, processes = run(rows, failures, processes)
    assert sorted((row["id"], row["y"]) for row in rows) == [(n, 2.0 * n) for n in range(60)]
    assert ["the model rejected it" in failure.reason for failure in failures] == [True]
    assert len(set(processes)) == 3
    assert counter(result, "model_loads") == 1


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--resume"]], ids=str)
def test_the_command_shares_too(tmp_path, doubler, flags):
    job = f"--model={doubler}", f"--input={shards(tmp_path / 'in')}", f"--output={tmp_path}/out/p"
    ran = cli_process("predict", *job, "--workers=2", "--large-model", "--max-errors=1", *flags)
    assert (ran.status, ran.err) == (0, "")
    assert re.search(r"rows failed +1\b", ran.out)
    assert sorted(row["y"] for row in json_lines(tmp_path / "out", "p-*")) == list(range(0, 120, 2))


def test_one_process_needs_no_other(doubler):
    records = [example(x=1.0)]
    assert list(tfio.local_predict(doubler, records, large_model=True)) == [{"y": 2.0}]
    dofn = tfio.LocalPredictDoFn(doubler, large_model=True)
    assert collect(pipeline() | beam.Create(records) | beam.ParDo(dofn)) == [{"y": 2.0}]
