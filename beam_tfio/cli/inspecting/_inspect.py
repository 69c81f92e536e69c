"""`beam-tfio inspect`: works out what a URL holds."""

from argparse import Namespace

from beam_tfio._errors import OptionError
from beam_tfio.cli._datasets import open_files
from beam_tfio.cli._reading import patterns
from beam_tfio.cli._terminal import print_json, say
from beam_tfio.cli.inspecting._events import inspect_events
from beam_tfio.cli.inspecting._records import inspect_records
from beam_tfio.cli.inspecting._statistics import inspect_stats
from beam_tfio.cli.inspecting._table import inspect_table
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets.access._dataset import Dataset
from beam_tfio.datasets.access._feature_spec import feature_specs, source_lines
from beam_tfio.events._discovery import holds_events
from beam_tfio.model.loading._locate import holds_model


def inspect(arguments: Namespace) -> None:
    locations = patterns(arguments)
    wants_stats = arguments.stats or arguments.against
    if wants_stats and (arguments.feature_spec or arguments.no_count):
        raise OptionError(
            "--stats reads every row, and goes with neither --feature-spec nor --no-count."
        )
    if wants_stats:
        inspect_stats(Dataset(open_files(arguments)), arguments)
    elif len(locations) == 1 and holds_model(locations[0]):
        from beam_tfio.cli.inspecting._model import inspect_model

        inspect_model(locations[0], arguments)
    elif holds_events(locations):
        inspect_events(locations, arguments)
    elif arguments.feature_spec:
        _print_feature_spec(open_files(arguments), arguments)
    elif (files := open_files(arguments)).reader.holds_records:
        inspect_records(files.inputs, arguments)
    else:
        inspect_table(files, arguments)


def _print_feature_spec(files: FileSet, arguments: Namespace) -> None:
    specs = feature_specs(files)
    if arguments.json:
        features = {name: spec._asdict() for name, spec in specs.items()}
        print_json({"kind": "feature_spec", "features": features})
        return
    for line in source_lines(specs):
        say(line)
