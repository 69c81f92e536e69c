"""A job that is stopped at any moment and run again gives each row and each failure once."""

import itertools
import json
import logging
import random
import subprocess
import time
from pathlib import Path

import apache_beam as beam
import pytest

import beam_tfio as tfio
from beam_tfio.steps._loop import Loop
from beam_tfio.steps.resuming import _checkpoints
from tests.support.models import export, export_doubler, spec
from tests.support.oracles import example, json_lines, write
from tests.support.running import (
    COMMAND,
    cli,
    cli_process,
    collect,
    counter,
    pipeline,
    run,
    workers,
)

ROWS = 1500
BAD = range(7, ROWS, 97)
OFTEN = ["--resume", "--checkpoint-interval", "0.000001"]


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Some rows to each checkpoint, and not one checkpoint for each.
    monkeypatch.setattr("beam_tfio.steps.resuming._tasks._LEAST_SLICE_ROWS", 100)
    lines = [f"{i},{i % 3},{i}" + ",extra" * (i in BAD) + "\n" for i in range(ROWS)]
    Path("csv").mkdir()
    for index, start in enumerate(range(0, ROWS, 300)):
        Path(f"csv/{index}.csv").write_text("id,k,x\n" + "".join(lines[start : start + 300]))
    write(
        "one.gz",
        [example(id=i, k=i % 3, x=-1.0 if i in BAD else float(i)) for i in range(ROWS)],
        "gzip",
    )


def stopped_at(step, action, *, method=(_checkpoints.Checkpoints, "save")):
    """Whether the action ended before that call of the method."""
    calls, original = itertools.count(), getattr(*method)

    def stopping(*arguments):
        if next(calls) >= step:
            raise RuntimeError("stopped")
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*method, stopping)
        try:
            action()
        except RuntimeError as error:
            if "stopped" not in str(error):
                raise
            return False
    return True


def assert_each_once(pattern, failures, **options):
    assert sorted(row["id"] for row in tfio.open_dataset(pattern, **options)) == [
        i for i in range(ROWS) if i not in BAD
    ]
    places = [
        (row["source_file"], row["source_offset"]) for row in tfio.open_dataset(failures, **options)
    ]
    assert len(set(places)) == len(places) == len(BAD)


JOBS = {
    "plain": ("convert --input csv --format csv", "p-*"),
    "splits and partitions": ("convert --input csv --split a=0.5,b=0.5 --partition-by k", "*/p-*"),
    "one gzip file, two models": (
        "predict --input one.gz --model a=m --model b=m --keep id --format parquet",
        "p-*",
    ),
}


@pytest.mark.parametrize(("job", "shards"), JOBS.values(), ids=JOBS)
def test_stopping_again_and_again(job, shards, doubler):
    Path("m").symlink_to(doubler)
    command, chance, runs = (
        [*job.split(), "--output", "out/p", "--max-errors", 99, *OFTEN],
        random.Random(0),
        [],
    )
    moments = [
        (_checkpoints.Checkpoints, "save"),
        (Loop, "pass_on"),
        (Loop, "finish"),
    ]
    stops = 0
    while not stopped_at(
        chance.randrange(12), lambda: runs.append(cli(*command)), method=chance.choice(moments)
    ):
        stops += 1
        assert stops < 40
    assert (stops > 2, runs[-1].status, "resumed" in runs[-1].out) == (True, 0, True), runs[-1]
    assert_each_once(f"out/{shards}", "out/p.failures-*")
    assert not list(Path("out").glob(".*"))
    again = cli(*command)
    assert (again.status, "complete already" in again.err) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("is_remote", [False, True], ids=["local disk", "S3"])
def test_killing_the_process(is_remote, request):
    store = request.getfixturevalue("s3") if is_remote else None
    top, options = (store.url("out"), store.options) if store else ("out", {})
    Path("slow.py").write_text(
        "import time\ndef step(table):\n    time.sleep(len(table) / 200)\n    return table\n"
    )
    command = [
        *COMMAND,
        "convert",
        "--input",
        "csv",
        "--output",
        f"{top}/p",
        "--map",
        "slow:step",
        "--max-errors",
        "99",
    ]
    command += ["--resume", "--checkpoint-interval", "0.3", "--partition-by", "k"]
    command += [
        f"--output-storage-option={name}={json.dumps(value)}" for name, value in options.items()
    ]
    kills = 0
    for seconds in itertools.count(5, 0.9):
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
            break
        except subprocess.TimeoutExpired:
            kills += 1
    assert (kills > 1, done.returncode) == (True, 0), done.stderr
    assert_each_once(f"{top}/*/p-*", f"{top}/p.failures-*", storage_options=options)


def scoring(model, factor=1, **options):
    def steps(begin):
        rows = (
            begin
            | tfio.ReadExamples("one.gz")
            | beam.Map(lambda row: row | {"x": row["x"] * factor})
        )
        rows, failures = rows | tfio.Predict(model, keep="id").with_exception_handling(
            max_errors=99
        )
        places = failures | "Places" >> beam.Map(
            lambda one: {"source_file": "", "source_offset": one.instance["id"]}
        )
        sinks = {"rows": tfio.WriteToTable("out/p"), "failures": tfio.WriteToTable("out/failed")}
        return {"rows": rows, "failures": places} | tfio.WriteTogether(sinks)

    return tfio.Resumable(steps, checkpoint_interval=1e-6, **options)


def test_a_pipeline_with_a_step_of_its_own_goes_on_with_more_workers(doubler):
    assert not stopped_at(10, lambda: collect(pipeline() | scoring(doubler)))
    result, _ = run(pipeline(*workers(2)) | scoring(doubler))
    assert counter(result, "rows_predicted") + counter(result, "rows_failed") == ROWS - 1000
    assert_each_once("out/p-*", "out/failed-*")


def test_bundles_that_run_twice_and_one_that_finishes_after_the_commit(doubler, monkeypatch):
    from beam_tfio.transforms.resume._resumable import RunTask

    attempts, process = [], RunTask.process

    def twice(self, task):
        attempts.append((self, task))
        with (
            monkeypatch.context() as patch
        ):  # The other attempt began first, and is cut at other places.
            patch.setattr(_checkpoints.Checkpoints, "chain", lambda *_: [])
            patch.setattr(self, "_interval", 60)
            patch.setattr(self, "_runner", None)
            list(process(self, task))
        yield from process(self, task)

    assert not stopped_at(3, lambda: collect(pipeline() | scoring(doubler)))
    monkeypatch.setattr(RunTask, "process", twice)
    collect(pipeline() | scoring(doubler))
    before = {path: path.read_bytes() for path in Path("out").glob("[!.]*")}
    for late, task in attempts:
        list(process(late, task))
    assert {path: path.read_bytes() for path in Path("out").glob("[!.]*")} == before
    assert_each_once("out/p-*", "out/failed-*")


@pytest.mark.parametrize("change", ["input", "model", "function"])
def test_what_has_changed_is_named_and_nothing_stale_is_used(change, caplog):
    assert not stopped_at(5, lambda: collect(pipeline() | scoring(export_doubler("m"))))
    if change == "input":
        write("one.gz", [example(id=1, k=0, x=2.0)], "gzip")
    with caplog.at_level(logging.WARNING):
        collect(
            pipeline()
            | scoring(
                export_doubler("n", 4.0) if change == "model" else "m", 1 + (change == "function")
            )
        )
    assert {"input": "one.gz", "model": "the step Predict", "function": "the step Map"}[
        change
    ] in caplog.text
    assert all(row["y"] == 4 * row["id"] for row in json_lines(Path("out"), "p-*"))


@pytest.mark.parametrize("option", ["fill", "constants", "pad"])
def test_a_changed_value_is_noticed_though_its_name_looks_like_a_secret(option, caplog):
    # The model gives the second token, which comes from the option in each case.
    specs = spec([None]), spec([None, 2], "string", "token")
    model = export("m", lambda x, token: {"y": token[:, 1]}, *specs)
    fields = {"pad": {"token": ["first"]}, "fill": {"token": None}}.get(option, {})

    def job(text):
        value = text if option == "pad" else ["first", text]
        steps = (
            tfio.ReadExamples("one.gz")
            | beam.Map(lambda row: row | fields)
            | tfio.Predict(model, **{option: {"token": value}})
            | tfio.WriteToTable("out/p")
        )
        return tfio.Resumable(steps, checkpoint_interval=1e-6)

    assert not stopped_at(5, lambda: collect(pipeline() | job("old")))
    collect(pipeline() | job("new"))
    assert "the step Predict" in caplog.text
    assert json_lines(Path("out"), "p-*") == [{"y": "new"}] * ROWS


def times(row, factor):
    return row | {"x": row["x"] * factor}


@pytest.mark.parametrize(
    "steps",
    [
        [beam.Map(times, factor=2), beam.Map(times, factor=3)],
        [tfio.AddColumns(x="k * 3", k="id"), tfio.AddColumns(k="id", x="k * 3")],
    ],
    ids=["a keyword", "the order of expressions"],
)
def test_a_step_with_other_arguments_starts_from_nothing(steps, caplog):
    def job(step):
        sink = tfio.WriteToTable("out/p")
        return tfio.Resumable(tfio.ReadExamples("one.gz") | step | sink, checkpoint_interval=1e-6)

    assert not stopped_at(5, lambda: collect(pipeline() | job(steps[0])))
    collect(pipeline() | job(steps[1]))
    assert "Starting from nothing" in caplog.text
    assert all(r["x"] == 3 * r["id"] for r in json_lines(Path("out"), "p-*") if r["id"] not in BAD)


def test_a_command_sees_an_edit_to_a_module_that_its_function_imports(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("steps.py").write_text(
        "import os\n"
        "from settings import FACTOR\n"
        "def scale(table):\n"
        "    ids = table['id'].to_numpy()\n"
        "    assert ids.max() < int(os.environ['STOP'])\n"
        "    return {'id': ids, 'y': FACTOR * ids}\n"
    )
    command = ["convert", "--input=one.gz", "--output=out/p", "--format=jsonl", *OFTEN]
    runs = []
    for factor, stop in [(2, 600), (3, 900), (3, ROWS)]:
        Path("settings.py").write_text(f"FACTOR = {factor}")
        monkeypatch.setenv("STOP", str(stop))
        runs.append(cli_process(*command, "--map=steps.py:scale"))
    assert ["Starting from nothing" in ran.err for ran in runs] == [False, True, False]
    assert "resumed" in runs[-1].out
    assert sorted(row["y"] for row in json_lines(Path("out"), "p-*")) == [*range(0, 3 * ROWS, 3)]


def test_a_job_that_met_too_many_bad_rows_goes_on_with_a_higher_limit():
    command = ["convert", "--input", "csv", "--output", "out/p", *OFTEN]
    assert "More than 3 rows failed" in cli(*command, "--max-errors", 3).err
    assert "resumed" in cli(*command, "--max-errors", 99).out
    assert_each_once("out/p-*", "out/p.failures-*")


def test_checkpoints_keep_pace_with_a_slow_step(monkeypatch):
    times, save = [], _checkpoints.Checkpoints.save
    monkeypatch.setattr(
        _checkpoints.Checkpoints, "save", lambda *a: times.append(a[2].stop.rows) or save(*a)
    )
    slow = tfio.MapBatches(lambda table: time.sleep(len(table) / 1000) or table)
    collect(
        pipeline()
        | tfio.Resumable(
            tfio.ReadExamples("one.gz") | slow | tfio.WriteToTable("out/p"), checkpoint_interval=0.2
        )
    )
    assert 0 < times[0] <= 300


@pytest.mark.parametrize("flags", ["--shuffle", "--limit 5", "--num-shards 2"])
def test_what_cannot_be_resumed_is_refused_before_any_work(flags):
    ran = cli("convert", "--input", "csv", "--output", "out/p", "--resume", *flags.split())
    assert (ran.status, flags.split()[0] in ran.err, Path("out").exists()) == (2, True, False)
    with pytest.raises(tfio.OptionError, match=r"Shuffle.* cannot be resumed"):
        pipeline() | tfio.Resumable(
            tfio.ReadExamples("one.gz") | tfio.Shuffle() | tfio.WriteToTable("out/p")
        )


@pytest.mark.parametrize(
    "remover",
    ["recover out/p --discard", "recover out --discard", "convert --input one.gz --output out/p"],
)
def test_the_leftovers_of_an_abandoned_run_can_be_removed(remover):
    assert not stopped_at(
        9, lambda: cli("convert", "--input", "csv", "--output", "out/p", "--max-errors", 99, *OFTEN)
    )
    assert "has checkpoints" in cli("recover", "out/p").out
    assert cli(*remover.split()).status == 0
    assert not list(Path("out").glob(".*"))
