"""`beam-tfio inspect`: works out what a URL holds."""

from argparse import Namespace

from beam_tfio.cli._reading import patterns
from beam_tfio.events._discovery import holds_events
from beam_tfio.model._locate import holds_model


def inspect(arguments: Namespace) -> None:
    locations = patterns(arguments)
    if len(locations) == 1 and holds_model(locations[0]):
        from beam_tfio.cli._inspect_model import inspect_model

        inspect_model(locations[0], arguments)
    elif holds_events(locations):
        from beam_tfio.cli._events_inspect import inspect_events

        inspect_events(locations, arguments)
    else:
        from beam_tfio.cli._inspect_records import inspect_records

        inspect_records(locations, arguments)
