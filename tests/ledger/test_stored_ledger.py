"""The ledger's file, and what `verify` and `index` make of it."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import duckdb
import pyarrow.parquet as pq
import pytest

from beam_tfio.datasets.ledger import _auditing
from beam_tfio.datasets.writing import _publishing
from beam_tfio.steps.resuming._checkpoints import Checkpoints
from tests.support.nights import done, ids, put, refused, run
from tests.support.oracles import flipped
from tests.support.running import cli

LEDGER = Path("out/_p.ledger")


@pytest.fixture(autouse=True)
def _first_night(_in_empty_directory):
    put("in/1.csv", "id,k\n1,1\n2,2\n")


def edit_footer(change):
    table = pq.read_table(LEDGER)
    document = json.loads(pq.read_metadata(LEDGER).metadata[b"beam-tfio-ledger"])
    change(document)
    pq.write_table(
        table.replace_schema_metadata({"beam-tfio-ledger": json.dumps(document)}), LEDGER
    )


def test_duckdb_can_query_it():
    done("--partition-by k")
    found = duckdb.sql(f"SELECT url, size, rows, partitions FROM read_parquet('{LEDGER}')")
    assert found.fetchall() == [(str(Path("in/1.csv").absolute()), 13, "all", ["k=1/", "k=2/"])]


def test_a_later_version_is_refused():
    done()
    edit_footer(lambda document: document.update(version=2))
    assert "Upgrade beam-tfio" in refused("--sync")


def reach_outside(document):
    (shards,) = document["entries"][0]["shards"].values()
    shards[0][0] = "../in/1.csv"


@pytest.mark.parametrize(
    "harm",
    [
        lambda: LEDGER.write_bytes(LEDGER.read_bytes()[:-20]),
        lambda: LEDGER.write_bytes(flipped(LEDGER.read_bytes(), 40)),
        lambda: edit_footer(reach_outside),
        LEDGER.unlink,
    ],
    ids=["cut", "changed", "a path that leads out", "deleted"],
)
def test_a_ledger_that_is_damaged(harm):
    done()
    harm()
    assert all("--overwrite" in refused(mode) for mode in ("--append", "--sync"))
    assert cli("verify", "out").status == int(LEDGER.exists())
    assert cli("inspect", "out").status == 0
    done("--overwrite")
    assert (ids(), "Nothing to do" in done("--sync")) == ([1, 2], True)


def test_verify_misses_a_set_that_is_gone_with_its_manifest():
    done("--split a=0.5,b=0.5")
    for path in Path("out").glob("*p-b-*"):
        path.unlink()
    ran = cli("verify", "out")
    assert (ran.status, "p-b-00000-of-00001.jsonl is missing" in ran.err) == (1, True)
    assert cli("verify", "out/p-a-*").status == 0


def test_shards_that_were_changed_on_purpose_and_indexed():
    job = "--format tfrecord --append"
    done(job)
    put("in/2.csv", "id,k\n3,1\n")
    done(job)
    Path("out/p-00000-of-00001.tfrecord.gz").unlink()
    assert cli("index", "out/p-*").status == 0
    assert (cli("verify", "out").status, "Nothing to add" in done(job)) == (0, True)


def test_index_updates_the_ledger_once_for_all_partitions():
    job = "--format tfrecord --partition-by k --append"
    done(job)
    put("in/2.csv", "id,k\n3,1\n4,2\n5,3\n")
    done(job)
    for key in (1, 2):
        min(Path(f"out/k={key}").glob("p-*")).unlink()
    assert cli("verify", "out").status == 1
    with mock.patch.object(_auditing, "read_ledger", wraps=_auditing.read_ledger) as read_ledger:
        assert cli("index", "out").status == 0
    assert read_ledger.call_count == 1
    assert cli("verify", "out").out == "OK: 3 sound records in 3 files.\n"
    assert "Nothing to add" in done(job)


def test_after_a_kill_verify_says_that_the_job_can_be_resumed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", lambda *_: 1 / 0)
        with pytest.raises(Exception, match="division"):
            run("--resume")
    assert "It can be resumed" in cli("verify", "out/p-*").out
    done("--resume")
    assert "resumed" not in cli("verify", "out/p-*").out


@pytest.mark.slow
def test_a_stopped_sync_goes_on_in_another_process(monkeypatch):
    done("--sync")
    put("in/1.csv", "id,k\n3,1\n")
    job = ["convert", "--input=in", "--output=out/p", "--format=jsonl", "--sync", "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr(_publishing, "publish", lambda *_: 1 / 0)
        with pytest.raises(Exception, match="division"):
            cli(*job)
    ran = subprocess.run([sys.executable, "-m", "beam_tfio", *job], capture_output=True, text=True)
    assert ("resumed" in ran.stdout, ids()) == (True, [3]), ran.stderr


@pytest.mark.parametrize("mode", ["--append", "--sync", "--overwrite"])
def test_a_commit_that_the_runner_tries_twice(mode, monkeypatch):
    done()
    put("in/2.csv", "id,k\n3,1\n")
    commit, results = _publishing.publish, []

    def twice(*arguments):
        results.append(commit(*arguments))
        results.append(commit(*arguments))

    monkeypatch.setattr(_publishing, "publish", twice)
    done(mode)
    assert (ids(), len(results)) == ([1, 2, 3], 2)
