"""`beam-tfio inspect`, for record files."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import orjson

from beam_tfio._threads import map_concurrently
from beam_tfio.cli._made_by import made_by_lines, makers_of
from beam_tfio.cli._reading import first_rows, read_options
from beam_tfio.cli._terminal import amount, byte_size, print_json, print_table, say
from beam_tfio.cli.inspecting._entries import entries_of, print_entries
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema_files import schema_to_json
from beam_tfio.examples._summary import ExampleSummary, FeatureSummary, summarise
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._damage import Losses, ReadOptions
from beam_tfio.records._find import InputFile, fetched_ahead
from beam_tfio.records._reader import read_blocks
from beam_tfio.records._stream import peek_codec

_MAX_SAMPLE_BYTES = 256 << 20
_MAX_SAMPLED_FILES = 32


def inspect_records(files: list[InputFile], arguments: Namespace) -> None:
    options = read_options(arguments)
    uncounted = arguments.no_count and not all(file.shard for file in files)
    records = None if uncounted else _count(files, options)
    sample = summarise(_sample(files, options, arguments.sample, records))
    document: dict[str, Any] = {
        "kind": "records",
        "files": len(files),
        "records": records,
        "bytes": sum(file.entry.size or 0 for file in files),
        "codecs": sorted(set(map_concurrently(peek_codec, files))),
        "in_manifest": sum(file.shard is not None for file in files),
        "schema": _schema_of(files),
        "made_by": makers_of(files),
        "entries": entries_of(arguments),
        "sampled": sample.records,
        "messages": dict(sample.messages.most_common()),
        "features": {
            name: vars(feature) | {"kinds": sorted(feature.kinds)}
            for name, feature in sample.features.items()
        },
    }
    if arguments.json:
        print_json(document)
    else:
        _print(document, sample)


def _schema_of(files: list[InputFile]) -> object:
    """Each partition has a manifest of its own, and a later one may have more columns."""
    types = KnownTypes.of_records(files)
    if types.is_known and not types.conflict:
        return schema_to_json(types.schema)
    return files[0].schema and orjson.loads(files[0].schema)


def _count(files: list[InputFile], options: ReadOptions) -> int:
    unlisted = fetched_ahead([file for file in files if not file.shard])
    counted = sum(len(block) for file in unlisted for block in read_blocks(file, options))
    return counted + sum(file.shard.records for file in files if file.shard)


def _sample(
    files: list[InputFile], options: ReadOptions, size: int, total: int | None
) -> Iterator[RecordBlock]:
    """All of a small input; otherwise the start of files from across it."""
    is_small = total is not None and total <= size
    if is_small:
        chosen = files
    else:
        stride = -(-len(files) // _MAX_SAMPLED_FILES)  # Division, rounded up.
        chosen = files[::stride]
    rows_left = size
    bytes_left = _MAX_SAMPLE_BYTES
    for index, file in enumerate(chosen):
        # In a large input, each remaining file gets an equal share of the rows, rounded up.
        quota = rows_left if is_small else -(-rows_left // (len(chosen) - index))
        # If there is a total, any file without a manifest has been read, and its damage reported.
        blocks = read_blocks(file, options, Losses(options, quiet=total is not None))
        for head in first_rows(quota, blocks if quota else ()):
            yield head
            rows_left -= len(head)
            bytes_left -= head.nbytes
            if bytes_left <= 0:
                return


def _print(document: dict[str, Any], sample: ExampleSummary) -> None:
    records = document["records"]
    files = document["files"]
    listed = document["in_manifest"]
    messages = [
        name if len(sample.messages) == 1 else f"{name} ({n:,})"
        for name, n in sample.messages.most_common()
    ]
    facts = {
        "files": f"{files:,}",
        "records": "not counted" if records is None else f"{records:,}",
        "size": byte_size(document["bytes"]),
        "compression": ", ".join(document["codecs"]),
        "manifest": f"lists {listed:,} of {files:,}" if listed else "none",
        "messages": ", ".join(messages).replace("other", "not Examples") or "none",
    }
    print_table(None, [*facts.items(), *made_by_lines(document["made_by"])])
    print_entries(document["entries"])
    if sample.features:
        say()
        print_table(
            ("feature", "type", "length", "present"),
            [(name, *_cells(feature, sample.records)) for name, feature in sample.features.items()],
            right=(2, 3),
        )
    if sample.records != records:
        say()
        sampled = amount(sample.records, "record")
        say(f"Messages and features are from a sample of {sampled} (see --sample).")


def _cells(feature: FeatureSummary, records: int) -> tuple[str, str, str]:
    kinds = " or ".join(sorted(feature.kinds)) or "no kind"
    low = feature.min_length
    high = feature.max_length
    if low is None:
        length = ""
    elif low == high:
        length = str(low)
    else:
        length = f"{low} to {high}"
    # Rounding must not make "nearly all" look like "all".
    share = "100%" if feature.present == records else f"{feature.present * 1000 // records / 10}%"
    return f"sequence of {kinds}" if feature.is_sequence else kinds, length, share
