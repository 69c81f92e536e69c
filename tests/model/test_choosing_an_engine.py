"""When an engine is used, what happens if it differs, and what the user is told."""

import json
import logging
import os
import subprocess
import sys
import threading
import time

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf

import beam_tfio as tfio
from beam_tfio.model.checking import _schedule
from beam_tfio.model.engines import _challengers, _contest, _openvino
from beam_tfio.model.loading._saved_model import SessionRunner
from tests.support.models import export, spec
from tests.support.oracles import json_lines
from tests.support.running import cli, pipeline, predict

WEIGHTS = np.random.default_rng(0).normal(size=(2, 5)).astype(np.float32)
ROWS = np.random.default_rng(1).normal(size=(400, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export(tmp_path_factory.mktemp("linear"), lambda x: {"y": x @ WEIGHTS}, spec([None, 2]))


@pytest.fixture
def flags(tmp_path, model):
    lines = [json.dumps({"x": row}) + "\n" for row in ROWS.tolist()]
    (tmp_path / "in.jsonl").write_text("".join(lines))
    paths = "--model", model, "--input", tmp_path / "in.jsonl", "--output", tmp_path / "out/p"
    return "predict", *paths, "--batch-size=10"


def scores(model, **options):
    return np.array([row["y"] for row in predict(model, list(ROWS), batch_size=10, **options)])


@pytest.fixture
def _slow_saved_graph(monkeypatch):
    run = SessionRunner.run

    def slowly(runner, signature, feeds, outputs):
        time.sleep(0.002 * len(feeds["x"][0]))
        return run(runner, signature, feeds, outputs)

    monkeypatch.setattr(SessionRunner, "run", slowly)


@pytest.fixture
def tamper(monkeypatch):
    """Passes OpenVINO's inputs and results through a function."""
    build = _challengers.in_openvino

    def with_change(change):
        def building(core, **options):
            call = build(core, **options | {"precision": "float32"})
            return lambda inputs: [change(inputs[0], *call(inputs))]

        monkeypatch.setattr(_challengers, "in_openvino", building)

    return with_change


@pytest.fixture
def _check_every_batch(monkeypatch):
    monkeypatch.setattr(_schedule.Schedule, "note_check", lambda *_: None)


def test_a_short_job_builds_no_engine(model, rows_by_engine, monkeypatch):
    monkeypatch.setattr(_contest, "WARM_UP_SECONDS", 60)
    scores(model)
    assert rows_by_engine == {"tensorflow": len(ROWS)}


@pytest.mark.usefixtures("_slow_saved_graph")
def test_a_job_does_not_wait_while_an_engine_is_built(model, rows_by_engine, monkeypatch):
    is_building, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(_contest, "WARM_UP_SECONDS", 0)
    monkeypatch.setattr(
        _challengers.Challengers, "ways_of", lambda *_: (is_building.set(), may_end.wait(60))
    )
    try:
        scores(model)
        assert is_building.is_set()
    finally:
        may_end.set()
    assert rows_by_engine == {"tensorflow": len(ROWS)}


@pytest.mark.usefixtures("_quick_contest", "_slow_saved_graph")
@pytest.mark.parametrize("has_openvino", [True, False])
def test_a_quicker_engine_takes_over_and_is_named(
    flags, tmp_path, has_openvino, monkeypatch, caplog
):
    if not has_openvino:
        monkeypatch.setitem(sys.modules, "openvino", None)
    caplog.set_level(logging.INFO, "beam_tfio")
    engine = "openvino" if has_openvino else "tensorflow-frozen"
    ran = cli(*flags)
    assert f"{engine} (3" in ran.out
    found = [row["y"] for row in json_lines(tmp_path / "out", "p-*")]
    np.testing.assert_allclose(found, ROWS @ WEIGHTS, atol=1e-5)
    (maker,) = json.loads(cli("inspect", tmp_path / "out/p-*", "--json").out)["made_by"]
    assert maker["engines"] == sorted([engine, "tensorflow"])
    assert "Not using tensorflow-xla" in caplog.text
    assert ("pip install 'beam-tfio[openvino]'" in caplog.text) != has_openvino


@pytest.mark.usefixtures("_quick_contest")
def test_a_slower_engine_is_dropped(model, tamper, rows_by_engine, caplog):
    caplog.set_level(logging.INFO, "beam_tfio")
    tamper(lambda _, y: (time.sleep(0.1), y)[1])
    scores(model)
    assert 0 < rows_by_engine["openvino"] <= 40
    assert "it is no quicker than tensorflow" in caplog.text


@pytest.mark.usefixtures("_quick_contest")
def test_a_second_engine_waits_until_the_job_has_paid_for_the_first(model, tamper, monkeypatch):
    monkeypatch.setattr(_contest, "BUILDING_SHARE", 1e-9)
    tamper(lambda _, y: (time.sleep(0.1), y)[1])
    built = []
    build = _challengers.Challengers.ways_of

    def recording(challengers, engine):
        built.append(engine)
        return build(challengers, engine)

    monkeypatch.setattr(_challengers.Challengers, "ways_of", recording)
    scores(model)
    assert built == ["openvino"]


@pytest.mark.usefixtures("_quick_contest", "_slow_saved_graph")
def test_an_engine_that_differs_at_the_start_is_not_used(model, tamper, rows_by_engine, caplog):
    caplog.set_level(logging.INFO, "beam_tfio")
    tamper(lambda _, y: y * 1.001)
    np.testing.assert_allclose(scores(model), ROWS @ WEIGHTS, atol=1e-5)
    assert not rows_by_engine["openvino"]
    assert "its output 'y' differs from the saved graph's" in caplog.text
    with pytest.raises(tfio.ModelError, match="cannot run in OpenVINO: its output 'y' differs"):
        scores(model, engine="openvino")


@pytest.mark.usefixtures("_quick_contest", "_slow_saved_graph", "_check_every_batch")
@pytest.mark.parametrize("batch_size", [1, 10])
def test_a_later_difference_fails_the_job_before_its_commit(flags, tmp_path, tamper, batch_size):
    tamper(lambda x, y: y + np.isin(x[:, :1], ROWS[300:, 0]))
    ran = cli(*flags, f"--batch-size={batch_size}")
    assert ran.status == 1
    assert "another 'y' from openvino" in ran.err
    assert "--engine tensorflow" in ran.err
    assert not list(tmp_path.glob("out/p-*"))
    assert cli(*flags, "--engine=tensorflow").status == 0


@pytest.mark.usefixtures("_check_every_batch")
def test_rows_that_mix_are_still_found_behind_an_engine(tmp_path):
    def serve(x):
        largest = tf.reduce_max(tf.reshape(x, [-1]))
        return {"y": tf.where(largest == 777, 0.0, x @ WEIGHTS)}

    model = export(tmp_path, serve, spec([None, 2]))
    rows = [*ROWS[:60], *[[777.0, 0.0], *ROWS[:4]] * 20]
    with pytest.raises(tfio.ModelError, match="batch_size=1"):
        predict(model, rows, batch_size=10, engine="openvino")


@pytest.mark.usefixtures("_quick_contest")
@pytest.mark.parametrize(
    ("kind", "reason"),
    [("state", "changes its variables"), ("random", "draws random numbers"), ("gpu", "has a GPU")],
)
def test_some_models_are_left_alone(tmp_path, kind, reason, rows_by_engine, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "beam_tfio")
    calls = tf.Variable(0.0)
    extra = {
        "state": lambda: calls.assign_add(1),
        "random": lambda: tf.random.normal([]),
        "gpu": float,
    }
    model = export(
        tmp_path, lambda x: {"y": x @ WEIGHTS + extra[kind]()}, spec([None, 2]), variables=[calls]
    )
    if kind == "gpu":
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["a GPU"])
    else:
        with pytest.raises(tfio.ModelError, match=f"cannot run in OpenVINO: it {reason}"):
            tfio.Predict(model, engine="openvino")
    scores(model)
    assert rows_by_engine == {"tensorflow": len(ROWS)}
    assert reason in caplog.text


@pytest.mark.usefixtures("rows_by_engine")
def test_openvino_s_first_call_runs_alone_since_two_can_hang(model, monkeypatch):
    request_type, events = _openvino.openvino().InferRequest, []
    infer = request_type.infer

    def noting(request, *arguments, **options):
        events.append("start")
        time.sleep(0.05 * (len(events) == 1))
        results = infer(request, *arguments, **options)
        events.append("end")
        return results

    monkeypatch.setattr(request_type, "infer", noting)
    scores(model, engine="openvino", threads=2)
    assert events[:2] == ["start", "end"]


def test_a_demand_for_openvino_names_the_extra(flags, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert "beam-tfio[openvino]" in cli(*flags, "--engine=openvino").err


@pytest.mark.usefixtures("rows_by_engine")
def test_without_bfloat16_the_job_runs_in_float32_and_says_so(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(_contest, "has_bfloat16", lambda: False)
    ran = cli(*flags, "--precision=bfloat16")
    assert "no bfloat16, so the model runs in float32" in ran.err
    found = [row["y"] for row in json_lines(tmp_path / "out", "p-*")]
    np.testing.assert_allclose(found, ROWS @ WEIGHTS, atol=1e-5)


@pytest.mark.usefixtures("rows_by_engine", "_check_every_batch")
def test_the_report_measures_what_bfloat16_changes(flags, tamper, monkeypatch):
    def coarse(x, y):
        """In the first 100 rows, the best class falls by twice the largest score, and so loses."""
        is_hit = np.isin(x[:, :1], ROWS[:100, 0]) & (y == y.max(1, keepdims=True))
        return y - is_hit * 2 * np.abs(y).max(1, keepdims=True)

    monkeypatch.setattr(_contest, "has_bfloat16", lambda: True)
    monkeypatch.setattr("beam_tfio.model.checking._checker._COMPARED_SECONDS", 60)
    tamper(coarse)
    shown = " ".join(cli(*flags, "--precision=bfloat16").out.split())
    assert "openvino-bfloat16 (400 rows)" in shown
    assert "in 400 rows compared with float32" in shown
    assert "at most 200.00%; the top class changed in 25.0%" in shown


def test_bfloat16_is_near_float32_on_any_processor(model):
    np.testing.assert_allclose(scores(model, precision="bfloat16"), ROWS @ WEIGHTS, atol=0.1)
    with pytest.raises(tfio.OptionError, match="runs in OpenVINO"):
        tfio.Predict(model, precision="bfloat16", engine="tensorflow")


def test_another_engine_may_append_and_another_precision_may_not(flags, tmp_path):
    assert cli(*flags, "--append", "--engine=openvino", "--resume").status == 0
    more = [*flags[:4], tmp_path / "*.jsonl", *flags[5:], "--append"]
    (tmp_path / "more.jsonl").write_text('{"x": [1, 2]}\n')
    assert "--allow-new-model" in cli(*more, "--precision=bfloat16").err
    assert cli(*more, "--engine=tensorflow").status == 0
    assert "openvino, tensorflow" in cli("inspect", tmp_path / "out/p-*").out


def test_a_pipeline_s_manifest_names_the_engine_behind_a_plain_step(model, tmp_path):
    with pipeline() as p:
        rows = p | beam.Create([{"x": [1.0, 2.0]}]) | tfio.Predict(model, engine="openvino")
        _ = rows | beam.Map(dict) | tfio.WriteToTable(tmp_path / "p", manifest=True)
    assert "openvino" in cli("inspect", tmp_path / "p-*").out


def test_onednn_never_gets_a_convolution_of_one_row_from_a_model_that_batches(
    tmp_path, monkeypatch
):
    kernel = tf.Variable(np.ones((1, 1, 2, 1), np.float32))

    def serve(x):
        return {"y": tf.nn.conv2d(x[:, None, None], kernel, 1, "SAME")[:, 0, 0, 0]}

    model, sizes, run = (
        export(tmp_path, serve, spec([None, 2]), variables=[kernel]),
        [],
        SessionRunner.run,
    )
    monkeypatch.setattr(
        SessionRunner, "run", lambda *a: (sizes.append(len(a[2]["x"][0])), run(*a))[1]
    )
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    assert predict(model, [[1, 2], [3, 4], [5, 6]], batch_size=2) == [{"y": y} for y in (3, 7, 11)]
    assert min(sizes) == 2


WATCHED_JOB = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen", "os.fork"):
        if "openvino" in sys.modules:
            print("reached for", event, arguments, flush=True)
            raise OSError("No connections here.")
sys.addaudithook(refuse)

import psutil, beam_tfio
from beam_tfio.model.engines import _challengers, _contest
_challengers._LEAST_WEIGHTS = 0
create = _contest.Contest.__init__
for threads, engine in enumerate(["openvino", "tensorflow-frozen", "tensorflow-xla"], 1):
    def forcing(contest, *arguments):
        create(contest, *arguments)
        contest._required = engine
    _contest.Contest.__init__ = forcing
    rows = list(beam_tfio.local_predict(sys.argv[1], [[1.0, 2.0]] * 4, threads=threads))
    print(len(rows), psutil.Process().net_connections("all"), sys.modules["openvino_telemetry"])
"""


@pytest.mark.slow
def test_no_engine_opens_a_connection_or_writes_outside_the_cache(model, tmp_path):
    places = {name: tmp_path / name for name in ("HOME", "TMPDIR", "BEAM_TFIO_MODEL_CACHE")}
    for place in places.values():
        place.mkdir()
    # OpenVINO's telemetry keeps quiet in CI, which would prove nothing.
    env = {
        name: value for name, value in os.environ.items() if name not in ("CI", "XDG_CACHE_HOME")
    }
    env |= {name: str(place) for name, place in places.items()}
    # TensorFlow imports Keras and Matplotlib, which write their settings.
    env |= dict.fromkeys(("KERAS_HOME", "MPLCONFIGDIR"), str(tmp_path / "settings"))
    command = [sys.executable, "-c", WATCHED_JOB, model]
    done = subprocess.run(command, env=env, cwd=places["HOME"], capture_output=True, text=True)
    assert done.stdout == "4 [] None\n" * 3, done.stderr
    assert [path for place in places.values() for path in place.rglob("*") if path.is_file()] == []
