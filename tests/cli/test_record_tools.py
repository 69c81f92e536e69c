import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import beam_tfio as tfio
from beam_tfio.cli._arguments import build_parser
from beam_tfio.cli._values import size
from beam_tfio.cli.inspecting import _record_lines
from tests.support.oracles import example, flipped, framed, numbered, sequence_example, write
from tests.support.running import COMMAND, cli, on_a_terminal
from tests.support.shards import write_set


def inspect(*arguments):
    ran = cli("inspect", "--json", *arguments)
    assert ran.status == 0, ran.err
    return json.loads(ran.out)


def words(ran):
    return [" ".join(line.split()) for line in ran.out.splitlines()]


def test_inspect_records(tmp_path):
    write(tmp_path / "a", [example(id=1, tags=[b"x", b"y"]), example(id=2, tags=None)], "gzip")
    write(
        tmp_path / "b",
        [example(id=3, tags=[b"x"]), sequence_example({"id": 4}, steps=[[1.0], [2.0]])],
    )
    lines = words(cli("inspect", tmp_path))
    assert lines[:2] == ["files 2", "records 4"]
    assert {"compression gzip, none", "messages Example (3), SequenceExample (1)"} <= set(lines)
    assert lines[-3:] == [
        "id int64 1 100%",
        "steps sequence of float 2 25.0%",
        "tags bytes 1 to 2 50.0%",
    ]
    assert "from a sample of 2 records" in cli("inspect", tmp_path, "--sample", 2).out
    assert inspect(tmp_path)["bytes"] == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert inspect(tmp_path, "--no-count")["records"] is None


def test_inspect_agrees_with_the_corpus(corpus, corpus_manifest):
    for expected in corpus_manifest["records"]:
        found = inspect(corpus / expected["path"])
        kind = (
            expected["message_kind"].removeprefix("tf.")
            if "tf." in expected["message_kind"]
            else "other"
        )
        assert found["messages"] == {kind: expected["records"]}
        assert found["codecs"] == [codec.lower() for codec in expected["compression"]]
    for expected in corpus_manifest["models"]:
        found = inspect(corpus / expected["path"])
        assert found["url"] == str(corpus / expected["checked_dir"])
        for ours, theirs in zip(found["graphs"], expected["meta_graphs"], strict=True):
            assert ours["tags"] == theirs["tags"]
            assert ours["signatures"].keys() == theirs["signatures"].keys() - {
                "__saved_model_init_op"
            }
            for name, signature in ours["signatures"].items():
                for side in ("inputs", "outputs"):
                    for key, tensor in theirs["signatures"][name][side].items():
                        if tensor["shape"] != "absent":
                            shape = tensor["shape"] and [
                                None if n == -1 else n for n in tensor["shape"]
                            ]
                            described = signature[side][key]
                            assert (described["dtype"], described["shape"]) == (
                                tensor["dtype"].removesuffix("_ref"),
                                shape,
                            )


def test_inspect_counts_parameters_as_keras_does(tmp_path):
    import numpy as np
    import tf_keras

    model = tf_keras.Sequential(
        [tf_keras.Input((3,)), tf_keras.layers.Dense(4), tf_keras.layers.BatchNormalization()]
    )
    model.compile("adam", "mse")
    model.fit(np.ones((2, 3)), np.ones((2, 4)), verbose=0)
    for name in ("versions/7", "m.h5"):
        model.save(tmp_path / name)
    for name in ("versions", "m.h5"):
        assert inspect(tmp_path / name)["graphs"][0]["parameters"] == model.count_params()
    assert {
        "versions 7",
        "tags serve",
        "input input_1 float32 [?, 3]".replace("input_1", model.input_names[0]),
    } <= set(words(cli("inspect", tmp_path / "versions")))


def test_cat_is_whole_when_piped(tmp_path):
    records = [
        example(n=list(range(10)), f=[0.1, float("nan")], text=[b"hi", b"\xff"], none=None),
        sequence_example({"id": 1}, steps=[[1], [2, 3]]),
        b"raw",
    ]
    url = write(tmp_path / "data", records)
    assert list(map(json.loads, cli("cat", url).out.splitlines())) == [
        {"f": [0.1, "NaN"], "n": list(range(10)), "none": None, "text": ["hi", {"b64": "/w=="}]},
        {"id": [1], "steps": [[1], [2, 3]]},
        "raw",
    ]
    assert len(cli("cat", url, "-n", 2).out.splitlines()) == 2


def test_cat_gives_each_float_the_digits_that_numpy_does(tmp_path):
    floats = np.random.default_rng(0).integers(0, 1 << 32, 5000, np.uint32).view(np.float32)
    floats = floats[np.isfinite(floats)]
    url = write(tmp_path / "data", [example(f=[*floats.tolist(), -np.inf])])
    assert json.loads(cli("cat", url).out) == {"f": [*map(float, floats.astype(str)), "-Infinity"]}


ORDINARY = [
    example(),
    example(n=[1, -(1 << 63)], f=[0.1, 1e-30, 3e38, -0.0], text=["é\n".encode(), b'"']),
    example(n=7, f=[float("nan"), float("inf"), 0.7], text=[b"\xff"], raw_bytes=b"a"),
    sequence_example({"n": 1}, a=[[0.1], [0.2, 0.3]]),
]
NO_KIND = tf.train.Example(features={"feature": {"n": {}}}).SerializeToString()


@pytest.mark.parametrize("odd", [[], [NO_KIND], [example(n=b"text")], [b"\xff not an Example"]])
def test_cat_prints_the_same_from_columns_as_from_single_records(tmp_path, odd, monkeypatch):
    write(tmp_path / "in", [*ORDINARY, *odd, *ORDINARY])
    shown = []
    for is_scanned in False, True:
        monkeypatch.setattr(_record_lines, "is_worth_scanning", lambda _, answer=is_scanned: answer)
        shown.append(cli("cat", tmp_path / "in").out)
    assert shown[0] == shown[1]
    assert json.loads(shown[1].splitlines()[2])["f"] == ["NaN", "Infinity", 0.7]


def test_cat_prints_the_records_before_a_damaged_one(tmp_path):
    for name in "abc":
        write(tmp_path / name, [example(name=name.encode())])
    (tmp_path / "d").write_bytes(framed([example(name=b"d")])[:-1])
    ran = cli("cat", tmp_path)
    assert (ran.status, ran.out.split()) == (1, [f'{{"name":["{name}"]}}' for name in "abc"])


def test_on_a_terminal_lists_are_shortened_and_text_stays_text(tmp_path):
    name = "[bold]\x1b]0;title\x07\x9b"
    url = write(tmp_path / "data", [example(n=list(range(10)), **{name: name.encode()})])
    assert '"n": [0 1 2 ... 7 8 9]' in on_a_terminal("cat", url)
    for shown in (on_a_terminal("cat", url), on_a_terminal("inspect", url)):
        assert "[bold]" in shown
        assert not {"\x07", "\x9b"} & set(shown)
        assert "\x1b]" not in shown


def test_cat_is_quiet_under_head(tmp_path):
    url = write(tmp_path / "data", numbered(50_000))
    with subprocess.Popen(
        [*COMMAND, "cat", url], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as cat:
        assert cat.stdout.readline() == b'"record 000000"\n'
        cat.stdout.close()
        assert (cat.wait(), cat.stderr.read()) == (0, b"")


def test_verify_reports_every_fault_in_one_run(tmp_path):
    paths = write_set(tmp_path / "data", [numbered(3)] * 4)
    assert cli("verify", tmp_path) == (0, "OK: 12 sound records in 4 files.\n", "")
    (tmp_path / "data-00000-of-00004").unlink()
    write(paths[1], numbered(2))
    (tmp_path / "data-00002-of-00004").write_bytes(flipped(framed(numbered(3)), 45))
    ran = cli("verify", tmp_path)
    assert (ran.status, ran.out) == (1, "")
    for fault in (
        "00000-of-00004 is missing",
        "00001-of-00004 has changed",
        "00002-of-00004, record 2 at",
        "3 faults",
    ):
        assert fault in ran.err


def test_index_makes_foreign_shards_checkable(tmp_path):
    write(tmp_path / "train-00000-of-00002", numbered(3000, 5000))
    write(tmp_path / "train-00001-of-00002", numbered(2), "gzip")
    write(tmp_path / "part-07.gz", [], "gzip")
    assert "No manifest lists 3 files" in cli("verify", tmp_path).out
    assert words(cli("index", tmp_path)) == [
        f"{tmp_path}/_part-SS.gz.manifest.json: 1 file, 0 records",
        f"{tmp_path}/_train-SSSSS-of-NNNNN.manifest.json: 2 files, 3,002 records",
    ]
    assert cli("verify", tmp_path).out == "OK: 3,002 sound records in 3 files.\n"
    manifest = json.loads((tmp_path / "_train-SSSSS-of-NNNNN.manifest.json").read_text())
    assert len(manifest["shards"][0]["segments"]) >= 3
    (tmp_path / "train-00001-of-00002").unlink()
    with pytest.raises(tfio.ManifestError):
        tfio.read_records(tmp_path)
    assert cli("index", tmp_path / "train-*").status == cli("verify", tmp_path).status == 0


@pytest.mark.parametrize("command", ["index", "verify", "inspect", "cat"])
def test_more_sets_in_a_directory_cause_no_more_listings(tmp_path, command):
    def listings_for(sets):
        directory = tmp_path / str(sets)
        directory.mkdir()
        for number in range(sets):
            write(directory / f"{number}.gz", [example(id=number)], "gzip")
        assert len(words(cli("index", directory))) == sets
        with mock.patch.object(os, "scandir", wraps=os.scandir) as scandir:
            assert cli(command, directory).status == 0
        return sum(str(directory) in str(call) for call in scandir.call_args_list)

    assert 0 < listings_for(2) == listings_for(20)


def test_index_keeps_the_split_points_of_our_gzip_and_refuses_damage(tmp_path, small_segments):
    paths = write_set(tmp_path / "data", [numbered(30)] * 2, "gzip")
    (manifest,) = tmp_path.glob("_*")
    before = manifest.read_bytes()
    assert cli("index", paths[0]).status == 0
    assert manifest.read_bytes() == before
    (tmp_path / "data-00001-of-00002").write_bytes(b"not records at all")
    assert cli("index", tmp_path).status == 1
    assert manifest.read_bytes() == before


def test_commands_without_a_pipeline_import_neither_beam_nor_tensorflow(tmp_path, doubler):
    url = write(tmp_path / "data", [example(id=1)])
    commands = [[name, url] for name in ("inspect", "cat", "verify", "index")] + [
        ["inspect", doubler]
    ]
    script = f"""
import sys
sys.modules.update(tensorflow=None, apache_beam=None, tensorboard=None)
from beam_tfio.cli import main
sys.exit(sum(map(main, {commands!r})))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_verify_and_index_import_no_library_of_tables(tmp_path):
    url = write(tmp_path / "data", [example(id=1)])
    script = f"""
import sys
from beam_tfio.cli import main
assert not main(["verify", {url!r}]) and not main(["index", {url!r}])
print("numpy" in sys.modules, "pyarrow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).endswith(b"True False\n")


def test_help_imports_nothing_heavy_and_each_command_has_an_example():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert not [
        name for name in ("numpy", "apache_beam", "tensorflow", "fsspec") if name in done.stderr
    ]
    for name in build_parser()._subparsers._group_actions[0].choices:
        assert f"example:\n  beam-tfio {name} " in cli(name, "--help").out


@pytest.mark.parametrize(
    "arguments", [[], ["cat"], ["cat", "x", "--runner=y"], ["cat", "x", "-n", "many"]]
)
def test_wrong_usage_exits_with_2(arguments):
    assert cli(*arguments).status == 2


@pytest.mark.parametrize(
    ("text", "nbytes"), [("128MiB", 128 << 20), ("1.5kb", 1500), ("7", 7), ("2G", 2 * 10**9)]
)
def test_sizes(text, nbytes):
    assert size(text) == nbytes


def test_a_table_can_be_inspected_and_printed(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes("id;name;price\n1;Zoë;0,5\n2;;2\n".encode("cp1252"))
    assert "--encoding cp1252" in cli("inspect", path).err
    described = json.loads(cli("inspect", path, "--encoding=cp1252", "--json").out)
    assert (described["kind"], described["rows"], described["nulls"]["name"]) == ("table", 2, 1)
    assert described["schema"]["columns"] == {"id": "int64", "name": "string", "price": "float64"}
    assert "price   float64" in cli("inspect", path, "--encoding=cp1252").out
    printed = cli("cat", path, "--encoding=cp1252", "-n", 1).out
    assert json.loads(printed) == {"id": 1, "name": "Zoë", "price": 0.5}


def test_an_output_prefix_as_input_gets_the_glob_to_use(tmp_path):
    write(tmp_path / "scores-00000-of-00001", [b"a"])
    assert f"use '{tmp_path}/scores-*'" in cli("cat", tmp_path / "scores").err


def test_wrong_usage_is_one_line_and_no_command_lists_them():
    ran = cli("convert", "in.csv")
    assert (ran.status, len(ran.err.splitlines())) == (2, 1)
    assert ran.err.endswith("--input, --output. See beam-tfio convert --help.\n")
    assert (cli().status, "print records or rows" in cli().err) == (2, True)


def test_an_output_that_names_another_format_gets_a_warning(tmp_path):
    source = write(tmp_path / "in", [b"a"])
    assert (
        "pass --format csv" in cli("convert", "--input", source, "--output", tmp_path / "a.csv").err
    )


@pytest.mark.parametrize("name", ["csv", "jsonl", "parquet"])
def test_no_count_describes_a_table_from_its_start(tmp_path, name):
    path = tmp_path / f"table.{name}"
    frame = pd.DataFrame({"id": range(30_000), "text": "x" * 100})
    if name == "parquet":
        frame.to_parquet(path, row_group_size=1000)
    else:
        text = (
            frame.to_csv(index=False)
            if name == "csv"
            else frame.to_json(orient="records", lines=True)
        )
        path.write_text(text + "not,a,row\n")
        assert "line 3000" in cli("inspect", path).err
    described = json.loads(cli("inspect", path, "--no-count", "--sample=7", "--json").out)
    assert (described["rows"], described["sampled"]) == (None, 7)
    assert described["schema"]["columns"] == {"id": "int64", "text": "string"}
    assert "From a sample of 7 rows" in cli("inspect", path, "--no-count", "--sample=7").out


@pytest.mark.parametrize(
    "arguments",
    [
        ["cat", "a", "--storage-options", "secret=hunter2"],
        ["cat", "a", "--storage-options=s3.key=hunter2"],
        ["cat", "a", "--storage-options", '{"anon": false, "secret": "hunter2"}'],
        ["cat", "a", "--password", "hunter2"],
        ["cat", "token=hunter2"],
        ["cat", "a", "-n", "secret=hunter2\\'"],
        ["--storage-option", "secret=hunter2", "cat", "a"],
        ["sftp://me:hunter2@localhost/a"],
        ["convert", "--input=a", "--output=b", "--direct_num_workers", "secret=hunter2"],
    ],
    ids=" ".join,
)
def test_a_misplaced_secret_is_not_repeated(arguments):
    ran = cli(*arguments)
    assert (ran.status in (1, 2), "***" in ran.err, "hunter2" in ran.err) == (True, True, False)
