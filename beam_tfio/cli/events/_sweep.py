"""`beam-tfio events best` and `aggregate`."""

from argparse import Namespace

from beam_tfio._errors import OptionError
from beam_tfio.cli._terminal import amount, print_json, print_table, say
from beam_tfio.cli.events._commands import analysis_of, output_file_of, output_of
from beam_tfio.cli.events._export import format_in_name, write_columns
from beam_tfio.columns.conversion._json_text import jsonable
from beam_tfio.events.analysis._aggregate_runs import write_aggregates
from beam_tfio.events.analysis._sweep import Columns, free_name, groups_table, shown


def best(arguments: Namespace) -> None:
    if len(arguments.tags or ()) != 1:
        raise OptionError("Give one --tag, the metric to rank the trials by.")
    columns = analysis_of(arguments).best(arguments.tags[0], arguments.mode, strict=True)
    if arguments.json:
        rows = list(zip(*columns.values(), strict=True))[: arguments.limit]
        print_json(jsonable([dict(zip(columns, row, strict=True)) for row in rows]))
        return
    names = list(columns)
    # A sweep varies only a few of its many hyperparameters, so the constant ones are hidden.
    # The hyperparameters follow the first three columns: run, value and step.
    constant = [name for name in names[3:] if len(set(map(repr, columns[name]))) == 1]
    hidden = constant if len(columns["run"]) > 1 else []
    names = [name for name in names if name not in hidden]
    rows = list(zip(*(map(_cell, columns[name]) for name in names), strict=True))
    print_table(names, rows[: arguments.limit], right=(1, 2))
    if hidden:
        say(f"Left out {amount(len(hidden), 'hyperparameter')} that all trials share. See --json.")


def _cell(value: float | str | None) -> str:
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else shown(value)


def aggregate(arguments: Namespace) -> None:
    output = output_of(arguments)
    by = list(dict.fromkeys(arguments.group_by or ()))
    file_format = format_in_name(output)
    if file_format:
        output_file_of(arguments)  # Raises if the output is a directory or may not be replaced.
    if arguments.raw_csv and file_format not in ("csv", "tsv"):
        raise OptionError("--raw-csv is for an --output that ends in .csv or .tsv.")
    analysis = analysis_of(arguments)
    metrics = analysis.groups_by_metric(arguments.tags, by, arguments.interpolate)
    if file_format is None:
        files = write_aggregates(metrics, output, analysis.find_logs().runs, arguments.overwrite)
        say(f"Wrote {amount(len(files), 'run')} to {output}")
        return
    columns: Columns = {"tag": []}
    for tag, groups in metrics.items():
        table = groups_table(groups, by)
        columns["tag"] += [tag] * len(table["step"])
        for name, values in table.items():
            columns.setdefault(free_name(name, ["tag"], table, "hparams/"), []).extend(values)
    write_columns(columns, output, file_format, arguments.raw_csv)
