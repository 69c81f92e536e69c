"""`beam-tfio events list`, `follow`, `plot` and `copy`."""

import json
import sys
from argparse import Namespace

import pyarrow as pa

from beam_tfio._errors import NoMatchError, OptionError, OutputExistsError
from beam_tfio.cli._reading import patterns, read_options
from beam_tfio.cli._terminal import amount, byte_size, plain, print_json, print_table, say
from beam_tfio.cli._values import storage_options
from beam_tfio.columns._arrays import joined, packed
from beam_tfio.columns.conversion._json_text import json_cells, jsonable
from beam_tfio.events._discovery import find_runs
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import EventFilter, NameFilter
from beam_tfio.events.analysis._analysis import Analysis
from beam_tfio.events.analysis._plot import PlotStyle, plot, render
from beam_tfio.events.reading._event_file import EventReadOptions
from beam_tfio.events.reading._following import Polling, follow
from beam_tfio.events.reading._logs import Logs, Series
from beam_tfio.events.writing._copy import copy_events
from beam_tfio.events.writing._output import EventOutput
from beam_tfio.events.writing._thinning import MIN_POINTS
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._writing import write_whole

_PICTURE_FORMATS = ("png", "svg", "pdf")
_RUNS_IN_A_HINT = 8


def logs_of(arguments: Namespace) -> Logs:
    runs = find_runs(patterns(arguments))
    wanted = NameFilter(arguments.runs, "--run")
    names = [run.name for run in runs]
    if missing := wanted.unmatched(names):
        some = ", ".join(map(repr, names[:_RUNS_IN_A_HINT]))
        raise NoMatchError(f"No run matches {missing[0]!r}. The runs include {some}.")
    return Logs(
        [run for run in runs if wanted(run.name)], EventReadOptions(read_options(arguments))
    )


def analysis_of(arguments: Namespace) -> Analysis:
    logs = logs_of(arguments)
    return Analysis(lambda: logs, arguments.restarts)


def output_of(arguments: Namespace) -> Location:
    return Location(arguments.output, storage_options(arguments, "output"))


def output_file_of(arguments: Namespace) -> Location:
    output = output_of(arguments)
    there = stat(output)
    if not output.name or (there and there.is_directory):
        raise OptionError(f"{output} is a directory. Give --output a file name.")
    if there and not arguments.overwrite:
        raise already_exists(output)
    return output


def already_exists(output: Location) -> OutputExistsError:
    return OutputExistsError(f"{output} already exists. Write elsewhere, or pass --overwrite.")


def list_events(arguments: Namespace) -> None:
    found = logs_of(arguments).series(arguments.kinds, arguments.tags)
    if arguments.json:
        print_json(jsonable(found))
    elif found:
        headings = ("run", "tag", "kind", "count", "first step", "last step", "last value")
        print_table(headings, map(_cells, found), right=(3, 4, 5, 6))
    else:
        say("No summaries match." if arguments.kinds or arguments.tags else "No summaries.")


def _cells(series: Series) -> list[str]:
    numbers = [f"{number:,}" for number in (series.count, series.first_step, series.last_step)]
    value = "" if series.last_value is None else f"{series.last_value:.6g}"
    return [series.run, series.tag, series.kind, *numbers, value]


def follow_events(arguments: Namespace) -> None:
    blocks = follow(
        patterns(arguments),
        EventFilter(kinds="scalar", tags=arguments.tags, runs=arguments.runs),
        EventReadOptions(read_options(arguments)),
        Polling(arguments.poll_interval, arguments.idle_timeout),
    )
    for block in blocks:
        assert isinstance(block, ScalarBlock)
        sys.stdout.write(_json_lines(block) if arguments.json else _plain_lines(block))
        sys.stdout.flush()


def _json_lines(block: ScalarBlock) -> str:
    # json.dumps escapes every character that a terminal could act on.
    # Each tag's object is cut before its closing brace, so that the other fields can be appended.
    starts = [json.dumps({"run": block.run, "tag": tag})[:-1].encode() for tag in block.tags]
    parts = [pa.array(starts, pa.large_binary()).take(block.codes)]
    columns = {"step": block.steps, "wall_time": block.wall_times, "value": block.values}
    for name, column in columns.items():
        parts += [f', "{name}": '.encode(), json_cells(pa.array(column), name)]
    text: str = packed(joined(*parts, b"}\n")).data.decode()
    return text


def _plain_lines(block: ScalarBlock) -> str:
    starts = [plain(f"{block.run}  {tag}") for tag in block.tags]
    points = zip(block.codes.tolist(), block.steps.tolist(), block.values.tolist(), strict=True)
    return "".join([f"{starts[code]}  step {step}  {value:.6g}\n" for code, step, value in points])


def plot_events(arguments: Namespace) -> None:
    style = PlotStyle(
        arguments.x_axis, arguments.smoothing, arguments.log_y, arguments.title, arguments.group_by
    )
    output = output_file_of(arguments)
    file_format = output.name.rpartition(".")[2].lower()
    if file_format not in _PICTURE_FORMATS:
        raise OptionError(f"--output must end in .png, .svg or .pdf, got {output}.")
    figure = plot(analysis_of(arguments), arguments.tags, style)
    write_whole(output, [render(figure, file_format)])
    say(f"Drew {amount(len(figure.axes), 'tag')} in {output}")


def copy(arguments: Namespace) -> None:
    if arguments.max_points is not None and arguments.max_points < MIN_POINTS:
        raise OptionError(
            f"--max-points must be at least {MIN_POINTS}: the first, last, lowest and highest."
        )
    output = EventOutput(output_of(arguments), Compression.parse(arguments.compression))
    files = copy_events(
        logs_of(arguments),
        output,
        EventFilter(kinds=arguments.kinds, tags=arguments.tags),
        every=arguments.every,
        max_points=arguments.max_points,
        as_run=arguments.as_run,
        overwrite=arguments.overwrite,
    )
    events = amount(sum(file.records - 1 for file in files), "event")  # Less the version events.
    size = byte_size(sum(file.size for file in files))
    say(f"Copied {events} in {amount(len(files), 'run')} to {output.logdir} ({size})")
