import datetime
import math
import sys

import numpy as np
import pytest
from tensorboard.plugins.hparams import summary_v2

import beam_tfio
from beam_tfio import Summary
from tests.events.logs import START, event, point, write_log


@pytest.fixture
def logs(tmp_path):
    write_log(
        tmp_path / "train", [point(tag, s, s + 1) for s in range(3) for tag in ("loss", "lr")]
    )
    write_log(tmp_path / "_eval", [point("loss", 2, 8), point("loss", 2, 9)])
    return tmp_path


def test_tags_and_curves_by_directory(logs):
    train, evaluation = str(logs / "train"), str(logs / "_eval")
    assert Summary(logs).list_events() == {"loss": {train, evaluation}, "lr": {train}}
    rate, missing, loss = Summary(logs).get_events(["lr", "missing", "loss"])
    assert (set(rate), missing, set(loss)) == ({train}, {}, {train, evaluation})
    first = datetime.datetime.fromtimestamp(START, datetime.UTC)
    assert loss[train].iloc[0].to_dict() == {"time": first, "step": 0, "value": 1}


def test_each_call_sees_what_was_written_since(logs):
    summary = Summary(logs)
    assert summary.scalars("new").empty
    write_log(logs / "later", [point("new", 1, 2)])
    assert summary.scalars("n*").to_dict("records") == [
        {"run": "later", "tag": "new", "step": 1, "wall_time": START + 1, "value": 2}
    ]


def test_the_wide_form_loses_no_point_and_no_column(logs):
    write_log(logs / "odd", [point("step", 7, 0.5)])
    wide = Summary(logs).scalars(wide=True).fillna(-1)
    assert list(wide) == ["run", "step", "loss", "lr", "tag/step"]
    assert wide.to_numpy().tolist() == [
        ["_eval", 2, 8, -1, -1],
        ["_eval", 2, 9, -1, -1],
        ["odd", 7, -1, -1, 0.5],
        *(["train", step, step + 1, step + 1, -1] for step in range(3)),
    ]
    assert list(Summary(logs).scalars("nothing", wide=True)) == ["run", "step"]


def test_hparams_keep_their_types_and_join_to_metrics(logs):
    for run, settings in {
        "train": {"dropout": 0.0, "shuffle": False, "run": "first", "size": "auto"},
        "_eval": {"dropout": 0.5, "shuffle": True, "run": "second", "size": 3},
    }.items():
        write_log(logs / run, [event(0, *summary_v2.hparams_pb(settings).value)], "hp.tfevents")
    table = Summary(logs).hparams(metrics="loss")
    assert table.to_dict("list") == {
        "run": ["_eval", "train"],
        "dropout": [0.5, 0.0],
        "hparams/run": ["second", "first"],
        "shuffle": [True, False],
        "size": [3.0, "auto"],
        "loss": [9, 3],
    }
    assert (table.dropout.dtype, table.shuffle.dtype) == (float, bool)


def test_a_plot_has_a_panel_for_each_tag_and_a_line_for_each_run(logs):
    figure = Summary(logs).plot(["lr", "loss"])
    assert [axes.get_title("left") for axes in figure.axes] == ["lr", "loss"]
    lines = [line.get_xydata().tolist() for line in figure.axes[1].lines]
    assert lines == [[[2, 8], [2, 9]], [[0, 1], [1, 2], [2, 3]]]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_eval", "train"]
    assert figure.axes[0].lines[0].get_color() == figure.axes[1].lines[1].get_color()
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_smoothing_is_a_debiased_average_that_passes_over_gaps(tmp_path):
    write_log(tmp_path, [point("loss", i, value) for i, value in enumerate([4, math.inf, 1])])
    raw, smooth = Summary(tmp_path).plot("loss", "time", smoothing=0.5).axes[0].lines
    np.testing.assert_allclose(raw.get_ydata(), [4, math.nan, 1])
    np.testing.assert_allclose(smooth.get_ydata(), [4, math.nan, (0.5 * 4 + 1) / 1.5])
    assert smooth.get_xdata()[0] == np.datetime64("2023-11-14T22:13:20")


def test_a_line_breaks_where_a_run_restarts(tmp_path):
    write_log(tmp_path, [point("loss", step, value) for step, value in [(1, 4), (2, 4), (1, 1)]])
    figure = Summary(tmp_path).plot("loss", smoothing=0.5)
    for line in figure.axes[0].lines:
        np.testing.assert_allclose(line.get_ydata(), [4, 4, math.nan, 1])


def test_mistakes_are_explained(logs, monkeypatch):
    with pytest.raises(beam_tfio.DataError, match=r"No scalar tag matches 'los'.*'loss'"):
        Summary(logs).plot("los")
    with pytest.raises(beam_tfio.OptionError, match="x_axis"):
        Summary(logs).plot("loss", "epoch")
    with pytest.raises(beam_tfio.OptionError, match="restarts"):
        Summary(logs, restarts="drop")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(beam_tfio.MissingExtraError, match=r"beam-tfio\[plot\]"):
        Summary(logs).scalars()
