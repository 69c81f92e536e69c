"""One compiled pass over Examples, which finds every feature. Columns are then made on demand.

The `scan` kernel totals each feature's values and bytes, and records where each cell lies. From
those totals `ScannedExamples.columns` lays out the Arrow buffers of the wanted features in two
shared arrays, one of bytes and one of int64s. The `fill` kernel then copies the values in.

The kernels accept only the usual encodings. `scan_examples` has protobuf parse and serialize any
other record, and then scans again.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._blocks import LARGE_BYTES
from beam_tfio._errors import BadRowsError, DataError
from beam_tfio._kernels import compiled, is_worth_compiling
from beam_tfio.columns._arrays import scratch
from beam_tfio.examples import _decode_kernels as kernels
from beam_tfio.examples._messages import (
    BYTES,
    FLOAT,
    INT64,
    VALUE_TYPES,
    features_of,
    is_message,
    parse,
    parse_or_raise,
)
from beam_tfio.examples._payloads import Payloads

KINDS = {kernels.BYTES_LIST: BYTES, kernels.FLOAT_LIST: FLOAT, kernels.INT64_LIST: INT64}
_VALUE_TYPES = {kernels.NO_KIND: pa.null()} | {
    bit: VALUE_TYPES[kind] for bit, kind in KINDS.items()
}
_PLAIN_SECONDS_PER_CELL = 6e-6
_PLAIN_SECONDS_PER_BYTE = 10e-9
_FIRST_COLUMNS = 1 << 10
_FIRST_CELLS = 1 << 22
_USUAL_CELL_BYTES = 12


class Totals(NamedTuple):
    """The fields of `kernels.COLUMN` that outlast the scan."""

    key_start: int
    key_size: int
    kinds: int
    first_cell: int
    cells: int
    sequences: int
    min_length: int
    max_length: int
    steps: int
    values: int
    nbytes: int

    @property
    def has_one_type(self) -> bool:
        return self.kinds in _VALUE_TYPES and self.sequences in (0, self.cells)


class ScannedExamples:
    def __init__(self, payloads: Payloads) -> None:
        self._data = payloads.data
        self.findings = np.zeros(len(payloads), np.uint8)
        columns, self._cells = self._scanned(payloads)
        self.features: dict[str, Totals] = {}
        data = self._data.data
        for totals in map(Totals._make, columns[list(Totals._fields)].tolist()):
            key = data[totals.key_start : totals.key_start + totals.key_size]
            try:
                self.features[str(key, "utf-8")] = totals
            except UnicodeDecodeError:
                self.findings |= kernels.UNUSUAL
        if any(map(is_message, self.features)):
            self.findings |= kernels.UNUSUAL

    @property
    def unusual(self) -> list[int]:
        """The records that protobuf must judge. Unless there are none, the totals mean nothing."""
        rows: list[int] = np.flatnonzero(self.findings & kernels.UNUSUAL).tolist()
        return rows

    def columns(self, names: Sequence[str], as_values: Collection[str] = ()) -> list[pa.Array]:
        """An array for each named feature. Each feature must have one type in all records.

        A feature in `as_values` gives plain values and not lists, if each of its lists holds one
        value.
        """
        rows = len(self.findings)
        layouts = []
        row_bits = (rows + 7) // 8
        byte = 0
        number = 0
        for name in names:
            _, _, kind, first_cell, cells, sequences, least, most, steps, count, nbytes = (
                self.features[name]
            )
            depth, steps = (2, steps) if sequences else (1, 0)
            if depth == least == most == 1 and name in as_values:
                depth = 0
                count = rows
                nbytes = 4 * rows if kind == kernels.FLOAT_LIST else nbytes
            content = byte + row_bits + (steps + 7) // 8
            step_bounds = number + (rows + 1 if depth else 0)
            numbers = step_bounds + (steps + 1 if sequences else 0)
            bytes_at = byte, byte + row_bits, content, content + nbytes
            stop = numbers + (0 if kind == kernels.FLOAT_LIST else count + 1)
            numbers_at = number, step_bounds, numbers, stop
            byte = content + nbytes
            number = stop
            layouts.append((first_cell, cells, kind, depth, *bytes_at, *numbers_at))
        all_numbers = scratch(number, np.int64)
        all_bytes = scratch(byte, np.uint8)
        all_numbers[:] = 0
        all_bytes[:] = 0
        compiled(kernels.fill)(
            self._data, self._cells, np.array(layouts, kernels.LAYOUT), all_numbers, all_bytes
        )
        return [
            _array(rows, self.features[name], layout, all_numbers.data, all_bytes.data)
            for name, layout in zip(names, layouts, strict=True)
        ]

    def _scanned(self, payloads: Payloads) -> tuple[NDArray[np.void], NDArray[np.void]]:
        """Runs the scan kernel. It cannot allocate, so it runs again if it had too little room."""
        column_room = _FIRST_COLUMNS
        cell_room = min(payloads.nbytes // _USUAL_CELL_BYTES, _FIRST_CELLS) + _FIRST_COLUMNS
        records = (payloads.data, payloads.starts, payloads.ends)
        used = np.zeros(2, np.int64)
        while True:
            columns = scratch(column_room, kernels.COLUMN)  # It starts on a cache line.
            columns.view(np.uint8)[:] = 0
            room = cell_room + column_room * kernels.PAGE_CELLS
            cells = scratch(room, kernels.CELL)
            slots = np.full(16 * column_room, -1, np.int32)
            compiled(kernels.scan)(*records, self.findings, slots, columns, cells, used)
            width = used[0]
            has_room = used[1] + kernels.PAGE_CELLS <= room
            if width < column_room and has_room:
                return columns[:width], cells
            if width == column_room:
                column_room *= 8
            if not has_room:
                cell_room *= 4


def is_worth_scanning(payloads: Payloads) -> bool:
    """Whether protobuf would take longer than loading the kernels."""
    both = kernels.scan, kernels.fill
    if is_worth_compiling(payloads.nbytes * _PLAIN_SECONDS_PER_BYTE, *both):
        return True
    first = parse(payloads[0]) if len(payloads) else None
    cells = 1
    if first is not None:
        sequences = first.feature_lists.feature_list.values()
        cells += len(first.context.feature) + sum(len(steps.feature) for steps in sequences)
    return is_worth_compiling(len(payloads) * cells * _PLAIN_SECONDS_PER_CELL, *both)


def scan_examples(payloads: Payloads) -> ScannedExamples:
    """Finds every feature. Raises BadRowsError for the records that are not Examples."""
    scan = ScannedExamples(payloads)
    if not scan.unusual:
        return scan
    rewritten = list(payloads)
    reasons = {}
    for row in scan.unusual:
        try:
            message = parse_or_raise(rewritten[row])
            # This raises if a feature and a feature list share a name.
            list(features_of(message, ()))
            rewritten[row] = message.SerializeToString()
        except DataError as error:
            reasons[row] = str(error)
    if reasons:
        raise BadRowsError.of(reasons)
    scan = ScannedExamples(Payloads.of(rewritten))
    assert not scan.unusual, "protobuf wrote an encoding that the kernels do not take"
    return scan


def _array(
    rows: int, totals: Totals, layout: tuple[int, ...], numbers: memoryview, content: memoryview
) -> pa.Array:
    """One column's array. Its buffers are copies, so that keeping it does not keep all others."""
    _, cells, kind, depth, row_bits, step_bits, first_byte, last_byte = layout[:8]
    row_bounds, step_bounds, first_number, last_number = layout[8:]
    if not cells:
        return pa.nulls(rows)
    parts = []
    if kind & (kernels.BYTES_LIST | kernels.INT64_LIST):
        parts.append(_copied(numbers[first_number:last_number]))
    if kind & (kernels.BYTES_LIST | kernels.FLOAT_LIST):
        parts.append(_copied(content[first_byte:last_byte]))
    validity = _copied(content[row_bits:step_bits]) if cells < rows else None
    from_buffers = pa.Array.from_buffers
    if depth == 0:
        return from_buffers(_VALUE_TYPES[kind], rows, [validity, *parts], rows - cells)
    array = from_buffers(_VALUE_TYPES[kind], totals.values, [None, *parts], 0)
    if depth == 2:
        level = [_copied(content[step_bits:first_byte]), _copied(numbers[step_bounds:first_number])]
        array = from_buffers(pa.large_list(array.type), totals.steps, level, children=[array])
    level = [validity, _copied(numbers[row_bounds:step_bounds])]
    return from_buffers(pa.large_list(array.type), rows, level, rows - cells, children=[array])


def _copied(part: memoryview) -> pa.Buffer:
    # A very large part is nearly all of its buffer, so a copy would free nothing.
    return pa.py_buffer(part if part.nbytes >= LARGE_BYTES else part.tobytes())
