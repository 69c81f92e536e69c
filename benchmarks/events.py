"""Reading a training log's scalars into a DataFrame."""

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event

from beam_tfio import Summary
from benchmarks.harness import OURS, Workload

TAGS = [
    f"{split}/{metric}"
    for split in ("train", "eval")
    for metric in ("loss", "accuracy", "precision", "recall", "gradient_norm")
]
EVERYTHING = {"scalars": 0, "tensors": 0}


def write_log(directory, count, as_tensors):
    """One value to an event, laid out as PyTorch does it, or as TensorFlow 2 does."""
    directory.mkdir(exist_ok=True)
    values = np.random.default_rng(0).random(count, np.float32)
    with tf.io.TFRecordWriter(str(directory / "events.out.tfevents.1700000000.host")) as writer:
        writer.write(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
        for index, number in enumerate(values):
            event = Event(wall_time=1.7e9 + index / 100, step=index // len(TAGS))
            value = event.summary.value.add(tag=TAGS[index % len(TAGS)])
            if as_tensors:
                value.metadata.plugin_data.plugin_name = "scalars"
                value.tensor.dtype = tf.float32.as_datatype_enum
                value.tensor.tensor_shape.SetInParent()
                value.tensor.tensor_content = number.tobytes()
            else:
                value.simple_value = number
            writer.write(event.SerializeToString())


def with_event_accumulator(logdir, as_tensors):
    accumulator = EventAccumulator(logdir, EVERYTHING, purge_orphaned_data=False).Reload()
    frames = []
    for tag in accumulator.Tags()["tensors" if as_tensors else "scalars"]:
        if as_tensors:
            points = accumulator.Tensors(tag)
            content = b"".join([point.tensor_proto.tensor_content for point in points])
            values = np.frombuffer(content, np.float32)
        else:
            points = accumulator.Scalars(tag)
            values = [point.value for point in points]
        steps, wall_times = [p.step for p in points], [p.wall_time for p in points]
        frames.append(
            pd.DataFrame({"tag": tag, "step": steps, "wall_time": wall_times, "value": values})
        )
    return pd.concat(frames)


def the_points(_, frame):
    ordered = frame.sort_values(["tag", "step"])
    numbers = ordered[["step", "wall_time", "value"]].astype(float).to_numpy()
    return ordered["tag"].tolist(), numbers.tobytes()


def scalar_log(setting, as_tensors):
    name = "tensor-events" if as_tensors else "simple-events"
    return setting.made(name, lambda path: write_log(path, setting.rows(500_000), as_tensors))


def read_scalars(setting, as_tensors):
    from tbparse import SummaryReader

    count, form = setting.rows(500_000), "tensor" if as_tensors else "simple_value"
    logdir = scalar_log(setting, as_tensors)

    def with_tbparse(_):
        # It files TensorFlow 2's scalars under tensors.
        kind = "tensors" if as_tensors else "scalars"
        return getattr(SummaryReader(logdir, extra_columns={"wall_time"}, event_types={kind}), kind)

    contenders = {
        OURS: lambda _: Summary(logdir).scalars(),
        "tbparse": with_tbparse,
        "EventAccumulator": lambda _: with_event_accumulator(logdir, as_tensors),
    }
    return Workload(f"{count:,} scalars ({form}) into a DataFrame", contenders, the_points)


WORKLOADS = {
    "scalars": lambda setting: read_scalars(setting, as_tensors=False),
    "scalars-tf2": lambda setting: read_scalars(setting, as_tensors=True),
}
