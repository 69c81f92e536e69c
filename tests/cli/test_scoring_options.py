"""The options of prediction, as flags; and what the output says of how it was made."""

import json
import re
import time
from importlib.metadata import version
from pathlib import Path

import pytest
import tensorflow as tf

from beam_tfio.jobs._output import OutputOptions
from tests.support.models import export, export_doubler, picture, spec
from tests.support.oracles import json_lines
from tests.support.running import cli


@pytest.fixture(autouse=True)
def _in_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("id,a,b,x\n1,1,,0.5\n2,3,4,1.5\n")


def predict(*flags, source="in.csv"):
    return cli("predict", "--input", source, "--output", "out/p", "--overwrite", *flags)


def rows():
    return json_lines(Path("out"), "p-*")


def test_each_option_acts_and_shows_in_a_dry_run():
    def serve(v, k, ids):
        extra = tf.cast(tf.reduce_sum(ids, 1, keepdims=True), tf.float32)
        return {"sum": tf.reduce_sum(v, 1, keepdims=True) * k + extra, "same": v}

    model = export(
        "m",
        serve,
        spec([None, 2], name="v"),
        spec([], name="k"),
        spec([None, None], "int32", "ids"),
    )
    flags = [
        "--model",
        model,
        "--inputs",
        "v=a,b,ids=id",
        "--fill",
        "b=7",
        "--constants",
        "k=10",
        "--pad",
        "ids=0",
    ]
    flags += ["--outputs", "sum=score", "--scalars", "--keep", "id", "--keep", "b"]
    shown = predict(*flags, "--dry-run").out
    for words in (
        "side by side",
        "or else 7",
        "the constant 10",
        "padded with 0",
        "score (float32)",
        "kept: id, b",
    ):
        assert words in shown
    assert predict(*flags).status == 0
    assert rows() == [{"id": 1, "b": None, "score": 81}, {"id": 2, "b": 4, "score": 72}]


def test_a_number_for_an_input_of_text_keeps_its_spelling():
    inputs = spec([None], "string", "tag"), spec([None], name="k"), spec([None], name="b")
    model = export("m", lambda tag, k, b: {"tag": tag, "y": k * b}, *inputs)
    flags = ["--constants", "tag=1.10,k=2.50", "--fill", "b=1e1"]
    assert predict("--model", model, *flags).status == 0
    assert rows() == [{"tag": "1.10", "y": 25}, {"tag": "1.10", "y": 10}]


def test_two_models_and_two_signatures_over_one_read(doubler):
    module = tf.Module()
    module.up, module.down = (
        tf.function(lambda x, by=by: {"y": x + by}, input_signature=[spec([None])], autograph=False)
        for by in (1, -1)
    )
    tf.saved_model.save(module, "both", signatures={"up": module.up, "down": module.down})
    export_doubler("tripler", 3.0)
    models = ["--model", "tripler/", "--model", "a=both", "--model", "b=both"]
    assert (
        predict(
            *models, "--signature", "a=up", "--signature", "b=down", "--then-where", "a.y > 2"
        ).status
        == 0
    )
    assert rows() == [{"tripler.y": 4.5, "a.y": 2.5, "b.y": 0.5}]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model export", "Two models would be called 'export'"),
        ("--load-files a --load-files b", "takes one column"),
        ("--fill x=1 --fill x=2", "has 'x' twice"),
        ("--signature a --signature b", "takes one --signature"),
        ("--model b=export --signature c=s", "called 'c'"),
    ],
)
def test_flags_that_contradict_each_other(doubler, flags, message):
    Path("export").symlink_to(doubler)
    ran = predict("--model", "export", *flags.split())
    assert (ran.status, message in ran.err) == (2, True)


def test_a_value_that_a_later_flag_replaces_is_reported(doubler):
    ran = predict("--model", doubler, "--batch-size", 1, "--batch-size", 2)
    assert (ran.status, "--batch-size takes one value" in ran.err) == (0, True)


def test_the_signature_settles_the_type_of_csv_cells():
    def serve(zip, n):
        return {"zip": zip, "n": n}

    model = export("m", serve, spec([None], "string", "zip"), spec([None], "int64", "n"))
    Path("in.csv").write_text("zip,n\n1.50,007\n75001,010\n")
    assert predict("--model", model).status == 0
    assert rows() == [{"zip": "1.50", "n": 7}, {"zip": "75001", "n": 10}]


def test_a_glob_of_pictures_with_a_damaged_one():
    model = export(
        "m",
        lambda x: {"y": tf.shape(x)[1:2] + tf.zeros(tf.shape(x)[0], tf.int32)},
        spec([None, None, None, 3], "uint8"),
    )
    Path("pets/cat").mkdir(parents=True)
    for name, content in {
        "a.jpg": picture(1, 9, 9),
        "cut.jpg": picture(2, 40, 40)[:300],
        "notes.txt": b"x",
    }.items():
        Path("pets/cat", name).write_bytes(content)
    flags = ["--model", model, "--image-size", "4x5", "--keep", "label,name"]
    ran = predict(*flags, source="pets/*/*.jpg")
    assert (ran.status, "pets/cat/cut.jpg" in ran.err) == (1, True)
    assert predict(*flags, "--max-errors", 1, source="pets/*/*.jpg").status == 0
    assert rows() == [{"label": "cat", "name": "a.jpg", "y": 4}]
    (failure,) = json_lines(Path("out"), "p.failures-*")
    assert failure["source_file"].endswith("pets/cat/cut.jpg")


@pytest.mark.parametrize("file_format", ["parquet", "tfrecord"])
def test_the_output_says_what_made_it_and_holds_no_secret(file_format):
    def made_by():
        ran = predict(
            "--model",
            "versions",
            "--keep",
            "id",
            "--format",
            file_format,
            "--storage-option",
            "token=hunter2",
        )
        text = next(Path("out").glob("_p-*")).read_text() + ran.out
        assert "hunter2" not in text
        (found,) = json.loads(cli("inspect", "out/p-*", "--json").out)["made_by"]
        for shown in (ran.out, cli("inspect", "out/p-*").out):
            assert found["models"][0]["fingerprint"] in shown
        assert re.search(
            r"start-up .* s, model load .* s, reading .* s, model .* s, writing .* s", ran.out
        )
        return found

    export_doubler("versions/7")
    first = made_by()
    (model,) = first["models"]
    assert (first["beam_tfio"], first["inputs"]) == (
        version("beam-tfio"),
        ["in.csv"],
    )
    assert (model["version"], model["signature"], model["options"]) == (
        "7",
        "serving_default",
        {"keep": ["id"]},
    )
    assert model["url"].endswith("versions/7")
    export_doubler("versions/8", 3.0)
    assert made_by()["models"][0]["fingerprint"] != model["fingerprint"]


def test_a_long_job_logs_its_progress(doubler, monkeypatch):
    assert predict("--model", doubler).err == ""
    monkeypatch.setattr("beam_tfio.cli._terminal.PROGRESS_SECONDS", 0)
    assert "progress: 2 rows after" in predict("--model", doubler).err


def test_the_report_s_time_includes_its_start_up(monkeypatch):
    def slow_check(*arguments, **options):
        time.sleep(0.5)
        return check(*arguments, **options)

    check = OutputOptions.check
    monkeypatch.setattr(OutputOptions, "check", slow_check)
    report = cli("convert", "--input", "in.csv", "--output", "out/rows").out
    whole, start_up = (
        re.search(rf"{name} +([\d.]+) s", report)[1] for name in ("time", "start-up")
    )
    assert float(whole) >= float(start_up) >= 0.5


def test_sources_survive_a_function_of_the_user_s(doubler):
    Path("steps.py").write_text("def last(table):\n    return table[-1:]\n")
    flags = "--model", doubler, "--map", "steps.py:last", "--with-source", "--keep", "id"
    assert predict(*flags).status == 0
    (row,) = rows()
    assert row.pop("source_file").endswith("in.csv")
    assert row == {"source_offset": 3, "id": 2, "y": 3}


def test_the_first_rows_show_their_faults_before_the_job_runs(doubler):
    Path("in.csv").write_text("id,x\n1,0.5\n2,much\n")
    refused = predict("--model", doubler)
    assert refused.status == 1
    assert re.search(r"in\.csv.* 3\b.*--max-errors", refused.err)
    assert not Path("out").exists()


def test_a_kept_field_that_no_row_has_is_pointed_out(doubler):
    Path("in.jsonl").write_text('{"x": 1}\n')
    ran = predict("--model", doubler, "--keep", "idd", source="in.jsonl")
    assert "'idd'" in ran.err


def test_an_append_with_no_new_file_runs_no_model(doubler):
    flags = "predict", "--model", doubler, "--input", "in.csv", "--output", "out/p", "--append"
    assert "rows out" in cli(*flags).out
    again = cli(*flags)
    assert (again.status, "rows out" in again.out, rows()) == (0, False, [{"y": 1}, {"y": 3}])


def test_a_dry_run_shows_the_top_classes():
    model = export("model", lambda x: {"scores": x}, spec([None, 3]))
    shown = predict("--model", model, "--inputs", "x=id,a,x", "--top-k", 2, "--dry-run").out
    assert re.findall(r"scores +its top 2 +(\w+)", shown) == ["top_classes", "top_scores"]


def test_the_command_tells_its_version():
    assert cli("--version")[:2] == (0, f"beam-tfio {version('beam-tfio')}\n")
