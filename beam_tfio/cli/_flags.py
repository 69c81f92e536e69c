"""Declaring commands and their flags, so that flags of one kind are alike."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from beam_tfio.cli import _values

# argparse has no public names for these.
Commands: TypeAlias = "argparse._SubParsersAction[Any]"  # noqa: SLF001
_Container: TypeAlias = "argparse._ActionsContainer"  # noqa: SLF001
_Parse = Callable[[str], Any]


class Flags:
    """A command's flags, or a group of them. Further options go to argparse's `add_argument`."""

    def __init__(self, container: _Container) -> None:
        self._container = container
        self.add = container.add_argument

    def group(self, title: str) -> "Flags":
        return Flags(self._container.add_argument_group(title))

    def exclusive_group(self) -> "Flags":
        return Flags(self._container.add_mutually_exclusive_group())

    def switch(self, flag: str, help: str) -> None:
        self.add(flag, action="store_true", help=help)

    def value(self, flag: str, metavar: str, help: str, parse: _Parse = str, **more: Any) -> None:
        self.add(flag, metavar=metavar, help=help, type=parse, **more)

    def count(self, flag: str, help: str, default: int | None = None) -> None:
        self.value(flag, "N", help, _values.count, default=default)

    def positive(self, flag: str, help: str, default: int | None = None) -> None:
        self.value(flag, "N", help, _values.positive, default=default)

    def seconds(self, flag: str, help: str, default: float | None = None) -> None:
        self.value(flag, "SECONDS", help, _values.seconds, default=default)

    def choice(self, flag: str, choices: Sequence[str], help: str, parse: _Parse = str) -> None:
        """The first choice is the default."""
        self.add(flag, choices=choices, default=choices[0], help=help, type=parse)

    def repeated(
        self, flag: str, metavar: str, help: str, parse: _Parse = str, **more: Any
    ) -> None:
        self.value(flag, metavar, help, parse, action="append", default=[], **more)

    def comma_list(self, flag: str, metavar: str, help: str, parse: _Parse = _values.names) -> None:
        """Given again, the flag adds to the list."""
        self.value(flag, metavar, help, parse, action="extend", default=[])


def add_parser(
    commands: Commands, name: str, summary: str, example: str, note: str = ""
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"{note}example:\n  beam-tfio {example}",
    )
    return parser
