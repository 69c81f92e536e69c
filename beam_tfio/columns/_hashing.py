"""Hashes of rows that are the same on every run and every machine, for splits and shuffles."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from beam_tfio._blocks import Block, KeyedBlock
from beam_tfio.columns._arrays import filled, joined, payloads_of
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_row
from beam_tfio.columns.conversion._json_text import json_cells, json_values
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._checksum import crc32c

Hashes = NDArray[np.uint64]


def split_hashes(texts: pa.Array, seed: int) -> Hashes:
    """The hashes by which a split assigns rows.

    Changing this, or a row's text, would move rows between users' training and evaluation sets.
    """
    return mixed(np.fromiter(map(crc32c, texts.to_pylist()), np.uint64, len(texts)), seed + 1)


def content_hashes(texts: pa.Array) -> Hashes:
    """A hash of each text. It has 64 bits, so that only equal rows have equal hashes."""
    digests = [hashlib.blake2s(text, digest_size=8).digest() for text in texts.to_pylist()]
    return np.frombuffer(b"".join(digests), "<u8")


def mixed(hashes: Hashes, steps: int | Hashes) -> Hashes:
    """Applies SplitMix64, which scatters similar inputs such as the CRCs of similar rows."""
    counts = np.array([steps % (1 << 64)], np.uint64) if isinstance(steps, int) else steps
    state = hashes + counts * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    scattered: Hashes = state ^ state >> np.uint64(31)
    return scattered


def row_texts(block: Block) -> pa.Array:
    """The text to hash for each element. The key of a `(key, value)` pair is left out.

    A record's text is its bytes. A row's text is the JSON of its values, sorted by column name.
    """
    if isinstance(block, KeyedBlock):
        return row_texts(block.values)
    if isinstance(block, RecordBlock):
        return payloads_of(block)
    if isinstance(block, RowBatch):
        names = sorted(block.columns)
        return _joined([json_cells(block.columns[name], name) for name in names], len(block))
    rows = list(map(as_row, block))
    parts = []
    for name in sorted({name for row in rows for name in row}):
        cells = _joined([json_values([row.get(name) for row in rows], name)], len(rows))
        # A field that a row lacks adds nothing, so its hash does not depend on its neighbours.
        parts.append(pc.if_else([name in row for row in rows], cells, _text(b"")))
    return joined(*parts) if parts else _joined([], len(rows))


def key_texts(columns: Mapping[str, pa.Array], by: Sequence[str], length: int) -> pa.Array:
    """Like `row_texts`, except that 5, 5.0 and "5" are one key."""
    cells = [json_cells(columns.get(name, pa.nulls(length)), name) for name in by]
    return _joined(list(map(_whole_numbers_alike, cells)), length)


def _whole_numbers_alike(cells: pa.Array) -> pa.Array:
    """Rewrites JSON cells so that a whole number has one spelling: "5", 5.0 and 5e0 become 5."""
    cells = pc.replace_substring_regex(cells, r'^"(0|-?[1-9]\d*)"$', r"\1")
    cells = pc.replace_substring_regex(cells, r"^(?:-(0)|(-?\d+))\.0$", r"\1\2")
    is_large = pc.match_substring_regex(cells, r"^-?\d(\.\d+)?e\+?\d+$").fill_null(False)
    if not is_large.true_count:
        return cells
    digits = [b"%d" % float(cell) for cell in cells.filter(is_large).to_pylist()]
    return pc.replace_with_mask(cells, is_large, pa.array(digits, cells.type))


def _joined(cells: Sequence[pa.Array], length: int) -> pa.Array:
    if not cells:
        return pa.repeat(_text(b""), length)
    return joined(*(part for column in cells for part in (filled(column, b"null"), b",")))


def _text(content: bytes) -> pa.Scalar:
    return pa.scalar(content, pa.large_binary())
