"""Statistics over trials, written as runs that TensorBoard lays side by side."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from beam_tfio._protos.event_pb2 import Event
from beam_tfio.events._discovery import Run
from beam_tfio.events.analysis._sweep import Group
from beam_tfio.events.writing._media import safe_segment
from beam_tfio.events.writing._output import EventOutput
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._shard_file import Shard


def write_aggregates(
    metrics: Mapping[str, Sequence[Group]],
    logdir: Location,
    sources: Sequence[Run],
    overwrite: bool,
) -> list[Shard]:
    """Writes a run for each group. The mean's tag is `METRIC`, and the others' `METRIC/std` etc."""
    runs: dict[str, list[tuple[str, Group]]] = collections.defaultdict(list)
    names: dict[str, str] = {}
    for metric, groups in metrics.items():
        for group in groups:
            if (key := repr(group.hparams)) not in names:
                name = safe_segment(",".join(group.labels))
                # Two groups can have the same labels, as the text "1" and the number 1 do.
                names[key] = f"{name} ({len(names)})" if name in names.values() else name
            runs[names[key]].append((metric, group))
    output = EventOutput(logdir)
    return output.write_all(
        runs, lambda run: output.write_ordered(run, _events(runs[run])), sources, overwrite
    )


def _events(metrics: Sequence[tuple[str, Group]]) -> Iterator[Event]:
    for metric, group in metrics:
        tags = [metric if name == "mean" else f"{metric}/{name}" for name in group.statistics]
        arrays = group.steps, group.wall_times, *group.statistics.values()
        for step, wall_time, *values in zip(*(array.tolist() for array in arrays), strict=True):
            event = Event(wall_time=wall_time, step=step)
            for tag, value in zip(tags, values, strict=True):
                event.summary.value.add(tag=tag, simple_value=value)
            yield event
