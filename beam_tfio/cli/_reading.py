"""From arguments to the options and files of a read."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import TypeVar

from beam_tfio._blocks import Block
from beam_tfio.cli._values import storage_options
from beam_tfio.records._damage import MAX_CORRUPT, ReadOptions
from beam_tfio.records._find import locations_of
from beam_tfio.storage._location import Location

B = TypeVar("B", bound=Block)


def read_options(arguments: Namespace) -> ReadOptions:
    return ReadOptions(
        on_corrupt=getattr(arguments, "on_corrupt", "fail"),
        max_record_bytes=arguments.max_record_bytes,
        max_corrupt=getattr(arguments, "max_corrupt", MAX_CORRUPT),
    )


def patterns(arguments: Namespace) -> list[Location]:
    return locations_of(arguments.patterns, storage_options(arguments))


def first_rows(rows: int, blocks: Iterable[B]) -> Iterator[B]:
    for block in blocks:
        yield block.slice(0, min(rows, len(block)))
        if (rows := rows - len(block)) <= 0:
            return
