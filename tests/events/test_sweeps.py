import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_tfio
from beam_tfio import Summary
from tests.events.logs import NAME, point, tensorboard_scalars, write_log, write_trial
from tests.support.running import cli, on_a_terminal

ACCURACIES = {0.1: [0.25, 0.5, 0.375], 0.01: [0.5, 0.875, 0.75], 0.001: [0.125, 0.25, 0.625]}


@pytest.fixture
def sweep(tmp_path):
    for rate, values in ACCURACIES.items():
        for seed in range(2):
            points = enumerate(value - seed / 16 for value in values)
            write_trial(
                tmp_path / f"logs/{rate}-{seed}", {"lr": rate, "seed": seed, "n": 1}, points
            )
    return tmp_path / "logs"


def assert_ranked(summary, tag, runs):
    best = summary.best(tag)
    assert best[["value", "step", "lr"]].to_numpy().tolist() == [
        [0.875, 1, 0.01],
        [0.625, 2, 0.001],
        [0.5, 1, 0.1],
    ]
    assert best.run.tolist() == [runs.format(rate) for rate in (0.01, 0.001, 0.1)]
    last = summary.hparams(metrics=tag)
    assert dict(zip(last.lr, last[tag], strict=True)) == {k: v[-1] for k, v in ACCURACIES.items()}


@pytest.mark.parametrize("name", [None, "final"])
def test_tensorboardx_puts_hparams_in_a_child(tmp_path, name):
    import tensorboardX

    for rate, values in ACCURACIES.items():
        with tensorboardX.SummaryWriter(str(tmp_path / f"lr{rate}")) as writer:
            for step, value in enumerate(values):
                writer.add_scalar("val/acc", value, step)
            writer.add_hparams({"lr": rate}, {"hparam/acc": max(values)}, name=name)
    assert_ranked(Summary(tmp_path), "val/acc", "lr{}")
    assert Summary(tmp_path).best("hparam/acc").lr.tolist() == [0.01, 0.001, 0.1]


def test_one_writer_for_a_whole_sweep_and_hparams_at_every_epoch(tmp_path):
    import tensorboardX

    with tensorboardX.SummaryWriter(str(tmp_path / "one")) as writer:
        for rate, values in ACCURACIES.items():
            writer.add_hparams({"lr": rate}, {"acc": max(values)})
    assert Summary(tmp_path / "one").best("acc").lr.tolist() == [0.01, 0.001, 0.1]

    with tensorboardX.SummaryWriter(str(tmp_path / "every/t")) as writer:
        for step, value in enumerate(ACCURACIES[0.01]):
            writer.add_hparams({"lr": 0.01}, {"acc": value}, global_step=step)
    (row,) = Summary(tmp_path / "every").best("acc").to_dict("records")
    assert row == {"run": "t", "value": 0.875, "step": 1, "lr": 0.01}


def test_the_hparams_api(tmp_path):
    import tensorflow as tf
    from tensorboard.plugins.hparams import api as hp

    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        hp.hparams_config([hp.HParam("lr")], [hp.Metric("acc")])
    for rate, values in ACCURACIES.items():
        writer = tf.summary.create_file_writer(str(tmp_path / f"run-{rate}"))
        with writer.as_default():
            hp.hparams({"lr": rate})
            for step, value in enumerate(values):
                tf.summary.scalar("acc", value, step)
        writer.close()
    assert_ranked(Summary(tmp_path), "acc", "run-{}")


def test_keras_puts_metrics_in_train_and_validation(tmp_path, caplog):
    import keras
    from tensorboard.plugins.hparams import api as hp

    x, histories = np.linspace(-1, 1, 16).reshape(-1, 1), {}
    for rate in (0.001, 0.2):
        model = keras.Sequential(
            [keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")]
        )
        model.compile(keras.optimizers.SGD(rate), "mse", run_eagerly=True)
        logdir = str(tmp_path / f"lr{rate}")
        callbacks = [keras.callbacks.TensorBoard(logdir), hp.KerasCallback(logdir, {"lr": rate})]
        fit = model.fit(
            x, 2 * x, epochs=3, validation_data=(x, 3 * x), callbacks=callbacks, verbose=0
        )
        histories[rate] = fit.history
    summary = Summary(tmp_path)
    best = summary.best("epoch_loss", mode="min")
    assert "Took 'validation/epoch_loss'" in caplog.text
    assert best[["run", "step", "lr"]].iloc[0].tolist() == ["lr0.2", 2, 0.2]
    assert best.value[0] == pytest.approx(histories[0.2]["val_loss"][2])
    assert summary.best("train/epoch_loss", "min").value[0] == pytest.approx(
        histories[0.2]["loss"][2]
    )
    last = summary.hparams(metrics="epoch_loss").set_index("lr").loc[0.001]
    assert last["train/epoch_loss"] == pytest.approx(histories[0.001]["loss"][2])
    assert last["validation/epoch_loss"] == pytest.approx(histories[0.001]["val_loss"][2])


def test_lightning_logs(corpus):
    logdir = corpus / "events/lightning-hparams-2024"
    lowest = {
        run: min((value, step) for step, _, value in points)
        for (run, tag), points in tensorboard_scalars(logdir).items()
        if tag == "val_loss"
    }
    best = Summary(logdir).best("val_loss", "min")
    assert best.run.tolist() == [*sorted(lowest, key=lowest.get), "version_0"]
    assert (best.value[0], best.step[0]) == min(lowest.values())


def test_runs_without_hparams_are_trials_of_their_own(tmp_path):
    write_trial(tmp_path / "a", {"lr": 1}, [(0, 1)])
    write_trial(tmp_path / "b", None, [(0, 2), (1, math.nan), (2, 2)])
    write_trial(tmp_path / "c/validation", None, [(0, 3)])
    write_trial(tmp_path / "diverged", {"lr": 9, "value": 1}, [(0, math.nan)])
    best = Summary(tmp_path).best("acc")
    assert list(best) == ["run", "value", "step", "lr", "hparams/value"]
    assert best[["run", "value", "step"]].astype(object).fillna(-1).to_numpy().tolist() == [
        ["c", 3, 0],
        ["b", 2, 0],
        ["a", 1, 0],
        ["diverged", -1, -1],
    ]


def test_a_tag_in_folders_that_say_nothing_must_be_named_in_full(tmp_path):
    write_trial(tmp_path / "t", {"lr": 1}, [])
    write_trial(tmp_path / "t/cats", None, [(0, 1)])
    write_trial(tmp_path / "t/dogs", None, [(0, 2)])
    with pytest.raises(beam_tfio.OptionError, match="'cats/acc', 'dogs/acc'"):
        Summary(tmp_path).best("acc")
    assert Summary(tmp_path).best("dogs/acc").value.tolist() == [2]


@pytest.mark.parametrize("method", ["scalars", "get_events", "hparams", "best", "aggregate"])
def test_a_mistyped_tag_is_told_the_near_names(sweep, caplog, method):
    getattr(Summary(sweep), method)("acc")
    assert not caplog.text
    getattr(Summary(sweep), method)("accc")
    assert caplog.text.count("No scalar tag matches 'accc'. The nearest are 'acc'.") == 1


@pytest.mark.parametrize("action", ["list", "export", "copy"])
def test_a_mistyped_tag_is_told_by_the_commands(sweep, tmp_path, action):
    output = [] if action == "list" else ["--output", tmp_path / "out.csv"]
    assert (
        "'accc'. The nearest are 'acc'." in cli("events", action, sweep, "--tag=accc", *output).err
    )


values = st.one_of(st.integers(-64, 64).map(lambda n: n / 8), st.just(math.nan))
trials = st.tuples(
    st.sampled_from([0.5, 2.0, None]), st.lists(st.tuples(st.integers(0, 6), values), min_size=1)
)


@settings(max_examples=40)
@given(st.lists(trials, min_size=1, max_size=6))
def test_aggregates_equal_those_of_pandas(tmp_path_factory, trials):
    logdir, rows = tmp_path_factory.mktemp("sweep"), []
    write_trial(logdir / "empty", {"lr": 7}, [])
    for index, (rate, points) in enumerate(trials):
        write_trial(logdir / f"t{index}", rate and {"lr": rate}, points)
        rows += [(index, rate or math.nan, *point) for point in points]
    frame = pd.DataFrame(rows, columns=["trial", "lr", "step", "value"])
    frame = frame.drop_duplicates(["trial", "step"], keep="last")
    for by in (["lr"], []):
        grouped = frame.groupby([*by, "step"], dropna=False).value
        expected = grouped.agg(["mean", "std", "min", "max", "count"]).reset_index()
        got = Summary(logdir).aggregate("acc", by=by)
        pd.testing.assert_frame_equal(got.astype(float), expected.astype(float))


def test_interpolation_never_goes_past_a_trials_ends(tmp_path):
    write_trial(tmp_path / "a", None, [(0, 0), (4, 8)])
    write_trial(tmp_path / "b", None, [(1, 4), (6, 9)])
    table = Summary(tmp_path).aggregate("acc", interpolate=True)
    assert table[["step", "mean", "count"]].to_numpy().tolist() == [
        [0, 0, 1],
        [1, 3, 2],
        [4, 7.5, 2],
        [6, 9, 1],
    ]


def test_an_unknown_hyperparameter_or_mode_is_refused(sweep):
    with pytest.raises(beam_tfio.OptionError, match=r"No hyperparameter matches 'rl'.*'lr'"):
        Summary(sweep).aggregate("acc", by="rl")
    with pytest.raises(beam_tfio.OptionError, match="mode must be"):
        Summary(sweep).best("acc", "highest")


def test_aggregates_as_runs_that_tensorboard_reads_and_as_a_table(sweep, tmp_path):
    command = ["events", "aggregate", sweep, "--tag=acc", "--group-by=lr", "--output"]
    assert cli(*command, tmp_path / "means").status == 0
    shown = tensorboard_scalars(tmp_path / "means")
    assert {run for run, _ in shown} == {"lr=0.1", "lr=0.01", "lr=0.001"}
    assert [value for _, _, value in shown["lr=0.01", "acc"]] == [
        v - 1 / 32 for v in ACCURACIES[0.01]
    ]
    assert [value for _, _, value in shown["lr=0.01", "acc/max"]] == ACCURACIES[0.01]
    assert "already holds event files" in cli(*command, tmp_path / "means").err

    assert cli(*command, tmp_path / "means.parquet").status == 0
    table = pd.read_parquet(tmp_path / "means.parquet").drop(columns="tag")
    pd.testing.assert_frame_equal(table, Summary(sweep).aggregate("acc", "lr"))


def test_no_hyperparameter_puts_an_aggregate_outside_its_logdir(tmp_path):
    for index, value in enumerate(["../../x", "1", 1]):
        write_trial(tmp_path / f"logs/{index}", {"..": value}, [(0, index)])
    Summary(tmp_path / "logs").write_aggregates(tmp_path / "out", "acc", by="..")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["logs", "out"]
    assert sorted(Summary(tmp_path / "out").scalars("acc").value) == [0, 1, 2]


def test_best_as_a_table_and_as_json(sweep):
    lines = cli("events", "best", sweep, "--tag=acc", "-n2").out.splitlines()
    assert list(map(str.split, lines[:3])) == [
        ["run", "value", "step", "lr", "seed"],
        ["0.01-0", "0.875", "1", "0.01", "0"],
        ["0.01-1", "0.8125", "1", "0.01", "1"],
    ]
    rows = json.loads(cli("events", "best", sweep, "--tag=acc", "--mode=min", "--json").out)
    assert rows[0] == {"run": "0.001-1", "value": 0.0625, "step": 0, "lr": 0.001, "n": 1, "seed": 1}
    ran = cli("events", "best", sweep, "--tag=accc")
    assert (ran.status, "The nearest are 'acc'" in ran.err) == (1, True)


def test_exported_hparams_take_a_column_for_each_tag(sweep, tmp_path):
    cli("events", "export", sweep, "--kind=hparams", "--tag=acc", "--output", tmp_path / "h.csv")
    assert pd.read_csv(tmp_path / "h.csv").set_index("run").acc["0.01-0"] == 0.75


def test_a_grouped_plot_has_a_mean_line_in_a_band(sweep):
    (axes,) = Summary(sweep).plot("acc", group_by="lr").axes
    assert [line.get_label() for line in axes.lines] == [
        f"lr={r} (n=2)" for r in sorted(ACCURACIES)
    ]
    assert axes.lines[1].get_ydata().tolist() == [v - 1 / 32 for v in ACCURACIES[0.01]]
    band = axes.collections[1].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (0.5 - 1 / 16, 0.875)


@pytest.mark.parametrize(
    "name",
    [f"._{NAME}", f".{NAME}.crc", f"{NAME}.md5", f"{NAME}.dvc", f"{NAME}:Zone.Identifier"],
)
def test_sidecars_are_not_logs(sweep, name):
    expected = Summary(sweep).scalars()
    (sweep / "0.1-0" / name).write_bytes(b"\0\5\x16\7 some other tool's notes on the file")
    pd.testing.assert_frame_equal(Summary(sweep).scalars(), expected)


def test_a_log_with_a_sidecars_name_is_read_and_a_damaged_one_is_an_error(tmp_path):
    write_log(tmp_path, [point("acc", 1, 2)], f"{NAME}.json")
    write_log(tmp_path, [point("acc", 1, 2)], f".{NAME}.json.Xq3z")  # As rsync has it meanwhile.
    assert Summary(tmp_path).scalars().value.tolist() == [2]
    (tmp_path / f"{NAME}.v2").write_bytes(b"no record starts like this")
    with pytest.raises(beam_tfio.CorruptRecordError):
        Summary(tmp_path).scalars()


def test_a_heading_is_shown_as_text_and_a_pipe_gets_the_terminal_s_layout(tmp_path):
    write_trial(tmp_path / "日本", {"[/b]\x1b]0;t\x07": 1}, [(0, 1)])
    write_trial(tmp_path / "b", {"[/b]\x1b]0;t\x07": 20}, [(1000, 0.5)])
    command = "events", "best", tmp_path, "--tag", "acc"
    piped = cli(*command).out.splitlines()
    assert piped == [
        "run   value  step  [/b]\\x1b]0;t\\x07",
        "日本      1     0  1",
        "b       0.5  1000  20",
    ]
    shown = re.sub(r"\x1b\[\d+m", "", on_a_terminal(*command))
    assert [line.rstrip() for line in shown.splitlines()] == piped


def test_lightning_s_placeholder_is_not_the_lowest_value(tmp_path):
    for rate, values in {0.1: [0.5, 0.25], 0.01: [0.75], 0.001: []}.items():
        points = [(0, -1.0), *enumerate(values, 1)]
        write_trial(tmp_path / f"lr{rate}", {"lr": rate}, points, tag="hp_metric")
    best = Summary(tmp_path).best("hp_metric", mode="min")
    assert best.lr.tolist() == [0.1, 0.01, 0.001]
    np.testing.assert_array_equal(best.value, [0.25, 0.75, np.nan])
    table = Summary(tmp_path).hparams("hp_metric").sort_values("lr")
    np.testing.assert_array_equal(table.hp_metric, [np.nan, 0.75, 0.25])
