import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import beam_tfio
from beam_tfio import EventWriter, Summary
from tests.events.logs import START, events_in, point, tensorboard_scalars, tensorboard_server


def test_the_file_has_the_standard_name_and_starts_with_the_version(tmp_path):
    with EventWriter(tmp_path / "new") as writer, EventWriter(tmp_path / "new") as second:
        writer.add_scalar("loss", np.float32(0.5), np.int64(1), START)
        writer.write(point("loss", 2, 0.0))
        writer.write(point("loss", 3, 1.0).SerializeToString())
    assert re.fullmatch(r"events\.out\.tfevents\.\d{10}\..+", Path(writer.filename).name)
    assert writer.filename < second.filename
    version = events_in(writer.filename)[0]
    assert version.file_version == "brain.Event:2"
    assert START < version.wall_time <= time.time()
    assert tensorboard_scalars(tmp_path) == {
        ("new", "loss"): [(1, START, 0.5), (2, START + 2, 0.0), (3, START + 3, 1.0)]
    }
    with pytest.raises(beam_tfio.OptionError, match="closed"):
        writer.add_scalar("loss", 1, 4)


def test_a_live_tensorboard_sees_each_flush(tmp_path):
    with EventWriter(tmp_path) as writer, tensorboard_server(tmp_path, fast=True) as fetch:
        for count in (1, 2):
            writer.add_scalar("loss", count, count, START)
            writer.flush()
            served = fetch(
                "data/plugin/scalars/scalars",
                lambda got, n=count: len(got) == n,
                run=".",
                tag="loss",
            )
            assert served == [[START, step, step] for step in range(1, count + 1)]


def test_flush_publishes_on_every_store(store):
    summary = Summary(store.url("logs"), storage_options=store.options)
    with EventWriter(store.url("logs"), store.options) as writer:
        for step in range(2):
            writer.add_scalar("loss", 1, step)
            writer.flush()
            assert summary.scalars().step.tolist() == list(range(step + 1))
    assert store.names() == [f"logs/{writer.filename.rpartition('/')[2]}"]


def test_events_survive_an_exception_and_an_exit_without_close(tmp_path):
    script = (
        "import sys, beam_tfio\n"
        "forgotten = beam_tfio.EventWriter(sys.argv[1] + '/a'); forgotten.add_scalar('x', 1, 1, 5)\n"
        "with beam_tfio.EventWriter(sys.argv[1] + '/b') as w: w.add_scalar('x', 2, 2, 5); 1 / 0"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert "ZeroDivisionError" in done.stderr
    assert tensorboard_scalars(tmp_path) == {("a", "x"): [(1, 5, 1)], ("b", "x"): [(2, 5, 2)]}


def test_threads_can_share_a_writer(tmp_path):
    with EventWriter(tmp_path) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: (writer.add_scalar("x", i, i), writer.flush()), range(500)))
    assert sorted(item.step for item in events_in(writer.filename)[1:]) == list(range(500))


@pytest.mark.parametrize(
    "item",
    [
        b"\xff",
        {"loss": 1},
        beam_tfio.Scalar("", "loss", 1.5, 0, 1),
        beam_tfio.Scalar("", "loss", 1, 0, "1"),
        beam_tfio.Text("", "note", 1, 0, "not a list"),
        beam_tfio.Histogram("", "weights", 1, 0, [0], [1], [1, 2]),
    ],
)
def test_what_is_no_event_is_refused_and_the_log_goes_on(tmp_path, item):
    with EventWriter(tmp_path) as writer:
        with pytest.raises(beam_tfio.DataError):
            writer.write(item)
        writer.add_scalar("loss", 1, 1)
    assert len(events_in(writer.filename)) == 2
