"""Whole jobs, stopped at every storage call of their commit."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import beam_tfio as tfio
from tests.support.oracles import DECOMPRESS, numbered, unframed, write
from tests.support.programs import wait_for
from tests.support.running import COMMAND, cli

STATUS = {"error": 1, "interrupt": 130, "kill": -signal.SIGKILL}


@pytest.fixture
def run_stopped(tmp_path_factory):
    """A server for each test, so that one which is cut short leaves no answer for the next."""
    with subprocess.Popen(
        [sys.executable, "-m", "tests.support.stopping"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("killed"))},
    ) as server:

        def run(arguments, how, number):
            print(
                json.dumps([list(map(str, arguments)), how, number]), file=server.stdin, flush=True
            )
            return json.loads(server.stdout.readline())

        yield run


def stored(directory):
    """The visible files, read without our readers."""
    files = {path.name: path.read_bytes() for path in directory.glob("[!.]*")}
    # Each run's ledger has an id and a time of its own, so it counts by the shards that it lists.
    footer = pq.read_metadata(directory / "_d.ledger").metadata[b"beam-tfio-ledger"]
    shards = [entry["shards"] for entry in json.loads(footer)["entries"]]
    return files | {"_d.ledger": json.dumps(shards)}


def several_sets(tmp_path):
    """Two splits and their failures, over the same under another codec."""
    (tmp_path / "old.csv").write_text("id\n1\n2\n3\n4\n5\n6\nbad\n")
    (tmp_path / "new.csv").write_text("id\n11\n12\n13\n14\n15\n16\nworse\n")
    (tmp_path / "types").write_text('{"id": "int64"}')
    both = ["--output", f"faulty://{tmp_path}/out/d", "--split=a=0.5,b=0.5", "--max-errors=1"]
    both += ["--schema", tmp_path / "types"]
    return (
        ["--input", tmp_path / "old.csv", *both, "--compression=zstd"],
        ["--input", tmp_path / "new.csv", *both],
    )


def in_place(tmp_path):
    write(tmp_path / "in", numbered(20))
    both = ["--output", f"faulty://{tmp_path}/out/d", "--num-shards=2", "--shuffle"]
    return (
        ["--input", tmp_path / "in", *both, "--seed=1"],
        ["--input", f"faulty://{tmp_path}/out/d-*", *both, "--seed=2"],
    )


@pytest.mark.parametrize("how", STATUS)
@pytest.mark.parametrize("scenario", [several_sets, in_place])
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_job_stopped_at_each_call_of_its_commit(faulty, tmp_path, run_stopped, scenario, how):
    first, second = (["convert", *flags, "--overwrite"] for flags in scenario(tmp_path))
    out, saved = tmp_path / "out", tmp_path / "saved"
    assert cli(*first).status == 0
    old = stored(shutil.copytree(out, saved))
    assert cli(*second).status == 0
    new = stored(out)
    assert any("failures" in name for name in new) == (scenario is several_sets)
    assert not set(old.values()) & set(new.values())

    outcomes = []
    for number in itertools.count():
        shutil.rmtree(out)
        shutil.copytree(saved, out)
        status, err, was_stopped = run_stopped(second, how, number)
        if not was_stopped:
            break
        has_plan = any(out.glob(".beam-tfio-commit-*"))
        if has_plan:
            for patterns in ([out / "d-*"], [out], sorted(out.glob("d-*"))):
                ran = cli("verify", *patterns)
                assert (ran.status, "beam-tfio recover" in ran.err) == (1, True), number
            assert how == "kill" or "beam-tfio recover" in err, number
        else:
            assert stored(out) in (old, new), number
            assert cli("verify", out).status == 0
        assert status == STATUS[how] or (status, stored(out)) == (0, new), (number, err)
        outcomes.append("plan" if has_plan else "new" if stored(out) == new else "old")

        assert cli("recover", faulty.url("out/d")).status == 0
        assert stored(out) == (old if outcomes[-1] == "old" else new), number
        assert how == "error" or not list(out.glob(".beam-tfio-lock-*")), number
    phases = [phase for phase, _ in itertools.groupby(outcomes)]
    assert phases == (["old", "new"] if how == "interrupt" else ["old", "plan", "new"])


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_rerun_in_place_first_finishes_the_commit(faulty, tmp_path, run_stopped, overwrite):
    first, second = (["convert", *flags] for flags in in_place(tmp_path))
    cli(*first)
    for number in itertools.count(12, 2):
        assert run_stopped([*second, "--overwrite"], "kill", number)[0] == STATUS["kill"]
        if any(tmp_path.glob("out/.beam-tfio-commit-*")):
            break
    ran = cli(*second, *["--overwrite"] * overwrite)
    assert "Finished the interrupted commit" in ran.err
    assert (ran.status, "already exists" in ran.err) == ((0, False) if overwrite else (1, True))
    shards = [DECOMPRESS["gzip"](path.read_bytes()) for path in tmp_path.glob("out/d-*")]
    assert sorted(unframed(b"".join(shards))) == numbered(20)


_PAUSE = """
import os, time
replace = os.replace
def slowly(source, target):
    if "-of-" in os.path.basename(target):
        open("committing", "w").close()
        time.sleep(1)
    replace(source, target)
os.replace = slowly
"""


@pytest.mark.slow
def test_ctrl_c_waits_for_a_commit_in_a_worker_process(tmp_path):
    write(tmp_path / "in", numbered(20))
    (tmp_path / "sitecustomize.py").write_text(_PAUSE)
    flags = ["--input=in", "--output=out/d", "--workers=2", "--num-shards=2"]
    with subprocess.Popen(
        # A test run in the background ignores Ctrl-C, and the command would inherit that.
        ["env", "--default-signal=INT", *COMMAND, "convert", *flags],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        start_new_session=True,
    ) as job:
        wait_for((tmp_path / "committing").exists)
        os.killpg(job.pid, signal.SIGINT)
    assert job.returncode == 130
    assert sorted(tfio.read_records(tmp_path / "out")) == numbered(20)
    assert not list(tmp_path.glob("out/.*"))


def test_a_worker_that_dies_as_it_starts_ends_the_job(tmp_path):
    write(tmp_path / "in", numbered(20))
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nif 'WORKER_ID' in os.environ: os._exit(9)"
    )
    ran = subprocess.run(
        [*COMMAND, "convert", "--input=in", "--output=out/d", "--workers=2"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (ran.returncode, "A worker process died" in ran.stderr) == (1, True)
