"""--sync gives what a fresh run would, and redoes only what is affected."""

import json
import shutil
import textwrap
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.yaml import yaml_transform

import beam_tfio as tfio
from beam_tfio.storage import _listed_file, _reading
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._moving import remove
from tests.support.manual import ROOT
from tests.support.models import export_doubler
from tests.support.nights import done, ids, put, refused, rows, run, stored
from tests.support.running import cli, collect, convert, counter, pipeline
from tests.support.running import run as run_pipeline


def night(number, factor=1):
    lines = [f"{10 * number + i},{i % 2},{factor * (i + 1)}\n" for i in range(6)]
    put(f"in/{number}.csv", "id,k,x\n" + "".join(lines) + f"{number},bad,row,here\n")


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--format tfrecord --split a=0.5,b=0.5 --shuffle",
        "--format parquet --partition-by k --split a=0.5,b=0.5 --resume",
        "--format csv --compression gzip --num-shards 2 --where x>1",
    ],
)
@pytest.mark.slow
def test_corrections_and_removals(flags):
    flags += " --max-errors 9"
    night(1)
    done(f"--sync {flags}")
    untouched = {path: content for path, content in stored("p*").items() if content}
    for number in (2, 3):
        night(number)
        done(f"--sync {flags}")
    night(2, factor=7)
    Path("in/3.csv").unlink()
    night(4)
    report = done(f"--sync {flags}")
    for line in ("added        1 input file: in/4.csv", "redone       1 input file: in/2.csv"):
        assert line in report
    assert untouched.items() <= stored("p*").items()
    assert "Nothing to do" in done(f"--sync {flags}")
    assert cli("verify", "out").status == 0
    done(flags, output="fresh/p")
    sets = ["**/p-a-*", "**/p-b-*"] if "--split" in flags else ["**/p-*"]
    for pattern in (*sets, "p.failures-*"):
        synced, fresh = (tfio.open_dataset(f"{top}/{pattern}") for top in ("out", "fresh"))
        assert sorted(map(repr, synced)) == sorted(map(repr, fresh))


def test_with_nothing_to_do_no_data_file_is_opened(monkeypatch):
    put("rows.csv", "id\n" + "".join(f"{i:0200}\n" for i in range(50_000)))
    assert convert("rows.csv", "in/big", "--compression=none").status == 0
    done("--sync")
    opened, open_file = [], _listed_file.open_file
    monkeypatch.setattr(
        _reading, "open_file", lambda file: opened.append(file.name) or open_file(file)
    )
    assert "Nothing to do" in done("--sync")
    assert {name.rpartition(".")[2] for name in opened} == {"json", "ledger"}
    opened.clear()
    assert len(list(tfio.open_dataset("out"))) == 50_000
    assert not [name for name in opened if name.endswith(".ledger")]


def test_a_dry_run_shows_the_plan_and_writes_nothing():
    for number in (1, 2, 3):
        put(f"in/{number}.csv", f"id\n{number}\n")
        done("--sync")
    put("in/2.csv", "id\n20\n")
    Path("in/3.csv").unlink()
    put("in/4.csv", "id\n4\n")
    before = stored("*")
    lines = [" ".join(line.split()) for line in done("--sync --dry-run").splitlines()]
    assert lines[3:5] == ["would add 1 input file: in/4.csv", "would redo 1 input file: in/2.csv"]
    assert (lines[5].startswith("would remove 1"), lines[5].endswith("in/3.csv")) == (True, True)
    assert "3 earlier rows" in done("--overwrite --dry-run")
    assert stored("*") == before


def test_a_file_that_spark_rewrites_under_a_new_name():
    put("in/dt=1/part-aaa.csv", "id\n1\n2\n")
    done("--append --partition-by dt")
    Path("in/dt=1/part-aaa.csv").unlink()
    put("in/dt=1/part-bbb.csv", "id\n1\n2\n")
    message = refused("--append --partition-by dt")
    assert all(word in message for word in ("part-aaa.csv is gone", "--sync", "--allow-missing"))
    done("--sync --partition-by dt")
    assert ids() == [1, 2]


@pytest.mark.parametrize("mode", ["--append", "--sync"])
def test_inputs_that_were_cleared_away_may_keep_their_rows(mode):
    put("in/1.csv", "id\n1\n")
    done(mode)
    Path("in/1.csv").unlink()
    put("in/2.csv", "id\n2\n")
    done(f"{mode} --allow-missing-inputs")
    assert ids() == [1, 2]
    assert "1.csv" in refused("--sync --allow-missing-inputs --add y=1")


@pytest.mark.parametrize("pattern", ["day{}", "day{}/*.csv", "day{}/**", "day{}/part.csv"])
@pytest.mark.parametrize("mode", ["--append", "--sync"])
def test_each_night_may_read_another_folder(mode, pattern):
    for day in (1, 2):
        put(f"day{day}/part.csv", f"id\n{day}\n")
        done(mode, source=pattern.format(day))
        shutil.rmtree(f"day{day}")
    assert ids() == [1, 2]


def test_an_entry_is_not_redone_without_all_of_its_files():
    put("a/1.csv", "id\n1\n")
    put("b/2.csv", "id\n2\n")
    done("--sync --input b", source="a")
    put("a/1.csv", "id\n10\n")
    assert "b/2.csv" in refused("--sync", source="a")
    done("--sync --input b", source="a")
    assert ids() == [2, 10]


def test_several_models_and_one_that_changes(doubler):
    flags = f"--keep id --with-model --model old={doubler} --model new=m"
    put("in/1.csv", "id,x\n1,1\n")
    export_doubler("m", 3.0)
    done(f"--sync {flags}", command="predict")
    put("in/2.csv", "id,x\n2,1\n")
    export_doubler("m", 4.0)
    assert "--allow-new-model" in refused(f"--append {flags}", command="predict")
    done(f"--append --allow-new-model {flags}", command="predict")
    assert [(row["old.y"], row["new.y"]) for row in rows()] == [(2, 3), (2, 4)]
    entries = json.loads(cli("inspect", "out", "--json").out)["entries"]
    assert [(one["input_files"], one["rows"]) for one in entries] == [(1, 1), (1, 1)]
    fingerprints = [entry["models"][1]["fingerprint"] for entry in entries]
    assert [row["new.model_fingerprint"] for row in rows()] == fingerprints
    assert all(one in cli("inspect", "out").out for one in fingerprints)
    assert "redone       1 input file: in/1.csv" in done(f"--sync {flags}", command="predict")
    assert [row["new.y"] for row in rows()] == [4, 4]


def test_other_sets_and_other_steps_are_made_again():
    put("in/1.csv", "id\n" + "".join(f"{i}\n" for i in range(20)))
    for flags in ("--split a=0.5,b=0.5", "--split a=0.5,c=0.5", "", "--where id<5"):
        done(f"--sync {flags}")
        assert ids() == list(range(5 if "where" in flags else 20))
    assert "another format" in refused("--sync --format csv")
    assert sorted(path.name[:3] for path in stored("*")) == ["_p-", "_p.", "p-0"]


def test_one_set_of_a_split_is_not_synced_alone():
    put("in/1.csv", "id\n" + "".join(f"{i}\n" for i in range(20)))
    done("--sync --split a=0.5,b=0.5")
    assert "p-b-SSSSS" in refused("--sync", output="out/p-a")


def test_a_tree_of_files_with_a_vocabulary():
    job = "--sync --input-format folders --vocabulary labels"
    put("in/cat/1.txt", "a")
    put("in/dog/2.txt", "b")
    done(job)
    assert "Nothing to do" in done(job)
    Path("in/dog/2.txt").rename("in/cat/2.txt")
    done(job)
    assert [(row["label"], row["label_id"]) for row in rows()] == [("cat", 0)] * 2
    put("labels", "dog\ncat\n")
    done(job)
    assert [row["label_id"] for row in rows()] == [1, 1]


def test_a_condition_on_the_date_is_never_taken_for_the_same():
    put("in/1.csv", "id\n1\n")
    done("--sync --where", "current_date > '2000-01-01'")
    assert "redone" in done("--sync --where", "current_date > '2000-01-01'")


def test_a_set_that_loses_all_of_its_rows_is_still_there():
    put("in/0.csv", "id\n")
    done("--sync --format parquet")
    put("in/1.csv", "id\n1\n")
    done("--sync --format parquet")
    Path("in/1.csv").unlink()
    done("--sync --format parquet")
    assert list(tfio.open_dataset("out/p-*")) == []


def test_each_task_of_a_resumable_job_can_be_redone_alone(monkeypatch):
    monkeypatch.setattr("beam_tfio.datasets._file_set._MIN_PART_BYTES", 1)
    Path("in").mkdir()
    for number in range(8):
        pq.write_table(pa.table({"id": [number]}), f"in/{number}.parquet")
    done("--sync --resume")
    pq.write_table(pa.table({"id": [70, 71]}), "in/7.parquet")
    assert "in/0.parquet" not in done("--sync")
    assert ids() == [*range(7), 70, 71]


@pytest.mark.parametrize(
    "harm",
    [Path.unlink, lambda path: path.write_text(""), lambda path: shutil.rmtree(path.parent)],
    ids=["deleted", "emptied", "its partition deleted"],
)
def test_a_damaged_output(harm):
    put("in/1.csv", "id,k\n1,1\n2,2\n")
    job = "--partition-by k --resume"
    done(job)
    for remedy in ("--sync", "--overwrite"):
        harm(next(Path("out/k=1").glob("p-*")))
        ran = cli("verify", "out")
        assert (ran.status, "k=1/p-00000" in ran.err) == (1, True)
        for flags in (job, f"{job} --append")[remedy == "--overwrite" :]:
            message = refused(flags)
            assert ("k=1/p-00000" in message, "--sync" in message) == (True, True)
        done(f"{job} {remedy}")
        assert (ids(), cli("verify", "out").status) == ([1, 2], 0)


def test_a_stray_shard_is_neither_counted_nor_removed():
    put("in/1.csv", "id\n1\n")
    done("--sync")
    put("out/p-00007-of-00008.jsonl", '{"id": 1}\n')
    assert "p-00007-of-00008.jsonl" in refused("--sync")


def test_on_s3(s3):
    job = ["convert", "--output", s3.url("out/p"), "--format=jsonl", "--sync", *s3.flags]
    for name, text in (("1.csv", "id\n1\n"), ("2.csv", "id\n2\n"), ("1.csv", "id\n10\n")):
        s3.put(f"in/{name}", text.encode())
        assert cli(*job, "--input", s3.url("in")).status == 0
    s3.put("moved/1.csv", s3.get("in/1.csv"))
    for name in ("in/1.csv", "in/2.csv"):
        remove(Location(s3.url(name), s3.options))
    s3.put("moved/2.csv", b"id\n20\n")
    ran = cli(*job, "--input", s3.url("moved"))
    assert "rows out     1\n" in ran.out, ran.err
    found = tfio.open_dataset(s3.url("out"), storage_options=s3.options)
    assert sorted(row["id"] for row in found) == [10, 20]


def times(row, factor):
    return row | {"x": row["x"] * factor}


@pytest.mark.parametrize("is_resumable", [False, True])
def test_a_pipeline_reads_only_what_it_must(is_resumable):
    def sync(factor):
        steps = (
            tfio.ReadFromTable("in", unseen_by="out/p")
            | beam.Map(times, factor)
            | tfio.WriteToTable("out/p", if_exists="sync")
        )
        result, _ = run_pipeline(pipeline() | (tfio.Resumable(steps) if is_resumable else steps))
        return counter(result, "rows_read"), [row["x"] for row in rows()]

    put("in/1.csv", "id,x\n1,1\n")
    assert sync(2) == (1, [2])
    put("in/2.csv", "id,x\n2,2\n")
    assert sync(2) == (1, [2, 4])
    assert sync(2) == (0, [2, 4])
    put("in/1.csv", "id,x\n1,5\n")
    assert sync(2) == (1, [10, 4])
    put("in/3.csv", "id,x\n3,0.5\n")
    assert sync(2) == (3, [10.0, 4.0, 1.0])
    assert sync(3) == (3, [15.0, 6.0, 1.5])


def test_a_pipeline_that_joins_rows_makes_all_of_them_again():
    def sync(**options):
        count = beam.combiners.Count.Globally().without_defaults()
        total = pipeline() | tfio.ReadFromTable("in", **options) | count
        collect(
            total | beam.Map(lambda n: {"id": n}) | tfio.WriteToTable("out/p", if_exists="sync")
        )

    for number, options in enumerate([{}, {"unseen_by": "out/p"}, {}], 1):
        put(f"in/{number}.csv", "x\n1\n")
        sync(**options)
        assert ids() == [number]


def test_rows_that_come_from_no_file_replace_the_earlier_ones():
    for number in (1, 2):
        sink = tfio.WriteToTable("out/p", if_exists="sync")
        collect(pipeline() | beam.Create([{"id": number}]) | sink)
    assert ids() == [2]


def test_a_pipeline_with_a_split():
    def sync():
        sets = pipeline() | tfio.ReadFromTable("in", unseen_by="out/p")
        sinks = {
            name: tfio.WriteToTable(f"out/p-{name}", if_exists="sync") for name in ("tr", "te")
        }
        return sets | tfio.Split({"tr": 0.5, "te": 0.5}), sinks

    for name, first in (("1", 0), ("2", 20), ("1", 40)):
        put(f"in/{name}.csv", "id\n" + "".join(f"{first + i}\n" for i in range(20)))
        sets, sinks = sync()
        collect(sets | tfio.WriteTogether(sinks))
    assert ids() == list(range(20, 60))
    sets, sinks = sync()
    with pytest.raises(tfio.OptionError, match="WriteTogether"):
        sets["tr"] | sinks["tr"]


def test_from_yaml(doubler):
    text = f"""
        pipeline:
          type: chain
          transforms:
            - {{type: TfioReadFromTable, config: {{path: in, unseen_by: out/p}}}}
            - {{type: TfioPredict, config: {{model: "{doubler}", keep: [id], with_model: true}}}}
            - {{type: TfioWriteToTable, config: {{path: out/p, if_exists: sync}}}}
        providers:
          - include: {ROOT}/transforms/beam_tfio.yaml
    """
    for name, x in ((1, 1), (2, 2), (1, 5)):
        put(f"in/{name}.csv", f"id,x\n{name},{x}\n")
        before = stored("p-00001*")
        with pipeline() as p:
            yaml_transform.expand_pipeline(p, textwrap.dedent(text))
    assert [(row["y"], len(row["model_fingerprint"])) for row in rows()] == [(10, 32), (4, 32)]
    assert stored("p-00001*") == before != {}


def test_two_modes_or_an_idle_flag_are_refused():
    put("in/1.csv", "id\n1\n")
    for flags in ("--sync --append", "--allow-missing-inputs", "--sync --limit 1"):
        assert run(flags).status == 2
